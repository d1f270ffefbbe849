"""The settings of single sign-on, and the pool user that a name from the site's proxy stands for."""

import ipaddress
import re
import stat
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, StrictStr, model_validator

from htmedic.toml_model import Section, one_or_many
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import decode

SECRET_HEADER = "X-HTMedic-Proxy-Secret"
_DOMAIN = r"[A-Za-z0-9][\w.-]{0,252}"
_USER = re.compile(rf"(?P<name>\w[\w.+'-]{{0,127}})(?:@(?P<domain>{_DOMAIN}))?", re.ASCII)
_HAS_ANOTHER_USE = re.compile(
    r"host|origin|cookie|authorization|content-.*|sec-.*|x-htmedic-(user|page-of|proxy-secret)"
)
_SECRET = re.compile(r"[!-~]{32,512}")
_LARGEST_FILE = 4096


def _header(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,64}", text, re.ASCII) or _HAS_ANOTHER_USE.fullmatch(text.lower()):
        raise ValueError(f'"{text}" cannot carry the user; write the name of a header such as "X-Remote-User"')
    return text


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network({"localhost": "127.0.0.1"}.get(text, text.strip("[] "))))
    except ValueError:
        raise ValueError(f'"{text}" is not an IP address or a network, such as "10.0.0.5" or "10.0.0.0/29"') from None


def _domain(text: str) -> str:
    if not re.fullmatch(_DOMAIN, domain := text.strip().removeprefix("@"), re.ASCII):
        raise ValueError(f'"{text}" is not a domain; write one such as "example.org"')
    return domain


def _user(text: str) -> str:
    if not _USER.fullmatch(text.strip()):
        raise ValueError(f'"{text}" is not one user; write "kim" or "kim@example.org", without * or ?')
    return text.strip()


def _link(text: str) -> str:
    if not re.fullmatch(r"(https://|/(?![/\\]))[!-~]+", text):
        raise ValueError(f'"{text}" is not an https address or a path; write one such as "/oauth2/sign_out"')
    return text


Domain = Annotated[StrictStr, AfterValidator(_domain)]


class ProxySettings(Section):
    console_user_header: Annotated[StrictStr, AfterValidator(_header)] | None = None
    console_proxy_addresses: Annotated[tuple[Annotated[StrictStr, AfterValidator(_network)], ...], one_or_many()] = (
        "127.0.0.1",
        "::1",
    )
    console_proxy_secret_file: Path | None = None
    console_user_domain: Domain | None = None
    console_domain_aliases: Annotated[tuple[Domain, ...], one_or_many()] = ()
    console_operators: Annotated[tuple[Annotated[StrictStr, AfterValidator(_user)], ...], one_or_many()] = ()
    console_sign_out_url: Annotated[StrictStr, AfterValidator(_link)] | None = None

    def pool_user(self, text: str) -> str | None:
        """The `User` of that person's jobs. None unless `text` is one name, and its domain is given or can be added."""
        if not (match := _USER.fullmatch(text)):
            return None
        domain, own = match["domain"], self.console_user_domain
        if own and (domain is None or domain.lower() in map(str.lower, (own, *self.console_domain_aliases))):
            domain = own
        return f"{match['name']}@{domain}" if domain else None

    def is_the_proxy(self, peer: str) -> bool:
        try:
            address = ipaddress.ip_address(peer.removeprefix("::ffff:"))
        except ValueError:
            return False
        return any(address in ipaddress.ip_network(each) for each in self.console_proxy_addresses)

    @model_validator(mode="after")
    def _proxy_is_complete(self) -> Self:
        if not self.console_user_header:
            if self.console_operators or self.console_proxy_secret_file:
                raise ValueError('console_user_header is missing; name the header of the user, such as "X-Remote-User"')
            return self
        if not self.console_proxy_secret_file:
            raise ValueError(
                "console_user_header needs console_proxy_secret_file, a file with a secret that only the proxy sends,"
                " as anyone on the proxy's host can connect from its address"
            )
        if not self.console_proxy_addresses:
            raise ValueError('console_proxy_addresses is empty; list those of the proxy, such as ["127.0.0.1"]')
        if not self.console_user_domain and (
            self.console_domain_aliases or not all(map(self.pool_user, self.console_operators))
        ):
            raise ValueError(
                "console_user_domain is missing, which console_domain_aliases and operators without a domain need;"
                " give the pool's UID_DOMAIN"
            )
        return self


def proxy_secret(path: Path) -> str:
    named = f"console_proxy_secret_file, {path}"
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise HtmedicError(f"{named}, is not a file")
        if mode & (stat.S_IROTH | stat.S_IWOTH):
            raise HtmedicError(f"{named}, is open to every user of this host; chmod o= it, and change the secret")
        with path.open("rb") as file:
            secret = decode(file.read(_LARGEST_FILE), "replace").strip()
    except OSError as error:
        raise HtmedicError(f"cannot read {named}: {error.strerror}") from None
    if not _SECRET.fullmatch(secret):
        raise HtmedicError(f"{named}, must hold one word of 32 to 512 ASCII characters; openssl rand -hex 32 makes one")
    return secret

"""The `[mail]` table."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, StrictStr, model_validator

from htmedic.mail.addresses import is_domain, plain_address
from htmedic.toml_model import DurationS, Section, one_or_many

_USUAL_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_LONGEST_OUTAGE_S = 7 * 86400


def _is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def _host(text: str) -> str:
    """The message does not repeat it, as a URL may hold a password."""
    if not (is_domain(host := text.strip().strip("[]").removesuffix(".")) or _is_ip_address(host)):
        raise ValueError('is not a host; write one such as "smtp.example.org", and give the port as port')
    return host


def _address(text: str) -> str:
    if not (address := plain_address(text)):
        raise ValueError(f'"{text}" is not one plain address; write one such as "htmedic@example.org"')
    return address


def _domain(text: str) -> str:
    if not is_domain(domain := text.strip().lower().removeprefix("@")):
        raise ValueError(f'"{text}" is not a domain; write one such as "example.org"')
    return domain


def _allowed_domain(text: str) -> str:
    beneath = "*." * text.strip().startswith("*.")
    return beneath + _domain(text.strip().removeprefix(beneath))


def _one_line(text: str) -> str:
    if not text.isprintable() or len(text) > 200:
        raise ValueError("must be one line of at most 200 characters")
    return text


def _login(text: str) -> str:
    if not re.fullmatch(r"[ -~]+", text):
        raise ValueError("must be plain ASCII")
    return text


Address = Annotated[StrictStr, AfterValidator(_address)]


class MailSettings(Section):
    server: Annotated[StrictStr, AfterValidator(_host)] | None = None
    port: Annotated[StrictInt, Field(ge=1, le=65535)] | None = None
    security: Literal["starttls", "tls", "none"] | None = None
    ca_file: Path | None = None
    username: Annotated[StrictStr, AfterValidator(_login)] | None = None
    password_file: Path | None = None
    sender: Address | None = None
    reply_to: Address | None = None
    contact: Annotated[StrictStr, AfterValidator(_one_line)] | None = None
    domains: Annotated[tuple[Annotated[StrictStr, AfterValidator(_allowed_domain)], ...], one_or_many()] = ()
    email_domain: Annotated[StrictStr, AfterValidator(_domain)] | None = None
    never: Annotated[tuple[StrictStr, ...], one_or_many()] = ()
    gather: Annotated[DurationS, Field(ge=0, le=86400)] = 600
    interval: Annotated[DurationS, Field(ge=1, le=30 * 86400)] = 6 * 3600
    per_hour: Annotated[StrictInt, Field(ge=1, le=1_000_000)] = 300

    @property
    def protection(self) -> str:
        """Unless the site says, only mail that stays on this host, and needs no password, goes in the clear."""
        if self.security or self.port == _USUAL_PORTS["tls"]:
            return self.security or "tls"
        host = self.server or ""
        is_local = host == "localhost" or (_is_ip_address(host) and ipaddress.ip_address(host).is_loopback)
        return "none" if is_local and not (self.username or self.ca_file) else "starttls"

    @property
    def server_port(self) -> int:
        return self.port or _USUAL_PORTS[self.protection]

    @property
    def horizon_s(self) -> float:
        """Nothing older is news. It may have had to wait for a whole interval, and then for an outage to end."""
        return self.interval + _LONGEST_OUTAGE_S

    @model_validator(mode="after")
    def _mail_is_complete(self) -> Self:
        if self.server and not self.sender:
            raise ValueError('needs sender, the address that digests come from, such as "htmedic@example.org"')
        if self.server and not self.domains:
            raise ValueError('needs domains, those that digests may go to, such as ["example.org"]')
        if bool(self.username) != bool(self.password_file):
            raise ValueError("has only one of username and password_file; set both or neither")
        if self.security == "none" and (self.username or self.ca_file):
            raise ValueError('has security = "none", which takes no username or ca_file; write "starttls" or "tls"')
        return self

"""Where the console listens, and how it is reached from other hosts."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StrictBool, StrictInt, model_validator

from htmedic.console.proxy_settings import ProxySettings
from htmedic.mail.settings import MailSettings
from htmedic.toml_model import one_or_many

DEFAULT_CONSOLE_PORT = 9632
_URL = re.compile(r"https://([\w.-]+|\[[0-9a-f:]+\])(?::([1-9]\d{0,4}))?((?:/\w[\w.~-]*)*)/?", re.ASCII | re.IGNORECASE)


def _ip_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address({"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(text, text.strip("[] "))))
    except ValueError:
        raise ValueError(f'"{text}" is not an IP address; write "0.0.0.0" for every address of this host') from None


def _public_url(text: str) -> str:
    match = _URL.fullmatch(text.strip())
    if not match or int(match[2] or 443) > 65535:
        raise ValueError(f'"{text}" is not an https address; write one such as "https://medic.example.org:9632"')
    return f"https://{match[1].lower()}{'' if match[2] in (None, '443') else ':' + match[2]}{match[3]}"


class ConsoleSettings(ProxySettings):
    state_dir: Path
    console_port: Annotated[StrictInt, Field(ge=0, le=65535)] = DEFAULT_CONSOLE_PORT
    console_host: Annotated[str, AfterValidator(_ip_address)] = "127.0.0.1"
    console_url: Annotated[str, AfterValidator(_public_url)] | None = None
    console_tls_cert: Path | None = None
    console_tls_key: Path | None = None
    console_behind_proxy: StrictBool = False
    self_service: StrictBool = True
    self_service_domains: dict[str, Annotated[tuple[str, ...], one_or_many()]] = Field(default_factory=dict)
    owners_may_act: StrictBool = False
    mail: MailSettings = MailSettings()

    @property
    def console_prefix(self) -> str:
        return urlsplit(self.console_url or "").path

    @model_validator(mode="after")
    def _never_in_the_clear(self) -> Self:
        protected = bool(self.console_tls_cert) or self.console_behind_proxy
        if bool(self.console_tls_cert) != bool(self.console_tls_key):
            raise ValueError("console_tls_cert and console_tls_key go together; set both or neither")
        if not protected and (self.console_url or not ipaddress.ip_address(self.console_host).is_loopback):
            raise ValueError(
                "a console that other hosts reach needs TLS; set console_tls_cert and console_tls_key,"
                " or console_behind_proxy = true if a reverse proxy provides it"
            )
        if (protected or self.console_user_header) and not self.console_url:
            raise ValueError(
                'console_url is missing; give the address that browsers use, such as "https://medic.example.org"'
            )
        return self

"""Which controller a command asks, if not one on this host: the environment's, or the one in the site's client.toml."""

import ipaddress
import os
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

import click
from pydantic import AfterValidator

from htmedic.cli.options import SYSTEM_STATE_DIR
from htmedic.console.launch import ADDRESS_FILE, TOKEN_FILE
from htmedic.toml_model import Section, read_toml, validate
from htmedic_protocol.bounded import read_at_most
from htmedic_protocol.errors import HtmedicError

_CLIENT_CONFIG = Path("/etc/htmedic/client.toml")


def _url(text: str) -> str:
    url = text.strip().rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise ValueError(f'is "{text}"; it must start with https:// or http://')
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isprintable() and parts.path.isascii() and not (parts.query or parts.fragment or " " in url)
        if is_plain and (parts.hostname or "").encode("idna") and parts.port != 0:
            return url
    raise ValueError(f'is "{text}"; write an address such as "https://medic.example.org:9632"')


def _file(path: Path) -> Path:
    if not path.name:
        raise ValueError("names no file; give that of the authority's certificate, or leave the line out")
    return path


class ClientFile(Section):
    url: Annotated[str, AfterValidator(_url)]
    ca_file: Annotated[Path, AfterValidator(_file)] | None = None


class Endpoint(NamedTuple):
    url: str
    ca_file: Path | None = None
    named_in: str = ""  # the variable or the file that gave the address; empty for a local controller

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        with suppress(ValueError):
            return ipaddress.ip_address(host).is_loopback
        return host == "localhost"

    def tls(self) -> ssl.SSLContext:
        """It trusts this host's authorities, and the site's own."""
        context = ssl.create_default_context()
        try:
            if self.ca_file and self.url.startswith("https:"):
                context.load_verify_locations(self.ca_file)
        except (OSError, ValueError) as error:
            cause = (
                "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else getattr(error, "strerror", error)
            )
            raise HtmedicError(f"cannot use {self.ca_file} to check the controller's certificate: {cause}") from None
        return context


def remote_controller(state_dir: Path) -> Endpoint | None:
    """First --state-dir, then HTMEDIC_URL, then a controller here, and last the file."""
    given_url = os.environ.get("HTMEDIC_URL")
    if _state_dir_was_given() or (not given_url and _has_controller(state_dir)):
        return None
    ca_file = Path(given) if (given := os.environ.get("HTMEDIC_CA_FILE")) else None
    if not given_url:
        found = _from_file()
        return found and found._replace(ca_file=ca_file or found.ca_file)
    try:
        return Endpoint(_url(given_url), ca_file or _sites_authority(), "HTMEDIC_URL")
    except ValueError as error:
        raise HtmedicError(f"HTMEDIC_URL {error}") from None


def _sites_authority() -> Path | None:
    """If it can be used. HTMEDIC_URL works whatever state the site's files are in."""
    with suppress(HtmedicError, OSError, ValueError):
        if (found := _from_file()) and found.ca_file:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(found.ca_file)
            return found.ca_file
    return None


def _state_dir_was_given() -> bool:
    context = click.get_current_context(silent=True)
    return context is not None and any(
        each.get_parameter_source("state_dir") is click.core.ParameterSource.COMMANDLINE
        for each in (context, context.find_root())
    )


def _has_controller(state_dir: Path) -> bool:
    """A stopped one counts, but not in a personal folder, where it is what a trial has left behind."""
    is_personal = state_dir != SYSTEM_STATE_DIR and not os.environ.get("HTMEDIC_STATE_DIR")
    return os.access(state_dir / (ADDRESS_FILE if is_personal else TOKEN_FILE), os.R_OK)


def _from_file() -> Endpoint | None:
    named = os.environ.get("HTMEDIC_CLIENT_CONFIG")
    path = Path(named) if named else _CLIENT_CONFIG
    try:
        with path.open("rb") as file:
            content = read_at_most(file, 1, path, "it needs only the controller's url")
    except OSError as error:
        if named or os.path.exists(path):
            raise HtmedicError(f"cannot read {path}, which names the controller: {error.strerror}") from None
        return None
    found = validate(ClientFile, *read_toml(content, str(path)), str(path))
    return Endpoint(found.url, found.ca_file and path.parent / found.ca_file, str(path))

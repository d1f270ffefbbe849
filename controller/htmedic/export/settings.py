"""Where series are sent, and how that store is signed in to."""

import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StrictStr, model_validator

from htmedic.toml_model import DurationS, Section

OWN_LABELS = ("attempt", "batch", "job_id", "node", "owner", "run", "schedd")
_LABEL = re.compile(r"[a-z][a-zA-Z0-9_]*")  # so that every one sorts after __name__
_HEADER = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_HEADER_VALUE = re.compile(r"[ -~]+")
_RESERVED_HEADERS = """
    authorization connection content-encoding content-length content-type host transfer-encoding user-agent
    x-prometheus-remote-write-version
""".split()


def _url(text: str) -> str:
    """No message repeats it, as it may hold a secret."""
    try:
        parts = urlsplit(text := text.strip())
        sound = parts.scheme in ("http", "https") and parts.port != 0 and (parts.hostname or "").encode("idna")
    except ValueError:
        sound = False
    if not sound or not re.fullmatch(r"[!-~]+", text):
        raise ValueError('is not an address; write one such as "https://metrics.example.org/api/v1/write"')
    if "@" in parts.netloc:
        raise ValueError("holds a user's name; give that as remote_write_username, with remote_write_password_file")
    return text


def _labels(labels: dict[str, str]) -> dict[str, str]:
    for name, value in labels.items():
        if not _LABEL.fullmatch(name):
            raise ValueError(
                f'has "{name}"; a label starts with a small letter, and goes on with letters, digits and _'
            )
        if name in OWN_LABELS:
            raise ValueError(f'has "{name}", which htmedic sets itself; choose another name')
        if not value:
            raise ValueError(f'gives "{name}" no value; give one, or leave it out')
    return labels


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if name.lower() in _RESERVED_HEADERS:
            raise ValueError(f'has "{name}", which htmedic sets itself; leave it out')
        if not _HEADER.fullmatch(name) or not _HEADER_VALUE.fullmatch(value):
            raise ValueError(f'has "{name}", which is no HTTP header; write its name and value in plain ASCII')
    return headers


class RemoteWriteSettings(Section):
    remote_write_url: Annotated[str, AfterValidator(_url)] | None = None
    remote_write_interval: Annotated[DurationS, Field(ge=1, le=3600)] = 60
    remote_write_labels: Annotated[dict[str, StrictStr], AfterValidator(_labels)] = {}  # noqa: RUF012
    remote_write_headers: Annotated[dict[str, StrictStr], AfterValidator(_headers)] = {}  # noqa: RUF012
    remote_write_token_file: Path | None = None
    remote_write_username: str | None = None
    remote_write_password_file: Path | None = None
    remote_write_tls_ca: Path | None = None
    remote_write_tls_cert: Path | None = None
    remote_write_tls_key: Path | None = None

    @model_validator(mode="after")
    def _remote_write_is_complete(self) -> Self:
        if not self.remote_write_url and (given := self.model_fields_set & RemoteWriteSettings.model_fields.keys()):
            raise ValueError(f"{min(given)} does nothing without remote_write_url; add that, or leave this out")
        if bool(self.remote_write_username) != bool(self.remote_write_password_file):
            raise ValueError("remote_write_username and remote_write_password_file go together; set both or neither")
        if self.remote_write_username and self.remote_write_token_file:
            raise ValueError("remote_write_username and remote_write_token_file exclude each other; keep one")
        if bool(self.remote_write_tls_cert) != bool(self.remote_write_tls_key):
            raise ValueError("remote_write_tls_cert and remote_write_tls_key go together; set both or neither")
        return self

"""One line of what `htmedic doctor` reports."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    level: Literal["ok", "warning", "error"]
    subject: str
    text: str
    fix: str | None = None
    entries: str | None = None  # TOML to add to the policy file

"""The controller's side of mail. Light: the rest is loaded only in the process that sends."""

import time
from importlib import import_module
from typing import NamedTuple

from htmedic.mail.settings import MailSettings
from htmedic.store.database import Database, read_meta
from htmedic_protocol.units import format_duration

BEGAN, SETTINGS = "mail_began", "mail_settings"  # keys of the store's meta
STUCK = "mail is stuck: "
_SILENT_S = 600


class Beginning(NamedTuple):
    """Of the time for which mail has been on."""

    time: float
    last_serial: int  # of the jobs that were known then


def beginning(db: Database) -> Beginning:
    stored = read_meta(db, BEGAN)
    return Beginning(*stored) if stored else Beginning(time.time(), read_meta(db, "last_serial", 0))


def mail_meta(db: Database, settings: MailSettings) -> dict[str, object]:
    """To store as the controller starts. The settings are for commands that find it stopped."""
    return {BEGAN: beginning(db) if settings.server else None, SETTINGS: settings.model_dump(mode="json")}


def send_digests(*arguments: object) -> None:
    import_module("htmedic.mail.process").run(*arguments)


class MailWatch:
    def __init__(self) -> None:
        self._heard, self._problem = time.monotonic(), ""

    async def report(self, problem: str) -> None:
        self._heard, self._problem = time.monotonic(), problem

    def problem(self) -> str | None:
        if (silent_s := time.monotonic() - self._heard) > _SILENT_S:
            return f"{STUCK}its process has finished no round for {format_duration(silent_s)}; see the controller's log"
        return STUCK + self._problem if self._problem else None

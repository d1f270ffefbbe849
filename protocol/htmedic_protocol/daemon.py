"""What each long-running process needs: log lines, signals, a lock, descriptors and systemd's notifications."""

import fcntl
import os
import resource
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from htmedic_protocol.errors import HtmedicError

LOG_LEVELS = ("debug", "info", "warning", "error")


def configure_logging(level: str | None = None, as_json: bool = False) -> None:
    """Log to stderr, as JSON unless that is a terminal. Child processes inherit the choices."""
    import logging

    import structlog  # slow to load, and a command that only opens a store logs nothing

    level = level or os.environ.get("HTMEDIC_LOG_LEVEL", "info").lower()
    level = os.environ["HTMEDIC_LOG_LEVEL"] = level if level in LOG_LEVELS else "info"
    rendering: list[structlog.typing.Processor]
    if as_json:
        os.environ["HTMEDIC_LOG_FORMAT"] = "json"
    if sys.stderr.isatty() and os.environ.get("HTMEDIC_LOG_FORMAT") != "json":
        # Values are shown as their repr, so users' text cannot drive the terminal.
        # The usual traceback would show each frame's variables, and some hold tokens.
        renderer = structlog.dev.ConsoleRenderer(
            repr_native_str=True, sort_keys=False, pad_event_to=0, exception_formatter=structlog.dev.plain_traceback
        )
        rendering = [structlog.processors.TimeStamper("%H:%M:%S", utc=False), renderer]
    else:
        stamper = structlog.processors.TimeStamper("iso")
        rendering = [stamper, structlog.processors.format_exc_info, structlog.processors.JSONRenderer(default=str)]
    structlog.configure(
        processors=[structlog.processors.add_log_level, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )


def raise_descriptor_limit() -> int:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class FolderInUse(HtmedicError):
    pass


def lock_folder(folder: Path, holder: str) -> int:
    """Claim a state folder until the returned descriptor is closed."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(folder / f"{holder}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise FolderInUse(f"another {holder} is using {folder}; stop it, or choose another --state-dir") from None
    return descriptor


class Signals:
    """Turns signals into flags and a readable descriptor, so that a poll loop stops between steps."""

    def __init__(self) -> None:
        self.stop = False
        self.reload = False
        self._read, write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._note)

    def _note(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self.reload = True
        else:
            self.stop = True

    def fileno(self) -> int:
        return self._read

    def drain(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._read, 4096)


class Systemd:
    """The sd_notify protocol. Does nothing outside systemd."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")  # children must not answer for us
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._next_ping = 0.0

    def notify(self, state: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)

    def ping(self) -> None:
        if self._address and time.monotonic() >= self._next_ping:
            self._next_ping = time.monotonic() + 2
            self.notify("WATCHDOG=1")

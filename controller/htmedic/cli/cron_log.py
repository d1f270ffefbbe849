"""Messages as `time [LEVEL] - text`, on stderr and in a dated file, for people who search their cron logs."""

import datetime
import logging
import os
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path

import click

from htmedic_protocol.errors import describe_os_error
from htmedic_protocol.text import printable

LEVELS = {"CHATTY": 5, "DEBUG": 10, "INFO": 20, "WARN": 30, "WARNING": 30, "ERROR": 40, "CRITICAL": 50}
_COLOURS = {logging.WARNING: "yellow", logging.ERROR: "red"}
_FILE_BYTES, _BACKUPS = 25 << 20, 10


class _Line(logging.Formatter):
    def __init__(self, coloured: bool) -> None:
        super().__init__("%(asctime)s [%(levelname)s] - %(message)s")
        self._coloured = coloured

    def format(self, record: logging.LogRecord) -> str:
        line = printable(super().format(record))
        return click.style(line, fg=_COLOURS.get(record.levelno)) if self._coloured else line


def open_log(level: str, folder: Path) -> logging.Logger:
    """A folder that cannot be written costs the file, not the run."""
    log = logging.Logger("htmedic", LEVELS[level])
    screen = logging.StreamHandler(sys.stderr)
    screen.setFormatter(_Line(sys.stderr.isatty() and "NO_COLOR" not in os.environ))
    log.addHandler(screen)
    path = folder / f"{datetime.date.today()}.log"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644))  # the folder may be a shared one
        file = RotatingFileHandler(path, maxBytes=_FILE_BYTES, backupCount=_BACKUPS, encoding="utf-8")
    except OSError as error:
        log.warning("No log file is kept: %s. Name another folder with --sublogdir.", describe_os_error(error))
    else:
        file.setFormatter(_Line(coloured=False))
        log.addHandler(file)
        log.debug("Logging to %s.", path)
    return log

"""Bodies that wait on disk, as there are too many for memory. The file has no name, and their senders still have them."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, NamedTuple

import structlog

MOST_BYTES = 4 << 30
_LEFT_FREE_BYTES = 1 << 30  # for the commits, without which nothing would leave the file

log = structlog.get_logger()


class OverflowPlace(NamedTuple):
    offset: int
    size_bytes: int


class Overflow:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._end = self._waiting = 0

    def put(self, body: bytes) -> OverflowPlace | None:
        """None if there is no room."""
        if self._folder is None or self._end + len(body) > MOST_BYTES:
            return None
        try:
            if shutil.disk_usage(self._folder).free < _LEFT_FREE_BYTES:
                return None
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            if os.pwrite(self._file.fileno(), body, self._end) < len(body):
                return None
        except OSError:
            return None
        place = OverflowPlace(self._end, len(body))
        self._end, self._waiting = self._end + len(body), self._waiting + 1
        return place

    def take(self, place: OverflowPlace) -> bytes | None:
        """None if the disk fails. The file goes with its last body."""
        self._waiting -= 1
        try:
            body = os.pread(self._file.fileno(), place.size_bytes, place.offset) if self._file else b""
            if len(body) < place.size_bytes:  # a read that fails part of the way returns what it has
                raise OSError("it was cut short")
            return body
        except OSError as error:
            log.warning("a waiting batch could not be read from disk; its node will send it again", error=str(error))
            return None
        finally:
            if not self._waiting:
                self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._end = None, 0

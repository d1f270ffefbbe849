"""One event log on disk, read a little further each time. No descriptor stays open between two reads."""

import gzip
import os
import re
import stat
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import astuple
from io import BufferedReader
from pathlib import Path
from typing import Any

import webencodings

from htmedic_protocol.eventlog.events import Event
from htmedic_protocol.eventlog.follow import CHUNK_BYTES, Follower, Position
from htmedic_protocol.eventlog.framing import MAX_EVENT_BYTES, lacks_only_a_newline, whole_events_end
from htmedic_protocol.eventlog.parser import EventParser
from htmedic_protocol.text import counted, decode

Signature = tuple[int, int, int]
OnBytes = Callable[[int], None]

_GZIP_MARK = b"\x1f\x8b"
_EVENT_BEGUN = re.compile(rb'\d{3} \([-\d.]*(\) |\Z)|\d{1,3} ?\Z|<c>|\{\s*"(Proc|Cluster|MyType|Info|Event\w+)"')
_PEEK_BYTES = 64 << 10


class Rewritten(Exception):
    """The log no longer holds what was read from it, so whatever was made of that is void."""


def signature_of(status: os.stat_result) -> Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_packed(file: BufferedReader) -> bool:
    """Whether its bytes are other than those that HTCondor writes, so that it cannot be followed by offset."""
    start = file.peek(3)
    _, encoding = webencodings.decode(start[:3], "utf-8")
    return start.startswith(_GZIP_MARK) or encoding.name != "utf-8" or _ends_lines_with_cr(start)


def _ends_lines_with_cr(start: bytes) -> bool:
    return b"\r...\r" in start and b"\n" not in start


def _unpacked(file: BufferedReader) -> Iterator[bytes]:
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MARK) else file
    line_end = "\r" if _ends_lines_with_cr(stream.peek(2)) else "\n"
    texts, _ = webencodings.iter_decode(iter(lambda: stream.read1(CHUNK_BYTES), b""), "utf-8")
    return (str(text).replace(line_end, "\n").encode() for text in texts)


def start_of(path: Path) -> bytes:
    data = b""
    with open(path, "rb") as file:
        try:
            for block in _unpacked(file):
                if len(data := data + block) >= _PEEK_BYTES:
                    break
        except (EOFError, zlib.error, gzip.BadGzipFile):
            return data or b"damaged gzip data"
    return data[:_PEEK_BYTES]


def first_time_in(start: bytes, written: float) -> float | None:
    parser = EventParser(written=written)
    events = parser.parse(start[:4096]) or parser.parse(start)
    return events[0].time if events else None


def could_begin_a_log(start: bytes) -> bool:
    start = start.lstrip()
    return not start or _EVENT_BEGUN.match(start) is not None


class LogFile:
    def __init__(self, path: Path, oldest: Path | None = None, wanted: frozenset[int] | None = None) -> None:
        """`oldest` is a file that was rotated out of `path`, at which to begin. See `EventParser` for `wanted`."""
        self.path = path
        self.signature: Signature | None = None
        self._position = Position(oldest.stat().st_ino) if oldest else None
        self._parser = EventParser(wanted=wanted)
        self._unfinished = b""
        self._mishaps: list[str] = []

    @property
    def events(self) -> int:
        return self._parser.events

    @property
    def skipped(self) -> int:
        return self._parser.skipped

    def why_no_log(self) -> str | None:
        if self._mishaps and not self.events:
            return f"{self.path} is not an HTCondor event log that can be read: {self._mishaps[0]}"
        if self.events or (not self.skipped and could_begin_a_log(self._unfinished)):
            return None
        start = self._parser.problems[0] if self.skipped else _first_line(self._unfinished)
        return f"{self.path} is not an HTCondor event log; it begins with `{start}`"

    def warnings(self) -> list[str]:
        found = list(self._mishaps)
        if self.skipped:
            first = self._parser.problems[0]
            found.append(f"skipped {counted(self.skipped, 'piece')} that could not be read, the first at `{first}`")
        if self._unfinished:
            found.append(f"its end is no whole event and is left for later: `{_first_line(self._unfinished)}`")
        return [f"{self.path}: {warning}" for warning in found]

    def read(self, on_bytes: OnBytes = lambda count: None) -> Iterator[list[Event]]:
        """What is new. Raises Rewritten, or OSError."""
        status = self.path.stat()
        regular = stat.S_ISREG(status.st_mode)
        if self.signature == signature_of(status) or (self.signature and not regular):
            return
        self._parser.calendar.written = status.st_mtime if regular else time.time()
        with open(self.path, "rb") as file:
            pieces = self._follow(on_bytes) if regular and not _is_packed(file) else self._stream(file, on_bytes)
            yield from map(self._parser.parse, pieces)
        self.signature = signature_of(status)

    def _follow(self, on_bytes: OnBytes) -> Iterator[bytes]:
        if self.signature and self._position is None:  # it was packed
            raise Rewritten(self.path)
        real = Path(os.path.realpath(self.path))  # rotated files lie beside the file, not beside a link to it
        with closing(Follower(real if real.exists() else self.path, self._position)) as follower:
            while piece := follower.read(need_newline=False):
                self._move_to(follower.position, piece.after_gap)
                on_bytes(len(piece.data))
                yield piece.data
            self._move_to(follower.position, follower.gap)
            self._keep_unfinished(follower.unfinished())

    def _move_to(self, position: Position | None, after_gap: bool) -> None:
        after_gap = after_gap and bool(self.events or self.skipped)
        if after_gap and not (self._position and self._position.header_id):
            raise Rewritten(self.path)
        lost = "some events are lost, as it was truncated or rotated away before they were read"
        if after_gap and lost not in self._mishaps:
            self._mishaps.append(lost)
        self._position = position

    def _stream(self, file: BufferedReader, on_bytes: OnBytes) -> Iterator[bytes]:
        """For what can be read only from its start."""
        if self.signature or self.events:
            raise Rewritten(self.path)
        rest, done = b"", 0
        try:
            for block in _unpacked(file):
                rest += block
                end = whole_events_end(rest) or (len(rest) if len(rest) > MAX_EVENT_BYTES else 0)
                step = file.tell() - done if file.seekable() else len(block)
                done += step
                on_bytes(step)
                yield rest[:end]
                rest = rest[end:]
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self._mishaps.append(f"the gzip data is damaged, and the rest cannot be read ({error})")
        if lacks_only_a_newline(rest):
            yield rest
        else:
            self._keep_unfinished(rest)

    def _keep_unfinished(self, rest: bytes) -> None:
        rest = decode(rest).encode().replace(b"</classads>", b"")
        self._unfinished = rest.strip(b" \t\r\n\0")[:80]

    def saved(self) -> list[Any]:
        parser, position = self._parser, self._position and astuple(self._position)
        reading = (parser.skipped, parser.problems[:1], parser.calendar.latest)
        return [self.events, self.signature, position, self._unfinished, [*self._mishaps], *reading]

    @classmethod
    def restored(cls, path: Path, saved: Sequence[Any], wanted: frozenset[int] | None = None) -> "LogFile":
        log = cls(path, wanted=wanted)
        parser = log._parser
        parser.events, log.signature, position, log._unfinished, mishaps, *reading = saved
        parser.skipped, problems, parser.calendar.latest = reading
        log._position, log._mishaps, parser.problems = position and Position(*position), [*mishaps], [*problems]
        return log


def _first_line(data: bytes) -> str:
    return data.decode(errors="replace").partition("\n")[0].strip()

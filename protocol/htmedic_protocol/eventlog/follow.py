"""Follows a growing log across rotation and truncation, handing out whole events as raw bytes.

A file is recognised by its inode, by the id in its header if it has one, and by the bytes just before the saved offset.
Its first bytes would not do: HTCondor rewrites the header in place when it rotates the file.
"""

import os
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from htmedic_protocol.eventlog.framing import MAX_EVENT_BYTES, first_event_end, lacks_only_a_newline, whole_events_end

_GLOBAL_HEADER = re.compile(rb"Global JobLog: ctime=\d+ id=(\S+) sequence=(\d{1,18})")
_HEADER_BYTES = 1024
_ANCHOR_BYTES = 2048  # longer than an event's tail, which is much the same from job to job
CHUNK_BYTES = 256 << 10


@dataclass(frozen=True, slots=True)
class Position:
    """Plain values, to be saved and handed back to a new Follower."""

    inode: int
    offset: int = 0
    anchor: int | None = None  # checksum of the bytes before `offset`
    header_id: str | None = None
    sequence: int | None = None
    modified: float = 0.0

    @property
    def file_id(self) -> str:
        return self.header_id or f"inode {self.inode}"


class Piece(NamedTuple):
    data: bytes
    file_id: str
    offset: int
    after_gap: bool  # the log was truncated, or a file was rotated away unread


class Follower:
    """`read` never blocks. It raises OSError if the log exists and cannot be read."""

    def __init__(self, path: Path, position: Position | None = None, backlog_bytes: int | None = None) -> None:
        """With no position, start at most `backlog_bytes` from the end of the current file."""
        self.path = path
        self.position = position
        self._backlog_bytes = backlog_bytes
        self._descriptor: int | None = None
        self.gap = False  # the next piece will come after one

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def read(self, need_newline: bool = True) -> Piece | None:
        """The next whole events, or None if there are none yet. An editor may have cut the newline after the last."""
        while self._descriptor is not None or self._open():
            assert self._descriptor is not None and self.position is not None
            # Ask before reading: what is written just before a rotation must not be left behind.
            rotated = self._was_rotated(self.position)
            if rotated and self._open_copy(self.position):
                continue
            if not _continues(self._descriptor, self.position):
                self.position, self.gap = Position(self.position.inode), True
            data = os.pread(self._descriptor, CHUNK_BYTES, self.position.offset)
            end = whole_events_end(data)
            if not end and len(data) == CHUNK_BYTES:
                data = os.pread(self._descriptor, MAX_EVENT_BYTES, self.position.offset)
                end = whole_events_end(data)
            if not end and (rotated or len(data) == MAX_EVENT_BYTES):
                end = len(data)  # it will never be whole; the parser counts it
            if not end and not need_newline and lacks_only_a_newline(data):
                end = len(data)
            if end:
                return self._advance(self._descriptor, self.position, data[:end])
            if not rotated or not self._open_successor(self.position):
                break
        return None

    def unfinished(self) -> bytes:
        """What follows the last whole event."""
        if self._descriptor is None or self.position is None:
            return b""
        return os.pread(self._descriptor, MAX_EVENT_BYTES, self.position.offset)

    def _advance(self, descriptor: int, position: Position, data: bytes) -> Piece:
        header_id, sequence = _header(descriptor) if not position.offset else (position.header_id, position.sequence)
        offset = position.offset + len(data)
        anchor = None if header_id and offset < _HEADER_BYTES + _ANCHOR_BYTES else _anchor(descriptor, offset)
        self.position = Position(position.inode, offset, anchor, header_id, sequence, os.fstat(descriptor).st_mtime)
        gap, self.gap = self.gap, False
        return Piece(data, self.position.file_id, position.offset, gap)

    def _was_rotated(self, position: Position) -> bool:
        try:
            return self.path.stat().st_ino != position.inode
        except FileNotFoundError:
            return False

    def _open(self) -> bool:
        if self.position is None:
            return self._open_first()
        for path in reversed(self._files()):
            try:
                descriptor = os.open(path, os.O_RDONLY)
            except FileNotFoundError:
                continue
            inode = os.fstat(descriptor).st_ino
            # A copy has another inode, and is the same log if its header or the bytes before the offset say so.
            known = inode == self.position.inode or self.position.header_id or self.position.anchor is not None
            if known and _continues(descriptor, self.position):
                self._descriptor, self.position = descriptor, replace(self.position, inode=inode)
                return True
            os.close(descriptor)
        self.gap = True
        return self._open_successor(self.position)

    def _open_copy(self, position: Position) -> bool:
        """Editors and rsync put a new file in the old one's place."""
        try:
            with open(self.path, "rb") as file:
                copied = position.anchor is not None and _continues(file.fileno(), position)
                inode = os.fstat(file.fileno()).st_ino
        except FileNotFoundError:
            return False
        if not copied or not self._switch_to(self.path, inode):
            return False
        self.position = replace(position, inode=inode)
        return True

    def _open_first(self) -> bool:
        if not self._switch_to(self.path):
            return False
        assert self._descriptor is not None and self.position is not None
        start = os.fstat(self._descriptor).st_size - self._backlog_bytes if self._backlog_bytes is not None else 0
        if start > 0:
            start += first_event_end(os.pread(self._descriptor, MAX_EVENT_BYTES, start))
            header_id, sequence = _header(self._descriptor)
            self.position = replace(self.position, offset=start, header_id=header_id, sequence=sequence)
        return True

    def _open_successor(self, finished: Position) -> bool:
        """Move to the oldest file that is newer than the finished one."""
        for path in self._files():
            try:
                with open(path, "rb") as file:
                    status, (_, sequence) = os.fstat(file.fileno()), _header(file.fileno())
            except FileNotFoundError:
                continue
            numbered = sequence is not None and finished.sequence is not None
            if path != self.path:
                if numbered:
                    newer = (sequence or 0) > (finished.sequence or 0)
                else:
                    newer = status.st_ino != finished.inode and status.st_mtime > finished.modified
                follows = numbered and sequence == (finished.sequence or 0) + 1  # copies have lost their times
                if not follows and (not newer or status.st_mtime < finished.modified):
                    continue
            if self._switch_to(path, status.st_ino):
                self.gap |= numbered and sequence != (finished.sequence or 0) + 1
                return True
            break  # it rotated again under our hands; look afresh next time
        return False

    def _switch_to(self, path: Path, inode: int | None = None) -> bool:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        status = os.fstat(descriptor)
        if inode not in (None, status.st_ino):
            os.close(descriptor)
            return False
        self.close()
        self._descriptor, self.position = descriptor, Position(status.st_ino, modified=status.st_mtime)
        return True

    def _files(self) -> list[Path]:
        """Oldest first: LOG.3, LOG.2, LOG.1, LOG.old, LOG."""
        numbered: list[Path] = []
        while (path := Path(f"{self.path}.{len(numbered) + 1}")).exists():
            numbered.append(path)
        return [*reversed(numbered), Path(f"{self.path}.old"), self.path]


def is_global_log(start: bytes) -> bool:
    """Whether a file that starts so is a schedd's EVENT_LOG, or one that was rotated out of it."""
    return _GLOBAL_HEADER.search(start[:_HEADER_BYTES]) is not None


def _header(descriptor: int) -> tuple[str | None, int | None]:
    match = _GLOBAL_HEADER.search(os.pread(descriptor, _HEADER_BYTES, 0))
    return (match[1].decode(errors="replace"), int(match[2])) if match else (None, None)


def _anchor(descriptor: int, offset: int) -> int:
    length = min(offset, _ANCHOR_BYTES)
    return zlib.crc32(os.pread(descriptor, length, offset - length))


def _continues(descriptor: int, position: Position) -> bool:
    return (
        os.fstat(descriptor).st_size >= position.offset
        and (position.anchor is None or position.anchor == _anchor(descriptor, position.offset))
        and (position.header_id is None or position.header_id == _header(descriptor)[0])
    )

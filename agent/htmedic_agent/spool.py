"""Batches on disk, numbered, until the controller has acknowledged them.

A number is committed before its batch is sent and is never used again, or the controller would take a new batch for one
that it has. A log's position is committed with the batch that holds its events. When space runs out the oldest samples
go first; the controller sees the missing numbers and counts the gap.

A spool without a path lives in memory. The agent keeps a small one for samples that the disk refuses.
"""

import dataclasses
import json
import os
import sqlite3
import time
from pathlib import Path
from typing import NamedTuple

import structlog

from htmedic_agent.procfs import BOOTED_MS, Procfs
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.eventlog.follow import Position
from htmedic_protocol.messages import MessageKind
from htmedic_protocol.wire import SPOOL_ID_BYTES

SPOOL_VERSION = 1
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE identity (id BLOB NOT NULL, last_number INTEGER NOT NULL);
CREATE TABLE batches (
    number INTEGER PRIMARY KEY, kind INTEGER NOT NULL, boot BLOB NOT NULL, clock INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE TABLE positions (log TEXT PRIMARY KEY, position TEXT NOT NULL);
INSERT INTO identity VALUES (randomblob({SPOOL_ID_BYTES}), 0);
PRAGMA user_version = {SPOOL_VERSION};
COMMIT;
"""
_NOT_DAMAGE = {
    sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_NOMEM,
}  # fmt: skip
_FAILURES = (sqlite3.DatabaseError, ValueError, TypeError)  # a damaged file can yield any value
_REPORT_DAMAGE_S = 86400

log = structlog.get_logger()


class Spooled(NamedTuple):
    number: int
    kind: int
    clock: int  # when the node booted, by the clock that stamped the body
    body: bytes


class Spool:
    def __init__(self, path: Path | None, limit_bytes: int) -> None:
        self._path = path
        self._limit_bytes = limit_bytes
        self._boot = Procfs().boot_id()[:8]
        self._refusal: str | None = None
        self._damaged_at = float("-inf")
        self.dropped = 0
        try:
            try:
                self._open()
            except _FAILURES as error:
                if not _is_damage(error):
                    raise
                self._start_afresh(error)
        except sqlite3.DatabaseError as error:
            raise HtmedicError(f"cannot open the spool {path}: {error}; check the folder's rights and space") from None

    @property
    def problem(self) -> str | None:
        if self._refusal is None and time.monotonic() - self._damaged_at < _REPORT_DAMAGE_S:
            return f"the spool {self._path} was damaged and has been set aside; what waited in it is lost"
        return self._refusal

    def _open(self) -> None:
        self._db = sqlite3.connect(self._path or ":memory:")
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")  # first, so that no shared-memory file needs room
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > SPOOL_VERSION:
            self._db.close()
            raise HtmedicError(f"{self._path} was written by a newer htmedic; upgrade the agent, or move the file away")
        if not version:
            self._db.executescript(_SCHEMA)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -256;"
            "PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 1048576"
        )
        spool_id, last_number = self._db.execute("SELECT id, last_number FROM identity").fetchone()
        if type(spool_id) is not bytes or len(spool_id) != SPOOL_ID_BYTES or not 0 <= last_number < 1 << 60:
            raise ValueError("it has no identity")
        self.id: bytes = spool_id
        self.last_number: int = last_number
        self.size_bytes: int = self._db.execute("SELECT coalesce(sum(length(body)), 0) FROM batches").fetchone()[0]

    def _start_afresh(self, error: Exception) -> None:
        log.error("the spool is damaged and has been set aside", path=str(self._path), error=str(error))
        self._damaged_at = time.monotonic()
        self._db.close()
        if self._path and self._path.exists():
            self._path.replace(self._path.with_suffix(".damaged"))
            Path(f"{self._path}-wal").unlink(missing_ok=True)
        self._open()

    def _failed(self, error: Exception) -> None:
        if _is_damage(error):
            try:
                self._start_afresh(error)
                return
            except (sqlite3.DatabaseError, OSError) as next_error:
                error = next_error
        self._refusal = f"cannot write to the spool {self._path}: {error}"

    def add(self, kind: MessageKind, body: bytes, log_position: tuple[str, Position] | None = None) -> bool:
        """False if the disk refused it."""
        number = self.last_number + 1
        try:
            with self._db:
                size_bytes = self._make_room(len(body))
                row = (number, int(kind), self._boot, BOOTED_MS, body)
                self._db.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?)", row)
                self._db.execute("UPDATE identity SET last_number = ?", (number,))
                if log_position:
                    name, position = log_position
                    saved = json.dumps(dataclasses.asdict(position))
                    self._db.execute("REPLACE INTO positions VALUES (?, ?)", (name, saved))
        except _FAILURES as error:
            self._failed(error)
            return False
        self.last_number, self.size_bytes, self._refusal = number, size_bytes + len(body), None
        return True

    def _make_room(self, needed_bytes: int) -> int:
        size_bytes = self.size_bytes
        oldest = "SELECT number, length(body) FROM batches WHERE kind IN (?, ?) ORDER BY number LIMIT 1"
        for kinds in ((MessageKind.SAMPLES, MessageKind.SAMPLES), (MessageKind.SAMPLES, MessageKind.EVENTS)):
            while size_bytes + needed_bytes > self._limit_bytes and (row := self._db.execute(oldest, kinds).fetchone()):
                self._db.execute("DELETE FROM batches WHERE number = ?", row[:1])
                size_bytes -= row[1]
                self.dropped += 1
        return size_bytes

    def after(self, number: int, count: int) -> tuple[int, list[Spooled]]:
        """The next batches, and the number of the one that the spool holds before them, or 0."""
        try:
            (previous,) = self._db.execute("SELECT max(number) FROM batches WHERE number <= ?", (number,)).fetchone()
            query = "SELECT * FROM batches WHERE number > ? ORDER BY number LIMIT ?"
            # How the clock stood before a reboot cannot be measured now, so it is taken to have stood as it does.
            batches = [
                Spooled(each, kind, clock if boot == self._boot else BOOTED_MS, body)
                for each, kind, boot, clock, body in self._db.execute(query, (number, count))
            ]
            if any(list(map(type, batch)) != [int, int, int, bytes] or min(batch[:3]) < 0 for batch in batches):
                raise ValueError("a batch has lost its shape")
            return previous or 0, batches
        except _FAILURES as error:
            self._failed(error)
            return 0, []

    def take_new_identity(self) -> None:
        """For a node restored from an image, whose numbers the controller has already seen on other batches."""
        new_id = os.urandom(SPOOL_ID_BYTES)
        try:
            with self._db:
                (first,) = self._db.execute("SELECT min(number) FROM batches").fetchone()
                gone = self.last_number if first is None else first - 1  # or they would be counted as a gap
                self._db.execute("UPDATE batches SET number = ? - number", (gone,))
                self._db.execute("UPDATE batches SET number = -number")
                self._db.execute("UPDATE identity SET id = ?, last_number = last_number - ?", (new_id, gone))
            self.id, self.last_number = new_id, self.last_number - gone
        except _FAILURES as error:
            self._failed(error)

    def acknowledge(self, number: int) -> None:
        try:
            # No fsync: a batch that comes back after a crash is sent again and dropped as a duplicate.
            self._db.execute("PRAGMA synchronous = NORMAL")
            try:
                with self._db:
                    total = "SELECT coalesce(sum(length(body)), 0) FROM batches WHERE number <= ?"
                    (freed_bytes,) = self._db.execute(total, (number,)).fetchone()
                    self._db.execute("DELETE FROM batches WHERE number <= ?", (number,))
            finally:
                self._db.execute("PRAGMA synchronous = FULL")
            self.size_bytes -= freed_bytes
            if not self.size_bytes and self._db.execute("PRAGMA freelist_count").fetchone()[0] > 256:
                self._db.executescript("PRAGMA incremental_vacuum")
        except _FAILURES as error:
            self._failed(error)

    def position(self, name: str) -> Position | None:
        try:
            row = self._db.execute("SELECT position FROM positions WHERE log = ?", (name,)).fetchone()
            return Position(**json.loads(row[0])) if row else None
        except _FAILURES as error:
            self._failed(error)
            return None

    def close(self) -> None:
        self._db.close()


def _is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF not in _NOT_DAMAGE

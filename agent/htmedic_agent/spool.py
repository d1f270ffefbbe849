"""Batches on disk, numbered, until the controller has acknowledged them.

A number is committed before its batch is sent and is never used again, or the controller would take a new batch for one
that it has. A log's position is committed with the batch that holds its events. When space runs out the oldest samples
go first; the controller sees the missing numbers and counts the gap.
"""

import dataclasses
import json
import os
import sqlite3
from pathlib import Path
from typing import NamedTuple

import structlog

from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.eventlog.follow import Position
from htmedic_protocol.messages import Kind
from htmedic_protocol.wire import SPOOL_ID_BYTES

SPOOL_VERSION = 1
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE identity (id BLOB NOT NULL, last_number INTEGER NOT NULL);
CREATE TABLE batches (number INTEGER PRIMARY KEY, kind INTEGER NOT NULL, body BLOB NOT NULL);
CREATE TABLE positions (log TEXT PRIMARY KEY, position TEXT NOT NULL);
INSERT INTO identity VALUES (randomblob({SPOOL_ID_BYTES}), 0);
PRAGMA user_version = {SPOOL_VERSION};
COMMIT;
"""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

log = structlog.get_logger()


class Spooled(NamedTuple):
    number: int
    kind: int
    body: bytes


class Spool:
    def __init__(self, path: Path, limit_bytes: int) -> None:
        self._path = path
        self._limit_bytes = limit_bytes
        self.problem: str | None = None
        self.dropped = 0
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in _DAMAGE:
                raise HtmedicError(
                    f"cannot open the spool {path}: {error}; check the folder's rights and space"
                ) from None
            self._start_afresh(error)

    def _open(self) -> None:
        self._db = sqlite3.connect(self._path)
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > SPOOL_VERSION:
            raise HtmedicError(f"{self._path} was written by a newer htmedic; upgrade the agent, or move the file away")
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if not version:
            self._db.executescript(_SCHEMA)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -256;"
            "PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 1048576"
        )
        self.id: bytes
        self.last_number: int
        self.id, self.last_number = self._db.execute("SELECT id, last_number FROM identity").fetchone()
        self.size_bytes: int = self._db.execute("SELECT coalesce(sum(length(body)), 0) FROM batches").fetchone()[0]

    def _start_afresh(self, error: sqlite3.DatabaseError) -> None:
        log.error(
            "the spool is damaged and has been set aside; its batches are lost", path=str(self._path), error=error
        )
        self._db.close()
        self._path.replace(self._path.with_suffix(".damaged"))
        Path(f"{self._path}-wal").unlink(missing_ok=True)
        self._open()

    def _failed(self, error: sqlite3.DatabaseError) -> None:
        if error.sqlite_errorcode & 0xFF in _DAMAGE:
            self._start_afresh(error)
        else:
            self.problem = f"cannot write to the spool {self._path}: {error}"

    def add(self, kind: Kind, body: bytes, log_position: tuple[str, Position] | None = None) -> bool:
        """False if the disk refused it."""
        number = self.last_number + 1
        try:
            with self._db:
                size_bytes = self._make_room(len(body))
                self._db.execute("INSERT INTO batches VALUES (?, ?, ?)", (number, kind, body))
                self._db.execute("UPDATE identity SET last_number = ?", (number,))
                if log_position:
                    name, position = log_position
                    saved = json.dumps(dataclasses.asdict(position))
                    self._db.execute("REPLACE INTO positions VALUES (?, ?)", (name, saved))
        except sqlite3.DatabaseError as error:
            if kind == Kind.SAMPLES:  # lost, so leave a gap for the controller to count; events are read again
                self.last_number, self.dropped = number, self.dropped + 1
            self._failed(error)
            return False
        self.last_number, self.size_bytes, self.problem = number, size_bytes + len(body), None
        return True

    def _make_room(self, needed_bytes: int) -> int:
        size_bytes = self.size_bytes
        oldest = "SELECT number, length(body) FROM batches WHERE kind IN (?, ?) ORDER BY number LIMIT 1"
        for kinds in ((Kind.SAMPLES, Kind.SAMPLES), (Kind.SAMPLES, Kind.EVENTS)):
            while size_bytes + needed_bytes > self._limit_bytes and (row := self._db.execute(oldest, kinds).fetchone()):
                self._db.execute("DELETE FROM batches WHERE number = ?", row[:1])
                size_bytes -= row[1]
                self.dropped += 1
        return size_bytes

    def after(self, number: int, count: int) -> tuple[int, list[Spooled]]:
        """The next batches, and the number of the one that the spool holds before them, or 0."""
        try:
            (previous,) = self._db.execute("SELECT max(number) FROM batches WHERE number <= ?", (number,)).fetchone()
            rows = self._db.execute("SELECT * FROM batches WHERE number > ? ORDER BY number LIMIT ?", (number, count))
            return previous or 0, [Spooled(*row) for row in rows]
        except sqlite3.DatabaseError as error:
            self._failed(error)
            return 0, []

    def acknowledge(self, number: int) -> None:
        try:
            if number > self.last_number:
                # The controller has seen more than this spool ever held: the node was restored from an image.
                new_id = os.urandom(SPOOL_ID_BYTES)
                with self._db:
                    self._db.execute("UPDATE identity SET id = ?", (new_id,))
                self.id = new_id
                return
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
        except sqlite3.DatabaseError as error:
            self._failed(error)

    def position(self, name: str) -> Position | None:
        row = self._db.execute("SELECT position FROM positions WHERE log = ?", (name,)).fetchone()
        return Position(**json.loads(row[0])) if row else None

    def close(self) -> None:
        self._db.close()

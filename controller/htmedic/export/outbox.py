"""`remote-write.db`: the place in the history, what each series has had, and the requests that are due.

All three change in one transaction, before anything is sent. So a crash repeats at most one request, byte for byte, and
a store that refuses the repeat as out of order refuses nothing that it lacks.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgpack

from htmedic.export.reading import Place
from htmedic.export.series import NodeTracks, Request, Track
from htmedic.store.database import connect, read_meta, transaction, write_meta
from htmedic_protocol.errors import HtmedicError

OUTBOX_FILE = "remote-write.db"
_VERSION = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS nodes (name TEXT PRIMARY KEY, silent_at REAL);
CREATE TABLE IF NOT EXISTS tracks (node TEXT PRIMARY KEY, tracks BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS requests (id INTEGER PRIMARY KEY, samples INTEGER NOT NULL, body BLOB NOT NULL);
PRAGMA user_version = {_VERSION};
"""


class Outbox:
    def __init__(self, path: Path, now: float) -> None:
        """A new one starts at `now`."""
        self._db = connect(path)
        self._read: dict[str, bytes] = {}
        try:
            if self._db.execute("PRAGMA user_version").fetchone()[0] > _VERSION:
                raise HtmedicError(f"{path} was written by a newer htmedic; upgrade htmedic, or move the file away")
            self._db.executescript(_SCHEMA)
            self.place = Place(*read_meta(self._db, "place", Place.at(now)))
            self.counts = Counter[str](read_meta(self._db, "counts", {}))
            write_meta(self._db, "place", self.place)
        except (sqlite3.Error, HtmedicError, ValueError, TypeError):
            self.close()
            raise

    def node(self, name: str) -> NodeTracks:
        row = self._db.execute("SELECT tracks FROM tracks WHERE node = ?", (name,)).fetchone()
        if row is None:
            return NodeTracks()
        self._read[name] = row[0]
        silence_s, floor_ms, own, runs = msgpack.unpackb(row[0], strict_map_key=False)
        return NodeTracks(
            silence_s, floor_ms, Track(*own), dict(zip(runs, map(Track._make, runs.values()), strict=True))
        )

    def silent_nodes(self, time: float) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT name FROM nodes WHERE silent_at < ?", (time,))]

    def fill(
        self, place: Place, nodes: Mapping[str, NodeTracks], requests: Iterable[Request], counts: Counter[str]
    ) -> None:
        read, self._read = self._read, {}
        with transaction(self._db):
            for name, node in nodes.items():
                self._db.execute("REPLACE INTO nodes VALUES (?, ?)", (name, node.silent_at))
                if (tracks := msgpack.packb((node.silence_s, node.floor_ms, node.own, node.runs))) != read.get(name):
                    self._db.execute("REPLACE INTO tracks VALUES (?, ?)", (name, tracks))
            self._db.executemany("INSERT INTO requests (samples, body) VALUES (?, ?)", requests)
            write_meta(self._db, "place", place)
            write_meta(self._db, "counts", self.counts + counts)
        self.place = place
        self.counts += counts

    def first(self) -> Request | None:
        row = self._db.execute("SELECT samples, body FROM requests ORDER BY id LIMIT 1").fetchone()
        return Request(*row) if row else None

    def remove_first(self, counts: Counter[str]) -> None:
        with transaction(self._db):
            self._db.execute("DELETE FROM requests WHERE id = (SELECT min(id) FROM requests)")
            write_meta(self._db, "counts", self.counts + counts)
        self.counts += counts

    def close(self) -> None:
        self._db.close()

"""Reads the history in the order of its arrival, from a saved place. An hour that has been rolled up is read as that."""

import sqlite3
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import structlog

from htmedic.decoding import inflate, sweep_for_export
from htmedic.store.database import Database
from htmedic.store.history import (
    MINUTES,
    RAW,
    SEGMENT_S,
    is_damage,
    open_segment,
    segment_path,
    segment_start,
    segments,
)
from htmedic.store.series import unpack_series
from htmedic_protocol.messages import Sweep

log = structlog.get_logger()


class Place(NamedTuple):
    """The last row that was taken."""

    start: int
    kind: str
    row: int
    received: float  # also tells whether the file is still the same one

    @classmethod
    def at(cls, time: float) -> "Place":
        return cls(segment_start(time), RAW, 0, time)


class Arrival(NamedTuple):
    place: Place
    node: str
    sweep: Sweep
    offset_ms: int
    latest: float  # no sample in it can truly be later than this


def arrivals(folder: Path, after: Place) -> Generator[Arrival, None, None]:
    # Listed first: once a later hour has a file, nothing more is added to an earlier one.
    for start in sorted({start for start, _ in segments(folder) if start >= after.start}):
        kind = RAW if segment_path(folder, RAW, start).exists() else MINUTES
        place = after if (start, kind) == after[:2] else Place(start, kind, 0, 0.0)
        try:
            with closing(open_segment(segment_path(folder, kind, start))) as db:
                if db.execute("PRAGMA user_version").fetchone()[0]:  # or else the writer is still making it
                    yield from (_raw if kind == RAW else _minutes)(db, place)
        except sqlite3.DatabaseError as error:
            if not segment_path(folder, kind, start).exists():
                return  # rolled up or expired just now; the next call finds what took its place
            if not is_damage(error):
                raise
            log.debug("the rest of a damaged history file is not sent", start=start, error=str(error))


def _raw(db: Database, place: Place) -> Iterator[Arrival]:
    same = db.execute("SELECT 1 FROM batches WHERE rowid = ? AND received = ?", place[2:]).fetchone()
    query = "SELECT rowid, received, node, offset_ms, body FROM batches WHERE rowid > ? AND received > ? ORDER BY rowid"
    for row, received, node, offset_ms, body in db.execute(query, (place.row, 0) if same else (0, place.received)):
        if (type(received), type(node), type(offset_ms)) == (float, str, int):
            sweep = Sweep()
            with suppress(ValueError, TypeError):  # samples are stored as they came
                sweep = sweep_for_export(inflate(body))
            yield Arrival(Place(place.start, RAW, row, received), node, sweep, offset_ms, received)


def _minutes(db: Database, place: Place) -> Iterator[Arrival]:
    query = "SELECT rowid, node, run, points FROM series WHERE rowid > ? ORDER BY rowid"
    for row, node, run, points in db.execute(query, (place.row,)):
        sweep = Sweep()
        with suppress(zlib.error, ValueError, TypeError):
            sweep = Sweep(unpack_series(run, points))
        yield Arrival(Place(place.start, MINUTES, row, place.start), str(node), sweep, 0, place.start + SEGMENT_S)

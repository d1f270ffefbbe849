"""The process that turns raw history into a point a minute, and deletes what is too old or over the quota."""

import gc
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import structlog

from htmedic.store.database import Database, connect, transaction
from htmedic.store.history import (
    HISTORY_VERSION,
    MINUTES,
    RAW,
    SEGMENT_S,
    is_damage,
    open_segment,
    remove_segment,
    segment_path,
    segment_start,
    segments,
    set_aside,
)
from htmedic.store.minutes import rolled_up
from htmedic.store.series import pack_series, pack_trees
from htmedic_protocol.files import sync

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS series (node TEXT NOT NULL, run INTEGER NOT NULL, points BLOB NOT NULL, trees BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS series_by_run ON series (run);
PRAGMA user_version = {HISTORY_VERSION};
"""
_EVERY_S = 60

log = structlog.get_logger()


class Retention(NamedTuple):
    raw_s: float
    samples_s: float
    quota_bytes: int


def roll_up_for_ever(connection: "Connection[Any, Any]", folder: Path, retention: Retention) -> None:
    os.nice(10)
    with suppress(OSError):  # then a core that it is using counts as free, and ingest never queues behind it
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    gc.set_threshold(1_000_000)  # a node's hour is many tuples, none in a cycle
    while True:
        try:
            tend(folder, retention, time.time())
        except (sqlite3.Error, OSError) as error:
            log.error("roll-up failed and will be tried again", error=str(error))
        if connection.poll(_EVERY_S):
            return


def tend(folder: Path, retention: Retention, now: float) -> None:
    expire(folder, retention, now)
    for start, kind in segments(folder):
        if kind != RAW or now - (start + SEGMENT_S) <= _EVERY_S:
            continue
        if now - (start + SEGMENT_S) > retention.raw_s or _size_bytes(folder) > retention.quota_bytes / 2:
            try:
                roll_up(folder, start)
            except sqlite3.DatabaseError as error:
                if is_damage(error):
                    set_aside(segment_path(folder, RAW, start), error)
                else:
                    log.error("a history file could not be rolled up", start=start, error=str(error))


def roll_up(folder: Path, start: int) -> None:
    raw, final = segment_path(folder, RAW, start), segment_path(folder, MINUTES, start)
    partial = final.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    try:
        if final.exists():  # the clock went back, or the last roll-up was cut short; readers drop what repeats
            _copy_if_sound(final, partial)
        with closing(open_segment(raw)) as source, closing(connect(partial)) as target:
            target.executescript("PRAGMA page_size = 32768; PRAGMA journal_mode = OFF;" + _SCHEMA)
            with transaction(target):
                for node in _nodes(source):
                    target.executemany("INSERT INTO series VALUES (?, ?, ?, ?)", _rows(source, node))
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)
    sync(folder)  # the new name must be on disk before the old file is not
    remove_segment(raw)


def _copy_if_sound(path: Path, copy: Path) -> None:
    try:
        with closing(open_segment(path)) as earlier:
            earlier.execute("VACUUM INTO ?", (str(copy),))
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        copy.unlink(missing_ok=True)
        set_aside(path, error)


def _nodes(source: Database) -> list[str]:
    if not source.execute("PRAGMA user_version").fetchone()[0]:
        return []  # the controller died while making it
    return [node for (node,) in source.execute("SELECT DISTINCT node FROM batches")]


def _rows(source: Database, node: str) -> Iterator[tuple[str, int, bytes, bytes]]:
    for run, points, trees in rolled_up(source, node):
        yield node, run, pack_series(points), pack_trees(trees)


def expire(folder: Path, retention: Retention, now: float) -> None:
    """The file being written is spared, so the quota can be passed by that much."""
    for path in folder.glob("*.partial"):  # of a roll-up that was killed
        path.unlink()
    for path in folder.glob("*.damaged"):
        if path.stat().st_mtime < now - retention.samples_s or _size_bytes(folder) > retention.quota_bytes:
            path.unlink()
    for start, kind in segments(folder):
        too_old = start + SEGMENT_S < now - retention.samples_s
        if start >= segment_start(now) or not (too_old or _size_bytes(folder) > retention.quota_bytes):
            break
        remove_segment(segment_path(folder, kind, start))


def _size_bytes(folder: Path) -> int:
    with os.scandir(folder) as entries:
        return sum(entry.stat().st_size for entry in entries if not entry.name.endswith(("-wal", "-shm")))

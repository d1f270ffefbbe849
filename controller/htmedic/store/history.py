"""Sample history: one SQLite file for each hour of arrival.

`raw-<start>.db` holds nodes' batches as they came, still compressed. Roll-up replaces it with `minutes-<start>.db`.
A batch is committed here before its mark is committed in `state.db`, so a crash between the two stores it twice, never
not at all. Readers key samples by their time, and so see it once.
"""

import re
import sqlite3
import zlib
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from htmedic.store.checkpoints import Checkpoints
from htmedic.store.database import Database, connect, transaction
from htmedic.store.series import unpack_series, unpack_trees
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.messages import Tree
from htmedic_protocol.metrics import Sample
from htmedic_protocol.wire import BadMessage, decode_one_run

SEGMENT_S = 3600
HISTORY_VERSION = 1
RAW, MINUTES = "raw", "minutes"
_NAME = re.compile(rf"({RAW}|{MINUTES})-(\d+)\.db")
_BATCHES_A_CHECKPOINT = 5000
_RAW_SCHEMA = f"""
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS batches (node TEXT NOT NULL, received REAL NOT NULL, offset_ms INTEGER NOT NULL, body BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS batches_by_node ON batches (node, received);
PRAGMA user_version = {HISTORY_VERSION};
"""

log = structlog.get_logger()


class NewerHistory(sqlite3.DatabaseError):
    pass


def segment_start(time: float) -> int:
    return int(time // SEGMENT_S * SEGMENT_S)


def segment_path(folder: Path, kind: str, start: int) -> Path:
    return folder / f"{kind}-{start}.db"


def segments(folder: Path) -> list[tuple[int, str]]:
    """Start and kind, oldest first."""
    matches = (_NAME.fullmatch(path.name) for path in folder.glob("*.db"))
    return sorted((int(match[2]), match[1]) for match in matches if match)


def open_segment(path: Path) -> Database:
    db = connect(path, read_only=True)
    try:
        if db.execute("PRAGMA user_version").fetchone()[0] > HISTORY_VERSION:
            raise NewerHistory("written by a newer htmedic")
    except sqlite3.DatabaseError:
        db.close()
        raise
    return db


def is_damage(error: sqlite3.DatabaseError) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def set_aside(path: Path, error: Exception) -> None:
    log.error(
        "a history file is damaged and has been set aside; its samples are lost", path=str(path), error=str(error)
    )
    path.replace(path.with_suffix(".damaged"))
    remove_segment(path)


def remove_segment(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _refuse_newer(folder: Path) -> None:
    """Before anything is written, rolled up or expired."""
    for start, kind in segments(folder):
        path = segment_path(folder, kind, start)
        try:
            open_segment(path).close()
        except NewerHistory:
            raise HtmedicError(
                f"{path} was written by a newer htmedic; upgrade htmedic, or move the file away"
            ) from None
        except sqlite3.DatabaseError:
            continue  # costs only that file


class HistoryWriter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        _refuse_newer(folder)
        self._folder = folder
        self._rows: dict[int, list[tuple[str, float, int, bytes]]] = {}
        self._open: tuple[int, Database] | None = None
        self._checkpoints: Checkpoints | None = None

    def add(self, node: str, body: bytes, offset_s: float, now: float) -> None:
        self._rows.setdefault(segment_start(now), []).append((node, now, round(offset_s * 1000), body))

    def commit(self) -> None:
        """On failure the rows are kept for the next call."""
        for start, rows in list(self._rows.items()):
            try:
                self._write(start, rows)
            except sqlite3.DatabaseError as error:
                if not is_damage(error):
                    raise
                set_aside(segment_path(self._folder, RAW, start), error)
                self._write(start, rows)
            del self._rows[start]

    def _write(self, start: int, rows: list[tuple[str, float, int, bytes]]) -> None:
        try:
            db = self._segment(start)
            with transaction(db):
                db.executemany("INSERT INTO batches VALUES (?, ?, ?, ?)", rows)
        except sqlite3.DatabaseError:
            self.close()
            raise
        if self._checkpoints:
            self._checkpoints.after_commit()

    def close(self) -> None:
        if self._checkpoints:
            self._checkpoints.close()
            self._checkpoints = None
        if self._open:
            self._open[1].close()
            self._open = None

    def _segment(self, start: int) -> Database:
        if self._open is None or self._open[0] != start:
            self.close()
            path = segment_path(self._folder, RAW, start)
            self._open = (start, db := connect(path))
            db.executescript(_RAW_SCHEMA)
            self._checkpoints = Checkpoints(db, path, _BATCHES_A_CHECKPOINT)
        return self._open[1]


@dataclass
class Series:
    """One run's samples and trees, by the node's own time, each with its time put right."""

    samples: dict[int, Sample] = field(default_factory=dict)
    trees: dict[int, Tree] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)  # files

    def add_sample(self, sample: Sample, offset_ms: int) -> None:
        self.samples[sample[1]] = sample._replace(time_ms=sample.time_ms + offset_ms) if offset_ms else sample

    def add_tree(self, tree: Tree, offset_ms: int) -> None:
        self.trees[tree.time_ms] = tree._replace(time_ms=tree.time_ms + offset_ms) if offset_ms else tree


def read_series(folder: Path, node: str, run: int, first: float, last: float) -> Series:
    """`first` and `last` bound the times at which the run's batches arrived."""
    series = Series()
    for start in range(segment_start(first), segment_start(last) + 1, SEGMENT_S):
        # Raw first: roll-up makes the other file before it removes this one, so one of them is always found.
        for kind in (RAW, MINUTES):
            path = segment_path(folder, kind, start)
            if (damaged := path.with_suffix(".damaged")).exists():
                series.unreadable.append(damaged.name)
            try:
                if path.exists():
                    with closing(open_segment(path)) as db:
                        (_read_raw if kind == RAW else _read_minutes)(db, node, run, first, last, series)
            except (sqlite3.DatabaseError, zlib.error, ValueError, TypeError):
                if path.exists():
                    series.unreadable.append(path.name)
    return series


def _read_raw(db: Database, node: str, run: int, first: float, last: float, series: Series) -> None:
    if not db.execute("PRAGMA user_version").fetchone()[0]:
        return  # the writer is still making it
    query = "SELECT body, offset_ms FROM batches WHERE node = ? AND received BETWEEN ? AND ?"
    for body, offset_ms in db.execute(query, (node, first, last)):
        try:
            sweep = decode_one_run(body, run)
        except (BadMessage, TypeError):  # samples are stored as they came
            continue
        for sample in sweep.samples:
            series.add_sample(sample, offset_ms)
        for tree in sweep.trees:
            series.add_tree(tree, offset_ms)


def _read_minutes(db: Database, node: str, run: int, _first: float, _last: float, series: Series) -> None:
    query = "SELECT points, trees FROM series WHERE node = ? AND run = ?"
    for points, trees in db.execute(query, (node, run)):
        series.samples = {sample.time_ms: sample for sample in unpack_series(run, points)} | series.samples
        series.trees = {tree.time_ms: tree for tree in unpack_trees(run, trees)} | series.trees

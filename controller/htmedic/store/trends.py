"""The pool's totals over time, in `trends.db`. The console's process keeps it, and deleting it loses only charts and kept sums."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from htmedic.store.database import Database, connect, transaction
from htmedic.store.history import is_damage, set_aside

TRENDS_FILE = "trends.db"
KEEP_TRENDS_S = 30 * 86400
_KEEP_ALL_S, _THINNED_TO_S = 2 * 3600, 300
_SCHEMA = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS points (time INTEGER PRIMARY KEY, figures TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS kept (name TEXT PRIMARY KEY, time REAL NOT NULL, figures TEXT NOT NULL);
"""


@contextmanager
def _writing(state_dir: Path) -> Iterator[Database]:
    with closing(connect(state_dir / TRENDS_FILE)) as db:
        db.executescript(_SCHEMA)
        with transaction(db):
            yield db


@contextmanager
def _replacing_damage(state_dir: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        set_aside(state_dir / TRENDS_FILE, error)


def add_point(state_dir: Path, now: int, figures: str) -> None:
    """`figures` is JSON. Older points are thinned to one in five minutes, and expire."""
    old = (now - _KEEP_ALL_S) // _THINNED_TO_S * _THINNED_TO_S
    with _replacing_damage(state_dir), _writing(state_dir) as db:
        db.execute("REPLACE INTO points VALUES (?, ?)", (now, figures))
        db.execute("DELETE FROM points WHERE time < ? OR time > ?", (now - KEEP_TRENDS_S, now + 86400))
        db.execute(
            "DELETE FROM points WHERE time >= ?1 AND time < ?2"
            " AND time NOT IN (SELECT max(time) FROM points WHERE time >= ?1 AND time < ?2 GROUP BY time / ?3)",
            (old - _KEEP_ALL_S, old, _THINNED_TO_S),
        )


def keep_figures(state_dir: Path, time: float, by_name: Mapping[str, str]) -> None:
    """Only the latest under each name."""
    with _replacing_damage(state_dir), _writing(state_dir) as db:
        db.executemany("REPLACE INTO kept VALUES (?, ?, ?)", [(name, time, each) for name, each in by_name.items()])


def read_figures(state_dir: Path, name: str) -> tuple[float, str] | None:
    try:
        with closing(connect(state_dir / TRENDS_FILE, read_only=True)) as db:
            row = db.execute("SELECT time, figures FROM kept WHERE name = ?", (name,)).fetchone()
    except sqlite3.DatabaseError:
        return None
    return (row[0], row[1]) if row else None


def read_points(state_dir: Path, first: float, last: float, most: int = 360) -> list[str]:
    """Evenly spaced, oldest first, and always with the newest."""
    try:
        with closing(connect(state_dir / TRENDS_FILE, read_only=True)) as db:
            begun = db.execute("SELECT min(time) FROM points WHERE time >= ?", (first,)).fetchone()[0] or first
            chosen = "SELECT max(time) FROM points WHERE time BETWEEN ? AND ? GROUP BY time / ?"
            query = f"SELECT figures FROM points WHERE time IN ({chosen}) ORDER BY time"
            rows = db.execute(query, (first, last, int(max(0, last - begun) // most) + 1))
            return [figures for (figures,) in rows]
    except sqlite3.DatabaseError:  # not made yet, or damaged and about to be replaced
        return []

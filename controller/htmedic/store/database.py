"""Opens `state.db`, migrating it if it is older than this htmedic, and leaving it untouched if it is newer."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from htmedic.store.schema import MIGRATIONS
from htmedic_protocol.errors import HtmedicError

STATE_FILE = "state.db"
Database = sqlite3.Connection

# For a type with no adapter, Python 3.11 raises and drops an exception at each value. That is half the cost of a job's row.
for _kind in (type(None), bool, bytes):
    sqlite3.register_adapter(_kind, lambda value: value)


def connect(path: Path, read_only: bool = False) -> Database:
    """In autocommit mode; use `transaction` for writes."""
    uri = path.absolute().as_uri() + ("?mode=ro" if read_only else "")
    return sqlite3.connect(uri, uri=True, isolation_level=None, timeout=10, check_same_thread=False)


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


def open_store(state_dir: Path, read_only: bool = False, migrations: Sequence[str] = MIGRATIONS) -> Database:
    path = state_dir / STATE_FILE
    if not read_only:
        state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        with ExitStack() as on_failure:
            db = on_failure.enter_context(closing(connect(path, read_only)))
            _prepare(db, path, read_only, migrations)
            on_failure.pop_all()
    except sqlite3.DatabaseError as error:
        raise HtmedicError(f"cannot open {path}: {error}; check its rights and the disk, or restore a backup") from None
    return db


def _prepare(db: Database, path: Path, read_only: bool, migrations: Sequence[str]) -> None:
    version = _version(db)
    if version > len(migrations):
        raise HtmedicError(
            f"{path} has format {version}, and this htmedic reads up to {len(migrations)}; upgrade htmedic"
        )
    if read_only and version < len(migrations):
        raise HtmedicError(f"{path} is in an older format; start the controller once to migrate it")
    if not read_only:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536")
        db.execute("PRAGMA wal_autocheckpoint = 8000")  # pages that every commit changes are then copied less often
        if version < len(migrations):
            _migrate(db, migrations)


def scratch_store() -> Database:
    db = sqlite3.connect(":memory:", isolation_level=None)
    _migrate(db, MIGRATIONS)
    return db


def _version(db: Database) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _migrate(db: Database, migrations: Sequence[str]) -> None:
    """All steps or none."""
    with transaction(db):
        for script in migrations[_version(db) :]:  # read again under the lock: another process may have done it
            statement = ""
            for line in script.splitlines(keepends=True):
                statement += line
                if sqlite3.complete_statement(statement):
                    db.execute(statement)
                    statement = ""
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(migrations)}")


def read_meta(db: Database, key: str, default: Any = None) -> Any:
    row = db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
    return json.loads(row[0]) if row else default


def write_meta(db: Database, key: str, value: object) -> None:
    db.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))


def select(db: Database, query: str, parameters: Sequence[object] = ()) -> list[dict[str, Any]]:
    cursor = db.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor]


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))

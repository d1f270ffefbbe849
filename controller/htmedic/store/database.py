"""Opens `state.db`, migrating it if it is older than this htmedic, and leaving it untouched if it is newer."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from htmedic.store.schema import MIGRATIONS, Migration
from htmedic_protocol.daemon import FolderInUse, lock_folder
from htmedic_protocol.errors import HtmedicError

STATE_FILE = "state.db"
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")  # SQLite words the second as an I/O error
Database = sqlite3.Connection
Row = sqlite3.Row

# For a type with no adapter, Python 3.11 raises and drops an exception at each value. That is half the cost of a job's row.
for _kind in (type(None), bool, bytes):
    sqlite3.register_adapter(_kind, lambda value: value)


def connect(path: Path | None, read_only: bool = False) -> Database:
    """In autocommit mode; use `transaction` for writes. With no path, it is private, and gone when it is closed."""
    uri = path.absolute().as_uri() + ("?mode=ro" if read_only else "") if path else ""
    db = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=10, check_same_thread=False)
    db.create_function("fnmatch", 2, lambda name, pattern: name and fnmatchcase(name, pattern), deterministic=True)
    return db


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


@contextmanager
def large_transaction(db: Database) -> Iterator[None]:
    """For statements that change more pages than memory should hold a copy of."""
    (usual,) = db.execute("PRAGMA temp_store").fetchone()
    db.execute("PRAGMA temp_store = FILE")
    try:
        with transaction(db):
            yield
    finally:
        db.execute(f"PRAGMA temp_store = {usual}")


def open_store(
    state_dir: Path, read_only: bool = False, locked: bool = False, migrations: Sequence[Migration] = MIGRATIONS
) -> Database:
    """`locked` says that the caller is the controller. An older store that is only to be read is migrated in a copy."""
    path = state_dir / STATE_FILE
    if not read_only:
        state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        with ExitStack() as on_failure:
            db = on_failure.enter_context(closing(connect(path, read_only)))
            if (version := _version(db)) > len(migrations):
                raise HtmedicError(
                    f"{path} has format {version}, and this htmedic reads up to {len(migrations)}; upgrade htmedic"
                )
            if read_only and version < len(migrations):
                return migrated_copy(db)
            if not read_only:
                db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536")
                db.execute("PRAGMA wal_autocheckpoint = 8000")  # pages that every commit changes are copied less often
                with _no_controller(state_dir) if 0 < version < len(migrations) and not locked else nullcontext():
                    migrate(db, migrations)
                db.execute("PRAGMA temp_store = MEMORY")  # or each statement copies the pages that it changes to a file
            on_failure.pop_all()
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", None) in _NO_ROOM:
            raise HtmedicError(f"cannot open {path}: the disk is full; make room, and nothing is lost") from None
        raise HtmedicError(f"cannot open {path}: {error}; check its rights and the disk, or restore a backup") from None
    return db


@contextmanager
def _no_controller(state_dir: Path) -> Iterator[None]:
    """An older controller that is still running would go on writing in its own format."""
    try:
        lock = lock_folder(state_dir, "controller")
    except FolderInUse:
        raise HtmedicError(f"an older controller is running in {state_dir}; restart it, so that it upgrades") from None
    try:
        yield
    finally:
        os.close(lock)


def scratch_store() -> Database:
    db = connect(None)
    migrate(db)
    return db


def migrated_copy(db: Database) -> Database:
    copy = connect(None)
    db.backup(copy)
    migrate(copy)
    return copy


def _version(db: Database) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: Database, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """All steps or none."""
    if _version(db) >= len(migrations):
        return
    with transaction(db):
        for step in migrations[_version(db) :]:  # read again under the lock: another process may have done it
            step(db) if callable(step) else _run_script(db, step)
        db.execute(f"PRAGMA user_version = {len(migrations)}")


def _run_script(db: Database, script: str) -> None:
    """Unlike `executescript`, it stays inside the transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            db.execute(statement)
            statement = ""
    db.execute(statement)


def read_meta(db: Database, key: str, default: Any = None) -> Any:
    row = db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
    return json.loads(row[0]) if row else default


def write_meta(db: Database, key: str, value: object) -> None:
    db.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))


def select(db: Database, query: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> Iterator[Row]:
    cursor = db.cursor()
    cursor.row_factory = Row
    return cursor.execute(query, parameters)


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))

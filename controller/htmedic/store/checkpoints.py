"""Copies a busy database's write-ahead log into it from another thread, as that takes long enough to delay agents.

SQLite begins its log again only if all of it has been copied. So the writer itself copies the little that came meanwhile.
"""

import sqlite3
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import structlog

from htmedic.store.database import Database, connect

_CHECKPOINT = "PRAGMA wal_checkpoint(PASSIVE)"
_MOST_PAGES = 100_000  # in the log, before the writer copies it all by itself
# A reader can make the log long. Its rarely used tail would leave the page cache, and each write there would read first.
_KEPT_BYTES = 64 << 20

log = structlog.get_logger()


class Checkpoints:
    """Close it before the writer."""

    def __init__(self, writer: Database, path: Path, every_rows: int) -> None:
        self._writer, self._path, self._every_rows = writer, path, every_rows
        self._thread = ThreadPoolExecutor(1)
        self._copying: Future[None] | None = None
        self._copied_rows, self._failing = writer.total_changes, False
        writer.execute(f"PRAGMA wal_autocheckpoint = {_MOST_PAGES}")
        writer.execute(f"PRAGMA journal_size_limit = {_KEPT_BYTES}")

    def after_commit(self) -> None:
        if self._copying is None and self._writer.total_changes - self._copied_rows >= self._every_rows:
            self._copying = self._thread.submit(self._copy)
        elif self._copying and self._copying.done():
            error = self._copying.exception()
            if error and not self._failing:
                log.warning("the write-ahead log grows, as it cannot be copied", path=str(self._path), error=str(error))
            self._copying, self._copied_rows, self._failing = None, self._writer.total_changes, error is not None
            with suppress(sqlite3.Error):  # the log keeps its pages, and a commit will tell of a failing disk
                self._writer.execute(_CHECKPOINT).fetchall()

    def close(self) -> None:
        self._thread.shutdown()

    def _copy(self) -> None:
        if self._path.exists():
            with closing(connect(self._path)) as db:
                for _ in range(2):  # the second pass is short, and leaves less
                    db.execute(_CHECKPOINT).fetchall()

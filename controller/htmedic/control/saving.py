"""Writes what the engine has changed. A batch is acknowledged only once what it brought is on disk."""

import asyncio
import sqlite3
import time
from collections.abc import Iterable

import structlog

from htmedic.ingest.server import Server
from htmedic.pool.changes import Changes
from htmedic.pool.jobs import Job
from htmedic.pool.state import Pool
from htmedic.store.checkpoints import Checkpoints
from htmedic.store.history import HistoryWriter
from htmedic.store.state import StateStore

_PAUSE_S = (0.05, 0.3)  # the least and the most between commits
_PAUSE_BEHIND_S = (0.3, 0.5)
_BEHIND_AT_NODES = 500

log = structlog.get_logger()


class Saver:
    def __init__(
        self,
        store: StateStore,
        pool: Pool,
        history: HistoryWriter | None = None,
        server: Server | None = None,
        checkpoints: Checkpoints | None = None,
    ):
        self.store = store
        self.meta: dict[str, object] = {}  # to be written with the next commit
        self.error: str | None = None
        self._pool, self._history, self._server, self._checkpoints = pool, history, server, checkpoints
        self._next = self._earliest = 0.0

    @property
    def is_behind(self) -> bool:
        return self._server is not None and self._server.nodes_waiting >= _BEHIND_AT_NODES

    @property
    def has_changes(self) -> bool:
        changes = self._pool.changes
        unsaved = self.meta or changes.jobs or changes.explained or changes.faults or changes.retries
        return bool(unsaved or changes.confirmed_holds or (self._server and self._server.owes_acknowledgements))

    def save_if_due(self) -> None:
        if time.monotonic() >= self._next and self.has_changes:
            self.save()

    async def save_first(self, jobs: Iterable[Job | None]) -> None:
        """Stores these jobs as they now are, if the disk lets it. It waits only to leave a busy controller time to receive."""
        changes = self._pool.changes
        if self.error or changes.jobs.isdisjoint(jobs):
            return
        if (wait_s := self._earliest - time.monotonic()) > 0:
            await asyncio.sleep(wait_s)
        if self._pool.changes is changes:
            self.save()

    def save(self) -> None:
        """If the disk refuses, everything stays in memory for the next try, and nothing is acknowledged."""
        began = time.monotonic()
        try:
            if self._history:
                self._history.commit()
            self.store.save(self._pool.changes, self._server.marks if self._server else {}, self.meta, time.time())
        except (sqlite3.Error, OSError) as error:
            if self.error is None:
                log.error("cannot write to the state folder; agents keep their data meanwhile", error=str(error))
            self.error, self._next = str(error), time.monotonic() + 1
            return
        if self.error is not None:
            log.info("the state folder can be written again")
        self._pool.changes, self.error = Changes(), None
        self.meta.clear()
        if self._server:
            self._server.acknowledge()
        if self._checkpoints:
            self._checkpoints.after_commit()
        # From its end: after a long commit, another at once would leave no time to receive.
        least_s, most_s = _PAUSE_BEHIND_S if self.is_behind else _PAUSE_S
        ended = time.monotonic()
        self._earliest = ended + min(4 * (ended - began), most_s)
        self._next = max(self._earliest, ended + least_s)

"""The pool's schedds: found through the collector, remembered across restarts, each with its tracker."""

import asyncio
import sqlite3
import time
from contextlib import suppress

import structlog

from htmedic.control.listings import Listings
from htmedic.control.lookout import Lookout
from htmedic.control.repairs import Repairs
from htmedic.control.tracker import Tracker
from htmedic.policy.gate import too_much_is_sick
from htmedic.policy.model import Action, Finding, Mode, Policy, any_glob
from htmedic.policy.watch import Watch
from htmedic.pool.jobs import State
from htmedic.pool.state import Pool
from htmedic.schedd.queue import ScheddError, Site, list_schedds
from htmedic.schedd.worker import Worker
from htmedic.settings import Settings
from htmedic.store.database import Database, read_meta, write_meta

_LOOK_EVERY_S = 60
_LOOK_AT_MOST_EVERY_S = 3
_FORGET_AFTER_S = 7 * 86400
_HOLDS_BY_PEOPLE = (1, 15, 16)

log = structlog.get_logger()


class Schedds:
    def __init__(self, site: Site, pool: Pool, repairs: Repairs, settings: Settings, db: Database) -> None:
        self.trackers: dict[str, Tracker] = {}
        self.error: str | None = None
        self._site, self._pool, self._repairs, self._settings, self._db = site, pool, repairs, settings, db
        self._collector = Worker(site, "the collector", settings.call_timeout)
        self._listed: dict[str, float] = read_meta(db, "schedds", {})  # when the collector last listed each
        self._wanted = asyncio.Event()
        self._watch = Watch(pool)
        self._listings = Listings()
        self._lookout = Lookout(self._watch, repairs)
        self._track()
        self._task = asyncio.create_task(self._discover())

    def look_soon(self) -> None:
        self._wanted.set()

    def watch_breaker(self) -> None:
        limits, gate, queues = self._repairs.policy.limits, self._repairs.gate, self._pool.queues.values()
        newly_held = running = 0
        stalled = len(self._pool.quiet) if _stops_stalled_jobs(self._repairs.policy) else 0
        if stalled + sum(len(queue.held) for queue in queues) >= limits.breaker_jobs:
            since = time.time() - limits.breaker_window
            newly_held = sum(j.since > since and j.hold_code not in _HOLDS_BY_PEOPLE for q in queues for j in q.held)
            running = int(self._db.execute("SELECT total(jobs) FROM totals WHERE state = 'running'").fetchone()[0])
        sick = too_much_is_sick(limits, newly_held + stalled, max(0, running - stalled))
        if sick != gate.breaker_open:
            log.warning(
                "the breaker has " + ("opened" if sick else "closed"),
                newly_held=newly_held,
                stalled=stalled,
                running=running,
            )
        gate.breaker_open = sick

    def close(self) -> None:
        self._task.cancel()
        self._lookout.close()
        self._collector.close()
        for tracker in self.trackers.values():
            tracker.close()

    def _track(self) -> None:
        for name, listed in list(self._listed.items()):
            answered = self.trackers[name].answered or 0 if name in self.trackers else time.time()
            if max(listed, answered) < time.time() - _FORGET_AFTER_S and self.error is None:
                log.warning("a schedd has been gone for a week and is forgotten", schedd=name)
                self.trackers.pop(name).close()
                self._pool.take_vanished(name, list(self._pool.queues[name].jobs), time.time())
                del self._listed[name]
            elif name not in self.trackers and any_glob(self._settings.schedds, name):
                queue = self._site.queue(name)
                self.trackers[name] = Tracker(
                    queue, self._pool, self._repairs, self._settings, self.watch_breaker, self._watch, self._listings
                )

    async def _discover(self) -> None:
        while True:
            try:
                self._listed |= dict.fromkeys(await self._collector.call(list_schedds), time.time())
                self.error = None if self._listed else "the collector lists no schedd"
                self._track()
                write_meta(self._db, "schedds", self._listed)
            except (ScheddError, sqlite3.Error) as error:
                if str(error) != self.error:
                    log.warning("cannot list the pool's schedds", error=str(error))
                self.error = str(error)
            self._collector.rest()
            await asyncio.sleep(_LOOK_AT_MOST_EVERY_S)
            self._wanted.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_AT_MOST_EVERY_S if self.error else _LOOK_EVERY_S):
                    await self._wanted.wait()


def _stops_stalled_jobs(policy: Policy) -> bool:
    rules = (rule for rule in policy.rules_by_state[State.RUNNING] if Finding.STALLED in rule.finding)
    return any(policy.mode_of(rule) is Mode.ACT and rule.action not in (Action.NOTIFY, Action.LEAVE) for rule in rules)

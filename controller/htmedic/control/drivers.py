"""Everything that keeps the engine going: a loop for each of the pool's schedds, the passing of time, and the store."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import structlog

from htmedic.control.calling import Caller
from htmedic.control.clock import read_clock
from htmedic.control.listings import Listings
from htmedic.control.notifying import Notifier
from htmedic.control.saving import Saver
from htmedic.control.schedd_driver import ScheddDriver
from htmedic.control.settings import DriverSettings
from htmedic.control.syncing import SyncLoop
from htmedic.policy import facts
from htmedic.policy.engine import Engine
from htmedic.policy.model import Policy, any_glob
from htmedic.pool.ads import JobAd
from htmedic.pool.renames import former_name
from htmedic.schedd.queue import ScheddError, Site, list_schedds
from htmedic.schedd.worker import Worker
from htmedic.store import sums
from htmedic.store.database import read_meta, write_meta
from htmedic.store.journal import Journal
from htmedic.store.node_choices import read_choices
from htmedic.store.renaming import rename_schedd
from htmedic.store.watched import WATCHED, Watched
from htmedic_protocol.text import counted

_TICK_S = 0.25
_LOOK_EVERY_S = 60
_LOOK_AT_MOST_EVERY_S = 3
_FORGET_AFTER_S = 7 * 86400
_LONG_OPEN_S = 600
_NODES_EXPIRED_AT_ONCE = 3  # all of a node's runs are read to find the old ones
_LISTER_NICE = 10  # with few cores, listings must not slow the one thread that takes everything in

log = structlog.get_logger()


class Drivers:
    """Make it inside a running asyncio loop. Schedds are found through the collector, and remembered across restarts."""

    def __init__(
        self,
        site: Site,
        engine: Engine,
        saver: Saver,
        settings: DriverSettings,
        worker: Callable[..., Worker[Any]] = Worker,
    ) -> None:
        self.engine, self.journal = engine, Journal(saver.store.db)
        self.loops: dict[str, SyncLoop] = {}
        self.problems: dict[str, str | None] = {}
        self._site, self._saver, self._settings, self._worker = site, saver, settings, worker
        self._collector = worker(site, "the collector", settings.call_timeout)
        self._listed: dict[str, float] = read_meta(saver.store.db, "schedds", {})  # when the collector last listed each
        self.renamed: dict[str, str] = read_meta(saver.store.db, "renamed", {})  # former names to present ones
        self._present = set(self._listed)  # in the collector's last answer
        self._wanted = asyncio.Event()
        self._listings, self.notifier = Listings(), Notifier(engine, self.journal)
        self.notifier.restore()
        self._seconds, self._next_second = (
            int(time.time()),
            0.0,
        )  # or the same nodes would come first after each restart
        self._breaker_was_open = False
        self._watched = Watched(saver.store.db)
        saver.meta["schedd_budget"] = settings.schedd_budget  # for the commands that ask the schedds themselves
        self.adopt(engine.policy)
        self._follow_schedds()
        self._tasks = [asyncio.create_task(self._discover()), asyncio.create_task(self._keep_time())]

    def schedds(self) -> dict[str, ScheddDriver]:
        return {name: loop.driver for name, loop in self.loops.items()}

    def adopt(self, policy: Policy) -> None:
        self.engine.take(facts.PolicyChanged(policy), read_clock())
        self._saver.meta["policy"] = policy.model_dump(mode="json")

    def notice_pause(self) -> None:
        """The pause lives in the store, where a command that found no controller running may also have put it."""
        self.engine.take(facts.PauseRead(self.journal.paused_by() is not None), read_clock())

    def notice_node_choices(self) -> None:
        """They live in the store, as the pause does."""
        self.engine.take(facts.NodeChoicesRead(read_choices(self.journal.db)), read_clock())

    def look_for_schedds(self) -> None:
        self._wanted.set()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._collector.close()
        for loop in self.loops.values():
            loop.close()
        self.notifier.close()
        with suppress(sqlite3.Error):
            self.notifier.save()

    async def _keep_time(self) -> None:
        while True:
            try:
                self._tick()
            except sqlite3.Error as error:
                log.debug("housekeeping failed", error=str(error))  # the next commit will report it
            except Exception:  # the next round must go on
                log.exception("unexpected fault")
            self._saver.save_if_due()
            await asyncio.sleep(_TICK_S)

    def _tick(self) -> None:
        engine, now = self.engine, time.time()
        engine.take(facts.TimePassed(self._saver.is_behind), read_clock())
        if engine.gate.breaker_open != self._breaker_was_open:
            self._breaker_was_open = engine.gate.breaker_open
            log.warning(f"the breaker has {'opened' if engine.gate.breaker_open else 'closed'}")
        for alert in engine.collect_alerts():
            self.notifier.alert(alert)
            if alert.excused:
                self.journal.excuse(alert.suspect.node, alert.suspect.first_failure)
        self.notifier.step()
        if time.monotonic() >= self._next_second:
            self._seconds, self._next_second = self._seconds + 1, time.monotonic() + 1
            self.notice_pause()
            self.notice_node_choices()
            self.notifier.save()
            self.problems["notices"] = "; ".join(self.notifier.problems()) or None
            count = self.journal.open_since(now - _LONG_OPEN_S)
            unknown = (
                f"the outcome of {counted(count, 'action')} is still not known; see htmedic actions --outcome unknown"
            )
            self.problems["journal"] = unknown if count else None
            nodes = [node.name for node in engine.pool.nodes_in_turn(self._seconds, _NODES_EXPIRED_AT_ONCE)]
            if self._sees_every_job():
                self._saver.meta[WATCHED] = self._watched.until(now)
            else:
                self._watched.interrupt()
            self._saver.store.expire(now - self._settings.keep_jobs, nodes)
            sums.expire(self._saver.store.db, now)

    def _sees_every_job(self) -> bool:
        """A schedd that was drained before it fell silent hides nothing."""
        silent = [name for name in self.loops if not self.engine.is_in_sync(name)]
        return len(silent) < len(self.loops) and not any(self.engine.pool.queues[name].jobs for name in silent)

    def _follow_schedds(self) -> None:
        for name, listed in list(self._listed.items()):
            answered = self.loops[name].driver.answered or 0 if name in self.loops else time.time()
            if max(listed, answered) < time.time() - _FORGET_AFTER_S and not self.problems.get("collector"):
                log.warning("a schedd has been gone for a week and is forgotten", schedd=name)
                self._stop_following(name)
                self.engine.take(facts.ScheddForgotten(name), read_clock())
            elif name not in self.loops and any_glob(self._settings.schedds, name):
                queue, timeout_s = self._site.queue(name), self._settings.call_timeout
                workers = self._worker(queue, name, timeout_s), self._worker(queue, name, 5 * timeout_s, _LISTER_NICE)
                caller = Caller(name, *workers, self._settings.schedd_budget)
                driver = ScheddDriver(caller, self.engine, self.journal, self._saver, self.notifier)
                driver.on_listing = self._notice_rename
                self.loops[name] = SyncLoop(driver, self.engine, self._settings, self._listings)

    def _notice_rename(self, name: str, listing: Sequence[JobAd]) -> None:
        db, present = self._saver.store.db, self._present | set(filter(self.engine.is_in_sync, self.loops))
        if old := former_name(self.engine.pool, name, listing, present):
            self._saver.save()
            if self._saver.error:
                raise sqlite3.OperationalError(self._saver.error)
            rename_schedd(db, old, name)
            log.warning("a schedd has been renamed, and keeps its jobs", old=old, new=name)
            self.renamed = read_meta(db, "renamed")
            self._stop_following(old)
            self.engine.take(facts.ScheddRenamed(old, name), read_clock())
        elif self.renamed.pop(name, None):  # the name is in use again
            write_meta(db, "renamed", self.renamed)

    def _stop_following(self, name: str) -> None:
        self._listed.pop(name, None)
        if loop := self.loops.pop(name, None):
            loop.close()

    async def _discover(self) -> None:
        while True:
            try:
                listed = await self._collector.call(list_schedds)
                self._listed |= dict.fromkeys(listed, time.time())
                self._present = set(listed) or self._present
                for name in self.renamed.keys() - listed:
                    self._stop_following(name)
                self.problems["collector"] = None if self._listed else "the collector lists no schedd"
                self._follow_schedds()
                write_meta(self._saver.store.db, "schedds", self._listed)
            except (ScheddError, sqlite3.Error) as error:
                if str(error) != self.problems.get("collector"):
                    log.warning("cannot list the pool's schedds", error=str(error))
                self.problems["collector"] = str(error)
            self._collector.rest()
            await asyncio.sleep(_LOOK_AT_MOST_EVERY_S)
            self._wanted.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_AT_MOST_EVERY_S if self.problems["collector"] else _LOOK_EVERY_S):
                    await self._wanted.wait()

"""When each of a schedd's steps is taken. After a failed call, nothing is done there until its queue has been listed."""

import asyncio
import math
import random
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

import structlog

from htmedic.control.listings import Listings
from htmedic.control.schedd_driver import ScheddDriver
from htmedic.control.settings import DriverSettings
from htmedic.policy.engine import JOBS_A_ROUND, Engine
from htmedic.policy.facts import SyncChanged
from htmedic.pool.jobs import ACTIVE, LocalId
from htmedic.schedd.queue import ScheddError
from htmedic.views.answers.pool import ScheddStatus

_POLL_OVERLAP_S = 3  # a status change is dated before it is committed
_SHARE_OF_SCHEDD = 20  # a repeated query waits this many times as long as it took
_STEP_EVERY_S = 0.25
_LONGEST_RETRY_S = 30.0
_REST_AFTER_S = 20

log = structlog.get_logger()


class SyncLoop:
    def __init__(self, driver: ScheddDriver, engine: Engine, settings: DriverSettings, listings: Listings) -> None:
        self.driver, self._name = driver, driver.name
        self.events_until = 0.0  # while an agent is known to be following its event log
        self._engine, self._queue = engine, engine.pool.queues[driver.name]
        self._settings, self._listings = settings, listings
        self._next = dict.fromkeys(("reconcile", "count", "search", "poll", "describe"), 0.0)
        self._error: str | None = None
        self._reconciled: float | None = None
        self._polled = self._listed = 0.0
        self._after_gap = False
        self._news = asyncio.Event()
        driver.unavailable = "it is not in sync yet"
        self._tasks = [
            asyncio.create_task(self._repeat(self._keep_in_sync, asyncio.Event())),
            asyncio.create_task(self._repeat(self._repair, self._news)),
        ]

    @property
    def _in_sync(self) -> bool:
        return self._engine.is_in_sync(self._name)

    def wake_if_due(self) -> None:
        if self._engine.has_due(self._name, time.time()):
            self._news.set()

    def reconcile_soon(self) -> None:
        """After a gap in the events. A run of gaps does not make a run of listings."""
        self._after_gap = True
        self._next["reconcile"] = min(self._next["reconcile"], self._next["count"])

    def status(self) -> ScheddStatus:
        return ScheddStatus(
            name=self._name,
            in_sync=self._in_sync,
            error=self._error,
            answered=self.driver.answered,
            reconciled=self._reconciled,
            events=time.monotonic() < self.events_until,
        )

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.driver.worker.close()
        self.driver.lister.close()

    async def _repeat(self, step: Callable[[], Awaitable[None]], news: asyncio.Event) -> None:
        retry_s = 0.5
        while True:
            news.clear()
            try:
                await step()
                retry_s = 0.5
            except Exception as error:  # whatever it was, the other schedds and the next round must go on
                self._failed(error)
                await asyncio.sleep(retry_s * random.uniform(1, 1.5))
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
            self.wake_if_due()
            await asyncio.sleep(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(_STEP_EVERY_S):
                    await news.wait()

    def _failed(self, error: Exception) -> None:
        if not isinstance(error, ScheddError | sqlite3.Error):
            log.exception("unexpected fault", schedd=self._name)
        elif str(error) != self._error:
            log.warning("out of sync; nothing is done there until it answers", schedd=self._name, error=str(error))
        self._error = self.driver.unavailable = str(error) or type(error).__name__
        self.driver.tell(SyncChanged(self._name, False))

    def _is_time(self, step: str) -> bool:
        return time.monotonic() >= self._next[step]

    @contextmanager
    def _paced(self, step: str, interval_s: float) -> Iterator[None]:
        began = time.monotonic()
        yield
        took_s = (self.driver.worker if step == "poll" else self.driver.lister).last_call_s
        self._next[step] = began + max(interval_s, min(took_s * _SHARE_OF_SCHEDD, 30 * interval_s))

    async def _keep_in_sync(self) -> None:
        interval_s = self._settings.poll_interval
        if not self._in_sync or self._is_time("reconcile"):
            await self._reconcile()
        elif self._is_time("describe") and self._queue.undescribed - self._left_to_the_poll():
            with self._paced("describe", interval_s / 2):
                await self.driver.describe(list(islice(self._queue.undescribed, JOBS_A_ROUND)))
        elif time.monotonic() > self.events_until and self._is_time("count"):
            with self._paced("count", interval_s):
                await self.driver.count()
        elif self._is_time("search") and self._engine.search():
            with self._paced("search", 3 * interval_s):
                await self.driver.search()
        else:
            if self._listed and time.monotonic() - self._listed > _REST_AFTER_S:
                self._listed = 0.0
                self.driver.lister.rest()
            return
        self._listed = time.monotonic()

    def _left_to_the_poll(self) -> set[LocalId]:
        """The next poll describes a job that has just been submitted, and spares starting the second worker."""
        unpolled_s = time.monotonic() - self._polled + _POLL_OVERLAP_S
        jobs, since = self._queue.jobs, time.time() - max(2 * self._settings.poll_interval, unpolled_s)
        new = (jobs[key] for key in self._queue.undescribed if key in jobs and not jobs[key].queue_time)
        return {job.local_id for job in new if job.state in ACTIVE and since < job.event_time < time.time()}

    async def _reconcile(self) -> None:
        routine = self._in_sync and not self._after_gap
        async with self._listings.turn(self.driver.lister.progress, routine):
            began, self._after_gap = time.monotonic(), False
            with self._paced("count", self._settings.poll_interval):
                ads = await self.driver.reconcile(gently=routine)
        if self.driver.unavailable:
            log.info("in sync", schedd=self._name, jobs=len(ads))
            self._polled = began
        soonest = 0.8 if self._reconciled else 0.2  # the first listings all come together, and the next should not
        self.driver.unavailable, self._error, self._reconciled = None, None, time.time()
        self._next["reconcile"] = time.monotonic() + self._settings.reconcile_interval * random.uniform(soonest, 1)
        self._next["search"] = 0.0
        if self._after_gap:  # which came too late for this listing
            self.reconcile_soon()
        self._news.set()

    async def _repair(self) -> None:
        driver = self.driver
        if not self._in_sync:
            return
        await driver.settle()
        if wanted := self._engine.due(self._name, time.time()):
            await driver.carry_out(await driver.judge(wanted))
        if driver.has_acted or self._is_time("poll"):
            began, driver.has_acted = time.monotonic(), False
            with self._paced("poll", self._settings.poll_interval):
                # By the schedd's own clock, which need not agree with ours.
                await driver.read(
                    f"EnteredCurrentStatus >= time() - {math.ceil(began - self._polled) + _POLL_OVERLAP_S}"
                )
            self._polled = began

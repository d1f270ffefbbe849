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

from htmedic.control.clock import read_clock
from htmedic.control.listings import Listings
from htmedic.control.schedd_driver import ScheddDriver
from htmedic.control.settings import DriverSettings
from htmedic.policy.agenda import Wait
from htmedic.policy.engine import Engine
from htmedic.policy.facts import SyncChanged
from htmedic.policy.rounds import JOBS_A_ROUND, Rank
from htmedic.pool.jobs import ACTIVE, LocalId
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.queue import ScheddError, Unfinished
from htmedic.views.answers.pool import DueWork, ScheddStatus

_POLL_OVERLAP_S = 3  # a status change is dated before it is committed
_STALLED_AFTER_S = 60
_SLOW_ANSWER_S = 5
_LONGEST_PAUSE = 100  # times its interval, for a query that is slow
_STEP_EVERY_S = 0.25
_FIRST_RETRY_S, _LONGEST_RETRY_S, _LONGEST_RELIST_S = 0.5, 30.0, 300
_REST_AFTER_S = 20
_READ_ROUNDING_EVERY_S = 3600
_POLLS_AN_ANALYSIS, _POLLS_A_SECOND_ANALYSIS = 10, 30  # of idle jobs: when some are new, and when none is
_CHEAP_POLL_PAUSE_S = 4  # below this, a poll follows each action at once
_MANY_REFUSALS, _REFUSALS_SHOWN_S = 3, 3600

log = structlog.get_logger()


class SyncLoop:
    def __init__(self, driver: ScheddDriver, engine: Engine, settings: DriverSettings, listings: Listings) -> None:
        self.driver, self._name = driver, driver.name
        self.events_until = 0.0  # while an agent is known to be following its event log
        self._failed_searches: list[str] = []
        self._failed_analysis: list[str] = []
        self._analysed = -math.inf
        self._engine, self._queue = engine, engine.pool.queues[driver.name]
        self._settings, self._listings = settings, listings
        self._next = dict.fromkeys(
            ("reconcile", "count", "search", "idle", "confirm", "poll", "describe", "collector", "rounding", "retry"),
            0.0,
        )
        self._took_s: dict[str, float] = {}  # each step, the last time
        self._passed_over = self._over_budget = self._own_fault = False
        self._last_round = time.monotonic()  # or when it last had a reason to begin none
        self._error: str | None = None
        self._reconciled: float | None = None
        self._polled = self._listed = 0.0
        self._retry_s = _FIRST_RETRY_S
        self._untried_listing_s = 0.0  # what it took to get into sync, until a round and a poll have worked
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
        if self._engine.has_due(self._name, read_clock()) and not self._passed_over:
            self._news.set()

    def reconcile_soon(self) -> None:
        """After a gap in the events. A run of gaps does not make a run of listings."""
        self._after_gap = True
        self._next["reconcile"] = min(self._next["reconcile"], self._next["count"])

    def status(self) -> ScheddStatus:
        due = self._due_work()
        return ScheddStatus(
            due=due,
            oldest_due_s=due[0].oldest_s if due else 0.0,
            waits_for=due[0].waits_for if due else None,
            charged_s=round(self.driver.caller.budget.charged_s, 3),
            name=self._name,
            in_sync=self._in_sync,
            error=self._error,
            answered=self.driver.answered,
            reconciled=self._reconciled,
            events=time.monotonic() < self.events_until,
        )

    @property
    def problems(self) -> list[str]:
        driver = self.driver
        if driver.refusals < _MANY_REFUSALS or time.monotonic() - driver.last_refusal > _REFUSALS_SHOWN_S:
            return [*self._failed_searches, *self._failed_analysis]
        refused = f"{self._name} applied none of the last {driver.refusals:,} actions; htmedic doctor checks the rights"
        return [refused, *self._failed_searches, *self._failed_analysis]

    def _due_work(self) -> list[DueWork]:
        """Oldest first."""
        backlog = self._engine.backlog(self._name, read_clock())
        found: dict[Wait, tuple[int, float]] = {}
        for wait, (jobs, oldest_s) in backlog.items():
            if wait is Wait.TURN or not self._in_sync:
                wait = self._what_delays_a_turn(oldest_s)
            others, others_s = found.get(wait, (0, 0.0))
            found[wait] = (others + jobs, max(others_s, oldest_s))
        due = [DueWork(waits_for=wait, jobs=jobs, oldest_s=round(age_s, 1)) for wait, (jobs, age_s) in found.items()]
        return sorted(due, key=lambda each: -each.oldest_s)

    def _what_delays_a_turn(self, waited_s: float) -> Wait:
        still_s = time.monotonic() - self._last_round
        if not self._own_fault:
            if not self._in_sync or (self.driver.caller.calls_under_way and still_s > _SLOW_ANSWER_S):
                return Wait.SCHEDD
            if self._over_budget:
                return Wait.BUDGET
        return Wait.UNEXPLAINED if min(still_s, waited_s) > _STALLED_AFTER_S else Wait.TURN

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.driver.caller.worker.close()
        self.driver.caller.lister.close()

    async def _repeat(self, step: Callable[[], Awaitable[None]], news: asyncio.Event) -> None:
        while True:
            news.clear()
            try:
                await step()
            except Unfinished:
                await asyncio.sleep(_STEP_EVERY_S)
            except Exception as error:  # whatever it was, the other schedds and the next round must go on
                self._failed(error)
            self.wake_if_due()
            await asyncio.sleep(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(_STEP_EVERY_S):
                    await news.wait()

    def _failed(self, error: Exception) -> None:
        self._own_fault = not isinstance(error, ScheddError)
        if not isinstance(error, ScheddError | sqlite3.Error):
            log.exception("unexpected fault", schedd=self._name)
        elif str(error) != self._error:
            log.warning("out of sync; nothing is done there until it answers", schedd=self._name, error=str(error))
        self._error = self.driver.unavailable = str(error) or type(error).__name__
        pause_s = self._retry_s * random.uniform(1, 1.5)
        if self._in_sync:  # a schedd that can be listed, and fails at all else, must not be listed without end
            pause_s = max(
                pause_s, min(self.driver.caller.budget.pause_after(self._untried_listing_s), _LONGEST_RELIST_S)
            )
        self._next["retry"], self._retry_s = time.monotonic() + pause_s, min(2 * self._retry_s, _LONGEST_RETRY_S)
        self.driver.tell(SyncChanged(self._name, False))

    def _is_time(self, step: str) -> bool:
        return time.monotonic() >= self._next[step]

    @contextmanager
    def _paced(self, step: str, interval_s: float) -> Iterator[None]:
        began = time.monotonic()
        yield
        caller, before_s = self.driver.caller, self._took_s.get(step, 0.0)
        self._took_s[step] = (caller.worker if step == "poll" else caller.lister).last_call_s
        pause_s = caller.budget.pause_after(min(before_s, self._took_s[step]))  # one slow answer is no trend
        self._next[step] = began + max(interval_s, min(pause_s, _LONGEST_PAUSE * interval_s))

    async def _keep_in_sync(self) -> None:
        interval_s = self._settings.poll_interval
        if not self._in_sync and not self._is_time("retry"):
            return
        if self._in_sync and self._is_time("rounding"):
            self._next["rounding"] = time.monotonic() + _READ_ROUNDING_EVERY_S
            await self.driver.read_rounding()
        if not self._in_sync or self._is_time("reconcile"):
            await self._reconcile()
        elif self._is_time("collector") and self._engine.awaits_the_collector(self._name):
            await self.driver.try_the_collector()
            self._next["collector"] = time.monotonic() + interval_s
        elif self._is_time("describe") and self._queue.undescribed - self._left_to_the_poll():
            await self._describe()
        elif time.monotonic() > self.events_until and self._is_time("count"):
            with self._paced("count", interval_s):
                await self.driver.count()
        elif self._is_time("search") and self.driver.searches():
            with self._paced("search", 3 * interval_s):
                await self._search()
        elif self._is_time("confirm") and (doubtful := self._engine.collect_unconfirmed(self._name, read_clock())):
            with self._paced("confirm", interval_s):
                await self._analyse_idle(these_jobs(doubtful), to_be_judged=True)
            self._news.set()
        elif self._is_time("idle") and self._has_idle_jobs_to_analyse():
            self._analysed, self._queue.has_newly_idle = time.monotonic(), False
            with self._paced("idle", _POLLS_AN_ANALYSIS * interval_s):
                await self._analyse_idle()
        else:
            self._failed_searches = self._failed_searches if self.driver.searches() else []
            if self._listed and time.monotonic() - self._listed > _REST_AFTER_S:
                self._listed = 0.0
                self.driver.caller.lister.rest()
            return
        self._listed = time.monotonic()

    async def _describe(self) -> None:
        """A history that cannot be read must not stop the repairs in the queue."""
        try:
            with self._paced("describe", self._settings.poll_interval / 2):
                await self.driver.describe(list(islice(self._queue.undescribed, JOBS_A_ROUND)))
        except ScheddError as error:
            self._next["describe"] = time.monotonic() + _LONGEST_RETRY_S
            log.warning("cannot find out how some jobs ended", schedd=self._name, error=str(error))

    async def _search(self) -> None:
        errors = await self.driver.search()
        problems = [f"{name} finds no jobs on {self._name}: {error}" for name, error in errors.items()]
        for problem in set(problems).difference(self._failed_searches):
            log.warning(problem)
        self._failed_searches = problems

    def _has_idle_jobs_to_analyse(self) -> bool:
        interval_s = self._settings.poll_interval
        if not self._queue.has_newly_idle and time.monotonic() - self._analysed < _POLLS_A_SECOND_ANALYSIS * interval_s:
            return False
        if self.driver.caller.budget.allowance() and self._engine.has_idle_jobs(self._name):
            return True
        self._next["idle"], self._failed_analysis = time.monotonic() + interval_s, []
        return False

    async def _analyse_idle(self, constraint: str = "true", to_be_judged: bool = False) -> None:
        """Whatever goes wrong with it must not stop the repairs."""
        try:
            await self.driver.analyse_idle(constraint, to_be_judged)
            self._failed_analysis = []
        except ScheddError as error:
            problem = f"cannot find out why jobs on {self._name} are idle: {error}"
            if problem not in self._failed_analysis:
                log.warning(problem)
            self._failed_analysis = [problem]

    def _left_to_the_poll(self) -> set[LocalId]:
        """The next poll describes a job that has just been submitted, and spares starting the second worker."""
        unpolled_s = time.monotonic() - self._polled + _POLL_OVERLAP_S
        jobs, since = self._queue.jobs, time.time() - max(2 * self._settings.poll_interval, unpolled_s)
        new = (jobs[key] for key in self._queue.undescribed if key in jobs and not jobs[key].queue_time)
        return {job.local_id for job in new if job.state in ACTIVE and since < job.event_time < time.time()}

    async def _reconcile(self) -> None:
        routine = self._in_sync and not self._after_gap
        async with self._listings.turn(self.driver.caller.lister.progress, routine):
            began, self._after_gap = time.monotonic(), False
            with self._paced("count", self._settings.poll_interval):
                ads = await self.driver.reconcile(gently=routine)
        if self.driver.unavailable:
            log.info("in sync", schedd=self._name, jobs=len(ads))
            self._polled, self._untried_listing_s = began, self.driver.caller.lister.last_call_s
        soonest = 0.8 if self._reconciled else 0.2  # the first listings all come together, and the next should not
        self.driver.unavailable, self._error, self._reconciled = None, None, time.time()
        self._next["reconcile"] = time.monotonic() + self._settings.reconcile_interval * random.uniform(soonest, 1)
        self._next["search"] = 0.0
        if self._after_gap:  # which came too late for this listing
            self.reconcile_soon()
        self._news.set()

    def _has_new_jobs_to_edit(self) -> bool:
        """They must be described to be sized or steered, and the negotiator does not wait for the next poll."""
        edits = self._engine.policy.criteria.sizes_siblings or self._engine.pool.avoids_by_hand(time.time())
        if not self._queue.undescribed or not edits:
            return False
        pause_s = max(_STEP_EVERY_S, self.driver.caller.budget.pause_after(self._took_s.get("poll", 0)))
        return time.monotonic() - self._polled >= pause_s and bool(self._left_to_the_poll())

    async def _repair(self) -> None:
        driver = self.driver
        if not self._in_sync:
            return
        await driver.settle()
        allowance = driver.caller.budget.allowance()
        orders = await driver.judge(allowance) if allowance else None
        if orders:
            await driver.carry_out(orders)
        self._passed_over = orders is None and self._engine.has_due(self._name, read_clock())
        self._over_budget = self._passed_over and (allowance is None or allowance.rank < Rank.ROUTINE)
        if self._over_budget or not self._passed_over:
            self._last_round, self._own_fault = time.monotonic(), False
        polls_are_cheap = driver.caller.budget.pause_after(self._took_s.get("poll", 0)) < _CHEAP_POLL_PAUSE_S
        to_edit = self._has_new_jobs_to_edit()
        if (driver.has_acted and polls_are_cheap) or self._is_time("poll") or to_edit:
            began, driver.has_acted = time.monotonic(), False
            with self._paced("poll", self._settings.poll_interval):
                # By the schedd's own clock, which need not agree with ours.
                await driver.read(
                    f"EnteredCurrentStatus >= time() - {math.ceil(began - self._polled) + _POLL_OVERLAP_S}"
                )
            self._polled, self._retry_s, self._untried_listing_s = began, _FIRST_RETRY_S, 0.0
        if to_edit:
            self._news.set()

"""Keeps one schedd's jobs in step with its queue, and puts those that need it before the rules.

Two workers serve a schedd. Polls and actions use one; full listings and history use the other, so that they never make
an action wait. Nothing is acted on until a full listing has been taken since the last failed call.
"""

import asyncio
import heapq
import math
import random
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import structlog

from htmedic.control.evidence import witness
from htmedic.control.listings import Listings
from htmedic.control.repairs import Repairs, Verdict
from htmedic.diagnosis.holds import Cause
from htmedic.policy.decisions import DESTRUCTIVE, Kind, Outcome
from htmedic.policy.model import Action, Rule
from htmedic.policy.watch import Watch
from htmedic.pool.ads import HELD, IDLE, RUNNING, JobAd, Snapshot
from htmedic.pool.jobs import ACTIVE, Job, LocalId, State
from htmedic.pool.state import Pool
from htmedic.schedd import reading
from htmedic.schedd.cloning import finish_resubmits
from htmedic.schedd.queue import Queue, ScheddError
from htmedic.schedd.worker import Worker
from htmedic.settings import Settings

_JOBS_A_ROUND = 2500
_POLL_OVERLAP_S = 3  # a status change is dated before it is committed
_SHARE_OF_SCHEDD = 20  # a repeated query waits this many times as long as it took
_FAILED_JOBS_WITHIN_S = 3600  # a new rule does not reach back further
_LONGEST_RETRY_S = 30.0
_REST_AFTER_S = 20
_ROUTINE_PACE = (400, 0.03)  # ads, and the pause after them: a large queue at once would hold up acknowledgements
_SURVEYOR_NICE = 10  # with few cores, listings must not slow the one thread that takes everything in
_JUDGED_AGAIN = frozenset({State.HELD, State.FAILED})
_AFTER_THE_HOLDS = 1.0  # a place in the agenda that is due at once, behind the jobs whose state has changed

log = structlog.get_logger()


class Tracker:
    def __init__(
        self,
        schedd: Queue,
        pool: Pool,
        repairs: Repairs,
        settings: Settings,
        watch_breaker: Callable[[], None],
        watch: Watch,
        listings: Listings,
    ) -> None:
        self.name = schedd.name
        self.worker: Worker[Queue] = Worker(schedd, self.name, settings.call_timeout)
        self.in_sync = False
        self.error: str | None = None
        self.answered: float | None = None
        self.reconciled: float | None = None
        self.events_until = 0.0  # while an agent is known to be following its event log
        self._surveyor: Worker[Queue] = Worker(schedd, self.name, settings.call_timeout * 5, _SURVEYOR_NICE)
        self._pool, self._queue = pool, pool.queues[self.name]
        self._repairs, self._settings, self._watch_breaker = repairs, settings, watch_breaker
        self._watch, self._listings = watch, listings
        self._next = dict.fromkeys(("reconcile", "census", "scan", "poll", "describe"), 0.0)
        self._polled = self._surveyed = 0.0
        self._due: dict[LocalId, float] = {}
        self._agenda: list[tuple[float, LocalId]] = []
        self._raised_dag_nodes = repairs.journal.raised_dag_nodes(self.name)
        self._clones_to_check, self._after_gap = True, False
        self._news = asyncio.Event()
        self._tasks = [
            asyncio.create_task(self._repeat(self._survey, asyncio.Event(), 0.25)),
            asyncio.create_task(self._repeat(self._tend, self._news, 0.25)),
        ]

    def wake(self) -> None:
        self._news.set()

    def reconcile_soon(self) -> None:
        """After a gap in the events. A run of gaps does not make a run of listings."""
        self._after_gap = True
        self._next["reconcile"] = min(self._next["reconcile"], self._next["census"])

    def judge_again(self) -> None:
        """After a change of policy or of mode."""
        self._watch.start_afresh(self.name, time.time())
        self._judge_holds_again()

    def _judge_holds_again(self) -> None:
        self._queue.moved.update(key for key, job in self._queue.jobs.items() if job.state in _JUDGED_AGAIN)
        self._next["scan"] = 0.0
        self.wake()

    def status(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "in_sync": self.in_sync,
            "error": self.error,
            "answered": self.answered,
            "reconciled": self.reconciled,
            "events": time.monotonic() < self.events_until,
        }

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.worker.close()
        self._surveyor.close()

    async def _repeat(self, step: Callable[[], Awaitable[None]], news: asyncio.Event, every_s: float) -> None:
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
            with suppress(TimeoutError):
                async with asyncio.timeout(every_s):
                    await news.wait()

    def _failed(self, error: Exception) -> None:
        if not isinstance(error, ScheddError | sqlite3.Error):
            log.exception("unexpected fault", schedd=self.name)
        elif str(error) != self.error:
            log.warning("out of sync; nothing is done there until it answers", schedd=self.name, error=str(error))
        self.in_sync, self.error = False, str(error)

    def _is_time(self, task: str) -> bool:
        return time.monotonic() >= self._next[task]

    @contextmanager
    def _query(self, task: str | None = None, interval_s: float = 0.0) -> Iterator[set[LocalId]]:
        began, overtaken = time.monotonic(), self._queue.begin_query()
        try:
            yield overtaken
        finally:
            self._queue.end_query(overtaken)
        self.answered = time.time()
        if task:
            took_s = (self.worker if task == "poll" else self._surveyor).last_call_s
            self._next[task] = began + max(interval_s, min(took_s * _SHARE_OF_SCHEDD, 30 * interval_s))

    async def _survey(self) -> None:
        if not self.in_sync or self._is_time("reconcile"):
            routine = self.in_sync and not self._after_gap
            async with self._listings.turn(self._surveyor.progress, routine):
                self._after_gap = False
                await self._reconcile(routine)
        elif self._is_time("describe") and self._queue.undescribed - self._left_to_the_poll():
            await self._describe()
        elif time.monotonic() > self.events_until and self._is_time("census"):
            await self._census()
        elif self._is_time("scan") and (constraint := self._scan_constraint()):
            with self._query("scan", 3 * self._settings.poll_interval):
                for local_id in await self._surveyor.call(reading.local_ids, constraint):
                    self._schedule(local_id, self._due.get(local_id, 0.0))
        else:
            if self._surveyed and time.monotonic() - self._surveyed > _REST_AFTER_S:
                self._surveyed = 0.0
                self._surveyor.rest()
            return
        self._surveyed = time.monotonic()

    def _left_to_the_poll(self) -> set[LocalId]:
        """The next poll describes a job that has just been submitted, and spares starting the second worker."""
        unpolled_s = time.monotonic() - self._polled + _POLL_OVERLAP_S
        jobs, since = self._queue.jobs, time.time() - max(2 * self._settings.poll_interval, unpolled_s)
        new = (jobs[key] for key in self._queue.undescribed if key in jobs and not jobs[key].queue_time)
        return {(job.cluster, job.proc) for job in new if job.state in ACTIVE and since < job.event_time < time.time()}

    async def _reconcile(self, routine: bool) -> None:
        began = time.monotonic()
        with self._query("census", self._settings.poll_interval) as overtaken:
            snapshot = await self._surveyor.call(reading.snapshot)
            if len(snapshot.ads) > _JOBS_A_ROUND:
                self._surveyor.rest()
            at_once, pause_s = _ROUTINE_PACE if routine else (_JOBS_A_ROUND, 0)
            for start in range(0, len(snapshot.ads), at_once):
                await asyncio.sleep(pause_s if start else 0)
                part = Snapshot(snapshot.ads[start : start + at_once], snapshot.as_of)
                self._pool.take_snapshot(self.name, part, overtaken)
            self._queue.undescribed.update(
                self._pool.absent(self.name, {ad.local_id for ad in snapshot.ads}, overtaken)
            )
        soonest = 0.8 if self.reconciled else 0.2  # the first listings all come together, and the next should not
        if not self.in_sync:
            log.info("in sync", schedd=self.name, jobs=len(snapshot.ads))
            self._polled = began
            self._watch.start_afresh(self.name, time.time())
        self.in_sync, self.error, self.reconciled = True, None, time.time()
        self._next["reconcile"] = time.monotonic() + self._settings.reconcile_interval * random.uniform(soonest, 1)
        if self._after_gap:  # which came too late for this listing
            self.reconcile_soon()
        self._clones_to_check = True
        self._judge_holds_again()

    async def _census(self) -> None:
        """With no events, only a listing shows that a job has left."""
        with self._query("census", self._settings.poll_interval) as overtaken:
            present = await self._surveyor.call(reading.local_ids)
            self._queue.undescribed.update(
                self._pool.absent(self.name, present, overtaken), present - self._queue.jobs.keys()
            )

    async def _describe(self) -> None:
        wanted = list(islice(self._queue.undescribed, _JOBS_A_ROUND))
        with self._query("describe", self._settings.poll_interval / 2) as overtaken:
            snapshot = await self._surveyor.call(reading.endings, wanted)
            self._pool.take_snapshot(self.name, snapshot, overtaken)
            lost = set(wanted) - {ad.local_id for ad in snapshot.ads} - overtaken
            self._pool.take_vanished(self.name, lost, time.time())
            self._queue.undescribed.difference_update(set(wanted) - overtaken)
        self.wake()

    def _scan_constraint(self) -> str:
        """For rules about jobs that no hold brings to notice."""
        rules = self._repairs.policy.rules_by_state
        return " || ".join(
            _scan_term(status, rule)
            for status, state in ((IDLE, State.IDLE), (RUNNING, State.RUNNING))
            for rule in rules[state]
            if rule.action not in (Action.INHERIT, Action.LEAVE, Action.SIZE, Action.AVOID) and not rule.finding
        )

    async def _tend(self) -> None:
        if not self.in_sync:
            return
        for order in await self._repairs.settle(self.name, self.worker):
            self._schedule(order.job.local_id, 0.0)
        if wanted := self._wanted():
            await self._judge(wanted)
            self.wake()
        if self._clones_to_check:
            if self._repairs.policy.acts or self._repairs.journal.has_resubmitted(self.name):
                await self.worker.call(finish_resubmits)
            self._clones_to_check = False
        if self._is_time("poll"):
            await self._poll()

    async def _poll(self) -> None:
        began = time.monotonic()
        # By the schedd's own clock, which need not agree with ours.
        changed = f"EnteredCurrentStatus >= time() - {math.ceil(began - self._polled) + _POLL_OVERLAP_S}"
        with self._query("poll", self._settings.poll_interval) as overtaken:
            self._pool.take_snapshot(self.name, await self.worker.call(reading.snapshot, changed), overtaken)
        self._polled = began
        if self._queue.moved:
            self.wake()

    def _schedule(self, local_id: LocalId, when: float) -> None:
        if self._due.get(local_id) != when:
            self._due[local_id] = when
            heapq.heappush(self._agenda, (when, local_id))

    def _wanted(self) -> list[LocalId]:
        moved, self._queue.moved = self._queue.moved, set()
        for local_id in moved:
            if (job := self._queue.jobs.get(local_id)) and self._concerns_the_rules(job):
                self._schedule(local_id, 0.0)
        wanted: list[LocalId] = []
        now = time.time()
        self._watch.step(self._repairs.policy, now)
        flagged, self._queue.flagged = self._queue.flagged, set()
        for local_id in flagged:
            self._schedule(local_id, min(_AFTER_THE_HOLDS, self._due.get(local_id, math.inf)))
        while self._agenda and self._agenda[0][0] <= now and len(wanted) < _JOBS_A_ROUND:
            when, local_id = heapq.heappop(self._agenda)
            if self._due.get(local_id) == when:
                del self._due[local_id]
                wanted.append(local_id)
        return wanted

    def _concerns_the_rules(self, job: Job) -> bool:
        if job.state is State.FAILED:
            return (
                bool(self._repairs.policy.rules_by_state[job.state]) and job.since > time.time() - _FAILED_JOBS_WITHIN_S
            )
        if job.state is State.IDLE and not job.attempts:
            return (job.dag_node or (job.notes or "").removeprefix("DAG Node: ")) in self._raised_dag_nodes
        return job.state is State.HELD

    async def _judge(self, wanted: list[LocalId]) -> None:
        """Whatever the events said, the rules see only what the queue says now."""
        jobs = self._queue.jobs
        failed = {key for key in wanted if key in jobs and jobs[key].state is State.FAILED}
        with self._query() as overtaken:
            found = await self.worker.call(
                reading.inspect, wanted, self._repairs.policy.inquiry(), history=bool(failed)
            )
            self._pool.take_snapshot(self.name, found.snapshot, overtaken)
        seen = {job.ad.local_id for job in found.jobs}
        self._queue.moved -= seen - overtaken
        self._queue.undescribed.update(key for key in wanted if key not in seen and key in jobs)
        verdicts: list[Verdict] = []
        policy = self._repairs.policy
        self._watch.review(policy, time.time())
        for job in found.jobs:
            ad = job.ad
            if ad.local_id in failed and ad.status == RUNNING:  # the log is a moment ahead of the queue
                self._schedule(ad.local_id, time.time() + 0.5)
            elif self._awaits_verdict(ad):
                self._schedule(ad.local_id, time.time() + 0.2)
            elif job.in_queue or ad.state is State.FAILED:
                self._clones_to_check |= ad.resubmit_of is not None and ad.hold_code == 15
                verdicts += self._repairs.consider(
                    self.name, job, witness(self._pool, jobs.get(ad.local_id), ad, policy)
                )
        if not self.in_sync:
            return  # the reconcile that is coming will bring them up again
        if any(verdict.decision.kind in DESTRUCTIVE for verdict in verdicts):
            self._watch_breaker()  # these very holds may be what opens it
        self._repairs.admit(self.name, verdicts)
        await self._repairs.carry_out(self.name, self.worker, verdicts)
        self.follow_up(verdicts)

    def _awaits_verdict(self, ad: JobAd) -> bool:
        job = self._queue.jobs.get(ad.local_id)
        if job is None or ad.status != HELD or not self._watch.awaits_verdict(job):
            return False
        return self._repairs.policy.diagnose(ad.hold_code, ad.hold_subcode, ad.reason).cause is Cause.MEMORY

    def follow_up(self, verdicts: list[Verdict]) -> None:
        for verdict in verdicts:
            ad, decision, result = verdict.job.ad, verdict.decision, verdict.result
            if decision.change and ad.dag_node:
                self._raised_dag_nodes.add(ad.dag_node)
            if result and result.outcome is Outcome.DONE:
                self._next["poll"] = 0.0
                if ad.status == IDLE or decision.kind in DESTRUCTIVE:  # changes that a poll would not show
                    self._queue.undescribed.add(ad.local_id)
                if ad.status == HELD and decision.kind is Kind.AVOID:  # it may now be released
                    self._schedule(ad.local_id, 0.0)
            elif result:
                self._schedule(ad.local_id, 0.0)
            elif decision.look_again:
                self._schedule(ad.local_id, min(math.ceil(decision.look_again), self._due.get(ad.local_id, math.inf)))
        self.wake()


def _scan_term(status: int, rule: Rule) -> str:
    terms = [f"JobStatus == {status}", f"time() - EnteredCurrentStatus >= {int(rule.after)}"]
    return "(" + " && ".join([*terms, f"({rule.when})"] if rule.when else terms) + ")"

"""The steps between the engine and one schedd. The controller repeats them for ever; a command takes each once."""

import asyncio
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress

import structlog

from htmedic.control.calling import Caller
from htmedic.control.clock import read_clock
from htmedic.control.executing import Executor
from htmedic.control.notifying import Notifier
from htmedic.control.saving import Saver
from htmedic.policy import facts
from htmedic.policy.decisions import Kind, Outcome
from htmedic.policy.engine import Engine
from htmedic.policy.inquiry import Inquiry
from htmedic.policy.orders import Order
from htmedic.policy.rounds import JOBS_A_ROUND, Allowance
from htmedic.pool.ads import HELD, RUNNING, JobAd, Snapshot
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import LocalId
from htmedic.schedd import idle, reading
from htmedic.schedd.acting import NO_EFFECT
from htmedic.schedd.cloning import finish_resubmits
from htmedic.schedd.queue import ScheddError
from htmedic.store.journal import Journal

_GENTLE_PACE = (400, 0.03)  # ads, and the pause after them: a large queue at once would hold up acknowledgements
_PAUSE_FOR_SAVING_S = 0.2  # so that no one transaction rewrites a whole queue
_SUBMITTED_ON_HOLD = 15

log = structlog.get_logger()


class ScheddDriver:
    def __init__(
        self,
        caller: Caller,
        engine: Engine,
        journal: Journal,
        saver: Saver | None = None,
        notifier: Notifier | None = None,
    ) -> None:
        """Without a `notifier` that somebody tends, notices stay pending."""
        self.name, self.caller = caller.schedd, caller
        self.unavailable: str | None = None  # why nothing should be asked of it now
        self.answered: float | None = None
        self.refusals, self.last_refusal = 0, 0.0  # of actions, since one took effect
        self.has_acted = False  # until whoever polls the queue takes note
        self.on_listing: Callable[[str, Sequence[JobAd]], None] = lambda _name, _ads: None  # before the engine is told
        self._engine, self._journal, self._saver = engine, journal, saver
        self._executor = Executor(caller, engine, journal, notifier or Notifier(engine, journal))
        self._clones_to_check = False
        self._slots_seen: idle.Seen | None = None

    def tell(self, fact: facts.Fact) -> None:
        self._engine.take(fact, read_clock())

    @contextmanager
    def _query(self) -> Iterator[facts.QuerySent]:
        self.tell(query := facts.QuerySent(self.name, steady=time.monotonic()))
        try:
            yield query
        finally:
            self.tell(facts.QueryEnded(query))
        self.answered = time.time()

    async def reconcile(self, gently: bool = False, only_held: bool = False) -> list[JobAd]:
        """Reads the whole queue, which puts the engine in sync with it. With `only_held`, the rest are just counted."""
        with self._query() as query:
            ads, as_of = await self.caller.call_aside(reading.snapshot)
            self.caller.queued_jobs = len(ads)
            self.on_listing(self.name, ads)
            if len(ads) > JOBS_A_ROUND and self.caller.lister is not self.caller.worker:
                self.caller.lister.rest()
            at_once, pause_s = _GENTLE_PACE if gently else (JOBS_A_ROUND, 0)
            told = [ad for ad in ads if ad.status == HELD] if only_held else ads
            present: set[LocalId] = set()
            for start in range(0, len(told), at_once):
                await asyncio.sleep(pause_s if start else 0)
                some = told[start : start + at_once]
                self.tell(facts.AdsRead(query, Snapshot(some, as_of)))
                present.update(ad.local_id for ad in some)
            running_untold = sum(ad.status == RUNNING for ad in ads) if only_held else 0
            self.tell(facts.QueueListed(query, present, running_untold))
        self.tell(facts.SyncChanged(self.name, True))
        self._clones_to_check = True
        return ads

    async def read_rounding(self) -> None:
        """Without it, the slots that jobs are given show the step."""
        with suppress(ScheddError):
            self.tell(facts.RoundingRead(self.name, await self.caller.call_aside(reading.memory_step_mb)))

    async def count(self) -> None:
        """With no events, only a listing shows that a job has left."""
        with self._query() as query:
            self.tell(facts.QueueListed(query, await self.caller.call_aside(reading.local_ids)))

    async def describe(self, wanted: Sequence[LocalId]) -> None:
        with self._query() as query:
            self.tell(
                facts.AdsRead(
                    query, await self.caller.call_aside(reading.endings, wanted), wanted, history_searched=True
                )
            )

    def searches(self) -> dict[str, str]:
        """Each constraint, under the name of what wants its jobs."""
        searches = {f"the rule {rule}": constraint for rule, constraint in self._engine.searches().items()}
        steering = self._engine.steering(read_clock()).search()
        return searches | ({"steering by hand": steering} if steering else {})

    async def search(self) -> dict[str, str]:
        """Returns the error for each search that failed. One rule's condition must not stop the others."""
        searches, errors = self.searches(), {}
        try:
            found = await self.caller.call_aside(reading.local_ids, " || ".join(searches.values()))
        except ScheddError:
            found = set()
            for name, constraint in searches.items():
                try:
                    found |= await self.caller.call_aside(reading.local_ids, constraint)
                except ScheddError as error:
                    errors[name] = str(error)
        self.tell(facts.JobsMatched(self.name, found))
        return errors

    async def analyse_idle(self, constraint: str = "true", to_be_judged: bool = False) -> None:
        """Finds out why each of these idle jobs does not start."""
        with self._query() as query:
            analysis = await self.caller.call_aside(idle.analyse, constraint, self._slots_seen)
            self._slots_seen = analysis.seen
            since_pause = 0
            for found, jobs in analysis.shapes:
                for start in range(0, len(jobs), JOBS_A_ROUND):
                    part = jobs[start : start + JOBS_A_ROUND]
                    self.tell(facts.IdleAnalysed(query, found, part, to_be_judged))
                    if (since_pause := since_pause + len(part)) > JOBS_A_ROUND:
                        since_pause = 0
                        await asyncio.sleep(_PAUSE_FOR_SAVING_S)

    async def try_the_collector(self) -> None:
        with suppress(ScheddError):
            if await self.caller.call_aside(reading.has_slots):
                await self.caller.call(reading.trust_the_collector)
                self.tell(facts.SlotsListed(self.name))

    async def read(self, constraint: str, keep: Callable[[JobAd], bool] = lambda _: True) -> list[JobAd]:
        with self._query() as query:
            ads, as_of = await self.caller.call(reading.snapshot, constraint)
            self.tell(facts.AdsRead(query, Snapshot(kept := list(filter(keep, ads)), as_of)))
        return kept

    async def inspect(
        self, wanted: Sequence[LocalId], whole: bool = False, history: bool = False, fit: str | None = None
    ) -> list[Inspection]:
        """For a person. Many jobs are asked for in parts, so that repairs can go on between them.

        `fit` is a request to compare with the slots, whatever the rules would ask about.
        """
        jobs = []
        for start in range(0, len(wanted), JOBS_A_ROUND):
            inquiry = self._engine.inquiry(self.name, wanted[start : start + JOBS_A_ROUND])
            inquiry = inquiry._replace(jobs=dict.fromkeys(inquiry.jobs, fit)) if fit else inquiry
            jobs += await self._inquire(inquiry._replace(whole=inquiry.whole or whole, history=history))
        return jobs

    async def judge(self, allowance: Allowance, keep: Callable[[LocalId], bool] = lambda _: True) -> list[Order] | None:
        """One round. None if nothing is due that the allowance covers."""
        wanted = self._engine.due(self.name, allowance, read_clock())
        inquiry = self._engine.inquiry(self.name, filter(keep, wanted))._replace(hurried=True)
        try:
            jobs = await self._inquire(inquiry) if inquiry.jobs else []
        except ScheddError as error:
            if not inquiry.history:
                raise
            jobs = await self._inquire(inquiry._replace(history=False))
            log.warning("failed jobs wait until history can be read", schedd=self.name, error=str(error))
            self.tell(facts.HistoryUnread(self.name, list(inquiry.jobs)))
        orders = self._engine.judge(self.name, jobs, read_clock())
        return orders if wanted else None

    async def _inquire(self, inquiry: Inquiry) -> list[Inspection]:
        known = self._engine.pool.queues[self.name].jobs
        with self._query() as query:
            jobs, as_of = await self.caller.call(reading.inspect, inquiry)
            ads = [job.ad for job in jobs if job.in_queue or job.ad.local_id in known]
            self.tell(facts.AdsRead(query, Snapshot(ads, as_of), inquiry.jobs))
        self._clones_to_check |= any(ad.resubmit_of and ad.hold_code == _SUBMITTED_ON_HOLD for ad in ads)
        return jobs

    async def carry_out(self, orders: Sequence[Order]) -> None:
        if self._saver:  # so that nobody sees an action before the hold that caused it
            known = self._engine.pool.queues[self.name].jobs
            await self._saver.save_first(known.get(order.job.ad.local_id) for order in orders if not order.repeated)
        self.caller.queued_jobs = max(self.caller.queued_jobs, len(self._engine.pool.queues[self.name].jobs))
        await self._executor.carry_out(orders)
        results = [order.result for order in orders if order.result and order.decision.kind is not Kind.NOTIFY]
        if any(result.outcome is Outcome.DONE for result in results):
            self.has_acted, self.refusals = True, 0
        elif refusals := sum(result.detail == NO_EFFECT for result in results):
            self.refusals, self.last_refusal = self.refusals + refusals, time.monotonic()

    def fail(self, orders: Sequence[Order], why: str) -> None:
        self._executor.fail(orders, why)

    async def settle(self, spared: Container[LocalId] = ()) -> list[Order]:
        """Takes up what was begun earlier and left unfinished."""
        orders = await self._executor.settle(spared)
        self.has_acted |= bool(orders)
        if self._clones_to_check and (self._engine.policy.acts or self._journal.has_resubmitted(self.name)):
            await self.caller.call(finish_resubmits)
        self._clones_to_check = False
        return orders

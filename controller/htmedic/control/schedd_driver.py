"""The steps between the engine and one schedd. The controller repeats them for ever; a command takes each once."""

import asyncio
import time
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import contextmanager

from htmedic.control.executing import Executor
from htmedic.control.saving import Saver
from htmedic.policy import facts
from htmedic.policy.decisions import Outcome
from htmedic.policy.engine import JOBS_A_ROUND, Engine
from htmedic.policy.orders import Order
from htmedic.pool.ads import HELD, RUNNING, JobAd, Snapshot
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import LocalId
from htmedic.schedd import reading
from htmedic.schedd.cloning import finish_resubmits
from htmedic.schedd.queue import Queue
from htmedic.schedd.worker import Worker
from htmedic.store.journal import Journal

_GENTLE_PACE = (400, 0.03)  # ads, and the pause after them: a large queue at once would hold up acknowledgements
_SUBMITTED_ON_HOLD = 15


class ScheddDriver:
    """`lister` takes full listings and searches history, so that those never make an action wait. It may be `worker`."""

    def __init__(
        self,
        name: str,
        worker: Worker[Queue],
        lister: Worker[Queue],
        engine: Engine,
        journal: Journal,
        saver: Saver | None = None,
    ) -> None:
        self.name, self.worker, self.lister = name, worker, lister
        self.unavailable: str | None = None  # why nothing should be asked of it now
        self.answered: float | None = None
        self.has_acted = False  # until whoever polls the queue takes note
        self._engine, self._journal, self._saver = engine, journal, saver
        self._executor = Executor(name, worker, engine, journal)
        self._clones_to_check = False

    def tell(self, fact: facts.Fact) -> None:
        self._engine.take(fact, time.time())

    @contextmanager
    def _query(self) -> Iterator[facts.QuerySent]:
        self.tell(query := facts.QuerySent(self.name))
        try:
            yield query
        finally:
            self.tell(facts.QueryEnded(query))
        self.answered = time.time()

    async def reconcile(self, gently: bool = False, only_held: bool = False) -> list[JobAd]:
        """Reads the whole queue, which puts the engine in sync with it. With `only_held`, the rest are just counted."""
        with self._query() as query:
            ads, as_of = await self.lister.call(reading.snapshot)
            if len(ads) > JOBS_A_ROUND and self.lister is not self.worker:
                self.lister.rest()
            at_once, pause_s = _GENTLE_PACE if gently else (JOBS_A_ROUND, 0)
            told = [ad for ad in ads if ad.status == HELD] if only_held else ads
            for start in range(0, len(told), at_once):
                await asyncio.sleep(pause_s if start else 0)
                self.tell(facts.AdsRead(query, Snapshot(told[start : start + at_once], as_of)))
            running_untold = sum(ad.status == RUNNING for ad in ads) if only_held else 0
            self.tell(facts.QueueListed(query, {ad.local_id for ad in told}, running_untold))
        self.tell(facts.SyncChanged(self.name, True))
        self._clones_to_check = True
        return ads

    async def count(self) -> None:
        """With no events, only a listing shows that a job has left."""
        with self._query() as query:
            self.tell(facts.QueueListed(query, await self.lister.call(reading.local_ids)))

    async def describe(self, wanted: Sequence[LocalId]) -> None:
        with self._query() as query:
            self.tell(
                facts.AdsRead(query, await self.lister.call(reading.endings, wanted), wanted, history_searched=True)
            )

    async def search(self) -> None:
        with self._query():
            self.tell(facts.JobsMatched(self.name, await self.lister.call(reading.local_ids, self._engine.search())))

    async def read(self, constraint: str, keep: Callable[[JobAd], bool] = lambda _: True) -> list[JobAd]:
        with self._query() as query:
            ads, as_of = await self.worker.call(reading.snapshot, constraint)
            self.tell(facts.AdsRead(query, Snapshot(kept := list(filter(keep, ads)), as_of)))
        return kept

    async def inspect(
        self, wanted: Collection[LocalId], whole: bool = False, history: bool = False
    ) -> list[Inspection]:
        inquiry, known = self._engine.inquiry(self.name, wanted), self._engine.pool.queues[self.name].jobs
        inquiry = inquiry._replace(whole=inquiry.whole or whole, history=history or (inquiry.history and not whole))
        with self._query() as query:
            jobs, as_of = await self.worker.call(reading.inspect, inquiry)
            ads = [job.ad for job in jobs if job.in_queue or job.ad.local_id in known]
            self.tell(facts.AdsRead(query, Snapshot(ads, as_of), wanted))
        self._clones_to_check |= any(ad.resubmit_of and ad.hold_code == _SUBMITTED_ON_HOLD for ad in ads)
        return jobs

    async def judge(self, wanted: Collection[LocalId]) -> list[Order]:
        jobs = await self.inspect(wanted)
        return self._engine.judge(self.name, jobs, time.time())

    async def carry_out(self, orders: Sequence[Order]) -> None:
        if self._saver:  # so that nobody sees an action before the hold that caused it
            known = self._engine.pool.queues[self.name].jobs
            await self._saver.save_first(known.get(order.job.ad.local_id) for order in orders if not order.repeated)
        await self._executor.carry_out(orders)
        self.has_acted |= any(order.result and order.result.outcome is Outcome.DONE for order in orders)

    async def settle(self, spared: Container[LocalId] = ()) -> list[Order]:
        """Takes up what was begun earlier and left unfinished."""
        orders = await self._executor.settle(spared)
        self.has_acted |= bool(orders)
        if self._clones_to_check and (self._engine.policy.acts or self._journal.has_resubmitted(self.name)):
            await self.worker.call(finish_resubmits)
        self._clones_to_check = False
        return orders

"""From an order to its outcome: journal, call, and journal again.

An intent is on disk before its call is made. If no answer comes back the entry stays open, and the same order is run
again later, which is harmless because every call compares before it acts.
"""

import os
import secrets
import time
from collections import defaultdict
from collections.abc import Container, Sequence

import psutil
import structlog

from htmedic.control.notifying import Notifier
from htmedic.policy.decisions import Kind, Outcome, Result
from htmedic.policy.engine import Engine
from htmedic.policy.facts import OrdersAnswered, PauseRead
from htmedic.policy.orders import Order
from htmedic.pool.ads import HELD
from htmedic.pool.jobs import LocalId
from htmedic.schedd import reading
from htmedic.schedd.acting import perform
from htmedic.schedd.calls import Call, Judged
from htmedic.schedd.queue import Queue, ScheddError
from htmedic.schedd.worker import Worker
from htmedic.store.journal import Entry, Journal
from htmedic.views.wording.entries import note

_RESUBMITS_A_CALL = 20  # each takes a dozen round trips, and the call has a deadline
_ABANDONED_S = 900
_LONGEST_RETRY_S = 300

log = structlog.get_logger()


class Executor:
    """For one schedd."""

    def __init__(self, schedd: str, worker: Worker[Queue], engine: Engine, journal: Journal) -> None:
        self._schedd, self._worker, self._engine, self._journal = schedd, worker, engine, journal
        self._notifier = Notifier(engine, journal)
        self._in_flight: set[int] = set()
        self._retries: dict[int, tuple[int, float]] = {}  # by entry: how many, and when the next is due

    async def carry_out(self, orders: Sequence[Order]) -> None:
        """Journals the orders, and acts on those that are pending. Raises ScheddError if an outcome stays unknown."""
        if fresh := [order for order in orders if not order.repeated]:
            token = secrets.token_hex(6)
            for order in fresh:
                order.token, order.note = token, note(order.decision, order.who)
            self._journal.write(fresh, time.time())
            await self._run([order for order in fresh if order.decision.outcome is Outcome.PENDING])

    async def settle(self, spared: Container[LocalId] = ()) -> list[Order]:
        """Takes up the orders whose caller timed out or died, except those for the `spared` jobs."""
        unsettled, now = self._journal.unsettled(self._schedd), time.time()
        self._retries = {entry.id: self._retries.get(entry.id, (0, 0.0)) for entry in unsettled}
        due = [entry for entry in unsettled if self._is_abandoned(entry) and now >= self._retries[entry.id][1]]
        orders = [self._journal.order_of(entry) for entry in due if (entry.cluster, entry.proc) not in spared]
        for order in orders:  # one that fails every time must not keep the rules from the other jobs
            tries = self._retries[order.entry][0] + 1
            self._retries[order.entry] = (tries, now + min(max(0, tries - 2) ** 3, _LONGEST_RETRY_S))
        if orders:
            inquiry = self._engine.inquiry(self._schedd, [order.job.ad.local_id for order in orders])
            found = await self._worker.call(reading.inspect, inquiry._replace(history=False))
            latest = {job.ad[:3]: job for job in found.jobs}
            for order in orders:
                order.latest = latest.get(order.job.ad[:3])
            await self._run(orders)
        return orders

    def _is_abandoned(self, entry: Entry) -> bool:
        if entry.id in self._in_flight or entry.id in self._notifier.posting:
            return False
        elsewhere = (
            entry.decision.outcome is Outcome.PENDING and entry.pid != os.getpid() and psutil.pid_exists(entry.pid)
        )
        return not elsewhere or time.time() - entry.time > _ABANDONED_S

    async def _run(self, orders: Sequence[Order]) -> None:
        resubmits = [order for order in orders if order.decision.kind is Kind.RESUBMIT]
        groups = [[order for order in orders if order.decision.kind is not Kind.RESUBMIT]]
        groups += [
            resubmits[start : start + _RESUBMITS_A_CALL] for start in range(0, len(resubmits), _RESUBMITS_A_CALL)
        ]
        self._in_flight.update(order.entry for order in orders)
        try:
            for group in filter(None, groups):
                self._engine.take(PauseRead(self._journal.paused_by() is not None), time.time())
                going_on = {order: self._engine.may_go_on(order, time.time()) for order in group}
                for act in (True, False):
                    await self._call([order for order in group if going_on[order] is act], act)
        except ScheddError as error:
            unanswered = [order for order in orders if order.result is None and order.decision.kind is not Kind.NOTIFY]
            self._record(unanswered, [Result(order.entry, Outcome.UNKNOWN, str(error)) for order in unanswered])
            raise
        finally:
            self._in_flight.difference_update(order.entry for order in orders)
            self._engine.take(OrdersAnswered(orders), time.time())

    async def _call(self, orders: Sequence[Order], act: bool) -> None:
        """With `act` false, it only finds out what became of them."""
        notices = [order for order in orders if order.decision.kind is Kind.NOTIFY]
        if act:
            self._notifier.post(notices)
        elif notices:
            self._record(notices, [Result(order.entry, Outcome.FAILED, "acting was turned off") for order in notices])
        if calls := [_call_for(order) for order in orders if order.decision.kind is not Kind.NOTIFY]:
            self._record(orders, await self._worker.call(perform, calls, act))
            done = (order for order in orders if order.result and order.result.outcome is Outcome.DONE)
            self._notifier.post([order for order in done if order.decision.notify])

    def _record(self, orders: Sequence[Order], results: Sequence[Result]) -> None:
        """The log gets a line for each kind of answer; the journal has the jobs."""
        self._journal.settle(results, time.time())
        by_entry = {order.entry: order for order in orders}
        alike: dict[tuple[str, Outcome, str | None], list[str]] = defaultdict(list)
        for result in results:
            order = by_entry[result.entry]
            order.result = result
            alike[order.note, result.outcome, result.detail].append("{}.{}".format(*order.job.ad.local_id))
        for (what, outcome, detail), jobs in alike.items():
            more = {"detail": detail} if detail else {}
            log.info(
                "acted", schedd=self._schedd, jobs=jobs[:10], count=len(jobs), outcome=outcome.value, what=what, **more
            )


def _call_for(order: Order) -> Call:
    decision, ad = order.decision, order.job.ad
    text = order.job.text if decision.kind is Kind.RESUBMIT and ad.status != HELD else None
    return Call(
        order.entry, decision.kind, Judged.of(ad), ad.owner, order.token, order.note, decision.rule is None,
        decision.change, text, decision.avoid,
    )  # fmt: skip

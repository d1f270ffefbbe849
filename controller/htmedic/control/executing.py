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

from htmedic.control.calling import Caller
from htmedic.control.clock import read_clock
from htmedic.control.notifying import Notifier
from htmedic.policy.decisions import OF_FACTORIES, Kind, Outcome, Result
from htmedic.policy.engine import Engine
from htmedic.policy.facts import OrdersAnswered, PauseRead
from htmedic.policy.orders import Order
from htmedic.pool.ads import HELD
from htmedic.pool.jobs import LocalId
from htmedic.schedd import reading
from htmedic.schedd.acting import batches, perform
from htmedic.schedd.calls import Call, Judged
from htmedic.schedd.ladders import ON_EVICT
from htmedic.schedd.queue import ScheddError
from htmedic.store.journal import Entry, Journal
from htmedic.views.wording.entries import note
from htmedic.views.wording.findings import reason_text

_NOT_BEGUN = "acting was turned off before it was begun"
_LOGGED = ("unreadable", "condition_failed", "own_fault")
_ABANDONED_S = 900
_LONGEST_RETRY_S = 300

log = structlog.get_logger()


class Executor:
    """For one schedd."""

    def __init__(self, caller: Caller, engine: Engine, journal: Journal, notifier: Notifier) -> None:
        self._schedd, self._caller, self._engine, self._journal = caller.schedd, caller, engine, journal
        self._notifier = notifier
        self._in_flight: set[int] = set()
        self._retries: dict[int, tuple[int, float]] = {}  # by entry: how many, and when the next is due

    async def carry_out(self, orders: Sequence[Order]) -> None:
        """Journals the orders, and acts on those that are pending. Raises ScheddError if an outcome stays unknown."""
        if fresh := [order for order in orders if not order.repeated]:
            self._write(fresh)
            pending = [order for order in fresh if order.decision.outcome is Outcome.PENDING]
            self._pass_over_returned(pending)
            await self._run([order for order in pending if order.result is None], begun=False)

    def _pass_over_returned(self, orders: Sequence[Order]) -> None:
        """For jobs brought back since the preview. A schedd that keeps no history forgets a copy once it has finished."""
        gone = [order for order in orders if order.decision.kind is Kind.RESUBMIT and order.job.ad.status != HELD]
        results = [
            Result(order.entry, Outcome.SUPERSEDED, "it had already been resubmitted as {}.{}".format(*copy), *copy)
            for order in gone
            if not order.automatic and (copy := self._journal.clone_of(self._schedd, order.job.ad))
        ]
        if results:
            self._record(gone, results)

    def fail(self, orders: Sequence[Order], why: str) -> None:
        """Journals orders for which no call can be made."""
        self._write(orders)
        self._record(orders, [Result(order.entry, Outcome.FAILED, why) for order in orders])

    def _write(self, orders: Sequence[Order]) -> None:
        token = secrets.token_hex(6)
        for order in orders:
            order.token, order.note = order.token or token, note(order.decision, order.who)
            if (code := order.decision.reason[0].code) in _LOGGED:
                tell = log.error if code == "own_fault" else log.warning
                tell("a job is left alone", job=order.job_id, why=reason_text(order.decision.reason))
        self._journal.write(orders, time.time())

    async def settle(self, spared: Container[LocalId] = ()) -> list[Order]:
        """Takes up the orders whose caller timed out or died, except those for the `spared` jobs."""
        unsettled, now = self._journal.unsettled(self._schedd, self._notifier.posting), time.monotonic()
        self._retries = {entry.id: self._retries.get(entry.id, (0, 0.0)) for entry in unsettled}
        due = [entry for entry in unsettled if self._is_abandoned(entry) and now >= self._retries[entry.id][1]]
        orders = [self._journal.order_of(entry) for entry in due if (entry.cluster, entry.proc) not in spared]
        for order in orders:  # one that fails every time must not keep the rules from the other jobs
            tries = self._retries[order.entry][0] + 1
            self._retries[order.entry] = (tries, now + min(max(0, tries - 2) ** 3, _LONGEST_RETRY_S))
        if orders:
            inquiry = self._engine.inquiry(self._schedd, [order.job.ad.local_id for order in orders])
            found = await self._caller.call(reading.inspect, inquiry._replace(history=False))
            latest = {job.ad[:3]: job for job in found.jobs}
            for order in orders:
                order.latest = latest.get(order.job.ad[:3])
            await self._run(orders, begun=True)
        return orders

    def _is_abandoned(self, entry: Entry) -> bool:
        if entry.id in self._in_flight:
            return False
        elsewhere = (
            entry.decision.outcome is Outcome.PENDING and entry.pid != os.getpid() and psutil.pid_exists(entry.pid)
        )
        return not elsewhere or time.time() - entry.time > _ABANDONED_S

    async def _run(self, orders: Sequence[Order], begun: bool) -> None:
        """The pause and the policy are consulted before each batch. `begun`: a call may have been made for these before."""
        by_entry = {order.entry: order for order in orders}
        notices = [order for order in orders if order.decision.kind is Kind.NOTIFY]
        calls = [_call_for(order) for order in orders if order.decision.kind is not Kind.NOTIFY]
        sent: Sequence[Order] = orders if begun else ()
        self._in_flight.update(by_entry)
        try:
            # A notice that was waiting to be sent needs no rule any more: `remediate` has rules of its own.
            going_on, stopped = (notices, []) if begun else self._sort_out(notices)
            self._notifier.post(going_on)
            self._stop(stopped, Outcome.ADVISED)
            for batch in batches(calls):
                going_on, stopped = self._sort_out([by_entry[call.entry] for call in batch])
                if begun:
                    await self._call(stopped, act=False, again=True)
                else:
                    self._stop(stopped, Outcome.ADVISED)
                    sent = going_on
                await self._call(going_on, act=True, again=begun)
        except ScheddError as error:
            open_orders = [order for order in orders if order.result is None and order.decision.kind is not Kind.NOTIFY]
            # Whatever a rule ordered is taken up again. A person, who is waiting, is told what was never sent.
            unsent = {order for order in open_orders if not order.automatic}.difference(sent)
            outcomes = ((order.entry, Outcome.FAILED if order in unsent else Outcome.UNKNOWN) for order in open_orders)
            self._record(open_orders, [Result(entry, outcome, str(error)) for entry, outcome in outcomes])
            raise
        finally:
            self._in_flight.difference_update(by_entry)
            self._engine.take(OrdersAnswered(orders), read_clock())
            done = (order for order in orders if order.result and order.result.outcome is Outcome.DONE)
            self._notifier.post([order for order in done if order.decision.notify])

    def _sort_out(self, orders: Sequence[Order]) -> tuple[list[Order], list[Order]]:
        """Those that may go on, and the others."""
        now = read_clock()
        if orders:
            self._engine.take(PauseRead(self._journal.paused_by() is not None), now)
        allowed = {order: self._engine.may_go_on(order, now) for order in orders}
        return [order for order in orders if allowed[order]], [order for order in orders if not allowed[order]]

    def _stop(self, orders: Sequence[Order], outcome: Outcome) -> None:
        if orders:
            self._record(orders, [Result(order.entry, outcome, _NOT_BEGUN) for order in orders])

    async def _call(self, orders: Sequence[Order], act: bool, again: bool) -> None:
        """With `act` false, it only finds out what became of them."""
        if orders:
            calls = [_call_for(order)._replace(again=again) for order in orders]
            self._record(orders, await self._caller.call(perform, calls, act))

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
    to_clone = decision.kind is Kind.RESUBMIT and ad.status != HELD
    has_ladder = decision.change and ON_EVICT.lower() in order.job.text.lower()
    text = order.job.text if to_clone or has_ladder or decision.kind in OF_FACTORIES else None
    return Call(
        order.entry, decision.kind, Judged.of(ad), ad.person, order.token, order.note, decision.rule is None,
        decision.change, text, decision.avoid, order.job.unreadable is not None, order.undoes, order.reversal,
    )  # fmt: skip

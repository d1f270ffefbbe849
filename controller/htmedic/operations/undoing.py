"""Previews the undoing of an action by hand. It is applied as any other preview is, and journalled as an action."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from htmedic.control.schedd_driver import ScheddDriver
from htmedic.diagnosis.evidence import Evidence
from htmedic.diagnosis.findings import finding
from htmedic.operations.by_hand import ByHand
from htmedic.operations.undo_plans import plan_for
from htmedic.policy.decisions import Decision, Kind, Outcome
from htmedic.policy.orders import Order
from htmedic.pool.inspections import Inspection
from htmedic.schedd.queue import ScheddError
from htmedic.store.journal import Entry, Journal
from htmedic.views.answers.acting import PlannedJob, Preview, SkippedJob
from htmedic.views.wording import undoing as words
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import printable, shorten

_BETWEEN_PAUSES = 200  # entries, after which the controller's other work gets its turn


class Undoing:
    def __init__(self, by_hand: ByHand, journal: Journal, drivers: Callable[[], Mapping[str, ScheddDriver]]) -> None:
        self._by_hand, self._journal, self._drivers = by_hand, journal, drivers

    async def preview(self, token: str, who: str, owner: str | None = None, reason: str | None = None) -> Preview:
        """`token` is that of the action's entries. With `owner`, only that owner's jobs are looked at."""
        entries = self._journal.of_action(token, owner)
        if not entries:
            raise HtmedicError("that action has left the journal; htmedic actions lists those that it has")
        why = finding("undo", action=entries[0].action_id, reason=reason and shorten(printable(reason), 300))
        orders, skipped, warnings = [], [], []
        for schedd, own in ((name, list(own)) for name, own in groupby(entries, key=lambda entry: entry.schedd)):
            try:
                queued = await self._in_the_queue(schedd, own)
            except ScheddError as error:
                warnings.append(f"{schedd} was left out: {error}")
                continue
            for number, entry in enumerate(own):
                if number % _BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)
                now = queued.get((entry.cluster, entry.proc, entry.submitted))
                plan = plan_for(self._journal, entry, now)
                if isinstance(plan, str):
                    skipped.append(SkippedJob(id=entry.job, owner=entry.owner, state=now and now.ad.state, why=plan))
                    continue
                decision = Decision(plan.kind, Outcome.PENDING, (why,))
                order = Order(schedd, plan.job, entry.lineage, decision, Evidence(), who, automatic=False)
                order.undoes, order.reversal = token, plan.reversal
                orders.append(order)
        return Preview(
            preview=self._by_hand.keep(who, orders),
            action="undo",
            count=len(orders),
            jobs=list(map(_planned, orders)),
            skipped=skipped,
            warnings=warnings,
            summary=words.summary(entries, orders, len(skipped)),
            irreversible=words.not_restored(entries, orders),
        )

    async def _in_the_queue(self, schedd: str, entries: Sequence[Entry]) -> dict[tuple[int, ...], Inspection]:
        driver = self._drivers().get(schedd)
        if driver is None or driver.unavailable:
            raise ScheddError(driver.unavailable if driver else "it is not in the pool any more")
        wanted = sorted({(entry.cluster, entry.proc) for entry in entries if entry.decision.kind is not Kind.REMOVE})
        by_a_rule = any(
            entry.decision.change and entry.decision.rule for entry in entries
        )  # it may be of any attribute
        return {job.ad[:3]: job for job in await driver.inspect(wanted, whole=by_a_rule)}


def _planned(order: Order) -> PlannedJob:
    ad = order.job.ad
    about = {"kind": order.decision.kind, "reason": words.step(order), "warning": words.warning(order)}
    return PlannedJob(id=order.job_id, owner=ad.owner, state=ad.state, **about)

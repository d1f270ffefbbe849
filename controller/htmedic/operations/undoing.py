"""Previews the undoing of an action by hand. It is applied as any other preview is, and journalled as an action."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from htmedic.control.schedd_driver import ScheddDriver
from htmedic.diagnosis.evidence import Evidence
from htmedic.diagnosis.findings import Finding, finding
from htmedic.operations.by_hand import ByHand
from htmedic.operations.undo_plans import plan_for, refusal
from htmedic.operations.whole_clusters import made_between, taking_back
from htmedic.policy.decisions import OF_FACTORIES, PERHAPS_REMOVED, Decision, Kind, Outcome
from htmedic.policy.orders import Order
from htmedic.policy.reversals import Reversal
from htmedic.pool.inspections import Inspection
from htmedic.schedd.queue import ScheddError
from htmedic.store.journal import Entry, Journal
from htmedic.views.answers.acting import PlannedJob, Preview, SkippedJob
from htmedic.views.wording import undoing as words
from htmedic.views.wording.by_hand import unmade_jobs
from htmedic.views.wording.findings import reason_text
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import printable, shorten

_NEEDS_NO_LOOK = (Kind.REMOVE, Kind.RESUBMIT, *OF_FACTORIES)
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
        steps: list[Order | SkippedJob] = []
        warnings = []
        for schedd, own in groupby(entries, key=lambda entry: entry.schedd):
            try:
                steps += await self._steps(schedd, list(own), who, why)
            except ScheddError as error:
                warnings.append(f"{schedd} was left out: {error}")
        orders = [step for step in steps if isinstance(step, Order)]
        skipped = [step for step in steps if isinstance(step, SkippedJob)]
        for order in orders:
            order.undoes = token
        factories = [order for order in orders if order.decision.kind in OF_FACTORIES]
        unmade = sum(unmade_jobs(order) or 1 for order in factories)
        return Preview(
            preview=self._by_hand.keep(who, orders),
            action="undo",
            count=len(orders) - len(factories) + unmade,
            unmade=unmade,
            jobs=list(map(_planned, orders)),
            skipped=skipped,
            warnings=warnings,
            summary=words.summary(entries, orders, skipped),
            irreversible=words.not_restored(entries, orders),
        )

    async def _steps(self, schedd: str, entries: Sequence[Entry], who: str, why: Finding) -> list[Order | SkippedJob]:
        driver = self._drivers().get(schedd)
        if driver is None or driver.unavailable:
            raise ScheddError(driver.unavailable if driver else "it is not in the pool any more")
        queued, steps = await _in_the_queue(driver, entries), list[Order | SkippedJob]()
        for number, entry in enumerate(entries):
            if number % _BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
            now = queued.get((entry.cluster, entry.proc, entry.submitted))
            if why_not := refusal(self._journal, entry):
                steps.append(_skipped(entry, now, why_not))
            elif entry.decision.kind in OF_FACTORIES:
                done = self._journal.order_of(entry)
                order = await taking_back(driver, done, who, why)
                is_left = order.decision.kind is Kind.NONE
                steps.append(_skipped(entry, None, reason_text(order.decision.reason)) if is_left else order)
                if order.decision.kind is Kind.HOLD_FACTORY:
                    named = {(each.cluster, each.proc) for each in entries}
                    made = await made_between(driver, done, order)
                    steps += [self._hold(schedd, job, who, why) for job in made if job.ad.local_id not in named]
            elif isinstance(plan := plan_for(self._journal, entry, now), str):
                steps.append(_skipped(entry, now, plan))
            else:
                decision = Decision(plan.kind, Outcome.PENDING, (why,))
                steps.append(
                    Order(schedd, plan.job, entry.lineage, decision, Evidence(), who, False, reversal=plan.reversal)
                )
        return steps

    def _hold(self, schedd: str, job: Inspection, who: str, why: Finding) -> Order:
        """For a job that a released factory has made."""
        lineage, decision = self._journal.lineage_of(schedd, job), Decision(Kind.UNDO, Outcome.PENDING, (why,))
        return Order(schedd, job, lineage, decision, Evidence(), who, False, reversal=Reversal(hold=True))


async def _in_the_queue(driver: ScheddDriver, entries: Sequence[Entry]) -> dict[tuple[int, ...], Inspection]:
    wanted = {(entry.cluster, entry.proc) for entry in entries if entry.decision.kind not in _NEEDS_NO_LOOK}
    by_a_rule = any(entry.decision.change and entry.decision.rule for entry in entries)  # it may be of any attribute
    return {job.ad[:3]: job for job in await driver.inspect(sorted(wanted), whole=by_a_rule)}


def _skipped(entry: Entry, now: Inspection | None, why: str) -> SkippedJob:
    """Work that stays removed makes the undo a failure."""
    removed = entry.decision.kind in (Kind.REMOVE, Kind.REMOVE_FACTORY) and entry.decision.outcome is Outcome.DONE
    removed |= entry.detail == PERHAPS_REMOVED
    state = "factory" if entry.decision.kind in OF_FACTORIES else now and now.ad.state
    return SkippedJob(id=entry.job, owner=entry.owner, state=state, why=why, refused=removed and not entry.undone)


def _planned(order: Order) -> PlannedJob:
    ad, kind = order.job.ad, order.decision.kind
    about = {"kind": kind, "reason": words.step(order), "warning": words.warning(order)}
    return PlannedJob(id=order.job_id, owner=ad.owner, state="factory" if kind in OF_FACTORIES else ad.state, **about)

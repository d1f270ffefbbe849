"""Carries out orders: compare, act, and read the effect back.

Every call is constrained to the job as it was judged, so running an order again, after a crash or a time-out, does
nothing twice. The outcome comes from the job's ad and not from the call's count, which is unreliable and may never arrive.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from htmedic.diagnosis.holds import HELD_BY_HAND, HELD_BY_RULE
from htmedic.policy.decisions import EDITS, Kind, Outcome
from htmedic.pool.ads import HELD, REMOVED, RUNNING
from htmedic.pool.jobs import LocalId
from htmedic.schedd.ads import integer, text
from htmedic.schedd.cloning import resubmit
from htmedic.schedd.constraints import Condition, these_jobs_if
from htmedic.schedd.orders import NOTE, Judged, Order, Result
from htmedic.schedd.queue import ClassAd, Queue, ScheddError, Verb
from htmedic.schedd.reading import find_ads
from htmedic.schedd.steering import STEERING, avoided_nodes, steer

_VERBS = {
    Kind.RAISE_AND_RELEASE: Verb.RELEASE,
    Kind.RELEASE: Verb.RELEASE,
    Kind.REMOVE: Verb.REMOVE,
    Kind.HOLD: Verb.HOLD,
    Kind.VACATE: Verb.VACATE,
}
_WITNESSES = {
    Verb.RELEASE: ("ReleaseReason", "LastReleaseReason"),
    Verb.REMOVE: ("RemoveReason",),
    Verb.HOLD: ("HoldReason", "LastHoldReason"),
}
_READ_BACK = ("ClusterId", "ProcId", "QDate", "JobStatus", "NumHolds", "HoldReasonCode", "EnteredCurrentStatus")
NO_EFFECT = "the schedd did not apply it; htmedic doctor checks the controller's rights"
NOT_APPLIED = "it had not been applied when acting was turned off"


def perform(queue: Queue, orders: Sequence[Order], act: bool = True) -> list[Result]:
    """With `act` false, only finds out what became of orders that were begun earlier, and tidies up after them."""
    results: list[Result] = []
    for order in orders:
        if order.kind is Kind.RESUBMIT:
            with _apart(results, [order]):
                results.append(resubmit(queue, order, act))
    groups: dict[tuple[object, ...], list[Order]] = defaultdict(list)
    for order in orders:
        if order.kind is not Kind.RESUBMIT:
            # A vacate leaves no mark in the ad, so each gets a call, and a count, of its own.
            alone = order.entry if order.kind is Kind.VACATE else None
            groups[order.kind, order.token, order.note, order.by_hand, order.change, order.avoid, alone].append(order)
    for group in groups.values():
        count, failure = 0, NO_EFFECT if act else NOT_APPLIED
        with _apart(results, group):
            try:
                count = _apply(queue, group) if act else 0
            except (ScheddError, UnicodeError) as error:
                failure = str(error)
            results += _read_back(queue, group, count, failure)
    return results


@contextmanager
def _apart(results: list[Result], orders: Sequence[Order]) -> Iterator[None]:
    """An ad that the bindings choke on leaves its own orders open, and costs the others nothing."""
    try:
        yield
    except (ValueError, LookupError, TypeError, SystemError) as error:
        results += [Result(order.entry, Outcome.UNKNOWN, f"{type(error).__name__}: {error}") for order in orders]


def _conditions(group: Sequence[Order]) -> dict[LocalId, Condition]:
    may_move = group[0].by_hand and group[0].kind in (Kind.HOLD, Kind.REMOVE)
    may_move |= group[0].kind is Kind.AVOID  # a job that a node fails again and again is never in one state for long
    return {order.job.local_id: order.job.condition(may_move) for order in group}


def _apply(queue: Queue, group: Sequence[Order]) -> int:
    order, judged = group[0], these_jobs_if(_conditions(group))
    if order.kind is Kind.AVOID:
        steer(queue, _conditions(group), order.avoid)
    if change := order.change:
        attribute, before, after = change
        if before is None or before < after or order.kind is Kind.LOWER:
            # Only while the request is still the one that was judged: the owner may have edited it since.
            unchanged = f"int({attribute}) =?= {before:d}" if before is not None else f"!isInteger({attribute})"
            queue.edit(f"{judged} && {unchanged}", attribute, f"{after:d}")
        judged += f" && int({attribute}) =?= {after:d}"
    if order.kind not in _VERBS:
        return 0
    subcode = (HELD_BY_HAND if order.by_hand else HELD_BY_RULE) if order.kind is Kind.HOLD else None
    return queue.act(_VERBS[order.kind], judged, f"{order.mark}: {order.note}", subcode)


def _read_back(queue: Queue, group: Sequence[Order], count: int, failure: str) -> list[Result]:
    first = group[0]
    witnesses = _WITNESSES.get(_VERBS.get(first.kind, Verb.VACATE), ())
    projection = [*_READ_BACK, *witnesses, *([first.change.attribute] if first.change else [])]
    projection += STEERING if first.kind is Kind.AVOID else ()
    queued, gone = find_ads(queue, [order.job.local_id for order in group], projection)
    ads = {(ad["ClusterId"], ad["ProcId"], integer(ad, "QDate") or 0): ad for ad in (*queued, *gone)}
    results, done = [], {}
    for order in group:
        ad = ads.get(order.job[:3])
        if ad is None:
            # A schedd that keeps no history has only the count to show for a removal.
            removed = order.kind is Kind.REMOVE and count == len(group)
            results.append(
                Result(order.entry, *((Outcome.DONE,) if removed else (Outcome.SUPERSEDED, "it has left the queue")))
            )
        elif _took_effect(order, ad, witnesses, count):
            results.append(Result(order.entry, Outcome.DONE))
            done[order.job.local_id] = (("QDate", order.job.submitted),)
        elif difference := _difference(order, ad):
            results.append(Result(order.entry, Outcome.SUPERSEDED, difference))
        else:
            results.append(Result(order.entry, Outcome.FAILED, failure))
    if done and first.kind is not Kind.REMOVE:
        queue.edit(these_jobs_if(done), NOTE, first.quoted_note)
    return results


def _took_effect(order: Order, ad: ClassAd, witnesses: Sequence[str], count: int) -> bool:
    if order.kind is Kind.VACATE:
        return count > 0
    if order.kind in EDITS:
        changed = order.change is None or integer(ad, order.change.attribute) == order.change.after
        return changed and set(order.avoid) <= set(avoided_nodes(ad) if order.avoid else ())
    return any((text(ad, name) or "").startswith(order.mark) for name in witnesses)


def _difference(order: Order, ad: ClassAd) -> str | None:
    status = integer(ad, "JobStatus") or 0
    now = Judged(
        *order.job[:3], status, integer(ad, "NumHolds"), integer(ad, "HoldReasonCode") if status == HELD else None,
        integer(ad, "EnteredCurrentStatus"),
    )  # fmt: skip
    if now != order.job:
        if status == HELD:
            return "it has been held anew since it was judged"
        if status == REMOVED:
            return "someone removed it first"
        if order.job.status == HELD:
            return "someone released it first"
        return "it had started" if status == RUNNING and order.job.status != RUNNING else "its state had changed"
    if order.change and integer(ad, order.change.attribute) not in order.change[1:]:
        return "its request was edited meanwhile"
    return None

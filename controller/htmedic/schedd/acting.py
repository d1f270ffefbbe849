"""Carries out orders: compare, act, and read the effect back.

Every call is constrained to the job as it was judged, so running an order again, after a crash or a time-out, does
nothing twice. The outcome comes from the job's ad and not from the call's count, which is unreliable and may never arrive.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from htmedic.policy.decisions import EDITS, Kind, Outcome, Result
from htmedic.pool.ads import HELD, REMOVED, RUNNING
from htmedic.pool.holds import HELD_BY_HAND, HELD_BY_RULE
from htmedic.pool.jobs import LocalId
from htmedic.schedd.ads import integer, text
from htmedic.schedd.calls import NOTE, Call, Judged
from htmedic.schedd.cloning import resubmit
from htmedic.schedd.constraints import Condition, these_jobs_if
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


def perform(queue: Queue, calls: Sequence[Call], act: bool = True) -> list[Result]:
    """With `act` false, only finds out what became of orders that were begun earlier, and tidies up after them."""
    results: list[Result] = []
    for call in calls:
        if call.kind is Kind.RESUBMIT:
            with _apart(results, [call]):
                results.append(resubmit(queue, call, act))
    groups: dict[tuple[object, ...], list[Call]] = defaultdict(list)
    for call in calls:
        if call.kind is not Kind.RESUBMIT:
            # A vacate leaves no mark in the ad, so each gets a call, and a count, of its own.
            alone = call.entry if call.kind is Kind.VACATE else None
            groups[call.kind, call.token, call.note, call.by_hand, call.change, call.avoid, alone].append(call)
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
def _apart(results: list[Result], calls: Sequence[Call]) -> Iterator[None]:
    """An ad that the bindings choke on leaves its own orders open, and costs the others nothing."""
    try:
        yield
    except (ValueError, LookupError, TypeError, SystemError) as error:
        results += [Result(call.entry, Outcome.UNKNOWN, f"{type(error).__name__}: {error}") for call in calls]


def _conditions(group: Sequence[Call]) -> dict[LocalId, Condition]:
    may_move = group[0].by_hand and group[0].kind in (Kind.HOLD, Kind.REMOVE)
    may_move |= group[0].kind is Kind.AVOID  # a job that a node fails again and again is never in one state for long
    return {call.job.local_id: call.job.condition(may_move) for call in group}


def _apply(queue: Queue, group: Sequence[Call]) -> int:
    call, judged = group[0], these_jobs_if(_conditions(group))
    if call.kind is Kind.AVOID:
        steer(queue, _conditions(group), call.avoid)
    if change := call.change:
        attribute, before, after = change
        if before is None or before < after or call.kind is Kind.LOWER:
            # Only while the request is still the one that was judged: the owner may have edited it since.
            unchanged = f"int({attribute}) =?= {before:d}" if before is not None else f"!isInteger({attribute})"
            queue.edit(f"{judged} && {unchanged}", attribute, f"{after:d}")
        judged += f" && int({attribute}) =?= {after:d}"
    if call.kind not in _VERBS:
        return 0
    subcode = (HELD_BY_HAND if call.by_hand else HELD_BY_RULE) if call.kind is Kind.HOLD else None
    return queue.act(_VERBS[call.kind], judged, f"{call.mark}: {call.note}", subcode)


def _read_back(queue: Queue, group: Sequence[Call], count: int, failure: str) -> list[Result]:
    first = group[0]
    witnesses = _WITNESSES.get(_VERBS.get(first.kind, Verb.VACATE), ())
    projection = [*_READ_BACK, *witnesses, *([first.change.attribute] if first.change else [])]
    projection += STEERING if first.kind is Kind.AVOID else ()
    queued, gone = find_ads(queue, [call.job.local_id for call in group], projection)
    ads = {(ad["ClusterId"], ad["ProcId"], integer(ad, "QDate") or 0): ad for ad in (*queued, *gone)}
    results, done = [], {}
    for call in group:
        ad = ads.get(call.job[:3])
        if ad is None:
            # A schedd that keeps no history has only the count to show for a removal.
            removed = call.kind is Kind.REMOVE and count == len(group)
            results.append(
                Result(call.entry, *((Outcome.DONE,) if removed else (Outcome.SUPERSEDED, "it has left the queue")))
            )
        elif _took_effect(call, ad, witnesses, count):
            results.append(Result(call.entry, Outcome.DONE))
            done[call.job.local_id] = (("QDate", call.job.submitted),)
        elif difference := _difference(call, ad):
            results.append(Result(call.entry, Outcome.SUPERSEDED, difference))
        else:
            results.append(Result(call.entry, Outcome.FAILED, failure))
    if done and first.kind is not Kind.REMOVE:
        queue.edit(these_jobs_if(done), NOTE, first.quoted_note)
    return results


def _took_effect(call: Call, ad: ClassAd, witnesses: Sequence[str], count: int) -> bool:
    if call.kind is Kind.VACATE:
        return count > 0
    if call.kind in EDITS:
        changed = call.change is None or integer(ad, call.change.attribute) == call.change.after
        return changed and set(call.avoid) <= set(avoided_nodes(ad) if call.avoid else ())
    return any((text(ad, name) or "").startswith(call.mark) for name in witnesses)


def _difference(call: Call, ad: ClassAd) -> str | None:
    status = integer(ad, "JobStatus") or 0
    now = Judged(
        *call.job[:3], status, integer(ad, "NumHolds"), integer(ad, "HoldReasonCode") if status == HELD else None,
        integer(ad, "EnteredCurrentStatus"),
    )  # fmt: skip
    if now != call.job:
        if status == HELD:
            return "it has been held anew since it was judged"
        if status == REMOVED:
            return "someone removed it first"
        if call.job.status == HELD:
            return "someone released it first"
        return "it had started" if status == RUNNING and call.job.status != RUNNING else "its state had changed"
    if call.change and integer(ad, call.change.attribute) not in call.change[1:]:
        return "its request was edited meanwhile"
    return None

"""Carries out orders: compare, act, and read the effect back.

Every call is constrained to the job as it was judged, so running an order again, after a crash or a time-out, does
nothing twice. The outcome comes from the job's ad and not from the call's count, which is unreliable and may never arrive.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import classad2

from htmedic.diagnosis.expressions.subjects import is_sites_own
from htmedic.policy.decisions import EDITS, OF_FACTORIES, PERHAPS_REMOVED, STEERS, Kind, Outcome, Result
from htmedic.pool.ads import HELD, REMOVED, RUNNING
from htmedic.pool.holds import HELD_BY_HAND, HELD_BY_RULE
from htmedic.pool.jobs import LocalId
from htmedic.schedd.ads import local_id
from htmedic.schedd.calls import NOTE, Call, Judged
from htmedic.schedd.cloning import resubmit
from htmedic.schedd.constraints import Condition, these_jobs_if, to_change
from htmedic.schedd.factories import size_factory
from htmedic.schedd.ladders import ON_EVICT, turning_off
from htmedic.schedd.queue import ClassAd, Queue, ScheddError, Verb
from htmedic.schedd.raise_marks import RAISED_FROM, raise_mark
from htmedic.schedd.reading import find_ads, local_ids
from htmedic.schedd.returning import bring_back
from htmedic.schedd.reversing import reverse
from htmedic.schedd.steering import STEERING, avoided_nodes, steer
from htmedic.schedd.stopping_factories import act_on_factory
from htmedic.schedd.values import integer, moment, text
from htmedic.schedd.watchdog import watched

_VERBS = {
    Kind.RAISE_AND_RELEASE: Verb.RELEASE,
    Kind.RELEASE: Verb.RELEASE,
    Kind.REMOVE: Verb.REMOVE,
    Kind.HOLD: Verb.HOLD,
    Kind.VACATE: Verb.VACATE,
}
_ALIKE = frozenset({Kind.RELEASE, Kind.RAISE_AND_RELEASE, Kind.UNDO, *EDITS})  # whatever their notes, they share calls
# A factory is stopped before its jobs, or it would replace them. It is sized after them, as that changes the requests
# that they were judged with.
_TURNS = {Kind.HOLD_FACTORY: -1, Kind.REMOVE_FACTORY: -1, Kind.SIZE_FACTORY: 1, Kind.RESUBMIT: 2}
_WITNESSES = {
    Verb.RELEASE: ("ReleaseReason", "LastReleaseReason"),
    Verb.REMOVE: ("RemoveReason",),
    Verb.HOLD: ("HoldReason", "LastHoldReason"),
}
_READ_BACK = ("ClusterId", "ProcId", "QDate", "JobStatus", "NumHolds", "HoldReasonCode", "EnteredCurrentStatus")
_ASKED_FOR = 1  # the code of a hold by condor_hold or the bindings
_CLUSTERS_AT_ONCE = 100  # that return together: they share the reading of history, but each takes a submit
NO_EFFECT = "the schedd did not apply it; htmedic doctor checks the controller's rights"
NOT_APPLIED = "it had not been applied when acting was turned off"


def batches(calls: Sequence[Call]) -> list[list[Call]]:
    """Those that are carried out together."""
    groups: dict[tuple[object, ...], list[Call]] = defaultdict(list)
    returning: dict[str, dict[int, int]] = defaultdict(dict)  # by user, each former cluster with its place
    for call in calls:
        # A release is proved by its token alone. Any other reason is for the owner to read, and a vacate leaves no mark
        # in the ad, so that each needs a count of its own.
        alone = call.kind in (Kind.VACATE, Kind.RESUBMIT, Kind.SIZE_FACTORY, *OF_FACTORIES)
        apart = call.entry if alone else None if call.kind in _ALIKE else call.note
        if call.kind is Kind.RESUBMIT and call.by_hand and call.job.status != HELD:
            places = returning[call.user]
            apart = f"{places.setdefault(call.job.cluster, len(places)) // _CLUSTERS_AT_ONCE} of {call.user}"
        kind = Kind.RELEASE if call.kind is Kind.RAISE_AND_RELEASE else call.kind
        groups[kind, call.token, call.by_hand, call.avoid, apart].append(call)
    return sorted(groups.values(), key=lambda group: _TURNS.get(group[0].kind, 0))


def perform(queue: Queue, calls: Sequence[Call], act: bool = True) -> list[Result]:
    """With `act` false, only finds out what became of orders that were begun earlier, and tidies up after them."""
    results: list[Result] = []
    for group in batches(calls):
        count, failure = 0, NO_EFFECT if act else NOT_APPLIED
        with _apart(results, group):
            if group[0].kind is Kind.UNDO:
                results += reverse(queue, group, act, failure)
                continue
            if group[0].kind is Kind.RESUBMIT and group[0].job.status != HELD:
                results += bring_back(queue, group, act)
                continue
            if group[0].kind is Kind.RESUBMIT:
                results.append(resubmit(queue, group[0], act))
                continue
            if group[0].kind is Kind.SIZE_FACTORY:
                results.append(size_factory(queue, group[0], act, failure))
                continue
            if group[0].kind in OF_FACTORIES:
                results.append(act_on_factory(queue, group[0], act, failure))
                continue
            removable = _removable(queue, group) if act else set()
            try:
                count = _apply(queue, group) if act else 0
            except (ScheddError, UnicodeError) as error:
                failure = str(error)
            results += _read_back(queue, group, count, failure, removable)
    return results


@contextmanager
def _apart(results: list[Result], calls: Sequence[Call]) -> Iterator[None]:
    """An ad that the bindings choke on leaves its own orders open, and costs the others nothing."""
    try:
        yield
    except (ValueError, LookupError, TypeError, SystemError) as error:
        results += [Result(call.entry, Outcome.UNKNOWN, f"{type(error).__name__}: {error}") for call in calls]


def _condition(call: Call) -> Condition:
    if call.unreadable:  # by hand. What cannot be read cannot be compared
        return (("QDate", call.job.submitted),) if call.job.submitted else ()
    may_move = call.by_hand and call.kind in (Kind.HOLD, Kind.REMOVE)
    may_move |= call.kind in STEERS  # a job that a node fails again and again is never in one state for long
    return call.job.condition(may_move)


def _removable(queue: Queue, group: Sequence[Call]) -> set[LocalId]:
    """Those that a removal is about to meet. A schedd that keeps no history has only its count to show for it."""
    if group[0].kind is not Kind.REMOVE:
        return set()
    return local_ids(queue, these_jobs_if({call.job.local_id: _condition(call) for call in group}))


def _without_a_trace(call: Call, count: int, removable: set[LocalId]) -> Result:
    """For a job that is neither in the queue nor in history."""
    was_there = call.job.local_id in removable
    if was_there and count == len(removable):
        return Result(call.entry, Outcome.DONE)
    in_doubt = call.kind is Kind.REMOVE and (was_there or call.again)
    return Result(call.entry, Outcome.SUPERSEDED, PERHAPS_REMOVED if in_doubt else "it has left the queue")


def _apply(queue: Queue, group: Sequence[Call]) -> int:
    """One edit for each new request, and one action for all."""
    first, conditions = group[0], {call.job.local_id: _condition(call) for call in group}
    if first.kind in STEERS:
        steer(queue, conditions, first.avoid)
    edits: dict[tuple[str, int], dict[LocalId, Condition]] = defaultdict(dict)
    marks: dict[str, dict[LocalId, Condition]] = defaultdict(dict)
    _turn_off_ladders(queue, group)
    for call in group:
        if call.change:
            job, (attribute, before, after) = call.job.local_id, call.change
            if before is None or before < after or call.kind is Kind.LOWER or (call.by_hand and before > after):
                # Only while the request is still the one that was judged: the owner may have edited it since.
                unchanged = (f"int({attribute})", before) if before is not None else (f"int(isInteger({attribute}))", 0)
                edits[attribute, after][job] = (*conditions[job], unchanged)
                if call.kind is Kind.RAISE_AND_RELEASE and is_sites_own(attribute):
                    mark = raise_mark(attribute, call.job.holds, call.job.entered, before)
                    marks[mark][job] = edits[attribute, after][job]
            conditions[job] += ((f"int({attribute})", after),)
    for mark, jobs in marks.items():
        queue.edit(to_change(jobs), RAISED_FROM, f'"{mark}"')
    for (attribute, after), jobs in edits.items():
        queue.edit(to_change(jobs), attribute, f"{after:d}")
    if first.kind not in _VERBS:
        return 0
    if first.kind is Kind.HOLD and first.by_hand:
        _take_over_from_a_rule(queue, group)
    subcode = (HELD_BY_HAND if first.by_hand else HELD_BY_RULE) if first.kind is Kind.HOLD else None
    note = first.note if all(call.note == first.note for call in group) else f"released; its attribute {NOTE} says why"
    return queue.act(_VERBS[first.kind], to_change(conditions), f"{first.mark}: {note}", subcode)


def _take_over_from_a_rule(queue: Queue, group: Sequence[Call]) -> None:
    """A schedd hands any other hold to a person, but to it a rule's hold is a person's already."""
    if jobs := {call.job.local_id: _condition(call) for call in group if call.job.hold_code == _ASKED_FOR}:
        queue.edit(to_change(jobs), "HoldReasonSubCode", f"{HELD_BY_HAND:d}")
        queue.edit(to_change(jobs), "HoldReason", f'"{group[0].mark}: {group[0].quoted_note[1:]}')


def _turn_off_ladders(queue: Queue, group: Sequence[Call]) -> None:
    """Those that would put a raise back. Before the raise, so that a job never has the one without the other."""
    edits: dict[str, dict[LocalId, Condition]] = defaultdict(dict)
    for call in group:
        if not call.change or not call.ad_text or call.change.after < (call.change.before or 0) or call.unreadable:
            continue
        if transforms := turning_off(classad2.ClassAd(call.ad_text), call.change.attribute):
            edits[transforms][call.job.local_id] = _condition(call)
    for transforms, jobs in edits.items():
        queue.edit(to_change(jobs), ON_EVICT, transforms)


def _read_back(queue: Queue, group: Sequence[Call], count: int, failure: str, removable: set[LocalId]) -> list[Result]:
    first = group[0]
    witnesses = _WITNESSES.get(_VERBS.get(first.kind, Verb.VACATE), ())
    projection = [*_READ_BACK, *witnesses, *{call.change.attribute for call in group if call.change}]
    projection += STEERING if first.kind in STEERS else ()
    queued, gone = find_ads(queue, [call.job.local_id for call in group], projection)
    calls, still_queued = {call.job[:3]: call for call in group}, set(map(local_id, queued))
    results = {call.entry: _without_a_trace(call, count, removable) for call in group}
    notes: dict[str, list[LocalId]] = defaultdict(list)
    for ad in watched([*queued, *gone]):
        if (call := calls.get((*local_id(ad), moment(ad, "QDate") or 0))) is None:
            continue
        if _took_effect(call, ad, witnesses, count):
            results[call.entry] = Result(call.entry, Outcome.DONE)
            if call.kind is not Kind.REMOVE and call.job.local_id in still_queued:
                notes[call.quoted_note].append(call.job.local_id)
        elif difference := _difference(call, ad):
            results[call.entry] = Result(call.entry, Outcome.SUPERSEDED, difference)
        else:
            results[call.entry] = Result(call.entry, Outcome.FAILED, failure)
    for note, jobs in notes.items():
        queue.annotate(jobs, NOTE, note)
    return list(results.values())


def _took_effect(call: Call, ad: ClassAd, witnesses: Sequence[str], count: int) -> bool:
    if call.kind is Kind.VACATE:
        return count > 0
    if call.kind in EDITS:
        changed = call.change is None or integer(ad, call.change.attribute) == call.change.after
        return changed and (call.kind not in STEERS or set(call.avoid) == set(avoided_nodes(ad)))
    return any((text(ad, name) or "").startswith(call.mark) for name in witnesses)


def _difference(call: Call, ad: ClassAd) -> str | None:
    status = integer(ad, "JobStatus") or 0
    now = Judged(
        *call.job[:3], status, integer(ad, "NumHolds"), integer(ad, "HoldReasonCode") if status == HELD else None,
        moment(ad, "EnteredCurrentStatus"),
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

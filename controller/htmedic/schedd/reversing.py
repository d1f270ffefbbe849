"""Puts jobs that are still in the queue back as they were before an action by hand.

Each step is constrained to what the step before it leaves behind, so the whole can be run again from wherever it stopped.
A job is held before its request is put back, so that it never starts with the old one.
"""

from collections import defaultdict
from collections.abc import Sequence

from htmedic.policy.decisions import Outcome, Result
from htmedic.policy.reversals import Reversal
from htmedic.pool.ads import HELD
from htmedic.pool.holds import HELD_BY_HAND
from htmedic.pool.jobs import LocalId
from htmedic.schedd.ads import local_id
from htmedic.schedd.calls import NOTE, Call, mark_of
from htmedic.schedd.constraints import Condition, these_jobs_if, to_change
from htmedic.schedd.queue import ClassAd, Queue, Verb
from htmedic.schedd.reading import find_ads, local_ids
from htmedic.schedd.values import integer, moment, text
from htmedic.schedd.watchdog import watched

_UNDONE_BY = "HTMedicUndo"  # the token of the undo, where no reason that HTCondor records would keep it
_REASONS = ("HoldReason", "LastHoldReason", "ReleaseReason", "LastReleaseReason")
_READ_BACK = ("ClusterId", "ProcId", "QDate", "JobStatus", _UNDONE_BY, *_REASONS)
_PARTLY = "it is held, but the schedd did not take the edits that put the rest back"


def reverse(queue: Queue, calls: Sequence[Call], act: bool, failure: str) -> list[Result]:
    """The calls are those of one undo. `failure` is what to say of one that has no effect."""
    reversals = {call: call.reversal for call in calls if call.reversal}
    judged = {call.job.local_id: _as_judged(call, reversal) for call, reversal in reversals.items()}
    if act:
        _apply(queue, reversals, judged)
    unchanged = local_ids(queue, these_jobs_if(judged))
    requests = {reversal.request[0] for reversal in reversals.values() if reversal.request}
    queued, gone = find_ads(queue, list(judged), [*_READ_BACK, *requests])
    by_job, done = {call.job[:3]: call for call in reversals}, []
    results = {call: Result(call.entry, Outcome.SUPERSEDED, "it has left the queue") for call in calls}
    for ad in watched([*queued, *gone]):
        if (call := by_job.get((*local_id(ad), moment(ad, "QDate") or 0))) is None:
            continue
        if _is_back(call, reversals[call], ad):
            results[call] = Result(call.entry, Outcome.DONE)
            done.append(call.job.local_id)
        elif call.job.local_id in unchanged:
            results[call] = Result(call.entry, Outcome.FAILED, failure)
        elif _is_held_by(call.mark, ad):
            results[call] = Result(call.entry, Outcome.FAILED, _PARTLY)
        else:
            results[call] = Result(call.entry, Outcome.SUPERSEDED, "someone changed it first")
    if noted := sorted(set(done).intersection(map(local_id, queued))):
        queue.annotate(noted, NOTE, calls[0].quoted_note)
    return list(results.values())


def _request_stands(reversal: Reversal) -> Condition:
    return ((f"int({reversal.request[0]})", reversal.request[1]),) if reversal.request else ()


def _as_judged(call: Call, reversal: Reversal) -> Condition:
    """A request alone is put back whatever state the job has moved to."""
    of_its_state = reversal.hold or reversal.release or reversal.former_hold
    same = call.job.condition(may_move=True) if of_its_state else (("QDate", call.job.submitted),)
    return (*same, *_request_stands(reversal))


def _holder(call: Call, reversal: Reversal) -> str:
    """The mark of htmedic's hold on the job: the undo's own, or that of the action which it takes back."""
    return call.mark if reversal.hold else mark_of(call.undoes or "")


def _held_by(mark: str, call: Call) -> Condition:
    marked = f'int(substr(HoldReason, 0, {len(mark)}) =?= "{mark}")'
    return ("QDate", call.job.submitted), ("JobStatus", HELD), (marked, 1)


def _apply(queue: Queue, reversals: dict[Call, Reversal], judged: dict[LocalId, Condition]) -> None:
    first = next(iter(reversals))
    reason = f"{first.mark}: {first.note}"
    queue.edit(to_change(judged), _UNDONE_BY, f'"{first.token}"')
    if held := {call.job.local_id: judged[call.job.local_id] for call, each in reversals.items() if each.hold}:
        queue.act(Verb.HOLD, to_change(held), reason, HELD_BY_HAND)
    if freed := {call.job.local_id: judged[call.job.local_id] for call, each in reversals.items() if each.release}:
        queue.act(Verb.RELEASE, to_change(freed), reason)
    edits: dict[tuple[int, str, str], dict[LocalId, Condition]] = defaultdict(dict)
    for call, reversal in reversals.items():
        job, ours = call.job.local_id, _held_by(_holder(call, reversal), call)
        where = (*ours, *_request_stands(reversal)) if reversal.hold else judged[job]
        steps = [(name, source, where) for name, source in reversal.sources]
        if hold := reversal.former_hold:  # the reason goes last, as it bears the mark
            steps.append(("HoldReasonSubCode", f"{hold.subcode:d}", ours))
            steps.append(("HoldReasonCode", f"{hold.code:d}", ours))
            steps.append(("HoldReason", hold.reason, ours))
        for number, (name, source, condition) in enumerate(steps):
            edits[number, name, source][job] = condition
    for (_, name, source), jobs in sorted(edits.items()):
        queue.edit(to_change(jobs), name, source)


def _is_held_by(mark: str, ad: ClassAd) -> bool:
    return integer(ad, "JobStatus") == HELD and (text(ad, "HoldReason") or "").startswith(mark)


def _is_back(call: Call, reversal: Reversal, ad: ClassAd) -> bool:
    if reversal.request and integer(ad, reversal.request[0]) == reversal.request[1]:
        return False
    if reversal.former_hold:
        rewritten = integer(ad, "JobStatus") == HELD and not _is_held_by(_holder(call, reversal), ad)
        return rewritten and text(ad, _UNDONE_BY) == call.token
    if reversal.hold or reversal.release:
        return any((text(ad, name) or "").startswith(call.mark) for name in _REASONS)
    return text(ad, _UNDONE_BY) == call.token

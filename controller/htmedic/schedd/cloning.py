"""Replaces a held job with a clone exactly once, whoever else is trying and wherever a caller dies.

A clone is submitted on hold and inert, so that not even a release starts it. It is marked with its original, compared with
it, and only then marked ready. Which clone may run is settled by a fact in the queue, so any controller can finish what
another began: the original is pinned in the queue and then removed. The removal's reason names the one clone that may run,
and the first removal's reason stands. If someone else removed or released the original, no clone runs.

`returning` does the same for jobs that have left the queue.
"""

from collections import defaultdict

from htmedic.policy.decisions import Outcome, Result
from htmedic.pool.ads import HELD
from htmedic.pool.inspections import DISK, EXECUTE_DURATION, JOB_DURATION, MEMORY
from htmedic.schedd.ads import INERT, RESUBMIT_OF
from htmedic.schedd.calls import Call, Judged
from htmedic.schedd.clone_ad import STASHES, corrections, inherited
from htmedic.schedd.clone_marks import (
    AS_SUBMITTED,
    CLONE_FACTS,
    NO_CLONE,
    NOT_UTF8,
    ORIGINAL_FACTS,
    PIN,
    PINNED,
    READY,
    SPARE,
    TOKEN,
    WAITING,
    belongs_to,
    is_ready,
    is_spare,
    is_waiting,
    judged_by,
    name_of,
    named_winner,
    objection_to,
    replaces_a_held_job,
    to_submit,
    user_of,
    wanted_of,
)
from htmedic.schedd.constraints import these_jobs, these_jobs_if
from htmedic.schedd.ladders import ON_EVICT, turning_off
from htmedic.schedd.queue import ClassAd, Queue, ScheddError, Verb
from htmedic.schedd.reading import find_ads, old_syntax
from htmedic.schedd.returning import finish_returns
from htmedic.schedd.values import integer, text

_RAISED = (MEMORY, DISK, JOB_DURATION, EXECUTE_DURATION)
_ABANDONED_S = 900


def resubmit(queue: Queue, call: Call, act: bool) -> Result:
    job, failure = call.job, None
    if act:
        try:
            _make_clone(queue, call)
        except ScheddError as error:
            failure = str(error)  # the submit may have committed all the same
        except UnicodeError:
            failure = NOT_UTF8
    mine = [clone for clone in _clones(queue, job, call.user) if text(clone, TOKEN) == call.token]
    for clone in mine:
        if is_waiting(clone) and not is_ready(clone):
            _discard(queue, clone)
    winner = _finish(queue, job, call.user)
    if winner is None:  # with no history, the original's removal leaves no trace once it is unpinned
        winner = next((ad["ClusterId"] for ad in mine if not is_waiting(ad) and is_ready(ad)), None)
    if winner is None:
        if queue.query(_still(job), ["ClusterId"]):
            return Result(call.entry, Outcome.FAILED, failure or NO_CLONE)
        return Result(call.entry, Outcome.SUPERSEDED, "someone removed, released or held it first")
    queued, gone = find_ads(queue, [(winner, 0)], CLONE_FACTS)
    if any(is_waiting(ad) for ad in queued):
        return Result(call.entry, Outcome.UNKNOWN, f"the clone {winner}.0 could not be released")
    if any(text(ad, TOKEN) != call.token for ad in (*queued, *gone)):
        return Result(call.entry, Outcome.SUPERSEDED, f"it had already been resubmitted as {winner}.0", winner)
    return Result(call.entry, Outcome.DONE, f"resubmitted as {winner}.0", winner)


def finish_resubmits(queue: Queue) -> None:
    """For clones whose submit committed late, or whose controller is gone, and for originals that are still pinned."""
    unready = f"{WAITING} && {TOKEN} =!= undefined && {READY} =!= true && time() - QDate > {_ABANDONED_S}"
    originals, waiting = set(), queue.query(f"{WAITING} && {RESUBMIT_OF} =!= undefined", CLONE_FACTS)
    returning: dict[str, list[Judged]] = defaultdict(list)
    if waiting:
        queue.act(Verb.REMOVE, f"ProcId >= 0 && {unready}", SPARE)
    for clone in waiting:
        if (judged := judged_by(clone)) and judged.status == HELD:
            originals.add((judged, user_of(clone)))
        elif judged:
            returning[user_of(clone)].append(judged)
    for user, jobs in returning.items():
        finish_returns(queue, jobs, user)
    for ad in queue.query(PIN, ORIGINAL_FACTS):
        pinned = Judged(ad["ClusterId"], ad["ProcId"], integer(ad, "QDate") or 0, HELD, None, None, None)
        originals.add((pinned, user_of(ad)))
    for original, user in originals:
        _finish(queue, original, user)


def _still(job: Judged) -> str:
    return these_jobs_if({job.local_id: job.condition()})


def _clones(queue: Queue, job: Judged, user: str) -> list[ClassAd]:
    """Oldest first."""
    marked = queue.query(f'{RESUBMIT_OF} =?= "{name_of(job)}"', CLONE_FACTS)
    clones = (ad for ad in marked if belongs_to(user, ad) and replaces_a_held_job(ad) and not is_spare(ad))
    return sorted(clones, key=lambda clone: clone["ClusterId"])


def _make_clone(queue: Queue, call: Call) -> None:
    job = call.job
    original = next(iter(queue.query(_still(job))), None)
    if original is None:
        return
    wanted = wanted_of(original, call.change)
    leave_in_queue = inherited(original).get("LeaveJobInQueue", "false")
    if not PINNED.search(leave_in_queue):
        pin = PIN if leave_in_queue == "false" else f"({PIN}) || ({leave_in_queue})"
        if not queue.edit(_still(job), "LeaveJobInQueue", pin):
            return
    usable = [ad for ad in _clones(queue, job, call.user) if text(ad, TOKEN) == call.token and is_waiting(ad)]
    if not (usable and is_ready(usable[0])):
        cluster = usable[0]["ClusterId"] if usable else queue.submit_held(to_submit(call, wanted))
        _complete(queue, cluster, wanted, user_of(original))


def _complete(queue: Queue, cluster: int, wanted: dict[str, str], user: str) -> None:
    unready = f"{these_jobs([(cluster, 0)])} && {WAITING} && {READY} =!= true"
    for ad in queue.query(unready):
        for name, source in corrections(wanted, ad).items() if belongs_to(user, ad) else ():
            queue.edit(unready, name, source)
    for ad in queue.query(unready):
        if objection := objection_to(ad, wanted, user):
            _discard(queue, ad)
            raise ScheddError(objection)
    queue.edit(unready, READY, "true")


def _discard(queue: Queue, clone: ClassAd, even_if_ready: bool = False) -> None:
    waiting = f"{these_jobs([(clone['ClusterId'], 0)])} && {WAITING}"
    spare = waiting if even_if_ready else f"{waiting} && {READY} =!= true"
    queue.act(Verb.REMOVE, spare, SPARE)


def _finish(queue: Queue, job: Judged, user: str) -> int | None:
    """Release the one clone that may run and remove the others. Returns its cluster."""
    clones = _clones(queue, job, user)
    original = _original(queue, job)
    if original is not None and not belongs_to(user, original):
        return None  # anyone can mark a job of their own as a clone of someone else's
    waiting = [clone for clone in clones if is_waiting(clone)]
    ready = [clone for clone in waiting if is_ready(clone)]
    for clone in ready if original is not None else ():
        if judged := judged_by(clone):
            reason = f"htmedic {clone['ClusterId']:d}.0 takes its place"
            queue.act(Verb.REMOVE, f'{_still(judged)} && unparse(LeaveJobInQueue) =!= "false"', reason)
    winner = named_winner(_original(queue, job) if ready else original)
    for clone in waiting:
        judged = judged_by(clone)
        if clone["ClusterId"] == winner:
            _start(queue, clone["ClusterId"], job)
        elif judged:
            # Looked at again after the original has been read: by now another caller may have named this clone.
            possible = winner is None and queue.query(_still(judged), ["ClusterId"])
            if not possible and named_winner(_original(queue, job)) != clone["ClusterId"]:
                _discard(queue, clone, even_if_ready=True)
    if winner is not None and not queue.query(f"{these_jobs([(winner, 0)])} && {WAITING}", ["ClusterId"]):
        queue.edit(f"{these_jobs([job.local_id])} && {PIN}", "LeaveJobInQueue", "false")
    return winner


def _start(queue: Queue, cluster: int, job: Judged) -> None:
    """Its mark goes last, so that whoever finds it still marked does all this again. A person's hold on it stays."""
    waiting = f"{these_jobs([(cluster, 0)])} && {WAITING}"
    for clone in queue.query(waiting):
        sources = old_syntax(clone)
        edits = {"Requirements": "true"} | {name: sources[stash] for name, stash in STASHES.items() if stash in sources}
        # The owner may have edited the original between its cloning and its removal, which a crash can set hours apart.
        for original in queue.query(f"{these_jobs([job.local_id])} && QDate == {job.submitted:d} && {PIN}"):
            for name, source in corrections(inherited(original) | _ladders_passed(original, clone), clone).items():
                raised = name in _RAISED and (integer(clone, name) or 0) >= (integer(original, name) or 0)
                if name != "LeaveJobInQueue" and not raised:
                    edits[name] = source
        requirements = edits.pop("Requirements")
        for name, source in edits.items():
            queue.edit(waiting, name, source)
        if not queue.edit(waiting, "Requirements", requirements):
            return
    queue.act(Verb.RELEASE, f"{waiting} && {AS_SUBMITTED}", "htmedic: resubmitted")
    queue.edit(f"{waiting} && !({AS_SUBMITTED})", INERT, "false")


def _ladders_passed(original: ClassAd, clone: ClassAd) -> dict[str, str]:
    """The edit that keeps a ladder off, where the clone was raised."""
    for request in (MEMORY, DISK):
        raised = (integer(clone, request) or 0) > (integer(original, request) or 0)
        if raised and (transforms := turning_off(original, request)):
            return {ON_EVICT: transforms}
    return {}


def _original(queue: Queue, job: Judged) -> ClassAd | None:
    queued, gone = find_ads(queue, [job.local_id], ORIGINAL_FACTS)
    return next((ad for ad in (*queued, *gone) if integer(ad, "QDate") == job.submitted), None)

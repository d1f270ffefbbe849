"""Resubmits a job exactly once, whoever else is trying and wherever a caller dies.

A clone is submitted on hold and inert, so that not even a release starts it. It is marked with its original, compared with
it, and only then marked ready. Which clone may run is settled by a fact in the queue, so any controller can finish what
another began:

- A held original is pinned in the queue and then removed. The removal's reason names the one clone that may run, and the
  first removal's reason stands. If someone else removed or released the original, no clone runs.
- For an original that has left the queue, the clone with the lowest id runs. A schedd takes one submit at a time, so a
  lower id cannot appear later.
"""

import re
from contextlib import suppress

import classad2

from htmedic.policy.decisions import Outcome, Result
from htmedic.pool.ads import COMPLETED, HELD, REMOVED
from htmedic.pool.inspections import DISK, EXECUTE_DURATION, JOB_DURATION, MEMORY
from htmedic.schedd.ads import RESUBMIT_OF, UNREADABLE
from htmedic.schedd.calls import NOTE, Call, Judged
from htmedic.schedd.clone_ad import STASHES, corrections, disarmed, inherited, safe_for_submit
from htmedic.schedd.constraints import these_jobs, these_jobs_if
from htmedic.schedd.ladders import ON_EVICT, turning_off
from htmedic.schedd.queue import ClassAd, Queue, ScheddError, Verb
from htmedic.schedd.reading import find_ads, old_syntax
from htmedic.schedd.values import integer, text, value

_JUDGED, _TOKEN, _READY, _INERT = "HTMedicJudged", "HTMedicToken", "HTMedicReady", "HTMedicInert"
_WAITING = f"{_INERT} =?= true && JobStatus != {REMOVED} && JobStatus != {COMPLETED}"
_PIN = f'JobStatus == {REMOVED} && substr(RemoveReason,0,8) =?= "htmedic "'
_PINNED = re.compile(r'substr\(RemoveReason, ?0, ?8\) (=\?=|is) "htmedic "')
_WINNER = re.compile(r"htmedic (\d+)\.0 ")
_ORIGINAL = re.compile(r"(\d{1,9})\.(\d{1,9})#(\d{1,12})")
_ORIGINAL_FACTS = ("ClusterId", "ProcId", "QDate", "JobStatus", "RemoveReason", "Owner", "User")
_CLONE_FACTS = (*_ORIGINAL_FACTS, RESUBMIT_OF, _JUDGED, _TOKEN, _READY, _INERT)
_SPARE = "htmedic: a spare clone, which never ran"
_RAISED = (MEMORY, DISK, JOB_DURATION, EXECUTE_DURATION)
_ABANDONED_S = 900
_MOST_CLONES = 100


def resubmit(queue: Queue, call: Call, act: bool) -> Result:
    job, failure = call.job, None
    if act:
        try:
            _make_clone(queue, call)
        except ScheddError as error:
            failure = str(error)  # the submit may have committed all the same
        except UnicodeError:
            failure = (
                "the bindings cannot copy text that is not UTF-8; release it if it is held, or else submit it anew"
            )
    mine = [clone for clone in _clones(queue, job, call.user) if text(clone, _TOKEN) == call.token]
    for clone in mine:
        if _is_waiting(clone) and value(clone, _READY) is not True:
            _discard(queue, clone)
    winner = _finish(queue, job, call.user)
    if winner is None:  # with no history, the original's removal leaves no trace once it is unpinned
        winner = next((ad["ClusterId"] for ad in mine if not _is_waiting(ad) and value(ad, _READY) is True), None)
    if winner is None:
        if job.status != HELD or queue.query(_still(job), ["ClusterId"]):
            return Result(call.entry, Outcome.FAILED, failure or "no clone could be made; the job is as it was")
        return Result(call.entry, Outcome.SUPERSEDED, "someone removed, released or held it first")
    queued, gone = find_ads(queue, [(winner, 0)], _CLONE_FACTS)
    if any(_is_waiting(ad) for ad in queued):
        return Result(call.entry, Outcome.UNKNOWN, f"the clone {winner}.0 could not be released")
    if any(text(ad, _TOKEN) != call.token for ad in (*queued, *gone)):
        return Result(call.entry, Outcome.SUPERSEDED, f"it had already been resubmitted as {winner}.0", winner)
    return Result(call.entry, Outcome.DONE, f"resubmitted as {winner}.0", winner)


def finish_resubmits(queue: Queue) -> None:
    """For clones whose submit committed late, or whose controller is gone, and for originals that are still pinned."""
    unready = f"{_WAITING} && {_TOKEN} =!= undefined && {_READY} =!= true && time() - QDate > {_ABANDONED_S}"
    originals, waiting = set(), queue.query(f"{_WAITING} && {RESUBMIT_OF} =!= undefined", _CLONE_FACTS)
    if waiting:
        queue.act(Verb.REMOVE, f"ProcId == 0 && {unready}", _SPARE)
    for clone in waiting:
        if judged := _judged_by(clone):
            originals.add((judged, _user_of(clone)))
    for ad in queue.query(_PIN, _ORIGINAL_FACTS):
        pinned = Judged(ad["ClusterId"], ad["ProcId"], integer(ad, "QDate") or 0, HELD, None, None, None)
        originals.add((pinned, _user_of(ad)))
    for original, user in originals:
        _finish(queue, original, user)


def _user_of(ad: ClassAd) -> str:
    return text(ad, "User") or text(ad, "Owner") or ""


def _belongs_to(user: str, ad: ClassAd) -> bool:
    return user in (_user_of(ad), text(ad, "Owner"))


def _name(job: Judged) -> str:
    return f'"{job.cluster:d}.{job.proc:d}#{job.submitted:d}"'


def _still(job: Judged) -> str:
    return these_jobs_if({job.local_id: job.condition()})


def _judged_by(clone: ClassAd) -> Judged | None:
    original = _ORIGINAL.fullmatch(text(clone, RESUBMIT_OF) or "")
    with suppress(ValueError, TypeError):
        state = [None if word == "None" else int(word) for word in (text(clone, _JUDGED) or "").split()]
        if original and state and state[0] is not None:
            return Judged(*map(int, original.groups()), *state)
    return None


def _is_waiting(clone: ClassAd) -> bool:
    return value(clone, _INERT) is True and integer(clone, "JobStatus") not in (REMOVED, COMPLETED)


def _clones(queue: Queue, job: Judged, user: str) -> list[ClassAd]:
    """Oldest first. History matters only for an original that has left the queue, where it picks the winner."""
    marked = f"{RESUBMIT_OF} =?= {_name(job)}"
    clones = {ad["ClusterId"]: ad for ad in queue.query(marked, _CLONE_FACTS)}
    if job.status != HELD:
        clones = {ad["ClusterId"]: ad for ad in queue.history(marked, _CLONE_FACTS, _MOST_CLONES)} | clones
    return [
        clone
        for _, clone in sorted(clones.items())
        if _belongs_to(user, clone) and not (text(clone, "RemoveReason") or "").startswith(_SPARE)
    ]


def _make_clone(queue: Queue, call: Call) -> None:
    job = call.job
    if job.status == HELD:
        originals = queue.query(_still(job))
        if not originals:
            return
        original = originals[0]
    else:
        original = classad2.ClassAd(call.ad_text)
    if UNREADABLE in original:
        raise ScheddError(
            "its ad cannot be read in full, so it cannot be copied; release it if it is held, or else submit it anew"
        )
    wanted, user = disarmed(inherited(original)), _user_of(original)
    if change := call.change:
        raised_to = max(change.after, integer(original, change.attribute) or 0)
        changed = {change.attribute: f"{raised_to:d}"}
        if transforms := turning_off(original, change.attribute):
            changed[ON_EVICT] = transforms
        wanted = {name: each for name, each in wanted.items() if name.lower() not in map(str.lower, changed)} | changed
    leave_in_queue = wanted.get("LeaveJobInQueue", "false")
    if _PINNED.search(leave_in_queue) and "||" not in leave_in_queue:
        wanted["LeaveJobInQueue"] = "false"
    if job.status == HELD and not _PINNED.search(leave_in_queue):
        pin = _PIN if leave_in_queue == "false" else f"({_PIN}) || ({leave_in_queue})"
        if not queue.edit(_still(job), "LeaveJobInQueue", pin):
            return

    clones = _clones(queue, job, call.user)
    if job.status == HELD:
        usable = [clone for clone in clones if text(clone, _TOKEN) == call.token and _is_waiting(clone)]
    else:
        usable = [clone for clone in clones if _is_waiting(clone) or value(clone, _READY) is True]
    if usable and value(usable[0], _READY) is True:
        return
    if usable:
        cluster = usable[0]["ClusterId"]
    else:
        marks = {RESUBMIT_OF: _name(job), _JUDGED: '"' + " ".join(map(str, job[3:])) + '"', _TOKEN: f'"{call.token}"'}
        plain = {name: source for name, source in wanted.items() if safe_for_submit(source)}
        cluster = queue.submit_held(plain | marks | {NOTE: call.quoted_note, _INERT: "true"})
    _complete(queue, cluster, wanted, user)
    if job.status != HELD:  # a racing caller's clone may be the older one, and its caller dead
        for clone in _clones(queue, job, call.user):
            if clone["ClusterId"] < cluster and _is_waiting(clone):
                _complete(queue, clone["ClusterId"], wanted, user)


def _complete(queue: Queue, cluster: int, wanted: dict[str, str], user: str) -> None:
    unready = f"{these_jobs([(cluster, 0)])} && {_WAITING} && {_READY} =!= true"
    for ad in queue.query(unready):
        if not _belongs_to(user, ad):
            _discard(queue, ad)
            raise ScheddError(f"the clone would belong to {_user_of(ad)} and not to {user}, so it was not started")
        for name, source in corrections(wanted, ad).items():
            queue.edit(unready, name, source)
    for ad in queue.query(unready):
        if wrong := sorted(corrections(wanted, ad).keys() & wanted.keys()):
            shown = ", ".join(f"{name} is {old_syntax(ad).get(name, 'missing')[:60]}" for name in wrong[:3])
            raise ScheddError(f"the clone would differ from its original ({shown}), so it was not started")
    queue.edit(unready, _READY, "true")


def _discard(queue: Queue, clone: ClassAd, even_if_ready: bool = False) -> None:
    waiting = f"{these_jobs([(clone['ClusterId'], 0)])} && {_WAITING}"
    spare = waiting if even_if_ready else f"{waiting} && {_READY} =!= true"
    queue.act(Verb.REMOVE, spare, _SPARE)


def _finish(queue: Queue, job: Judged, user: str) -> int | None:
    """Release the one clone that may run and remove the others. Returns its cluster."""
    clones = _clones(queue, job, user)
    original = _original(queue, job)
    if original is not None and not _belongs_to(user, original):
        return None  # anyone can mark a job of their own as a clone of someone else's
    waiting = [clone for clone in clones if _is_waiting(clone)]
    ready = [clone for clone in waiting if value(clone, _READY) is True]
    if job.status == HELD:
        for clone in ready if original is not None else ():
            if (judged := _judged_by(clone)) and judged.status == HELD:
                reason = f"htmedic {clone['ClusterId']:d}.0 takes its place"
                queue.act(Verb.REMOVE, f'{_still(judged)} && unparse(LeaveJobInQueue) =!= "false"', reason)
        original = _original(queue, job) if ready else original
        winner = _named_winner(original)
    else:
        winner = _named_winner(original)
        contenders = [clone for clone in clones if _is_waiting(clone) or value(clone, _READY) is True]
        if winner is None and contenders:
            if value(contenders[0], _READY) is not True:
                return None
            winner = contenders[0]["ClusterId"]
    for clone in waiting:
        judged = _judged_by(clone)
        if clone["ClusterId"] == winner:
            _start(queue, clone["ClusterId"], job)
        elif judged and (judged.status == HELD) == (job.status == HELD):
            # Looked at again after the original has been read: by now another caller may have named this clone.
            possible = winner is None and queue.query(_still(judged), ["ClusterId"])
            if not possible and _named_winner(_original(queue, job)) != clone["ClusterId"]:
                _discard(queue, clone, even_if_ready=True)
    if winner is not None and not queue.query(f"{these_jobs([(winner, 0)])} && {_WAITING}", ["ClusterId"]):
        queue.edit(f"{these_jobs([job.local_id])} && {_PIN}", "LeaveJobInQueue", "false")
    return winner


def _start(queue: Queue, cluster: int, job: Judged) -> None:
    """Its mark goes last, so that whoever finds it still marked does all this again. A person's hold on it stays."""
    waiting = f"{these_jobs([(cluster, 0)])} && {_WAITING}"
    for clone in queue.query(waiting):
        sources = old_syntax(clone)
        edits = {"Requirements": "true"} | {name: sources[stash] for name, stash in STASHES.items() if stash in sources}
        # The owner may have edited the original between its cloning and its removal, which a crash can set hours apart.
        for original in queue.query(f"{these_jobs([job.local_id])} && QDate == {job.submitted:d} && {_PIN}"):
            for name, source in corrections(inherited(original) | _ladders_passed(original, clone), clone).items():
                raised = name in _RAISED and (integer(clone, name) or 0) >= (integer(original, name) or 0)
                if name != "LeaveJobInQueue" and not raised:
                    edits[name] = source
        requirements = edits.pop("Requirements")
        for name, source in edits.items():
            queue.edit(waiting, name, source)
        if not queue.edit(waiting, "Requirements", requirements):
            return
    as_submitted = f"JobStatus == {HELD} && HoldReasonCode =?= 15"
    queue.act(Verb.RELEASE, f"{waiting} && {as_submitted}", "htmedic: resubmitted")
    queue.edit(f"{waiting} && !({as_submitted})", _INERT, "false")


def _ladders_passed(original: ClassAd, clone: ClassAd) -> dict[str, str]:
    """The edit that keeps a ladder off, where the clone was raised."""
    for request in (MEMORY, DISK):
        raised = (integer(clone, request) or 0) > (integer(original, request) or 0)
        if raised and (transforms := turning_off(original, request)):
            return {ON_EVICT: transforms}
    return {}


def _original(queue: Queue, job: Judged) -> ClassAd | None:
    queued, gone = find_ads(queue, [job.local_id], _ORIGINAL_FACTS)
    return next((ad for ad in (*queued, *gone) if integer(ad, "QDate") == job.submitted), None)


def _named_winner(original: ClassAd | None) -> int | None:
    if original is None or integer(original, "JobStatus") != REMOVED:
        return None
    match = _WINNER.match(text(original, "RemoveReason") or "")
    return int(match[1]) if match else None

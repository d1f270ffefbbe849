"""Brings back jobs that have left the queue: each exactly once, and those of one cluster as one cluster.

The clones are submitted held and inert, each marked with its original. They are compared with their originals, and only
then marked ready. Of an original's clones, the one with the lowest id runs. A schedd takes one submit at a time, so a
lower id cannot appear later, and whoever reads the queue picks the same. Every step can be made again by any caller.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cache, partial
from typing import NamedTuple

import classad2

from htmedic.policy.decisions import Outcome, Result
from htmedic.policy.reversals import STAYS_HELD
from htmedic.pool.ads import COMPLETED
from htmedic.pool.jobs import LocalId
from htmedic.schedd import clone_marks as marks
from htmedic.schedd.ads import INERT, RESUBMIT_OF, local_id
from htmedic.schedd.calls import Call, Judged
from htmedic.schedd.clone_ad import STASHES, corrections
from htmedic.schedd.clone_marks import AS_SUBMITTED, READY, SPARE, TOKEN, WAITING, is_ready, is_waiting, name_of
from htmedic.schedd.constraints import these_jobs, to_change
from htmedic.schedd.former_holds import persons_hold
from htmedic.schedd.queue import ClassAd, Queue, ScheddError, Verb
from htmedic.schedd.reading import old_syntax
from htmedic.schedd.values import integer, text, value

_KEPT_HOLD = "HTMedicKeptHold"  # the code of the hold that it stays on. Until it is started, its own code is 15
_FACTS = (*marks.CLONE_FACTS, _KEPT_HOLD, *STASHES.values())
_UNREADY = f"{WAITING} && {READY} =!= true"
_AT_ONCE = 500  # clones that are made ready together, so that a call which runs out of time has got further
_ALL_OF_HISTORY = 10_000_000

_Contenders = dict[str, list[ClassAd]]  # by the original's name, the one that may run first


class _Copy(NamedTuple):
    wanted: dict[str, str]
    hold: dict[str, str]  # the attributes of the hold that it stays on


def bring_back(queue: Queue, calls: Sequence[Call], act: bool) -> list[Result]:
    """The calls have one token, and their jobs one user. History is read twice, however many their former clusters."""
    jobs, user, token = [call.job for call in calls], calls[0].user, calls[0].token
    failures: dict[str, str] = {}
    if act:
        try:
            _make_clones(queue, calls, failures)
        except ScheddError as error:  # the submit may have committed all the same
            failures = {name_of(job): str(error) for job in jobs} | failures
    mine = f'{_clones_of(jobs)} && {TOKEN} =?= "{token}" && {_UNREADY}'
    if unready := queue.query(mine, ["ClusterId", "ProcId"]):
        queue.act(Verb.REMOVE, _among(unready, _UNREADY), SPARE)
    winners = finish_returns(queue, jobs, user)
    stuck = set(map(local_id, queue.query(f"{_clones_of(jobs)} && {WAITING}", ["ClusterId", "ProcId"])))

    def result(call: Call) -> Result:
        if (winner := winners.get(name_of(call.job))) is None:
            return Result(call.entry, Outcome.FAILED, failures.get(name_of(call.job), marks.NO_CLONE))
        copy = local_id(winner)
        shown = "{}.{}".format(*copy)
        if copy in stuck:
            return Result(call.entry, Outcome.UNKNOWN, f"the clone {shown} could not be released")
        if text(winner, TOKEN) != token:
            return Result(call.entry, Outcome.SUPERSEDED, f"it had already been resubmitted as {shown}", *copy)
        held = STAYS_HELD if integer(winner, _KEPT_HOLD) is not None else ""
        return Result(call.entry, Outcome.DONE, f"resubmitted as {shown}{held}", *copy)

    return list(map(result, calls))


def finish_returns(queue: Queue, jobs: Sequence[Judged], user: str) -> dict[str, ClassAd]:
    """Starts the one clone of each job that may run, and removes the others. Returns those, by the originals' names."""
    contenders = _contenders(queue, jobs, user, partial(_former_clones, queue, jobs))
    settled = {name: clones for name, clones in contenders.items() if is_ready(clones[0])}
    if spares := [clone for clones in settled.values() for clone in clones[1:] if is_waiting(clone)]:
        queue.act(Verb.REMOVE, _among(spares, WAITING), SPARE)
    winners = {name: clones[0] for name, clones in settled.items()}
    _start(queue, [clone for clone in winners.values() if is_waiting(clone) and not marks.replaces_a_held_job(clone)])
    return winners


def _clones_of(jobs: Sequence[Judged]) -> str:
    """A constraint that also meets the clones of their clusters' other jobs."""
    if len(jobs) == 1:
        return f'{RESUBMIT_OF} =?= "{name_of(jobs[0])}" && ProcId >= 0'
    return f'stringListMember(split({RESUBMIT_OF} ?: "-", ".")[0], "{_clusters(jobs)}") =?= true && ProcId >= 0'


def _clusters(jobs: Sequence[Judged]) -> str:
    return ",".join(f"{cluster:d}" for cluster in sorted({job.cluster for job in jobs}))


def _former_clones(queue: Queue, jobs: Sequence[Judged]) -> list[ClassAd]:
    return queue.history(_clones_of(jobs), _FACTS, _ALL_OF_HISTORY)


def _among(clones: Iterable[ClassAd], condition: str) -> str:
    return f"{to_change(dict.fromkeys(map(local_id, clones), ()))} && {condition}"


def _contenders(queue: Queue, jobs: Sequence[Judged], user: str, former: Callable[[], list[ClassAd]]) -> _Contenders:
    """Pins are read before the queue, and that before history, so that a clone which is just moving on is not missed."""
    pinned = queue.query(f"{marks.PIN} && member(ClusterId, {{{_clusters(jobs)}}})", marks.ORIGINAL_FACTS)
    named = {(marks.named_winner(original), 0) for original in pinned}
    queued = queue.query(_clones_of(jobs), _FACTS)
    clones = {local_id(ad): ad for ad in (*former(), *queued)}
    names, found = set(map(name_of, jobs)), defaultdict[str, list[ClassAd]](list)
    for key, clone in sorted(clones.items()):
        name = text(clone, RESUBMIT_OF) or ""
        # Anyone can mark a job of their own as a clone of someone else's.
        if name not in names or not marks.belongs_to(user, clone) or marks.is_spare(clone):
            continue
        if not marks.replaces_a_held_job(clone):
            if is_waiting(clone) or is_ready(clone):
                found[name].append(clone)
        elif key in named or value(clone, INERT) is False or integer(clone, "JobStatus") == COMPLETED:
            found[name].insert(0, clone)  # it took the original's place before that left
    return dict(found)


def _copy_for(call: Call) -> _Copy:
    original = classad2.ClassAd(call.ad_text)
    wanted = marks.wanted_of(original, call.change)
    hold = call.reversal.former_hold if call.reversal else persons_hold(original)
    if hold is None:
        return _Copy(wanted, {})
    return _Copy(
        wanted, {"HoldReason": hold.reason, "HoldReasonSubCode": f"{hold.subcode:d}", _KEPT_HOLD: f"{hold.code:d}"}
    )


def _make_clones(queue: Queue, calls: Sequence[Call], failures: dict[str, str]) -> None:
    """A job that cannot be copied gets its reason in `failures`, and costs the others nothing."""
    by_name, jobs, user = {name_of(call.job): call for call in calls}, [call.job for call in calls], calls[0].user

    @cache
    def copy_of(name: str) -> _Copy | None:
        try:
            return _copy_for(by_name[name])
        except (ScheddError, UnicodeError) as error:
            failures[name] = str(error) if isinstance(error, ScheddError) else marks.NOT_UTF8
            return None

    # A clone that ends after this one reading is missed here. `finish_returns` reads anew before it starts any.
    former = cache(partial(_former_clones, queue, jobs))
    contenders = _contenders(queue, jobs, user, former)
    missing: dict[int, dict[str, _Copy]] = defaultdict(dict)  # by former cluster
    for name, call in by_name.items():
        if name not in contenders and (copy := copy_of(name)):
            missing[call.job.cluster][name] = copy
    submitted: dict[int, Set[str]] = {}
    for of_one in missing.values():
        try:
            each = [marks.to_submit(by_name[name], copy.wanted | copy.hold) for name, copy in of_one.items()]
            submitted[queue.submit_held(*each)] = of_one.keys()
        except ScheddError as error:  # it may have committed all the same
            failures |= dict.fromkeys(of_one, str(error))
    contenders = _contenders(queue, jobs, user, former) if submitted else contenders
    for cluster, originals in submitted.items():
        if lost := originals - contenders.keys():
            for stray in queue.query(f"ClusterId == {cluster:d} && ProcId == 0", ["Owner", "User"]):
                failures |= dict.fromkeys(lost, marks.objection_to(stray, {}, user) or marks.NO_CLONE)
    # A racing caller's clone may be the older one, and its caller dead.
    firsts = ((name, clones[0]) for name, clones in contenders.items() if not is_ready(clones[0]))
    unready = [(local_id(clone), name) for name, clone in firsts]
    for start in range(0, len(unready), _AT_ONCE):
        names = dict(unready[start : start + _AT_ONCE])
        copies = {key: copy for key, name in names.items() if (copy := copy_of(name))}
        failures |= {names[key]: why for key, why in _complete(queue, copies, user).items()}


def _complete(queue: Queue, copies: dict[LocalId, _Copy], user: str) -> dict[LocalId, str]:
    """Marks ready the clones that have been made like their originals. Returns what is wrong with the others."""
    unready = f"{these_jobs(copies)} && {_UNREADY}"
    edits: dict[tuple[str, str], list[ClassAd]] = defaultdict(list)
    clones = queue.query(unready)
    for clone in clones:
        copy = copies[local_id(clone)]
        sources = old_syntax(clone) if copy.hold else {}
        of_its_hold = {name: source for name, source in copy.hold.items() if sources.get(name) != source}
        for edit in (corrections(copy.wanted, clone) | of_its_hold).items():
            edits[edit].append(clone)
    for (name, source), alike in edits.items():
        queue.edit(_among(alike, _UNREADY), name, source)
    clones = queue.query(unready) if edits else clones
    wrong = {local_id(ad): why for ad in clones if (why := marks.objection_to(ad, copies[local_id(ad)].wanted, user))}
    if right := [clone for clone in clones if local_id(clone) not in wrong]:
        queue.edit(_among(right, _UNREADY), READY, "true")
    return wrong


def _start(queue: Queue, clones: Sequence[ClassAd]) -> None:
    """The mark goes last, so that whoever finds one still marked does all this again. A person's new hold on it stays."""
    if not clones:
        return
    edits: dict[tuple[int, str, str, str], list[ClassAd]] = defaultdict(list)
    for clone in clones:
        sources = old_syntax(clone)
        edits[0, "Requirements", sources.get(STASHES["Requirements"], "true"), WAITING].append(clone)
        # A rule may act on this hold at once, and the job's own release expression must not meet code 15.
        if (code := integer(clone, _KEPT_HOLD)) is not None:
            edits[1, "HoldReasonCode", f"{code:d}", f"{WAITING} && {AS_SUBMITTED}"].append(clone)
        if release := sources.get(STASHES["PeriodicRelease"]):
            edits[2, "PeriodicRelease", release, WAITING].append(clone)
    for (_, name, source, condition), alike in sorted(edits.items(), key=lambda edit: edit[0]):
        if not queue.edit(_among(alike, condition), name, source) and name == "Requirements":
            return
    to_release = f"{AS_SUBMITTED} && {_KEPT_HOLD} =?= undefined"
    queue.act(Verb.RELEASE, _among(clones, f"{WAITING} && {to_release}"), "htmedic: resubmitted")
    queue.edit(_among(clones, f"{WAITING} && !({to_release})"), INERT, "false")

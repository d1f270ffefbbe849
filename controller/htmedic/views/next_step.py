"""What a job's owner should change, after a hold, a kill or a repair."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from htmedic.diagnosis.evictions import Eviction
from htmedic.diagnosis.holds import stated_duration_s, stated_limit_mb
from htmedic.diagnosis.kills import Verdict
from htmedic.policy.decisions import Decision, Outcome
from htmedic.policy.sizing import after_a_kill
from htmedic.pool.holds import Cause
from htmedic.pool.inspections import DISK, EXECUTE_DURATION, JOB_DURATION, MAX_RETRIES, MEMORY
from htmedic.pool.jobs import State
from htmedic.views.answers.advice import Advice
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.dealings import Dealings
from htmedic.views.wording.requests import submit_line

_OUTGREW = (Verdict.OWN_LIMIT, Verdict.UNKNOWN)
_REMEDIES: dict[str | None, str] = {
    Verdict.VICTIM: "Release it as it is; its request was not the cause.",
    Verdict.INNER_LIMIT: "Raise the memory limit that the job sets for its own container or cgroup, and release it.",
    Verdict.LEAK: "Find the leak. If it does need more, raise request_memory and release it.",
}
_NEVER_HELD = "Raise its RequestMemory with condor_qedit. HTCondor does not hold it, so it is killed each time."
_MORE_WOULD_NOT_HELP = ("no_larger_slot", "beyond_slots", "self_managed", "leak", "inner_limit")
_DURATIONS: dict[int | None, str] = {46: JOB_DURATION, 47: EXECUTE_DURATION}


class NextStep(NamedTuple):
    remedy: str | None
    requests: Mapping[str, int] = {}  # by attribute, in its own unit
    guess: bool = False

    @property
    def lines(self) -> list[str]:
        return [submit_line(*request) for request in self.requests.items()]


class Outgrown(NamedTuple):
    attribute: str
    limit: int


def next_step(job: JobDetail, dealings: Dealings, advice: Advice) -> NextStep:
    latest, remedy = dealings.latest, job.hold.remedy if job.hold else None
    if dealings.reason_code == "unreadable":
        return NextStep("Mend its ad with condor_qedit, or remove it and submit it again.")
    if job.hold and not (latest and latest.decision.change):
        if (verdict := hold_verdict(job)) in _REMEDIES:
            return NextStep(_REMEDIES[verdict])
        if job.cause != Cause.MEMORY or advice.request_memory_mb is None or _is_limited_otherwise(job):
            return _guess(job, dealings, advice)
    if not latest and _is_killed_and_never_held(job):
        return NextStep(_NEVER_HELD)
    decisions = [entry.decision for entry in (*dealings.history, *([latest] if latest else []))]
    raised = _raised(job, [each for each in decisions if each.outcome is not Outcome.SUPERSEDED])
    step = NextStep(remedy, *_requests(job, raised, advice))
    return _guess(job, dealings, advice) if job.hold and not step.requests else step


def _raised(job: JobDetail, decisions: Sequence[Decision]) -> dict[str, int]:
    """By attribute. A figure that a person typed may be a slip, so it counts as 0 until the job has completed with it."""
    typed = {each.change[::2] for each in decisions if each.change and each.rule is None}
    changes = [each.change for each in decisions if each.change and each.change.attribute != MAX_RETRIES]
    latest = {change.attribute: change.after for change in changes}
    proven = job.state is State.COMPLETED
    return {name: after if proven or (name, after) not in typed else 0 for name, after in latest.items()}


def hold_verdict(job: JobDetail) -> str | None:
    """On the kill for which it is held."""
    return job.attempts[-1].verdict if job.attempts and job.cause == Cause.MEMORY else None


def outgrown(job: JobDetail) -> Outgrown | None:
    """The request that it is held for passing, and how large that was."""
    last = job.attempts[-1] if job.attempts else None
    if job.hold and (clause := job.hold.clause) and _is_limited_otherwise(job):
        return Outgrown(clause.attribute, clause.limit) if clause.attribute and clause.limit else None
    if job.cause == Cause.MEMORY:
        found = (
            MEMORY,
            max(stated_limit_mb(job.reason) or 0, (last and last.slot_memory_mb) or 0) or job.request_memory_mb,
        )
    elif job.cause == Cause.DISK:
        found = DISK, job.request_disk_kb
    elif job.hold_code in _DURATIONS:
        found = _DURATIONS[job.hold_code], stated_duration_s(job.reason)
    else:
        return None
    return Outgrown(found[0], found[1]) if found[1] else None


def _is_limited_otherwise(job: JobDetail) -> bool:
    """By a policy's expression that a larger request would not satisfy."""
    clause = job.hold.clause if job.hold else None
    return clause is not None and clause.subject == job.cause and clause.attribute not in (MEMORY, DISK)


def _guess(job: JobDetail, dealings: Dealings, advice: Advice) -> NextStep:
    """For a held job that no rule names a figure for, as when a site's own policy held it."""
    remedy, short = job.hold.remedy if job.hold else None, outgrown(job)
    if short is None or dealings.reason_code in _MORE_WOULD_NOT_HELP:
        return NextStep(remedy)
    if short.attribute == MEMORY and (advice.guess_memory_mb or 0) > short.limit:
        return NextStep(remedy, {MEMORY: advice.guess_memory_mb or 0}, guess=True)
    used = {MEMORY: job.htcondor_memory_mb, DISK: job.htcondor_disk_kb}.get(short.attribute)
    if job.hold and job.hold.clause and short.attribute == job.hold.clause.attribute:
        used = used or job.hold.clause.needed
    return NextStep(remedy, {short.attribute: after_a_kill(max(short.limit, used or 0), factor=2)}, guess=True)


def _requests(job: JobDetail, raised: dict[str, int], advice: Advice) -> tuple[dict[str, int], bool]:
    """For what it ran short of, or a rule changed, and whether any is a guess.

    A rule's figure stands in only where the job's need has none. It is a guess until the job has completed with it.
    """
    outgrown_mb = max((each.slot_memory_mb or 0 for each in job.attempts if each.verdict in _OUTGREW), default=0)
    safe = {MEMORY: advice.request_memory_mb, DISK: advice.request_disk_mb and advice.request_disk_mb * 1024}
    requests, guess = {}, False
    for attribute in dict.fromkeys([*raised, *[MEMORY] * bool(outgrown_mb and not _is_limited_otherwise(job))]):
        too_little = outgrown_mb if attribute == MEMORY else 0
        if attribute == DISK and job.state is not State.COMPLETED:  # its siblings' need was too little for it
            too_little = raised[DISK] - 1
        if (value := safe.get(attribute) or 0) <= too_little:
            guessed = (attribute == MEMORY and advice.guess_memory_mb) or 0
            value = guessed if guessed > too_little else raised.get(attribute, 0)
            if value <= too_little:
                continue
            guess = guess or value == guessed or job.state is not State.COMPLETED
        requests[attribute] = value
    return requests, guess


def _is_killed_and_never_held(job: JobDetail) -> bool:
    ended = [attempt for attempt in job.attempts if attempt.ended is not None]
    if job.state not in (State.IDLE, State.RUNNING) or not ended:
        return False
    last = ended[-1]
    as_small = (job.request_memory_mb or 0) <= (last.slot_memory_mb or 0)
    return last.eviction == Eviction.NODE_MEMORY and last.verdict == Verdict.OWN_LIMIT and as_small

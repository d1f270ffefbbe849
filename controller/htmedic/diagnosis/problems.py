"""The one word for what is wrong with a job. Rules match on it, and lists group by it."""

from collections.abc import Iterable

from htmedic.diagnosis.criteria import Criteria
from htmedic.diagnosis.detectors.stalled import Stalled
from htmedic.diagnosis.evidence import live_run
from htmedic.diagnosis.failures import Failure, failure_of
from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.idle import AWAY_FOR_S, IdleCode
from htmedic.diagnosis.restarts import RESTART_LOOP, restart_loop
from htmedic.diagnosis.suspects import BLACK_HOLE
from htmedic.pool.counters import DagStatus, is_dagman
from htmedic.pool.families import family_key
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import Job, LocalId, State
from htmedic.pool.state import Pool

BLOCKED = "blocked"
LASTING = (IdleCode.NEVER_MATCHES.value, IdleCode.REFUSED.value)  # of an idle job's problems
PASSING = (IdleCode.POOL_BUSY.value, IdleCode.LIMIT.value, IdleCode.WAITING.value)
OF_THE_IDLE = (*LASTING, *PASSING)
PROBLEMS = {
    State.HELD: tuple(cause.value for cause in Cause),
    State.FAILED: tuple(failure.value for failure in Failure),
    State.IDLE: (*OF_THE_IDLE, RESTART_LOOP),
    State.RUNNING: (RESTART_LOOP, Stalled.code),
}


def problem_of(pool: Pool, criteria: Criteria, job: Job, now: float) -> str | None:
    if job.state is State.HELD:
        return job.diagnosis.cause.value if job.diagnosis else None
    if _is_a_blocked_dag(job):
        return BLOCKED
    if job.state is State.FAILED:
        failure = failure_of(job, pool.last_run(job), _failed_on_a_black_hole(pool, job))
        return failure.code if failure else None
    if job.state not in (State.IDLE, State.RUNNING):
        return None
    waits_for = job.waiting[0] if job.waiting and job.waiting[0] in OF_THE_IDLE else None
    if waits_for in LASTING:
        return waits_for
    if restart_loop(job, now):
        return RESTART_LOOP
    return Stalled.code if _has_stalled(pool, criteria, job, now) else waits_for


def note_problems(pool: Pool, criteria: Criteria, jobs: Iterable[Job], now: float) -> list[Job]:
    """Returns those whose problem is now another."""
    changed = []
    for job in jobs:
        if (problem := problem_of(pool, criteria, job, now)) != job.problem:
            since = job.since if job.state in (State.HELD, State.FAILED) else now
            job.problem, job.problem_since = problem, since if problem else None
            changed.append(job)
    pool.changes.explained.update(changed)
    return changed


def note_waiting(pool: Pool, schedd: str, found: Finding, local_ids: Iterable[LocalId], now: float) -> list[Job]:
    """Returns the jobs whose finding is new."""
    jobs = filter(None, map(pool.queues[schedd].jobs.get, local_ids))
    changed = [job for job in jobs if job.state is State.IDLE and job.waiting != found]
    if found.code in LASTING:
        changed = [job for job in changed if not _awaits_a_node(job, now)]
    for job in changed:
        job.waiting = found
    pool.changes.explained.update(changed)
    return changed


def _awaits_a_node(job: Job, now: float) -> bool:
    """A controller that has restarted has forgotten the slots that are away, but its jobs have not."""
    left = job.waiting[1].get("left") if job.waiting else None
    return left is not None and now - left < AWAY_FOR_S


def _is_a_blocked_dag(job: Job) -> bool:
    """By DAGMan's own word. What else blocks one is in its nodes' problems, or only in its files."""
    if job.state is State.FAILED:
        return is_dagman(job.command)
    counts = job.node_counts if job.state is State.RUNNING else None
    return counts is not None and (counts.failed > 0 or counts.status == DagStatus.HALTED)


def _failed_on_a_black_hole(pool: Pool, job: Job) -> bool:
    last = job.attempts[-1] if job.attempts else None
    suspect = pool.suspects.get(last.node or "") if last else None
    if last is None or suspect is None or suspect.kind != BLACK_HOLE:
        return False
    family = pool.families.get(key) if (key := family_key(job)) else None
    if family and family.record and family.record.fails_anywhere():
        return False
    return suspect.first_failure <= (last.ended or 0) <= suspect.until


def _has_stalled(pool: Pool, criteria: Criteria, job: Job, now: float) -> bool:
    """The scan says so first, as only then does the breaker know whether the whole pool has hung."""
    if not (pool.quiet.get(job) or job.problem == Stalled.code or job.request_gpus):
        return False
    run, fresh_until = live_run(pool, job)
    if run is None or now > fresh_until:
        return False
    return any(isinstance(each, Stalled) and each.look(job, run, now) for each in criteria.detectors_for(job))

"""What a job's ad does to the job. With no event log, this is all that builds attempts."""

from operator import attrgetter
from sys import intern

from htmedic.pool.ads import JobAd
from htmedic.pool.event_fold import SAME_ENDING_S
from htmedic.pool.holds import Clues
from htmedic.pool.jobs import FINISHED, ON_A_NODE, Attempt, Ending, Job, State, state_after_exit
from htmedic.pool.sharing import shared
from htmedic_protocol.jobid import host_of

_QUEUE_LAG_S = 60  # the log reports a job's end a moment before the queue does
_ENDINGS = {
    State.IDLE: Ending.EVICTED,
    State.HELD: Ending.HELD,
    State.COMPLETED: Ending.COMPLETED,
    State.FAILED: Ending.FAILED,
    State.REMOVED: Ending.REMOVED,
}
_stored = attrgetter(
    "state", "since", "submitted", "owner", "batch", "request_memory_mb", "request_disk_kb", "request_cpus", "holds",
    "hold_code", "reason", "user", "origin", "cool_down_until", "program", "start_counts", "node_counts",
    "clues", "mail",
)  # fmt: skip
_requests = attrgetter("request_memory_mb", "request_disk_kb", "request_cpus", "request_gpus")


def job_from(schedd: str, ad: JobAd) -> Job:
    """All that its ad alone tells."""
    job = Job(schedd, ad.cluster, ad.proc)
    fold_ad(job, ad, 0)
    return job


def fold_ad(job: Job, ad: JobAd, as_of: int, outdated: bool = False) -> bool:
    """An `outdated` ad, overtaken by an event, describes the job but not its state. True if more than its usage changed."""
    before, first_sight = _stored(job), not job.queue_time
    if job.waiting and _requests(job) != _requests(ad):
        job.waiting = None
    job.submitted, job.queue_time = shared(ad.submitted), max(job.queue_time, as_of, 1)
    job.owner, job.batch = ad.owner and intern(ad.owner), ad.batch and intern(ad.batch)
    job.command = ad.command and intern(ad.command)
    job.user, job.origin = ad.user and intern(ad.user), ad.origin and intern(ad.origin)
    if job.success_code != ad.success_code:
        _judge_exits_again(job, ad.success_code)
    job.request_memory_mb, job.request_disk_kb = shared(ad.request_memory_mb), shared(ad.request_disk_kb)
    job.first_request_mb = job.first_request_mb or shared(ad.asked_mb)
    job.program, job.arguments_mark = ad.program and intern(ad.program), shared(ad.arguments_mark)
    job.disk_usage_kb, job.from_factory = (
        shared(max(ad.disk_usage_kb or 0, job.disk_usage_kb or 0) or None),
        ad.from_factory,
    )
    job.request_cpus, job.request_gpus = ad.request_cpus, ad.request_gpus
    job.dag_id, job.dag_node, job.holds = ad.dag_id, ad.dag_node, ad.holds
    job.start_counts, job.node_counts = ad.start_counts, ad.node_counts
    job.dag_parents = ad.dag_parents and intern(ad.dag_parents)
    job.mail = ad.mail and intern(ad.mail)
    if ad.usage_mb is not None and ad.usage_mb > (job.usage_mb or -1):
        job.usage_mb, job.usage_time = ad.usage_mb, as_of
    state = ad.state
    lagging = job.state in FINISHED and state in ON_A_NODE and 0 <= as_of - int(job.since) < _QUEUE_LAG_S
    entered = ad.entered or (job.since if state is job.state else as_of)
    if not outdated and not lagging:
        clues = _clues(job, ad)
        job.enter(state, entered)
        job.hold_code, job.hold_subcode, job.reason = ad.hold_code, ad.hold_subcode, ad.reason
        job.exit_code, job.signal, job.clues = ad.exit_code, ad.signal, clues
        job.cool_down_until = ad.cool_down_until if state is State.IDLE else None
        if state is State.HELD:
            job.since = entered
    return _fold_attempt(job, ad, entered) or first_sight or _stored(job) != before


def _clues(job: Job, ad: JobAd) -> Clues | None:
    """A listing may have had no time to find the clause. One that was found for this hold stands."""
    same_hold = job.state is ad.state is State.HELD and int(job.since) == ad.entered and job.hold_code == ad.hold_code
    if same_hold and job.clues and job.clues.clause and not (ad.clues and ad.clues.clause):
        return (ad.clues or Clues())._replace(clause=job.clues.clause)
    return ad.clues


def _judge_exits_again(job: Job, success_code: int) -> None:
    """No event says which exit code means success, so the log's verdict may be wrong."""
    job.success_code = success_code
    if job.state in (State.COMPLETED, State.FAILED) and job.exit_code is not None:
        job.state = state_after_exit(job.exit_code, False, success_code)
    for attempt in job.attempts:
        if attempt.ending in (Ending.COMPLETED, Ending.FAILED) and attempt.exit_code is not None:
            attempt.ending = Ending(state_after_exit(attempt.exit_code, False, success_code))


def _fold_attempt(job: Job, ad: JobAd, entered: float) -> bool:
    if ad.claimed is None:
        return False
    attempt = _attempt_claimed_at(job, ad, ad.claimed) or job.add_attempt(ad.claimed)
    changed = attempt.claimed is None or (attempt.slot is None and ad.slot is not None)
    attempt.claimed = ad.claimed
    if ad.slot and not attempt.slot:
        attempt.slot, attempt.node = ad.slot, intern(host_of(ad.slot))
    if ad.state in ON_A_NODE:
        attempt.request_memory_mb = attempt.request_memory_mb or job.request_memory_mb
        if (ad.slot_memory_mb or 0) >= (ad.request_memory_mb or 0):  # otherwise it is left from the attempt before
            attempt.slot_memory_mb = attempt.slot_memory_mb or shared(ad.slot_memory_mb)
    elif attempt.ended is None or attempt.ending is Ending.UNKNOWN or _hold_explains(attempt, ad, entered):
        changed |= attempt.ended is None or attempt.ending is not Ending.UNKNOWN
        attempt.ended = attempt.ended or max(entered, attempt.started)
        attempt.ending = _ENDINGS.get(ad.state, Ending.UNKNOWN)
        attempt.reason, attempt.hold_code = ad.reason or ad.vacate_reason, ad.hold_code or ad.vacate_code
        attempt.exit_code, attempt.signal = ad.exit_code, ad.signal
        attempt.slot_memory_mb = attempt.slot_memory_mb or ad.slot_memory_mb
    return changed


def _hold_explains(attempt: Attempt, ad: JobAd, entered: float) -> bool:
    """The log tells of an eviction first, and the queue can show the hold that caused it before the log does."""
    vague = attempt.ending in (Ending.EVICTED, Ending.LOST)
    return vague and ad.state is State.HELD and abs(entered - (attempt.ended or 0)) <= SAME_ENDING_S


def _attempt_claimed_at(job: Job, ad: JobAd, claimed: int) -> Attempt | None:
    found = None
    for attempt in reversed(job.attempts):
        if attempt.claimed == claimed:
            return attempt
        if attempt.started < claimed:
            break
        over_before_the_claim = ad.state in ON_A_NODE and attempt.ended is not None and attempt.ended < claimed + 1
        if attempt.claimed is None and not over_before_the_claim:
            found = attempt
    return found

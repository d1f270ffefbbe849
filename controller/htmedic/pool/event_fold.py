"""What an event does to a job. The controller and the offline reports share this one fold.

    submit, released                              idle
    execute, unsuspended, reconnected             running
    evicted, shadow exception, reconnect failed   idle, unless it is held or finished
    suspended / held / aborted                    suspended / held / removed
    terminated                                    completed with exit code 0, otherwise failed

Logs repeat events and lose them, so every step is idempotent and none relies on the one before.
"""

from htmedic.pool.jobs import FINISHED, Attempt, Ending, Job, State, state_after_exit
from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.jobid import host_of

_SAME_ENDING_S = 5  # a hold or a removal is logged just after the eviction that it causes

_NEXT_STATE = {
    Code.SUBMIT: State.IDLE,
    Code.RELEASED: State.IDLE,
    Code.EXECUTE: State.RUNNING,
    Code.UNSUSPENDED: State.RUNNING,
    Code.RECONNECTED: State.RUNNING,
    Code.SUSPENDED: State.SUSPENDED,
    Code.HELD: State.HELD,
    Code.ABORTED: State.REMOVED,
}
_INTERRUPTIONS = {Code.EVICTED: Ending.EVICTED, Code.SHADOW_EXCEPTION: Ending.LOST, Code.RECONNECT_FAILED: Ending.LOST}
_ERRORS = frozenset({Code.REMOTE_ERROR, Code.SHADOW_EXCEPTION, Code.EXECUTABLE_ERROR})
FOLDED = frozenset({*_NEXT_STATE, *_INTERRUPTIONS, *_ERRORS, Code.TERMINATED, Code.IMAGE_SIZE})


def starts_another_job(job: Job, event: Event) -> bool:
    """A schedd that has lost its spool hands out the same ids again."""
    return event.code == Code.SUBMIT and job.state in FINISHED and event.time > job.since


def fold_event(job: Job, event: Event, outdated: bool = False) -> None:
    """An `outdated` event fills in the job's past and leaves its present state alone."""
    code = event.code
    if code not in FOLDED:
        return
    if event.usage_mb is not None:
        _note_usage(job, event, event.usage_mb)
    if code == Code.IMAGE_SIZE:
        return
    if code == Code.EXECUTE:
        _begin_attempt(job, event)
    elif code == Code.SUBMIT:
        job.notes = event.reason
        if job.submitted is None:
            job.submitted = int(event.time)
    elif code in _INTERRUPTIONS or code in (Code.TERMINATED, Code.HELD, Code.ABORTED):
        _end_attempt(job, event)
    if code in _ERRORS:
        job.last_error = event.reason or job.last_error
    elif code in (Code.EXECUTE, Code.RELEASED):
        job.last_error = None
    if not outdated and job.state is not State.REMOVED:
        _change_state(job, event)


def _change_state(job: Job, event: Event) -> None:
    code = event.code
    if code == Code.TERMINATED:
        job.enter(state_after_exit(event.exit_code, event.normal is False), event.time)
        job.exit_code, job.signal = event.exit_code, event.signal
    elif code in _INTERRUPTIONS:
        if job.state is not State.HELD and job.state not in FINISHED:
            job.enter(State.IDLE, event.time)
    elif code in _NEXT_STATE and (code != Code.SUBMIT or job.state is State.UNKNOWN):
        job.enter(_NEXT_STATE[code], event.time)
        if code == Code.HELD:
            job.hold_code, job.hold_subcode = event.hold_code or 0, event.hold_subcode or 0
        if code in (Code.HELD, Code.ABORTED):
            job.reason = event.reason


def _note_usage(job: Job, event: Event, usage_mb: int) -> None:
    job.usage_mb, job.usage_time = max(job.usage_mb or 0, usage_mb), event.time
    if attempt := _attempt_at(job, event.time):
        attempt.usage_mb = max(attempt.usage_mb or 0, usage_mb)


def _attempt_at(job: Job, time: float) -> Attempt | None:
    for attempt in reversed(job.attempts):
        # The queue can report the next claim in the very second in which the log ends the attempt before it.
        if attempt.started <= time if attempt.logged else attempt.started + 1 <= time:
            return attempt
    return job.attempts[0] if job.attempts and job.attempts[0].started <= time else None


def _begin_attempt(job: Job, event: Event) -> None:
    attempt = None
    for known in reversed(job.attempts):
        if known.started > event.time:
            continue
        if not event.slot or known.slot in (None, event.slot):
            if known.logged and known.started == event.time:
                return
            if not known.logged and (known.ended is None or event.time < known.ended + 1):
                attempt = known  # the queue reported it first
        break
    attempt = attempt or job.add_attempt(event.time)
    attempt.started, attempt.logged = event.time, True
    attempt.slot = event.slot or attempt.slot
    attempt.node = host_of(attempt.slot or event.host or "") or None
    attempt.slot_memory_mb = event.slot_memory_mb or attempt.slot_memory_mb


def _end_attempt(job: Job, event: Event) -> None:
    attempt = _attempt_at(job, event.time)
    if attempt is None:
        return
    if attempt.ended is not None and attempt.ending is not Ending.UNKNOWN:
        vague = attempt.ending in (Ending.EVICTED, Ending.LOST)
        if abs(event.time - attempt.ended) > _SAME_ENDING_S:
            return
        if not vague:
            _note_figures(attempt, event)
            return
    _note_figures(attempt, event)
    attempt.ended = max(event.time, attempt.started)
    attempt.reason = event.reason or attempt.reason
    if event.code == Code.TERMINATED or event.normal is not None:  # an exit, though the job may be queued again
        attempt.ending = Ending(state_after_exit(event.exit_code, event.normal is False))
        attempt.exit_code, attempt.signal = event.exit_code, event.signal
    elif event.code == Code.HELD:
        attempt.ending, attempt.hold_code = Ending.HELD, event.hold_code
    else:
        attempt.ending = _INTERRUPTIONS.get(event.code, Ending.REMOVED)


def _note_figures(attempt: Attempt, event: Event) -> None:
    if event.cpu_s is not None:
        attempt.cpu_s = event.cpu_s
    attempt.slot_memory_mb = attempt.slot_memory_mb or event.slot_memory_mb
    attempt.request_memory_mb = event.request_memory_mb or attempt.request_memory_mb

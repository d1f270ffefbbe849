"""What an event does to a job. The controller and the offline reports share this one fold.

    submit, released                              idle
    execute, unsuspended, reconnected             running
    evicted, shadow exception, reconnect failed   idle, unless it is held or finished
    suspended / held / aborted                    suspended / held / removed
    terminated                                    completed with its success code, otherwise failed

Logs repeat events and lose them, so every step is idempotent and none relies on the one before.
"""

from collections.abc import Callable
from sys import intern

from htmedic.pool.jobs import FINISHED, Attempt, Ending, Job, State, state_after_exit
from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.jobid import host_of

SAME_ENDING_S = 5  # a hold or a removal is logged just after the eviction that it causes
SAME_SUBMIT_S = 2  # the times of one submit, in the log and in the ad

# Looking a member up on its enum is slow enough to show in a log of a million events.
_IDLE, _RUNNING, _HELD, _REMOVED, _UNKNOWN = State.IDLE, State.RUNNING, State.HELD, State.REMOVED, State.UNKNOWN
_UNREPORTED, _LOST, _ENDED_BY_REMOVAL = Ending.UNKNOWN, Ending.LOST, Ending.REMOVED
_VAGUE = (Ending.EVICTED, Ending.LOST)
_CODES_OF_A_REMOVAL = frozenset({1, 3, 26, 1000, 1001, 1009, 1017, 1022, 1023})  # which its eviction may carry
_NOT_INTERRUPTIBLE = frozenset({State.HELD, *FINISHED})
_AFTER_EXIT = {state: Ending(state) for state in (State.COMPLETED, State.FAILED, State.UNKNOWN)}
_ENDINGS = {
    Code.EVICTED: Ending.EVICTED,
    Code.SHADOW_EXCEPTION: Ending.LOST,
    Code.RECONNECT_FAILED: Ending.LOST,
    Code.HELD: Ending.HELD,
    Code.ABORTED: Ending.REMOVED,
}


def starts_another_job(job: Job, event: Event) -> bool:
    """A schedd that has lost its spool hands out the same ids again."""
    if event.code != Code.SUBMIT:
        return False
    if job.state in FINISHED:
        return event.time > job.since
    known_at = job.queue_time if job.queue_time > 1 else job.submitted
    return known_at is not None and event.time > known_at + SAME_SUBMIT_S


def fold_event(job: Job, event: Event, outdated: bool = False) -> None:
    """An `outdated` event fills in the job's past and leaves its present state alone."""
    if step := _STEPS.get(event.code):
        step(job, event, not outdated and job.state is not _REMOVED)


def _submitted(job: Job, event: Event, moves: bool) -> None:
    job.notes = event.reason
    if job.submitted is None:
        job.submitted = int(event.time)
    if moves and job.state is _UNKNOWN:
        job.enter(_IDLE, event.time)


def _executing(job: Job, event: Event, moves: bool) -> None:
    _begin_attempt(job, event)
    job.last_error = job.error_slot = None
    if moves:
        job.enter(_RUNNING, event.time)


def _measured(job: Job, event: Event, _moves: bool) -> None:
    if event.usage_mb is not None:
        _note_usage(job, _attempt_at(job, event.time), event.usage_mb, event.time)


def _terminated(job: Job, event: Event, moves: bool) -> None:
    state = state_after_exit(event.exit_code, event.normal is False, job.success_code)
    _end_attempt(job, event, _AFTER_EXIT[state])
    # A repeat that lacks the exit code takes nothing from the event that had it.
    if moves and (state is not _UNKNOWN or job.state not in FINISHED):
        job.enter(state, event.time)
        job.exit_code, job.signal = event.exit_code, event.signal


def _interrupted(job: Job, event: Event, moves: bool) -> None:
    if event.normal is None:
        _end_attempt(job, event, _ENDINGS[event.code])
    else:  # an exit, after which the job is queued again
        _end_attempt(job, event, _AFTER_EXIT[state_after_exit(event.exit_code, not event.normal, job.success_code)])
    if moves and job.state not in _NOT_INTERRUPTIBLE:
        job.enter(_IDLE, event.time)


def _evicted(job: Job, event: Event, moves: bool) -> None:
    if event.hold_code and event.normal is None:
        _begin_unannounced_attempt(job, event)
    job.error_slot = None
    _interrupted(job, event, moves)


def _held(job: Job, event: Event, moves: bool) -> None:
    _end_attempt(job, event, _ENDINGS[event.code])
    if moves:
        job.enter(_HELD, event.time)
        if job.hold_code != event.hold_code:
            job.clues = None
        job.hold_code, job.hold_subcode, job.reason = event.hold_code or 0, event.hold_subcode or 0, event.reason


def _released(job: Job, event: Event, moves: bool) -> None:
    job.last_error = None
    if moves:
        job.enter(_IDLE, event.time)


def _aborted(job: Job, event: Event, moves: bool) -> None:
    _end_attempt(job, event, _ENDINGS[event.code])
    if moves:
        job.enter(_REMOVED, event.time)
        job.reason = event.reason


def _suspended(job: Job, event: Event, moves: bool) -> None:
    if moves:
        job.enter(State.SUSPENDED, event.time)


def _resumed(job: Job, event: Event, moves: bool) -> None:
    if moves:
        job.enter(_RUNNING, event.time)


def _error(job: Job, event: Event, _moves: bool) -> None:
    job.last_error, job.error_slot = event.reason or job.last_error, event.slot


def _shadow_died(job: Job, event: Event, moves: bool) -> None:
    _error(job, event, moves)
    _interrupted(job, event, moves)


_STEPS: dict[int, Callable[[Job, Event, bool], None]] = {
    Code.SUBMIT: _submitted,
    Code.EXECUTE: _executing,
    Code.EXECUTABLE_ERROR: _error,
    Code.EVICTED: _evicted,
    Code.TERMINATED: _terminated,
    Code.IMAGE_SIZE: _measured,
    Code.SHADOW_EXCEPTION: _shadow_died,
    Code.ABORTED: _aborted,
    Code.SUSPENDED: _suspended,
    Code.UNSUSPENDED: _resumed,
    Code.HELD: _held,
    Code.RELEASED: _released,
    Code.REMOTE_ERROR: _error,
    Code.RECONNECTED: _resumed,
    Code.RECONNECT_FAILED: _interrupted,
}
FOLDED = frozenset(_STEPS)


def _note_usage(job: Job, attempt: Attempt | None, usage_mb: int, time: float) -> None:
    job.usage_time = time
    if usage_mb >= (job.usage_mb or 0):
        job.usage_mb = usage_mb
    if attempt and usage_mb >= (attempt.usage_mb or 0):
        attempt.usage_mb = usage_mb


def _attempt_at(job: Job, time: float) -> Attempt | None:
    if job.attempts and (last := job.attempts[-1]).logged and last.started <= time:
        return last
    for attempt in reversed(job.attempts):
        # The queue can report the next claim in the very second in which the log ends the attempt before it.
        if attempt.started + (0 if attempt.logged or attempt.hold_code else 1) <= time:
            return attempt
    return job.attempts[0] if job.attempts and job.attempts[0].started <= time else None


def _begin_attempt(job: Job, event: Event) -> None:
    if not job.attempts:  # as for most jobs
        node = intern(host_of(event.slot or event.host or "")) or None
        job.attempts.append(first := Attempt(0, event.time, node, event.slot or None, True))
        first.slot_memory_mb = event.slot_memory_mb or None
        return
    attempt = None
    for known in reversed(job.attempts):
        if known.started > event.time:
            continue
        if not event.slot or known.slot in (None, event.slot):
            if known.logged and known.started == event.time:
                return
            if not known.logged and known.claimed is not None and (known.ended is None or event.time < known.ended + 1):
                attempt = known  # the queue reported it first
        break
    attempt = attempt or job.add_attempt(event.time)
    attempt.started, attempt.logged = event.time, True
    attempt.slot = event.slot or attempt.slot
    attempt.node = intern(host_of(attempt.slot or event.host or "")) or None
    attempt.slot_memory_mb = event.slot_memory_mb or attempt.slot_memory_mb


def _begin_unannounced_attempt(job: Job, event: Event) -> None:
    """A job that is evicted while its files arrive, or in its first moment, has had no execute event."""
    known = _attempt_at(job, event.time)
    if known is not None and not _was_over_before(known, event.time):
        return
    if known is not None and job.state is _HELD and abs(event.time - job.since) <= SAME_ENDING_S:
        return  # the queue has shown the hold before the log shows the eviction that it caused
    just_claimed = (each for each in job.attempts if each is not known and each.claimed == int(event.time))
    attempt = next(just_claimed, None) or job.add_attempt(event.time)
    attempt.hold_code = attempt.hold_code or event.hold_code
    if job.error_slot and not attempt.slot:
        attempt.slot, attempt.node = job.error_slot, intern(host_of(job.error_slot))


def _was_over_before(attempt: Attempt, time: float) -> bool:
    if attempt.ended is None or attempt.ending is _UNREPORTED:
        return False
    return time - attempt.ended > SAME_ENDING_S or (attempt.hold_code is not None and int(time) > attempt.ended)


def _end_attempt(job: Job, event: Event, ending: Ending) -> None:
    time = event.time
    attempt = _attempt_at(job, time)
    if event.usage_mb is not None:
        _note_usage(job, attempt, event.usage_mb, time)
    if (event.disk_usage_kb or 0) > (job.disk_usage_kb or 0):  # the starter measures once more at the end
        job.disk_usage_kb = event.disk_usage_kb
    if attempt is None:
        return
    ended = None if attempt.ending is _UNREPORTED else attempt.ended
    if ended is not None and abs(time - ended) > SAME_ENDING_S:
        return
    if event.cpu_s is not None:
        attempt.cpu_s = event.cpu_s
    attempt.slot_memory_mb = attempt.slot_memory_mb or event.slot_memory_mb
    attempt.request_memory_mb = event.request_memory_mb or attempt.request_memory_mb
    # A failed reconnect is followed by an eviction, and perhaps by a removal, neither of which explains it.
    explains = attempt.ending is not _LOST or ending not in (Ending.EVICTED, Ending.REMOVED)
    if ending is _ENDED_BY_REMOVAL and attempt.hold_code and attempt.hold_code not in _CODES_OF_A_REMOVAL:
        explains = False
    if ended is None or (attempt.ending in _VAGUE and explains):
        attempt.ended, attempt.ending, attempt.reason = time, ending, event.reason or attempt.reason
        attempt.exit_code, attempt.signal = event.exit_code, event.signal
        attempt.hold_code = event.hold_code if event.code in (Code.HELD, Code.EVICTED) else None

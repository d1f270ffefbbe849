"""An HTCondor cluster in Slurm's words, from a schedd or from an event log.

HTCondor runs an evicted job again by itself, so such a job is REQUEUED while it waits. It is PREEMPTED or NODE_FAIL only
once it has been removed: those two are rerun by default, and a job that is still in the queue would then run twice.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from htmedic.diagnosis.evictions import FAULTS, Eviction, cause_of_eviction, eviction_of
from htmedic.diagnosis.holds import classify, classify_removal, stated_duration_s, stated_limit_mb, stated_usage_mb
from htmedic.diagnosis.needs import Requests, need_of
from htmedic.policy.sizing import after_a_kill
from htmedic.pool.clauses import HoldClause
from htmedic.pool.holds import Cause, Clues, Hold
from htmedic.pool.jobs import Ending, Job, State
from htmedic.pool.lesson import Lesson
from htmedic.reports.autopsy.clauses import LastRun, clause_in, follows_the_request
from htmedic.reports.autopsy.tasks import MOST_TASKS, UNKNOWN, Array, Task, some
from htmedic.reports.job_book import JobBook
from htmedic.reports.log_set import LogSet, Progress
from htmedic.schedd.cluster import Cluster, Member
from htmedic_protocol.errors import HtmedicError

_FACTOR = 2  # as in the built-in policy
_MISSED_DEFERRAL = 20
_DURATION_COMMANDS = {46: "allowed_job_duration", 47: "allowed_execute_duration"}
_CUT_SHORT = re.compile(r"Materialized (\d{1,10}) jobs[^.]*\.\s*(?:Incomplete|Paused|Error)")
_RESUBMITTED = re.compile(r"htmedic \d+\.0 takes its place")
_RESOURCES = (Cause.MEMORY, Cause.DISK, Cause.RUNTIME)
_PLAIN = {State.COMPLETED: "COMPLETED", State.RUNNING: "RUNNING", State.SUSPENDED: "SUSPENDED", State.UNKNOWN: UNKNOWN}
_NOT_YET_MADE = Task("PENDING", "not materialized yet")
_NEVER_MADE = Task("CANCELLED", "the cluster was removed before the job was materialized")


class _Interruption(NamedTuple):
    reason: str | None
    code: int | None  # which old releases do not give
    node_lost: bool


class _Facts(NamedTuple):
    state: State
    exit_code: int | None
    signal: int | None
    hold: Hold | None  # the one that it is in, or was removed from
    removal: str | None
    started: bool
    interruption: _Interruption | None  # if it was removed while waiting to run again
    memory_mb: int | None  # the limit that it last ran under
    usage_mb: int | None  # by HTCondor, and so only a lower bound
    disk_kb: int | None = None
    disk_usage_kb: int | None = None
    clues: Clues | None = None
    last_run: LastRun | None = None


def from_schedd(cluster: int, found: Cluster, schedd: str) -> Array:
    if not found.members and not found.growing:
        raise HtmedicError(
            f"{schedd} has no cluster {cluster} in its queue or history; try --schedd NAME or --log FILE"
        )
    tasks = _tasks({member.ad.proc: _of_member(member) for member in found.members})
    for member in found.members:
        if member.copy and member.ad.state is not State.COMPLETED:
            tasks[member.ad.proc] = Task("REQUEUED", f"htmedic {member.copy} takes its place", replaced=True)
    size = max(found.size or 0, max(tasks, default=-1) + 1)
    if found.materialized is not None and found.growing is not None and size <= MOST_TASKS:
        tasks = dict.fromkeys(range(found.materialized, size), _NOT_YET_MADE if found.growing else _NEVER_MADE) | tasks
    return _array(cluster, tasks, size, "the queue or the history that the schedd hands out; --log may know more")


def from_logs(cluster: int, sources: Sequence[str], progress: Progress | None) -> Array:
    logs, book = LogSet(sources), JobBook(keep_exits=True)
    for name, batches in logs.read(progress):
        book.take(name, ([event for event in events if event.cluster == cluster] for events in batches))
    if errors := logs.errors():
        raise HtmedicError(errors[0])
    if not book.jobs:
        raise HtmedicError(f"there is no job of cluster {cluster} in {', '.join(sources)}")
    tasks = _tasks({key[1]: _of_job(job, book.last_holds.get(key)) for key, job in book.jobs.items()})
    cut_short = _CUT_SHORT.match(book.closed.get(cluster) or "")
    array = _array(cluster, tasks, max(max(tasks) + 1, int(cut_short[1]) if cut_short else 0), "the log")
    array.warnings += [*logs.warnings(), *book.warnings()]
    if cut_short or cluster in book.growing:
        array.size, array.rest = None, _NEVER_MADE if cut_short else _NOT_YET_MADE
        array.warnings.append(
            f"only {len(array.tasks):,} of the cluster's jobs {'were' if cut_short else 'are'} materialized, and a log "
            "does not give its full length, so that of a job file cannot be checked"
        )
    return array


def _array(cluster: int, tasks: dict[int, Task], size: int, where: str) -> Array:
    if size > MOST_TASKS:
        raise HtmedicError(f"cluster {cluster} claims {size:,} jobs, and autopsy takes at most {MOST_TASKS:,}")
    missing = [index for index in range(size) if index not in tasks]
    warnings = [f"no record of {some(missing)} in {where}; -s {UNKNOWN} selects such lines"] if missing else []
    return Array(str(cluster), "condor", tasks | dict.fromkeys(missing, Task(UNKNOWN)), size, warnings=warnings)


def _of_member(member: Member) -> _Facts:
    ad, why = member.ad, member.interruption
    was_running = member.started and why is None and not member.last_hold and not ad.holds
    run = LastRun(ad.claimed, ad.entered, ad.request_memory_mb, ad.usage_mb, ad.request_disk_kb, ad.disk_usage_kb)
    return _Facts(
        ad.state,
        ad.exit_code,
        ad.signal,
        ad.hold() or member.last_hold,
        ad.reason,
        member.started,
        None if why is None else _Interruption(why, member.vacate_code, member.node_lost),
        ad.slot_memory_mb or ad.request_memory_mb,
        ad.usage_mb,
        max(member.slot_disk_kb or 0, ad.request_disk_kb or 0),
        ad.disk_usage_kb,
        ad.clues,
        run if was_running else None,
    )


def _of_job(job: Job, last_hold: Hold | None) -> _Facts:
    last = job.attempts[-1] if job.attempts else None
    interruption = run = None
    if last and last.ending is Ending.REMOVED:
        run = LastRun(last.started, last.ended, last.request_memory_mb or last.slot_memory_mb, job.usage_mb)
    if last and last.ending in (Ending.EVICTED, Ending.LOST):
        interruption = _Interruption(last.reason, last.hold_code, last.ending is Ending.LOST)
    return _Facts(
        job.state,
        job.exit_code,
        job.signal,
        job.hold or last_hold,
        job.reason,
        last is not None,
        interruption,
        (last.slot_memory_mb or last.request_memory_mb) if last else None,
        job.usage_mb,
        last_run=run,
    )


def _tasks(jobs: dict[int, _Facts]) -> dict[int, Task]:
    """Those that ran out of memory get their request from what the whole cluster teaches."""
    tasks = {index: _task(job) for index, job in jobs.items()}
    limits_mb = [task.outgrown_mb for task in tasks.values() if task.outgrown_mb]
    if not limits_mb:
        return tasks
    lesson = Lesson()
    for limit_mb in limits_mb:
        lesson.killed(limit_mb)
    for job in jobs.values():
        if job.state is State.COMPLETED:
            lesson.completed(job.usage_mb or 0, None, job.memory_mb)
    need = need_of(lesson, Requests(min(limits_mb)))
    # As in the engine, a few kills leave each job to the memory rule's step, and many speak for the whole cluster.
    wanted_mb = need.memory_mb or (need.guess_memory_mb if need.too_small else None) or 0
    for index, task in tasks.items():
        if task.outgrown_mb and task.request and (need.memory_mb or wanted_mb > task.request[1]):
            tasks[index] = task._replace(request=("request_memory", wanted_mb), proven=need.memory_mb is not None)
    return tasks


def _next_disk_kb(limit_kb: int, usage_kb: int) -> int:
    """HTCondor looks every few minutes, so the job may be far beyond its limit by then."""
    lesson = Lesson(disks=[(math.ceil(usage_kb / 1024), None)])
    return after_a_kill(limit_kb, _FACTOR, advised=(need_of(lesson, Requests(disk_mb=0)).disk_mb or 0) * 1024)


def _task(job: _Facts) -> Task:
    if job.state in _PLAIN:
        return Task(_PLAIN[job.state])
    if job.state is State.FAILED:
        return Task("FAILED", f"signal {job.signal}" if job.exit_code is None else f"exit code {job.exit_code}")
    if job.state is State.IDLE:
        return Task("REQUEUED" if job.started else "PENDING")
    if job.state is State.HELD and job.hold:
        return (_held_for(job, job.hold) or Task("PENDING", job.hold.reason))._replace(held=True)
    if _RESUBMITTED.search(job.removal or ""):
        return Task("REQUEUED", job.removal, replaced=True)
    if job.hold and (task := _held_for(job, job.hold)):
        return task
    clause = clause_in(job.removal, job.last_run)
    clues = (job.clues or Clues())._replace(clause=clause)
    if (cause := classify_removal(job.removal, clues).cause) in (*_RESOURCES, Cause.PERMANENT):
        return _trouble(job, cause, None, job.removal, clause)
    return _interrupted(job, job.interruption) if job.interruption else Task("CANCELLED", job.removal)


def _interrupted(job: _Facts, interruption: _Interruption) -> Task:
    reason, code, failed = interruption
    if (cause := cause_of_eviction(code, reason)) in _RESOURCES or (cause is Cause.PERMANENT and not code):
        return _trouble(job, cause, code, reason)
    if code:
        eviction = eviction_of(code, reason)
        failed = eviction in FAULTS or eviction is Eviction.NODE_MEMORY
    return Task("NODE_FAIL", reason or "the node was lost") if failed else Task("PREEMPTED", reason or "evicted")


def _held_for(job: _Facts, hold: Hold) -> Task | None:
    """None for a hold that says nothing against the job."""
    cause = classify(hold).cause
    if cause in (Cause.USER, Cause.SPOOLING):
        return None
    return _trouble(job, cause, hold.code, hold.reason, (hold.clues or Clues()).clause or clause_in(hold.reason))


def _trouble(job: _Facts, cause: Cause, code: int | None, reason: str | None, clause: HoldClause | None = None) -> Task:
    if cause in (Cause.MEMORY, Cause.DISK) and not follows_the_request(clause):
        return Task("OUT_OF_MEMORY" if cause is Cause.MEMORY else "FAILED", reason)
    if cause is Cause.MEMORY:
        limit, usage = max(job.memory_mb or 0, stated_limit_mb(reason) or 0), stated_usage_mb(reason) or 0
        step = ("request_memory", after_a_kill(limit, _FACTOR, advised=usage * 11 // 10)) if limit or usage else None
        return Task("OUT_OF_MEMORY", reason, step, outgrown_mb=max(limit, usage))
    if cause is Cause.RUNTIME:
        command, limit = _DURATION_COMMANDS.get(code or 0), stated_duration_s(reason) or 0
        return Task("TIMEOUT", reason, (command, limit * _FACTOR) if command and limit else None)
    if cause is Cause.DISK and job.disk_kb:
        return Task("FAILED", reason, ("request_disk", _next_disk_kb(job.disk_kb, job.disk_usage_kb or 0)))
    if cause is Cause.TRANSIENT and job.state is State.REMOVED:
        return Task("NODE_FAIL", reason)
    return Task("DEADLINE" if code == _MISSED_DEFERRAL else "FAILED", reason)

"""From a job's ClassAd to its counts of starts, and from DAGMan's to its counts of nodes."""

import re
from functools import lru_cache

import classad2

from htmedic.pool.counters import DagCounts, StartCounts
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import BINDINGS_FAULTS, has, integer, moment, text, value

_CRON = "CronMinute CronHour CronDayOfMonth CronMonth CronDayOfWeek".split()
_CHECKPOINTS = "SuccessCheckpointExitCode SuccessCheckpointExitSignal".split()
_OF_NODES = [f"DAG_Nodes{name}" for name in ("Total", "Done", "Prerun", "Queued", "Postrun", "Ready", "Failed")]
COUNTERS = [
    *"NumShadowStarts NumJobStarts NumJobCompletions NumHoldsByReason NumVacatesByReason RemoteWallClockTime".split(),
    *"JobLastCheckpointTime WhenToTransferOutput JobMaxRetries OnExitRemove PeriodicRelease ReleaseReason".split(),
    *("LastReleaseReason", "NumJobReconnects", *_CRON, *_CHECKPOINTS, *_OF_NODES, "DAG_Status", "DAG_AdUpdateTime"),
]
_COUNTS_TRIES = re.compile(r"\b(Num(Job|Shadow)Starts|NumJobCompletions|JobRunCount|Num(System)?Holds\w*)\b", re.I)
_OUTGREW = "JobOutOfResources"
_MOST_SINGLED_OUT = 4


def start_counts(ad: ClassAd) -> StartCounts | None:
    shadows = integer(ad, "NumShadowStarts") or 0
    if shadows < 2:
        return None
    # A schedd that restarts gives each running job a new shadow.
    runs = integer(ad, "NumJobStarts") or 0
    starts = max(shadows - (integer(ad, "NumJobReconnects") or 0), min(runs, shadows))
    holds, vacates = by_reason(ad, "NumHoldsByReason"), by_reason(ad, "NumVacatesByReason")
    peoples = holds.get("UserRequest", 0)
    before_any_start = holds.get("SubmittedOnHold", 0) + holds.get("SpoolingInput", 0)
    request_grows = not source_of(ad, "RequestMemory").isdigit()
    released = text(ad, "ReleaseReason") or text(ad, "LastReleaseReason") or ""
    keeps_output = (text(ad, "WhenToTransferOutput") or "").upper() == "ON_EXIT_OR_EVICT"
    exit_code = None if value(ad, "ExitBySignal") is True else integer(ad, "ExitCode")
    return StartCounts(
        starts,
        runs=runs,
        exits=integer(ad, "NumJobCompletions") or 0,
        holds=max(0, (integer(ad, "NumHolds") or 0) - peoples - before_any_start),
        peoples_holds=peoples,
        climbs=max(holds.get(_OUTGREW, 0) * request_grows, vacates.get(_OUTGREW, 0) - holds.get(_OUTGREW, 0)),
        wall_s=integer(ad, "RemoteWallClockTime") or 0,
        cron=any(has(ad, name) for name in _CRON),
        checkpoints=keeps_output or any(has(ad, name) for name in _CHECKPOINTS),
        checkpoint_code=integer(ad, "SuccessCheckpointExitCode"),
        checkpointed=moment(ad, "JobLastCheckpointTime"),
        max_retries=integer(ad, "JobMaxRetries"),
        exits_bounded=bool(_COUNTS_TRIES.search(source_of(ad, "OnExitRemove"))),
        released_by="site" if "SYSTEM_PERIODIC" in released else "job" if "PeriodicRelease" in released else None,
        releases_bounded=bool(_COUNTS_TRIES.search(source_of(ad, "PeriodicRelease") + " " + released)),
        last_exit_code=exit_code,
        requeue_code=exit_code if exit_code and exit_code in _singled_out(source_of(ad, "OnExitRemove")) else None,
    )


@lru_cache(maxsize=256)
def _singled_out(on_exit_remove: str) -> tuple[int, ...]:
    """The exit codes that it queues again, if they are only a few."""
    if "exitcode" not in on_exit_remove.lower():
        return ()
    trial, requeued = classad2.ClassAd({"ExitBySignal": False}), []
    try:
        trial["OnExitRemove"] = classad2.ExprTree(on_exit_remove)
    except BINDINGS_FAULTS:
        return ()
    for code in range(256):
        trial["ExitCode"] = code
        if value(trial, "OnExitRemove") is not True:
            requeued.append(code)
        if len(requeued) > _MOST_SINGLED_OUT:
            return ()
    return tuple(requeued)


def node_counts(ad: ClassAd) -> DagCounts | None:
    total, done, pre, queued, post, ready, failed = (integer(ad, name) or 0 for name in _OF_NODES)
    status, updated = integer(ad, "DAG_Status") or 0, moment(ad, "DAG_AdUpdateTime")
    return DagCounts(total, done, pre, queued, post, ready, failed, status, updated) if total else None


def by_reason(ad: ClassAd, name: str) -> dict[str, int]:
    """The counts in a nested ad, such as NumHoldsByReason."""
    nested = value(ad, name)
    try:
        reasons = list(nested) if isinstance(nested, classad2.ClassAd) else []
    except BINDINGS_FAULTS:
        return {}
    return {reason: count for reason in reasons if (count := integer(nested, reason) or 0) > 0}


def source_of(ad: ClassAd, name: str) -> str:
    """Empty for an attribute that is missing or cannot be read."""
    try:
        return repr(ad.lookup(name)) if has(ad, name) else ""
    except BINDINGS_FAULTS:
        return ""

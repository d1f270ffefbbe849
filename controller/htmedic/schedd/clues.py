"""From the ad of a held or removed job to what it adds to the reason."""

import classad2

from htmedic.pool.ads import IDLE, RUNNING
from htmedic.pool.clauses import HoldClause
from htmedic.pool.holds import Cause, Clues, Overuse
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import integer, moment, text, value

# The attributes in which sites and workflow tools keep a limit on run time, each with its unit in seconds.
_TIME_LIMITS = {
    **dict.fromkeys(("MaxRuntime", "RequestRuntime", "BatchRuntime", "JOB_EXPECTED_MAX_LIFETIME"), 1),
    **dict.fromkeys(("MaxWallTimeMins", "MaxWallTimeMinsRun"), 60),
}
_RESULTS = {12: "OutputPluginResultList", 13: "InputPluginResultList"}
FOR_CLUES = [
    *"ResidentSetSize_RAW DiskUsage_RAW DiskProvisioned LastJobStatus OnExitHold".split(),
    *_TIME_LIMITS,
    *_RESULTS.values(),
]
_LONGEST_ERROR = 1000


def clues_in(ad: ClassAd, clause: HoldClause | None = None) -> Clues | None:
    overused = tuple(each for each in (_memory(ad), _disk(ad), _run_time(ad)) if each.used > each.limit > 0)
    signal = integer(ad, "ExitSignal") if value(ad, "ExitBySignal") is True else None
    exit_code = integer(ad, "ExitCode") if signal is None else None
    just_exited = (exit_code, signal) != (None, None) and integer(ad, "LastJobStatus") != IDLE
    clues = Clues(
        overused,
        exit_code,
        signal,
        just_exited and value(ad, "OnExitHold") is True,
        *_failed_transfer(ad),
        clause=clause,
    )
    return None if clues == Clues() else clues


def _limit(ad: ClassAd, resource: str) -> int:
    """A request may have been raised since. What the slot had stays as it was."""
    return min(filter(None, (integer(ad, f"Request{resource}"), integer(ad, f"{resource}Provisioned"))), default=0)


def _memory(ad: ClassAd) -> Overuse:
    """The schedd rounds usage up by as much as a quarter, so the exact figure comes first."""
    used_mb = (integer(ad, "ResidentSetSize_RAW") or 0) // 1024 or integer(ad, "MemoryUsage")
    return Overuse(Cause.MEMORY, used_mb or 0, _limit(ad, "Memory"))


def _disk(ad: ClassAd) -> Overuse:
    return Overuse(Cause.DISK, integer(ad, "DiskUsage_RAW") or integer(ad, "DiskUsage") or 0, _limit(ad, "Disk"))


def _run_time(ad: ClassAd) -> Overuse:
    started, stopped = moment(ad, "JobCurrentStartDate"), moment(ad, "EnteredCurrentStatus")
    ran_s = 0
    if integer(ad, "LastJobStatus") in (None, RUNNING):
        if started and stopped:
            ran_s = stopped - started
        elif integer(ad, "NumJobStarts") in (None, 1):
            ran_s = integer(ad, "RemoteWallClockTime") or 0
    limits_s = ((integer(ad, name) or 0) * unit_s for name, unit_s in _TIME_LIMITS.items())
    return Overuse(Cause.RUNTIME, ran_s, max(limits_s))


def _failed_transfer(ad: ClassAd) -> tuple[str | None, bool | None]:
    """What its plugin said of the first file that failed, and whether it asks for another try."""
    name = _RESULTS.get(integer(ad, "HoldReasonCode") or 0)
    for result in _ads_in(ad, name) if name else ():
        if value(result, "TransferSuccess") is not True:
            tries = _ads_in(result, "TransferErrorData")
            status = integer(result, "TransferHTTPStatusCode")
            said = (
                f"HTTP status {status}" if status else None,
                text(result, "TransferError"),
                *(text(each, "ErrorString") for each in tries[-1:]),
            )
            return "; ".join(filter(None, said))[:_LONGEST_ERROR] or None, _is_retryable(result, tries)
    return None, None


def _is_retryable(result: ClassAd, tries: list[ClassAd]) -> bool | None:
    """`Retryable` is the seconds to wait, or -1 for never."""
    if isinstance(said := value(result, "TransferRetryable"), bool):
        return said
    wait_s = integer(tries[-1], "Retryable") if tries else None
    return None if wait_s is None else wait_s >= 0


def _ads_in(ad: ClassAd, name: str) -> list[ClassAd]:
    listed = value(ad, name)
    return [each for each in listed if isinstance(each, classad2.ClassAd)] if isinstance(listed, list) else []

"""Which holds stand or fall together, and when a released job has got past the point at which it failed.

Like holds are one owner's, so that nobody's bad path keeps back another's jobs. Their wording counts only where htmedic
does not understand it: a plugin words one outage in many ways, and each wording would have trials of its own.
"""

import re
from functools import lru_cache

from htmedic.diagnosis.hold_groups import group_key
from htmedic.pool.holds import Cause, Diagnosis, Hold, Stage
from htmedic.pool.jobs import Job, State
from htmedic.pool.retries import FaultKey, Retry

_TRIED = (Cause.TRANSIENT, Cause.UNKNOWN, Cause.PERMANENT)  # the last only if a site's rule releases them
_SERVER = re.compile(r"\b([a-z][a-z0-9+.-]{0,30}://)(?:[^\s/@]{0,200}@)?([\w.:\[\]-]{0,260})", re.IGNORECASE)
_LONGEST_TEXT = 4096
_MARGIN_S = 60


def fault_of(job: Job, hold: Hold, diagnosis: Diagnosis) -> FaultKey | None:
    """None if one job's release would say nothing of the others', or would be no cheaper than finding out."""
    if diagnosis.cause not in _TRIED or (diagnosis.of_a_node and diagnosis.stage in (Stage.INPUT, Stage.START)):
        return None
    kind = f"{hold.code} {diagnosis.code}"
    if diagnosis.cause == Cause.UNKNOWN or diagnosis.needs_naming or (diagnosis.built_in and not diagnosis.stage):
        kind += f" {hold.subcode} {group_key(diagnosis.cause, hold.reason)}"
    return FaultKey(job.schedd, job.person, _server_in(hold.reason or ""), kind, diagnosis.stage)


@lru_cache(maxsize=4096)
def _server_in(reason: str) -> str:
    """The last URL is the job's own. Any before it are the caches that a plugin tried."""
    found = _SERVER.findall(reason[:_LONGEST_TEXT])
    return "".join(found[-1]).rstrip(".:").lower() if found else ""


def last_attempt_s(job: Job) -> float:
    """0 for a held job whose hold ended no attempt."""
    last = job.attempts[-1] if job.attempts else None
    if last is None or last.ended is None or last.ended < job.since - _MARGIN_S:
        return 0.0
    return max(0.0, last.ended - min(last.started, last.claimed or last.started))


def has_got_past(retry: Retry, job: Job) -> bool:
    """By its state. HTCondor logs a job's start once its input has arrived, and its end once its output has."""
    if job.state in (State.COMPLETED, State.FAILED):
        return True
    began = job.state is State.RUNNING and job.attempts and job.attempts[-1].logged and job.attempts[-1].ended is None
    return bool(began and retry.fault and retry.fault.stage is Stage.INPUT)


def has_outlived(retry: Retry, now: float) -> bool:
    """Whether it has run for far longer than it took to fail. That says nothing of its output."""
    if not retry.running or (retry.fault and retry.fault.stage is Stage.OUTPUT):
        return False
    return now - retry.moved > 2 * retry.took_s + _MARGIN_S

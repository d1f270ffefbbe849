"""How each job of one cluster stands or ended, from the queue and from history."""

from typing import NamedTuple

import classad2

from htmedic.diagnosis.expressions.holding import true_clause
from htmedic.pool.ads import COMPLETED, HELD, REMOVED, WAITING, JobAd
from htmedic.pool.clauses import HoldClause
from htmedic.pool.holds import Hold
from htmedic.pool.jobs import State
from htmedic.schedd.ads import RESUBMIT_OF, TRACKED, job_ad, local_id
from htmedic.schedd.clues import clues_in
from htmedic.schedd.condor import CondorQueue
from htmedic.schedd.queue import ClassAd, ScheddError
from htmedic.schedd.time_shares import in_shares
from htmedic.schedd.values import has, integer, text, value

_PROJECTION = [
    *TRACKED,
    *"""
    TotalSubmitProcs JobMaterializeNextProcId LastJobStatus LastHoldReasonCode LastHoldReasonSubCode LastHoldReason
    NumJobStarts NumShadowExceptions LastVacateTime JobDisconnectedDate
    DiskProvisioned
    """.split(),
]
_MOST_JOBS = 1_000_000
_NEXT_PROC = "JobMaterializeNextProcId"


class Member(NamedTuple):
    ad: JobAd
    started: bool
    last_hold: Hold | None  # if it was removed while held
    interruption: str | None  # if it was removed while waiting to run again: why it had been stopped, or ""
    node_lost: bool  # as far as can be told without a code
    vacate_code: int | None
    slot_disk_kb: int | None
    copy: str | None = None  # the id of the one that htmedic made after it had left the queue


class Cluster(NamedTuple):
    members: list[Member]
    size: int | None  # as submitted
    materialized: int | None  # how many jobs its factory has made, if it has or had one
    growing: bool | None  # whether the factory is still there; None if that could not be asked


def read_cluster(queue: CondorQueue, cluster: int) -> Cluster:
    """The factory, the queue and then history, so that a job which is just moving on is not missed."""
    constraint = f"ClusterId == {cluster:d}"
    factories = _factories(queue, constraint)
    queued = queue.query(constraint, _PROJECTION)
    newest = queued or factories or queue.history(constraint, _PROJECTION, 1)
    if not newest:
        return Cluster([], None, None, False)
    size, late = integer(newest[0], "TotalSubmitProcs"), _NEXT_PROC in newest[0]
    gone = queue.history(constraint, _PROJECTION, min(size or _MOST_JOBS, _MOST_JOBS)) if len(queued) != size else []
    # A schedd that lost its spool has used this number before.
    earliest = 0 if late else (integer(newest[0], "QDate") or 0) - 600
    members: dict[int, Member] = {}
    for ad, in_full in in_shares((*queued, *gone)):
        if (job := job_ad(ad, in_full=in_full)) and job.submitted >= earliest:
            members.setdefault(job.proc, _member(ad, job))
    if any(member.ad.state in (State.FAILED, State.REMOVED) for member in members.values()):
        _find_copies(queue, cluster, members)
    made = max(integer(ad, _NEXT_PROC) or 0 for ad in (*newest, *gone)) if late else None
    return Cluster(list(members.values()), size, made, None if factories is None else bool(factories))


def _find_copies(queue: CondorQueue, cluster: int, members: dict[int, Member]) -> None:
    named = {(f"{cluster}.{proc}#{each.ad.submitted}", each.ad.owner): proc for proc, each in members.items()}
    prefix, projection = f"{cluster:d}.", ["ClusterId", "ProcId", "Owner", RESUBMIT_OF]
    started = f'substr({RESUBMIT_OF}, 0, {len(prefix)}) =?= "{prefix}" && HTMedicInert =?= false'
    for ad in (*queue.query(started, projection), *queue.history(started, projection, len(members))):
        if (proc := named.get((text(ad, RESUBMIT_OF) or "", text(ad, "Owner")))) is not None:
            members[proc] = members[proc]._replace(copy="{}.{}".format(*local_id(ad)))


def _factories(queue: CondorQueue, constraint: str) -> list[ClassAd] | None:
    """A paused factory can have no job in the queue, and only its cluster's own ad shows it."""
    try:
        return queue.factories(constraint, ["TotalSubmitProcs", _NEXT_PROC])
    except ScheddError:
        return None


def _member(ad: ClassAd, job: JobAd) -> Member:
    before = integer(ad, "LastJobStatus") if job.status == REMOVED else None
    if before == COMPLETED:  # it lingered in the queue, as a spooled job does, and removing it undid none of its work
        signal = (integer(ad, "ExitSignal") or 0) if value(ad, "ExitBySignal") is True else None
        exit_code = integer(ad, "ExitCode") if signal is None else None
        job = job._replace(status=COMPLETED, reason=None, exit_code=exit_code, signal=signal)
    codes = integer(ad, "LastHoldReasonCode"), integer(ad, "LastHoldReasonSubCode")
    hold = Hold(*codes, text(ad, "LastHoldReason"), clues_in(ad, _last_clause(ad) if before == HELD else None))
    started, shadow_died = bool(integer(ad, "NumJobStarts")), bool(integer(ad, "NumShadowExceptions"))
    vacated = integer(ad, "VacateReasonCode")  # which old releases do not give
    # A hold vacates a job too, and the ad does not say which of the two came last.
    interrupted = (
        before in WAITING and not job.holds and (shadow_died or vacated or (started and has(ad, "LastVacateTime")))
    )
    return Member(
        job,
        started,
        hold if before == HELD else None,
        (text(ad, "VacateReason") or "") if interrupted else None,
        shadow_died or has(ad, "JobDisconnectedDate"),
        vacated,
        integer(ad, "DiskProvisioned"),
    )


def _last_clause(ad: ClassAd) -> HoldClause | None:
    """Of the hold that it was removed from. The removal has renamed that hold's attributes, and overwritten its time."""
    held = classad2.ClassAd()
    held.update(ad)
    for name in ("HoldReason", "HoldReasonCode", "HoldReasonSubCode"):
        held[name] = classad2.ExprTree(f"Last{name}")
    held["EnteredCurrentStatus"] = integer(ad, "LastVacateTime") or integer(ad, "EnteredCurrentStatus") or 0
    del held["LastJobStatus"]
    return true_clause(held)

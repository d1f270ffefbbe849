"""From a job's ClassAd to what the pool and the rules know of it."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from sys import intern

import classad2

from htmedic.diagnosis.expressions.holding import BY_THE_JOB, BY_THE_SITE, HOLD_ATTRIBUTES, true_clause
from htmedic.diagnosis.expressions.releasing import RELEASE_ATTRIBUTES, coming_release
from htmedic.diagnosis.expressions.site import NO_POLICY, SitePolicy
from htmedic.pool.ads import COMPLETED, HELD, REMOVED, TRANSFERRING_OUTPUT, WAITING, JobAd
from htmedic.pool.counters import is_dagman
from htmedic.pool.inspections import UNSTARTED_COPY, Flaw, Inspection, Unreadable
from htmedic.pool.jobs import LocalId
from htmedic.pool.programs import mark_of, program_of
from htmedic.schedd.clues import FOR_CLUES, clues_in
from htmedic.schedd.counters import COUNTERS, node_counts, start_counts
from htmedic.schedd.ladders import LADDER_ATTRIBUTES, with_steps_left
from htmedic.schedd.mailing import FOR_MAIL, mail_wish
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.raise_marks import RAISED_FROM, was_raised_in_this_hold
from htmedic.schedd.steering import avoided_nodes
from htmedic.schedd.values import BINDINGS_FAULTS, LAST_TIME, has, integer, moment, text, value, wording

RESUBMIT_OF = "HTMedicResubmitOf"
INERT = "HTMedicInert"  # true of a copy that htmedic has not yet started
FACTORY_SIZES = "HTMedicFactoryMemory"
UNREADABLE = "HTMedicUnreadable"  # only in our copy of an ad: a flaw, and the attributes that had to be left out

TRACKED = (
    "ClusterId ProcId QDate JobStatus EnteredCurrentStatus Owner JobBatchName Cmd RequestMemory RequestDisk RequestCpus "
    "RequestGPUs MemoryProvisioned MemoryUsage RemoteHost LastRemoteHost JobCurrentStartDate NumHolds HoldReasonCode "
    f"HoldReasonSubCode HoldReason RemoveReason ExitCode ExitSignal ExitBySignal DAGManJobId DAGNodeName {RESUBMIT_OF} "
    "User GlobalJobId JobSuccessExitCode VacateReasonCode VacateReason JobCoolDownExpiration "
    f"Args Arguments DiskUsage JobMaterializeNextProcId TotalSubmitProcs {FACTORY_SIZES} DAGParentNodeNames"
).split()
TRACKED = list(dict.fromkeys([*TRACKED, *COUNTERS, *FOR_CLUES, *HOLD_ATTRIBUTES, *FOR_MAIL]))
_FOR_RULES = """
    JobUniverse AllowedJobDuration
    AllowedExecuteDuration HTMedic Requirements RequireGPUs StageInStart StageInFinish SUBMIT_Iwd
    CommonInputFiles CommonInputCatalogs
    WantParallelScheduling JobMaterializeDigestFile TransferringInput TransferringOutput JobMaxRetries HTMedicAvoid
""".split()
INSPECTED = [*TRACKED, *_FOR_RULES, INERT, *RELEASE_ATTRIBUTES, *LADDER_ATTRIBUTES, RAISED_FROM]

# A job is left to people if one of these cannot be read. A call compares those of the first line with what was judged.
_COMPARED = "QDate EnteredCurrentStatus NumHolds HoldReasonCode".split()
_NUMBERS = "RequestMemory RequestDisk RequestCpus RequestGPUs JobUniverse DAGManJobId".split()
_DECISIVE = [*_COMPARED, *_NUMBERS, "HTMedic", "Requirements", "RequireGPUs", "PeriodicRelease", *LADDER_ATTRIBUTES]

_PARALLEL, _SCHEDULER, _GRID = 11, 7, 9
_LONGEST_PARENTS = 256


def local_id(ad: ClassAd) -> LocalId:
    return ad["ClusterId"], ad["ProcId"]


def job_ad(ad: ClassAd, domain: str | None = None, site: SitePolicy = NO_POLICY, in_full: bool = True) -> JobAd | None:
    """None for an ad that is not one job's. `domain` is the schedd's own, where it is known.

    Unless it is read `in_full`, it lacks the clause that held it.
    """
    cluster, proc, status = integer(ad, "ClusterId"), integer(ad, "ProcId"), integer(ad, "JobStatus")
    if cluster is None or proc is None or status is None or proc < 0:
        return None
    held, exited = status == HELD, status == COMPLETED
    signalled = exited and value(ad, "ExitBySignal") is True
    user, global_id = text(ad, "User"), text(ad, "GlobalJobId")
    command, arguments = text(ad, "Cmd"), text(ad, "Arguments") or text(ad, "Args")
    made, dag_id = integer(ad, "JobMaterializeNextProcId"), integer(ad, "DAGManJobId")
    code = integer(ad, "HoldReasonCode") if held else None
    clause = true_clause(ad, site) if in_full and code in (BY_THE_JOB, BY_THE_SITE) else None
    return JobAd(
        cluster,
        proc,
        moment(ad, "QDate") or 0,
        status,
        moment(ad, "EnteredCurrentStatus"),
        _owner(text(ad, "Owner"), user, domain),
        text(ad, "JobBatchName"),
        command,
        integer(ad, "RequestMemory"),
        integer(ad, "RequestDisk"),
        integer(ad, "RequestCpus"),
        integer(ad, "RequestGPUs"),
        integer(ad, "MemoryProvisioned"),
        integer(ad, "MemoryUsage"),
        text(ad, "RemoteHost") or text(ad, "LastRemoteHost"),
        moment(ad, "JobCurrentStartDate"),
        integer(ad, "NumHolds"),
        code,
        integer(ad, "HoldReasonSubCode") if held else None,
        wording(ad, "HoldReason") if held else wording(ad, "RemoveReason") if status == REMOVED else None,
        integer(ad, "ExitCode") if exited and not signalled else None,
        (integer(ad, "ExitSignal") or 0) if signalled else None,
        dag_id,
        text(ad, "DAGNodeName"),
        text(ad, RESUBMIT_OF),
        user and intern(user),
        integer(ad, "JobSuccessExitCode") or 0,
        global_id and intern(global_id.partition("#")[0]),
        *(_eviction(ad) if status in WAITING and has(ad, "VacateReasonCode") else (None, None, None)),
        program_of(command, arguments),
        mark_of(arguments, proc),
        integer(ad, "DiskUsage"),
        made is not None and made != integer(ad, "TotalSubmitProcs"),
        factory_sizes_mb(ad) if made is not None else (),
        start_counts(ad),
        node_counts(ad) if is_dagman(command) else None,
        _parents(ad) if dag_id is not None else None,
        clues_in(ad, clause) if status in (HELD, REMOVED) else None,
        mail_wish(ad),
    )


def factory_sizes_mb(ad: ClassAd) -> tuple[int, ...]:
    listed = text(ad, FACTORY_SIZES) or ""
    return tuple(map(int, listed.split())) if re.fullmatch(r"[0-9]{1,9}( [0-9]{1,9})+", listed) else ()


def _parents(ad: ClassAd) -> str | None:
    names = text(ad, "DAGParentNodeNames") or ""
    return (names if len(names) <= _LONGEST_PARENTS else names[:_LONGEST_PARENTS].rpartition(",")[0]) or None


def _eviction(ad: ClassAd) -> tuple[int | None, str | None, int | None]:
    return integer(ad, "VacateReasonCode"), wording(ad, "VacateReason"), moment(ad, "JobCoolDownExpiration")


def _owner(claimed: str | None, user: str | None, domain: str | None) -> str | None:
    """The bare name only if it is that of `User`, so that no job joins the lessons and sums of someone else."""
    is_anothers = user and claimed and "@" in user and claimed != user.rpartition("@")[0]
    return user if is_anothers or _is_foreign(user, domain) else claimed


def _is_foreign(user: str | None, domain: str | None) -> bool:
    return bool(user and domain and "@" in user and user.rpartition("@")[2].lower() != domain.lower())


def inspection(
    ad: ClassAd,
    in_queue: bool = True,
    conditions: Iterable[str] = (),
    domain: str | None = None,
    site: SitePolicy = NO_POLICY,
    attributes: Sequence[str] = (),
    in_full: bool = True,
) -> Inspection | None:
    """Without what only other ads can tell: the largest slot, and whether its DAG is held."""
    job = job_ad(ad, domain, site, in_full)
    if job is None:
        return None
    universe, opt_in, source = integer(ad, "JobUniverse"), value(ad, "HTMedic"), _source(ad)
    unreadable = _unreadable(ad) if source else Unreadable(Flaw.NOT_UTF8)
    if unreadable:
        return Inspection(job, source or "[]", in_queue, universe, uncloneable="unreadable", unreadable=unreadable)
    return Inspection(
        job,
        source,
        in_queue,
        universe,
        (integer(ad, "ResidentSetSize_RAW") or 0) // 1024 or None,
        integer(ad, "DiskProvisioned"),
        integer(ad, "DiskUsage_RAW") or integer(ad, "DiskUsage"),
        integer(ad, "AllowedJobDuration"),
        integer(ad, "AllowedExecuteDuration"),
        opted_out=str(opt_in).strip().lower() in ("false", "0", "no", "off"),
        releases_itself=_releases_itself(ad),
        own_steps=with_steps_left(ad),
        rounded_disk_usage_kb=integer(ad, "DiskUsage"),
        common_files=bool(text(ad, "CommonInputFiles") or text(ad, "CommonInputCatalogs")),
        uncloneable=_uncloneable(ad, job, universe),
        transferring=job.status == TRANSFERRING_OUTPUT
        or any(value(ad, name) is True for name in ("TransferringInput", "TransferringOutput")),
        max_retries=integer(ad, "JobMaxRetries"),
        avoids=avoided_nodes(ad),
        conditions=tuple((condition, _holds(condition, ad)) for condition in conditions),
        release=coming_release(ad, site) if job.status == HELD and in_full else None,
        site_values=tuple((name, found) for name in attributes if (found := integer(ad, name)) is not None),
        site_raised=tuple(name for name in attributes if was_raised_in_this_hold(ad, name)),
        unfinished=not in_full,
    )


def _source(ad: ClassAd) -> str:
    try:
        return repr(ad)
    except BINDINGS_FAULTS:
        return ""


def _holds(condition: str, ad: ClassAd) -> bool | None:
    try:
        result = _expression(condition).eval(ad)
    except BINDINGS_FAULTS:
        return None
    return None if result is classad2.Value.Error else result is True


_expression = lru_cache(maxsize=4096)(classad2.ExprTree)


def _unreadable(ad: ClassAd) -> Unreadable | None:
    flaw, *names = (text(ad, UNREADABLE) or "").split(" ")
    if flaw in (Flaw.UNPARSED, Flaw.UNSEARCHED, Flaw.FATAL):
        return Unreadable(Flaw(flaw), tuple(names))
    flaws = {name: found for name in _DECISIVE if (found := _flaw_in(ad, name))}
    first = next(iter(flaws.values()), None)
    return Unreadable(first, tuple(name for name, each in flaws.items() if each is first)) if first else None


def _flaw_in(ad: ClassAd, name: str) -> Flaw | None:
    try:
        found = ad.get(name)
        if isinstance(found, classad2.ExprTree) and name not in _COMPARED:
            ad.externalRefs(found)  # which follows every branch, where an evaluation follows one
            found = ad.eval(name)
    except UnicodeError:
        return Flaw.NOT_UTF8
    except BINDINGS_FAULTS:
        return Flaw.TANGLED
    if found is None or found is classad2.Value.Undefined:
        return None
    if name in _COMPARED:
        return None if type(found) is int and 0 <= found < LAST_TIME else Flaw.NOT_A_NUMBER
    return Flaw.NOT_A_NUMBER if name in _NUMBERS and integer(ad, name) is None else None


def _releases_itself(ad: ClassAd) -> bool:
    return has(ad, "PeriodicRelease") and repr(ad.lookup("PeriodicRelease")) not in ("false", "0", "undefined")


def _uncloneable(ad: ClassAd, job: JobAd, universe: int | None) -> str | None:
    if job.resubmit_of and value(ad, INERT) is True:
        return UNSTARTED_COPY
    if job.dag_id is not None:
        return "dag_node"
    if "@" in (job.owner or ""):  # a clone would belong to its namesake in the schedd's own domain
        return "other_domain"
    if universe == _SCHEDULER:
        return "scheduler"
    if universe == _GRID:  # it is not matched, so nothing but its hold would keep a spare clone from running
        return "grid"
    if universe == _PARALLEL or value(ad, "WantParallelScheduling") is True:
        return "parallel"
    if has(ad, "JobMaterializeDigestFile"):
        return "late_materialized"
    if has(ad, "StageInStart") or has(ad, "StageInFinish") or has(ad, "SUBMIT_Iwd") or job.hold_code == 16:
        return "spooled"
    return None

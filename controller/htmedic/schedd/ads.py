"""From ClassAds to plain values. Owners control most attributes, so any may be missing, an expression or ill-typed."""

import re

import classad2

from htmedic.pool.ads import COMPLETED, HELD, REMOVED, TRANSFERRING_OUTPUT, JobAd
from htmedic.pool.inspections import Inspection
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.steering import avoided_nodes

RESUBMIT_OF = "HTMedicResubmitOf"

TRACKED = (
    "ClusterId ProcId QDate JobStatus EnteredCurrentStatus Owner JobBatchName Cmd RequestMemory RequestDisk RequestCpus "
    "RequestGPUs MemoryProvisioned MemoryUsage RemoteHost LastRemoteHost JobCurrentStartDate NumHolds HoldReasonCode "
    f"HoldReasonSubCode HoldReason RemoveReason ExitCode ExitSignal ExitBySignal DAGManJobId DAGNodeName {RESUBMIT_OF}"
).split()
_FOR_RULES = """
    JobUniverse DiskProvisioned DiskUsage DiskUsage_RAW ResidentSetSize_RAW AllowedJobDuration
    AllowedExecuteDuration HTMedic Requirements RequireGPUs PeriodicRelease TransformOnEvict RetryRequestMemory
    RetryRequestDisk TransformBody_RequestMemory TransformBody_RequestDisk StageInStart StageInFinish SUBMIT_Iwd
    WantParallelScheduling JobMaterializeDigestFile TransferringInput TransferringOutput JobMaxRetries HTMedicAvoid
""".split()
INSPECTED = [*TRACKED, *_FOR_RULES]

_LONGEST_TEXT = 8192
_PARALLEL, _SCHEDULER, _GRID = 11, 7, 9


def value(ad: ClassAd, name: str) -> object:
    try:
        found = ad.get(name)
        return ad.eval(name) if isinstance(found, classad2.ExprTree) else found
    except (ValueError, SystemError):  # text that is not UTF-8
        return None


def integer(ad: ClassAd, name: str) -> int | None:
    """Undefined is an enum that would pass for 2, hence the exact types."""
    found = value(ad, name)
    return int(found) if (type(found) is int or type(found) is float) and abs(found) < 1e18 else None


def text(ad: ClassAd, name: str) -> str | None:
    found = value(ad, name)
    return found[:_LONGEST_TEXT] if type(found) is str else None


def job_ad(ad: ClassAd) -> JobAd | None:
    """None for an ad that is not one job's."""
    cluster, proc, status = integer(ad, "ClusterId"), integer(ad, "ProcId"), integer(ad, "JobStatus")
    if cluster is None or proc is None or status is None or proc < 0:
        return None
    held, exited = status == HELD, status == COMPLETED
    signalled = exited and value(ad, "ExitBySignal") is True
    return JobAd(
        cluster,
        proc,
        integer(ad, "QDate") or 0,
        status,
        integer(ad, "EnteredCurrentStatus"),
        text(ad, "Owner"),
        text(ad, "JobBatchName"),
        text(ad, "Cmd"),
        integer(ad, "RequestMemory"),
        integer(ad, "RequestDisk"),
        integer(ad, "RequestCpus"),
        integer(ad, "RequestGPUs"),
        integer(ad, "MemoryProvisioned"),
        integer(ad, "MemoryUsage"),
        text(ad, "RemoteHost") or text(ad, "LastRemoteHost"),
        integer(ad, "JobCurrentStartDate"),
        integer(ad, "NumHolds"),
        integer(ad, "HoldReasonCode") if held else None,
        integer(ad, "HoldReasonSubCode") if held else None,
        text(ad, "HoldReason") if held else text(ad, "RemoveReason") if status == REMOVED else None,
        integer(ad, "ExitCode") if exited and not signalled else None,
        (integer(ad, "ExitSignal") or 0) if signalled else None,
        integer(ad, "DAGManJobId"),
        text(ad, "DAGNodeName"),
        text(ad, RESUBMIT_OF),
    )


def inspection(ad: ClassAd, in_queue: bool = True) -> Inspection | None:
    """Without what only other ads can tell: the largest slot, and whether its DAG is held."""
    job = job_ad(ad)
    if job is None:
        return None
    universe, opt_in = integer(ad, "JobUniverse"), value(ad, "HTMedic")
    return Inspection(
        job,
        repr(ad),
        in_queue,
        universe,
        (integer(ad, "ResidentSetSize_RAW") or 0) // 1024 or None,
        integer(ad, "DiskProvisioned"),
        integer(ad, "DiskUsage_RAW") or integer(ad, "DiskUsage"),
        integer(ad, "AllowedJobDuration"),
        integer(ad, "AllowedExecuteDuration"),
        opted_out=str(opt_in).strip().lower() in ("false", "0", "no", "off"),
        self_managed=_self_managed(ad),
        uncloneable=_uncloneable(ad, job, universe),
        transferring=job.status == TRANSFERRING_OUTPUT
        or any(value(ad, name) is True for name in ("TransferringInput", "TransferringOutput")),
        max_retries=integer(ad, "JobMaxRetries"),
        avoids=avoided_nodes(ad),
    )


def _self_managed(ad: ClassAd) -> str | None:
    if "PeriodicRelease" in ad and repr(ad.lookup("PeriodicRelease")) not in ("false", "0", "undefined"):
        return "periodic_release"
    for resource in ("Memory", "Disk") if "TransformOnEvict" in ad else ():
        request = f"Request{resource}"
        if request.lower() in (text(ad, "TransformOnEvict") or "").lower():
            # Either a list of steps, or a transform in which the largest number is the last step.
            steps = repr(ad.lookup(f"Retry{request}")) if f"Retry{request}" in ad else None
            steps = steps or (text(ad, f"TransformBody_{request}") or "").partition("SET ")[2]
            last = max(map(int, re.findall(r"\d{1,18}", steps)), default=None)
            if last is None or (integer(ad, request) or 0) < last:
                return f"retry_request_{resource.lower()}"
    return None


def _uncloneable(ad: ClassAd, job: JobAd, universe: int | None) -> str | None:
    if job.dag_id is not None:
        return "dag_node"
    if universe == _SCHEDULER:
        return "scheduler"
    if universe == _GRID:  # it is not matched, so nothing but its hold would keep a spare clone from running
        return "grid"
    if universe == _PARALLEL or value(ad, "WantParallelScheduling") is True:
        return "parallel"
    if "JobMaterializeDigestFile" in ad:
        return "late_materialized"
    if "StageInStart" in ad or "StageInFinish" in ad or "SUBMIT_Iwd" in ad or job.hold_code == 16:
        return "spooled"
    return None

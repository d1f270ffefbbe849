"""Ads as HTCondor 25 writes them. tests/real_pool has the same cases on its daemons."""

import classad2
import htcondor2  # noqa: F401  it adds functions that a slot's limits call
import pytest

from htmedic.pool.ads import AWAITING_COMMON_FILES, HELD, IDLE, PREPARING
from htmedic.schedd.clone_ad import inherited
from htmedic.schedd.queue import Verb
from htmedic.simulator.schedd import slot_ad
from tests.support.policies import rule

WHEN = r"REQUIREMENTS (VacateReasonCode==21 || VacateReasonCode == 34) && VacateReasonSubCode == 102\036"
INCREASING = f"""
    TransformOnEvict = "RequestMemory RequestDisk"; NextRequestMemory = RequestMemory + 1024; MaxRequestMemory = 4096;
    TransformBody_RequestMemory = "{WHEN}EVALSET RequestMemory MIN({{NextRequestMemory, MaxRequestMemory}})"
"""
REQUIREMENTS = """
    (versionGE(split(TARGET.CondorVersion)[1],"25.12.0") || (TARGET.Disk >= RequestDisk)) && (TARGET.Memory >= RequestMemory)
"""
WITHIN_LIMITS = """
    MY.Cpus > 0 && TARGET.RequestCpus <= MY.Cpus && MY.Memory > 0 && TARGET.RequestMemory <= MY.Memory && MY.Disk > 0 &&
    (TARGET.RequestDisk - ifthenelse(MappingMethod ?: "" != "Copy",ifthenelse(RequestedCatalogs =?= undefined ||
    catalogs =?= undefined,0,sum(evalInEachContext(member(CatalogID,RequestedCatalogIDs) ? CatalogSize : 0,catalogs))),0))
    <= MY.Disk && (TARGET.RequestGPUs =?= undefined || MY.GPUs >= TARGET.RequestGPUs)
"""
OVER_DISK = "Error from slot1_1@node.example: disk usage exceeded allocated disk"


@pytest.mark.parametrize(
    ("request_mb", "more", "raises", "transforms"),
    [
        (3072, "", [], "RequestMemory RequestDisk"),
        (4096, "", [8192], "RequestDisk"),
        (1024, "; VacateReasonCode = 34", [2048], "RequestDisk"),
    ],
    ids=["steps left", "used up", "held all the same, with steps above the raise"],
)
def test_a_ladder_is_turned_off_only_with_a_raise(virtual_pool, request_mb, more, raises, transforms):
    pool = virtual_pool()
    job = pool.held_for_memory(request_mb, INCREASING + more)
    pool.tend()
    assert (pool.requests(), job["TransformOnEvict"]) == (raises, transforms)


@pytest.mark.parametrize(("request_mb", "actions"), [(1024, []), (4096, [("remove", "done")])])
def test_no_rule_removes_a_job_with_steps_left(virtual_pool, request_mb, actions):
    pool = virtual_pool(rule(action="remove", state="idle", after=60))
    (job,) = pool.submit(f'{INCREASING}; RequestMemory = {request_mb}; TransformOnEvict = "RequestMemory"')
    for _ in range(3):
        pool.tend(300)
    assert pool.actions(job) == actions


def test_a_ladder_does_not_keep_other_holds_from_repair(virtual_pool):
    pool = virtual_pool()
    job = pool.held(13, 256, "Transfer input files failure: connection timed out", INCREASING)
    pool.tend()
    pool.tend(3600)
    assert job["JobStatus"] == IDLE


@pytest.mark.parametrize("status", [AWAITING_COMMON_FILES, PREPARING])
def test_a_job_that_is_being_prepared_is_idle_to_people_and_rules(virtual_pool, status):
    pool = virtual_pool(rule(action="remove", state="idle", after=60, mode="advise"))
    (job,) = pool.submit(f"JobStatus = {status}")
    pool.tend()
    assert "has been idle" in pool.why(job)
    for _ in range(3):
        pool.tend(300)
    assert pool.actions(job) == [("remove", "advised")]


def test_a_slot_with_too_little_disk_does_not_count_as_a_larger_one(virtual_pool):
    new = {"CondorVersion": "$CondorVersion: 25.14.1 $", "WithinResourceLimits": classad2.ExprTree(WITHIN_LIMITS)}
    slots = [slot_ad("small.example", 1536, **new), slot_ad("full.example", 8192, Disk=9, TotalSlotDisk=1024, **new)]
    pool = virtual_pool(slots=slots)
    pool.held_for_memory(1024, f"RequestDisk = 4096; Requirements = {REQUIREMENTS}")
    pool.tend()
    assert pool.requests() == [1536]


def test_common_files_count_in_the_limit_once_however_often_the_release_fails(virtual_pool, monkeypatch):
    pool = virtual_pool()
    job = pool.start(*pool.submit('RequestDisk = 409600; CommonInputFiles = "reference.db"'))
    job["DiskProvisioned"] = 102400
    pool.schedd.hold(job, 21, 104, OVER_DISK)
    with monkeypatch.context() as patch:
        patch.setattr(pool.schedd, "act", lambda *_: 0)
        pool.tend()
    assert job["JobStatus"] == HELD
    pool.tend(60)
    assert (job["JobStatus"], job["RequestDisk"]) == (IDLE, 819200)


@pytest.mark.parametrize(
    ("resource", "usage", "rounded"),
    [
        ("Disk", "DiskUsage_RAW = 10100; DiskUsage = 12500", 12500),
        ("Memory", "ResidentSetSize_RAW = 1034240; MemoryUsage = 1221", 1221),
    ],
)
def test_a_sites_hold_on_a_rounded_figure_takes_one_raise(virtual_pool, resource, usage, rounded):
    pool = virtual_pool(rule(action="raise", code=26))
    job = pool.held(26, 0, f"{resource} usage exceeded", usage)
    pool.tend()
    assert job["JobStatus"] == IDLE and job[f"Request{resource}"] > rounded


def test_a_clone_has_the_ladder_and_nothing_of_its_originals_runs():
    own = ["RetryRequestMemory", "MaxRequestMemory", "CommonInputFiles"]
    lived = [
        "NumJobCoolDowns",
        "JobCoolDownExpiration",
        "RetryRequestMemoryIndex",
        "RequestedCatalogIDs",
        "StdoutMtime",
    ]
    assert inherited(classad2.ClassAd(dict.fromkeys(own + lived, 1))).keys() == set(own)


def test_with_no_event_log_the_ad_gives_an_evictions_cause_and_cool_down(virtual_pool):
    pool = virtual_pool()
    job = pool.start(*pool.submit())
    pool.schedd.act(Verb.VACATE, "true", "")
    job.update({"VacateReasonCode": 1024, "VacateReason": "Failed to create scratch dir"})
    job["JobCoolDownExpiration"] = int(pool.clock.now) + 601
    pool.schedd.log.clear()
    pool.tend()
    told = pool.why(job)
    assert "evicted because the node could not provide its scratch directory" in told
    assert "cooling down, and will not be matched for another 10m" in told

"""A university's own holds, mended with nothing but what `doctor` prints, beside policies that release jobs."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.policies import rule
from tests.support.programs import Medic, repairs, run
from tests.support.real_pool import COMPLETED, HELD, IDLE
from tests.support.sites import UNIVERSITY

POOL_CONFIG = f"""{UNIVERSITY}
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 1
SHADOW_QUEUE_UPDATE_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 1
SYSTEM_PERIODIC_HOLD = JobStatus == 2 && Timed =?= true && time() - EnteredCurrentStatus > (Allowance ?: 6)
SYSTEM_PERIODIC_RELEASE_NAMES = rested
SCHEDD.SYSTEM_PERIODIC_RELEASE_rested = NumHolds < 2 && time() - EnteredCurrentStatus >= Rest
JOB_TRANSFORM_NAMES = Release
JOB_TRANSFORM_Release = SET PeriodicRelease HoldReasonSubCode == 42
PREEMPT = TARGET.Turn isnt undefined && TotalJobRunTime > TARGET.Turn
WANT_SUSPEND = false
WANT_HOLD = $(PREEMPT)
WANT_HOLD_REASON = "Its turn is over"
WANT_HOLD_SUBCODE = 77
POLLING_INTERVAL = 1
"""
DIES_BEFORE_THE_RELEASE = """
import os, sys
from htmedic.policy.decisions import Change, Kind
from htmedic.schedd.acting import perform
from htmedic.schedd.calls import Call, Judged
from htmedic.schedd.condor import CondorSite
from htmedic.schedd.reading import snapshot

queue = CondorSite().queue(CondorSite().local_schedd())
queue.act = lambda *_: os._exit(0)
(ad,) = snapshot(queue, "Turn == 2").ads
perform(queue, [Call(1, Kind.RAISE_AND_RELEASE, Judged.of(ad), ad.person, "a", "", change=Change("Turn", 2, 3))])
sys.exit(1)
"""
SLEEP = {"executable": "/bin/sleep", "transfer_executable": "false"}


@pytest.fixture(scope="module")
def printed(module_pool, tmp_path_factory):
    """All that `doctor` prints from its first comment on."""
    told = run("doctor", "--state-dir", tmp_path_factory.mktemp("state"), env=module_pool.env()).stdout
    return told[told.index("\n#") :]


def test_with_its_entries_pasted_doctor_understands_every_hold_and_asks_for_no_more(pool, printed, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(printed)
    told = json.loads(run("doctor", "--json", "--state-dir", tmp_path, "--policy", policy, env=pool.env()).stdout)
    understood = {each["text"].split()[0] for each in told["findings"] if "is understood" in each["text"]}
    named = {f"SYSTEM_PERIODIC_HOLD{name}" for name in ("", "_wall", "_mem", "_disk", "_restarts")}
    assert (understood, told["policy"]) == ({*named, "WANT_HOLD"}, "")


def test_each_hold_gets_its_cause_and_those_that_a_raise_can_mend_complete(pool, printed, tmp_path):
    filler = pool.write("alice", "filler", "#!/bin/sh\nhead -c 30000000 /dev/zero >big; sleep 6; rm big\n")
    jobs = {
        "MaxRuntime": pool.submit(SLEEP | {"arguments": 10, "+MaxRuntime": 6}),
        "SoftMem": pool.submit({"arguments": "60 6", "request_memory": 300, "+SoftMem": 50}),
        "RequestDisk": pool.submit({"executable": filler, "request_disk": "20 MB"}),
        "Allowance": pool.submit(SLEEP | {"arguments": 10, "+Timed": "true"}),
        "Turn": pool.submit(SLEEP | {"arguments": 10, "+Turn": 6}),
    }
    restarted = pool.submit({"requirements": "false"})
    pool.on(restarted, "alice", "condor_qedit", "NumJobStarts", 11)
    for job in (*jobs.values(), restarted):
        pool.wait_for_status(job, HELD)
    holds = json.loads(run("holds", "--json", env=pool.env()).stdout)["jobs"].values()
    assert [each["cause"] for each in holds] == ["runtime", "memory", "disk", "runtime", "unknown", "unknown"]
    told = run("why", jobs["MaxRuntime"], env=pool.env()).stdout
    assert "condor_qedit" in told and "+MaxRuntime = " in told

    with Medic(
        tmp_path, "controller", "--act", env=pool.env(), policy=printed, settings="poll_interval = 0.3"
    ) as medic:
        for attribute, job in jobs.items():
            pool.wait_for_status(job, COMPLETED)
            assert {each["change"]["attribute"] for each in repairs(medic.job(job))} == {attribute}
        medic.wait_for_job(restarted, lambda found: found["state"] == "held" and found["decisions"])
        assert pool.ad(restarted)["JobStatus"] == HELD


def test_a_job_that_the_site_will_release_is_left_to_it_and_one_with_an_unrelated_release_is_repaired(pool, tmp_path):
    with Medic(tmp_path, "controller", "--act", env=pool.env(), settings="poll_interval = 0.3") as medic:
        rests, other = pool.submit({"arguments": 180, "+Rest": 600}), pool.submit({"arguments": 180})
        assert "once it has been held for 10" in medic.wait_for_decision(rests, "SYSTEM_PERIODIC_RELEASE_rested")
        pool.on(rests, "alice", "condor_qedit", "Rest", 0)
        ended = pool.wait_for_status(other, COMPLETED)
        assert (ended["RequestMemory"], "42" in ended["PeriodicRelease"]) == (256, True)
        ended = pool.wait_for_status(rests, COMPLETED)
        assert (ended["NumHolds"], ended["RequestMemory"]) == (2, 256)


def test_a_controller_that_finds_anothers_raise_releases_the_job_without_a_second(pool, tmp_path):
    job = pool.submit(SLEEP | {"arguments": 600, "+Turn": 2})
    pool.wait_for_status(job, HELD)
    pool.on(job, "alice", "condor_qedit", "Requirements", "false")
    subprocess.run([sys.executable, "-c", DIES_BEFORE_THE_RELEASE], env=os.environ | pool.env(), check=True)
    assert (pool.ad(job)["Turn"], pool.ad(job)["JobStatus"]) == (3, HELD)
    policy = rule(action="raise", code=21, subcode=77, attribute="Turn", ceiling=100)
    with Medic(tmp_path, "controller", "--act", env=pool.env(), policy=policy, settings="poll_interval = 0.3"):
        assert pool.wait_for_status(job, IDLE)["Turn"] == 3

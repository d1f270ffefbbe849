"""A real startd, with stand-ins for GPU discovery and the GPU monitor whose figures the tests choose."""

import json
import subprocess
import sys
import time

import pytest

from tests.support.gpus import StandInGpus
from tests.support.policies import rule
from tests.support.programs import BIN, Medic, environment
from tests.support.real_pool import HELD, RUNNING, only_on_25
from tests.support.waiting import wait_for

# The other cron job sets the attribute by which the monitor is known to be alive.
CONFIG = """
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 2
STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) OTHER
STARTD_CRON_OTHER_EXECUTABLE = /bin/echo
STARTD_CRON_OTHER_ARGS = Other=1
STARTD_CRON_OTHER_PERIOD = 2
"""
POLICY = rule(name="idle-gpus", mode="advise", after=8) + rule(
    finding="idle_gpus", action="hold", after=8, batch="hold-me"
)
ASLEEP = {"executable": "/bin/sleep", "arguments": 600}
WRITER = """#!/bin/sh
head -c 20M /dev/urandom >first
until [ -e "$1" ]; do sleep 0.2; done
head -c 30M /dev/urandom >second
sleep 600
"""


@pytest.fixture(scope="module")
def gpus(start_pool):
    with StandInGpus(6, every_s=1) as gpus:
        yield gpus


@pytest.fixture(scope="module")
def pool(start_pool, gpus):
    with start_pool(gpus.config + CONFIG) as pool:
        yield pool


@pytest.fixture(scope="module")
def medic(pool, tmp_path_factory):
    with Medic(tmp_path_factory.mktemp("medic"), "up", "--interval", 1, env=pool.env(), policy=POLICY) as medic:
        yield medic.wait_until_in_sync(events=True)


@pytest.fixture(scope="module")
def jobs(pool, gpus, medic):
    """All start together, so that the tests wait side by side. `silenced` has a monitor only until it is seen busy."""
    writer = {"executable": pool.write("alice", "writer", WRITER), "arguments": pool.home("alice") / "go-on"}
    jobs = {
        "silenced": pool.submit(ASLEEP | {"request_gpus": 1}),
        "busy": pool.submit(ASLEEP | {"request_gpus": 2}),
        "idle": pool.submit(ASLEEP | {"request_gpus": 1, "batch_name": "hold-me"}),
        "unmonitored": pool.submit(ASLEEP | {"request_gpus": 1, "batch_name": "hold-me"}),
        "writer": pool.submit(writer | {"request_disk": "200MB"}),
    }
    planted = {"silenced": [(1, 500)], "busy": [(0.9, 3000), (0.6, 3000)], "idle": [(0, 300)]}
    for name, figures in planted.items():
        for gpu, (busy, memory_mb) in zip(assigned(pool, jobs[name]), figures, strict=True):
            gpus.report(gpu, busy, memory_mb)
    medic.wait_for_job(jobs["silenced"], lambda job: near(last(job).get("gpus_busy"), 1))
    gpus.fall_silent(*assigned(pool, jobs["silenced"]))
    return jobs


def in_slot(pool, job, attribute):
    constraint = f'GlobalJobId == "{pool.wait_for_status(job, RUNNING)["GlobalJobId"]}"'
    ask = ("condor_status", "-const", constraint, "-af", attribute)
    return wait_for(lambda: pool.run("root", *ask).replace(",", " ").split(), "its slot's ad")


def assigned(pool, job):
    return in_slot(pool, job, "AssignedGPUs")


def last(job):
    """Its latest sample."""
    return next((sample for attempt in job["attempts"][-1:] for sample in attempt["samples"][-1:]), {})


def near(found, planted, within=0.04):
    return found is not None and abs(found - planted) <= within


def test_recent_use_follows_the_monitor_and_the_peak_of_memory_stays(pool, gpus, medic, jobs):
    job, ids = jobs["busy"], assigned(pool, jobs["busy"])
    medic.wait_for_job(job, lambda found: near(last(found).get("gpus_busy"), 1.5))
    assert last(medic.job(job))["gpu_peak_memory_mb"] == 3000
    gpus.report(ids[0], 0.9, 12_000)  # which the startd leaves out of its peak for the job
    medic.wait_for_job(job, lambda found: last(found)["gpu_peak_memory_mb"] == 12_000)
    gpus.report(ids[0], 0.1, 100)
    gpus.report(ids[1], 0.2, 100)
    found = medic.wait_for_job(job, lambda found: near(last(found)["gpus_busy"], 0.3))
    assert (last(found)["gpus"], last(found)["gpu_peak_memory_mb"]) == (2, 12_000)
    assert medic.wait_for_job(job, lambda found: found["attempts"][0]["gpu_ids"])["attempts"][0]["gpu_ids"] == ids
    assert f"2 GPUs ({ids[0]}" in medic.run("job", job).stdout


def test_record_has_the_same_figures(pool, gpus, jobs):
    ids = assigned(pool, jobs["busy"])
    for gpu in ids:
        gpus.report(gpu, 0.25, 12_000)
    command = [BIN / "htmedic-agent", "record", jobs["busy"], "--json", "--interval", "2"]
    with subprocess.Popen(command, env=environment(pool.env("bob")), stdout=subprocess.PIPE) as process:
        try:
            found = wait_for(
                lambda: near((line := json.loads(process.stdout.readline()))["gpus_busy_milli"], 500, 40) and line,
                "half a GPU",
            )
        finally:
            process.terminate()
    assert (found["gpu_ids"], found["gpu_peak_kib"]) == (ids, 12_000 << 10)


def test_scratch_disk_is_shown_against_the_slots_size_with_its_age(pool, medic, jobs):
    job = jobs["writer"]
    found = last(medic.wait_for_job(job, lambda found: near(last(found).get("disk_mb"), 20, 1)))
    (slot_kib,) = in_slot(pool, job, "Disk")
    assert near(found["disk_limit_mb"], int(slot_kib) / 1024, 0.1) and found["gpus"] is None
    asked = time.time()
    (pool.home("alice") / "go-on").touch()
    found = last(medic.wait_for_job(job, lambda found: near(last(found)["disk_mb"], 50, 1)))
    assert 0 < found["disk_age_s"] <= found["time"] - asked + 3  # it is measured every 2 s, and the age is rounded up


def test_an_idle_gpu_is_found_and_one_with_no_figures_is_not(pool, medic, jobs):
    assert "it has left its GPU idle" in pool.wait_for_status(jobs["idle"], HELD)["HoldReason"]
    found = medic.job(jobs["unmonitored"])
    assert (found["state"], found["actions"], last(found)["gpus"]) == ("running", [], 1)
    assert {sample["gpus_busy"] for sample in found["attempts"][0]["samples"]} == {None}


def test_the_next_job_on_a_gpu_inherits_neither_its_use_nor_its_memory(pool, gpus, medic, jobs):
    ids = assigned(pool, jobs["busy"])
    pool.on(jobs["busy"], "alice", "condor_rm")
    for gpu in set(gpus.ids) - {*assigned(pool, jobs["silenced"]), *assigned(pool, jobs["unmonitored"])}:
        gpus.report(gpu, 0, 40)
    pool.wait_for_status(jobs["idle"], HELD)
    job = pool.submit(ASLEEP | {"request_gpus": 4})
    assert set(ids) < set(assigned(pool, job))
    assert "it has left its 4 GPUs idle" in medic.wait_for_action(job, "advised")["reason"]
    samples = medic.job(job)["attempts"][0]["samples"]
    # An answer that the startd writes across the turn of a second spoils one span, as these last only seconds.
    figures = {sample["gpus_busy"] for sample in samples} - {None}
    assert min(figures) < 0.05 and sum(busy >= 0.05 for busy in figures) <= 1
    assert samples[-1]["gpu_peak_memory_mb"] == 40


def test_figures_that_have_frozen_are_unknown(medic, jobs):
    found = medic.wait_for_job(jobs["silenced"], lambda job: last(job)["gpus_busy"] is None)
    assert last(found)["gpu_age_s"] > 30 and found["actions"] == []
    assert 0 not in [sample["gpus_busy"] for sample in found["attempts"][0]["samples"]]


@only_on_25
def test_a_slot_that_holds_common_files_is_no_jobs_run(pool, medic):
    pool.write("alice", "common", "shared by the cluster")
    job = pool.submit(ASLEEP | {"MY.CommonInputFiles": '"common"'}, count=2)
    data_slots = ("condor_status", "-const", "GlobalJobId =!= undefined", "-af", "Name")
    wait_for(lambda: "data1_" in pool.run("root", *data_slots), "a data slot")
    found = medic.wait_for_job(job, lambda job: last(job).get("disk_mb") is not None)
    assert [attempt["slot"][:6] for attempt in found["attempts"]] == ["slot1_"]
    helper = [sys.executable, "-m", "htmedic_agent.condor_helper"]
    asked = subprocess.run(helper, env=environment(pool.env()), input="slots\n", capture_output=True, text=True)
    assert {name[:6] for name, *_ in json.loads(asked.stdout.splitlines()[-1])["slots"]} == {"slot1_"}

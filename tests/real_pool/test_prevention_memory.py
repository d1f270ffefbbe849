"""Verdicts on real memory kills, and what siblings learn from them."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from htmedic.views.needs import need_of_jobs
from htmedic.views.reading import open_reader
from htmedic.views.selection import Selection
from tests.support.policies import rule
from tests.support.programs import Medic
from tests.support.real_pool import COMPLETED, HELD, NODE, SCHEDD, SUITE, cluster_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

POOL_CONFIG = "NUM_CPUS = 4\n"
POLICY = rule(name="siblings")

# Each step is a word and a number: wait S, take MB, cache MB (written to a file), leak MB_A_SECOND, or until FILE.
STEPS = """#!/usr/bin/python3 -S
import os, sys, time
time.sleep(0.2)
kept = []
for step, value in zip(sys.argv[1::2], sys.argv[2::2]):
    if step == "wait":
        time.sleep(float(value))
    elif step == "take":
        kept.append(b"x" * (int(value) << 20))
    elif step == "cache":
        with open("data", "wb", buffering=0) as data:
            for _ in range(int(value) // 4):
                data.write(b"x" * (4 << 20))
                os.fsync(data.fileno())
    while step == "until" and not os.path.exists(value):
        time.sleep(0.1)
    while step == "leak":
        kept.append(b"x" * (int(value) * 2**20 // 10))
        time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def medic(module_pool, tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("medic"), module_pool.env()
    with Medic(folder, "up", "--act", "--interval", 0.25, env=env, policy=POLICY) as medic:
        yield medic.wait_until_in_sync(events=True)


@pytest.fixture
def submit(pool):
    program = pool.write("alice", "steps", STEPS)

    def submit(steps, request_mb, count=1, **more):
        commands = {"executable": program, "arguments": steps, "request_memory": request_mb}
        return pool.submit(commands | {"transfer_output_files": '""'} | more, count=count)

    return submit


def verdicts(job):
    return [(attempt["slot_memory_mb"], attempt["verdict"]) for attempt in job["attempts"]]


def test_a_leak_a_spike_and_a_job_heavy_on_page_cache_are_told_apart(pool, medic, submit):
    wrapper = pool.write("alice", "wrapper", f"#!/bin/sh\nsleep 0.5\n{pool.home('alice')}/steps leak 12\n")
    leak = submit("", 32, executable=wrapper)
    spike = submit("take 10 wait 3 take 80 wait 1", 64)
    cache = submit("take 10 cache 128 wait 1", 64)

    assert verdicts(medic.wait_for_job(spike, "completed")) == [(64, "own_limit"), (128, None)]
    told = " ".join(medic.get(f"jobs/{cluster_of(spike)}.0/why")["sentences"])
    assert "Verdict on attempt 1: it hit its own limit" in told and "still growing" not in told

    found = medic.wait_for_job(cache, lambda job: job["state"] == "completed" and job["attempts"][0]["kernel_peak_mb"])
    (attempt,) = found["attempts"]
    assert attempt["kernel_peak_mb"] >= 60 and attempt["peak_memory_mb"] < 32
    assert (attempt["verdict"], found["actions"]) == (None, [])

    medic.wait_for_decision(leak, "grows without end")
    found = medic.wait_for_job(leak, lambda job: job["state"] == "held" and job["attempts"][-1]["verdict"])
    assert verdicts(found)[0] == (32, "own_limit") and verdicts(found)[-1][1] == "leak"
    assert found["attempts"][-1]["culprit"]["command"].endswith("steps leak 12")
    ad = pool.ad(leak)
    assert (ad["JobStatus"], ad["RequestMemory"]) == (HELD, verdicts(found)[-1][0])
    told = medic.run("why", leak).stdout
    assert "steps leak 12" in told and "Find the leak" in told


@contextmanager
def node_short_of_memory(pool, mb):
    """Limits the cgroup that holds this pool's jobs, and nothing else."""
    parent = Path(pool.env()["POOL_MEMORY_CGROUP"], "htcondor")
    parent.mkdir(exist_ok=True)
    limit = parent / "memory.limit_in_bytes"
    limit.write_text(f"{mb}M")
    try:
        yield
    finally:
        limit.write_text("-1")


def test_a_victim_that_htcondor_evicts_is_counted_against_its_node(pool, medic, submit):
    with node_short_of_memory(pool, 150):
        job = submit("wait 1 take 250", 512)
        found = medic.wait_for_job(job, lambda job: any(each["verdict"] for each in job["attempts"]))
    first = found["attempts"][0]
    ending = "evicted" if SUITE == "trixie" else "held"  # 25 holds whatever the kernel kills
    assert (first["ending"], first["verdict"], first["oom_kills"]) == (ending, "victim", 1)
    assert pool.wait_for_status(job, COMPLETED)["RequestMemory"] == 512
    assert [each["node"] for each in medic.json("suspects")["victims"]] == [NODE]


def test_a_victim_that_htcondor_blames_is_released_unchanged_and_spends_no_attempt(pool, medic, submit):
    """Page cache once filled its limit, so HTCondor words the hold as if it had outgrown that."""
    go = pool.home("alice") / "go"
    job = submit(f"cache 320 until {go} wait 1 take 200", 288)
    medic.wait_for_job(job, lambda job: any(each["limit_hits"] for a in job["attempts"] for each in a["samples"]))
    with node_short_of_memory(pool, 120):
        go.touch()
        action = medic.wait_for_action(job)
    assert (action["kind"], action["change"]) == ("release", None)
    assert "its node ran short of memory" in action["reason"] and "spends none of its attempts" in action["reason"]
    first = medic.job(job)["attempts"][0]
    assert (first["hold_code"], first["verdict"]) == (34, "victim")
    assert pool.wait_for_status(job, COMPLETED)["RequestMemory"] == 288


def kills_in(pool, first_job, count):
    cluster = cluster_of(first_job)
    wait_for(lambda: not pool.queue(f"ClusterId == {cluster}"), "the batch to finish", timeout_s=400)
    ads = wait_for(lambda: len(found := pool.history(f"ClusterId == {cluster}")) == count and found, "their history")
    assert {(ad["JobStatus"], ad["ExitCode"]) for ad in ads} == {(COMPLETED, 0)}
    kills = sum(ad.get("NumHolds", 0) for ad in ads)
    print(f"{kills} kills; requests {[ad['RequestMemory'] for ad in sorted(ads, key=lambda ad: ad['ProcId'])]}")
    return kills


def test_sixty_undersized_siblings_on_four_slots_are_mostly_spared_and_the_next_sixty_cost_four_kills(
    pool, medic, submit
):
    first = submit("take 300 wait 0.3", 100, count=60, batch_name="sixty")
    cluster, kills = cluster_of(first), kills_in(pool, first, 60)
    assert 1 <= kills <= 20  # they die in a moment, so how many go first depends on the machine's load
    assert "its siblings need" in medic.run("why", f"{SCHEDD}#{cluster}.59").stdout

    def wasted():
        (batch,) = (each for each in medic.get("waste")["batches"] if each["batch"] == "sixty")
        return batch["attempts"] == 60 + kills and batch

    batch = wait_for(wasted, "every attempt to be counted")
    sizes_mb = {ad["RequestMemory"] for ad in pool.history(f"ClusterId == {cluster}")}
    assert min(sizes_mb) in (320, 352)  # steps of this pool's, and none of the default's
    assert batch["kills"] == kills

    same = medic.json("replay", "--policy", medic.policy_file, "--act")
    assert same["occasions"] >= 60 and same["differences"] == []

    medic.stop()
    medic.start().wait_until_in_sync(events=True)
    assert kills_in(pool, submit("take 300 wait 0.3", 100, count=60), 60) <= 4


def test_disk_is_advised_down_but_not_below_a_scratch_file_that_came_and_went(pool, medic, submit):
    script = "#!/bin/sh\nsleep 1\nhead -c $1 /dev/zero > scratch\nrm scratch\nsleep 1\n"
    writer = pool.write("alice", "writer", script)
    sizes = {"light": "30M", "heavy": "300M"}
    jobs = [submit(size, 512, executable=writer, request_disk="2 GB", batch_name=name) for name, size in sizes.items()]

    def disk_mb(job):
        with open_reader(medic.state_dir) as reader:
            kinds = need_of_jobs(reader, Selection(cluster=cluster_of(job)))
            return kinds and kinds[0].need.disk_mb

    small, large = (wait_for(lambda job=job: disk_mb(job), "advice on disk") for job in jobs)
    assert 30 < small <= 192 and 300 < large <= 1536

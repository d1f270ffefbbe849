"""Jobs whose need was planted, at the default interval: what htmedic says of them, and what comes of its advice."""

import csv
import signal
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.support import zoo_program
from tests.support.real_pool import NODE
from tests.support.waiting import wait_for
from tests.support.zoo import ZOO, Animal, holds_the_need, is_thrifty

pytestmark = pytest.mark.long

POOL_CONFIG = (
    "NUM_CPUS = 12\nMEMORY = 20000\nCLAIM_WORKLIFE = 0\n"  # or a job may inherit a larger slot than it asked for
)
OVER = ("completed", "failed", "held")


@pytest.fixture(scope="module")
def submit(module_pool):
    program = module_pool.write("alice", "zoo", Path(zoo_program.__file__).read_text())

    def submit(name, animal, lines=()):
        commands = {
            "executable": module_pool.write("alice", name, animal.text(program)),
            "request_memory": animal.request_mb,
            "environment": f"SIGNALS={module_pool.home('alice')}",
            "transfer_output_files": '""',
        }
        return module_pool.submit(commands | dict(line.split(" = ") for line in lines if not line.startswith("#")))

    return submit


def last_attempt(medic, job):
    wait_for(lambda: (medic.job(job) or {}).get("state") in OVER, f"{job} to end", timeout_s=600)
    wait_for(lambda: medic.job(job)["watched"] or medic.get("nodes")["nodes"][0]["running"] == 0, "its last summary")
    return medic.job(job)["attempts"][-1]


@pytest.fixture(scope="module")
def zoo(medic, submit):
    """By name: the job, and its attempt."""
    jobs = {name: submit(name, animal) for name, animal in ZOO.items()}
    return {name: (job, last_attempt(medic, job)) for name, job in jobs.items()}


def ranges(zoo):
    return {name: (ZOO[name].need_mb, it["peak_memory_mb"], it["peak_bound_mb"]) for name, (_, it) in zoo.items()}


def test_the_true_need_lies_in_every_range(zoo):
    assert {attempt["ending"] for _, attempt in zoo.values()} == {"completed"}
    assert [name for name, (_, attempt) in zoo.items() if not holds_the_need(ZOO[name], attempt)] == [], ranges(zoo)


def test_a_spike_between_samples_is_the_peak_in_every_list_and_export(medic, zoo):
    job, attempt = zoo["spike_between_samples"]
    peak = (attempt["peak_memory_mb"], attempt["peak_bound_mb"])
    assert 300 <= peak[0] <= 340
    (listed,) = (each for each in medic.json("jobs")["jobs"] if each["id"] == job)
    request = urllib.request.Request(f"{medic.url}/api/v1/jobs.csv", headers={"Authorization": f"Bearer {medic.token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        (row,) = (each for each in csv.DictReader(answer.read().decode().splitlines()) if each["id"] == job)
    assert (listed["peak_memory_mb"], listed["peak_bound_mb"]) == peak
    assert (float(row["peak_memory_mb"]), float(row["peak_bound_mb"]) if row["peak_bound_mb"] else None) == peak
    for words in (("jobs", "--state", "completed"), ("job", job), ("why", job)):
        assert f"{peak[0]:.0f} " in medic.run(*words).stdout


def test_the_advice_is_thrifty_and_no_job_that_follows_it_is_killed(medic, submit, zoo):
    advice = {name: medic.json("advise", job) for name, (job, _) in zoo.items()}
    requests = {name: each["request_memory_mb"] for name, each in advice.items()}
    print(*(f"{name} {figures} {requests[name]}" for name, figures in ranges(zoo).items()), sep="\n")
    assert sum(is_thrifty(ZOO[name], mb) for name, mb in requests.items()) >= 0.8 * len(ZOO)
    again = {name: submit(name, ZOO[name], advice[name]["lines"]) for name in ZOO}
    attempts = {name: last_attempt(medic, job) for name, job in again.items()}
    assert {name: it["ending"] for name, it in attempts.items()} == dict.fromkeys(ZOO, "completed")
    assert all(requests[name] in (None, attempt["slot_memory_mb"]) for name, attempt in attempts.items())


def test_the_verdict_names_the_stage_that_outgrew_the_limit_at_its_size(medic, submit):
    job = submit("two_stages", Animal(0, "sleep 0.2; run take 150 wait 6; run leak 20", request_mb=192))
    attempt = medic.wait_for_job(job, lambda found: found["attempts"] and found["attempts"][0]["verdict"])["attempts"][
        0
    ]
    assert (attempt["verdict"], attempt["culprit"]["command"][-7:]) == ("own_limit", "leak 20")
    assert 160 <= attempt["culprit"]["memory_mb"] <= sum(each["memory_mb"] for each in attempt["processes"]) <= 210
    assert attempt["peak_memory_mb"] > 170 and attempt["peak_bound_mb"] is None


def test_the_verdict_does_not_name_a_larger_process_that_stood_still(medic, submit):
    job = submit("beside", Animal(0, "sleep 0.2; run take 130 wait 60 & sleep 6; run leak 20", request_mb=224))
    found = medic.wait_for_job(job, lambda found: found["attempts"] and found["attempts"][0]["culprit"])
    assert found["attempts"][0]["culprit"]["command"].endswith("leak 20")


def test_disk_that_is_filled_in_the_last_moment_is_covered(medic, submit):
    job = submit("last_moment", Animal(0, "sleep 3; fallocate -l 500M file"), ["request_disk = 5 GB"])
    last_attempt(medic, job)
    assert 500 <= wait_for(lambda: medic.json("advise", job)["request_disk_mb"], "advice on its disk") < 1000


def test_a_run_that_ended_while_its_agent_was_stopped_is_incomplete_and_its_node_shows_the_gap(pool, medic, submit):
    animal = Animal(150, "exec run take 35 until 1 wait 16 take 115")
    job = submit("unwatched", animal)
    medic.wait_for_job(job, lambda found: (found["peak_memory_mb"] or 0) > 35)
    (agent,) = (each for each in psutil.Process(medic.process.pid).children() if "local_agent" in each.cmdline())
    agent.send_signal(signal.SIGSTOP)
    try:
        pool.write("alice", "go-1", "")
        wait_for(lambda: pool.ad(job).get("JobStatus") == 4, "the job to complete")
    finally:
        agent.send_signal(signal.SIGCONT)
    node = wait_for(lambda: (found := medic.get(f"nodes/{NODE}"))["unwatched_until"] and found, "the gap")
    assert node["unwatched_until"] - node["unwatched_from"] > 16 and "not watched" in medic.run("nodes").stdout
    attempt = medic.wait_for_job(job, "completed")["attempts"][0]
    assert (attempt["watched"], attempt["peak_bound_mb"]) == (False, None)
    assert f"at least {attempt['peak_memory_mb']:.0f} MB" in medic.run("job", job).stdout
    assert (medic.json("advise", job)["request_memory_mb"] or animal.request_mb) >= animal.need_mb

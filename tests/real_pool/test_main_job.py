"""A job asks for 100 MB and needs 400."""

import signal

import psutil
import pytest

from tests.support.programs import BIN, Medic, Service, repairs, run
from tests.support.real_pool import COMPLETED, HELD, NODE, RUNNING, SCHEDD, SCHEDD2, free_port
from tests.support.waiting import wait_for


def assert_repaired_and_measured(medic, job):
    medic.wait_for_job(job, lambda found: found["state"] == "completed" and found["attempts"][-1]["kernel_peak_mb"])
    found = medic.json("job", job)
    attempts = found["attempts"]
    assert [(each["node"], each["limit_mb"], each["ending"]) for each in attempts] == [
        (NODE, 128, "held"),
        (NODE, 256, "held"),
        (NODE, 512, "completed"),
    ]
    for attempt in attempts:
        assert max(sample["memory_mb"] or 0 for sample in attempt["samples"]) <= attempt["limit_mb"]
        assert all(attempt["started"] - 2 <= sample["time"] <= attempt["ended"] + 2 for sample in attempt["samples"])
        assert any("hog 400" in process["command"] for process in attempt["processes"])
    assert 400 <= attempts[-1]["peak_memory_mb"] < 450
    parent, child = attempts[-1]["processes"]
    assert (child["parent"], child["command"]) == (parent["pid"], "sleep 600")
    assert [
        (each["kind"], each["outcome"], each["change"]["before"], each["change"]["after"]) for each in repairs(found)
    ] == [
        ("raise_and_release", "done", 100, 256),
        ("raise_and_release", "done", 256, 512),
    ]
    assert "more memory than it asked for" in repairs(found)[0]["reason"]


def test_up_repairs_it_under_the_same_id_on_both_schedds_and_leaves_a_users_hold(pool, tmp_path):
    with Medic(tmp_path, "up", "--act", "--interval", 0.25, env=pool.env()) as medic:
        medic.wait_until_in_sync(events=True)
        bobs = pool.submit({"executable": "/bin/sleep", "arguments": 600}, user="bob")
        jobs = [pool.submit({"arguments": "400 2"}, schedd=schedd) for schedd in (SCHEDD, SCHEDD2)]
        pool.wait_for_status(bobs, RUNNING)
        pool.on(bobs, "bob", "condor_hold")

        for job in jobs:
            assert_repaired_and_measured(medic, job)
            ad = pool.wait_for_status(job, COMPLETED)
            assert (ad["ExitCode"], ad["RequestMemory"], ad["NumJobStarts"]) == (0, 512, 3)
            assert "rule memory" in ad["HTMedicAction"]
        medic.wait_for_decision(bobs, "a person's choice stays")
        assert (pool.ad(bobs)["JobStatus"], pool.ad(bobs)["NumHolds"], medic.job(bobs)["actions"]) == (HELD, 1, [])

        shown = medic.run("job", jobs[0]).stdout
        for expected in ("Attempt 3", "█", "└─ sleep 600", "raise request_memory from 256 MB to 512 MB"):
            assert expected in shown
        advised_mb = medic.json("advise", jobs[0])["request_memory_mb"]
        assert 410 < advised_mb < 600 and f"request_memory = {advised_mb} MB" in medic.run("why", jobs[0]).stdout
        assert [job["id"] for job in medic.json("jobs", "--owner", "bob")["jobs"]] == [bobs]
        assert [(node["name"], node["state"]) for node in medic.json("nodes")["nodes"]] == [(NODE, "reporting")]
        assert {finding["level"] for finding in medic.json("doctor")["findings"]} == {"ok"}

        everything = psutil.Process(medic.process.pid).children(recursive=True)
        listening = [
            c.laddr.ip
            for p in (psutil.Process(medic.process.pid), *everything)
            for c in connections(p)
            if c.status == "LISTEN"
        ]
        assert set(listening) == {"127.0.0.1"}
        assert medic.stop() == 0
        wait_for(lambda: not any(map(is_alive, everything)), "every child to end")
    assert len(medic.json("job", jobs[0])["attempts"]) == 3, "what a stopped controller stored can still be read"


def connections(process):
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def apart(pool, tmp_path):
    """A controller and an agent, joined by enrolled keys as the manual says."""
    address = f"127.0.0.1:{free_port()}"
    medic = Medic(tmp_path, "controller", "--act", "--listen", address, env=pool.env())
    controller_key = medic.run("keys", "create").stdout.strip()
    node_key = run("key", "--state-dir", tmp_path / "agent", program="htmedic-agent").stdout.strip()
    medic.run("keys", "enrol", NODE, node_key)
    flags = ["--state-dir", tmp_path / "agent", "--controller", address, "--controller-key", controller_key]
    return medic, Service([BIN / "htmedic-agent", *flags, "--interval", 0.25], tmp_path / "agent.log", pool.env("bob"))


def test_a_separate_controller_and_agent_repair_it(pool, apart):
    medic, agent = apart
    with medic, agent:
        medic.wait_until_in_sync(events=True)
        assert_repaired_and_measured(medic, pool.submit({"arguments": "400 2"}))
        assert not [c for c in connections(psutil.Process(agent.process.pid)) if c.status == "LISTEN"]


def test_killing_both_sides_loses_no_sample_and_repeats_no_action(pool, apart):
    medic, agent = apart
    with medic, agent:
        medic.wait_until_in_sync(events=True)
        long = pool.submit({"executable": "/bin/sleep", "arguments": 600})
        job = pool.submit({"arguments": "200 1"})
        medic.wait_for_action(job)
        before = medic.wait_for_job(long, lambda found: found["attempts"] and found["attempts"][0]["samples"])
        medic.stop(signal.SIGKILL)

        unseen = pool.submit({"arguments": "40 1"})
        for each in (job, unseen):
            pool.wait_for_status(each, COMPLETED)
        agent.stop(signal.SIGKILL)
        agent.start()
        medic.start()

        found = medic.wait_for_job(unseen, lambda found: found["state"] == "completed" and found["attempts"])
        assert len(found["attempts"]) == 1
        medic.wait_for_job(unseen, lambda found: (found["attempts"][0]["peak_memory_mb"] or 0) >= 40)
        repaired = medic.wait_for_job(
            job, lambda found: found["state"] == "completed" and found["attempts"][-1]["samples"]
        )
        assert ([each["outcome"] for each in repairs(repaired)], len(repaired["attempts"])) == (["done"], 2)
        (attempt,) = medic.job(long)["attempts"]
        times = [sample["time"] for sample in attempt["samples"]]
        assert times == sorted(set(times))
        assert {sample["time"] for sample in before["attempts"][0]["samples"]} <= set(times)
        assert medic.get("nodes")["nodes"][0]["missing_batches"] == 0


def test_a_fresh_install_only_advises(pool, tmp_path):
    with Medic(tmp_path, "up", env=pool.env()) as medic:
        medic.wait_until_in_sync(events=True)
        job = pool.submit({"arguments": 400})
        advice = medic.wait_for_action(job, "advised")
        assert advice["change"]["after"] == 256
        assert (pool.ad(job)["JobStatus"], pool.ad(job)["RequestMemory"]) == (HELD, 100)
        killed = medic.wait_for_job(job, lambda found: found["attempts"][0]["oom_kills"])["attempts"][0]
        assert killed["kernel_peak_mb"] == killed["limit_mb"] == 128, "the last sample is taken before the cgroup goes"

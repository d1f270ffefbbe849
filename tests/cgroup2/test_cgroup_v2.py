"""What guest.py saw, with the agent and the controller running as an ordinary user."""

import json

from htmedic.store.database import open_store
from htmedic.store.history import read_series


def result(guest, name):
    return json.loads((guest / f"{name}.json").read_text())


def stored_samples(guest, job, attempt):
    query = """SELECT runs.node, key, first_received - 1, last_received + 1 FROM jobs
        JOIN attempts ON job = jobs.serial JOIN runs ON (runs.node, key) = (attempts.node, attempts.run)
        WHERE cluster = ? ORDER BY attempts.started"""
    runs = open_store(guest / "state").execute(query, (int(job["id"].partition("#")[2].partition(".")[0]),)).fetchall()
    samples = read_series(guest / "state" / "history", *runs[attempt]).samples
    return [sample for _, sample in sorted(samples.items()) if sample.oom_kills is not None]


def test_the_main_job_is_measured_and_repaired(guest):
    job = result(guest, "main")
    assert [(each["source"], each["limit_mb"], each["ending"]) for each in job["attempts"]] == [
        ("cgroup v2", 128, "held"),
        ("cgroup v2", 256, "held"),
        ("cgroup v2", 512, "completed"),
    ]
    assert [(each["outcome"], each["change"]["after"]) for each in job["actions"]] == [("done", 256), ("done", 512)]
    last = job["attempts"][-1]
    assert 400 <= last["peak_memory_mb"] < 450
    assert last["cpu_s"] > 0 and last["samples"][-1]["cpu_pressure_s"] is not None
    parent, child = last["processes"]
    assert "hog 400" in parent["command"] and (child["parent"], child["command"]) == (parent["pid"], "sleep 600")


def test_the_last_sample_of_a_kill_shows_that_the_jobs_own_limit_ran_out(guest):
    assert [each["verdict"] for each in result(guest, "main")["attempts"]] == ["own_limit", "own_limit", None]
    for attempt in (0, 1):
        last = stored_samples(guest, result(guest, "main"), attempt)[-1]
        assert last.oom_kills >= 1 and last.limit_ooms >= 1
        assert last.peak_kib >= last.limit_kib and last.ancestor_limit_kib is None


def test_the_last_sample_of_a_victim_shows_that_its_parent_ran_out(guest):
    first, *_, last = stored_samples(guest, result(guest, "victim"), 0)
    assert last.oom_kills >= 1 and (last.limit_ooms, last.limit_hits) == (0, 0)
    assert last.ancestor_limit_kib == 200 << 10 and last.ancestor_ooms > first.ancestor_ooms


def test_a_victim_runs_again_with_the_request_that_it_had(guest):
    job = result(guest, "victim")
    assert {each["verdict"] for each in job["attempts"][:-1]} == {"victim"}
    assert (job["state"], job["request_memory_mb"]) == ("completed", 1000)
    assert {each["kind"] for each in job["actions"]} <= {"release"}


def test_a_suspended_job_is_frozen(guest):
    samples = result(guest, "suspended")["attempts"][0]["samples"]
    assert (samples[0]["frozen"], samples[-1]["frozen"]) == (False, True)


def test_the_node_reports_no_problem(guest):
    (node,) = result(guest, "nodes")["nodes"]
    assert (node["cgroups"], node["problems"], node["missing_batches"]) == ("v2", [], 0)
    assert "Traceback" not in (guest / "medic.log").read_text()

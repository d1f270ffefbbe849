"""`htmedic remediate`, as cron runs it."""

import json
import re

import pytest

from tests.support.programs import run
from tests.support.real_pool import COMPLETED, HELD, IDLE, REMOVED, SCHEDD

STAYS = {"requirements": "TARGET.Memory >= RequestMemory && time() < 5"}


@pytest.fixture
def remediate(pool, tmp_path):
    (tmp_path / "policy.toml").write_text("[limits]\ncheck_slots = false")
    flags = ["--state-dir", tmp_path / "state", "--policy", tmp_path / "policy.toml", "--sublogdir", tmp_path / "logs"]
    return lambda *words, **options: run("remediate", *flags, *words, env=pool.env(), **options)


def held(pool, batch="main.reco", limit_mb=128, **commands):
    job = pool.submit_held_for_memory(STAYS | {"batch_name": batch} | commands)
    pool.on(job, "alice", "condor_qedit", "MemoryProvisioned", limit_mb)
    return job


def local(job):
    return job.partition("#")[2]


def facts(pool, *jobs):
    return [(ad["JobStatus"], ad["RequestMemory"]) for ad in map(pool.ad, jobs)]


def test_a_real_kill_is_repaired_under_the_same_id_with_the_defaults(pool, tmp_path):
    job = pool.submit({"arguments": 150, "batch_name": "main.reco"})
    pool.wait_for_status(job, HELD)
    done = run("remediate", "--base_batchname", "reco", "-r", "--state-dir", tmp_path, env=pool.env())
    assert f"Released job {local(job)} with more memory (128MB -> 192MB)" in done.stderr
    assert pool.wait_for_status(job, COMPLETED)["RequestMemory"] == 192
    assert done.stdout == ""
    assert all(re.match(r"[\d-]+ [\d:,]+ \[[A-Z]+\] - ", line) for line in done.stderr.splitlines())
    assert [path.read_text() for path in (tmp_path / "remediate").glob("20??-??-??.log")] == [done.stderr]
    (action,) = json.loads(run("actions", "--json", "--state-dir", tmp_path).stdout)["actions"]
    assert (action["rule"], action["outcome"]) == ("remediate", "done")


@pytest.mark.parametrize("flags", [[], ["-r", "-k", "-n"]])
def test_a_report_and_a_dry_run_change_nothing(pool, remediate, tmp_path, flags):
    small, large, also_large = held(pool), held(pool, limit_mb=9000), held(pool, limit_mb=13000)
    pool.submit(STAYS | {"batch_name": "main.reco"})
    before = facts(pool, small, large, also_large)
    told = remediate("--base_batchname", "reco", *flags).stderr
    assert "Found 4 total jobs, 3 of which are held" in told
    assert f"Job {local(small)} is held under its limit, at 0MB of 128MB. Code 34" in told
    assert f"Would release job {local(small)} with more memory (128MB -> 192MB)" in told
    assert f"maximum of 13000MB: {local(large)} {local(also_large)}\n" in told
    assert "Removed" not in told
    assert facts(pool, small, large, also_large) == before == [(HELD, 100)] * 3
    assert not (tmp_path / "state").exists()


def test_only_this_batchs_memory_holds_are_touched(pool, remediate):
    ours, bare = held(pool, "main.reco.1"), held(pool, "reco.1")
    others = [held(pool, "main.prereco.1"), held(pool, "main.recoX1"), held(pool, "main.reco.1")]
    pool.on(others[-1], "alice", "condor_hold")
    never_ran = pool.submit(STAYS | {"batch_name": "reco.1", "hold": "true"})
    told = remediate("--base_batchname", "reco.1", "-r", "-k").stderr
    assert facts(pool, ours, bare) == [(IDLE, 192)] * 2
    assert facts(pool, *others, never_ran) == [(HELD, 100)] * 4
    assert '"main.prereco.1" only ends in "reco.1"' in told
    assert "a person's choice stays" in told


def test_a_sites_own_memory_hold_is_repaired_without_a_warning(pool, remediate):
    job = held(pool)
    reason = '"Job in status 2 put on hold by SYSTEM_PERIODIC_HOLD due to memory usage 3000000."'
    pool.on(job, "alice", "condor_qedit", "HoldReasonCode", 26, "HoldReason", reason)
    assert "[WARNING]" not in remediate("-r", "--scale-memory", 2).stderr
    assert facts(pool, job) == [(IDLE, 256)]


def test_kill_removes_what_is_over_the_ceiling_except_dag_nodes(pool, remediate):
    small, large, node = held(pool), held(pool, limit_mb=900), held(pool, limit_mb=900, **{"MY.DAGManJobId": 99999})
    told = remediate("-k", "--max-memory", 1000).stderr
    assert "the ceiling for request_memory is 1000 MB" in pool.wait_for_status(large, REMOVED)["RemoveReason"]
    assert facts(pool, small, node) == [(HELD, 100)] * 2
    assert "removing it would fail the DAG" in told


def test_the_resubmit_strategy_clones_what_can_be_cloned(pool, remediate):
    plain, node = held(pool, arguments="not-a-number"), held(pool, **{"MY.DAGManJobId": 99999})
    jobs = json.loads(remediate("-r", "--strategy", "resubmit", "--memory", 700, "--json").stdout)["jobs"]
    assert [(job["kind"], job["outcome"]) for job in jobs] == [("resubmit", "done"), ("raise_and_release", "done")]
    assert facts(pool, plain, f"{SCHEDD}#{jobs[0]['new_job']}", node) == [(REMOVED, 100), (IDLE, 700), (IDLE, 700)]
    assert "none are currently held" in remediate("-r", "--strategy", "resubmit").stderr


def test_a_production_rule_names_the_batch(pool, remediate, tmp_path):
    ours, other = held(pool, "main.RULE_ana1_p2_v003"), held(pool)
    (tmp_path / "rules.yaml").write_text(
        "RULE:\n  params: {dsttype: DST, build: ana.1, dbtag: p2, version: 3}\n"
        "  job:\n    batch_name: '{rule_name}_{outtriplet}'\n"
    )
    assert "it has RULE" in remediate("--config", tmp_path / "rules.yaml", "--rulename", "RUL", status=1).stderr
    remediate("--config", tmp_path / "rules.yaml", "--rule", "RULE", "--runs", 100, 200, "-p", "-r")
    assert facts(pool, ours, other) == [(IDLE, 192), (HELD, 100)]


def test_a_refusal_by_the_schedd_is_a_failure_and_loses_nothing(pool, tmp_path):
    job = pool.submit_held_for_memory()
    for strategy in ("edit", "resubmit"):
        flags = ["-r", "--strategy", strategy, "--state-dir", tmp_path / strategy]
        assert "[ERROR] - Could not" in run("remediate", *flags, env=pool.env("bob"), status=1).stderr
        assert [(ad["JobStatus"], ad["RequestMemory"]) for ad in pool.queue()] == facts(pool, job) == [(HELD, 100)]


def test_a_jobs_own_hold_is_repaired_only_if_the_policy_teaches_that_very_hold(pool, remediate, tmp_path):
    taught, other = held(pool), held(pool)
    for job, reason in ((taught, '"my memory cap"'), (other, '"memory usage exceeded, do not rerun"')):
        pool.on(job, "alice", "condor_qedit", "HoldReasonCode", 3, "HoldReason", reason)
    (tmp_path / "policy.toml").write_text(
        '[limits]\ncheck_slots = false\n[[hold]]\nreason = "my memory cap"\ncause = "memory"'
    )
    remediate("-r")
    assert facts(pool, taught, other) == [(IDLE, 192), (HELD, 100)]

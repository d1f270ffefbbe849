"""Acting by hand on a real schedd: factories, requests, holds and history."""

import re

from playwright.sync_api import expect

from htmedic.pool.holds import HELD_BY_HAND, HELD_BY_RULE
from tests.support.programs import run
from tests.support.real_pool import COMPLETED, HELD, SCHEDD, cluster_of
from tests.support.waiting import wait_for

NEVER_RUNS = {"requirements": "false"}


def preview(medic, action, memory_mb=None, **selection):
    return medic.post("previews", action=action, memory_mb=memory_mb, selection=selection)


def apply(medic, previewed):
    applied = medic.post(f"previews/{previewed['preview']}/apply")
    assert {each["outcome"] for each in applied["results"]} == {"done"}, applied
    return applied


def statuses(pool, cluster):
    return {ad["ProcId"]: ad["JobStatus"] for ad in pool.queue(f"ClusterId == {cluster}")}


def factory(pool, **commands):
    """Of 1,000 jobs, two at a time."""
    cluster = cluster_of(pool.submit(NEVER_RUNS | {"max_materialize": 2} | commands, count=1000))
    wait_for(lambda: len(statuses(pool, cluster)) == 2, "two jobs to be made")
    return cluster


def paused(pool, cluster):
    """None once the cluster has left the queue."""
    shown = pool.run("medic", "condor_q", "-factory", cluster, "-af", "JobMaterializePaused").split()
    return shown[0] == "1" if shown else None


def test_removing_a_cluster_takes_its_factory_and_the_jobs_made_since_the_preview(pool, medic):
    cluster, other = factory(pool), factory(pool)
    previewed = preview(medic, "remove", ids=[str(cluster)])
    assert (previewed["count"], previewed["unmade"]) == (1000, 998)
    assert "998 jobs not yet made will never run" in previewed["irreversible"][-1]
    pool.on(f"{SCHEDD}#{cluster}.0", "alice", "condor_rm")
    wait_for(lambda: 2 in statuses(pool, cluster), "another job to be made")
    applied = medic.post(f"previews/{previewed['preview']}/apply")
    assert [each["outcome"] for each in applied["results"]] == ["done", "superseded", "done"]
    wait_for(lambda: paused(pool, cluster) is None, "the cluster to leave")
    assert len(pool.history(f"ClusterId == {cluster}")) == 3 and paused(pool, other) is False


def test_a_held_factory_makes_no_job_until_it_is_released_or_its_hold_is_undone(pool, medic):
    cluster = factory(pool, batch_name="sweep")
    assert "hold the whole cluster" in preview(medic, "hold", batch="sweep", state="idle")["summary"][-1]
    apply(medic, preview(medic, "hold", batch="sweep"))
    assert (paused(pool, cluster), statuses(pool, cluster)) == (True, {0: HELD, 1: HELD})
    apply(medic, medic.post("previews", action="undo"))
    assert paused(pool, cluster) is False and HELD not in statuses(pool, cluster).values()

    apply(medic, preview(medic, "hold", owner="alice"))
    apply(medic, preview(medic, "remove", cluster=cluster, state="held"))
    wait_for(lambda: not statuses(pool, cluster), "its jobs to leave")
    apply(medic, preview(medic, "release", ids=[str(cluster)]))
    wait_for(lambda: statuses(pool, cluster).keys() == {2, 3}, "the next jobs to be made")
    kinds = [each["kind"] for each in medic.get("actions")["actions"] if each["job"] == f"{SCHEDD}#{cluster}"]
    assert kinds == ["release_factory", "hold_factory"] * 2


def test_undoing_the_release_of_a_factory_lists_and_holds_the_jobs_that_it_has_made_since(pool, medic):
    cluster = factory(pool)
    apply(medic, preview(medic, "hold", ids=[str(cluster)]))
    apply(medic, preview(medic, "release", ids=[str(cluster)]))
    pool.on(f"{SCHEDD}#{cluster}.0", "alice", "condor_rm")
    wait_for(lambda: statuses(pool, cluster).keys() == {1, 2}, "another job to be made")
    previewed = medic.post("previews", action="undo")
    assert {job["id"] for job in previewed["jobs"]} == {f"{SCHEDD}#{cluster}{proc}" for proc in ("", ".1", ".2")}
    apply(medic, previewed)
    assert (previewed["count"], paused(pool, cluster), statuses(pool, cluster)) == (999, True, {1: HELD, 2: HELD})


def test_a_batch_that_names_only_some_jobs_of_a_factory_leaves_it_alone(pool, medic):
    factory(pool, batch_name="part$(Process)")
    assert preview(medic, "remove", batch="part0")["count"] == 1


def test_with_no_controller_a_dry_run_writes_nothing_and_factories_with_no_job_are_removed(pool, tmp_path):
    unstarted = cluster_of(pool.submit(NEVER_RUNS | {"max_idle": 0}, count=10))
    emptied = factory(pool)
    pool.on(f"{SCHEDD}#{emptied}", "alice", "condor_hold")
    pool.run("alice", "condor_rm", f"{emptied}.0", f"{emptied}.1")
    env = pool.env() | {"HTMEDIC_STATE_DIR": str(tmp_path / "state")}
    pool.submit(NEVER_RUNS)
    assert 'did you mean "alice"' in run("release", "--owner", "alcie", "--dry-run", env=env, status=1).stderr
    assert not (tmp_path / "state").exists()
    assert "more than 998 jobs not yet made" in run("remove", unstarted, emptied, "-y", env=env).stderr
    wait_for(lambda: paused(pool, emptied) is paused(pool, unstarted) is None, "the clusters to leave", 30)


def test_a_hold_for_memory_and_a_rules_hold_become_a_persons(pool, medic):
    jobs = pool.submit_held_for_memory(), pool.submit(NEVER_RUNS)
    pool.on(jobs[1], "alice", "condor_hold", "-subcode", HELD_BY_RULE)
    apply(medic, preview(medic, "hold", ids=jobs))
    assert [(ad["HoldReasonCode"], ad["HoldReasonSubCode"]) for ad in map(pool.ad, jobs)] == [(1, HELD_BY_HAND)] * 2


def test_a_removed_batch_is_found_in_history(pool, medic):
    cluster = cluster_of(pool.submit(NEVER_RUNS | {"batch_name": "oops"}, count=2))
    pool.on(f"{SCHEDD}#{cluster}", "alice", "condor_rm")
    wait_for(lambda: not statuses(pool, cluster), "the jobs to leave")
    assert "--state failed, removed" in medic.run("resubmit", "--batch", "oops", "-y", status=1).stderr
    medic.run("resubmit", "--batch", "oops", "--state", "removed", "-y")
    assert len(pool.queue('JobBatchName == "oops"')) == 2 and not preview(medic, "resubmit", batch="oops")["count"]


def test_an_operator_is_refused_a_slip_and_lowers_a_request_that_keeps_a_job_idle(pool, medic, console):
    job = pool.submit({"executable": "/bin/true", "request_memory": "500 GB"})
    medic.wait_for_job(job, lambda found: found["state"] == "idle" and found["owner"])
    console.goto("/jobs?state=idle")
    console.get_by_role("link", name=job).click()
    console.get_by_role("button", name="Change memory").click()
    dialog, memory = console.get_by_role("dialog"), console.get_by_label("Set memory to")
    memory.fill("1.5")
    expect(dialog).to_contain_text('"1.5" has no unit')
    memory.fill("50 GB")
    expect(dialog).to_contain_text("50 GB is refused, as the largest slot that it could get has 8192 MB")
    memory.fill("1.5 GB")
    expect(dialog).to_contain_text("1 job will be edited, with a request_memory of 1536 MB instead of 500 GB.")
    dialog.get_by_role("button", name=re.compile("of 1 job")).click()
    expect(dialog).to_contain_text("1 job was edited")
    dialog.get_by_role("button", name="Close").click()
    expect(console.locator("h1")).to_contain_text("completed")
    assert pool.wait_for_status(job, COMPLETED)["RequestMemory"] == 1536

"""What the rules do about each kind of hold, with the failures that operators have reported of release scripts."""

import sqlite3

import pytest

from htmedic.operations.dry_run import dry_run
from htmedic.operations.fetching_jobs import held_jobs
from htmedic.pool.ads import HELD, IDLE, REMOVED
from htmedic.schedd.queue import Verb
from htmedic.simulator.schedd import slot_ad
from htmedic.views.why import why
from tests.support.policies import rule

SITE_MEMORY = "Job in status 2 put on hold by SYSTEM_PERIODIC_HOLD due to memory usage 3000000."
NODE_A, NODE_B = (f'DAGManJobId = 900; DAGNodeName = "{name}"' for name in "AB")


def test_the_factor_is_applied_once_for_each_kill(virtual_pool):
    pool = virtual_pool()
    (job,) = pool.submit("RequestMemory = 1000")
    for _ in range(2):
        pool.kill_for_memory(job)
        pool.tend()
    assert pool.requests() == [2000, 4000]


def test_a_hold_seen_twice_is_raised_once_and_spends_one_attempt(virtual_pool):
    pool = virtual_pool(rule(name="memory", max_attempts=2))
    job = pool.held_for_memory(1000)
    hold_event = pool.schedd.log[-1]
    pool.tend()
    pool.schedd.log.append(hold_event)
    pool.tend()
    pool.kill_for_memory(job)
    pool.tend()
    assert pool.requests() == [2000, 4000]


def test_a_request_that_is_an_expression_is_replaced_by_a_number(virtual_pool):
    pool = virtual_pool()
    job = pool.kill_for_memory(*pool.submit("Base = 500; RequestMemory = Base * 2"))
    pool.tend()
    assert (job["JobStatus"], job["RequestMemory"]) == (IDLE, 2000)


def test_a_dag_nodes_retry_keeps_its_floor_and_its_lineage(virtual_pool):
    pool = virtual_pool(rule(name="dag-retry"))
    first = pool.held_for_memory(3000, NODE_A)
    pool.tend()
    pool.schedd.finish(pool.start(first), 1)
    (retry,), (stranger,) = (pool.submit(f"RequestMemory = 3000; {node}") for node in (NODE_A, NODE_B))
    pool.tend()
    assert (retry["RequestMemory"], stranger["RequestMemory"]) == (6000, 3000)
    assert len({entry.lineage for entry in pool.journal()}) == 1


def test_a_retry_that_started_too_soon_to_inherit_goes_straight_to_the_floor(virtual_pool):
    pool = virtual_pool()
    first = pool.held_for_memory(1000, NODE_A)
    pool.tend()
    pool.kill_for_memory(first)
    pool.tend()
    pool.schedd.finish(pool.start(first), 1)
    retry = pool.held_for_memory(1000, NODE_A)
    pool.tend()
    assert retry["RequestMemory"] == 4000


def test_a_sites_memory_hold_is_raised_once_taught_and_its_bare_number_is_not_megabytes(virtual_pool):
    pool = virtual_pool()
    job = pool.held(26, 0, SITE_MEMORY, "RequestMemory = 2000")
    pool.tend()
    assert job["JobStatus"] == HELD
    pool.restart('[[hold]]\ncode = 26\nreason = "due to memory usage"\ncause = "memory"')
    pool.tend()
    assert pool.requests() == [4000]


def test_one_entry_makes_a_sites_unknown_hold_actionable(virtual_pool):
    pool = virtual_pool('[[hold]]\ncode = 26\nsubcode = 120\ncause = "transient"')
    ours, other = pool.held(26, 120, "Excessive CPU usage"), pool.held(26, 121, "Excessive CPU usage")
    pool.tend(after_s=301)
    assert (ours["JobStatus"], other["JobStatus"]) == (IDLE, HELD)


def test_only_the_held_siblings_are_raised_and_they_share_their_calls(virtual_pool):
    pool, calls = virtual_pool(), []
    jobs = pool.submit("RequestMemory = 1000", count=1000)
    for job in jobs[::100]:
        pool.kill_for_memory(job)
    pool.controller.hook = lambda method, call: calls.append(method) or call()
    pool.tend()
    assert [job["ProcId"] for job in jobs if job["RequestMemory"] != 1000] == list(range(0, 1000, 100))
    assert calls == ["edit", "act"]


@pytest.mark.parametrize(
    ("slot_mb", "reason", "wanted_mb"),
    [
        (16384, "Job has gone over memory limit of 16384 megabytes. Peak usage: 16328 megabytes.", 32768),
        (10624, "Job has gone over cgroup memory limit of 10624 megabytes. Last measured usage: 404 megabytes.", 21248),
        (1000, "Job has gone over cgroup memory limit of 1000 megabytes. Last measured usage: 5000 megabytes.", 5500),
    ],
)
def test_the_new_request_is_above_both_the_limit_and_the_stated_usage(virtual_pool, slot_mb, reason, wanted_mb):
    pool = virtual_pool()
    pool.held(34, 0, reason, f"RequestMemory = {slot_mb}")
    pool.tend()
    assert pool.requests() == [wanted_mb]


def test_disk_under_memorys_subcode_raises_disk(virtual_pool):
    pool = virtual_pool()
    job = pool.held(21, 102, "disk usage exceeded request_disk", "RequestDisk = 1000000; RequestMemory = 1000")
    pool.tend()
    assert (job["JobStatus"], job["RequestDisk"], job["RequestMemory"]) == (IDLE, 2000000, 1000)


@pytest.mark.parametrize(
    ("code", "subcode", "reason"),
    [
        (26, 0, "Job Is Wasting Memory using less than 20 percent of requested Memory"),
        (21, 0, "Job failed to complete in 72 hrs"),
        (12, 2, "Transfer output files failure: error reading from out.dat: (errno 2) No such file or directory"),
        (12, 1, "FILETRANSFER:1:Multi-file plugin at stash_plugin did not produce valid response"),
    ],
)
def test_a_hold_that_a_retry_cannot_mend_is_not_released(virtual_pool, code, subcode, reason):
    pool = virtual_pool()
    job = pool.held(code, subcode, reason)
    pool.tend(after_s=86400)
    assert (job["JobStatus"], pool.actions()) == (HELD, [])


def test_a_transient_fault_is_released_after_a_doubling_back_off(virtual_pool):
    pool = virtual_pool()
    (job,) = pool.submit()
    for backoff_s in (300, 600, 1200):
        pool.schedd.hold(pool.start(job), 13, 256, "plugin exited with code 1")
        pool.tend(after_s=backoff_s - 1)
        assert job["JobStatus"] == HELD
        pool.tend(after_s=1)
        assert job["JobStatus"] == IDLE


def test_a_gpu_job_is_bounded_by_the_slots_that_have_gpus(virtual_pool):
    pool = virtual_pool(slots=[slot_ad("big", 65536), slot_ad("gpu", 3072, GPUs=1, TotalSlotGPUs=1)])
    wishes = "RequestGPUs = 1; Requirements = TARGET.GPUs >= RequestGPUs && TARGET.Memory >= RequestMemory"
    gpu, plain = pool.held_for_memory(2048, wishes), pool.held_for_memory(2048)
    pool.tend()
    assert (gpu["RequestMemory"], plain["RequestMemory"]) == (3072, 4096)


def test_the_one_slot_that_a_job_matches_is_found_behind_hundreds_of_larger_ones(virtual_pool):
    larger = [slot_ad(f"big{number}", 65536 + 128 * number, Start=False) for number in range(600)]
    pool = virtual_pool(slots=[*larger[:300], slot_ad("open", 3072), *larger[300:]])
    pool.held_for_memory(2048)
    pool.tend()
    assert pool.requests() == [3072]


def test_a_hold_of_the_sites_own_is_bounded_by_the_slots_too(virtual_pool):
    pool = virtual_pool('[[hold]]\ncode = 26\nsubcode = 9\ncause = "memory"', slots=[slot_ad("small", 3072)])
    job = pool.start(pool.submit("RequestMemory = 2048")[0])
    pool.schedd.hold(job, 26, 9, "our rule")
    pool.tend()
    assert pool.requests() == [3072]


def test_a_busy_slot_counts_at_its_full_size(virtual_pool):
    pool = virtual_pool(slots=[slot_ad("busy", 8192, Memory=0, Cpus=0)])
    pool.held_for_memory(2048)
    pool.tend()
    assert pool.requests() == [4096]


def test_what_is_beyond_repair_is_removed_with_its_reason_and_can_be_brought_back(virtual_pool):
    pool = virtual_pool(rule(name="memory", max_memory=1000) + rule(name="beyond-repair"))
    job = pool.held_for_memory(1000, 'Args = "a b"; Project = "x"')
    pool.tend(after_s=86400)
    assert job["JobStatus"] == HELD
    pool.tend(after_s=86400)
    assert job["JobStatus"] == REMOVED
    assert "repairs have run out" in job["RemoveReason"]
    pool.schedd.former.clear()
    assert [result.outcome for result in pool.by_hand("resubmit", job, memory_mb=3000)[1]] == ["done"]
    (copy,) = pool.schedd.jobs.values()
    assert [copy[name] for name in ("JobStatus", "Args", "Project", "RequestMemory")] == [IDLE, "a b", "x", 3000]
    assert "resubmitted already" in pool.by_hand("resubmit", job)[0].skipped[0].why


def test_a_hold_with_no_time_is_flagged_and_never_times_out(virtual_pool):
    pool = virtual_pool(rule(name="held-too-long"))
    job = pool.held(13, 2, "No such file")
    del job["EnteredCurrentStatus"]
    pool.tend(after_s=10**7)
    assert (job["JobStatus"], pool.last_reason(job)) == (HELD, "the queue does not say since when it has been so")


def test_a_hold_that_was_released_before_it_was_judged_is_not_acted_on(virtual_pool):
    pool = virtual_pool()
    pool.held_for_memory()
    pool.schedd.act(Verb.RELEASE, "true", "via condor_release")
    pool.tend()
    assert pool.journal() == []


def test_a_failed_job_is_resubmitted_only_by_opt_in_and_only_once(virtual_pool):
    pool = virtual_pool()
    pool.schedd.finish(pool.start(*pool.submit()), 75)
    pool.tend()
    assert not pool.schedd.jobs
    pool.restart(rule(action="resubmit", state="failed", when="ExitCode == 75"))
    for _ in range(2):
        pool.tend()
    assert list(pool.schedd.jobs) == [(2, 0)]


@pytest.mark.parametrize(
    ("key", "value"),
    {"owner": "al*", "batch": "reco", "when": 'Project == "x"', "code": 34, "reason": "cgroup", "subcode": 102}.items(),
)
def test_the_first_rule_that_selects_a_job_decides(virtual_pool, key, value):
    pool = virtual_pool(rule(action="raise", factor=3, **{key: value}))
    ours = pool.held_for_memory(1000, 'Owner = "alice"; JobBatchName = "reco"; Project = "x"')
    other = pool.held(21, 0, "memory usage exceeded request_memory", 'RequestMemory = 1000; Owner = "bob"')
    pool.tend()
    assert (ours["RequestMemory"], other["RequestMemory"]) == (3000, 2000)


@pytest.mark.parametrize("limit", [{"max_memory": "2 GB"}, {"max_attempts": 1}])
def test_the_built_in_rule_does_not_go_past_the_limit_of_a_sites_own(virtual_pool, limit):
    pool = virtual_pool(rule(cause="memory", action="raise", **limit))
    job = pool.held_for_memory(1024)
    pool.tend()
    pool.kill_for_memory(job)
    pool.tend()
    assert (pool.requests(job), job["JobStatus"]) == ([2048], HELD)


def test_a_rule_to_leave_a_batch_alone_covers_it_in_every_state(virtual_pool):
    pool = virtual_pool(
        rule(name="spare", action="leave", batch="prod") + rule(action="remove", state="idle", after=60)
    )
    kept, _ = (pool.submit(f'JobBatchName = "{name}"')[0] for name in ("prod", "other"))
    pool.tend(after_s=61)
    assert list(pool.schedd.jobs.values()) == [kept]


@pytest.mark.parametrize("error_comes", ["before the hold", "after the hold was judged"])
def test_a_memory_hold_whose_reason_is_only_in_the_error_before_it_is_raised(virtual_pool, error_comes):
    pool = virtual_pool(slots=[slot_ad("small", 3072)])
    job = pool.start(*pool.submit("RequestMemory = 2048"))
    pool.schedd._event(21, job, "Error from starter on slot1_1@node.example:\n\tmemory usage exceeded request_memory")
    pool.schedd.hold(job, 21, 0, "Reason unspecified")
    if error_comes != "before the hold":
        late, pool.schedd.log[:] = list(pool.schedd.log), []
        pool.tend()
        assert job["JobStatus"] == HELD
        pool.schedd.log += late[:-1]
    pool.tend()
    assert (job["JobStatus"], pool.requests()) == (IDLE, [3072])


def test_holds_are_repaired_while_the_sample_history_cannot_be_written(virtual_pool, monkeypatch):
    class FullHistory:
        def commit(self):
            raise sqlite3.OperationalError("database or disk is full")

    pool = virtual_pool()
    pool.tend()
    monkeypatch.setattr(pool.controller._saver, "_history", FullHistory())
    job = pool.held_for_memory()
    pool.tend()
    assert pool.actions(job) == [("raise_and_release", "done")]
    assert "cannot write to the state folder" in str(pool.logged)
    pool.logged.clear()


@pytest.mark.parametrize("nested", [False, True])
def test_a_held_node_is_judged_again_when_its_dag_is_held_or_released(virtual_pool, nested):
    pool = virtual_pool(act=False)
    dag = pool.start(*pool.submit("JobUniverse = 7"))
    parent = pool.start(*pool.submit(f"JobUniverse = 7; DAGManJobId = {dag['ClusterId']}")) if nested else dag
    node = pool.held_for_memory(attributes=f'DAGManJobId = {parent["ClusterId"]}; DAGNodeName = "a"')
    pool.tend()
    advice = pool.last_reason(node)
    pool.schedd.hold(dag, 1, 0, "via condor_hold")
    pool.tend()
    assert pool.last_reason(node) == "its DAG is on hold"
    pool.by_hand("release", dag)
    pool.tend()
    assert pool.last_reason(node) == advice != "its DAG is on hold"


def test_a_rule_that_is_not_due_yet_is_not_said_to_be_missing(virtual_pool):
    pool = virtual_pool(rule(action="release", code=3, after="1h"))
    job = pool.held(3, reason="odd")
    pool.tend()
    assert (pool.last_reason(job), job["JobStatus"]) == ("no rule applies yet", HELD)
    pool.tend(3601)
    assert job["JobStatus"] == IDLE


def test_a_dry_run_numbers_a_jobs_attempts(virtual_pool):
    pool = virtual_pool(rule(name="memory", max_attempts=1))
    job = pool.held_for_memory()
    pool.tend()
    pool.kill_for_memory(pool.start(job))
    pool.tend()
    connection = pool.controller.command()
    jobs = pool.controller.run(held_jobs(connection))
    told = str(why(dry_run(connection.engine, pool.controller.db, jobs), "1.0"))
    assert "Attempt 1 ran" in told
    assert "Attempt 2 ran" in told


def test_a_hold_beyond_repair_is_journalled_once_while_the_largest_slot_changes(virtual_pool):
    pool = virtual_pool(slots=[slot_ad("node.example", 8000)])
    job = pool.held_for_memory(8192)
    for largest_mb in (7000, 6000, 7500, 4000):
        pool.tend(after_s=1000)
        pool.schedd.slot_ads = [slot_ad("node.example", largest_mb)]
    assert job["JobStatus"] == HELD and len(pool.journal(job)) == 1


@pytest.mark.parametrize(("exit_code", "state", "clones"), [(3, "completed", 0), (0, "failed", 1)])
def test_a_jobs_own_success_code_says_whether_it_failed(virtual_pool, exit_code, state, clones):
    pool = virtual_pool(rule(state="failed", action="resubmit", when="ExitCode >= 0"))
    job = pool.start(*pool.submit("JobSuccessExitCode = 3"))
    pool.schedd.finish(job, exit_code)
    pool.tend(after_s=10)
    pool.tend(after_s=10)
    assert (pool.job(job).state, len(pool.schedd.jobs)) == (state, clones)


def test_a_condition_that_fails_for_one_job_leaves_only_that_job(virtual_pool):
    pool = virtual_pool(rule(cause="memory", when="Events > 10", action="leave"))
    odd, plain = (pool.held_for_memory(attributes=f"Events = {events}") for events in ('"many"', 5))
    pool.tend()
    assert (odd["JobStatus"], plain["JobStatus"]) == (HELD, IDLE)
    assert "`Events > 10` gives an error" in pool.why(odd)
    assert [line["job"] for line in pool.logged if line["log_level"] == "warning"] == [f"{pool.schedd.name}#1.0"]

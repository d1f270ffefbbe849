import random

import pytest

from htmedic.pool.ads import COMPLETED, IDLE
from tests.support.busy_pool import STEP_S, Program
from tests.support.policies import rule
from tests.support.virtual_pool import MINUTE

SIZING, LOWERING = rule(name="siblings"), rule(name="siblings", lower=True)


def needing(mb, count, seconds=120):
    return [Program(seconds, mb)] * count


def requests(ads):
    return {ad["RequestMemory"] for ad in ads}


@pytest.mark.long
def test_a_thousand_jobs_with_one_mistake_cost_two_rounds_of_kills(busy_pool):
    pool = busy_pool(SIZING, nodes=2)
    jobs = pool.submit(needing(2500, 1000, seconds=20))
    pool.drain()
    assert {job["JobStatus"] for job in jobs} == {COMPLETED}
    assert pool.kills <= 16
    assert requests(jobs[100:]) == {2688}
    assert "its siblings need" in pool.why(jobs[-1]) and "request_memory = 2688 MB" in pool.why(jobs[-1])


def test_act_alone_does_not_touch_an_idle_job(busy_pool):
    pool = busy_pool(act=True, nodes=1)
    jobs = pool.submit(needing(1500, 40))
    pool.run(MINUTE)
    assert (jobs[-1]["RequestMemory"], set(pool.actions(jobs[-1]))) == (1024, {("raise", "advised")})
    assert "would raise its request, but only advises" in pool.why(jobs[-1])


def test_advice_that_was_not_taken_is_not_offered_as_the_line_to_write_once_the_job_has_moved_on(busy_pool):
    pool = busy_pool(nodes=1)
    *_, last = pool.submit(needing(1500, 39) + needing(500, 1))
    pool.drain()
    assert ("raise", "advised") in pool.actions(last) and "submit file" not in pool.why(last)


def test_a_few_outliers_raise_only_themselves(busy_pool):
    pool = busy_pool(SIZING)
    programs = needing(600, 200)
    programs[0] = programs[1] = programs[50] = programs[120] = Program(120, 3500)
    jobs = pool.submit(programs)
    pool.drain()
    assert [number for number, job in enumerate(jobs) if job["RequestMemory"] != 1024] == [0, 1, 50, 120]
    assert pool.actions(rule="siblings") == []


@pytest.mark.parametrize(("policy", "request_mb"), [(SIZING, 8192), (LOWERING, 768)])
def test_lowering_is_a_separate_choice(busy_pool, policy, request_mb):
    pool = busy_pool(policy, nodes=2)
    jobs = pool.submit(needing(700, 60), 8192)
    pool.drain()
    assert (requests(jobs[30:]), pool.kills) == ({request_mb}, 0)


def test_a_request_that_happened_to_succeed_teaches_nothing(busy_pool):
    pool = busy_pool(LOWERING, nodes=1)
    pool.machines[0].reports = False
    jobs = pool.submit(needing(700, 30), 8192)
    pool.drain()
    assert (requests(jobs), pool.actions()) == ({8192}, [])


def test_jobs_whose_peak_may_lie_anywhere_under_their_page_cache_are_not_lowered(busy_pool):
    pool = busy_pool(LOWERING, nodes=1)
    jobs = pool.submit([Program(120, 300, fills_cache=True)] * 30, 4096)
    pool.drain()
    assert (requests(jobs), pool.actions()) == ({4096}, [])


def test_small_jobs_that_finish_first_do_not_lower_the_large_ones(busy_pool):
    pool = busy_pool(LOWERING)
    jobs = pool.submit(needing(200, 6, seconds=30) + needing(3000, 40, seconds=600), 4096)
    pool.drain()
    assert pool.kills == 0 and min(requests(jobs)) >= 3000


def test_victims_teach_nothing(busy_pool):
    pool = busy_pool(SIZING, nodes=1)
    jobs = pool.submit(needing(500, 20, seconds=300))
    pool.run(2 * STEP_S)
    for job in jobs[:4]:
        pool.run_short_of_memory(job)
    pool.drain()
    assert requests(jobs) == {1024}


def test_only_siblings_learn_and_what_they_learned_survives_a_restart(busy_pool):
    pool = busy_pool(SIZING, nodes=1)
    family = {"JobBatchName": "b", "Cmd": "/bin/a"}
    pool.submit(needing(1500, 12), **family)
    pool.drain()
    pool.restart()
    pool.machines[0].slots = 0
    sibling = pool.submit(Program(), **family)
    differences = ({"Owner": "bob"}, {"Cmd": "/bin/b"}, {"JobBatchName": "c"}, {"request_mb": 256})
    strangers = [pool.submit(Program(), **family | difference) for difference in differences]
    pool.run(MINUTE)
    assert sibling["RequestMemory"] == 1664
    assert [pool.actions(job) for job in strangers] == [[]] * 4


def test_the_nodes_of_a_dag_are_siblings_across_clusters(busy_pool):
    pool = busy_pool(SIZING, nodes=1)
    jobs = [pool.submit(Program(60, 1500), DAGManJobId=900, DAGNodeName=f"n{number}") for number in range(30)]
    pool.drain()
    assert pool.kills <= 8 and jobs[-1]["RequestMemory"] == 1664


@pytest.mark.parametrize(
    "change",
    [{"HTMedic": False}, {"PeriodicRelease": True}, {"RequestMemory": 1100}, {"RequestMemory": 9000}],
    ids=["opted out", "manages itself", "raised a little by its owner", "raised far by its owner"],
)
def test_an_owners_choice_stays(busy_pool, change):
    pool = busy_pool(LOWERING, nodes=1)
    *jobs, own = pool.submit(needing(1500, 40))
    pool.run(STEP_S)
    own.update(change)
    pool.run(10 * MINUTE)
    assert (own["JobStatus"], own["RequestMemory"], pool.actions(own)) == (IDLE, change.get("RequestMemory", 1024), [])
    assert jobs[-1]["RequestMemory"] == 1664


@pytest.mark.parametrize(("asked_mb", "needed_mb"), [(8192, 700), (1024, 1500)], ids=["lowered", "raised"])
def test_a_request_that_its_owner_puts_back_stays(busy_pool, asked_mb, needed_mb):
    pool = busy_pool(LOWERING, nodes=1)
    *_, own = pool.submit(needing(needed_mb, 40), asked_mb)
    pool.run_until(lambda: own["RequestMemory"] != asked_mb)
    own["RequestMemory"] = asked_mb
    pool.run_until(lambda: own["JobStatus"] != IDLE)
    assert (own["RequestMemory"], len(pool.actions(own))) == (asked_mb, 1)


def test_an_edit_made_between_the_decision_and_the_call_stays(busy_pool):
    pool = busy_pool(SIZING, nodes=1)
    jobs = pool.submit(needing(1500, 20))
    edit = pool.schedd.edit

    def after_the_owner(*call):
        jobs[-1]["RequestMemory"] = 5000 if "ProcId <= 19" in call[0] else jobs[-1]["RequestMemory"]
        return edit(*call)

    pool.schedd.edit = after_the_owner
    pool.run(MINUTE)
    assert (jobs[-1]["RequestMemory"], pool.actions(jobs[-1])) == (5000, [("raise", "superseded")])


@pytest.mark.parametrize(("policy", "node_mb"), [(rule(name="siblings", max_memory=2048), 65536), (SIZING, 2048)])
def test_no_sibling_is_raised_past_the_ceiling_or_the_largest_slot(busy_pool, policy, node_mb):
    pool = busy_pool(policy, nodes=1, node_mb=node_mb)
    jobs = pool.submit(needing(1900, 40))
    pool.run(MINUTE)
    assert jobs[-1]["RequestMemory"] == 2048


@pytest.mark.parametrize("bound", ["scope", "pause"])
def test_the_scope_and_the_pause_hold_for_sizing(busy_pool, bound):
    pool = busy_pool('[scope]\nowners = ["bob"]\n' * (bound == "scope") + SIZING, nodes=1)
    pool.controller.pause(bound == "pause")
    jobs = pool.submit(needing(1500, 40))
    pool.run(3 * STEP_S)
    assert pool.kills >= 4 and requests(jobs) == {1024}


@pytest.mark.long
def test_a_job_is_edited_only_so_often_however_its_family_drifts(busy_pool):
    pool = busy_pool(rule(name="siblings", lower=True, max_attempts=3), nodes=2)
    dice = random.Random(1)
    jobs = pool.submit([Program(20, 1000 * 1.006**number * dice.uniform(0.9, 1)) for number in range(400)])
    pool.drain()
    assert max(len(pool.actions(job, "siblings")) for job in jobs[-5:]) == 3

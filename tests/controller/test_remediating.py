"""`remediate` is as automatic as the controller, also when it takes up an order that an earlier run left open."""

import contextlib

import pytest

from htmedic.operations.remediating import RemediateFlags, remediate, remediation_policy
from htmedic.pool.ads import HELD, IDLE, REMOVED
from htmedic.schedd import acting
from htmedic.schedd.queue import ScheddError
from tests.support.busy_pool import Program
from tests.support.policies import rule
from tests.support.virtual_pool import MINUTE

KILL = RemediateFlags(None, 1.5, max_memory_mb=1000, kill=True)


def run(pool, flags):
    controller = pool.controller
    connection = controller.command(remediation_policy(controller.policy, flags), "cron@remediate")
    return controller.run(remediate(connection, flags, print))


def no_answer(*_):
    raise ScheddError("no answer within 60 s")


@pytest.fixture
def timed_out(virtual_pool, monkeypatch):
    """A pool, and its job whose removal by `remediate -k` got no answer."""
    pool = virtual_pool("[limits]\nbreaker_jobs = 5\n", act=False)
    job = pool.held_for_memory(1024)
    with monkeypatch.context() as patch, contextlib.suppress(ScheddError):
        patch.setattr(acting, "_apply", no_answer)
        patch.setattr(acting, "_read_back", no_answer)
        run(pool, KILL)
    assert (pool.actions(job), job["JobStatus"]) == ([("remove", "unknown")], HELD)
    return pool, job


def test_the_next_run_finishes_a_removal_that_timed_out(timed_out):
    pool, job = timed_out
    run(pool, KILL)
    assert (pool.actions(job), job["JobStatus"]) == ([("remove", "done")], REMOVED)


@pytest.mark.parametrize("since", ["pause", "opt-out", "periodic_release", "scope", "no -k"])
def test_it_leaves_the_job_if_a_rule_now_would(timed_out, since):
    pool, job = timed_out
    pool.controller.pause(since == "pause")
    job.update({"HTMedic": since != "opt-out", "PeriodicRelease": since == "periodic_release"})
    pool.restart('[scope]\nowners = ["others"]' if since == "scope" else None)
    run(pool, RemediateFlags(None, 1.5, 1000, repair=True) if since == "no -k" else KILL)
    assert (pool.actions(job)[0], job["JobStatus"]) == (("remove", "failed"), HELD)


def test_a_controller_does_not_carry_on_with_a_removal_that_its_own_policy_never_asked_for(timed_out):
    pool, job = timed_out
    pool.tend()
    assert (pool.actions(job)[0], job["JobStatus"]) == (("remove", "failed"), HELD)


def test_a_persons_own_order_is_finished_even_while_paused(virtual_pool, monkeypatch):
    pool = virtual_pool(act=False)
    job = pool.held_for_memory()
    pool.controller.pause()
    pool.tend()
    with monkeypatch.context() as patch:
        patch.setattr(acting, "_apply", lambda *_: {}["the bindings choke"])
        assert pool.by_hand("remove", job)[1][0].outcome == "unknown"
    pool.restart()
    pool.tend()
    assert job["JobStatus"] == REMOVED


@pytest.mark.parametrize(("running", "status"), [(0, HELD), (200, REMOVED)])
def test_it_leaves_the_job_if_much_of_the_pool_has_since_gone_on_hold(timed_out, running, status):
    pool, job = timed_out
    for _ in range(6):
        pool.held_for_memory(1024)
    for _ in range(running):
        pool.start(*pool.submit())
    run(pool, KILL)
    assert job["JobStatus"] == status


def test_it_leaves_a_running_controllers_open_order_to_it(virtual_pool, monkeypatch):
    pool = virtual_pool(rule(action="resubmit", cause="memory"))
    pool.tend()
    job = pool.held_for_memory()
    with monkeypatch.context() as patch:
        patch.setattr(acting, "resubmit", no_answer)
        pool.tend()
    pool.controller.note_status()
    run(pool, RemediateFlags("another batch", 1.5, 13000, repair=True))
    assert pool.actions(job) == [("resubmit", "unknown")]
    pool.tend(60)
    assert pool.actions(job) == [("resubmit", "done")]


def growing_job(pool):
    """It is killed at 1024 MB, and needs 1300 MB. Its growth and its siblings' time foretell over 2000 MB."""
    pool.submit([Program(30 * MINUTE)] * 3, JobBatchName="b")
    pool.drain()
    job = pool.submit(Program(30 * MINUTE, lambda age_s: min(1300, 100 + 1.6 * age_s)), 1024, JobBatchName="b")
    pool.drain()
    return job


@pytest.mark.parametrize("ceiling_mb", [2000, 13000])
def test_the_flags_alone_give_the_new_request_whatever_a_controller_foresees(busy_pool, ceiling_mb):
    pool = busy_pool(nodes=1, act=False)
    job = growing_job(pool)
    run(pool, RemediateFlags(None, 1.5, ceiling_mb, repair=True, kill=True))
    assert (job["JobStatus"], job["RequestMemory"]) == (IDLE, 1536)


def test_a_forecast_alone_does_not_put_a_job_over_the_ceiling(busy_pool):
    policy = rule(name="memory", factor=1.5, max_memory=2000, try_ceiling=False)
    pool = busy_pool(policy + rule(name="drop", action="remove", cause="memory", over_ceiling=True), nodes=1)
    job = growing_job(pool)
    assert job["JobStatus"] == HELD
    assert "the next request would be" in pool.last_reason(job)


def test_an_open_removal_yields_to_a_leave_rule(timed_out):
    pool, job = timed_out
    pool.restart(rule(name="keep", action="leave"))
    run(pool, KILL)
    assert (pool.actions(job)[0], job["JobStatus"]) == (("remove", "failed"), HELD)


def test_an_open_removal_is_dropped_once_the_ceiling_is_higher(timed_out):
    pool, job = timed_out
    report = run(pool, RemediateFlags(None, 1.5, 13000, repair=True, kill=True))
    assert [(order.decision.kind, order.result.outcome) for order in report.taken_up] == [("remove", "failed")]
    assert (job["JobStatus"], job["RequestMemory"]) == (IDLE, 1536)


def test_a_run_for_another_batch_leaves_the_order_open(timed_out):
    pool, job = timed_out
    run(pool, RemediateFlags("another batch", 1.5, 1000, kill=True))
    assert (pool.actions(job), job["JobStatus"]) == ([("remove", "unknown")], HELD)

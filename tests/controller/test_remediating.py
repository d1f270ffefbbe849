"""`remediate` is as automatic as the controller, also when it takes up an order that an earlier run left open."""

import contextlib

import pytest

from htmedic.operations.remediating import RemediateFlags, remediate, remediation_policy
from htmedic.pool.ads import HELD, REMOVED
from htmedic.schedd import acting
from htmedic.schedd.queue import ScheddError

KILL = RemediateFlags(None, 1.5, max_memory_mb=1000, kill=True)


def run(pool, flags):
    controller = pool.controller
    connection = controller.command(remediation_policy(controller.policy, flags), "cron@remediate")
    return controller.run(remediate(connection, flags, print))


@pytest.fixture
def timed_out(virtual_pool, monkeypatch):
    """A pool, and its job whose removal by `remediate -k` got no answer."""

    def no_answer(*_):
        raise ScheddError("no answer within 60 s")

    pool = virtual_pool(act=False)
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

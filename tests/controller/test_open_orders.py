"""What may happen between a controller's crash and its return."""

import classad2
import pytest

from htmedic.pool.ads import HELD, IDLE
from htmedic.schedd import cloning
from htmedic.schedd.queue import Verb
from tests.support.policies import rule
from tests.support.virtual_controller import Crash

RESUBMIT = rule(action="resubmit", cause="memory")
SLOT = classad2.ClassAd({"Memory": 1 << 20})


def crash_at(pool, step):
    """The next controller starts at the next `tend`."""
    calls = iter(range(1000))

    def hook(_method, call):
        if next(calls) == step:
            raise Crash
        return call()

    pool.controller.hook = hook
    pool.controller.work()
    pool.controller.hook = lambda _method, call: call()
    pool.restart()


def could_start(pool):
    return [job for job in pool.schedd.jobs.values() if job["JobStatus"] == IDLE and SLOT.matches(job)]


@pytest.mark.parametrize("step", range(10))
@pytest.mark.parametrize("verbs", [[Verb.RELEASE], [Verb.HOLD, Verb.RELEASE]])
def test_an_owner_who_releases_all_their_jobs_in_the_middle_of_a_resubmit_gets_one(virtual_pool, step, verbs):
    pool = virtual_pool(RESUBMIT)
    pool.held_for_memory()
    crash_at(pool, step)
    for verb in verbs:
        pool.schedd.act(verb, "true", "via a condor tool")
    assert len(could_start(pool)) <= 1
    pool.tend()
    assert len(could_start(pool)) == len(pool.schedd.jobs) == 1


def test_a_clone_gets_its_periodic_release_only_when_it_is_the_one_to_run(virtual_pool):
    pool = virtual_pool(rule(action="resubmit", cause="memory", self_managed=True))
    job = pool.held_for_memory(attributes="PeriodicRelease = NumJobStarts < 3")
    crash_at(pool, 2)
    (clone,) = (each for each in pool.schedd.jobs.values() if each is not job)
    assert "PeriodicRelease" not in clone
    pool.tend()
    assert repr(clone.lookup("PeriodicRelease")) == "NumJobStarts < 3"


@pytest.mark.parametrize("protection", ["opt-out", "scope"])
def test_an_open_order_is_dropped_for_a_job_that_has_become_protected(virtual_pool, protection):
    policy = rule(action="remove", cause="memory")
    pool = virtual_pool(policy)
    job = pool.held_for_memory()
    crash_at(pool, 0)
    job["HTMedic"] = protection != "opt-out"
    pool.restart('[scope]\nowners = ["others"]\n' * (protection == "scope") + policy)
    pool.tend()
    assert (job["JobStatus"], pool.actions(job)) == (HELD, [("remove", "failed")])


def test_an_order_that_always_breaks_is_tried_ever_less_and_holds_up_no_other(virtual_pool, monkeypatch):
    tries = []
    monkeypatch.setattr(cloning, "_make_clone", lambda *_: tries.append(1) or {}["odd"])
    pool = virtual_pool(rule(action="resubmit", batch="odd"))
    odd = pool.held_for_memory(attributes='JobBatchName = "odd"')
    for _ in range(40):
        pool.tend(after_s=1)
    other = pool.held_for_memory()
    pool.tend()
    assert (pool.actions(odd), other["JobStatus"]) == ([("resubmit", "unknown")], IDLE)
    assert 3 <= len(tries) < 10

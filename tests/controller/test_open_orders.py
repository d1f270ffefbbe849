"""What may happen between a controller's crash and its return."""

import contextlib

import classad2
import pytest

from htmedic.pool.ads import HELD, IDLE
from htmedic.schedd import cloning
from htmedic.schedd.queue import Verb
from tests.support.clinic import Clinic, rule

RESUBMIT = rule(action="resubmit", cause="memory")
SLOT = classad2.ClassAd({"Memory": 1 << 20})


class Crash(BaseException):
    pass


def crash_at(clinic, step):
    calls = iter(range(1000))

    def hook(_method, call):
        if next(calls) == step:
            raise Crash
        return call()

    clinic.hook = hook
    with contextlib.suppress(Crash):
        clinic.tend()
    clinic.hook = lambda _method, call: call()
    clinic.restart()


def could_start(clinic):
    return [job for job in clinic.schedd.jobs.values() if job["JobStatus"] == IDLE and SLOT.matches(job)]


@pytest.mark.parametrize("step", range(10))
@pytest.mark.parametrize("verbs", [[Verb.RELEASE], [Verb.HOLD, Verb.RELEASE]])
def test_an_owner_who_releases_all_their_jobs_in_the_middle_of_a_resubmit_gets_one(step, verbs):
    clinic = Clinic(RESUBMIT)
    clinic.held_for_memory()
    crash_at(clinic, step)
    for verb in verbs:
        clinic.schedd.act(verb, "true", "via a condor tool")
    assert len(could_start(clinic)) <= 1
    clinic.tend()
    assert len(could_start(clinic)) == len(clinic.schedd.jobs) == 1


def test_a_clone_gets_its_periodic_release_only_when_it_is_the_one_to_run():
    clinic = Clinic(rule(action="resubmit", cause="memory", self_managed=True))
    job = clinic.held_for_memory(attributes="PeriodicRelease = NumJobStarts < 3")
    crash_at(clinic, 2)
    (clone,) = (each for each in clinic.schedd.jobs.values() if each is not job)
    assert "PeriodicRelease" not in clone
    clinic.tend()
    assert repr(clone.lookup("PeriodicRelease")) == "NumJobStarts < 3"


@pytest.mark.parametrize("protection", ["opt-out", "scope"])
def test_an_open_order_is_dropped_for_a_job_that_has_become_protected(protection):
    policy = rule(action="remove", cause="memory")
    clinic = Clinic(policy)
    job = clinic.held_for_memory()
    crash_at(clinic, 0)
    job["HTMedic"] = protection != "opt-out"
    clinic.restart('[scope]\nowners = ["others"]\n' * (protection == "scope") + policy)
    clinic.tend()
    assert (job["JobStatus"], clinic.actions(job)) == (HELD, [("remove", "failed")])


def test_an_order_that_always_breaks_is_tried_ever_less_and_holds_up_no_other(monkeypatch):
    tries = []
    monkeypatch.setattr(cloning, "_make_clone", lambda *_: tries.append(1) or {}["odd"])
    clinic = Clinic(rule(action="resubmit", batch="odd"))
    odd = clinic.held_for_memory(attributes='JobBatchName = "odd"')
    for _ in range(40):
        clinic.tend(after_s=1)
    other = clinic.held_for_memory()
    clinic.tend()
    assert (clinic.actions(odd), other["JobStatus"]) == ([("resubmit", "unknown")], IDLE)
    assert 3 <= len(tries) < 10

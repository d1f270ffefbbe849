"""Sizing the jobs that a late-materialization factory has yet to make."""

import pytest

from htmedic.policy.decisions import Change, Kind, Outcome
from htmedic.pool.inspections import MEMORY
from htmedic.schedd import reading
from htmedic.schedd.acting import perform
from htmedic.schedd.calls import Call, Judged
from htmedic.schedd.condor import CondorQueue
from htmedic.schedd.worker import Worker
from tests.support.policies import rule
from tests.support.programs import Medic
from tests.support.real_pool import COMPLETED, SCHEDD, cluster_of
from tests.support.waiting import wait_for

POOL_CONFIG = "NUM_CPUS = 4\nCLAIM_WORKLIFE = 0\n"  # or a job may inherit the larger slot of one that was raised


@pytest.fixture
def call(pool, monkeypatch):
    for name, value in pool.env().items():
        monkeypatch.setenv(name, value)
    with Worker(CondorQueue(SCHEDD), SCHEDD) as worker:
        yield worker.call_and_wait


class Factory:
    """It makes two jobs at a time, and none of them runs."""

    def __init__(self, pool, call, **commands):
        self._pool, self._call = pool, call
        self.cluster = cluster_of(pool.submit({"max_materialize": 2, "requirements": "false"} | commands, count=9))
        self.first = self.made(1) and self.made(0)

    def made(self, proc):
        constraint = f"ClusterId == {self.cluster} && ProcId == {proc}"
        return wait_for(lambda: self._call(reading.snapshot, constraint).ads, f"job {proc} to be made")[0]

    def make_another(self, proc):
        self._pool.on(f"{SCHEDD}#{self.cluster}.{proc - 2}", "alice", "condor_rm")
        return self.made(proc)

    def resize(self, before, after):
        change = Change(MEMORY, before, after)
        order = Call(1, Kind.SIZE_FACTORY, Judged.of(self.first), "alice", "token", "", change=change)
        return self._call(perform, [order])[0].outcome


def test_later_jobs_get_the_new_request_and_are_still_known_by_the_one_that_their_owner_made(pool, call):
    factory = Factory(pool, call)
    pool.on(f"{SCHEDD}#{factory.cluster}.1", "alice", "condor_qedit", MEMORY, 150)
    assert [factory.resize(100, 400), factory.resize(100, 400), factory.resize(400, 352)] == [Outcome.DONE] * 3
    later = factory.make_another(2)
    assert (later.request_memory_mb, later.asked_mb, later.factory_sizes_mb) == (352, 100, (100, 400, 352))
    assert factory.made(1).request_memory_mb == 150


@pytest.mark.parametrize("edit_mb", [200, 100], ids=["another request", "the first one again"])
def test_an_owners_edit_of_the_cluster_stays(pool, call, edit_mb):
    factory = Factory(pool, call)
    assert factory.resize(100, 400) is Outcome.DONE
    pool.on(f"{SCHEDD}#{factory.cluster}", "alice", "condor_qedit", MEMORY, edit_mb)
    assert [factory.resize(400, 800), factory.resize(edit_mb, 800)] == [Outcome.SUPERSEDED] * 2
    assert factory.make_another(2).request_memory_mb == edit_mb


def test_a_request_that_the_submit_file_gives_each_job_stays(pool, call):
    factory = Factory(pool, call, request_memory="100 + 1000 * $(Process)")
    factory.resize(100, 400)
    assert factory.make_another(2).request_memory_mb == 2100


def test_a_request_that_is_a_formula_stays(pool, call):
    factory = Factory(pool, call, request_cpus="1 + $(Process)", request_memory="RequestCpus * 100")
    assert factory.resize(100, 400) is Outcome.SUPERSEDED
    assert factory.make_another(2).request_memory_mb == 300


def test_a_job_that_its_owner_has_held_keeps_its_request(pool, call):
    factory = Factory(pool, call)
    pool.on(f"{SCHEDD}#{factory.cluster}.1", "alice", "condor_hold")
    assert (factory.resize(100, 400), factory.made(1).request_memory_mb) == (Outcome.SUPERSEDED, 100)


def test_a_cluster_of_two_programs_is_raised_and_never_lowered(pool, call):
    factory = Factory(pool, call, executable="/usr/bin/python3", arguments="$CHOICE(Process, a.py, b.py, c.py)")
    assert [factory.resize(100, 400), factory.resize(400, 200)] == [Outcome.DONE, Outcome.SUPERSEDED]


@pytest.mark.long
def test_twenty_equal_jobs_from_a_factory_are_not_each_killed(pool, tmp_path):
    with Medic(tmp_path, "up", "--act", env=pool.env(), policy=rule(name="siblings")) as medic:
        medic.wait_until_in_sync(events=True)
        cluster = cluster_of(pool.submit({"arguments": "200 0", "max_materialize": 4}, count=20))
        ads = wait_for(lambda: len(found := pool.history(f"ClusterId == {cluster}")) == 20 and found, "all", 200)
        kills = sum(ad.get("NumHolds", 0) for ad in ads)
        print(f"{kills} kills; requests {[ad[MEMORY] for ad in sorted(ads, key=lambda ad: ad['ProcId'])]}")
        assert {(ad["JobStatus"], ad["ExitCode"]) for ad in ads} == {(COMPLETED, 0)}
        assert not any(ad.get("NumHolds") for ad in ads if ad["ProcId"] >= 6)
        edits = [each for each in medic.get("actions?limit=500")["actions"] if each["kind"] == "size_factory"]
        assert ("siblings", "done") in {(each["rule"], each["outcome"]) for each in edits}
        assert medic.json("replay", "--policy", medic.policy_file, "--act")["differences"] == []

import math

import pytest

from htmedic.control.clock import read_clock
from htmedic.diagnosis import scanning
from htmedic.policy.facts import SyncChanged
from htmedic.policy.parsing import parse_policy
from htmedic.pool.ads import COMPLETED, HELD, RUNNING
from htmedic_protocol.errors import HtmedicError
from tests.support.busy_pool import STEP_S, Program
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR, MINUTE

HOLDING = rule(name="stalled", action="hold", after="10m") + rule(name="cores", mode="advise", after="10m")
HANGS = Program(math.inf, cores=lambda age_s: float(age_s <= 5 * MINUTE))


def test_a_stall_is_only_advised_about_by_default_once_and_after_an_hour(busy_pool):
    pool = busy_pool(nodes=1)
    job = pool.submit(HANGS)
    pool.run(64 * MINUTE)
    assert pool.actions(job) == []
    pool.run(HOUR)
    assert (job["JobStatus"], pool.actions(job)) == (RUNNING, [("notify", "advised")])
    assert pool.job(job).attempts[0].stalled
    assert "it has stalled, with no CPU time and no I/O for over 1h" in pool.why(job)


def test_a_stalled_job_is_held_as_htmedics_own_and_stays_held(busy_pool):
    pool = busy_pool(HOLDING, nodes=1)
    job = pool.submit(HANGS)
    pool.run(HOUR)
    assert (job["JobStatus"], pool.actions(job)) == (HELD, [("hold", "done")])
    assert "it has stalled" in job["HoldReason"] and "one of htmedic's rules held it" in pool.why(job)


def test_a_job_that_always_stalls_is_vacated_only_so_often(busy_pool):
    pool = busy_pool(rule(name="stalled", action="vacate", after="10m", max_attempts=2), nodes=1)
    job = pool.submit(HANGS)
    pool.run(2 * HOUR)
    assert (job["JobStatus"], pool.actions(job)) == (RUNNING, [("vacate", "done")] * 2)
    assert "used its 2 attempts" in pool.why(job)


@pytest.mark.parametrize(
    ("program", "attributes"),
    [
        pytest.param(Program(HOUR, cores=0, io_kib_s=1), {}, id="does only I/O"),
        pytest.param(Program(HOUR, cores=lambda age_s: 0.1 * (age_s % 480 == 0)), {}, id="wakes now and then"),
        pytest.param(Program(HOUR, suspended=(60, 3000)), {}, id="suspended"),
        pytest.param(Program(HOUR, transferring=(60, 3000)), {}, id="transfers files"),
        pytest.param(Program(HOUR, cores=0), {"RequestGPUs": 1}, id="waits for its GPU"),
        pytest.param(Program(HOUR, cores=8), {"RequestGPUs": 1}, id="feeds its GPU"),
        pytest.param(Program(HOUR, cores=0), {"JobUniverse": 11}, id="works on other nodes"),
        pytest.param(Program(HOUR, cores=0), {"HTMedic": False}, id="opted out"),
        pytest.param(Program(HOUR, cores=3), {"RequestCpus": 4}, id="uses about what it asked for"),
    ],
)
def test_what_only_resembles_trouble_is_left_alone(busy_pool, program, attributes):
    pool = busy_pool(HOLDING, nodes=1)
    job = pool.submit(program, **attributes)
    pool.drain()
    assert (job["JobStatus"], pool.actions(job)) == (COMPLETED, [])


def test_a_rule_may_include_jobs_with_gpus(busy_pool):
    pool = busy_pool(rule(name="stalled", action="hold", after="10m", gpus=True), nodes=1)
    job = pool.submit(HANGS, RequestGPUs=1)
    pool.run(HOUR)
    assert job["JobStatus"] == HELD


def test_silence_is_not_evidence_and_neither_is_a_stall_that_was_seen_before_it(busy_pool):
    pool = busy_pool(rule(name="stalled", mode="off"), nodes=1)
    job = pool.submit(HANGS)
    pool.run(HOUR)
    pool.machines[0].reports = False
    pool.run(MINUTE)
    pool.restart(HOLDING)
    pool.run(HOUR)
    assert pool.actions(job) == []
    pool.machines[0].reports = True
    pool.run(10 * MINUTE)
    assert job["JobStatus"] == HELD


def test_when_the_whole_pool_hangs_the_breaker_stops_the_holds(busy_pool):
    pool = busy_pool("[limits]\nbreaker_jobs = 10\n" + HOLDING)
    jobs = pool.submit([HANGS] * 16)
    pool.run(40 * MINUTE)
    assert {job["JobStatus"] for job in jobs} == {RUNNING}
    assert "the breaker is open" in pool.why(jobs[0])


def test_a_job_that_has_just_hung_is_not_taken_for_one_with_idle_cores(busy_pool):
    pool = busy_pool(rule(name="cores", action="vacate", after="10m"), nodes=1)
    job = pool.submit(Program(math.inf, cores=lambda age_s: 2.0 * (age_s <= 20 * MINUTE)), RequestCpus=4)
    pool.run(40 * MINUTE)
    assert pool.actions(job) == []


@pytest.mark.parametrize(("cores", "status"), [(3.8, RUNNING), (0.5, HELD)])
def test_a_long_suspension_does_not_count_as_idle_cores(busy_pool, cores, status):
    pool = busy_pool(rule(name="cores", action="hold", after="2m"), nodes=1)
    job = pool.submit(Program(math.inf, cores=cores, suspended=(MINUTE, 100 * MINUTE)), RequestCpus=4)
    pool.run(2 * HOUR)
    assert job["JobStatus"] == status


@pytest.mark.parametrize(
    ("cores", "asked", "words"), [(4, 1, "far more than the 1 core"), (1, 8, "far fewer than the 8 cores")]
)
def test_a_use_of_cores_far_from_the_request_is_flagged(busy_pool, cores, asked, words):
    pool = busy_pool(HOLDING, nodes=1)
    job = pool.submit(Program(HOUR, cores=cores), RequestCpus=asked)
    pool.run(30 * MINUTE)
    assert pool.actions(job) == [("notify", "advised")]
    assert words in pool.why(job) and f"use {cores:.1f} cores" in pool.why(job)
    pool.drain()
    assert words in pool.why(job)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"finding": "stalled", "action": "hold"}, 'add after = "1h"'),
        ({"finding": "stalled", "action": "release", "after": "1h"}, "use notify, vacate or hold"),
        ({"finding": "stuck", "action": "hold", "after": "1h"}, "stalled"),
        ({"name": "stalled"}, "nowhere to notify"),
        ({"name": "memory", "lower": True}, "cannot lower"),
        ({"name": "siblings", "after": "1h"}, "cannot wait"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(keys, words):
    with pytest.raises(HtmedicError, match=words):
        parse_policy(rule(**keys).encode())


def test_a_schedd_that_keeps_falling_out_of_sync_does_not_keep_anothers_jobs_from_being_scanned(busy_pool, monkeypatch):
    monkeypatch.setattr(scanning, "_SCANNED_A_STEP", (2, 2))
    pool = busy_pool(rule(name="stalled", mode="advise", after="10m"), nodes=1, slots=9)
    jobs, engine = pool.submit([HANGS] * 9), pool.controller.engine
    for _ in range(HOUR // STEP_S):
        for in_sync in (False, True):
            engine.take(SyncChanged("flapping.example", in_sync), read_clock())
        pool.run(STEP_S)
    assert [pool.actions(job) for job in jobs] == [[("notify", "advised")]] * 9

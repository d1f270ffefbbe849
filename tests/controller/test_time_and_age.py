"""A hold's age is by its schedd's clock, and rates and back-off by a steady one."""

import pytest

from htmedic.pool.ads import HELD, IDLE
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR, MINUTE

DAY = 24 * HOUR
HELD_TOO_LONG = rule(name="held-too-long")


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("ahead_s", [15 * DAY, -15 * DAY])
def test_a_hold_is_removed_at_its_true_age_whatever_the_controllers_clock_says(virtual_pool, ahead_s, restarted):
    pool = virtual_pool(HELD_TOO_LONG)
    job = pool.held(6, 2, "Failed to execute: No such file or directory")
    pool.tend(after_s=2 * MINUTE)
    pool.clock.controller_ahead_s = ahead_s
    if restarted:
        pool.restart()
    for after_s in (1, HOUR, 13 * DAY):
        pool.tend(after_s)
        assert job["JobStatus"] == HELD
    pool.tend(after_s=DAY)
    assert not pool.schedd.jobs


@pytest.mark.parametrize("ahead_s", [-HOUR, HOUR])
def test_a_step_of_the_clock_neither_fills_nor_empties_the_rate_window(virtual_pool, ahead_s):
    pool = virtual_pool("[limits]\nper_minute_per_owner = 2\n")
    jobs = [pool.held_for_memory() for _ in range(6)]
    pool.tend()
    pool.clock.controller_ahead_s = ahead_s
    counts = []
    for after_s in (5, MINUTE):
        pool.tend(after_s)
        counts.append(sum(job["JobStatus"] == IDLE for job in jobs))
    assert counts == [2, 4]


@pytest.mark.parametrize("ahead_s", [-HOUR, HOUR])
def test_a_step_of_the_clock_does_not_change_a_back_off(virtual_pool, ahead_s):
    pool = virtual_pool(rule(name="memory", backoff="10m"))
    job = pool.held_for_memory()
    pool.tend()
    pool.clock.controller_ahead_s = ahead_s
    pool.tend(after_s=9 * MINUTE)
    assert job["JobStatus"] == HELD
    pool.tend(after_s=MINUTE + 2)
    assert job["JobStatus"] == IDLE


def test_a_hold_that_is_months_old_is_advised_and_can_be_repaired_by_hand(virtual_pool):
    pool = virtual_pool()
    old = pool.held_for_memory()
    pool.clock.now += 200 * DAY
    new = pool.held_for_memory()
    pool.tend()
    assert (old["JobStatus"], new["JobStatus"]) == (HELD, IDLE)
    assert pool.actions(old) == [("raise_and_release", "advised")] and "max_age" in pool.why(old)
    pool.by_hand("advice", old)
    assert (old["JobStatus"], old["RequestMemory"]) == (IDLE, 2048)


def test_a_rule_says_how_far_back_it_reaches(virtual_pool):
    pool, jobs = virtual_pool(rule(name="memory", max_age="250d")), []
    for _ in range(2):
        jobs.append(pool.held_for_memory())
        pool.clock.now += 200 * DAY
    pool.tend()
    assert [job["JobStatus"] for job in jobs] == [HELD, IDLE]

"""Work that is due gets its turn, whatever else is waiting, and says what it waits for until then."""

from collections import Counter
from unittest import mock

import classad2
import pytest

from htmedic.policy.agenda import Agenda
from htmedic.policy.facts import EventsLogged
from htmedic.policy.rounds import Allowance, Rank
from htmedic.pool.ads import HELD, IDLE
from htmedic.schedd.queue import ScheddError
from htmedic.views.wording.waits import stalls
from tests.support.policies import rule
from tests.support.virtual_controller import InlineWorker
from tests.support.virtual_pool import MINUTE, VirtualSchedd

NOTIFY = '[notify]\nurl = "http://127.0.0.1:9/unused"\n'
LIMITS = "[limits]\nper_minute_per_owner = 40\nper_minute_per_schedd = 60\n"


def backlog(pool, count, owner="alice", schedd=None):
    """All held in the same second."""
    schedd = schedd or pool.schedd
    jobs = schedd.submit({"Owner": owner, "RequestMemory": 1024}, count=count)
    for job in jobs:
        schedd.start(job, "slot1_1@node.example", 1024)
        schedd.hold_for_memory(job)
    return jobs


def released(jobs):
    return sum(job["JobStatus"] == IDLE for job in jobs)


def run(pool, seconds):
    for _ in range(seconds):
        pool.tend()


def status(pool):
    return pool.controller.drivers.loops[pool.schedd.name].status()


def waits(pool):
    return {due.waits_for: due.jobs for due in status(pool).due}


def test_a_backlog_keeps_to_the_rate_limit_through_routine_listings(virtual_pool):
    pool = virtual_pool(LIMITS, reconcile_interval=50)
    jobs, by_minute = backlog(pool, 400), []
    for _ in range(6):
        run(pool, MINUTE + 1)
        by_minute.append(released(jobs) - sum(by_minute))
    assert min(by_minute[1:]) >= 36 and sum(by_minute) <= 7 * 40
    assert waits(pool) == {"rate_limit": 400 - released(jobs)}
    assert status(pool).oldest_due_s > 6 * MINUTE and not stalls(status(pool))


@pytest.mark.parametrize("owners", [1, 5])
def test_a_single_hold_does_not_wait_for_other_owners_backlogs(virtual_pool, owners):
    pool = virtual_pool(LIMITS)
    for number in range(owners):
        backlog(pool, 200, f"owner{number}")
    for _ in range(4):
        run(pool, 25)
        single = backlog(pool, 1, "bob")
        run(pool, 2)
        assert released(single)


def test_owners_take_turns_under_a_limit_that_they_share(virtual_pool):
    pool = virtual_pool(LIMITS)
    backlogs = [backlog(pool, count, f"owner{count}") for count in (400, 200, 100)]
    run(pool, 3 * MINUTE + 10)
    counts = [released(jobs) for jobs in backlogs]
    assert sum(counts) >= 0.9 * 4 * 60 and max(counts) - min(counts) <= 10


@pytest.mark.long
def test_schedds_take_turns_under_the_pools_limit(virtual_pool):
    pool = virtual_pool("[limits]\nper_minute = 40\n")
    second = VirtualSchedd(pool.schedd.slot_ads, pool.clock)
    pool.controller.queues[second.name] = second
    first_jobs = backlog(pool, 300)
    run(pool, 5)
    second_jobs, head_start = backlog(pool, 300, schedd=second), released(first_jobs)
    run(pool, 4 * MINUTE)
    assert released(second_jobs) >= 60 and released(first_jobs) - head_start >= 60


def test_a_rule_on_all_idle_jobs_does_not_delay_a_new_hold(virtual_pool, monkeypatch):
    pool = virtual_pool(NOTIFY + rule(state="idle", after="2m", action="notify", mode="advise"), poll_interval=2)
    pool.submit(count=3500)
    pool.tend()
    rounds, judge, held = [], pool.controller.engine.judge, []

    def judged(schedd, jobs, now):
        if jobs:
            rounds.append({job.ad.status for job in jobs})
            if not held:
                held.extend(backlog(pool, 1, "bob"))
                pool.controller.engine.take(EventsLogged(schedd, pool.schedd.new_events()), now)
        return judge(schedd, jobs, now)

    monkeypatch.setattr(pool.controller.engine, "judge", judged)
    pool.tend(after_s=3 * MINUTE)
    run(pool, 10)
    assert rounds[:3] == [{IDLE}, {HELD}, {IDLE}] and released(held)
    assert len([entry for entry in pool.journal() if entry.decision.kind == "notify"]) == 3500


@pytest.mark.long
def test_a_backlog_is_repaired_in_a_few_calls_a_minute_whatever_its_requirements(virtual_pool, monkeypatch):
    pool, calls = virtual_pool(poll_interval=60), Counter()
    for number, job in enumerate(jobs := backlog(pool, 900)):
        job["Requirements"] = classad2.ExprTree(f'TARGET.Machine != "bad{number}"')
    for name in ("query", "edit", "act", "slots"):
        method = getattr(pool.schedd, name)
        monkeypatch.setattr(
            pool.schedd, name, lambda *given, name=name, method=method: calls.update([name]) or method(*given)
        )
    run(pool, 2 * MINUTE + 10)
    assert released(jobs) == 900
    assert (calls["edit"], calls["act"]) == (3, 3) and calls["slots"] <= 4 and calls["query"] <= 20


def test_a_hold_that_waits_for_the_collector_says_so_and_goes_on_when_it_returns(virtual_pool):
    pool = virtual_pool()
    slots, pool.schedd.slot_ads = pool.schedd.slot_ads, []
    jobs = backlog(pool, 1)
    run(pool, 5)
    assert (released(jobs), waits(pool)) == (0, {"collector": 1})
    pool.schedd.slot_ads = slots
    run(pool, 2)
    assert (released(jobs), waits(pool)) == (1, {})


def test_work_on_a_schedd_that_does_not_answer_says_so_and_goes_on_when_it_returns(virtual_pool, monkeypatch):
    pool = virtual_pool()
    pool.tend()
    with monkeypatch.context() as patch:
        patch.setattr(pool.schedd, "query", mock.Mock(side_effect=ScheddError("no answer")))
        jobs = backlog(pool, 2)
        run(pool, 3 * MINUTE)
        assert waits(pool) == {"schedd": 2} and status(pool).oldest_due_s > 170 and not stalls(status(pool))
    run(pool, 46)
    assert (released(jobs), waits(pool)) == (2, {})


def test_work_that_waits_for_the_breaker_says_so_and_goes_on_when_it_closes(virtual_pool):
    pool = virtual_pool('[limits]\nbreaker_jobs = 5\nbreaker_window = "2m"\n' + rule(cause="memory", action="remove"))
    backlog(pool, 8)
    run(pool, MINUTE)
    assert (len(pool.schedd.jobs), waits(pool)) == (8, {"breaker": 8})
    run(pool, MINUTE + 3)
    assert (len(pool.schedd.jobs), waits(pool)) == (0, {})


def test_waiting_that_nothing_explains_is_a_problem(virtual_pool, monkeypatch):
    pool = virtual_pool()
    pool.tend()
    with monkeypatch.context() as patch:
        patch.setattr(pool.controller.engine, "due", lambda *_: [])
        jobs = backlog(pool, 2)
        run(pool, 50)
        assert not stalls(status(pool))
        run(pool, 20)
        (problem,) = stalls(status(pool))
        assert "have stalled: 2 jobs waited up to 1m" in problem
    pool.tend()
    assert released(jobs) == 2 and not stalls(status(pool))


def slow_edits(pool, monkeypatch, seconds):
    """Returns the time that they have taken, in a list."""
    edit, spent_s = pool.schedd.edit, [0.0]

    def slowly(*arguments):
        pool.clock.now += seconds
        spent_s[0] += seconds
        return edit(*arguments)

    monkeypatch.setattr(pool.schedd, "edit", slowly)
    return spent_s


@pytest.mark.parametrize("share", [0.03, 0.05, 0.2])
@pytest.mark.long
def test_calls_keep_to_the_budget_and_another_owner_is_still_served(virtual_pool, monkeypatch, share):
    pool = virtual_pool(schedd_budget=share)
    for number, job in enumerate(jobs := backlog(pool, 600)):
        job["MemoryProvisioned"] = job["RequestMemory"] = 1024 + 32 * number  # so that few share an edit
    spent_s = slow_edits(pool, monkeypatch, 0.5)
    run(pool, MINUTE)
    began, before_s = pool.clock.now, spent_s[0]
    run(pool, 5 * MINUTE)
    assert 0.5 * share < (spent_s[0] - before_s) / (pool.clock.now - began) <= share
    assert "budget" in waits(pool) and not stalls(status(pool)) and released(jobs) < 600
    single = backlog(pool, 1, "bob")
    run(pool, 2)
    assert released(single)


def test_a_pause_stops_resubmits_that_were_admitted(virtual_pool):
    pool = virtual_pool(rule(name="memory", action="resubmit"))
    jobs = backlog(pool, 90)

    def pause_at_the_first_clone(method, call):
        if method == "submit_held":
            pool.controller.pause()
        return call()

    pool.controller.hook = pause_at_the_first_clone
    run(pool, 10)
    assert Counter(job["JobStatus"] for job in pool.schedd.jobs.values()) == {HELD: 89, IDLE: 1}
    assert not pool.controller.drivers.journal.unsettled(pool.schedd.name)
    pool.controller.hook = lambda _method, call: call()
    pool.controller.pause(False)
    run(pool, 40)
    assert Counter(job["JobStatus"] for job in pool.schedd.jobs.values()) == {IDLE: len(jobs)}


def test_a_history_that_cannot_be_read_stops_no_repair(virtual_pool, monkeypatch):
    pool = virtual_pool(rule(state="failed", action="resubmit", when="ExitCode == 1"))
    pool.tend()
    monkeypatch.setattr(pool.schedd, "history", mock.Mock(side_effect=ScheddError("cannot read the history")))
    pool.schedd.finish(pool.start(*pool.submit()), exit_code=1)
    for _ in range(3):
        run(pool, 20)
        jobs = backlog(pool, 1)
        pool.tend()
        assert released(jobs) and status(pool).in_sync
    assert waits(pool) == {"schedd": 1}
    monkeypatch.undo()
    run(pool, 15)
    assert ("resubmit", "done") in pool.actions()


def test_owners_take_turns_when_the_budget_is_the_limit(virtual_pool, monkeypatch):
    pool = virtual_pool(poll_interval=2)
    backlogs = [backlog(pool, 30, f"owner{number}") for number in range(10)]
    for number, job in enumerate(pool.schedd.jobs.values()):
        job["MemoryProvisioned"] = job["RequestMemory"] = 1024 + 32 * number
    slow_edits(pool, monkeypatch, 0.5)
    for _ in range(200):
        pool.tend(after_s=5)
    counts = [released(jobs) for jobs in backlogs]
    assert min(counts) >= 6 and max(counts) - min(counts) <= 3


@pytest.mark.long
def test_failed_jobs_keep_their_place_for_however_long_they_wait(virtual_pool):
    pool = virtual_pool("[limits]\nper_minute_per_owner = 1\n" + rule(state="failed", action="resubmit", when="true"))
    pool.tend()
    for job in pool.submit(count=20):
        pool.schedd.finish(pool.start(job), exit_code=1)
    for _ in range(25 * 60):
        pool.clock.now += 1
        pool.controller.work({pool.schedd.name: pool.schedd.new_events()})
    assert len(pool.schedd.jobs) == 20


def test_a_schedd_that_can_only_be_listed_is_not_listed_without_end(virtual_pool, monkeypatch):
    pool, listings = virtual_pool(poll_interval=2), []
    pool.tend()

    def query(constraint, _projection):
        if constraint != "true":
            raise ScheddError("no answer")
        listings.append(pool.clock.now)
        return []

    monkeypatch.setattr(pool.schedd, "query", query)
    monkeypatch.setattr(InlineWorker, "last_call_s", 4.0)
    run(pool, 10 * MINUTE)
    assert 2 <= len(listings) <= 4


def test_a_rule_whose_search_fails_is_a_problem_and_stops_no_other(virtual_pool, monkeypatch):
    rules = [rule(name=name, state="idle", action="hold", when=f"{name} =?= true") for name in ("Bad", "Good")]
    pool = virtual_pool("".join(rules))
    (job,), query = pool.submit("Good = true"), pool.schedd.query

    def failing(constraint, projection):
        if "Bad" in constraint:
            raise ScheddError("no answer")
        return query(constraint, projection)

    monkeypatch.setattr(pool.schedd, "query", failing)
    run(pool, 3)
    loop = pool.controller.drivers.loops[pool.schedd.name]
    assert job["JobStatus"] == HELD and loop.problems == [
        f"the rule Bad finds no jobs on {pool.schedd.name}: no answer"
    ]


def test_one_owners_many_unparsable_jobs_keep_nobody_else_waiting(virtual_pool, monkeypatch):
    pool = virtual_pool(poll_interval=2)
    odd = [pool.held_for_memory(attributes='Owner = "alice"') for _ in range(60)]
    own_plain, others = backlog(pool, 1), backlog(pool, 1, "bob")
    query = pool.schedd.query

    def failing(constraint, projection):
        pool.clock.now += 0.2
        ads = query(constraint, [*projection, "ClusterId"])
        if any(ad["ClusterId"] <= len(odd) and "RequestDisk" in ad for ad in ads):
            raise ScheddError("cannot parse an ad")
        return ads

    monkeypatch.setattr(pool.schedd, "query", failing)
    began = pool.clock.now
    while not released(others):
        pool.tend()
        assert pool.clock.now - began < 20
    while not released(own_plain):
        pool.tend()
        assert pool.clock.now - began < 30 * MINUTE and not stalls(status(pool))
    assert not released(odd) and "cannot parse RequestDisk" in pool.why(odd[-1])


def test_a_stream_of_holds_does_not_starve_the_edits_that_would_end_it():
    agenda = Agenda()
    for proc in range(5000):
        agenda.add((1, proc), Rank.OTHER, "alice", 0)
    agenda.add((2, 0), Rank.HOLD, "alice", 0)
    hold, *others = agenda.take_round(Allowance(), {}, 0)
    assert hold == (2, 0) and 0 < len(others) <= 250


def test_a_job_that_waits_again_after_a_pause_is_not_said_to_be_paused(virtual_pool):
    pool = virtual_pool("[limits]\nper_minute_per_owner = 1\n")
    _, second = backlog(pool, 2)
    for paused in (False, True, False):
        pool.controller.pause(paused)
        run(pool, 3)
    assert "over the limit" in pool.why(second) and "paused" not in pool.why(second)


def test_a_schedd_that_applies_nothing_is_a_problem_until_it_does(virtual_pool):
    pool = virtual_pool()
    jobs, pool.controller.hook = backlog(pool, 3), lambda _method, _call: 0
    run(pool, 2)
    loop = pool.controller.drivers.loops[pool.schedd.name]
    assert "applied none of the last 3 actions" in loop.problems[0]
    pool.controller.hook = lambda _method, call: call()
    run(pool, 35)
    assert (released(jobs), loop.problems) == (3, [])

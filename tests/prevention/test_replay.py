import math

import pytest
from click.testing import CliRunner

from htmedic.cli.replay import replay as command
from htmedic.operations.replay import replay
from htmedic.policy.parsing import parse_policy
from tests.support.busy_pool import STEP_S, BusyPool, Program
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR, MINUTE

IN_FORCE = rule(name="siblings") + rule(name="black-hole")


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """Something of every kind has happened."""
    with BusyPool(IN_FORCE, state_dir=tmp_path_factory.mktemp("state"), slots=3) as pool:
        pool.submit(Program(memory_mb=3000))
        victim = pool.submit(Program())
        pool.submit(Program(3 * HOUR, cores=0))
        pool.submit(Program(50 * MINUTE, cores=0))
        pool.submit(Program(exit_code=3))
        unlucky = pool.submit(Program())
        pool.submit(Program(math.inf, lambda age_s: 100 + age_s), 512)
        pool.run(3 * STEP_S)
        pool.stay_of(victim).machine.v2 = True
        pool.run_short_of_memory(victim)
        pool.schedd.hold(unlucky, 13, 110, "Transfer input files failure: connection timed out")
        pool.drain()
        pool.submit([Program(60, 1500)] * 40, Owner="bob")
        pool.drain()
        pool.machines[0].fails_jobs = "transfer"
        pool.submit([Program(30)] * 100, Owner="carol")
        pool.drain()
        yield pool


def differences(pool, candidate, since=0, act=True):
    answer = replay(pool.controller.reader, parse_policy(candidate.encode(), act=act), since, limit=1000).model_dump()
    assert answer["different"] == len(answer["differences"]) == sum(group["count"] for group in answer["groups"])
    return [
        (each["job"].partition("#")[2], each["taken"]["summary"], each["candidate"]["summary"])
        for each in answer["differences"]
    ]


def test_the_policy_that_was_in_force_differs_nowhere(pool):
    assert {kind for kind, _ in pool.actions()} == {"raise_and_release", "release", "raise", "lower", "avoid", "notify"}
    assert differences(pool, IN_FORCE) == []


def test_fewer_attempts_leave_the_job_at_its_second_hold(pool):
    found = differences(pool, IN_FORCE + rule(name="memory", max_attempts=1))
    assert found == [(job, "raise its request and release it (rule memory)", "nothing") for job in ("1.0", "7.0")]


def test_another_factor_shows_both_requests(pool):
    candidate = parse_policy((IN_FORCE + rule(name="memory", factor=3)).encode(), act=True)
    first = replay(pool.controller.reader, candidate, 0).model_dump()["differences"][0]
    assert [first[side]["actions"][0]["change"]["after"] for side in ("taken", "candidate")] == [2048, 3072]
    assert first["candidate"]["summary"] == "raise its request and release it (rule memory), with more"


def test_another_back_off_shows_both_times(pool):
    found = differences(pool, IN_FORCE + rule(name="transient", backoff=0))
    assert found[0] == ("6.0", "release it (rule transient) after 5m", "release it (rule transient) after 10s")


def test_a_shorter_stall_time_finds_the_stall_that_no_rule_saw(pool):
    found = differences(pool, IN_FORCE + rule(name="stalled", action="hold", after="30m"))
    assert sorted(found) == [
        ("3.0", "advise to send a notice (rule stalled)", "hold it (rule stalled)"),
        ("4.0", "nothing", "hold it (rule stalled)"),
    ]


def test_a_rule_for_failed_jobs_is_tried_on_those_that_left_no_decision(pool):
    found = differences(pool, IN_FORCE + rule(state="failed", action="resubmit", when="ExitCode == 3"))
    assert found == [("5.0", "nothing", "resubmit it (rule ours)")]


def test_turning_a_rule_off_lists_what_it_did(pool):
    found = differences(pool, rule(name="siblings", mode="off") + rule(name="black-hole"))
    assert ("8.39", "raise its request (rule siblings), and lower its request (rule siblings)", "nothing") in found
    assert all(job.startswith("8.") for job, *_ in found)


def test_only_what_happened_since_is_replayed(pool):
    assert differences(pool, "", act=False) != [] == differences(pool, "", since=pool.clock.now + 1, act=False)


def test_the_command_changes_nothing_and_says_what_it_cannot_know(pool, tmp_path):
    (tmp_path / "candidate.toml").write_text(IN_FORCE + rule(name="memory", max_attempts=1))
    before = list(pool.controller.db.iterdump())
    words = ["--state-dir", pool.controller.state_dir, "--policy", tmp_path / "candidate.toml", "--act", "--limit", "1"]
    shown = " ".join(CliRunner().invoke(command, words).stdout.split())
    assert "decides 2 otherwise" in shown and "this rule has used its 1 attempt" in shown
    assert "1 more is not listed" in shown and "cannot know what the jobs would have done" in shown
    assert list(pool.controller.db.iterdump()) == before

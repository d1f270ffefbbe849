import math

import pytest
from click.testing import CliRunner

from htmedic.cli.replay import replay as command
from htmedic.operations.replay import replay
from htmedic.policy.parsing import parse_policy
from tests.prevention.ward import HOUR, MINUTE, STEP_S, Program, Ward
from tests.support.clinic import rule

IN_FORCE = rule(name="siblings") + rule(name="black-hole")


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """Something of every kind has happened."""
    with Ward(IN_FORCE, state_dir=tmp_path_factory.mktemp("state"), slots=3) as ward:
        ward.submit(Program(memory_mb=3000))
        victim = ward.submit(Program())
        ward.submit(Program(3 * HOUR, cores=0))
        ward.submit(Program(50 * MINUTE, cores=0))
        ward.submit(Program(exit_code=3))
        unlucky = ward.submit(Program())
        ward.submit(Program(math.inf, lambda age_s: 100 + age_s), 512)
        ward.run(3 * STEP_S)
        ward.stay_of(victim).machine.v2 = True
        ward.run_short_of_memory(victim)
        ward.schedd.hold(unlucky, 13, 110, "Transfer input files failure: connection timed out")
        ward.drain()
        ward.submit([Program(60, 1500)] * 40, Owner="bob")
        ward.drain()
        ward.machines[0].fails_jobs = "transfer"
        ward.submit([Program(30)] * 100, Owner="carol")
        ward.drain()
        yield ward


def differences(ward, candidate, since=0, act=True):
    answer = replay(ward.source, parse_policy(candidate.encode(), act=act), since, limit=1000)
    assert answer["different"] == len(answer["differences"]) == sum(group["count"] for group in answer["groups"])
    return [
        (each["job"].partition("#")[2], each["taken"]["summary"], each["candidate"]["summary"])
        for each in answer["differences"]
    ]


def test_the_policy_that_was_in_force_differs_nowhere(ward):
    assert {kind for kind, _ in ward.actions()} == {"raise_and_release", "release", "raise", "lower", "avoid", "notify"}
    assert differences(ward, IN_FORCE) == []


def test_fewer_attempts_leave_the_job_at_its_second_hold(ward):
    found = differences(ward, IN_FORCE + rule(name="memory", max_attempts=1))
    assert found == [(job, "raise its request and release it (rule memory)", "nothing") for job in ("1.0", "7.0")]


def test_another_factor_shows_both_requests(ward):
    candidate = parse_policy((IN_FORCE + rule(name="memory", factor=3)).encode(), act=True)
    first = replay(ward.source, candidate, 0)["differences"][0]
    assert [first[side]["actions"][0]["change"]["after"] for side in ("taken", "candidate")] == [2048, 3072]
    assert first["candidate"]["summary"] == "raise its request and release it (rule memory), with more"


def test_another_back_off_shows_both_times(ward):
    found = differences(ward, IN_FORCE + rule(name="transient", backoff=0))
    assert found[0] == ("6.0", "release it (rule transient) after 5m", "release it (rule transient) after 10s")


def test_a_shorter_stall_time_finds_the_stall_that_no_rule_saw(ward):
    found = differences(ward, IN_FORCE + rule(name="stalled", action="hold", after="30m"))
    assert sorted(found) == [
        ("3.0", "advise to send a notice (rule stalled)", "hold it (rule stalled)"),
        ("4.0", "nothing", "hold it (rule stalled)"),
    ]


def test_a_rule_for_failed_jobs_is_tried_on_those_that_left_no_decision(ward):
    found = differences(ward, IN_FORCE + rule(state="failed", action="resubmit", when="ExitCode == 3"))
    assert found == [("5.0", "nothing", "resubmit it (rule ours)")]


def test_turning_a_rule_off_lists_what_it_did(ward):
    found = differences(ward, rule(name="siblings", mode="off") + rule(name="black-hole"))
    assert ("8.39", "raise its request (rule siblings), and lower its request (rule siblings)", "nothing") in found
    assert all(job.startswith("8.") for job, *_ in found)


def test_only_what_happened_since_is_replayed(ward):
    assert differences(ward, "", act=False) != [] == differences(ward, "", since=ward.clock.now + 1, act=False)


def test_the_command_changes_nothing_and_says_what_it_cannot_know(ward, tmp_path):
    (tmp_path / "candidate.toml").write_text(IN_FORCE + rule(name="memory", max_attempts=1))
    before = list(ward.db.iterdump())
    words = ["--state-dir", ward.state_dir, "--policy", tmp_path / "candidate.toml", "--act", "--limit", "1"]
    shown = " ".join(CliRunner().invoke(command, words).stdout.split())
    assert "decides 2 otherwise" in shown and "this rule has used its 1 attempt" in shown
    assert "1 more is not listed" in shown and "cannot know what the jobs would have done" in shown
    assert list(ward.db.iterdump()) == before

"""The answers that need no file: from a store, and from samples."""

import math

import pytest

from htmedic.diagnosis.failures import failure_of
from htmedic.diagnosis.findings import finding
from htmedic.diagnosis.pace import Pace, activity_of, pace_of
from htmedic.diagnosis.peers import Fared, Kin, Peer, how_they_fared
from htmedic.pool.jobs import Attempt, Job, State
from htmedic.views.why import why
from htmedic.views.wording import pace as wording
from htmedic.views.wording.failures import company
from htmedic_protocol.messages import Process
from htmedic_protocol.metrics import Sample, SampleFlag
from tests.support.busy_pool import Program
from tests.support.virtual_pool import HOUR, MINUTE, local_id

LIMIT_KIB = 1024 * 1024


def explained(pool, ad):
    return why(pool.controller.reader, "{}.{}".format(*local_id(ad))).explanation


@pytest.mark.parametrize(
    ("exit_code", "signal", "usage_mb", "expected"),
    [
        (1, None, 2000, "program_error"),
        (255, None, 10, "program_error"),
        (127, None, 10, "missing_software"),
        (139, None, 2000, "crash"),
        (None, 4, 10, "wrong_cpu"),
        (153, None, 10, "program_error"),
        (129, None, 10, "program_error"),
        (None, 25, 10, "disk"),
        (None, 15, 2000, "killed"),
        (None, 9, 10, "killed"),
        (137, None, 2000, "memory"),
    ],
)
def test_a_failure_is_named_by_its_end(exit_code, signal, usage_mb, expected):
    attempt = Attempt(0, 0, slot_memory_mb=1024, usage_mb=usage_mb)
    job = Job("ap", 1, 0, state=State.FAILED, exit_code=exit_code, signal=signal, attempts=[attempt])
    assert failure_of(job, None, on_suspect_node=False).code == expected


def peers(*outcomes):
    """Each is a node's letter, and + for a success or - for a failure. They start a minute apart."""
    return [
        Peer(("ap", 1, proc), Kin.SIBLING, each[0], each[1] == "-", 1000 + 60 * proc, 1030 + 60 * proc, None)
        for proc, each in enumerate(outcomes)
    ]


@pytest.mark.parametrize(
    ("outcomes", "blamed"),
    [
        ("b+ c+ b+ a- a- a-", True),
        ("a+ b+ c+ b+ a- a- a-", True),
        ("b+ c+ b+ b+ b+ b+ a-", False),
        ("a- a- a- a- a- a-", False),
        ("b- c- b+ c+ b+ a- a- a-", False),
        ("b+ c+ b+ a- a- a+ a-", False),
    ],
)
def test_a_node_is_blamed_only_for_unbroken_failures_of_jobs_that_do_well_elsewhere(outcomes, blamed):
    *others, own = peers(*outcomes.split())
    assert how_they_fared(own, others).blames_node is blamed


def test_one_job_that_is_retried_on_a_node_is_no_streak():
    *others, own = (
        each._replace(job=("ap", 2, 0)) if each.failed else each for each in peers("b+", "b+", "b+", "a-", "a-", "a-")
    )
    assert not how_they_fared(own, others).blames_node


def test_a_job_that_failed_on_a_black_hole_is_told_to_avoid_it(busy_pool):
    pool = busy_pool(act=False)
    pool.machines[0].fails_jobs = "exit"
    jobs = pool.submit([Program(60)] * 40)
    pool.drain()
    found = explained(pool, next(ad for ad in jobs if ad["ExitCode"]))
    assert found.problem == "node" and 'Machine != "node0.example"' in found.submit_lines[0]
    assert explained(pool, next(ad for ad in jobs if not ad["ExitCode"])) is None


def test_a_wrapper_whose_command_the_kernel_killed_gets_the_request_that_advice_names(busy_pool):
    pool = busy_pool(act=False)
    pool.schedd.hold_for_memory = lambda ad: pool.schedd.finish(ad, 1)  # as where HTCondor does not notice
    job = pool.submit(Program(memory_mb=lambda age_s: 30 * age_s))
    pool.drain()
    answer = why(pool.controller.reader, "{}.{}".format(*local_id(job)))
    assert answer.problem == "memory" and answer.advice.guess_memory_mb > 1024
    assert answer.explanation.submit_lines == [f"request_memory = {answer.advice.guess_memory_mb} MB"]


def test_sigkill_is_not_put_down_to_memory_when_the_agent_counted_no_kill(busy_pool):
    pool = busy_pool()
    job = pool.submit(Program(60, memory_mb=1024, exit_code=137))
    pool.drain()
    found = explained(pool, job)
    assert found.problem == "killed" and found.look_at and "killed nothing" in " ".join(found.evidence)


def test_a_batch_that_fails_everywhere_blames_no_node(busy_pool):
    pool = busy_pool()
    jobs = pool.submit([Program(30, exit_code=3)] * 16)
    pool.drain()
    found = explained(pool, jobs[0])
    assert (found.problem, found.submit_lines) == ("program_error", [])
    assert "4 of 4 failed on node0.example, and 12 of 12 on other nodes" in " ".join(found.evidence)


def test_unrelated_jobs_are_told_of_only_where_the_node_is_blamed():
    fared = Fared(failed_here=1, others_failed_here=52, others_completed_here=16)
    assert company(fared, "a", finding("program_error")) == []
    assert "52 failed" in company(fared, "a", finding("node"))[0]


def test_a_running_job_is_compared_with_its_completed_siblings(busy_pool):
    pool = busy_pool()
    *_, straggler = pool.submit([*[Program(10 * MINUTE)] * 3, Program(math.inf)])
    pool.run(HOUR)
    found = explained(pool, straggler)
    assert found.problem is None
    assert "Its 3 completed siblings took 10m as a rule and 10m at most, on 0.95 cores" in found.evidence[-1]
    assert found.evidence[-1].endswith("far longer.")


def seen(cores, states="", threads=1, memory=0.3, **rates):
    """A minute of samples, in which each of `rates` rises by so much a millisecond, and two like trees."""
    fixed = {"demand_kib": int(memory * LIMIT_KIB), "limit_kib": LIMIT_KIB, "processes": 1}
    samples = [
        Sample(1, ms, cpu_user_ms=int(cores * ms), **fixed, **{name: int(rate * ms) for name, rate in rates.items()})
        for ms in range(0, 60_001, 10_000)
    ]
    tree = [Process(pid, 1, 0, state, 0, 100, 100, threads, 0, "a") for pid, state in enumerate(states)]
    return activity_of(samples, [tree, tree] if states else [])


@pytest.mark.parametrize(
    ("activity", "cpus", "expected"),
    [
        (seen(0.98, "SR"), 1, Pace.COMPUTING),
        (seen(0.98, "R", threads=64), 1, Pace.COMPUTING),
        (seen(1, "R", cpu_pressure_ms=0), 8, Pace.COMPUTING),
        (seen(0.95, "R", memory=0.95, limit_hits=1), 1, Pace.COMPUTING),
        (seen(4, "R", threads=4), 1, Pace.TOO_MANY_THREADS),
        (seen(0.9, "SRRRR"), 1, Pace.TOO_MANY_THREADS),
        (seen(2, "R", threads=32, cpu_pressure_ms=0.9), 2, Pace.TOO_MANY_THREADS),
        (seen(0.4, "R", cpu_pressure_ms=0.6), 1, Pace.THROTTLED),
        (seen(0.4, "R"), 1, Pace.THROTTLED),
        (seen(0.4, "R", cpu_pressure_ms=0), 1, Pace.MOSTLY_WAITING),
        (seen(0.1, "S", io_pressure_ms=0.8, memory_pressure_ms=0.15, limit_hits=1), 1, Pace.WAITING_ON_IO),
        (seen(0.1, "S", read_kib=50, limit_hits=1), 1, Pace.WAITING_ON_IO),
        (seen(0, "D"), 1, Pace.WAITING_ON_IO),
        (seen(0.2, "D", memory=0.97, io_pressure_ms=0.7, memory_pressure_ms=0.6), 1, Pace.SHORT_OF_MEMORY),
        (seen(0.2, "D", memory=0.97, limit_hits=1), 1, Pace.SHORT_OF_MEMORY),
        (seen(0.05, "S", gpus_busy_milli=0.015), 1, Pace.ON_ITS_GPU),
        (seen(0.05, "S"), 1, Pace.MOSTLY_WAITING),
        (seen(0, "S", read_kib=0), 1, Pace.DOING_NOTHING),
    ],
)
def test_samples_say_what_a_job_does_with_its_time(activity, cpus, expected):
    assert pace_of(activity, cpus) is expected
    assert (
        wording.cause(expected, activity, cpus)
        and f"{activity.cores:.2f} cores" in wording.measured(activity, expected)[0]
    )


@pytest.mark.parametrize(
    ("hung_s", "expected", "span_s"),
    [(20, Pace.MOSTLY_WAITING, 300), (40, Pace.DOING_NOTHING, 40), (500, Pace.DOING_NOTHING, 300)],
)
def test_a_job_that_has_hung_is_not_judged_by_its_work_before(hung_s, expected, span_s):
    times_ms = range(0, 600_001 + 1000 * hung_s, 10_000)
    samples = [Sample(1, ms, cpu_user_ms=min(ms, 600_000) // 2, read_kib=0, processes=1) for ms in times_ms]
    at_work = [Process(2, 1, 0, "R", 0, 100, 100, 1, 0, "a")]
    activity = activity_of(samples, [at_work] * 3)
    assert (pace_of(activity, 1), activity.span_s) == (expected, span_s)


@pytest.mark.parametrize(
    ("last_read_s_ago", "expected"),
    [(30, Pace.MOSTLY_WAITING), (50, Pace.MOSTLY_WAITING), (110, Pace.MOSTLY_WAITING), (130, Pace.DOING_NOTHING)],
)
def test_a_download_whose_bytes_are_counted_once_a_minute_has_not_hung_in_between(last_read_s_ago, expected):
    samples = [
        Sample(1, 1000 * s, cpu_user_ms=3 * s, read_kib=12_000 * min(s // 60, 10), processes=1)
        for s in range(0, 601 + last_read_s_ago, 10)
    ]
    assert pace_of(activity_of(samples, []), 1) == expected


def test_a_few_quiet_seconds_are_not_called_doing_nothing():
    assert "doing nothing" in wording.cause(Pace.DOING_NOTHING, seen(0), 1)
    assert "too short" in wording.cause(Pace.DOING_NOTHING, seen(0)._replace(span_s=3), 1)


def test_a_figure_that_is_absent_is_not_told_as_zero():
    told = " ".join(wording.measured(seen(0.1), Pace.MOSTLY_WAITING))
    assert "I/O is not measured" in told and "does not measure" in told and "0%" not in told


def test_the_time_in_which_a_job_was_suspended_does_not_count():
    frozen = [Sample(1, ms, SampleFlag.FROZEN, cpu_user_ms=0) for ms in range(0, 100_000, 10_000)]
    assert activity_of(frozen, []) is None
    resumed = [Sample(1, 100_000 + ms, cpu_user_ms=ms) for ms in (0, 10_000, 20_000)]
    assert activity_of([*frozen, *resumed], []).cores == 1

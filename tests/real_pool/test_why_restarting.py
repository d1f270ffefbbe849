"""Jobs that restart, planted together. Each settles into a long run, so that the answer about it stands still."""

import shlex

import psutil
import pytest

from tests.support.asking import by_command
from tests.support.programs import Medic
from tests.support.real_pool import COMPLETED, RUNNING, cluster_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

# again NAME TIMES CODE: exits with CODE so many times. After that it first waits for the file NAME.go.
AGAIN = """#!/bin/sh
[ -e "{home}/$1.runs" ] || sleep 2  # so that its restarts have a cost
echo >>"{home}/$1.runs"
[ "$(wc -l <"{home}/$1.runs")" -le "$2" ] || until [ -e "{home}/$1.go" ]; do sleep 1; done
[ "$3" != 2 ] || echo "ModuleNotFoundError: No module named 'torch'" >&2
exit "$3"
"""
VACATED = {"evicted": 3, "evicted_unlogged": 3, "evicted_twice": 2, "keeps_output": 3, "checkpoints": 3}
# Each has its submit commands, the exits before it settles, and their code.
CASES = {
    "evicted": ({}, 0, 0),
    "evicted_unlogged": ({"log": "/dev/null"}, 0, 0),
    "exits": ({"on_exit_remove": "ExitCode == 0", "request_cpus": 2}, 10, 3),
    "succeeds_unlogged": ({"on_exit_remove": "false", "log": "/dev/null"}, 4, 0),
    "endless_retries": ({"max_retries": 1000, "error": "retries.err"}, 7, 2),
    "released": ({"on_exit_hold": "ExitCode != 0", "periodic_release": "true"}, 3, 1),
    "released_unlogged": ({"on_exit_hold": "true", "periodic_release": "true", "log": "/dev/null"}, 3, 1),
    "loses_its_starter": ({}, 0, 0),
    "never_runs": ({"job_lease_duration": 0}, 0, 0),  # its starter gives up at once
    "evicted_twice": ({}, 0, 0),
    "keeps_output": ({"when_to_transfer_output": "ON_EXIT_OR_EVICT"}, 0, 0),
    "checkpoints": ({"checkpoint_exit_code": 85}, 5, 85),
    "few_retries": ({"max_retries": 5}, 3, 1),
    "got_there": ({"on_exit_remove": "NumJobCompletions >= 5"}, 9, 0),
}
LOOPS = {
    "evicted": "it has started 4 times, and each time it was evicted",
    "evicted_unlogged": "it has started 4 times, and each time it was evicted",
    "exits": "it has started 11 times, and each time it exited with code 3",
    "succeeds_unlogged": "The last time that it ended by itself, it exited with code 0",
    "endless_retries": "max_retries is 1,000",
    "released": "released by its own periodic_release",
    "released_unlogged": "Its holds: 3 for JobPolicy",
    "loses_its_starter": "3 starts ended on node1.pool.test",
    "never_runs": "the start failed before its program ran",
}
LOOPS_OF_EXITS = ["exits", "succeeds_unlogged", "endless_retries"]
POOL_CONFIG = "NUM_CPUS = 32\n"


@pytest.fixture(scope="module")
def jobs(module_pool, medic):
    pool, home = module_pool, module_pool.home("alice")
    again = pool.write("alice", "again", AGAIN.format(home=home))
    jobs = {
        name: pool.submit({"executable": again, "arguments": f"{name} {times} {code}", "log": f"{name}.log"} | commands)
        for name, (commands, times, code) in CASES.items()
    }

    def has_run(name, times):
        path = home / f"{name}.runs"
        wait_for(lambda: path.exists() and len(path.read_text()) >= times, f"run {times} of {name}")

    for number in range(1, 4):
        for name in (name for name, times in VACATED.items() if number <= times):
            has_run(name, CASES[name][1] + number)
            pool.on(jobs[name], "alice", "condor_vacate_job")
        has_run("loses_its_starter", number)
        kill_the_starter(pool, "loses_its_starter")
    for name, (_, times, _) in CASES.items():
        if name not in ("got_there", "never_runs"):
            has_run(name, times + 1 + VACATED.get(name, 3 * (name == "loses_its_starter")))
    pool.wait_for_status(jobs["got_there"], COMPLETED)
    wait_for(lambda: pool.ad(jobs["never_runs"]).get("NumShadowStarts", 0) > 3, "four starts")
    return jobs


@pytest.fixture(scope="module", autouse=True)
def commands(jobs, alone):
    """Asked at once, as a job that has run for a minute is no longer in a loop."""
    return {name: alone(jobs[name])["explanation"]["commands"] for name in LOOPS_OF_EXITS}


def kill_the_starter(pool, name):
    for process in pool.daemon("startd").children(recursive=True):
        try:
            if name in process.cmdline() and process.parent().name() == "condor_starter":
                process.parent().kill()
                return process.kill()
        except psutil.NoSuchProcess:
            continue
    raise AssertionError(f"{name} is not running")


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_told_with_no_controller(jobs, alone, name):
    answer = alone(jobs[name])
    assert answer["problem"] == "restart_loop", answer["sentences"]
    assert LOOPS[name] in " ".join(answer["sentences"])


@pytest.mark.parametrize("name", [name for name in CASES if name not in LOOPS])
def test_a_job_that_restarts_by_design_or_seldom_has_no_problem(jobs, alone, name):
    answer = alone(jobs[name])
    assert answer["problem"] is None, answer["sentences"]
    assert "It has started" in " ".join(answer["sentences"])


def test_a_loop_of_exits_quotes_the_last_runs_error(module_pool, jobs):
    assert "No module named 'torch'" in " ".join(by_command(module_pool, jobs["endless_retries"])["sentences"])


def test_the_controller_names_the_same_loops(jobs, medic):
    def looping():
        return {name for name, job in jobs.items() if medic.job(job)["problem"] == "restart_loop"}

    wait_for(lambda: looping() == set(LOOPS), looping)
    told = " ".join(medic.json("why", jobs["exits"])["sentences"])
    assert LOOPS["exits"] in told and "of core time on its 2 cores" in told, told


def test_a_controller_that_starts_late_sees_the_loops_in_the_ads(module_pool, jobs, tmp_path):
    def looping():
        return {name for name, job in jobs.items() if (late.job(job) or {}).get("problem") == "restart_loop"}

    with Medic(tmp_path, "controller", env=module_pool.env()) as late:
        late.wait_until_in_sync()
        wait_for(lambda: looping() == set(LOOPS), looping)


@pytest.mark.parametrize("name", LOOPS_OF_EXITS)
def test_the_printed_command_ends_a_loop_of_exits(module_pool, jobs, commands, name):
    assert module_pool.ad(jobs[name])["JobStatus"] == RUNNING
    (command,) = commands[name]
    module_pool.run("alice", *shlex.split(command))
    module_pool.write("alice", f"{name}.go", "")
    (ad,) = wait_for(lambda: module_pool.history(f"ClusterId == {cluster_of(jobs[name])}"), "the job to end")
    assert (ad["JobStatus"], ad["ExitCode"]) == (COMPLETED, CASES[name][2])

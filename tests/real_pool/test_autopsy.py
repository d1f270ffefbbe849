"""Every ending that HTCondor has, read from a real schedd and from the log that it wrote."""

import json

import psutil
import pytest

from tests.support.programs import run
from tests.support.real_pool import COMPLETED, HELD, IDLE, REMOVED, RUNNING, SCHEDD, SCHEDD2
from tests.support.waiting import wait_for

TASK = """#!/bin/bash
case $1 in
    exit) exit $2 ;;
    crash) kill -SEGV $$ ;;
    hog) exec ./hog 400 ;;
    sleep) exec sleep 600 ;;
esac
"""
LINES = [
    "exit 0",
    "exit 3",
    "# a comment",
    "",  # HTCondor 25 runs it with the words of the line before
    "exit 3 again",
    "crash",
    "hog and be removed",
    "hog and stay held",
    "sleep past the limit",
    "sleep and be removed",
    "sleep and be evicted",
    "sleep and lose the node",
    "sleep and wait to run again",
    "sleep and be held by hand",
    "sleep on",
]
ENDINGS = {
    "COMPLETED": "0,2-3",
    "FAILED": "1,4-5",
    "OUT_OF_MEMORY": "6-7",
    "TIMEOUT": "8",
    "CANCELLED": "9",
    "PREEMPTED": "10",
    "NODE_FAIL": "11",
    "REQUEUED": "12",
    "PENDING": "13",
    "RUNNING": "14",
}


def submit(pool, name, lines, commands="", schedd=SCHEDD):
    pool.write("alice", "task", TASK)
    pool.write("alice", f"{name}.txt", "\n".join(lines) + "\n")
    description = f"""
        executable = task
        arguments = $(line)
        log = {name}.log
        request_memory = 100
        should_transfer_files = YES
        transfer_input_files = hog
        {commands}
        queue line from {name}.txt
    """
    pool.write("alice", f"{name}.sub", description)
    return int(pool.run("alice", "condor_submit", "-terse", "-name", schedd, f"{name}.sub").split(".")[0])


def wait_for_statuses(pool, cluster, wanted):
    def statuses():
        constraint = f"ClusterId == {cluster}"
        return {ad["ProcId"]: ad["JobStatus"] for ad in (*pool.queue(constraint), *pool.history(constraint))}

    wait_for(lambda: wanted.items() <= statuses().items(), lambda: f"{wanted}; it is {statuses()}")


@pytest.fixture(scope="module")
def cluster(module_pool):
    pool = module_pool
    commands = """
        requirements = NumJobStarts == 0
        MY.AllowedExecuteDuration = ProcId == 8 ? 1 : 600
        periodic_remove = ProcId == 10 && JobStatus == 1 && NumJobStarts > 0 && time() - EnteredCurrentStatus > 5
    """
    cluster = submit(pool, "jobs", LINES, commands)
    log = pool.home("alice") / "jobs.log"

    def on(tool, *procs):
        pool.run("alice", tool, *(f"{cluster}.{proc}" for proc in procs))

    wait_for(lambda: log.read_text().count("Job executing") == len(LINES), "every job to start")
    on("condor_vacate_job", 10, 12)
    on("condor_hold", 13)
    job = next(each for each in pool.daemon("startd").children(recursive=True) if is_job(each, 11))
    job.parent().kill()  # its starter
    wait_for_statuses(
        pool, cluster, dict.fromkeys((6, 7, 8, 13), HELD) | {5: COMPLETED, 11: IDLE, 12: IDLE, 14: RUNNING}
    )
    on("condor_rm", 6, 8, 9, 11)
    wait_for(lambda: len(pool.history(f"ClusterId == {cluster} && JobStatus == {REMOVED}")) == 5, "the removals")
    return cluster


def is_job(process, proc):
    try:
        with open(process.environ()["_CONDOR_JOB_AD"]) as ad:
            return f"ProcId = {proc}\n" in ad
    except (KeyError, OSError, psutil.Error):
        return False


@pytest.fixture(scope="module")
def autopsy(module_pool):
    env = module_pool.env("alice")
    return lambda *words, **options: run("autopsy", *words, env=env, cwd=module_pool.home("alice"), **options)


@pytest.mark.parametrize("source", [(), ("--log", "jobs.log")], ids=["schedd", "log"])
def test_each_ending_has_its_name_its_cause_and_its_remedy(autopsy, cluster, source):
    found = json.loads(autopsy("-j", cluster, "-f", "jobs.txt", "--json", *source).stdout)
    states = found["states"]
    assert {state: group["indices"] for state, group in states.items()} == ENDINGS
    assert [each["line"] for each in found["rerun"]] == LINES[9:12]
    assert states["FAILED"]["cause"] == "exit code 3"
    assert states["OUT_OF_MEMORY"]["suggested"] == {"request_memory": 256}
    assert states["TIMEOUT"]["suggested"] == {"allowed_execute_duration": 2}


def test_stdout_has_only_the_lines_and_stderr_the_rest(autopsy, cluster):
    done = autopsy("-j", cluster, "-f", "jobs.txt", "-s", "out_of_memory,Completed")
    assert done.stdout == "exit 0\nhog and be removed\nhog and stay held\n"
    assert done.stderr.startswith(f"State Summary for Array {cluster}\n")
    for said in ("suggested: request_memory = 256MB", "2 blank or comment lines", "still in the queue: 7;"):
        assert said in done.stderr


def test_a_cluster_that_is_not_there_is_named(autopsy):
    assert f"{SCHEDD2} has no cluster 999" in autopsy("-j", f"{SCHEDD2}#999", status=1).stderr


def test_jobs_that_were_not_materialized_are_rerun_only_once_their_factory_is_gone(module_pool, autopsy):
    pool, lines = module_pool, ["sleep first", "exit 0 second", "exit 0 third"]
    cluster = submit(pool, "late", lines, "max_materialize = 1\nrequirements = false", SCHEDD2)
    job, log = f"{SCHEDD2}#{cluster}", pool.home("alice") / "late.log"

    def reruns():
        return [autopsy("-j", job, "-f", "late.txt", *more).stdout.splitlines() for more in ((), ("--log", log))]

    pool.wait_for_status(f"{job}.0", IDLE)
    pool.on(job, "alice", "condor_hold")  # which pauses the factory
    pool.on(f"{job}.0", "alice", "condor_rm")
    wait_for(lambda: pool.history(f"ClusterId == {cluster}", SCHEDD2), "its only job to leave")
    assert reruns() == [lines[:1]] * 2
    pool.run("alice", "condor_rm", "-name", SCHEDD2, cluster, check=False)
    wait_for(lambda: "Cluster removed" in log.read_text(), "the factory to go")
    assert reruns() == [lines] * 2


def test_a_line_that_htmedic_has_run_again_is_not_printed(module_pool, autopsy, tmp_path):
    pool, lines = module_pool, ["exit 1 first", "exit 1 second"]
    job = f"{SCHEDD2}#{(cluster := submit(pool, 'again', lines, '', SCHEDD2))}"
    wait_for(lambda: len(pool.history(f"ClusterId == {cluster}", SCHEDD2)) == 2, "both to fail")
    run("resubmit", f"{job}.0", "--yes", "--state-dir", tmp_path, env=pool.env())
    assert autopsy("-j", job, "-f", "again.txt", "-s", "FAILED,REQUEUED").stdout.splitlines() == lines[1:]

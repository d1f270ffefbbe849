"""Running jobs that spend their time in different ways."""

import pytest

from tests.support.asking import by_command
from tests.support.policies import rule
from tests.support.programs import Medic
from tests.support.real_pool import COMPLETED, RUNNING, cluster_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

# A transfer that lasts until the test ends it, as it waits in this plugin.
PLUGIN = """#!/bin/sh
[ "$1" = -classad ] && exec printf 'PluginType = "FileTransfer"\\nSupportedMethods = "slow"\\nMultipleFileSupport = true\\n'
exec sleep 600
"""
POOL_CONFIG = "STARTER_INITIAL_UPDATE_INTERVAL = 2\nSTARTER_UPDATE_INTERVAL = 2\nSHADOW_QUEUE_UPDATE_INTERVAL = 2\n"
PYTHON = "#!/usr/bin/python3 -S\nimport os, sys, time\ntime.sleep(0.5)\n"
SPINS = PYTHON + "while sys.argv[1:] != ['0']: pass"
FORKS = PYTHON + "os.fork(); os.fork()\nwhile True: pass"
WRITES = PYTHON + "file = os.open('f', os.O_CREAT | os.O_WRONLY | os.O_SYNC)\n"
WRITES += "while True: os.pwrite(file, bytes(1 << 20), 0); time.sleep(0.05)"


@pytest.fixture(scope="module")
def medic(module_pool, tmp_path_factory):
    folder, policy = tmp_path_factory.mktemp("medic"), rule(name="stalled", mode="advise", after=6)
    with Medic(folder, "up", "--interval", 0.5, env=module_pool.env(), policy=policy) as medic:
        yield medic.wait_until_in_sync(events=True)


def submit(pool, script, **commands):
    return pool.submit({"executable": pool.write("alice", f"job{abs(hash(script))}", script + "\n")} | commands)


def comes_to_say(ask, *any_of):
    """Its explanation."""

    def said():
        found = ask()["explanation"]
        return found and any(words in " ".join([found["cause"], *found["evidence"]]) for words in any_of) and found

    return wait_for(said, lambda: f"{any_of} in {ask()['sentences']}")


def from_the_api(medic, job):
    medic.wait_for_job(job, "running")
    return lambda: medic.get(f"jobs/{job.replace('#', '%23')}/why")


def test_a_busy_job_is_healthy_and_is_compared_with_its_sibling(pool, medic, alone):
    quick = pool.submit({"executable": pool.write("alice", "spins", SPINS), "arguments": "$(Process)"}, count=2)
    job = f"{quick[:-1]}1"
    pool.wait_for_status(quick, COMPLETED)
    # On a machine that is busy with other things, it really is throttled.
    comes_to_say(from_the_api(medic, job), "It is computing", "It is probably throttled")
    answer = medic.json("why", job)
    assert answer["problem"] is None and "Its 1 completed sibling took" in " ".join(answer["sentences"])
    found = comes_to_say(lambda: alone(job), "of CPU time in its first")
    assert found["problem"] is None and "do not say what it is doing now" in found["cause"]
    assert found["evidence"][0].endswith("old.") and "Its 1 completed sibling took" in found["evidence"][1]

    pool.on(job, "alice", "condor_suspend")
    medic.wait_for_job(job, "suspended")
    for answer in (medic.json("why", job), by_command(pool, job)):
        assert answer["problem"] is None and "suspended" in answer["explanation"]["cause"]


@pytest.mark.parametrize(
    ("script", "said"),
    [(FORKS, "more threads or processes than the 1 core"), (WRITES, "waiting on I/O")],
    ids=["forks", "writes"],
)
def test_the_samples_say_where_a_jobs_time_goes(pool, medic, script, said):
    job = submit(pool, script)
    assert comes_to_say(from_the_api(medic, job), said)["problem"] is None


def test_a_job_that_does_nothing_has_a_problem_only_once_it_has_stalled(pool, medic, alone):
    job = submit(pool, PYTHON + "time.sleep(600)")
    assert comes_to_say(from_the_api(medic, job), "It has stalled")["problem"] == "stalled"
    assert (medic.json("why", job)["problem"], alone(job)["problem"]) == ("stalled", None)


def test_a_job_that_is_still_transferring_says_so(pool, medic, alone):
    plugin = {"transfer_plugins": f"slow={pool.write('alice', 'plugin', PLUGIN)}"}
    fetching = submit(pool, PYTHON, transfer_input_files="slow://a/b", **plugin)
    sending = submit(pool, PYTHON + "open('b', 'w')", output_destination="slow://a", **plugin)
    for job, said in ((fetching, "transferring its input"), (sending, "transferring its output")):
        wait_for(lambda job=job: pool.queue(f"ClusterId == {cluster_of(job)} && JobStatus >= {RUNNING}"), "a start")
        medic.wait_for_job(job, "running")
        assert comes_to_say(lambda job=job: alone(job), said)["problem"] is None
        assert said in medic.json("why", job)["explanation"]["cause"]

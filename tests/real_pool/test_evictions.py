"""Faults for which HTCondor 25 evicts a job and holds none. A transfer plugin fails on node2 alone."""

import pytest

from tests.support.policies import rule
from tests.support.programs import Medic, run
from tests.support.real_pool import COMPLETED, IDLE, NODE, NODE2, cluster_of, only_on_25, second_startd
from tests.support.waiting import wait_for

pytestmark = only_on_25
POOL_CONFIG = (
    second_startd() + "NUM_CPUS = 4\nSYSTEM_ON_VACATE_COOL_DOWN = CoolFor ?: 5\nSYSTEM_COOLDOWN_DURATION = 5\n"
    "STARTER_ALWAYS_HOLD_ON_OOM = false\nSTARTER_INITIAL_UPDATE_INTERVAL = 1\n"
)
PLUGIN = """#!/bin/sh
if [ "$1" = -classad ]; then
    printf 'MultipleFileSupport = true\\nPluginType = "FileTransfer"\\nSupportedMethods = "odd"\\n'
    exit
fi
case $PWD in */execute2/*) exit ;; esac
touch input
echo '[ TransferSuccess = true; TransferFileName = "input"; TransferUrl = "odd://x/input" ]' >"$4"
"""


@pytest.fixture
def fetching(pool):
    wait_for(lambda: NODE2 in pool.run("root", "condor_status", "-af", "Machine"), "the second startd")
    pool.write("alice", "plugin", PLUGIN)
    return {"executable": "/bin/true", "transfer_plugins": "odd=plugin", "transfer_input_files": "odd://x/input"}


def test_an_eviction_before_the_start_has_its_node_its_cause_and_its_cool_down(pool, fetching, tmp_path):
    commands = fetching | {"requirements": f'Machine == "{NODE2}"', "+CoolFor": 3000, "log": "evicted.log"}
    with Medic(tmp_path, "up", env=pool.env()) as medic:
        medic.wait_until_in_sync(events=True)
        job = pool.submit(commands)
        found = medic.wait_for_job(job, lambda found: found["cool_down_until"])
        assert (found["state"], found["cool_down_until"]) == ("idle", pool.ad(job)["JobCoolDownExpiration"])
        assert [(each["node"], each["ending"], each["eviction"]) for each in found["attempts"]] == [
            (NODE2, "evicted", "transfer")
        ]
        alone = run("why", job, "--state-dir", tmp_path / "none", env=pool.env("bob"))
        for told in (medic.run("why", job).stdout, alone.stdout):
            told = " ".join(told.split())
            assert "It was evicted because a file transfer failed" in told and "cooling down" in told
            assert "no valid classads in output file" in told

    pool.on(job, "alice", "condor_rm")
    wait_for(lambda: pool.history(f"ClusterId == {cluster_of(job)}"), "the removal")
    for source in (("--log", pool.home("alice") / "evicted.log"), ()):
        assert "NODE_FAIL" in run("autopsy", "-j", cluster_of(job), *source, env=pool.env("alice")).stderr


def test_a_node_that_only_evicts_becomes_a_black_hole_and_the_batch_completes(pool, fetching, tmp_path):
    with Medic(tmp_path, "up", env=pool.env(), policy=rule(name="black-hole")) as medic:
        medic.wait_until_in_sync(events=True)
        batch = f"ClusterId == {cluster_of(pool.submit(fetching, count=60))}"
        (suspect,) = wait_for(lambda: medic.get("suspects")["suspects"], "a suspect")
        assert (suspect["node"], suspect["kind"]) == (NODE2, "black_hole")
        wait_for(lambda: not pool.queue(f"{batch} && JobStatus == {IDLE}"), "every job to start")
        wait_for(lambda: len(pool.history(f"{batch} && JobStatus == {COMPLETED}")) == 60, "every job to complete")


def test_a_job_that_outgrew_its_limit_since_the_starters_last_poll_is_no_victim(pool, tmp_path):
    program = "#!/usr/bin/python3\nimport time\nkept = b'x' * 2**24\ntime.sleep(8)\nkept = b'x' * 200 * 2**20\n"
    commands = {"executable": pool.write("alice", "late", program), "requirements": f'Machine == "{NODE}"'}
    with Medic(tmp_path, "up", "--interval", 0.25, env=pool.env()) as medic:
        medic.wait_until_in_sync(events=True)
        job = pool.submit(commands)
        first = medic.wait_for_job(job, lambda found: any(each["verdict"] for each in found["attempts"]))["attempts"][0]
        assert (first["eviction"], first["verdict"]) == ("node_memory", "own_limit")
        assert not medic.json("suspects")["victims"]
        wait_for(lambda: "condor_qedit" in (medic.json("why", job)["remedy"] or ""), "the remedy")
        pool.on(job, "alice", "condor_qedit", "RequestMemory", 320)
        assert pool.wait_for_status(job, COMPLETED)["ExitCode"] == 0

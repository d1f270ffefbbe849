"""`record` on jobs in real cgroups, as an ordinary reader of the pool."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.programs import BIN, environment, run
from tests.support.real_pool import NODE, RUNNING, SCHEDD2
from tests.support.waiting import wait_for

POOL_CONFIG = """
SLOT_TYPE_1 = cpus=8, memory=4096, disk=50%, swap=50%
NUM_SLOTS_TYPE_2 = 1
SLOT_TYPE_2 = cpus=1, memory=256, disk=10%, swap=10%
SLOT_TYPE_2_PARTITIONABLE = false
"""
# Uses a little CPU, leaves an orphan, and waits to be told to end.
FAMILY = """#!/usr/bin/python3
import os, subprocess, sys, time
time.sleep(0.3)
while time.process_time() < 0.4:
    pass
child = subprocess.Popen(["sleep", "601"])
subprocess.run(["setsid", "--fork", "sleep", "602"])
open(f"{sys.argv[1]}.ready", "w").close()
while not os.path.exists(f"{sys.argv[1]}.end"):
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def jobs(module_pool):
    """Their ads: one in a dynamic slot, from the second schedd, and one in the static slot."""
    pool, home = module_pool, module_pool.home("alice")
    family = {"executable": pool.write("alice", "family", FAMILY)}
    started = {
        "dynamic": pool.submit(family | {"arguments": home / "dynamic", "requirements": "SlotID == 1"}, schedd=SCHEDD2),
        "static": pool.submit(family | {"arguments": home / "static", "requirements": "SlotID == 2"}),
    }
    wait_for(lambda: all((home / f"{name}.ready").exists() for name in started), "both jobs")
    return {name: pool.wait_for_status(job, RUNNING) for name, job in started.items()}


@contextmanager
def recording(pool, *words, program="htmedic"):
    command = [BIN / program, "record", *map(str, words)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(pool.env("bob")), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def number_of(ad):
    return ad["RemoteHost"].partition("@")[0].removeprefix("slot")


def test_a_sample_has_record_jobs_form(module_pool, jobs):
    ad = jobs["dynamic"]
    with recording(module_pool, number_of(ad), "--ps-tree", "--cgroup-usage", "--classad") as process:
        assert process.stdout.readline() == "####\n", process.stderr.read()
        head, tree, usage, classad = ([*iter(lambda: process.stdout.readline().rstrip("\n"), "####")] for _ in range(4))
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)
    root = tree[1].split()[0]
    assert re.fullmatch(r"timestamp \d+\.\d+ \d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", " ".join(head[:2]))
    assert head[2:] == [f"GlobalJobID {ad['GlobalJobId']}", f"RootPid {root}", "cgroup v1"]
    assert tree[0].split() == ["PID", "USER", "ELAPSED", "TIME", "%CPU", "CMD"]
    commands = [line[tree[0].index("CMD") :] for line in tree[1:]]
    assert commands[0].endswith("/dynamic") and commands[1:] == [" \\_ sleep 601", "sleep 602"]
    assert float(re.fullmatch(r"cgroup_usage=(\d+\.\d\d) cgroup_pcpu=\d+\.\d\d", usage[0])[1]) >= 0.3
    assert {'Owner = "alice"', f'GlobalJobId = "{ad["GlobalJobId"]}"'} <= set(classad)


def test_a_slot_and_a_job_can_be_named_in_each_way(module_pool, jobs):
    dynamic, static = jobs["dynamic"], jobs["static"]
    for name, ad in (
        (dynamic["RemoteHost"], dynamic),
        ("2", static),
        (dynamic["GlobalJobId"].rpartition("#")[0], dynamic),
    ):
        with recording(module_pool, name, "--json", program="htmedic-agent") as process:
            assert json.loads(process.stdout.readline())["global_job_id"] == ad["GlobalJobId"]


def test_a_mistyped_slot_gets_the_busy_ones(module_pool, jobs):
    done = run("record", "1_77", env=module_pool.env("bob"), status=1)
    assert done.stdout == ""
    assert all(f"{ad['RemoteHost']} ({ad['GlobalJobId']})" in done.stderr for ad in jobs.values())


def test_it_ends_with_the_job_and_not_at_the_next_sample(module_pool):
    pool, stem = module_pool, module_pool.home("alice") / "brief"
    job = pool.submit(
        {"executable": pool.write("alice", "brief", FAMILY), "arguments": stem, "requirements": "SlotID == 1"}
    )
    wait_for(stem.with_suffix(".ready").exists, "the job")
    with recording(pool, job, "--json", "--interval", "1h") as process:
        sample = json.loads(process.stdout.readline())
        stem.with_suffix(".end").touch()
        assert process.communicate(timeout=60) == ("", f"the job has left {sample['slot']}\n")
    assert (process.returncode, sample["limit_kib"], sample["slot"].endswith(NODE)) == (0, 128 << 10, True)

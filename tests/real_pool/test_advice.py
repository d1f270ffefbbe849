"""Advice is taken, and jobs are submitted with it."""

import json
from collections import Counter
from contextlib import chdir
from uuid import uuid4

import pytest

from htmedic.schedd.submit_file import DescribedJob, read_submit_file
from tests.support.programs import run
from tests.support.real_pool import COMPLETED, HELD, SCHEDD, SUITE
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

POOL_CONFIG = "CLAIM_WORKLIFE = 0"  # a larger slot that is used again would hide a request that is too small
# Its spike comes and goes between two samples, while the scratch file fills the page cache.
SPIKE = """#!/usr/bin/python3
import os, time
with open("scratch", "wb") as file:
    for _ in range(300):
        file.write(b"x" * 2**20)
spike = b"x" * (300 * 2**20)
del spike
os.remove("scratch")
time.sleep(2)
"""
# Under cgroup v1, a shell's first child can start before the shell is moved into the job's cgroup.
WRAPPED = '#!/bin/sh\nsleep 1; "$@"\n'
FILES = {
    "new arguments": """executable = ./hog\narguments = "a 'b c' ""d"" 'it''s'"\nbatch_name = "scan 1"\nqueue""",
    "old arguments": 'executable = hog\narguments = a  \\"b\\" \\\n  c\n+JobBatchName = "x"\nqueue 2',
    "initialdir": "executable = hog\ninitialdir = data\nrequest_memory = 1.5g\nrequest_disk = 3 MB\nqueue",
    "not transferred": "executable = bin/x\ntransfer_executable = false\nrequest_memory = 100 KB\nqueue",
    "expressions": "executable = hog\nrequest_cpus = 1 + 1\n+Base = 70\nrequest_memory = RequestCpus * MY.Base\nqueue",
    "macros": "n = $(Process) + 1\nexecutable = hog\narguments = $INT(n) $(Step) $Fn(file)\nqueue 2 file matching data/*",
    "items": "executable = hog\narguments = $(rest)\nrequest_memory = $(mb)\nqueue mb, rest from data/list.txt",
    "a slice": "executable = hog\narguments = $(Item) $(ItemIndex) $(ProcId)\nqueue in [1::2] (a, b, c, d)",
    "conditions": "if defined big\ninclude : absent\nelse\ninclude : data/common\nendif\nqueue name from (\n a\n b\n)",
}


def submit(pool, text, lines=()):
    """Its cluster."""
    head, queue, rest = text.rpartition("queue")
    pool.write("alice", "job.sub", "\n".join(["should_transfer_files = YES", head, *lines, queue + rest, ""]))
    return int(pool.run("alice", "condor_submit", "-terse", "job.sub").split(".")[0])


def complete(pool, medic, cluster):
    """The ads of its jobs, once they and their reviews are done."""

    def over():
        queued = pool.queue(f"ClusterId == {cluster}")
        assert not [ad["HoldReason"] for ad in queued if ad["JobStatus"] == HELD]
        return not queued

    wait_for(over, f"cluster {cluster} to leave the queue")
    ads = pool.history(f"ClusterId == {cluster}")
    assert ads and all(ad["ExitCode"] == 0 for ad in ads)
    wait_for(lambda: waste_of(medic, cluster).get("attempts", 0) >= len(ads), "their reviews")
    for ad in ads:
        medic.wait_for_job(f"{cluster}.{ad['ProcId']}", "completed")
    return ads


def waste_of(medic, cluster):
    return next((row for row in medic.get("waste")["batches"] if row["batch"] == f"cluster {cluster}"), {})


def advice_for_file(pool, medic, condition):
    """As alice would ask, from another host."""
    token = medic.run("tokens", "create", f"alice-{uuid4().hex[:8]}", "--owner", "alice").stdout
    env = pool.env("alice") | {"HTMEDIC_URL": medic.url, "HTMEDIC_TOKEN": token.strip()}

    def ask():
        return json.loads(run("advise", "job.sub", "--json", env=env, cwd=pool.home("alice")).stdout)

    return wait_for(lambda: condition(advice := ask()) and advice, ask)


def test_a_file_is_read_as_condor_submit_reads_it(pool, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", pool.env("alice")["CONDOR_CONFIG"])
    pool.run("alice", "mkdir", "data")
    pool.write("alice", "data/list.txt", "100 a b\n2GB,c\n")
    pool.write("alice", "data/common", "executable = hog\narguments = $(name)\nrequest_gpus = 2\n")
    for name, text in FILES.items():
        path = pool.write("alice", "job.sub", f"hold = true\nrequest_memory = 64\nrequest_disk = 1M\n{text}\n")
        cluster = pool.run("alice", "condor_submit", "-terse", "job.sub").split(".")[0]
        shown = (
            "Cmd",
            'Arguments ?: Args ?: ""',
            "JobBatchName",
            *(f"Request{each}" for each in "Memory Disk Cpus GPUs".split()),
        )
        made = Counter()
        for line in pool.run("alice", "condor_q", cluster, "-af:t", *shown).splitlines():
            values = [None if value == "undefined" else value for value in line.split("\t")]
            made[DescribedJob(*values[:3], *(value and int(value) for value in values[3:]))] += 1
        with chdir(pool.home("alice")):
            assert read_submit_file(path).jobs == made, name


def test_jobs_with_a_brief_spike_complete_with_the_lines_of_waste_and_of_their_file(pool, medic):
    pool.write("alice", "spike", SPIKE)
    text = "executable = spike\nrequest_memory = 2GB\nrequest_disk = 10GB\nqueue 2"
    first = submit(pool, text)
    complete(pool, medic, first)
    advice, wasted = advice_for_file(pool, medic, lambda advice: advice["request_memory_mb"]), waste_of(medic, first)
    assert 300 < advice["request_memory_mb"] < 1024 and 300 < advice["request_disk_mb"] < 2048
    assert wasted["unused_disk_gb_hours"] > 0.9 * wasted["disk_gb_hours"] > 0
    assert wasted["submit_lines"] == advice["lines"][:2] == medic.json("advise", f"{SCHEDD}#{first}")["lines"][:2]
    ads = complete(pool, medic, submit(pool, text, advice["lines"]))
    assert [(ad["RequestMemory"], ad["NumJobStarts"]) for ad in ads] == [(advice["request_memory_mb"], 1)] * 2


def test_a_job_behind_a_wrapper_is_waste_like_any_other(pool, medic):
    pool.write("alice", "wrapped", WRAPPED)
    cluster = submit(pool, f"executable = wrapped\narguments = {pool.hog} 20 3\nrequest_memory = 1GB\nqueue")
    complete(pool, medic, cluster)
    row = wait_for(lambda: (row := waste_of(medic, cluster))["submit_lines"] and row, "its line")
    assert row["unused_gb_hours"] > 0.9 * row["gb_hours"] and row["unused_core_hours"] > 0.8 * row["core_hours"]
    assert 20 < int(row["submit_lines"][0].removeprefix("request_memory = ").split()[0]) <= 128


def test_one_large_job_among_many_gets_a_ladder_where_the_schedd_takes_one(pool, medic):
    text = f"executable = hog\narguments = $(Item) 0\nrequest_memory = 1GB\nqueue in (600 {'40 ' * 23})"
    complete(pool, medic, submit(pool, text))
    advice = advice_for_file(pool, medic, lambda advice: advice["ladder"])
    assert advice["request_memory_mb"] > 600 and (advice["lines"] == advice["ladder"]) == (SUITE != "trixie")
    ads = complete(pool, medic, submit(pool, text.replace("40 " * 22, ""), advice["lines"]))
    first_mb = advice["request_memory_mb"] if SUITE == "trixie" else int(advice["ladder"][0].split()[2])
    assert sorted(ad["RequestMemory"] for ad in ads) == [first_mb, advice["request_memory_mb"]]


def test_autopsy_suggests_the_disk_that_a_job_had_filled_far_beyond_its_request(pool):
    fill = pool.write("alice", "fill", "#!/bin/sh\nhead -c 100M /dev/zero >big\n")
    limit = {"on_exit_hold": "DiskUsage > RequestDisk", "on_exit_hold_reason": '"disk usage exceeded request_disk"'}
    commands = {"executable": fill, "transfer_output_files": '""'} | limit
    job = pool.submit(commands | {"request_disk": "4MB"})
    pool.wait_for_status(job, HELD)
    found = json.loads(run("autopsy", "-j", job.removesuffix(".0"), "--json", env=pool.env("alice")).stdout)
    pool.wait_for_status(pool.submit(commands | found["states"]["FAILED"]["suggested"]), COMPLETED)

"""Real processes beneath a stand-in starter, on a machine that shows no cgroups."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from htmedic_agent.condor_link import BusySlot
from htmedic_agent.procfs import now_ms
from htmedic_protocol.messages import ProcessFlag
from htmedic_protocol.metrics import SampleFlag
from tests.support.waiting import wait_for

# Leaves two orphans before anyone looks: one in its session, and one with nothing but the mark.
JOB = """
import os, subprocess, sys
marked = os.environ | {f"_CONDOR_ANCESTOR_{os.getppid()}": f"{os.getpid()}:1:2"}
orphan = "import subprocess as s, sys; print(s.Popen(['sleep', '600'], start_new_session=bool(sys.argv[1])).pid)"
for new_session, env in (("", None), ("yes", marked)):
    subprocess.run([sys.executable, "-c", orphan, new_session], env=env)
kept = b"x" * (60 << 20)
print(subprocess.Popen(["sleep", "600"]).pid, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def seen(watch):
    found = watch("/proc", execute_dirs=["/no/such/execute"])
    found.sampler._table._max_age_s = 0
    return found


def identify(seen):
    seen.sampler.identify([BusySlot("slot1@node", "ap#1.0#5", 5, os.getpid())], now_ms())
    return seen.gather()


@pytest.fixture
def start(monkeypatch):
    """Starts a child of this process, which hides its other children as a starter has none."""
    started, every_process = [], psutil.process_iter
    others = {child.pid for child in psutil.Process().children()}
    monkeypatch.setattr(psutil, "process_iter", lambda names: (p for p in every_process(names) if p.pid not in others))

    def start(command, **options):
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        each.wait()


def test_the_family_is_followed_with_its_orphans_and_called_approximate(seen, start):
    job = start([sys.executable, "-c", JOB], start_new_session=True)
    in_session, marked, child = family = [int(job.stdout.readline()) for _ in range(3)]
    try:
        (run,) = identify(seen).runs.values()
        assert (run.source, run.job) == ("processes", "ap#1.0#5")
        assert {pid: each.flags for pid, each in seen.processes.items()} == {
            job.pid: 0, child: 0, in_session: ProcessFlag.ORPHAN, marked: ProcessFlag.ORPHAN,
        }  # fmt: skip
        sample = seen.samples[-1]
        assert (sample.flags, sample.processes, sample.limit_kib) == (SampleFlag.APPROXIMATE, 4, None)
        assert 60 << 10 < sample.demand_kib < 120 << 10 and sample.cpu_user_ms + sample.cpu_system_ms > 0

        for pid in (job.pid, *family):
            os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: seen.sweep().samples[-1].flags & SampleFlag.FROZEN, "the job to be seen stopped")
        job.kill()
        job.wait()
        wait_for(lambda: not seen.turn().slots, "the exit to be noticed without a sweep")
    finally:
        for pid in family:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def test_a_file_transfer_helper_is_not_the_job(seen, start):
    start(["sleep", "600"])
    assert identify(seen).runs == {}


def test_a_containers_client_is_not_the_job(seen, start, tmp_path):
    (tmp_path / "docker").symlink_to(shutil.which("sh"))
    start([tmp_path / "docker", "-c", "echo; read line"], start_new_session=True).stdout.readline()
    assert identify(seen).runs == {}


def test_a_job_that_has_just_died_does_not_begin_again(seen, start):
    job = start(["true"], start_new_session=True)
    wait_for(lambda: psutil.Process(job.pid).status() == psutil.STATUS_ZOMBIE, "its exit")
    assert identify(seen).runs == {}


def test_a_starter_with_no_job_costs_no_pass_over_the_machines_processes(seen, start, monkeypatch):
    starter, passes = start(["sh", "-c", "echo; cat; true"]), []
    starter.stdout.readline()
    monkeypatch.setattr(psutil, "process_iter", lambda names: passes.append(names) or [])
    seen.sampler.identify([BusySlot("slot1@node", "ap#1.0#5", 5, starter.pid)], now_ms())
    starter.stdin.close()
    assert (seen.gather().runs, passes) == ({}, [])

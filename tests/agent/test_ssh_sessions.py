"""`condor_ssh_to_job` makes `N/sshd.slice` beside the job's `N.slice`."""

import shutil

from htmedic_agent.condor_link import BusySlot
from htmedic_agent.procfs import now_ms
from tests.agent.machine import MIB, cgroup_name, put, v2_files

SLOT = "slot1_1@node"


def log_in(machine, pids=(300,), cpu_ms=400):
    folder = f"htcondor/{cgroup_name(SLOT, '')}/sshd.slice"
    for pid in pids:
        machine.process(pid, command="sshd", age_s=1)
    machine.cgroup("", f"{folder}/sshd.scope", pids=pids)
    files = v2_files(anon=3 * MIB, shmem=0, cpu_ms=cpu_ms) | {"memory.peak": 4 * MIB, "memory.max": "max"}
    return machine.cgroup("", folder, files)


def test_a_session_adds_to_the_jobs_run_and_does_not_replace_it(machine, watch):
    machine.slice_job(anon=210 * MIB, shmem=0)
    seen = watch(machine.proc)
    log_in(machine)
    seen.turn().sampler.identify([BusySlot(SLOT, "ap#1.0#1", 0)], now_ms())
    last = seen.sweep().samples[-1]
    assert [(run.slot, run.job, run.ended_ms) for run in seen.runs.values()] == [(SLOT, "ap#1.0#1", None)]
    assert (last.demand_kib, last.peak_kib, last.limit_kib) == (213 << 10, 200 << 10, 256 << 10)
    assert {pid: each.flags for pid, each in seen.processes.items()} == {100: 0, 300: 0}


def test_an_agent_that_starts_during_a_session_finds_one_run(machine, watch):
    machine.slice_job()
    log_in(machine)
    seen = watch(machine.proc)
    assert (seen.slots, seen.samples[-1].processes) == ([SLOT], 2)


def test_a_sessions_memory_goes_with_it_and_its_cpu_time_stays(machine, watch):
    machine.slice_job(anon=210 * MIB, shmem=0, cpu_ms=1000)
    session = log_in(machine, cpu_ms=400)
    seen = watch(machine.proc)
    shutil.rmtree(session.parent)
    seen.sweep()
    log_in(machine, cpu_ms=50)
    figures = [(each.demand_kib >> 10, each.cpu_user_ms) for each in seen.sweep().samples]
    assert figures == [(213, 1400), (210, 1400), (213, 1450)]


def test_the_empty_cgroup_of_an_earlier_jobs_session_adds_nothing(machine, watch):
    log_in(machine, pids=())
    machine.slice_job(cpu_ms=1000)
    assert watch(machine.proc).samples[-1].cpu_user_ms == 1000


def test_a_session_does_not_keep_the_run_going_after_its_job(machine, watch):
    (scope,) = machine.slice_job().glob("*.scope")
    log_in(machine)
    seen = watch(machine.proc)
    put(scope / "cgroup.procs", "")
    assert seen.sweep().slots == []

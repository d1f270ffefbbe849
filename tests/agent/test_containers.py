"""Docker's containers lie outside HTCondor's cgroups, and are tied to their slots by what they have mounted."""

import shutil

import pytest

from htmedic_agent.condor_link import BusySlot
from htmedic_agent.procfs import now_ms
from tests.agent.machine import EXECUTE, MIB, STARTER, V1_TOGETHER, Machine, put, v2_files
from tests.support.waiting import wait_for

SLOT, JOB = "slot1_1@node", "ap#7.0#1"
SANDBOX = f"8:1 {EXECUTE}/dir_{STARTER}/scratch /inside"
SHIM = 50


def start_client(machine, starter=STARTER, slot="slot1_1", age_s=40):
    command = f"/usr/bin/docker\0start\0-a\0HTCJob7_0_{slot}_PID{starter}"
    machine.process(starter + 1, starter, command, "docker", age_s=age_s)
    machine.process(starter, 80, "condor_starter", "condor_starter", age_s=60, children=[starter + 1])


def mount_in(machine, pid, *mounts):
    """Each is a device, the source within it, and the place in the container."""
    lines = [f"{n} 1 {mount} rw - ext4 disk rw" for n, mount in enumerate(("0:70 / /", *mounts))]
    put(machine.proc / f"{pid}/mountinfo", "\n".join(lines))


def container(machine, *mounts, pid=500, age_s=30, **figures):
    machine.process(pid, SHIM, "/sbin/docker-init", age_s=age_s)
    machine.process(pid + 1, pid, "analyse", age_s=age_s - 1)
    mount_in(machine, pid, *mounts)
    return machine.cgroup("", f"system.slice/docker-{pid:064x}.scope", v2_files(**figures), [pid, pid + 1])


def identified(seen, *slots):
    seen.sampler.identify(slots or [BusySlot(SLOT, JOB, 0, STARTER)], now_ms())
    return {run.slot: run.job for run in seen.gather().runs.values()}


def test_a_container_is_sampled_as_its_slots_job_with_its_processes(machine, watch):
    start_client(machine)
    container(machine, SANDBOX)
    seen = watch(machine.proc)
    assert identified(seen) == {SLOT: JOB}
    assert (seen.samples[-1].demand_kib, seen.samples[-1].limit_kib) == (110 << 10, 256 << 10)
    assert [(each.command, each.flags) for each in seen.processes.values()] == [
        ("/sbin/docker-init", 0),
        ("analyse", 0),
    ]


def test_a_container_that_outlives_its_starter_is_not_given_to_the_next_with_that_pid(machine, watch):
    start_client(machine)
    container(machine, SANDBOX)
    seen = watch(machine.proc)
    identified(seen)
    machine.slice_job("slot1_2@node")
    wait_for(lambda: seen.turn() or len(seen.sampler.runs) == 2, "the second job")
    seen.sampler.identify([BusySlot("slot1_2@node", "ap#99.0#1", 0, STARTER)], now_ms())
    assert [(run.slot, run.job) for run in seen.sampler.runs.values()] == [(SLOT, JOB), ("slot1_2@node", "ap#99.0#1")]


def test_under_v1_with_dockers_own_cgroup_driver(tmp_path, watch):
    machine = Machine(tmp_path, V1_TOGETHER | {"": "unified"})
    start_client(machine)
    machine.v1_job("a" * 64, pids=(500,), parents=dict.fromkeys(V1_TOGETHER, "docker"))
    machine.cgroup("", "docker/" + "a" * 64, pids=(500,))
    mount_in(machine, 500, SANDBOX)
    seen = watch(machine.proc)
    assert identified(seen) == {SLOT: JOB}
    assert [(run.source, seen.samples[-1].cpu_user_ms) for run in seen.runs.values()] == [("cgroup v1", 1500)]


def test_each_container_goes_to_its_own_slot(machine, watch):
    for number, starter in ((1, 90), (2, 900)):
        start_client(machine, starter, f"slot1_{number}")
        container(machine, f"8:1 {EXECUTE}/dir_{starter} /inside", pid=number * 1000, anon=number * MIB, shmem=0)
    seen = watch(machine.proc)
    identified(seen, BusySlot("slot1_2@node", "second", 0, 900), BusySlot("slot1_1@node", "first", 0, 90))
    assert {seen.runs[each.run].job: each.demand_kib >> 10 for each in seen.samples} == {"first": 1, "second": 2}


@pytest.mark.parametrize(
    ("on_the_node", "inside"),
    [
        (f"8:2 / {EXECUTE}", f"8:2 /dir_{STARTER} /inside"),
        (f"253:4 / {EXECUTE}/dir_{STARTER}", "253:4 /scratch /inside"),
    ],
    ids=["EXECUTE has a disk", "the slot has a volume"],
)
def test_a_sandbox_on_a_file_system_of_its_own(machine, watch, on_the_node, inside):
    table = machine.proc / "self/mountinfo"
    put(table, f"{table.read_text()}40 20 {on_the_node} rw - xfs disk rw")
    start_client(machine)
    container(machine, inside)
    assert identified(watch(machine.proc)) == {SLOT: JOB}


@pytest.mark.parametrize(
    "mounts",
    [
        pytest.param([], id="no sandbox"),
        pytest.param([f"8:1 /home/bob {EXECUTE}/dir_{STARTER}"], id="only named like one"),
        pytest.param([f"8:1 /other{EXECUTE}/dir_{STARTER} /inside"], id="another startd's"),
        pytest.param([f"8:1 {EXECUTE}/dir_{STARTER}0 /inside"], id="of a job that does not use Docker"),
        pytest.param([SANDBOX, f"8:1 {EXECUTE}/dir_7 /more"], id="several"),
    ],
)
def test_other_containers_are_not_jobs(machine, watch, mounts):
    start_client(machine)
    container(machine, *mounts)
    assert watch(machine.proc).sweep().runs == {}


def test_a_container_that_is_older_than_the_starters_request_is_not_its_job(machine, watch):
    start_client(machine, age_s=10)
    container(machine, SANDBOX, age_s=30)
    assert watch(machine.proc).runs == {}


def test_a_later_container_with_the_same_sandbox_does_not_replace_the_job(machine, watch):
    start_client(machine)
    container(machine, SANDBOX, pid=400, age_s=5)
    container(machine, SANDBOX, pid=500, age_s=30)
    seen = watch(machine.proc)
    assert (len(seen.runs), sorted(seen.processes)) == (1, [500, 501])


def test_a_container_is_looked_at_again_until_it_has_left_the_nodes_root(machine, watch):
    start_client(machine)
    container(machine)
    shutil.copy(machine.proc / "self/mountinfo", machine.proc / "500/mountinfo")
    seen = watch(machine.proc)
    assert seen.turn().runs == {}
    mount_in(machine, 500, SANDBOX)
    wait_for(lambda: seen.turn().runs, "the container")
    assert identified(seen) == {SLOT: JOB}


def test_the_runtimes_own_process_is_no_part_of_the_job(machine, watch):
    start_client(machine)
    container(machine, SANDBOX)
    machine.process(500, SHIM, "runc\0init", "runc:[2:INIT]")
    seen = watch(machine.proc)
    assert seen.turn().runs == {}
    machine.process(500, SHIM, "/sbin/docker-init")
    wait_for(lambda: seen.turn().processes, "the container")
    assert seen.processes[500].command == "/sbin/docker-init"


def test_a_container_that_is_killed_before_the_startd_answers_still_gets_its_job(machine, watch):
    start_client(machine)
    folder = container(machine, SANDBOX)
    seen = watch(machine.proc)
    put(folder / "memory.events", "max 9\noom 1\noom_kill 1")
    put(folder / "cgroup.procs", "")
    assert (seen.sweep().slots, seen.samples[-1].oom_kills, seen.samples[-1].limit_ooms) == ([], 1, 1)
    assert identified(seen) == {SLOT: JOB}

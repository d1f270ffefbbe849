"""Process trees on a fixture /proc."""

import tracemalloc

import pytest

from htmedic_agent.condor_link import BusySlot
from htmedic_agent.procfs import now_ms
from htmedic_agent.tree import MAX_LISTED
from htmedic_protocol.messages import ProcessFlag, Sweep
from htmedic_protocol.wire import decode_sweep, encode_sweep
from tests.agent.machine import STARTER, V1_TOGETHER, Machine, cgroup_name, put

SLOT = "slot1_1@node"


def flags(seen):
    return {pid: process.flags for pid, process in seen.processes.items()}


def test_an_orphan_is_listed_and_marked(machine, watch):
    machine.v2_job(pids=(100, 101, 102))
    machine.process(102, parent=1, age_s=20)
    assert flags(watch(machine.proc)) == {100: 0, 101: 0, 102: ProcessFlag.ORPHAN}


@pytest.fixture
def leaky(tmp_path):
    """A v1 job whose first children stayed in the daemons' cgroup, beside a stranger."""
    machine = Machine(tmp_path, V1_TOGETHER)
    paths = machine.v1_job(cgroup_name(SLOT), pids=(100, 110))
    machine.process(STARTER, 1, cgroup="daemons")
    machine.process(100, cgroup=paths, children=(101, 110), age_s=40)
    machine.started = machine.process(101, 100, cgroup="daemons", session=100, children=(102,), rss_mb=400, cpu_s=7)
    machine.process(102, 101, cgroup="daemons", session=100)
    machine.process(103, 1, cgroup="daemons", session=100)
    machine.process(104, 1, cgroup="daemons")
    put(machine.proc / "104/environ", f"A=b\0_CONDOR_ANCESTOR_{STARTER}=100:1:2\0")
    machine.process(105, 1, cgroup="daemons", rss_mb=900)
    put(machine.proc / "105/environ", f"_CONDOR_ANCESTOR_{STARTER}=1000:1:2\0")
    machine.cgroup("memory", "daemons", pids=(STARTER, 101, 102, 103, 104, 105))
    return machine


def test_children_that_escaped_are_found_by_parent_session_and_mark(leaky, watch):
    seen, lost = watch(leaky.proc), ProcessFlag.ESCAPED | ProcessFlag.ORPHAN
    assert flags(seen) == {100: 0, 110: 0, 101: ProcessFlag.ESCAPED, 102: ProcessFlag.ESCAPED, 103: lost, 104: lost}
    sample = seen.samples[-1]
    assert (sample.processes, sample.escaped_kib, sample.demand_kib) == (6, 403 << 10, 110 << 10)


def test_a_job_whose_worker_escaped_is_seen_to_work(leaky, watch):
    seen = watch(leaky.proc)
    assert seen.samples[-1].cpu_user_ms == 1500 + 7000
    leaky.process(101, 100, cgroup="daemons", cpu_s=9, started=leaky.started)
    assert seen.sweep().samples[-1].cpu_user_ms == 1500 + 9000
    leaky.end_process(101)
    assert seen.sweep().samples[-1].cpu_user_ms == 1500 + 9000, "a counter never falls"


def test_a_stranger_that_inherits_an_escaped_pid_is_not_the_jobs(leaky, watch):
    seen = watch(leaky.proc)
    leaky.process(103, 1, cgroup="daemons", rss_mb=5000, age_s=1)
    assert seen.sweep().samples[-1].escaped_kib == 402 << 10
    assert 103 not in seen.processes


def test_io_keeps_rising_after_a_busy_process_has_gone(tmp_path, watch):
    machine = Machine(tmp_path, V1_TOGETHER)
    machine.v1_job(cgroup_name(SLOT), pids=(100, 101))
    put(machine.proc / "100/io", "rchar: 1024\nwchar: 0")
    put(machine.proc / "101/io", "rchar: 1024000\nwchar: 2048")
    seen = watch(machine.proc)
    machine.end_process(101)
    seen.sweep()
    put(machine.proc / "100/io", "rchar: 3072\nwchar: 0")
    assert [(each.read_kib, each.written_kib) for each in seen.sweep().samples] == [(1001, 2), (1001, 2), (1003, 2)]


def test_a_settled_tree_is_read_again_when_its_pids_change_or_after_a_minute(machine, watch, monkeypatch):
    folder = machine.v2_job()
    seen = watch(machine.proc)
    monkeypatch.setattr("htmedic_agent.run.now_ms", lambda: now_ms() + 10_000)
    machine.process(100, state="R")
    assert len(seen.sweep().trees) == 1
    machine.process(101, 100)
    put(folder / "cgroup.procs", "100\n101")
    assert (len(seen.sweep().trees), seen.processes[100].state) == (2, "R")
    machine.process(101, 100, state="D")
    monkeypatch.setattr("htmedic_agent.run.now_ms", lambda: now_ms() + 71_000)
    assert seen.sweep().processes[101].state == "D"
    monkeypatch.setattr("htmedic_agent.run.now_ms", lambda: now_ms() + 140_000)
    assert len(seen.sweep().trees) == 3, "an unchanged tree is not sent"


def test_a_stuck_process_keeps_the_command_that_was_known_and_is_not_asked_for_another(machine, watch):
    machine.v2_job(pids=(100, 101))
    started = machine.process(100, command="reader\0/nfs/file", age_s=40)
    machine.process(101, 100, command="never read", name="stuck", state="D")
    seen = watch(machine.proc)
    machine.process(100, command="never read", state="D", started=started)
    assert [(each.state, each.command) for each in seen.sweep().processes.values()] == [
        ("D", "reader /nfs/file"),
        ("D", "stuck"),
    ]


def test_command_lines_can_be_switched_off(machine, watch):
    machine.v2_job()
    machine.process(100, command="python\0private.py", name="python")
    assert watch(machine.proc, command_lines=False).processes[100].command == "python"


@pytest.mark.parametrize("name", [") R 1 1 1 (", "a\nb", "\udcff\udcfe", "\x1b[2J", ""])
def test_a_hostile_name_changes_no_figure(machine, watch, name):
    machine.v2_job()
    machine.process(100, name=name, command="", cpu_s=3, rss_mb=8)
    process = watch(machine.proc).processes[100]
    assert (process.parent, process.state, process.cpu_ms, process.rss_kib) == (STARTER, "S", 3000, 8 << 10)
    assert process.command == name.encode(errors="surrogateescape").decode(errors="replace")


def test_a_job_with_50000_processes_gives_a_marked_cut_in_bounded_memory(machine, watch):
    folder = machine.v2_job()
    machine.process(100, age_s=40)
    machine.process(1000, 100, command="x" * 100_000)
    machine.process(1001, 100, rss_mb=700)
    for pid in range(1002, 50_999):
        (machine.proc / str(pid)).symlink_to("1000")
    put(folder / "cgroup.procs", "\n".join(map(str, [100, *range(1000, 50_999)])))
    tracemalloc.start()
    try:
        seen = watch(machine.proc).sweep()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    (body,) = encode_sweep(Sweep(seen.samples, [], seen.trees[-1:]))
    sweep = decode_sweep(body)
    assert (sweep.samples[-1].processes, sweep.trees[0].total, len(seen.processes)) == (50_000, 50_000, MAX_LISTED)
    assert {100, 1001} <= set(seen.processes), "the first process and the largest are kept"
    assert peak_bytes < 16 << 20 and len(sweep.trees[0].packed) < 100_000


def test_the_startds_answer_names_only_runs_that_began_before_it_was_asked(machine, watch):
    machine.v2_job()
    seen = watch(machine.proc)
    (key,) = seen.runs
    seen.sampler.identify([BusySlot(SLOT, "ap#1.0#5", 5)], asked_ms=now_ms() - 60_000)
    assert seen.gather().runs[key].job is None
    seen.sampler.identify([BusySlot(SLOT, "ap#2.0#5", 5)], asked_ms=now_ms())
    assert seen.gather().runs[key].job == "ap#2.0#5"


def test_the_next_job_in_a_pinned_cgroup_is_another_run(machine, watch):
    machine.v2_job()
    seen = watch(machine.proc)
    for job in ("ap#1.0#5", "ap#2.0#5"):
        seen.sampler.identify([BusySlot(SLOT, job, 5)], now_ms())
    assert [(run.job, run.ended_ms is None) for run in seen.gather().runs.values()] == [
        ("ap#1.0#5", False),
        ("ap#2.0#5", True),
    ]


def test_a_run_that_ended_before_the_answer_still_gets_its_name(machine, watch):
    folder = machine.v2_job()
    seen, asked_ms = watch(machine.proc), now_ms()
    put(folder / "cgroup.procs", "")
    seen.sweep().sampler.identify([BusySlot(SLOT, "ap#1.0#5", 5)], asked_ms)
    assert [(run.job, run.ended_ms is None) for run in seen.gather().runs.values()] == [("ap#1.0#5", False)]

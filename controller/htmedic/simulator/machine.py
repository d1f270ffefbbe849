"""A simulated execute node: plain files laid out like /proc and a cgroup v2 hierarchy, for a real agent to read."""

import json
import os
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from htmedic_protocol.files import write_atomically

_EXECUTE = "/var/lib/condor/execute"
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_PAGES_A_MB = (1 << 20) // os.sysconf("SC_PAGE_SIZE")


@dataclass
class SimulatedRun:
    """A wrapper script and the program that it runs."""

    slot: str
    job: str
    cgroup: Path
    pids: tuple[int, int]
    started: float
    started_ticks: int
    limit_mb: int
    command: Sequence[str]
    peak_mb: float = 0


class SimulatedMachine:
    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        self.root = root
        self.runs: dict[str, SimulatedRun] = {}
        self._last_pid = 1000
        (root / "cgroup" / "htcondor").mkdir(parents=True, exist_ok=True)
        mount_point = str(root / "cgroup").replace(" ", "\\040")
        _put(root / "proc/self/mountinfo", f"30 20 0:26 / {mount_point} rw - cgroup2 cgroup2 rw")
        _put(root / "proc/sys/kernel/random/boot_id", os.urandom(16).hex())
        self._publish()

    def begin(self, job: str, command: Sequence[str], limit_mb: int) -> SimulatedRun:
        slot = next(name for number in range(1, 10_000) if (name := f"slot1_{number}@{self.name}") not in self.runs)
        self._last_pid += 2
        pids = (self._last_pid, self._last_pid + 1)
        ticks = int(time.clock_gettime(time.CLOCK_BOOTTIME) * _TICKS_A_SECOND)
        cgroup = self.root / "cgroup" / "htcondor" / f"condor{_EXECUTE.replace('/', '_')}_{slot}"
        run = self.runs[slot] = SimulatedRun(slot, job, cgroup, pids, time.time(), ticks, limit_mb, command)
        self._publish()
        _put(self.root / f"proc/{pids[0]}/cmdline", "/bin/sh\0run.sh\0", end="")
        _put(self.root / f"proc/{pids[1]}/cmdline", "\0".join(command) + "\0", end="")
        _put(cgroup / "cgroup.procs", "")
        _put(cgroup / "memory.max", limit_mb << 20)
        self.update(run, memory_mb=1, cpu_s=0)
        _put(cgroup / "cgroup.procs", "\n".join(map(str, pids)))
        return run

    def update(self, run: SimulatedRun, memory_mb: float, cpu_s: float, oom_kills: int = 0) -> None:
        run.peak_mb = max(run.peak_mb, memory_mb)
        _put(run.cgroup / "memory.stat", f"anon {int(memory_mb * (1 << 20))}\nfile 0\nshmem 0")
        _put(run.cgroup / "memory.peak", int(run.peak_mb * (1 << 20)))
        _put(run.cgroup / "memory.events", f"max {oom_kills}\noom_kill {oom_kills}")
        _put(run.cgroup / "cpu.stat", f"user_usec {int(cpu_s * 1e6)}\nsystem_usec 0")
        wrapper, program = run.pids
        name = os.path.basename(run.command[0])[:15]
        for pid, title, parent, cpu, mb in (
            (wrapper, "(sh) S", 900, 0, 1),
            (program, f"({name}) R", wrapper, cpu_s, memory_mb),
        ):
            times = f"{int(cpu * _TICKS_A_SECOND)} 0 0 0 20 0 1 0 {run.started_ticks}"
            _put(
                self.root / f"proc/{pid}/stat",
                f"{pid} {title} {parent} 0 {wrapper} 0 0 0 0 0 0 0 {times} 0 {int(mb * _PAGES_A_MB)} 0",
            )

    def stop(self, run: SimulatedRun, killed: bool, cpu_s: float) -> None:
        """Its processes go. The cgroup stays until `remove`, for a sweep to see in place of the sample taken on exit."""
        run.peak_mb = run.limit_mb if killed else run.peak_mb
        self.update(run, 0, cpu_s, oom_kills=int(killed))  # first, as the kernel does, or it passes for a bystander
        _put(run.cgroup / "cgroup.procs", "")
        for pid in run.pids:
            shutil.rmtree(self.root / f"proc/{pid}")

    def remove(self, run: SimulatedRun) -> None:
        shutil.rmtree(run.cgroup)
        del self.runs[run.slot]
        self._publish()

    def _publish(self) -> None:
        slots = [[run.slot, run.job, int(run.started), None] for run in self.runs.values()]
        write_atomically(self.root / "startd.json", json.dumps({"slots": slots}))


def _put(path: Path, content: object, end: str = "\n") -> None:
    """In place and in one write, as the agent keeps these files open."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    os.write(descriptor, f"{content}{end}".ljust(os.fstat(descriptor).st_size).encode())
    os.close(descriptor)


def helper_command(root: Path) -> list[str]:
    return [sys.executable, "-P", "-m", __name__, str(root)]


def _answer_as_the_startd(root: Path) -> None:
    print(json.dumps({"execute_dirs": [_EXECUTE], "startd": True, "schedd": False}), flush=True)
    for _ in sys.stdin:
        print((root / "startd.json").read_text(), flush=True)


if __name__ == "__main__":
    try:
        _answer_as_the_startd(Path(sys.argv[1]))
    except BrokenPipeError:  # the agent was killed while this was starting
        os._exit(0)

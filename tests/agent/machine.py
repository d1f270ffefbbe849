"""Plain files laid out as a node's /proc and cgroups, and a sampler that reads them."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

from htmedic_agent.loop import Loop
from htmedic_agent.sampler import Sampler
from htmedic_protocol.wire import unpack_processes

EXECUTE = "/var/lib/condor/execute"
MIB = 1 << 20
TICKS = os.sysconf("SC_CLK_TCK")
STARTER = 90
UNLIMITED_V1 = 9223372036854771712

# Answers as the process that asks HTCondor does, from files.
HELPER = """
import pathlib, sys
root = pathlib.Path(sys.argv[1])
print((root / "host.json").read_text(), flush=True)
for line in sys.stdin:
    print((root / f"{line.strip().replace('usage', 'slots')}.json").read_text(), flush=True)
"""


def put(path, content):
    """In place, as the agent keeps these files open."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, bytes) else f"{content}\n".encode()
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    os.write(descriptor, data)
    os.ftruncate(descriptor, len(data))
    os.close(descriptor)


def cgroup_name(slot, prefix="condor"):
    return f"{prefix}{EXECUTE.replace('/', '_')}_{slot}"


def v2_files(anon=100 * MIB, file=30 * MIB, shmem=10 * MIB, cpu_ms=1500):
    return {
        "memory.stat": f"anon {anon}\nfile {file}\nkernel 4096\nshmem {shmem}\nanon_thp 7",
        "memory.peak": 200 * MIB,
        "memory.max": 256 * MIB,
        "memory.swap.current": 0,
        "memory.events": "low 0\nhigh 0\nmax 4\noom 0\noom_kill 0\noom_group_kill 0",
        "cpu.stat": f"usage_usec 0\nuser_usec {cpu_ms * 1000}\nsystem_usec 500000",
        "io.stat": "8:0 rbytes=4096 wbytes=8192 rios=1 wios=1\n8:16 rbytes=1024 wbytes=0 rios=1 wios=0",
        "cgroup.events": "populated 1\nfrozen 0",
    }


V1_FILES = {
    "memory": {
        "memory.stat": f"cache 1\nrss 1\ntotal_cache {30 * MIB}\ntotal_rss {100 * MIB}\ntotal_rss_huge 7\n"
        f"total_shmem {10 * MIB}\ntotal_swap 0",
        "memory.max_usage_in_bytes": 200 * MIB,
        "memory.limit_in_bytes": 256 * MIB,
        "memory.failcnt": 4,
        "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 0",
    },
    "cpuacct": {"cpuacct.stat": f"user {TICKS * 3 // 2}\nsystem {TICKS // 2}"},
    "freezer": {"freezer.state": "THAWED"},
}


class Machine:
    """`mounts` maps each hierarchy's controllers to its folder; "" is the unified hierarchy."""

    def __init__(self, root, mounts=None):
        self.root = Path(root)
        self.proc = self.root / "proc"
        self.mounts = {names: self.root / folder for names, folder in (mounts or {"": "cgroup"}).items()}
        self.helper = [sys.executable, "-c", HELPER, str(self.root)]
        lines = ["20 1 8:1 / / rw - ext4 /dev/sda1 rw", "22 20 0:5 / /proc rw - proc proc rw"]
        for names, point in self.mounts.items():
            put(point / "cgroup.procs", "")
            kind = f"cgroup cgroup rw,{names}" if names else "cgroup2 cgroup2 rw"
            escaped = str(point).replace(" ", "\\040")
            lines.append(f"30 20 0:26 / {escaped} rw shared:4 - {kind}")
        put(self.proc / "self/mountinfo", "\n".join(lines))
        put(self.proc / "sys/kernel/random/boot_id", "one boot")
        self.answer("host", execute_dirs=[EXECUTE], startd=True, schedd=False)
        self.answer("slots", slots=[])

    def answer(self, question, **answer):
        put(self.root / "answer", json.dumps(answer).encode())
        (self.root / "answer").replace(self.root / f"{question}.json")

    def hierarchy(self, controller):
        return next(point for names, point in self.mounts.items() if controller in names.split(","))

    def cgroup(self, controller, path, files=None, pids=()):
        folder = self.hierarchy(controller) / path
        for parent in Path(path).parents[:-1]:
            if not (self.hierarchy(controller) / parent / "cgroup.procs").exists():
                put(self.hierarchy(controller) / parent / "cgroup.procs", "")
        for name, content in (files or {}).items():
            put(folder / name, content)
        put(folder / "cgroup.procs", "\n".join(map(str, pids)))
        return folder

    def process(self, pid, parent=STARTER, command="sleep\x00600", name="sleep", cgroup="", **facts):
        """`cgroup` is one path for every hierarchy, or a path by controllers."""
        facts = {"state": "S", "session": pid, "cpu_s": 0, "rss_mb": 1, "age_s": 30, "children": ()} | facts
        started = facts.get("started") or int((time.clock_gettime(time.CLOCK_BOOTTIME) - facts["age_s"]) * TICKS)
        pages = facts["rss_mb"] * MIB // os.sysconf("SC_PAGE_SIZE")
        tail = f"{facts['state']} {parent} 0 {facts['session']} 0 0 0 0 0 0 0 {facts['cpu_s'] * TICKS} 0 0 0 20 0 1 0"
        put(self.proc / f"{pid}/stat", os.fsencode(f"{pid} ({name}) {tail} {started} 0 {pages} 0\n"))
        put(self.proc / f"{pid}/cmdline", os.fsencode(command + "\0"))
        paths = cgroup if isinstance(cgroup, dict) else dict.fromkeys(self.mounts, cgroup)
        put(self.proc / f"{pid}/cgroup", "\n".join(f"1:{names}:/{path}" for names, path in paths.items()))
        put(self.proc / f"{pid}/task/{pid}/children", " ".join(map(str, facts["children"])))
        return started

    def end_process(self, pid):
        shutil.rmtree(self.proc / str(pid))

    def v2_job(self, slot="slot1_1@node", pids=(100,), parent="htcondor", **figures):
        for pid in pids:
            self.process(pid, STARTER if pid == pids[0] else pids[0])
        return self.cgroup("", f"{parent}/{cgroup_name(slot)}", v2_files(**figures), pids)

    def slice_job(self, slot="slot1_1@node", pid=100, **figures):
        """As from HTCondor 24.8: the limit is on a slice, and the processes are in a scope within it."""
        name = cgroup_name(slot, "")
        self.process(pid)
        folder = self.cgroup("", f"htcondor/{name}.slice", v2_files(**figures))
        self.cgroup("", f"htcondor/{name}.slice/{name}.scope", v2_files(anon=1), [pid])
        return folder

    def v1_job(self, name, pids=(100,), parents=None):
        """`parents` gives the folder above the job's in each hierarchy."""
        paths = {names: f"{(parents or {}).get(names, 'htcondor')}/{name}" for names in self.mounts if names}
        for pid in pids:
            self.process(pid, STARTER if pid == pids[0] else pids[0], cgroup=paths)
        for names, path in paths.items():
            for controller in set(names.split(",")) & set(V1_FILES):
                self.cgroup(controller, path, V1_FILES[controller], pids)
        return paths


V1_TOGETHER = {"memory": "cgroup/memory", "cpu,cpuacct": "cgroup/cpu,cpuacct", "freezer": "cgroup/freezer"}


class Watch:
    """A sampler, and everything that it has said."""

    def __init__(self, proc, execute_dirs=(EXECUTE,), command_lines=True):
        self.loop = Loop()
        self.sampler = Sampler(self.loop, str(proc), command_lines, lambda: None, lambda: None)
        self.samples, self.trees, self.runs = [], [], {}
        self.sampler.start(execute_dirs)
        self.gather()

    def gather(self):
        sweep = self.sampler.take()
        self.samples += sweep.samples
        self.trees += sweep.trees
        self.runs |= {run.run: run for run in sweep.runs}
        return self

    def turn(self):
        self.loop.turn(0.02)
        return self.gather()

    def sweep(self):
        self.sampler.sweep()
        return self.gather()

    @property
    def slots(self):
        return sorted(run.slot for run in self.runs.values() if run.ended_ms is None)

    @property
    def processes(self):
        return {process.pid: process for process in unpack_processes(self.trees[-1].packed)} if self.trees else {}

    def close(self):
        self.sampler.close()
        self.loop.close()

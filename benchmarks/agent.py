"""The whole agent on real processes in real cgroups, which are made beneath this process's own. Needs root and cgroup v1.

peers   128 slots of 5 processes: a sweep against a scrape of prometheus-process-exporter, and against ps for each slot.
        Once with every process asleep, and once with one in each slot that works a little every second
pool    256 jobs of 10 processes on the real pool, 16 with a GPU, one starting each sweep: the share of a core, and memory
soak    256 slots of 10 processes, one replaced each sweep, for 10,000 sweeps in quick succession: memory
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.interrupting import run_tidily
from benchmarks.measuring import exact_cpu_s, family, need_a_pool, shared_out_mib
from htmedic.ingest.enrolment import Enrolment, controller_keys
from htmedic_agent.mounts import Mounts
from htmedic_agent.slot_meter import DiskAd, GpuAd
from htmedic_protocol.keys import ensure_key_pair
from tests.support.gpus import StandInGpus
from tests.support.programs import BIN, Medic, Service
from tests.support.real_pool import NODE, RUNNING, RealPool, free_port
from tests.support.waiting import wait_for

INTERVAL_S = 10
GPUS = 16
EXECUTE = f"/bench{os.getpid()}"
# Stands for the startd, and for the child that asks it.
STARTD = f"""
import json, sys
print(json.dumps({{"execute_dirs": ["{EXECUTE}"], "startd": True}}), flush=True)
for _ in sys.stdin:
    print(open(sys.argv[1]).read(), flush=True)
"""
AGENT = """
import sys
from pathlib import Path
from htmedic_agent.agent import Agent
from htmedic_agent.config import load_config
Agent(load_config(Path(sys.argv[1]), {}), helper=[sys.executable, "-c", *sys.argv[2:]]).run()
"""
# Takes a megabyte and gives it back.
AWAKE = """exec perl -e 'while (sleep 1) { $_ = "x" x ($size = 1 << 20); undef $_ }'"""
POOL_CONFIG = """
NUM_CPUS = 400
MEMORY = 65536
MAX_JOBS_RUNNING = 400
UPDATE_INTERVAL = 300
POLLING_INTERVAL = 5
PERIODIC_EXPR_INTERVAL = 60
NEGOTIATOR_INTERVAL = 5
"""


class Slots:
    def __init__(self, listing: Path, processes: int, awake: bool = False) -> None:
        own = Mounts().folders_of("self")
        self._parents = [Path(own[name], EXECUTE[1:]) for name in ("memory", "cpuacct", "freezer")]
        self._listing, self._processes, self._started = listing, processes, 0
        self._last_command = AWAKE if awake else "wait"
        self.jobs: dict[str, tuple[subprocess.Popen[bytes], str]] = {}

    def _cgroups(self, slot: str) -> list[Path]:
        return [parent / f"condor_{EXECUTE[1:]}_{slot}" for parent in self._parents]

    def start(self, number: int) -> None:
        slot, self._started = f"slot1_{number}@{NODE}", self._started + 1
        self.stop(slot)
        script = "read go;" + "sleep 9999 &" * (self._processes - 1) + self._last_command
        process = subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, start_new_session=True)
        self.jobs[slot] = (process, f"ap#{self._started}.0#1")
        answer = {
            "slots": [[name, job, 0] for name, (_, job) in self.jobs.items()],
            "gpus": {name: GpuAd([f"GPU-{n}"], 1000) for n, name in enumerate(islice(self.jobs, GPUS))},
            "disks": {name: DiskAd(self._started, 1 << 20, 5, 8, 300) for name in self.jobs},
        }
        self._listing.with_suffix(".new").write_text(json.dumps(answer))
        self._listing.with_suffix(".new").replace(self._listing)
        for cgroup in self._cgroups(slot):
            cgroup.mkdir(parents=True)
        for cgroup in reversed(self._cgroups(slot)):
            (cgroup / "cgroup.procs").write_text(str(process.pid))
        process.stdin.close()

    def stop(self, slot: str) -> None:
        if slot in self.jobs:
            process = self.jobs[slot][0]
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            for cgroup in self._cgroups(slot):
                wait_for(lambda cgroup=cgroup: _removed(cgroup), f"{cgroup} to empty")
            del self.jobs[slot]  # last, so that `close` finishes what an interruption cuts short

    def close(self) -> None:
        for slot in list(self.jobs):
            self.stop(slot)
        for parent in self._parents:
            _removed(parent)


def _removed(cgroup: Path) -> bool:
    with suppress(OSError):
        cgroup.rmdir()
    return not cgroup.exists()


@contextmanager
def agent_and_controller(folder: Path, interval_s: float, env: dict[str, str] | None) -> Iterator[tuple[int, Medic]]:
    """With no `env` there is no HTCondor."""
    address = f"127.0.0.1:{free_port()}"
    with Medic(folder, "controller", "--listen", address, env=env) as medic:
        Enrolment(medic.state_dir).enrol(NODE, ensure_key_pair(folder / "agent" / "node.key").public)
        (config := folder / "agent.toml").write_text(
            f'state_dir = "{folder}/agent"\ncontroller = "{address}"\ninterval = {interval_s}\nevent_logs = {{}}\n'
            f'controller_key = "{controller_keys(medic.state_dir).public}"\n'
        )
        alone = [sys.executable, "-c", AGENT, config, STARTD, folder / "slots"]
        with Service([BIN / "htmedic-agent", "--config", config] if env else alone, folder / "agent.log", env) as agent:
            yield agent.process.pid, medic


def wait_until_seen(medic: Medic, count: int) -> None:
    wait_for(lambda: (medic.get("nodes")["nodes"][0]["running"] or 0) >= count, f"{count} runs", timeout_s=900)


def received(medic: Medic, what: str) -> int:
    return int(medic.get("status")["received"].get(what, 0))


def with_gpus_and_disk(medic: Medic) -> tuple[int, int]:
    jobs = medic.get("jobs?state=running&limit=300")["jobs"]
    return sum(job["gpus_busy"] is not None for job in jobs), sum(job["disk_mb"] is not None for job in jobs)


def rss_mib(process: psutil.Process) -> float:
    return process.memory_info().rss / (1 << 20)


def scrape_cpu_s(folder: Path, scrapes: int) -> float:
    (folder / "exporter.yml").write_text('process_names:\n  - name: "{{.Cgroups}}"\n    cmdline: ["sleep 9999"]\n')
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus-process-exporter", "-web.listen-address", address, "-config.path", folder / "exporter.yml"]

    def scrape() -> bool:
        with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            return page.read().count(b"\nnamedprocess_namegroup_num_procs{") >= 128
        return False

    url = f"http://{address}/metrics"
    with Service(command, folder / "exporter.log") as exporter:
        wait_for(scrape, "the exporter")
        before_s = exact_cpu_s(exporter.process.pid)
        assert all(scrape() for _ in range(scrapes))
        return (exact_cpu_s(exporter.process.pid) - before_s) / scrapes


def peers(folder: Path, cleanup: ExitStack, sweeps: int = 18) -> None:
    if not shutil.which("prometheus-process-exporter"):
        sys.exit("this benchmark needs Debian's prometheus-process-exporter")
    for awake in (False, True):
        (part := folder / f"awake-{awake}").mkdir()
        with closing(Slots(part / "slots", 5, awake)) as slots:
            print(f"128 slots of 5 processes, {'each job at work' if awake else 'all asleep'}")
            compare(part, slots, sweeps)


def compare(folder: Path, slots: Slots, sweeps: int) -> None:
    for number in range(128):
        slots.start(number)
    with agent_and_controller(folder, INTERVAL_S, None) as (pid, medic):
        wait_until_seen(medic, 128)
        time.sleep(4 * INTERVAL_S)  # until no run is young
        before_s, samples = exact_cpu_s(pid), received(medic, "samples")
        time.sleep(sweeps * INTERVAL_S)
        agent_s = (exact_cpu_s(pid) - before_s) / sweeps
        assert received(medic, "samples") - samples >= 128 * (sweeps - 1)
    exporter_s, before = scrape_cpu_s(folder, sweeps), os.times()
    for _ in slots.jobs:
        subprocess.run(["ps", "-A", "--forest", "-o", "pid,ppid,rss,time,args"], stdout=subprocess.DEVNULL, check=True)
    ps_s = sum(os.times()[2:4]) - sum(before[2:4])
    print(f"  CPU for each sweep: the agent {agent_s * 1000:.1f} ms")
    for name, peer_s in (("a scrape of process-exporter", exporter_s), ("ps for each slot", ps_s)):
        print(f"  {name}: {peer_s * 1000:,.0f} ms, {peer_s / agent_s:.1f} times as much")


def pool(folder: Path, cleanup: ExitStack, sweeps: int = 18) -> None:
    need_a_pool()
    gpus = cleanup.enter_context(StandInGpus(GPUS, every_s=10))
    for gpu in gpus.ids:
        gpus.report(gpu, 0.5, 1000)
    real = cleanup.enter_context(RealPool(POOL_CONFIG + gpus.config))
    script = real.write("alice", "ten", "#!/bin/sh\nsleep 1\n" + "sleep 9999 &\n" * 9 + "wait\n")
    job = {"executable": script, "request_memory": 32, "request_disk": 1024}
    real.submit(job | {"request_gpus": 1}, count=GPUS)
    first = real.submit(job, count=256 - GPUS)
    wait_for(lambda: len(real.queue(f"JobStatus == {RUNNING}")) == 256, "256 jobs", timeout_s=900)
    pid, medic = cleanup.enter_context(agent_and_controller(folder, INTERVAL_S, real.env()))
    wait_until_seen(medic, 256)
    wait_for(lambda: with_gpus_and_disk(medic) == (GPUS, 256), "every job's GPUs and disk", timeout_s=900)
    began, before_s = time.monotonic(), [exact_cpu_s(process.pid) for process in family(pid)]
    for number in range(sweeps):
        real.on(f"{first.removesuffix('.0')}.{number}", "alice", "condor_rm")
        real.submit(job)
        time.sleep(max(0, began + (number + 1) * INTERVAL_S - time.monotonic()))
    took_s = time.monotonic() - began
    whole, child = ((exact_cpu_s(each.pid) - s) / took_s for each, s in zip(family(pid), before_s, strict=True))
    sampler, helper = map(rss_mib, family(pid))
    print("{} jobs had a figure for GPU use at the end, and {} for disk".format(*with_gpus_and_disk(medic)))
    print(f"256 jobs of 10 processes on a real startd: {whole:.2%} of a core, of which the child takes {child:.2%}")
    print(f"  resident: {sampler:.1f} MiB sampling, {helper:.1f} MiB the child; {shared_out_mib(pid):.1f} MiB PSS")


def soak(folder: Path, cleanup: ExitStack, sweeps: int = 10_000) -> None:
    cleanup.callback((slots := Slots(folder / "slots", 10)).close)
    for number in range(256):
        slots.start(number)
    pid, medic = cleanup.enter_context(agent_and_controller(folder, 0.05, None))
    wait_until_seen(medic, 250)
    process, sizes, done = psutil.Process(pid), {}, 0
    while done < sweeps:
        # Young runs are read in full at every sweep. Replacing each slot in turn would keep most of them young.
        for _ in range(10):
            slots.start(done % 16)
            done += 1
        wait_for(lambda done=done: received(medic, "sweeps") >= done - 40, "the agent's sweeps")
        if done % (sweeps // 5) == 0:
            sizes[done] = f"{rss_mib(process):.1f} MiB and {process.num_fds()} descriptors"
    print("256 slots of 10 processes, resident after", "; ".join(f"{n:,} sweeps: {size}" for n, size in sizes.items()))


def main() -> None:
    parts = {"peers": peers, "pool": pool, "soak": soak}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    if os.geteuid() or "freezer" not in Mounts().folders_of("self"):
        sys.exit("this benchmark needs root and cgroup v1")
    for part in [parts[only]] if only else parts.values():
        with ExitStack() as cleanup:
            part(Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))), cleanup)


if __name__ == "__main__":
    run_tidily(main)

"""The demo's pool in motion: submits, matches, runs, kills and holds."""

import itertools
import random
import threading
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from htmedic.pool.ads import HELD, IDLE, RUNNING
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.queue import ClassAd, Verb
from htmedic.simulator.machine import SimulatedMachine, SimulatedRun, helper_command
from htmedic.simulator.schedd import SimulatedSchedd, slot_ad
from htmedic.simulator.site import SimulatedSite
from htmedic.simulator.workload import SUBMISSIONS
from htmedic_agent.agent import Agent
from htmedic_agent.config import AgentConfig

SCHEDD = "ap.simulated"
NODES = ("node1.simulated", "node2.simulated", "node3.simulated")
SAMPLE_EVERY_S = 0.5
_NODE_MB = 32 * 1024
_STEP_S = 0.2
_SUBMIT_EVERY_S = 8
_MOST_QUEUED = 80
_OWNERS_GIVE_UP_S = 600


@dataclass
class _Running:
    ad: ClassAd
    machine: SimulatedMachine
    run: SimulatedRun
    stopped: float | None = None
    killed: bool = False


class World:
    def __init__(self, root: Path, seed: int = 1) -> None:
        self._log = (root / "EventLog").open("a", buffering=1)
        self.schedd = SimulatedSchedd(SCHEDD, [slot_ad(name, _NODE_MB) for name in NODES], self._log.write)
        self._machines = [SimulatedMachine(root / name, name) for name in NODES]
        SimulatedMachine(root / SCHEDD, SCHEDD)  # the access point, which runs no jobs
        self._random = random.Random(seed)
        self._running: list[_Running] = []
        self._batches = itertools.cycle(SUBMISSIONS)
        self._next_submit = time.time() + _SUBMIT_EVERY_S
        for _ in SUBMISSIONS:
            self._submit()

    def step(self) -> None:
        now = time.time()
        if now >= self._next_submit and len(self.schedd.jobs) < _MOST_QUEUED:
            self._next_submit = now + _SUBMIT_EVERY_S
            self._submit()
            self.schedd.act(
                Verb.REMOVE,
                f"JobStatus == {HELD} && time() - EnteredCurrentStatus > {_OWNERS_GIVE_UP_S}",
                "via condor_rm",
            )
        self._running = [each for each in self._running if self._advance(each, now)]
        busy = [each.ad for each in self._running]
        for ad in list(self.schedd.jobs.values()):
            if ad["JobStatus"] == IDLE and not any(ad is other for other in busy):
                self._match(ad)

    def _submit(self) -> None:
        batch = next(self._batches)
        for ad in self.schedd.submit(batch.ad(), count=batch.jobs):
            ad.update(
                {
                    "SimulatedNeed": self._random.randint(*batch.needs_mb),
                    "SimulatedSeconds": self._random.randint(*batch.seconds),
                }
            )

    def _match(self, ad: ClassAd) -> None:
        memory_mb = -(-ad.eval("RequestMemory") // 128) * 128
        used, machine = min(
            ((sum(run.limit_mb for run in m.runs.values()), m) for m in self._machines), key=lambda pair: pair[0]
        )
        if used + memory_mb <= _NODE_MB:
            run = machine.begin(ad["GlobalJobId"], (ad["Cmd"], "--part", str(ad["ProcId"])), memory_mb)
            self.schedd.start(ad, run.slot, memory_mb)
            self._running.append(_Running(ad, machine, run))

    def _advance(self, job: _Running, now: float) -> bool:
        """False once it is off its node."""
        ad, age_s = job.ad, now - job.run.started
        still_wanted = ad["JobStatus"] == RUNNING
        if job.stopped is None:
            memory_mb = (
                ad["SimulatedNeed"] * min(1, 1.5 * age_s / ad["SimulatedSeconds"]) * self._random.uniform(0.97, 1)
            )
            job.killed = still_wanted and memory_mb > job.run.limit_mb
            interrupted = (
                age_s > 2 and ad["SimulatedFault"] in ("held by its owner", "flaky transfer") and "NumHolds" not in ad
            )
            if job.killed or interrupted or not still_wanted or age_s > ad["SimulatedSeconds"]:
                job.machine.stop(job.run, job.killed, 0.95 * age_s)
                job.stopped = now
            else:
                job.machine.update(job.run, memory_mb, 0.95 * age_s)
        elif now - job.stopped > 1.5 * SAMPLE_EVERY_S:
            job.machine.remove(job.run)
            if still_wanted:
                self._end(ad, job)
            return False
        return True

    def _end(self, ad: ClassAd, job: _Running) -> None:
        fault, slot, first_try = ad["SimulatedFault"], job.run.slot, "NumHolds" not in ad
        if job.killed:
            self.schedd.hold_for_memory(ad)
        elif fault == "held by its owner" and first_try:
            self.schedd.act(Verb.HOLD, these_jobs([(ad["ClusterId"], ad["ProcId"])]), "via condor_hold")
        elif fault == "flaky transfer" and first_try:
            self.schedd.hold(
                ad, 13, 110, f"Transfer input files failure at execution point {slot}: connection timed out"
            )
        elif fault == "no output":
            missing = f"/var/lib/condor/execute/dir_{job.run.pids[0]}/masks.tar: (errno 2) No such file or directory"
            self.schedd.hold(
                ad, 12, 2, f"Transfer output files failure at execution point {slot}: reading from file {missing}"
            )
        else:
            self.schedd.finish(ad, int(fault == "exits 1"))


def simulated_world(connection: "Connection[Any, Any]", root: Path, site: SimulatedSite) -> None:
    world, lock = World(root), threading.Lock()
    site.serve({SCHEDD: world.schedd}, lock)
    while not connection.poll(_STEP_S):
        with lock:
            world.step()


def simulated_agent(connection: "Connection[Any, Any]", config: AgentConfig, machine: Path) -> None:
    """The real agent, reading a simulated machine once that exists."""
    while not (machine / "startd.json").exists() and not connection.poll(0.05):
        pass
    Agent(config, str(machine / "proc"), helper_command(machine)).run()

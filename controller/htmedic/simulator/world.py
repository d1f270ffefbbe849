"""The demo's pool in motion: submits, matches, runs, kills and holds."""

import itertools
import random
import signal
import threading
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from htmedic.pool.ads import IDLE, RUNNING
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.queue import ClassAd, Verb
from htmedic.simulator.machine import SimulatedMachine, SimulatedRun, helper_command
from htmedic.simulator.schedd import SimulatedSchedd, slot_ad
from htmedic.simulator.site import SimulatedSite
from htmedic.simulator.workload import NEVER_STARTS, QUOTA_REASON, SUBMISSIONS, Mishap, Submission
from htmedic_agent.agent import Agent
from htmedic_agent.config import AgentConfig

SCHEDD = "ap.simulated"
NODES = ("node1.simulated", "node2.simulated", "node3.simulated")
SAMPLE_EVERY_S = 0.5
_NODE_MB = 48 * 1024
_STEP_S = 0.2
_SUBMIT_EVERY_S = 8
_MOST_QUEUED = 80
_BROKEN_NODE = NODES[2]
_OUTAGE_S = 30
_EXIT_CODES = {Mishap.EXITS_1: 1, Mishap.NO_COMMAND: 127}
# Owners lose patience after ten minutes, but the demo's hints need the batch that never starts.
_GIVEN_UP = f'time() - QDate > 600 && JobStatus != {RUNNING} && JobBatchName =!= "{NEVER_STARTS}"'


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
        self._batches = itertools.cycle(each for each in SUBMISSIONS if each.name != NEVER_STARTS)
        self._turns = itertools.count()
        self._next_submit = time.time() + _SUBMIT_EVERY_S
        for batch in SUBMISSIONS:
            self._submit(batch)

    def step(self) -> None:
        now = time.time()
        if now >= self._next_submit:
            self._next_submit = now + _SUBMIT_EVERY_S
            if len(self.schedd.jobs) < _MOST_QUEUED:
                self._submit(next(self._batches))
            self.schedd.act(Verb.REMOVE, _GIVEN_UP, "via condor_rm")
        self._running = [each for each in self._running if self._advance(each, now)]
        busy = [each.ad for each in self._running]
        for ad in list(self.schedd.jobs.values()):
            if ad["JobStatus"] == IDLE and not any(ad is other for other in busy):
                self._match(ad)

    def _submit(self, batch: Submission) -> None:
        for ad in self.schedd.submit(batch.ad(), count=batch.jobs):
            ad.update(
                {
                    "SimulatedNeed": self._random.randint(*batch.needs_mb),
                    "SimulatedSeconds": self._random.randint(*batch.seconds),
                }
            )

    def _match(self, ad: ClassAd) -> None:
        memory_mb = -(-ad.eval("RequestMemory") // 128) * 128
        fitting = [
            machine
            for machine, slot in zip(self._machines, self.schedd.slot_ads, strict=True)
            if sum(run.limit_mb for run in machine.runs.values()) + memory_mb <= _NODE_MB and slot.matches(ad)
        ]
        if ad["SimulatedFault"] != Mishap.BROKEN_NODE:  # so that no other fault is taken for that node's
            fitting = [machine for machine in fitting if machine.name != _BROKEN_NODE]
        if fitting and ad["SimulatedFault"] == Mishap.SERVER_DOWN and time.time() < ad["QDate"] + _OUTAGE_S:
            at = f"at execution point slot1_1@{fitting[0].name}"  # a job does not start until its input has arrived
            self.schedd.hold(ad, 13, 110, f"Transfer input files failure {at}: connection timed out")
        elif fitting:
            machine = fitting[next(self._turns) % len(fitting)]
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
            if job.killed or not still_wanted or age_s > self._lasts_s(job):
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

    def _lasts_s(self, job: _Running) -> float:
        ad = job.ad
        match ad["SimulatedFault"]:
            case Mishap.BROKEN_NODE if job.machine.name == _BROKEN_NODE:
                return 0.5
            case Mishap.HELD_BY_ITS_OWNER if "NumHolds" not in ad:
                return 2
        return float(ad["SimulatedSeconds"])

    def _end(self, ad: ClassAd, job: _Running) -> None:
        schedd, at, cut_short = (
            self.schedd,
            f"at execution point {job.run.slot}",
            self._lasts_s(job) < ad["SimulatedSeconds"],
        )
        match ad["SimulatedFault"]:
            case _ if job.killed:
                schedd.hold_for_memory(ad)
            case Mishap.HELD_BY_ITS_OWNER if cut_short:
                schedd.act(Verb.HOLD, these_jobs([(ad["ClusterId"], ad["ProcId"])]), "via condor_hold")
            case Mishap.BROKEN_NODE if cut_short:
                schedd.requeue(ad, 127)
            case Mishap.NO_OUTPUT:
                missing = (
                    f"/var/lib/condor/execute/dir_{job.run.pids[0]}/masks.tar: (errno 2) No such file or directory"
                )
                schedd.hold(ad, 12, 2, f"Transfer output files failure {at}: reading from file {missing}")
            case Mishap.OVER_QUOTA if "NumHolds" not in ad:
                schedd.hold(ad, 26, 0, QUOTA_REASON)
            case Mishap.NEVER_ENDS:
                schedd.requeue(ad, 1)
            case Mishap.CRASHES:
                schedd.crash(ad, signal.SIGSEGV.value)
            case fault:
                schedd.finish(ad, _EXIT_CODES.get(fault, 0))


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

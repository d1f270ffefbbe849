"""A virtual pool whose nodes match, run and sample the jobs.

The nodes model the counters that Linux and HTCondor were seen to give: see `_Stay`.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from htmedic.control.clock import read_clock
from htmedic.policy.facts import NodeHeard
from htmedic.pool.ads import HELD, IDLE, RUNNING, SUSPENDED
from htmedic.schedd.steering import avoided_nodes
from htmedic.simulator.schedd import slot_ad
from htmedic_protocol.messages import NodeStatus, RunInfo, Sweep
from htmedic_protocol.metrics import Sample, SampleFlag
from tests.support.virtual_pool import HOUR, VirtualPool, local_id

STEP_S = 10
NEVER = (0, 0)


@dataclass
class Program:
    """How a job behaves. Its use of each resource is a number, or a function of the attempt's age; spans are ages."""

    seconds: float = 600
    memory_mb: float | Callable[[float], float] = 500
    cores: float | Callable[[float], float] = 0.95
    gpus_busy: float | Callable[[float], float | None] | None = None  # None: the startd's monitor says nothing
    io_kib_s: float = 0
    fills_cache: bool = False
    exit_code: int = 0
    suspended: tuple[float, float] = NEVER
    transferring: tuple[float, float] = NEVER
    label: str = ""
    inner_limit_mb: int | None = None  # one that it sets itself


@dataclass(eq=False)
class Machine:
    name: str
    slots: int
    v2: bool = True
    reports: bool = True
    fails_jobs: str | None = None  # "exit", "hold" or "transfer"
    stays: list["_Stay"] = field(default_factory=list)


@dataclass(eq=False)
class _Stay:
    """One attempt, and the truth about how it ended."""

    ad: object
    program: Program
    machine: Machine
    slot: str
    key: int
    started: float
    limit_mb: int
    announced: bool = False
    demand_mb: float = 0
    peak_mb: float = 0
    cpu_s: float = 0
    hits: int = 0
    doomed: bool = False
    ending: str | None = None

    def sample(self, now, killed=False):
        gone, age_s = self.ending is not None, now - self.started
        cache_mb = self.limit_mb - self.demand_mb if self.program.fills_cache else 0
        busy = _at(self.program.gpus_busy, age_s)
        gpus = {"gpus": self.ad["RequestGPUs"]} if "RequestGPUs" in self.ad else {}
        if gpus and busy is not None:
            gpus |= {"gpus_busy_milli": round(busy * 1000), "gpu_span_ms": STEP_S * 1000, "gpu_age_ms": 0}
        flags = SampleFlag.FROZEN if _within(self.program.suspended, age_s) else 0
        return Sample(
            self.key, int(now * 1000), SampleFlag.INNER_LIMIT if self.ending == "inner" else flags,
            int(self.cpu_s * 1000), 0, 0 if gone else int(self.demand_mb * 1024), int(cache_mb * 1024),
            int(self.peak_mb * 1024), self.limit_mb * 1024, 0, int(killed), self.hits,
            int(self.program.io_kib_s * age_s), 0, processes=0 if gone else 1,
            limit_ooms=int(self.ending == "outgrew") if self.machine.v2 else None, **gpus,
        )  # fmt: skip


def _within(span, age_s):
    return span[0] <= age_s < span[1]


def _at(value, age_s):
    return value(age_s) if callable(value) else value


class BusyPool(VirtualPool):
    def __init__(self, policy="", act=True, nodes=4, slots=4, node_mb=64 * 1024, state_dir=None):
        self.machines = [Machine(f"node{number}.example", slots, v2=number % 2 == 0) for number in range(nodes)]
        slot_ads = [slot_ad(machine.name, node_mb) for machine in self.machines]
        super().__init__(policy, act, slot_ads, state_dir, poll_interval=2, reconcile_interval=HOUR)
        self.stays = []  # all that have ended
        self._programs, self._waiting, self._keys = [], {}, itertools.count(1)

    def __enter__(self):
        super().__enter__().controller.work()
        return self

    def restart(self, policy=None):
        super().restart(policy)
        self.controller.work()

    def submit(self, programs, request_mb=1024, **attributes):
        """One cluster. Returns its ads, or the ad of a lone program."""
        several = programs if isinstance(programs, list) else [programs]
        ads = self.schedd.submit({"RequestMemory": request_mb, "Owner": "alice"} | attributes, count=len(several))
        for ad, program in zip(ads, several, strict=True):
            ad["Program"] = len(self._programs)  # which a clone inherits
            self._programs.append(program)
        return ads if several is programs else ads[0]

    def run(self, seconds):
        for _ in range(round(seconds / STEP_S)):
            self.clock.now += STEP_S
            for machine in self.machines:
                self._sweep(machine)
            events = self._new_events()
            self._match()
            self.controller.work({self.schedd.name: events + self._new_events()})
            while events := self._new_events():
                self.controller.work({self.schedd.name: events})

    def run_until(self, condition, at_most_s=24 * HOUR):
        deadline = self.clock.now + at_most_s
        while not condition():
            assert self.clock.now < deadline, "it never came to that"
            self.run(STEP_S)

    def drain(self):
        """Until nothing is left to run, and the last endings have been reviewed."""
        while True:
            self.run_until(lambda: not self._waiting and not any(machine.stays for machine in self.machines))
            self.run(3 * STEP_S)
            if all(ad["JobStatus"] == HELD and not self._is_waited_on(ad) for ad in self.schedd.jobs.values()):
                return

    def _is_waited_on(self, ad):
        last = "SELECT outcome FROM journal WHERE cluster = ? AND proc = ? ORDER BY id DESC"
        return self.controller.db.execute(last, local_id(ad)).fetchone() == ("waiting",)

    def run_short_of_memory(self, ad):
        """Its node's kernel kills this job at the next step."""
        self.stay_of(ad).doomed = True

    def stay_of(self, ad):
        return next((stay for machine in self.machines for stay in machine.stays if stay.ad is ad), None)

    @property
    def kills(self):
        return sum(stay.ending == "outgrew" for stay in self.stays)

    def verdicts(self, ad):
        return [attempt.verdict for attempt in self.job(ad).attempts]

    def _new_events(self):
        events = self.schedd.new_events()
        for event in events:
            key = event.cluster, event.proc
            if (ad := self.schedd.jobs.get(key)) is not None and ad["JobStatus"] == IDLE:
                self._waiting[key] = ad
            else:
                self._waiting.pop(key, None)
        return events

    def _match(self):
        """Oldest first, each on the node with the most free slots."""
        free = [machine for machine in self.machines if len(machine.stays) < machine.slots]
        for key in sorted(self._waiting) if free else ():
            ad = self._waiting[key]
            avoided = {node for node, until in avoided_nodes(ad) if self.clock.now < until}
            choices = [machine for machine in free if machine.name not in avoided]
            if choices and not ("LastRemoteHost" in ad and self.stay_of(ad)):
                machine = max(choices, key=lambda each: each.slots - len(each.stays))
                self._start(self._waiting.pop(key), machine)
                if len(machine.stays) == machine.slots:
                    free.remove(machine)
            if not free:
                break

    def _start(self, ad, machine):
        taken = {stay.slot for stay in machine.stays}
        slot = next(name for number in itertools.count(1) if (name := f"slot1_{number}@{machine.name}") not in taken)
        limit_mb = -(-ad.eval("RequestMemory") // 128) * 128
        self.schedd.start(ad, slot, limit_mb)
        program = self._programs[ad["Program"]]
        machine.stays.append(_Stay(ad, program, machine, slot, next(self._keys), self.clock.now, limit_mb))

    def _sweep(self, machine):
        now, samples, runs = self.clock.now, [], []
        for stay in list(machine.stays):
            stay.ending = self._advance(stay, now - stay.started)
            samples.append(stay.sample(now, killed=stay.ending in ("outgrew", "victim", "inner")))
            if stay.ending or not stay.announced:
                stay.announced, ended_ms = machine.reports, stay.ending and int(now * 1000)
                source = "cgroup v2" if machine.v2 else "cgroup v1"
                runs.append(
                    RunInfo(stay.key, stay.slot, source, int(stay.started * 1000), ended_ms, stay.ad["GlobalJobId"])
                )
            if stay.ending:
                machine.stays.remove(stay)
                self.stays.append(stay)
                self._end(stay)
        if machine.reports:
            status = NodeStatus(int(now * 1000), "simulated", STEP_S * 1000, "v2" if machine.v2 else "v1")
            self.controller.engine.take(
                NodeHeard(machine.name, now, now, sweep=Sweep(samples, runs, (), status)), read_clock()
            )

    def _advance(self, stay, age_s):
        """How it ends, if it does now."""
        ad, program = stay.ad, stay.program
        status = ad["JobStatus"]
        if status not in (RUNNING, SUSPENDED):
            return "stopped"
        if stay.machine.fails_jobs and age_s <= STEP_S:
            return "black hole"
        if _within(program.suspended, age_s) != (status == SUSPENDED):
            self.schedd.suspend(ad, status != SUSPENDED)
        if program.transferring is not NEVER:
            ad["TransferringOutput"] = _within(program.transferring, age_s)
        if not _within(program.suspended, age_s) and not _within(program.transferring, age_s):
            stay.cpu_s += _at(program.cores, age_s) * STEP_S
        wanted_mb = _at(program.memory_mb, age_s)
        if program.inner_limit_mb and wanted_mb > program.inner_limit_mb:
            return "inner"
        stay.demand_mb = min(wanted_mb, stay.limit_mb)
        full = program.fills_cache or wanted_mb > stay.limit_mb
        stay.peak_mb = stay.limit_mb if full else max(stay.peak_mb, wanted_mb)
        stay.hits += full
        if wanted_mb > stay.limit_mb:
            return "outgrew"
        return "victim" if stay.doomed else "exited" if age_s >= program.seconds else None

    def _end(self, stay):
        ad, ending, how = stay.ad, stay.ending, stay.machine.fails_jobs
        if ending in ("outgrew", "inner") or (ending == "victim" and (stay.machine.v2 or stay.hits)):
            self.schedd.hold_for_memory(ad)
        elif ending == "victim":
            self.schedd.evict(ad, "Worker node is out of memory")
        elif ending == "black hole" and how == "hold":
            self.schedd.hold(ad, 6, 2, f"Error from {stay.slot}: Failed to execute '{ad['Cmd']}'")
        elif ending == "black hole" and how == "transfer":
            self.schedd.hold(ad, 13, 110, f"Transfer input files failure at {stay.slot}: connection timed out")
        elif ending != "stopped":
            code = 127 if ending == "black hole" else stay.program.exit_code
            ad["NumJobCompletions"] = ad.get("NumJobCompletions", 0) + 1
            if code and ad["NumJobCompletions"] <= ad.get("JobMaxRetries", 0):
                self.schedd.evict(ad, exit_code=code)
            else:
                self.schedd.finish(ad, code)

"""A simulated schedd with tens of thousands of running jobs. Only those that are changing are kept as ClassAds."""

import re
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import classad2

from benchmarks.fleet.sweeps import LIMIT_MB
from htmedic.pool.ads import HELD, IDLE, RUNNING
from htmedic.pool.jobs import LocalId
from htmedic.schedd.queue import ClassAd, Verb
from htmedic.simulator.schedd import USER_DOMAIN, SimulatedSchedd, slot_ad

_NAMED = re.compile(r"ClusterId == (\d+) && \(ProcId [=>]= (\d+)(?: && ProcId <= (\d+))?")
_KEYED = re.compile(r'[",](\d+)\.(\d+)()')
_LONG_IDLE = classad2.ClassAd({"JobStatus": IDLE, "JobUniverse": 5, "EnteredCurrentStatus": 0})
_SETTLED_S = 15
_CLUSTER_SIZE = 100


class _Text(str):
    """Travels as the ClassAd that it spells."""

    __repr__ = str.__str__


@cache
def _slot_ads(nodes: int) -> list[_Text]:
    """No two have the same disk, as in a real pool."""
    ads = (slot_ad(f"n{n}.example", (256 << 10) * (1 + n % 3), 64, TotalSlotDisk=(500 << 20) + n) for n in range(nodes))
    return [_Text(repr(ad)) for ad in ads]


class BigSchedd(SimulatedSchedd):
    def __init__(self, name: str, nodes_in_pool: int) -> None:
        self.events: list[str] = []
        super().__init__(name, [], self.events.append)
        self._nodes_in_pool = nodes_in_pool
        self.settled: dict[LocalId, str] = {}
        self._idle: list[LocalId] = []
        self.held_at: dict[LocalId, float] = {}
        self.repair_delays_s: list[float] = []
        self.released: list[LocalId] = []

    def description(self, cluster: int) -> str:
        return (
            f'Owner = "{self.name[:4]}user{cluster % 10}"; User = "{self.name[:4]}user{cluster % 10}@{USER_DOMAIN}";'
            f' JobBatchName = "reco-{cluster % 50}"; Cmd = "/home/x/reco.sh";'
            f" RequestMemory = {LIMIT_MB}; RequestDisk = 4000000; RequestCpus = 1; JobUniverse = 5;"
            " LeaveJobInQueue = false; Requirements = TARGET.Memory >= RequestMemory"
        )

    def add_running(self, slot: str, started: int) -> tuple[LocalId, str]:
        cluster, proc = divmod(len(self.settled) + _CLUSTER_SIZE, _CLUSTER_SIZE)
        self._last_cluster = cluster
        self.settled[cluster, proc] = (
            f"[ClusterId = {cluster}; ProcId = {proc}; QDate = {started}; JobStatus = {RUNNING}; MemoryUsage = 1000;"
            f' EnteredCurrentStatus = {started}; JobCurrentStartDate = {started}; RemoteHost = "{slot}";'
            f" MemoryProvisioned = {LIMIT_MB}; {self.description(cluster)}]"
        )
        return (cluster, proc), f"{self.name}#{cluster}.{proc}#{started}"

    def add_idle(self, count: int, submitted: int) -> None:
        for _ in range(count):
            cluster, proc = divmod(len(self.settled) + _CLUSTER_SIZE, _CLUSTER_SIZE)
            self._last_cluster = cluster
            self._idle.append((cluster, proc))
            self.settled[cluster, proc] = (
                f"[ClusterId = {cluster}; ProcId = {proc}; QDate = {submitted}; JobStatus = {IDLE};"
                f" EnteredCurrentStatus = {submitted}; {self.description(cluster)}]"
            )

    def submit_one(self) -> ClassAd:
        return self.submit(classad2.ClassAd(f"[{self.description(self._last_cluster + 1)}]"))[0]

    def stir(self, local_id: LocalId) -> ClassAd:
        if local_id in self.settled:
            self.jobs[local_id] = classad2.ClassAd(self.settled.pop(local_id))
        return self.jobs.get(local_id)

    def settle(self) -> None:
        for local_id, ad in list(self.jobs.items()):
            if ad["JobStatus"] == RUNNING and ad["EnteredCurrentStatus"] < time.time() - _SETTLED_S:
                self.settled[local_id] = repr(self.jobs.pop(local_id))
        del self.former[:-200]

    def note_usage(self, local_id: LocalId, usage_mb: int) -> None:
        text = f"Image size of job updated: {usage_mb << 10}\n\t{usage_mb}  -  MemoryUsage of job (MB)"
        self._event(6, {"ClusterId": local_id[0], "ProcId": local_id[1]}, text)

    def query(self, constraint: str, projection: Sequence[str] = ()) -> list[Any]:
        named = _NAMED.findall(constraint) + _KEYED.findall(constraint)
        for cluster, first, last in named:
            for proc in range(int(first), int(last or first) + 1):
                self.stir((int(cluster), proc))
        ads = super().query(constraint)  # whole, as cutting them down costs the load more than it saves a worker
        if constraint == "true":
            settled = list(self.settled.values())
        elif not named and classad2.ExprTree(constraint).eval(_LONG_IDLE) is True:
            settled = [self.settled[each] for each in self._idle if each in self.settled]
        else:
            return ads
        head = f"[ServerTime = {int(time.time())};"
        return [*ads, *(_Text(head + text[1:]) for text in settled)]

    def slots(self, constraint: str, projection: Sequence[str]) -> list[Any]:
        return _slot_ads(self._nodes_in_pool)

    def act(self, verb: Verb, constraint: str, reason: str, subcode: int | None = None) -> int:
        count = super().act(verb, constraint, reason, subcode)
        for local_id in [each for each in self.held_at if self.jobs[each]["JobStatus"] != HELD]:
            self.repair_delays_s.append(time.time() - self.held_at.pop(local_id))
            self.released.append(local_id)
        return count

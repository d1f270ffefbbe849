"""Nodes, and the runs that their agents report."""

from collections import deque
from dataclasses import dataclass, field

from htmedic_protocol.messages import NodeStatus, Sample

MAX_RUNS_PER_NODE = 8192
_SKEW_WORTH_CORRECTING_S = 2.0
_APPROXIMATE = 2  # SampleFlag.APPROXIMATE, without the enum's cost in the hot path


@dataclass(slots=True, eq=False)
class Run:
    """A running summary of one run's samples. It is evidence about a job only once an attempt names it."""

    node: str
    key: int
    started: float
    first_received: float  # with `last_received`, says which files of the history hold its samples
    last_received: float
    slot: str | None = None
    source: str | None = None
    claimed_job: str | None = None
    ended: float | None = None
    sampled: float | None = None
    approximate: bool = False
    demand_kib: int | None = None
    max_demand_kib: int | None = None
    peak_kib: int | None = None
    limit_kib: int | None = None
    max_escaped_kib: int | None = None
    cpu_ms: int | None = None
    cores: float | None = None  # in use between the last two samples
    oom_kills: int | None = None
    limit_hits: int | None = None
    saved: float = 0.0

    def take(self, sample: Sample, time: float) -> None:
        if self.sampled is not None and time < self.sampled:
            return
        if (demand_kib := sample.demand_kib) is not None:
            self.demand_kib = demand_kib
            if self.max_demand_kib is None or demand_kib > self.max_demand_kib:
                self.max_demand_kib = demand_kib
        if sample.cpu_user_ms is not None:
            cpu_ms = sample.cpu_user_ms + (sample.cpu_system_ms or 0)
            if self.cpu_ms is not None and self.sampled is not None and time - self.sampled >= 0.2:
                self.cores = max(0, cpu_ms - self.cpu_ms) / (time - self.sampled) / 1000
            self.cpu_ms = cpu_ms
        if sample.oom_kills is not None:
            self.oom_kills, self.limit_hits = sample.oom_kills, sample.limit_hits
        if sample.escaped_kib:
            self.max_escaped_kib = max(self.max_escaped_kib or 0, sample.escaped_kib)
        if sample.flags & _APPROXIMATE:
            self.approximate = True
        self.peak_kib = sample.peak_kib or self.peak_kib
        self.limit_kib = sample.limit_kib or self.limit_kib
        self.sampled = time


@dataclass(slots=True, eq=False)
class Node:
    name: str
    seen: float = 0.0
    status: NodeStatus | None = None
    missing_batches: int = 0
    last_gap: float | None = None
    clock_offset_s: float = 0.0  # added to the node's times to give the controller's
    running: int = 0
    saved: float = 0.0
    runs: dict[int, Run] = field(default_factory=dict)
    _delays_s: deque[float] = field(default_factory=lambda: deque(maxlen=8))

    def heard(self, sent: float, now: float) -> None:
        """The shortest recent delay is the best measure of the clock's error; the others include time in queues."""
        self.seen = now
        self._delays_s.append(now - sent)
        offset_s = min(self._delays_s)
        if abs(offset_s - self.clock_offset_s) > _SKEW_WORTH_CORRECTING_S:
            self.clock_offset_s = offset_s if abs(offset_s) > _SKEW_WORTH_CORRECTING_S else 0.0

    def is_reporting(self, now: float) -> bool:
        return now - self.seen <= silence_allowed_s(self.status.interval_ms / 1000 if self.status else 10)


def silence_allowed_s(interval_s: float) -> float:
    return 3 * interval_s + 5

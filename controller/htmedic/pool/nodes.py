"""Nodes, and the runs that their agents report."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from htmedic.pool.curve import extended, mean_cores
from htmedic.pool.sharing import shared
from htmedic.pool.slot_use import SlotUse
from htmedic_protocol.messages import NodeStatus
from htmedic_protocol.metrics import Sample

MAX_RUNS_PER_NODE = 8192
_SKEW_WORTH_CORRECTING_S = 2.0
_FROZEN, _APPROXIMATE, _INNER_LIMIT = 1, 2, 4  # SampleFlag's, without the enum's cost in the hot path
_LOOK_AT_LEAST_EVERY_S = 60.0
_IDLE_CPU_MS_A_SECOND = 0.5  # a wedged program's timers use less than this
_SKEW_BELIEVED_AT_ONCE_S = 60.0
_DELAYS_KEPT = 32  # more than the batches that an agent can have waiting in the queue of a stalled controller
_LONGEST_INTERVAL_S = 3600
_STARTING_S = 5  # a cgroup is a moment older than the news that its job runs


class Latest(NamedTuple):
    """What nearly every sample reads or changes."""

    sampled: float | None = None
    demand_kib: int | None = None
    max_demand_kib: int | None = None
    max_cache_kib: int | None = None
    peak_kib: int | None = None
    io_kib: int | None = None
    cpu_ms: int | None = None
    cores: float | None = None  # in use between the last two samples
    next_look: float = 0.0


# A run keeps those in one bytes object. Nine numbers would be scattered over gigabytes of heap, each a miss of the cache.
pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
_UNSAMPLED, _NO_SLOT_USE = pack(Latest()), pack(SlotUse())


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
    approximate: bool = False
    limit_kib: int | None = None
    max_escaped_kib: int | None = None
    oom_kills: int | None = None
    limit_hits: int | None = None
    saved: float = 0.0
    ancestor_hits: int | None = None
    # Brought up to date by `_look`, which most samples of a long run skip.
    curve: bytes = b""
    looked: float | None = None
    looked_cpu_ms: int | None = None
    looked_io_kib: int | None = None
    progressed: float | None = None  # the last look that found CPU time or I/O, or could not tell
    longest_quiet_s: float = 0.0
    # From the sample that shows the first kill or, with no kill, that the processes have gone.
    closed: float | None = None
    demand_before_kib: int | None = None
    hit_own_limit: bool | None = None  # since the sample before
    crowded: bool = False  # a limit above it was hit then, and the others left it less than its own limit
    limit_ooms: int | None = None
    # These are not columns of the store.
    packed: bytes = _UNSAMPLED
    packed_use: bytes = _NO_SLOT_USE
    young: bool = True  # until the pool has seen otherwise
    inner_limit: bool = False  # only a limit that the job set itself has run out; each sample says so again

    @property
    def latest(self) -> Latest:
        return Latest._make(_unpack(self.packed))

    @property
    def slot_use(self) -> SlotUse:
        return SlotUse._make(_unpack(self.packed_use))

    def take(self, sample: Sample, time: float) -> None:
        """The controller's hottest path."""
        sampled, demand, max_demand, max_cache, peak, io, cpu, cores, next_look = _unpack(self.packed)
        if sampled is not None and time < sampled:
            return
        processes, oom_kills, demand_kib, cache_kib = (
            sample.processes,
            sample.oom_kills,
            sample.demand_kib,
            sample.cache_kib,
        )
        ending = oom_kills or processes == 0
        # The figure for disk changes every few minutes, so the looks see each one.
        if sample.gpus or ((time >= next_look or ending) and sample.disk_kib is not None):
            self.packed_use = pack(self.slot_use.after(sample, time))
        if time >= next_look and (processes or not ending):  # it may have outlived a killed child
            next_look = self._look(sample, time)
        if ending:
            self._close(sample, time, demand)
        self.ancestor_hits = sample.ancestor_limit_hits
        if cache_kib is not None and cache_kib > (max_cache or -1):
            max_cache = cache_kib
        if (read_kib := sample.read_kib) is not None:
            io = read_kib + (sample.written_kib or 0)
        if demand_kib is not None:
            demand = demand_kib
            if demand > (max_demand or -1):
                max_demand = demand
        if (user_ms := sample.cpu_user_ms) is not None:
            before, cpu = cpu, user_ms + (sample.cpu_system_ms or 0)
            if before is not None and sampled is not None and time - sampled >= 0.2:
                cores = (cpu - before) / (time - sampled) / 1000 if cpu > before else 0.0
        if oom_kills is not None:
            self.oom_kills, self.limit_hits = oom_kills, sample.limit_hits
        if escaped_kib := sample.escaped_kib:
            self.max_escaped_kib = max(self.max_escaped_kib or 0, escaped_kib)
        if sample.flags & _APPROXIMATE:
            self.approximate = True
        if (limit_kib := sample.limit_kib) and limit_kib != self.limit_kib:
            self.limit_kib = shared(limit_kib)
        self.packed = pack((time, demand, max_demand, max_cache, sample.peak_kib or peak, io, cpu, cores, next_look))

    def quiet_s(self) -> float:
        """For how long, up to its last sample, it has used no CPU and done no I/O."""
        last = self.latest
        if self.progressed is None or last.sampled is None or self._has_moved(last.cpu_ms, last.io_kib, last.sampled):
            return 0.0
        return last.sampled - self.progressed

    def mean_cores(self, over_s: float, running_since: float) -> float | None:
        """Over at least that long. A long run's points are hours apart, and a mean must not reach into a suspension."""
        last = self.latest
        if last.sampled is None or last.cpu_ms is None:
            return None
        longest_s = last.sampled - running_since + _STARTING_S
        return mean_cores(self.curve, last.sampled - self.started, last.cpu_ms / 1000, over_s, longest_s)

    def _has_moved(self, cpu_ms: int | None, io_kib: int | None, time: float) -> bool:
        if cpu_ms is None or self.looked_cpu_ms is None or self.looked is None or io_kib != self.looked_io_kib:
            return True
        # Where I/O is not measured, any CPU time may have been spent on it.
        return abs(cpu_ms - self.looked_cpu_ms) > (
            0 if io_kib is None else _IDLE_CPU_MS_A_SECOND * (time - self.looked)
        )

    def _look(self, sample: Sample, time: float) -> float:
        """Returns the time of the next."""
        age_s = time - self.started
        if not self.oom_kills:
            self.closed = None  # it was only empty for a moment, as it is before its first process
        cpu_ms, io_kib = sample.cpu_ms, sample.io_kib
        if self.progressed is None or sample.flags & _FROZEN or self._has_moved(cpu_ms, io_kib, time):
            self.progressed = time
        self.longest_quiet_s = max(self.longest_quiet_s, time - self.progressed)
        self.looked, self.looked_cpu_ms, self.looked_io_kib = time, cpu_ms, io_kib
        self.curve = extended(self.curve, age_s, (sample.demand_kib or 0) / 1024, (cpu_ms or 0) / 1000)
        if age_s < 16 * _LOOK_AT_LEAST_EVERY_S:
            return time + age_s / 16
        # On the minutes of its own life, or runs that were all looked at after a restart would stay in step.
        return time + _LOOK_AT_LEAST_EVERY_S - age_s % _LOOK_AT_LEAST_EVERY_S

    def _close(self, sample: Sample, time: float, demand_before_kib: int | None) -> None:
        if sample.limit_ooms is not None:
            self.limit_ooms = sample.limit_ooms
        if sample.oom_kills is None:  # the cgroup went while it was being read, so the counters are still the old ones
            return
        self.inner_limit = bool(sample.flags & _INNER_LIMIT)
        if self.oom_kills or (self.closed is not None and not sample.oom_kills):
            return
        self.closed, self.demand_before_kib = time, demand_before_kib
        self.hit_own_limit = None if sample.limit_hits is None else sample.limit_hits > (self.limit_hits or 0)
        if self.ancestor_hits is not None and (sample.ancestor_limit_hits or 0) > self.ancestor_hits:
            others_kib = (sample.ancestor_demand_kib or 0) - (sample.demand_kib or 0)
            self.crowded = others_kib + (sample.limit_kib or 0) > (sample.ancestor_limit_kib or 1 << 62)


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
    usage_saved: float = 0.0  # that of its runs
    runs: dict[int, Run] = field(default_factory=dict)
    _clock: int | None = None
    _delays_s: deque[float] = field(default_factory=lambda: deque(maxlen=_DELAYS_KEPT))

    def heard(self, sent: float, now: float, clock: int = 0) -> None:
        """The shortest recent delay is the best measure of the clock's error; the others include time in queues."""
        self.seen = now
        if clock != self._clock:
            self._clock = clock
            self._delays_s.clear()
            if now - sent - self.clock_offset_s < _SKEW_BELIEVED_AT_ONCE_S:
                self._delays_s.append(self.clock_offset_s)  # a lone delay is more likely a queue than a new error
        self._delays_s.append(now - sent)
        if not self.clock_offset_s and abs(now - sent) <= _SKEW_WORTH_CORRECTING_S:
            return  # nothing to correct, as on nearly every node
        offset_s = min(self._delays_s)
        if abs(offset_s - self.clock_offset_s) > _SKEW_WORTH_CORRECTING_S:
            self.clock_offset_s = offset_s if abs(offset_s) > _SKEW_WORTH_CORRECTING_S else 0.0

    @property
    def patience_s(self) -> float:
        return silence_allowed_s(self.status.interval_ms / 1000 if self.status else 10)

    def is_reporting(self, now: float) -> bool:
        return now - self.seen <= self.patience_s


def silence_allowed_s(interval_s: float) -> float:
    return 3 * min(interval_s, _LONGEST_INTERVAL_S) + 5

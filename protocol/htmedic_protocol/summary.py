"""A run's summary, and the fold that makes it from the run's samples.

An agent runs the fold and sends the summary. For an agent that sends only samples, the controller runs it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import msgpack

from htmedic_protocol.curve import extended
from htmedic_protocol.metrics import Sample
from htmedic_protocol.slot_use import SlotUse

SUMMARY_AT_LEAST_EVERY_S = 60.0
STEADY_LASTS = 4  # times as long
_STEADY_FROM_S, _STEADY_CORES = 960, 0.25
_FROZEN, _APPROXIMATE, _INNER_LIMIT = 1, 2, 4  # SampleFlag's, without the enum's cost in the hot path
_LOOK_AT_LEAST_EVERY_S = 60.0
_IDLE_CPU_MS_A_SECOND = 0.5  # a wedged program's timers use less than this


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
    known_kib: int | None = None
    bound_kib: int | None = None


# A run keeps those in one bytes object. So many numbers would be scattered over the heap, each a miss of the cache.
pack, unpack = msgpack.Packer().pack, msgpack.unpackb
_UNSAMPLED, NO_SLOT_USE = pack(Latest()), pack(SlotUse())


class Summary(NamedTuple):
    """A `Fold` on the wire. Times are the node's, in seconds."""

    run: int
    started: float
    folded_since: float  # it is another after the agent has restarted, and the summary then lacks what came before
    latest: Latest
    slot_use: SlotUse | None
    approximate: bool
    limit_kib: int | None
    max_escaped_kib: int | None
    oom_kills: int | None
    limit_hits: int | None
    curve: bytes
    looked: float | None
    looked_cpu_ms: int | None
    looked_io_kib: int | None
    progressed: float | None
    longest_quiet_s: float
    closed: float | None
    demand_before_kib: int | None
    hit_own_limit: bool | None
    crowded: bool
    limit_ooms: int | None
    inner_limit: bool
    interrupted: bool
    saw_end: bool


FOLDED = Summary._fields[5:]  # a Fold has these under the same names


@dataclass(slots=True, eq=False, kw_only=True)
class Fold:
    approximate: bool = False
    limit_kib: int | None = None
    max_escaped_kib: int | None = None
    oom_kills: int | None = None
    limit_hits: int | None = None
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
    inner_limit: bool = False  # only a limit that the job set itself has run out; each sample says so again
    interrupted: bool = False  # for a part of the run, nobody was watching
    saw_end: bool = False  # its peak covers the time up to the job's exit
    packed: bytes = _UNSAMPLED
    packed_use: bytes = NO_SLOT_USE

    @property
    def latest(self) -> Latest:
        return Latest(*unpack(self.packed))

    @property
    def slot_use(self) -> SlotUse:
        return SlotUse(*unpack(self.packed_use))

    def fold(self, sample: Sample, time: float, started: float, longest_wait_s: float = math.inf) -> None:
        """The hottest path of a controller with older agents. A longer wait for a sample is a gap."""
        sampled, demand, max_demand, max_cache, peak, io, cpu, cores, next_look, known, bound = unpack(self.packed)
        if sampled is not None and time < sampled:
            return
        flags, processes, oom_kills = sample.flags, sample.processes, sample.oom_kills
        if time - (started if sampled is None else sampled) > longest_wait_s:
            self.interrupted = True
        ending = oom_kills or processes == 0
        # The figure for disk changes every few minutes, so the looks see each one.
        if sample.gpus or ((time >= next_look or ending) and sample.disk_kib is not None):
            self.packed_use = pack(self.slot_use.after(sample, time))
        if time >= next_look and (processes or not ending):  # it may have outlived a killed child
            next_look = self._look(sample, time, time - started)
        if ending:
            self._close(sample, time, demand)
        self.ancestor_hits = sample.ancestor_limit_hits
        if (cache_kib := sample.cache_kib) is not None and cache_kib > (max_cache or -1):
            max_cache = cache_kib
        if (read_kib := sample.read_kib) is not None:
            io = read_kib + (sample.written_kib or 0)
        if (user_ms := sample.cpu_user_ms) is not None:
            before, cpu = cpu, user_ms + (sample.cpu_system_ms or 0)
            if before is not None and sampled is not None and time - sampled >= 0.2:
                cores = (cpu - before) / (time - sampled) / 1000 if cpu > before else 0.0
        if oom_kills is not None:
            self.oom_kills, self.limit_hits = oom_kills, sample.limit_hits
        if escaped_kib := sample.escaped_kib:
            self.max_escaped_kib = max(self.max_escaped_kib or 0, escaped_kib)
        if flags & _APPROXIMATE:
            self.approximate = True
        if (limit_kib := sample.limit_kib) and limit_kib != self.limit_kib:
            self.limit_kib = limit_kib
        if sample.peak_kib or peak is None:  # a shell that only waits can have a peak of 0
            peak = sample.peak_kib
        if (demand_kib := sample.demand_kib) is not None:
            demand = demand_kib
            if demand > (max_demand or -1):
                max_demand = demand
        if sample.known_kib is not None:
            known, bound, self.saw_end = sample.known_kib, sample.bound_kib, processes == 0
        elif demand_kib is not None:  # an older agent's, or one with no cgroup
            known, self.saw_end = max(known or 0, demand_kib + (escaped_kib or 0)), processes == 0
            bound = peak and max(bound or 0, known, peak + (sample.swap_kib or 0) + (self.max_escaped_kib or 0))
        if oom_kills and (self.limit_ooms or (self.limit_ooms is None and self.hit_own_limit and not self.crowded)):
            known = max(known or 0, min(peak or 0, self.limit_kib or 0))  # no cache was left to give up
        self.packed = pack((time, demand, max_demand, max_cache, peak, io, cpu, cores, next_look, known, bound))

    def quiet_s(self) -> float:
        """For how long, up to its last sample, it has used no CPU and done no I/O."""
        last = self.latest
        if self.progressed is None or last.sampled is None or self._has_moved(last.cpu_ms, last.io_kib, last.sampled):
            return 0.0
        return last.sampled - self.progressed

    def lasts(self, started: float) -> int:
        """For how many of an agent's periods a summary of it stands, unless there is news.

        Most of a pool's jobs are old and at work. If one of those stops, that is news. A stall or an idle GPU only lengthens.
        """
        last = self.latest
        is_steady = (last.sampled or 0) - started >= _STEADY_FROM_S and (last.cores or 0) >= _STEADY_CORES
        return STEADY_LASTS if is_steady and not self.slot_use.gpus else 1

    def _has_moved(self, cpu_ms: int | None, io_kib: int | None, time: float) -> bool:
        if cpu_ms is None or self.looked_cpu_ms is None or self.looked is None or io_kib != self.looked_io_kib:
            return True
        # Where I/O is not measured, any CPU time may have been spent on it.
        return abs(cpu_ms - self.looked_cpu_ms) > (
            0 if io_kib is None else _IDLE_CPU_MS_A_SECOND * (time - self.looked)
        )

    def _look(self, sample: Sample, time: float, age_s: float) -> float:
        """Returns the time of the next."""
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

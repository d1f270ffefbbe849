"""A run as the controller has it: its agent's summary or, for an older agent, the same fold made here."""

from dataclasses import dataclass

from htmedic.pool.sharing import shared
from htmedic_protocol import curve
from htmedic_protocol.slot_use import SlotUse
from htmedic_protocol.summary import NO_SLOT_USE, Fold, Summary, pack, unpack

_STARTING_S = 5  # a cgroup is a moment older than the news that its job runs


@dataclass(slots=True, eq=False)
class Run(Fold):
    """It is evidence about a job only once an attempt names it."""

    node: str
    key: int
    started: float
    first_received: float  # with `last_received`, says which files of the history hold its samples
    last_received: float
    slot: str | None = None
    source: str | None = None
    claimed_job: str | None = None
    ended: float | None = None
    saved: float = 0.0
    folded_since: float | None = None  # by its agent's clock; None while the fold is made here
    # What was summed up before its agent last restarted.
    earlier_gpu_busy_s: float | None = None
    earlier_gpu_measured_s: float | None = None
    # Not columns of the store.
    young: bool = True  # until the pool has seen otherwise
    mirrors_its_agent: bool = False  # it holds nothing that the last summary did not

    def adopt(self, summary: Summary, offset_s: float) -> None:
        """The hottest path of a large pool, in which nearly every summary simply replaces the one before."""
        sampled, known = summary.latest.sampled, unpack(self.packed)[0]
        if sampled is None or (known is not None and sampled + offset_s < known):
            return
        if self.mirrors_its_agent and summary.folded_since == self.folded_since and not (offset_s or summary.oom_kills):
            self.packed, self.curve = pack(summary.latest), summary.curve
            if summary.slot_use:
                self.packed_use = pack(summary.slot_use)
            self.looked, self.progressed, self.closed = summary.looked, summary.progressed, summary.closed
            self.longest_quiet_s, self.max_escaped_kib = summary.longest_quiet_s or 0.0, summary.max_escaped_kib
        else:
            self._merge(summary, sampled, offset_s)
            self.mirrors_its_agent = self._adds_nothing_to(summary)
        if self.progressed == self.looked:
            self.progressed = self.looked  # one object
        if summary.limit_kib != self.limit_kib:
            self.limit_kib = shared(summary.limit_kib)
        self.looked_cpu_ms, self.looked_io_kib = summary.looked_cpu_ms, summary.looked_io_kib
        self.oom_kills, self.limit_hits, self.limit_ooms = summary.oom_kills, summary.limit_hits, summary.limit_ooms
        self.demand_before_kib, self.hit_own_limit = summary.demand_before_kib, summary.hit_own_limit
        self.approximate, self.crowded, self.inner_limit = summary.approximate, summary.crowded, summary.inner_limit
        self.interrupted, self.saw_end = self.interrupted or summary.interrupted, summary.saw_end

    def _adds_nothing_to(self, summary: Summary) -> bool:
        return (
            self.packed == pack(summary.latest)
            and self.packed_use == (pack(summary.slot_use) if summary.slot_use else NO_SLOT_USE)
            and self.curve == summary.curve
            and (self.longest_quiet_s, self.max_escaped_kib) == (summary.longest_quiet_s, summary.max_escaped_kib)
            and not self.earlier_gpu_measured_s
        )

    def _merge(self, summary: Summary, sampled: float, offset_s: float) -> None:
        """After a restart the agent sums up from nothing, so whatever only grows is kept from before."""
        old, new, use = self.latest, summary.latest, summary.slot_use
        if summary.folded_since != self.folded_since:
            self.folded_since = summary.folded_since
            self.earlier_gpu_busy_s = self.slot_use.gpu_busy_s
            self.earlier_gpu_measured_s = self.slot_use.gpu_measured_s
        self.packed = pack(
            new._replace(
                sampled=sampled + offset_s,
                next_look=new.next_look + offset_s,
                max_demand_kib=_larger(old.max_demand_kib, new.max_demand_kib),
                max_cache_kib=_larger(old.max_cache_kib, new.max_cache_kib),
                known_kib=_larger(old.known_kib, new.known_kib),
            )
        )
        if use:
            self._adopt_use(use.later_by(offset_s) if offset_s else use)
        self.curve = curve.continued(self.curve, summary.curve) if summary.interrupted else summary.curve
        self.looked, self.progressed, self.closed = (
            time and time + offset_s for time in (summary.looked, summary.progressed, summary.closed)
        )
        self.longest_quiet_s = max(self.longest_quiet_s, summary.longest_quiet_s)
        self.max_escaped_kib = _larger(self.max_escaped_kib, summary.max_escaped_kib)

    def _adopt_use(self, new: SlotUse) -> None:
        old = self.slot_use
        new = new._replace(
            max_disk_kib=_larger(old.max_disk_kib, new.max_disk_kib),
            gpu_peak_kib=_larger(old.gpu_peak_kib, new.gpu_peak_kib),
        )
        if self.earlier_gpu_measured_s:
            new = new._replace(
                gpu_busy_s=(self.earlier_gpu_busy_s or 0) + (new.gpu_busy_s or 0),
                gpu_measured_s=self.earlier_gpu_measured_s + (new.gpu_measured_s or 0),
            )
        self.packed_use = pack(new)

    def mean_cores(self, over_s: float, running_since: float) -> float | None:
        """Over at least that long. A long run's points are hours apart, and a mean must not reach into a suspension."""
        last = self.latest
        if last.sampled is None or last.cpu_ms is None:
            return None
        longest_s = last.sampled - running_since + _STARTING_S
        return curve.mean_cores(self.curve, last.sampled - self.started, last.cpu_ms / 1000, over_s, longest_s)


def _larger(one: int | None, other: int | None) -> int | None:
    return other if one is None or (other or 0) > one else one

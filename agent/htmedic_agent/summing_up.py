"""Sums up a run's samples, and says when the summary is worth sending."""

from operator import attrgetter

from htmedic_protocol.metrics import Sample
from htmedic_protocol.summary import FOLDED, NO_SLOT_USE, SUMMARY_AT_LEAST_EVERY_S, Fold, Summary

GAP_MS = 5000  # the agent was not watching if it is this late
_SWEEPS_A_SUMMARY = 6
_YOUNG_S = 30  # each sample is news for this long
_folded = attrgetter(*FOLDED)


class RunningSummary:
    def __init__(self, interval_s: float) -> None:
        self._fold = Fold()
        self._period_s, self._early_s = min(_SWEEPS_A_SUMMARY * interval_s, SUMMARY_AT_LEAST_EVERY_S), interval_s / 2
        self._longest_wait_ms = 1000 * interval_s + GAP_MS
        self._since = self._started = self._due = 0.0
        self._told: Sample | None = None
        self._told_cores: float | None = None
        self._told_quiet = False
        self._last: Sample | None = None

    def note_a_gap(self) -> None:
        self._fold.interrupted, self._told = True, None

    def lacks_only_its_end(self, time_ms: int) -> bool:
        last, fold = self._last, self._fold
        return not (last is None or fold.saw_end or fold.oom_kills) and time_ms - last.time_ms <= self._longest_wait_ms

    def take(self, sample: Sample, started_ms: int, has_exited: bool) -> bool:
        """True if a rule, or a person, would now see the run otherwise than the controller does."""
        time, self._started = sample.time_ms / 1000, started_ms / 1000
        self._since = self._since or time
        self._fold.fold(sample, time, self._started)
        if has_exited and sample.demand_kib is not None:  # what it left behind is about to be killed
            self._fold.saw_end, self._told = True, None
        before, told, self._last = self._last, self._told, sample
        if told is None or before is None or time >= self._due or time - self._started < _YOUNG_S:
            return True
        if not self._told_cores and sample[2:] == before[2:]:
            return False
        if (sample.flags, sample.oom_kills, sample.limit_kib) != (told.flags, told.oom_kills, told.limit_kib):
            return True
        return (
            not sample.processes
            or _differ(sample.demand_kib, told.demand_kib, 4096)
            or _differ(sample.known_kib, told.known_kib, 4096)
            or _differ(sample.bound_kib, told.bound_kib, 4096)
            or _differ(sample.disk_kib, told.disk_kib, 4096)
            or _differ(sample.gpus_busy_milli, told.gpus_busy_milli, 0)
            or _differ(self._fold.latest.cores, self._told_cores, 0.2)
            or (self._told_quiet and not self._fold.quiet_s())
        )

    def tell(self, run: int) -> Summary | None:
        """None before the first sample."""
        if self._last is None:
            return None
        fold, latest = self._fold, self._fold.latest
        self._told = self._last
        self._due = self._last.time_ms / 1000 + fold.lasts(self._started) * self._period_s - self._early_s
        self._told_cores, self._told_quiet = latest.cores, fold.quiet_s() > 0
        use = None if fold.packed_use == NO_SLOT_USE else fold.slot_use
        return Summary(run, self._started, self._since, latest, use, *_folded(fold))


def _differ(one: float | None, other: float | None, noise: float) -> bool:
    if one is None or other is None:
        return one is not other
    return abs(one - other) > noise + 0.1 * min(one, other)

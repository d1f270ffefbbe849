"""What a family of siblings has shown of its need for memory, and the request that follows from it.

A finished job teaches its measured peak. A killed one teaches only that it needs more than its limit, until it finishes.
Old jobs count for less and less, so the lesson follows a workload that drifts. No shape is assumed: the request is the
one that would have cost the least, in memory reserved, for the siblings seen.
"""

import math
from dataclasses import dataclass, field

STEP_MB = 128  # to which a startd rounds requests up
_STEPS_A_DOUBLING = 16  # above 2 GB the sizes are coarser, which bounds a lesson's length
_FADING = 1 - 1 / 500  # of every weight, with each peak that is measured
_FORGOTTEN = 0.02
_KILL_PRICE = 2.0  # in runs of that job, beyond the half run that is lost: the wait in the queue, the transfers, the owner's worry
_FEWEST_TO_RAISE = 3
_FEWEST_TO_LOWER = 5
_OUTLIER_SHARE = 0.05  # with no more than this share too large for a request, the request was right
_BOLD_MB = 2048
_RUNTIMES_KEPT = 64


def size_for(mb: float) -> int:
    """Rounded up to the next size that a lesson tells apart."""
    step = max(STEP_MB, (1 << max(1, math.ceil(mb) - 1).bit_length()) // (2 * _STEPS_A_DOUBLING))
    return max(1, math.ceil(mb / step)) * step


@dataclass(slots=True)
class Lesson:
    """Each of the first three is a weight by size in MB."""

    peaks: dict[int, float] = field(default_factory=dict)
    kills: dict[int, float] = field(default_factory=dict)  # of jobs that have not finished since
    fits: dict[int, float] = field(default_factory=dict)  # limits within which jobs finished unmeasured
    runtimes_s: list[int] = field(default_factory=list)  # of the latest to finish

    def killed(self, limit_mb: int, earlier_limit_mb: int | None = None) -> None:
        """`earlier_limit_mb` killed the same job before."""
        if earlier_limit_mb:
            self.take_back(earlier_limit_mb)
        _add(self.kills, size_for(limit_mb))

    def finished(self, peak_mb: float, killed_at_mb: int | None = None) -> None:
        if killed_at_mb:
            self.take_back(killed_at_mb)
        for weights in (self.peaks, self.kills, self.fits):
            for size, weight in list(weights.items()):
                if weight < _FORGOTTEN:
                    del weights[size]
                else:
                    weights[size] = weight * _FADING
        _add(self.peaks, size_for(peak_mb))

    def finished_unmeasured(self, limit_mb: int) -> None:
        """It shows that a kill was an outlier, and nothing about what to ask for."""
        _add(self.fits, size_for(limit_mb))

    def ran_for(self, seconds: float) -> None:
        self.runtimes_s = [*self.runtimes_s[1 - _RUNTIMES_KEPT :], round(seconds)]

    def request_for(self, asked_mb: int, running: int) -> int | None:
        """For a sibling whose owner asked for `asked_mb`; it may be less. None if there is nothing to go by."""
        asked = size_for(asked_mb)
        too_small = self._is_too_small(asked, running)
        if not self.peaks:
            return self._after_kills_alone(asked, running) if too_small else None
        best = self._cheapest()
        if best > asked:
            return best if too_small else asked_mb
        return best if best < asked and self.measured >= _FEWEST_TO_LOWER else asked_mb

    def retry_after(self, limit_mb: int, asked_mb: int, running: int) -> int | None:
        """The least for a sibling that this limit killed: what the larger ones needed, or what the idle ones get."""
        larger = {size: weight for size, weight in self.peaks.items() if size > limit_mb}
        if sum(larger.values()) >= _FEWEST_TO_RAISE - 0.5:
            return Lesson(larger)._cheapest()
        return self.request_for(asked_mb, running)

    @property
    def measured(self) -> int:
        return round(sum(self.peaks.values()))

    def take_back(self, limit_mb: int) -> None:
        """Forgets one kill at this limit."""
        size = size_for(limit_mb)
        if (weight := self.kills.pop(size, 0.0)) > 1:
            self.kills[size] = weight - 1

    def _outgrown(self, size: int, running: int) -> tuple[float, float]:
        """How many siblings needed more than this, and out of how many. Kills come early, so the running count too."""
        over = sum(weight for peak, weight in self.peaks.items() if peak > size)
        over += sum(weight for limit, weight in self.kills.items() if limit >= size)
        fitted = sum(weight for limit, weight in self.fits.items() if limit <= size)
        return over, sum(self.peaks.values()) + sum(self.kills.values()) + fitted + running

    def _is_too_small(self, size: int, running: int) -> bool:
        over, seen = self._outgrown(size, running)
        return over >= _FEWEST_TO_RAISE - 0.5 and over - 1.5 * math.sqrt(over) >= _OUTLIER_SHARE * seen

    def _after_kills_alone(self, asked: int, running: int) -> int | None:
        """With no peak to go by. A small request takes a long step, as a second round of kills would cost more."""
        for limit in sorted(self.kills, reverse=True):
            over, seen = self._outgrown(limit, running)
            if (limit == asked and over >= seen / 3) or (limit > asked and self._is_too_small(limit, 0)):
                return size_for(max(2 * limit, min(4 * limit, limit + _BOLD_MB)))
        return None

    def _needs(self) -> dict[int, float]:
        """A killed job is taken to be like the larger ones that finished. One job unseen is larger than any so far."""
        needs = dict(self.peaks)
        for limit, weight in self.kills.items():
            larger = {size: share for size, share in self.peaks.items() if size > limit} or {size_for(1.5 * limit): 1.0}
            total = sum(larger.values())
            for size, share in larger.items():
                _add(needs, size, weight * share / total)
        _add(needs, size_for(1.15 * max(needs)), 0.5)
        return needs

    def _cheapest(self) -> int:
        needs = self._needs()
        total = sum(needs.values())
        over = over_mb = 0.0
        costs = []
        for size in sorted(needs, reverse=True):
            # A job that is too large loses half a run, and runs again with what it needs and a margin.
            again_mb = max(1.25 * over_mb, 2 * size * over)
            costs.append((size * (total - over / 2) + again_mb + _KILL_PRICE * over_mb, size))
            over, over_mb = over + needs[size], over_mb + size * needs[size]
        return min(costs)[1]


def _add(weights: dict[int, float], size: int, weight: float = 1.0) -> None:
    weights[size] = weights.get(size, 0.0) + weight

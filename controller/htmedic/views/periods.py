"""The report's two periods, and how far the records cover each."""

import math
from dataclasses import dataclass

from htmedic.store.sums import DAY_S, HOUR_S, KEEP_S, MINUTE_S, rounded_down
from htmedic.store.watched import Span
from htmedic.views.answers.report import Coverage, Figure

# Any whole period may lack a small share. A short one may lack more for a restart, after which the controller catches up.
RESTART_S = 300
_MISSING_SHARE, _RESTART_SHARE = 0.01, 0.05


@dataclass(frozen=True)
class Stretch:
    since: int
    until: float
    kept_since: int  # `since`, or later if the sums do not reach back so far
    watched_s: float

    @property
    def coverage(self) -> Coverage:
        length_s = self.until - self.since
        if length_s - self.watched_s <= max(_MISSING_SHARE * length_s, min(RESTART_S, _RESTART_SHARE * length_s)):
            return "whole"
        return "part" if self.watched_s else "none"

    def told(self, amount: float) -> float | None:
        """Having seen nothing is a zero only to someone who was watching."""
        shown = self.coverage == "whole" or (self.coverage == "part" and amount > 0)
        return round(amount, 6) if shown else None


@dataclass(frozen=True)
class Periods:
    """Their edges fall on those of the sums, so the current one is longer by the minute or hour that is under way."""

    grain: int
    current: Stretch
    previous: Stretch

    @classmethod
    def ending(cls, now: float, length_s: float, watched: list[Span]) -> "Periods":
        grain = MINUTE_S if length_s <= DAY_S else HOUR_S
        length_s = math.ceil(length_s / grain) * grain
        edge, oldest = rounded_down(now - length_s, grain), rounded_down(now - KEEP_S[grain], grain)

        def stretch(since: int, until: float) -> Stretch:
            kept_since = max(since, oldest)
            watched_s = sum(max(0.0, min(ended, until) - max(began, kept_since)) for began, ended in watched)
            return Stretch(since, until, kept_since, watched_s)

        return cls(grain, stretch(edge, now), stretch(edge - length_s, edge))

    def figure(self, current: float, previous: float) -> Figure:
        comparable = self.current.coverage == self.previous.coverage == "whole"
        return Figure(
            current=self.current.told(current),
            previous=self.previous.told(previous),
            change=round(current - previous, 6) if comparable else None,
        )

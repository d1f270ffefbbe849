"""How much of a schedd's main thread htmedic may use. Credit builds up at that share, and each call is charged to it.

A schedd does not say what a call cost, so the charge comes from how long the call took. A busy schedd answers slowly,
and is therefore asked less.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from statistics import median

from htmedic.policy.rounds import CALLS_A_ROUND, Allowance, Rank
from htmedic.schedd.guarding import CallKind

_SPENT = 0.8  # of the share; the rest is for what the charges miss
_SAVED_FOR_S = 240
# The part of the savings that each rank leaves for those above it.
_LEFT = {Rank.FIRST_HOLD: -0.25, Rank.HOLD: 0.25, Rank.BACKLOG: 0.5, Rank.OTHER: 0.6, Rank.ROUTINE: 0.75}
_FEWEST_CALLS, _FIRST_CALLS = 3, 12  # in a round; and until it is known what one costs
_ON_THE_MAIN_THREAD = {CallKind.QUERY: 0.25, CallKind.HISTORY: 0.05}  # another process does the rest
_RESCHEDULE_S_A_JOB = 6e-6  # after a release has returned, the schedd counts its whole queue again
_TIMINGS_KEPT = 15
_OUTLIER = 3  # times the usual; beyond that, the call was waiting and not working
_ROUTINE_PART = 0.4  # of the share, for each query that is repeated, and mostly in forks


class Budget:
    def __init__(self, share: float) -> None:
        self.share, self._most_s = share, share * _SAVED_FOR_S
        self._credit_s, self._updated = self._most_s, time.monotonic()
        self._timings: dict[CallKind, deque[float]] = defaultdict(lambda: deque(maxlen=_TIMINGS_KEPT))
        self.charged_s = 0.0

    def charge(self, timings: Iterable[tuple[CallKind, float]], queued_jobs: int) -> None:
        cost_s = 0.0
        for kind, took_s in timings:
            recent = self._timings[CallKind.CHANGE if kind is CallKind.RELEASE else kind]
            recent.append(took_s)
            most = 1 if kind is CallKind.QUERY else _OUTLIER  # a query costs its fork, however much it finds
            cost_s += min(took_s, most * median(recent)) * _ON_THE_MAIN_THREAD.get(kind, 1)
            cost_s += queued_jobs * _RESCHEDULE_S_A_JOB if kind is CallKind.RELEASE else 0
        self.charged_s += cost_s
        self._credit_s = max(self._credit() - cost_s, -self._most_s)

    def allowance(self) -> Allowance | None:
        """None while nothing may be asked."""
        saved = self._credit() / self._most_s
        ranks = [rank for rank, left in _LEFT.items() if saved > left]
        if not ranks:
            return None
        if not self._timings[CallKind.CHANGE]:
            return Allowance(max(ranks), _FIRST_CALLS)
        call_s = median(self._timings[CallKind.CHANGE])
        calls = (saved - _LEFT[Rank.HOLD]) * self._most_s / call_s if call_s else CALLS_A_ROUND
        return Allowance(max(ranks), int(min(max(calls, _FEWEST_CALLS), CALLS_A_ROUND)))

    def pause_after(self, took_s: float) -> float:
        """Until a routine query that takes so long is made again."""
        return took_s / (self.share * _ROUTINE_PART)

    def _credit(self) -> float:
        now = time.monotonic()
        self._credit_s = min(self._credit_s + (now - self._updated) * self.share * _SPENT, self._most_s)
        self._updated = now
        return self._credit_s

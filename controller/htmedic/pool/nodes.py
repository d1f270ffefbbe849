"""Nodes, with the runs that their agents report."""

from collections import deque
from dataclasses import dataclass, field

from htmedic.pool.runs import Run as Run
from htmedic_protocol.messages import NodeStatus
from htmedic_protocol.summary import SUMMARY_AT_LEAST_EVERY_S

MAX_RUNS_PER_NODE = 8192
_SKEW_WORTH_CORRECTING_S = 2.0
_SKEW_BELIEVED_AT_ONCE_S = 60.0
_DELAYS_KEPT = 32  # more than the batches that an agent can have waiting in the queue of a stalled controller
_LONGEST_INTERVAL_S = 3600
_SHORTEST_GAP_S = 5


@dataclass(slots=True, eq=False)
class Node:
    name: str
    seen: float = 0.0
    status: NodeStatus | None = None
    missing_batches: int = 0
    last_gap: float | None = None
    clock_offset_s: float = 0.0  # added to the node's times to give the controller's
    running: int = 0
    unwatched_from: float | None = None  # the last time for which its agent was away
    unwatched_until: float | None = None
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

    def take_status(self, status: NodeStatus) -> bool:
        """True if it tells of a gap. An older agent's shows only in a long wait for a sweep."""
        before, self.status = self.status, status
        if before is None:
            return False
        if status.watching_since_ms is None:
            until_ms, shortest_s = status.time_ms, self.longest_wait_s
        else:
            until_ms, shortest_s = status.watching_since_ms, _SHORTEST_GAP_S
        if (until_ms - before.time_ms) / 1000 <= shortest_s:
            return False
        self.unwatched_from = before.time_ms / 1000 + self.clock_offset_s
        self.unwatched_until = self.last_gap = until_ms / 1000 + self.clock_offset_s
        return True

    def fresh_until(self, run: Run, sampled: float) -> float:
        """An agent says at once when a summary no longer holds, so its last sweep vouches for a recent one."""
        if run.folded_since is not None and self.status:
            swept = self.status.time_ms / 1000 + self.clock_offset_s
            sampled = max(sampled, min(swept, sampled + run.lasts(run.started) * SUMMARY_AT_LEAST_EVERY_S))
        return sampled + self.patience_s

    @property
    def longest_wait_s(self) -> float:
        """From one sweep to the next."""
        return (self.status.interval_ms / 1000 if self.status else _LONGEST_INTERVAL_S) + _SHORTEST_GAP_S

    @property
    def patience_s(self) -> float:
        return silence_allowed_s(self.status.interval_ms / 1000 if self.status else 10)

    def is_reporting(self, now: float) -> bool:
        return now - self.seen <= self.patience_s


def silence_allowed_s(interval_s: float) -> float:
    return 3 * min(interval_s, _LONGEST_INTERVAL_S) + 5

"""One schedd's jobs that are to be judged, each with when."""

import heapq
import math

from htmedic.pool.jobs import LocalId

FIRST = 0.0  # for a job whose state has changed
NEXT = 1.0  # also due at once, behind those


class Agenda:
    def __init__(self) -> None:
        self._times: dict[LocalId, float] = {}
        self._heap: list[tuple[float, LocalId]] = []  # also has times that an earlier one has replaced

    def __contains__(self, job: LocalId) -> bool:
        return job in self._times

    def add(self, job: LocalId, time: float) -> None:
        """A job that is on it already keeps the earlier time."""
        if time < self._times.get(job, math.inf):
            self._times[job] = time
            heapq.heappush(self._heap, (time, job))

    def has_due(self, now: float) -> bool:
        return bool(self._heap) and self._heap[0][0] <= now

    def take_due(self, now: float, most: int) -> list[LocalId]:
        due: list[LocalId] = []
        while self.has_due(now) and len(due) < most:
            time, job = heapq.heappop(self._heap)
            if self._times.get(job) == time:
                del self._times[job]
                due.append(job)
        return due

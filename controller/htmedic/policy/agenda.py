"""One schedd's jobs that are to be judged. Each that is due stands in one line, which says what it waits for.

Holds come first, and within a rank the owners take turns. Times are steady.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from itertools import chain, count, islice, zip_longest
from typing import NamedTuple

from htmedic.policy.rates import Ration
from htmedic.policy.rounds import JOBS_A_ROUND, Allowance, Cost, Rank, Round
from htmedic.pool.jobs import LocalId

_FIRST_HOLD_S, _FIRST_HOLDS = 60, 10
_ROUTINE_A_ROUND = 1000  # a hold that comes meanwhile waits for the round to end
_PASSED_OVER_S = 30  # after this long, a rank joins a round whatever else is due
_SEARCHED_FOR_ALIKE = 5000
_A_MOMENT_S, _LONGEST_PUT_OFF_S, _READY_WITHIN_S = 0.2, 30, 60


class Wait(StrEnum):
    TURN = "turn"
    RATE_LIMIT = "rate_limit"
    BUDGET = "budget"
    BREAKER = "breaker"
    SCHEDD = "schedd"
    COLLECTOR = "collector"
    UNEXPLAINED = "unexplained"


class Line(NamedTuple):
    waits_for: Wait
    rank: Rank
    person: str
    ration: Ration | None = None  # in a line for the rate limits


class Waiting(NamedTuple):
    line: Line
    jobs: int
    since: float  # when the oldest became due


class Agenda:
    def __init__(self) -> None:
        self._lines: dict[Line, dict[LocalId, float]] = {}  # each job with when it became due
        self._line_of: dict[LocalId, Line] = {}
        self._costs: dict[LocalId, Cost] = {}  # of those in a line for the rate limits
        self._in_hand: dict[LocalId, tuple[Line, float]] = {}  # the round that is under way, in its order
        self._unready: dict[LocalId, float] = {}  # since when
        self._alarms: dict[LocalId, tuple[float, Rank, str]] = {}
        self._heap: list[tuple[float, LocalId]] = []  # also has times that an earlier one has replaced
        self._last_turns: dict[str, float] = {}  # of each owner's holds
        self._served: dict[str, int] = {}  # each owner's latest turn of any rank, by number
        self._turns = count(1)
        self._passed_over: dict[Rank, float] = {}  # since when

    def __contains__(self, job: LocalId) -> bool:
        return job in self._line_of or job in self._in_hand or job in self._unready

    def add(self, job: LocalId, rank: Rank, person: str, now: float) -> None:
        """It leaves any line but one for a turn, where it keeps the more urgent rank."""
        line = self._line_of.get(job)
        if line and line.waits_for is Wait.TURN:
            rank, person = min(rank, line.rank), person or line.person
        if line != Line(Wait.TURN, rank, person):
            self._put(job, Line(Wait.TURN, rank, person), now)

    def add_at(self, job: LocalId, rank: Rank, person: str, time: float) -> None:
        """A job that has a time already keeps the earlier one."""
        if job not in self._alarms or time < self._alarms[job][0]:
            self._alarms[job] = (time, rank, person)
            heapq.heappush(self._heap, (time, job))

    def park(self, job: LocalId, line: Line, now: float, cost: Cost | None = None) -> None:
        """For a job that has been judged, and cannot go on."""
        if job not in self._line_of or self._line_of[job].waits_for is not Wait.TURN:  # or news has come meanwhile
            self._put(job, line, self._in_hand[job][1] if job in self._in_hand else now)
            if cost:
                self._costs[job] = cost

    def put_off(self, job: LocalId, rank: Rank, person: str, now: float) -> None:
        """For one that is not ready to be judged. That takes a moment as a rule, and is tried ever less often."""
        since = self._unready.setdefault(job, now)
        self._in_hand.pop(job, None)
        self.add_at(job, rank, person, now + min(max(_A_MOMENT_S, (now - since) / 4), _LONGEST_PUT_OFF_S))

    def drop_hold(self, job: LocalId) -> None:
        """It is no longer held, and so waits for nothing."""
        if (line := self._line_of.get(job)) and line.rank is Rank.HOLD and line.waits_for is not Wait.TURN:
            self._remove(job)

    def reopen(self, *waits: Wait) -> None:
        """What they waited for is over."""
        for line in [line for line in self._lines if line.waits_for in waits]:
            for job, since in list(self._lines[line].items()):
                self._put(job, Line(Wait.TURN, line.rank, line.person), since)

    def waits_for(self, wait: Wait) -> bool:
        return any(line.waits_for is wait for line in self._lines)

    def is_behind_others(self, job: LocalId, line: Line) -> bool:
        return line in self._lines and (job not in self._in_hand or self._in_hand[job][0] != line)

    def rationed(self) -> Iterator[tuple[float, Ration, int]]:
        """Each line for the rate limits: since when its first job has waited, and how long it is."""
        return (
            (next(iter(jobs.values())), line.ration, len(jobs)) for line, jobs in self._lines.items() if line.ration
        )

    def waiting(self, now: float) -> list[Waiting]:
        self._ring(now)
        lines = [Waiting(line, len(jobs), min(jobs.values())) for line, jobs in self._lines.items()]
        if in_hand := [since for job, (_, since) in self._in_hand.items() if job not in self._line_of]:
            lines.append(Waiting(Line(Wait.TURN, Rank.FIRST_HOLD, ""), len(in_hand), min(in_hand)))
        if stuck := [since for since in self._unready.values() if now - since > _READY_WITHIN_S]:
            lines.append(Waiting(Line(Wait.UNEXPLAINED, Rank.HOLD, ""), len(stuck), min(stuck)))
        return lines

    def has_due(self, now: float) -> bool:
        """Apart from the lines for the rate limits."""
        return bool(self._heap and self._heap[0][0] <= now) or self.waits_for(Wait.TURN)

    def take_round(self, allowance: Allowance, shares: Mapping[Ration, int], now: float) -> list[LocalId]:
        """They stay in hand until `end_round`. If that never comes, they are due again."""
        for job, (line, since) in self._in_hand.items():
            if job not in self._line_of:
                self._put(job, Line(Wait.TURN, line.rank, line.person), since)
        self._in_hand = {}
        self._ring(now)
        ready: dict[Rank, list[Line]] = defaultdict(list)
        for line in self._lines:
            if line.waits_for is Wait.TURN or (line.ration and shares.get(line.ration)):
                ready[self._rank_of(line, now)].append(line)
        this = Round(allowance.calls)
        for rank in self._ranks_to_serve(ready, allowance.rank, now):
            most = _ROUTINE_A_ROUND if rank is Rank.ROUTINE else JOBS_A_ROUND
            if self._in_hand and rank is not Rank.ROUTINE:  # they must not keep those waiting for long
                most = max(most - len(self._in_hand) if rank <= Rank.BACKLOG else 0, most // 10)
            lines = sorted(ready[rank], key=lambda line: self._served.get(line.person, 0))
            offers = [self._offer(line, shares, this) for line in lines]
            for job in list(islice(filter(None, chain.from_iterable(zip_longest(*offers))), most)):
                line = self._line_of[job]
                self._in_hand[job] = (line, self._remove(job))
                self._served[line.person] = next(self._turns)
                if rank <= Rank.BACKLOG:
                    self._last_turns[line.person] = now
        return list(self._in_hand)

    def in_turn(self) -> dict[LocalId, int]:
        """Each job's place in the round."""
        return {job: place for place, job in enumerate(self._in_hand)}

    def end_round(self) -> None:
        for job in self._in_hand:
            self._unready.pop(job, None)
        self._in_hand = {}

    def _ring(self, now: float) -> None:
        while self._heap and self._heap[0][0] <= now:
            time, job = heapq.heappop(self._heap)
            if job in self._alarms and self._alarms[job][0] == time:
                _, rank, person = self._alarms.pop(job)
                self.add(job, rank, person, time)

    def _rank_of(self, line: Line, now: float) -> Rank:
        if line.rank is not Rank.HOLD:
            return line.rank
        if (
            len(self._lines[line]) <= _FIRST_HOLDS
            and now - self._last_turns.get(line.person, -math.inf) > _FIRST_HOLD_S
        ):
            return Rank.FIRST_HOLD
        return Rank.BACKLOG if line.ration else Rank.HOLD

    def _ranks_to_serve(self, ready: Iterable[Rank], lowest: Rank, now: float) -> list[Rank]:
        """Routine work has a round to itself."""
        since = {rank: self._passed_over.get(rank, now) for rank in sorted(ready)}
        allowed = [rank for rank in since if rank <= lowest]
        ranks = [rank for rank in allowed if rank < Rank.ROUTINE] or allowed[:1]
        if ranks:
            ranks = [rank for rank in since if rank in ranks or now - since[rank] > _PASSED_OVER_S]
        self._passed_over = {rank: time for rank, time in since.items() if rank not in ranks}
        return ranks

    def _offer(self, line: Line, shares: Mapping[Ration, int], this: Round) -> Iterator[LocalId]:
        """From a line for the rate limits: the first job with all that can share its calls, and so on."""
        if line.ration is None:
            return iter(self._lines[line])
        alike: dict[Cost, list[LocalId]] = defaultdict(list)
        for job in islice(self._lines[line], _SEARCHED_FOR_ALIKE):
            alike[self._costs[job]].append(job)
        affordable = (job for cost, jobs in alike.items() if this.afford(cost) for job in jobs)
        return islice(affordable, shares[line.ration])

    def _put(self, job: LocalId, line: Line, since: float) -> None:
        if job in self._line_of:
            since = min(since, self._remove(job))
        self._line_of[job] = line
        self._lines.setdefault(line, {})[job] = since

    def _remove(self, job: LocalId) -> float:
        line = self._line_of.pop(job)
        self._costs.pop(job, None)
        since = self._lines[line].pop(job)
        if not self._lines[line]:
            del self._lines[line]
        return since

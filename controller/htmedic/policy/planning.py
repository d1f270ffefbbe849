"""Which jobs are put to the rules, and when: the schedds' agendas, and the rate limits that they share."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from htmedic.policy.agenda import Agenda, Line, Wait
from htmedic.policy.case import Case
from htmedic.policy.clocks import Now
from htmedic.policy.decisions import Decision, Outcome
from htmedic.policy.gate import IN_LINE, Gate
from htmedic.policy.model import Policy
from htmedic.policy.rates import Ration
from htmedic.policy.rounds import CALLS_A_ROUND, Allowance, Cost, Rank, Round
from htmedic.pool.jobs import Job, LocalId, State

_LOOK_AGAIN_S_A_MATCH = 0.01  # a search that finds many jobs has them judged again less often
_ASK_AGAIN_S = 10
_SHARES_KEPT_S, _SHARES_KEPT_S_A_LINE = 0.25, 0.0005
_WAITS = {"breaker_open": Wait.BREAKER, "slots_unknown": Wait.COLLECTOR}


class Backlog(NamedTuple):
    jobs: int
    oldest_s: float


def rank_of(job: Job) -> Rank:
    return Rank.HOLD if job.state is State.HELD else Rank.OTHER


class Planner:
    def __init__(self, gate: Gate) -> None:
        self.agendas: dict[str, Agenda] = defaultdict(Agenda)
        self.in_sync: set[str] = set()
        self._gate = gate
        self._rounds: dict[str, Round] = {}
        self._matched: dict[str, set[LocalId]] = defaultdict(set)  # by the last search, and unchanged since
        self._all_judged: dict[str, float] = {}
        self._shared_out: dict[str, dict[Ration, int]] = {}  # by schedd
        self._shared_until = -math.inf

    def look_at(self, jobs: Iterable[Job], now: Now) -> None:
        for job in jobs:
            self.agendas[job.schedd].add(job.local_id, rank_of(job), job.person, now.steady)

    def look_again(self, jobs: Iterable[Job], now: Now) -> None:
        """When there is time. A job that is due already keeps its place."""
        for job in jobs:
            if job.local_id not in (agenda := self.agendas[job.schedd]):
                agenda.add(job.local_id, Rank.ROUTINE, job.person, now.steady)

    def put_off(self, job: Job, now: Now) -> None:
        self.agendas[job.schedd].put_off(job.local_id, rank_of(job), job.person, now.steady)

    def await_the_schedd(self, jobs: Iterable[Job], now: Now) -> None:
        """For those about which it could not answer this time. Asking again may be dear, and so is routine work."""
        for job in jobs:
            agenda, rank = self.agendas[job.schedd], Rank.ROUTINE
            agenda.park(job.local_id, Line(Wait.SCHEDD, rank, job.person), now.steady)
            agenda.add_at(job.local_id, rank, job.person, now.steady + _ASK_AGAIN_S)

    def note_moved(self, job: Job) -> None:
        self._matched[job.schedd].discard(job.local_id)
        if job.state is not State.HELD:
            self.agendas[job.schedd].drop_hold(job.local_id)

    def take_matches(self, schedd: str, matches: set[LocalId], known: dict[LocalId, Job], now: Now) -> None:
        last = self._all_judged.get(schedd)
        if last is None or now.steady - last >= len(matches) * _LOOK_AGAIN_S_A_MATCH:
            self._all_judged[schedd], self._matched[schedd] = now.steady, set()
        new, self._matched[schedd] = sorted(matches - self._matched[schedd]), matches
        self.look_again((known.get(key) or Job(schedd, *key) for key in new), now)

    def forget_matches(self) -> None:
        """All that the next search finds is to be judged."""
        self._all_judged.clear()

    def start_over(self, schedd: str) -> None:
        """What its jobs wait for may no longer apply."""
        self.agendas[schedd].reopen(Wait.RATE_LIMIT, Wait.BREAKER, Wait.COLLECTOR)
        self._all_judged.pop(schedd, None)

    def has_due(self, policy: Policy, schedd: str, now: Now) -> bool:
        agenda = self.agendas[schedd]
        return schedd in self.in_sync and (agenda.has_due(now.steady) or bool(self._shares(policy, schedd, now)))

    def begin_round(self, policy: Policy, schedd: str, allowance: Allowance, now: Now) -> list[LocalId]:
        if not self._gate.breaker_open:
            self.agendas[schedd].reopen(Wait.BREAKER)
        self._rounds[schedd] = Round(allowance.calls)
        return self.agendas[schedd].take_round(allowance, self._shares(policy, schedd, now), now.steady)

    def admit(self, policy: Policy, case: Case, decision: Decision, now: Now) -> Decision:
        """The decision itself, or what takes its place. A job that must wait is given its place on the agenda."""
        agenda, job, person = self.agendas[case.schedd], case.job.ad.local_id, case.job.ad.person
        rank = Rank.HOLD if case.hold else Rank.OTHER
        decision = self._gate.screen(decision)
        if decision.outcome is Outcome.PENDING and decision.rule:
            ration, cost = Ration.of(case.schedd, person, decision.rule, decision.kind), Cost.of(decision, job)
            line, this = Line(Wait.RATE_LIMIT, rank, person, ration), self._rounds.get(case.schedd)
            behind, self._shared_until = agenda.is_behind_others(job, line), -math.inf
            decision = self._gate.admit(
                policy, decision, ration, cost, behind, this or Round(CALLS_A_ROUND), now.steady
            )
            if decision.reason[0].code in IN_LINE:
                agenda.park(job, line, now.steady, cost)
        elif wait := _WAITS.get(decision.reason[0].code):
            agenda.park(job, Line(wait, rank, person), now.steady)
        if decision.look_again and decision.outcome is not Outcome.PENDING:
            agenda.add_at(job, rank, person, now.on_the_steady_clock(math.ceil(decision.look_again)))
        return decision

    def look_later(self, job: Job, time: float, now: Now) -> None:
        self.agendas[job.schedd].add_at(job.local_id, rank_of(job), job.person, now.on_the_steady_clock(time))

    def backlog(self, policy: Policy, schedd: str, now: Now) -> dict[Wait, Backlog]:
        """What is due, by what it waits for. Only a driver can tell why a turn is slow to come."""
        shares, found = self._shares(policy, schedd, now), dict[Wait, Backlog]()
        for line, jobs, since in self.agendas[schedd].waiting(now.steady):
            wait = Wait.TURN if line.ration in shares else line.waits_for
            others = found.get(wait, Backlog(0, 0.0))
            found[wait] = Backlog(others.jobs + jobs, max(others.oldest_s, now.steady - since))
        return found

    def _shares(self, policy: Policy, schedd: str, now: Now) -> dict[Ration, int]:
        """This schedd's part of the room under the rate limits."""
        if not self.agendas[schedd].waits_for(Wait.RATE_LIMIT):
            return {}
        if now.steady >= self._shared_until:
            self._share_out(policy, now)
        return self._shared_out.get(schedd, {})

    def _share_out(self, policy: Policy, now: Now) -> None:
        """For the whole pool. It is kept until the next admission, or for a time that grows with the work that it took."""
        waiting = Counter[Ration]()
        for _, ration, jobs in sorted(line for name in self.in_sync for line in self.agendas[name].rationed()):
            waiting[ration] += jobs
        self._shared_out = {}
        for ration, jobs in self._gate.rates.shares(policy, waiting, now.steady).items():
            self._shared_out.setdefault(ration.schedd, {})[ration] = jobs
        self._shared_until = now.steady + max(_SHARES_KEPT_S, len(waiting) * _SHARES_KEPT_S_A_LINE)

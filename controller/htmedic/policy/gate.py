"""The last check before an automatic action: the pause, the breaker, the rate limits and the size of a round."""

from dataclasses import replace

from htmedic.diagnosis.findings import finding
from htmedic.policy.decisions import DESTRUCTIVE, Decision, Outcome, wait
from htmedic.policy.model import Limits, Policy
from htmedic.policy.rates import Rates, Ration
from htmedic.policy.rounds import Cost, Round

IN_LINE = ("rate_limit", "in_line")  # the reasons of a job that goes on when its turn comes


class Gate:
    def __init__(self, paused: bool = False, open_elsewhere: bool = False) -> None:
        """`open_elsewhere`: a running controller, which sees more of the pool than this engine, has its breaker open."""
        self.paused = paused
        self.breaker_open = self._open_elsewhere = open_elsewhere
        self.rates = Rates()

    def set_breaker(self, limits: Limits, in_trouble: int, healthy: int) -> None:
        """When much of a pool goes on hold at once, the fault is the pool's and not the jobs'."""
        too_many = in_trouble >= max(limits.breaker_jobs, limits.breaker_share * (in_trouble + healthy))
        self.breaker_open = too_many or self._open_elsewhere

    def screen(self, decision: Decision) -> Decision:
        """The decision itself, or what takes its place while paused or while the breaker is open."""
        if decision.outcome is Outcome.PENDING and self.paused:
            return replace(decision, outcome=Outcome.ADVISED, reason=(*decision.reason, finding("paused")))
        if decision.outcome is Outcome.PENDING and self.breaker_open and decision.kind in DESTRUCTIVE:
            return wait(finding("breaker_open"), decision.rule)
        return decision

    def admit(
        self, policy: Policy, decision: Decision, ration: Ration, cost: Cost, others_wait: bool, this: Round, now: float
    ) -> Decision:
        """For one that has passed `screen`. It is counted against the limits and the round, or else it waits."""
        room = self.rates.room(policy, ration, now)
        if not room.free:
            return wait(finding("rate_limit", limit=room.limit, account=room.account), decision.rule)
        if others_wait or not this.afford(cost):
            return wait(finding("in_line"), decision.rule)
        self.rates.count(ration, now)
        return decision

"""The last check before an automatic action: the pause, the breaker and the rate limits."""

from collections import defaultdict, deque
from dataclasses import replace

from htmedic.diagnosis.findings import finding
from htmedic.policy.decisions import DESTRUCTIVE, EDITS, Decision, Kind, Outcome, wait
from htmedic.policy.model import Limits, Policy

_MINUTE_S = 60.0
_EDITS_AN_ACTION = 20  # an edit starts and stops nothing, and a large batch must be sized before it runs


class Gate:
    def __init__(self, paused: bool = False, open_elsewhere: bool = False) -> None:
        """`open_elsewhere`: a running controller, which sees more of the pool than this engine, has its breaker open."""
        self.paused = paused
        self.breaker_open = self._open_elsewhere = open_elsewhere
        self._recent: dict[tuple[str, str], deque[float]] = defaultdict(deque)
        self._turns: dict[tuple[str, str], float] = {}

    def set_breaker(self, limits: Limits, in_trouble: int, healthy: int) -> None:
        """When much of a pool goes on hold at once, the fault is the pool's and not the jobs'."""
        too_many = in_trouble >= max(limits.breaker_jobs, limits.breaker_share * (in_trouble + healthy))
        self.breaker_open = too_many or self._open_elsewhere

    def count(self, schedd: str, owner: str | None, rule: str, kind: Kind, time: float) -> None:
        for account in _accounts(schedd, owner, rule, kind):
            recent = self._recent[account]
            recent.append(time)
            while recent[0] <= time - _MINUTE_S:
                recent.popleft()

    def screen(self, decision: Decision, now: float) -> Decision:
        """The decision itself, or what takes its place while paused or while the breaker is open."""
        if decision.outcome is Outcome.PENDING and self.paused:
            return replace(decision, outcome=Outcome.ADVISED, reason=(*decision.reason, finding("paused")))
        if decision.outcome is Outcome.PENDING and self.breaker_open and decision.kind in DESTRUCTIVE:
            return wait(finding("breaker_open"), decision.rule, now + _MINUTE_S)
        return decision

    def admit(self, policy: Policy, decision: Decision, schedd: str, owner: str | None, now: float) -> Decision:
        """Like `screen`, and it counts an action against the rate limits, or makes it wait for its turn."""
        decision = self.screen(decision, now)
        if decision.outcome is not Outcome.PENDING or decision.rule is None:
            return decision
        limits = policy.limits
        own_limit = next((rule.per_minute for rule in policy.rule if rule.name == decision.rule), None)
        shared = (limits.per_minute_per_owner, limits.per_minute_per_schedd, limits.per_minute)
        allowed = (own_limit, *(limit * (_EDITS_AN_ACTION if decision.kind in EDITS else 1) for limit in shared))
        for account, limit in zip(_accounts(schedd, owner, decision.rule, decision.kind), allowed, strict=True):
            recent = self._recent[account]
            if limit and len(recent) >= limit and recent[-limit] > now - _MINUTE_S:
                # Each job is given its own turn, so that a long line is not examined again and again.
                turn = max(self._turns.get(account, 0.0) + _MINUTE_S / limit, recent[-limit] + _MINUTE_S)
                self._turns[account] = turn
                return wait(finding("rate_limit", limit=limit, account=account[0]), decision.rule, turn)
        self.count(schedd, owner, decision.rule, decision.kind, now)
        return decision

    def forget_turns(self) -> None:
        """Call before every waiting job is judged afresh."""
        self._turns.clear()


def _accounts(schedd: str, owner: str | None, rule: str, kind: Kind) -> list[tuple[str, str]]:
    """Notifications and edits are counted apart, so that they cannot crowd out repairs."""
    mark = "notify " if kind is Kind.NOTIFY else "edit " if kind in EDITS else ""
    return [
        ("rule", mark + rule),
        ("owner", f"{mark}{owner}"),
        ("schedd", mark + schedd),
        ("pool", mark),
    ]

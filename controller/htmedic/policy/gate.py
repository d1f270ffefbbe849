"""The last check before an automatic action: the pause, the breaker and the rate limits."""

from collections import defaultdict, deque
from dataclasses import replace

from htmedic.policy.decisions import DESTRUCTIVE, EDITS, Decision, Kind, Outcome, wait
from htmedic.policy.model import Limits, Policy

_MINUTE_S = 60.0
_EDITS_AN_ACTION = 20  # an edit starts and stops nothing, and a large batch must be sized before it runs


def too_much_is_sick(limits: Limits, newly_held: int, running: int) -> bool:
    """When much of a pool goes on hold at once, the fault is the pool's and not the jobs'."""
    return newly_held >= limits.breaker_jobs and newly_held >= limits.breaker_share * (newly_held + running)


class Gate:
    def __init__(self) -> None:
        self.paused = False
        self.breaker_open = False
        self._recent: dict[tuple[str, str], deque[float]] = defaultdict(deque)
        self._turns: dict[tuple[str, str], float] = {}

    def count(self, schedd: str, owner: str | None, rule: str, kind: Kind, time: float) -> None:
        for account in _accounts(schedd, owner, rule, kind):
            recent = self._recent[account]
            recent.append(time)
            while recent[0] <= time - _MINUTE_S:
                recent.popleft()

    def admit(self, policy: Policy, decision: Decision, schedd: str, owner: str | None, now: float) -> Decision:
        """The decision itself, counted against the limits, or what takes its place."""
        if decision.outcome is not Outcome.PENDING or decision.rule is None:
            return decision
        if self.paused:
            return replace(decision, outcome=Outcome.ADVISED, reason=f"{decision.reason} (htmedic is paused)")
        if self.breaker_open and decision.kind in DESTRUCTIVE:
            why = "the breaker is open: too much of the pool went on hold or stalled at once"
            return wait(why, decision.rule, now + _MINUTE_S)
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
                return wait(f"over the limit of {limit} actions a minute for {account[0]}", decision.rule, turn)
        self.count(schedd, owner, decision.rule, decision.kind, now)
        return decision

    def forget_turns(self) -> None:
        """Call before every waiting job is judged afresh."""
        self._turns.clear()


def _accounts(schedd: str, owner: str | None, rule: str, kind: Kind) -> list[tuple[str, str]]:
    """Notifications and edits are counted apart, so that they cannot crowd out repairs."""
    mark = "notify " if kind is Kind.NOTIFY else "edit " if kind in EDITS else ""
    return [
        ("this rule", mark + rule),
        ("one owner", f"{mark}{owner}"),
        ("one schedd", mark + schedd),
        ("the pool", mark),
    ]

"""The rate limits: what has been done in the last minute, and who gets the room that is left. Times are steady."""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

from htmedic.policy.decisions import EDITS, Kind
from htmedic.policy.model import Policy

_MINUTE_S = 60.0
_EDITS_AN_ACTION = 20  # an edit starts and stops nothing, and a large batch must be sized before it runs
_KEPT_BACK = 0.05  # of a limit that owners share, for each owner's first few actions in a minute
_FIRST_FEW, _LONGEST_SHORT_LINE = 3, 10
_WORTH_A_CALL = 0.25  # of a limit: a line waits for this much room, so that its jobs share their calls
_UNLIMITED = 1 << 30

_Account = tuple[str, ...]


class Ration(NamedTuple):
    """Actions that count against the same limits."""

    schedd: str
    person: str
    rule: str
    sort: str  # notices and edits are counted apart, so that they cannot crowd out repairs

    @classmethod
    def of(cls, schedd: str, person: str, rule: str, kind: Kind) -> "Ration":
        return cls(schedd, person, rule, "notice" if kind is Kind.NOTIFY else "edit" if kind in EDITS else "repair")

    def accounts(self) -> tuple[_Account, ...]:
        schedd, person, rule, sort = self
        return ("owner", sort, person), ("rule", sort, rule), ("schedd", sort, schedd), ("pool", sort)


class Room(NamedTuple):
    """Under the limit that leaves the least."""

    free: int
    limit: int
    account: str


class Rates:
    def __init__(self) -> None:
        self._recent: dict[_Account, deque[float]] = defaultdict(deque)

    def count(self, ration: Ration, now: float) -> None:
        for account in (ration, *ration.accounts()):
            self._used(account, now)
            self._recent[account].append(now)

    def room(
        self, policy: Policy, ration: Ration, now: float, promised: Counter[_Account] | None = None, waiting: int = 1
    ) -> Room:
        """`waiting` is how many would use it. A backlog gets nothing of what is kept back."""
        limits, rule, accounts = policy.limits, policy.rules_by_name.get(ration.rule), ration.accounts()
        scale = _EDITS_AN_ACTION if ration.sort == "edit" else 1
        allowed = (
            limits.per_minute_per_owner * scale,
            rule.per_minute if rule else None,
            limits.per_minute_per_schedd * scale,
            limits.per_minute * scale,
        )
        used = [self._used(account, now) + (promised[account] if promised else 0) for account in accounts]
        few = _FIRST_FEW - used[0] if waiting <= _LONGEST_SHORT_LINE else 0
        rooms = [Room(_UNLIMITED, 0, "pool")]
        for (name, *_), limit, count in zip(accounts, allowed, used, strict=True):
            if limit:
                kept_back = 0 if name == "owner" else int(limit * _KEPT_BACK)
                free = min(limit - count, max(limit - count - kept_back, few))
                rooms.append(Room(max(0, free), limit, name))
        return min(rooms, key=lambda room: room.free)

    def shares(self, policy: Policy, waiting: Mapping[Ration, int], now: float) -> Counter[Ration]:
        """How many of those that wait may go now. Whoever has had the least gets the next; on a tie, the first given."""
        rooms = {ration: self.room(policy, ration, now, waiting=jobs) for ration, jobs in waiting.items()}
        turns = [(self._used(ration, now), place, ration) for place, ration in enumerate(waiting) if rooms[ration].free]
        worth_it = any(
            not used or rooms[ration].free >= min(waiting[ration], rooms[ration].limit * _WORTH_A_CALL)
            for used, _, ration in turns
        )
        heapq.heapify(turns)
        shares, promised = Counter[Ration](), Counter[_Account]()
        while turns and worth_it:
            used, place, ration = heapq.heappop(turns)
            free = self.room(policy, ration, now, promised, waiting[ration]).free
            if more := min(waiting[ration] - shares[ration], math.ceil(free / (4 * len(turns) + 1))):
                shares[ration] += more
                promised.update(dict.fromkeys(ration.accounts(), more))
                heapq.heappush(turns, (used + more, place, ration))
        return shares

    def _used(self, account: _Account, now: float) -> int:
        recent = self._recent.get(account)
        while recent and recent[0] <= now - _MINUTE_S:
            recent.popleft()
        return len(recent or ())

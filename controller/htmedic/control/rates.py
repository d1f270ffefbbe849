"""A limit on how often something is done, for each of many callers."""

import time
from collections.abc import Hashable

_MOST_KEYS = 10_000


class Rate:
    """`at_once` in a burst, and then one `every_s`. A refusal costs nothing, so no flood is paid for after it ends."""

    def __init__(self, at_once: int, every_s: float) -> None:
        self._every_s, self._most_debt_s = every_s, (at_once - 1) * every_s
        self._paid_at: dict[Hashable, float] = {}

    def wait_s(self, key: Hashable = None) -> float:
        """0 if it may be done now."""
        return max(self._paid_at.get(key, 0) - time.monotonic() - self._most_debt_s, 0)

    def spend(self, key: Hashable = None) -> None:
        now = time.monotonic()
        if len(self._paid_at) >= _MOST_KEYS:
            self._paid_at = {each: paid_at for each, paid_at in self._paid_at.items() if paid_at > now}
        self._paid_at[key] = max(self._paid_at.get(key, now), now) + self._every_s

    def refund(self, key: Hashable = None) -> None:
        if key in self._paid_at:
            self._paid_at[key] -= self._every_s

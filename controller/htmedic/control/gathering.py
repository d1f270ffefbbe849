"""What waits for one receiver, and when it goes. It has no clock.

The first notice of its like goes at once. Later ones are gathered, each time for twice as long, until a lull.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from htmedic.views.notices import Like, OperatorNotice

MOST_WAITING = 10_000
MOST_IN_A_MESSAGE = 1000
GIVE_UP_AFTER_S = 3600
_FIRST_WAIT_S = 1  # for the rest of a burst
_BETWEEN_MESSAGES_S = 10  # of one rule, however many owners it is about
_LONGEST_GATHERING = 64  # times the first
_RETRIES_S = (1, 3, 10, 30, 60)


@dataclass
class _Group:
    due: float
    gathers_s: float = 0
    notices: list[OperatorNotice] = field(default_factory=list)


class Gathering:
    def __init__(self) -> None:
        self.failures = 0  # in a row
        self._groups: dict[Like, _Group] = {}
        self._waiting = 0
        self._next_try = 0.0
        self._last_of_rule: dict[str, float] = {}
        self._failing_since: dict[OperatorNotice, float] = {}

    def __len__(self) -> int:
        return self._waiting

    def __iter__(self) -> Iterator[OperatorNotice]:
        return (notice for group in self._groups.values() for notice in group.notices)

    def add(self, notice: OperatorNotice, now: float) -> bool:
        """False if there is no room."""
        if self._waiting >= MOST_WAITING:
            return False
        group = self._groups.setdefault(notice.like, _Group(now))
        if not group.notices:
            group.due = max(group.due, now + _FIRST_WAIT_S)
        group.notices.append(notice)
        self._waiting += 1
        return True

    def due(self, now: float, gather_s: float, hurry: bool = False) -> list[OperatorNotice]:
        """Those for the next message, which are of one rule. They wait on until `remove`."""
        if now < self._next_try:
            return []
        self._groups = {like: each for like, each in self._groups.items() if each.notices or now < _lull(each)}
        rested = now - min(gather_s, _BETWEEN_MESSAGES_S)
        ready = {
            like: group
            for like, group in self._groups.items()
            if group.notices
            and (hurry or group.due <= now or self._waiting >= MOST_IN_A_MESSAGE)
            and (hurry or self._last_of_rule.get(like.rule, rested) <= rested)
        }
        if not ready:
            return []
        first = min(ready, key=lambda like: ready[like].due)
        fellows = (like for like in ready if (like.rule, like.is_about_a_node) == (first.rule, first.is_about_a_node))
        notices = [notice for like in fellows for notice in ready[like].notices]
        return sorted(notices, key=lambda notice: notice.entry or 0)[:MOST_IN_A_MESSAGE]

    def note_answered(self, notices: list[OperatorNotice], now: float, gather_s: float) -> None:
        """They were taken, or refused for good."""
        self.failures, self._last_of_rule[notices[0].like.rule] = 0, now
        self._remove(notices)
        for like in {notice.like for notice in notices}:
            group = self._groups[like]
            group.gathers_s = min(max(gather_s, 2 * group.gathers_s), _LONGEST_GATHERING * gather_s)
            group.due = now + group.gathers_s

    def note_failed(self, now: float) -> list[OperatorNotice]:
        """Returns those that are now given up."""
        self._next_try = now + _RETRIES_S[min(self.failures, len(_RETRIES_S) - 1)]
        self.failures += 1
        given_up = [each for each in self if now - self._failing_since.setdefault(each, now) >= GIVE_UP_AFTER_S]
        self._remove(given_up)
        return given_up

    def _remove(self, notices: Iterable[OperatorNotice]) -> None:
        gone = set(notices)
        for like in {notice.like for notice in gone}:
            self._groups[like].notices = [each for each in self._groups[like].notices if each not in gone]
        for notice in gone:
            self._failing_since.pop(notice, None)
        self._waiting -= len(gone)


def _lull(group: _Group) -> float:
    """When a like notice counts as a first one again."""
    return group.due + 10 * group.gathers_s

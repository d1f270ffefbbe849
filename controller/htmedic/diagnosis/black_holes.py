"""Whether a family's failures on a node are the node's fault.

They are if they are unbroken there, while siblings that started at the same time or later did well elsewhere, so well
that chance cannot explain the difference. Successes from before the failures began prove nothing: a server that the whole
batch needs may have gone down since.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from htmedic.pool.families import Success, TrackRecord

CONVINCING = math.log(1e6)  # a large pool tries a great many streaks
FEWEST_SUCCESSES = 3
_SAME_TIME_S = 10


class Blame(NamedTuple):
    serials: list[int]  # of the jobs that failed there
    since: float
    successes: int  # elsewhere
    surprise: float  # minus the log of the chance of such a streak on a sound node


def streak_on(record: TrackRecord, node: str, survivors: Sequence[Success], since: float) -> dict[int, float]:
    """Each job that has failed there since the node's last success, with when it began to."""
    cleared = max([since, record.cleared.get(node, 0.0), *(each.started for each in survivors if each.node == node)])
    failures = record.failures.get(node, {}).items()
    return {serial: first if first > cleared else last for serial, (first, last) in failures if last > cleared}


def blame(record: TrackRecord, node: str, survivors: Sequence[Success], since: float) -> Blame | None:
    """`survivors` are siblings still running that have outlived a fast failure. Failures before `since` are forgotten."""
    streak = streak_on(record, node, survivors, since)
    if not streak:
        return None
    began = min(streak.values())
    lately = began - _SAME_TIME_S
    fared_well = [each for each in (*record.successes, *survivors) if each.started >= lately]
    good = Counter(each.node for each in fared_well if each.node != node)
    if good.total() < FEWEST_SUCCESSES:
        return None
    failed = {other for other, jobs in record.failures.items() if next(reversed(jobs.values())).last >= lately} - {node}
    # Other black holes must not hide this one, so a node with no success is left out, unless most nodes are like that.
    if 1 + len(failed - good.keys()) > len(good):
        return None
    failures = len(
        [1 for other in failed & good.keys() for _, last in record.failures[other].values() if last >= lately]
    )
    chance = (failures + 1) / (failures + good.total() + 2)
    return Blame(list(streak), began, good.total(), -len(streak) * math.log(chance))

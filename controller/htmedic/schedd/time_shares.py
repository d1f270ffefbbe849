"""Shares out the time that one call may spend on held jobs' policy expressions, which their owners can make dear."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from time import thread_time

from htmedic.pool.ads import HELD
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import integer, text

_AN_OWNER_S = 0.5
_A_CALL_S, _AN_OWNER_BEYOND_THAT_S = 5, 0.005


def in_shares(ads: Iterable[ClassAd]) -> Iterator[tuple[ClassAd, bool]]:
    """Each with whether its owner has time left. What the caller then spends on a held job is charged to its owner."""
    spent_s, in_all_s = defaultdict[str | None, float](float), 0.0
    for ad in ads:
        if integer(ad, "JobStatus") != HELD:
            yield ad, True
            continue
        owner = text(ad, "User") or text(ad, "Owner")
        if spent_s[owner] >= (_AN_OWNER_S if in_all_s < _A_CALL_S else _AN_OWNER_BEYOND_THAT_S):
            yield ad, False
            continue
        began = thread_time()
        yield ad, True
        took_s = thread_time() - began
        spent_s[owner] += took_s
        in_all_s += took_s

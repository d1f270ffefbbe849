"""Reads a hold from an ad that was kept, so that it can be put back."""

import classad2

from htmedic.policy.reversals import FormerHold
from htmedic.pool.ads import HELD, REMOVED
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.reading import old_syntax
from htmedic.schedd.values import integer, text


def former_hold(ad: ClassAd) -> FormerHold | None:
    """The hold that it was on or, for a job from history, that it was removed from."""
    status = integer(ad, "JobStatus")
    if status != HELD and (status, integer(ad, "LastJobStatus")) != (REMOVED, HELD):
        return None
    name = "HoldReason" if integer(ad, "HoldReasonCode") is not None else "LastHoldReason"
    if (code := integer(ad, f"{name}Code")) is None:
        return None
    reason = old_syntax(classad2.ClassAd({name: text(ad, name) or ""})).get(name, '""')
    return FormerHold(code, integer(ad, f"{name}SubCode") or 0, reason)


def persons_hold(ad: ClassAd) -> FormerHold | None:
    try:
        hold = former_hold(ad)
    except UnicodeError:  # such an ad cannot be copied either
        return None
    return hold if hold and hold.is_a_persons else None

"""How much to ask for next.

The queue's usage figures are minutes old; a kill proves only that the limit was too small. So a new request comes from
the limit that killed the job and never from its current request: deciding twice, or in two controllers, gives one raise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from htmedic.diagnosis.holds import Cause, stated_duration_s, stated_limit_mb, stated_usage_mb
from htmedic.policy.decisions import (
    DISK,
    EXECUTE_DURATION,
    JOB_DURATION,
    MEMORY,
    Change,
    Inspection,
    Outcome,
    Past,
    format_amount,
    submit_command,
)
from htmedic.policy.model import Rule
from htmedic.policy.seen import Seen

_HEADROOM = 1.1  # over a usage that HTCondor measured above the limit


class Shortage(NamedTuple):
    """In the attribute's own unit."""

    attribute: str
    limit: int | None
    usage: int | None
    ceiling: int
    largest_slot: float | None
    gently: bool = False  # it was levelling off just under its limit
    advised: int = 0  # by its growth or by its siblings


class Raise(NamedTuple):
    change: Change
    limit: int
    inherited: bool = False


class CannotRaise(NamedTuple):
    why: str
    for_now: bool = False  # the pool may change
    over_ceiling: bool = False


def shortage_of(job: Inspection, cause: Cause, rule: Rule) -> Shortage | None:
    ad = job.ad
    if cause is Cause.MEMORY:
        limit = max(ad.slot_memory_mb or 0, stated_limit_mb(ad.reason) or 0)
        usage = max(stated_usage_mb(ad.reason) or 0, job.resident_mb or 0)
        return Shortage(MEMORY, limit, usage, rule.max_memory, job.largest_memory_mb)
    if cause is Cause.DISK:
        return Shortage(DISK, job.slot_disk_kb, job.disk_usage_kb, rule.max_disk * 1024, job.largest_disk_kb)
    if cause is Cause.RUNTIME and ad.hold_code in (46, 47):
        attribute = JOB_DURATION if ad.hold_code == 46 else EXECUTE_DURATION
        return Shortage(attribute, stated_duration_s(ad.reason), None, int(rule.max_runtime), math.inf)
    return None


def informed(shortage: Shortage, rule: Rule, seen: Seen, by_siblings: bool) -> Shortage:
    """What the growth curve and the siblings add. A projection is trusted for two steps at most."""
    projected = min((seen.projected_mb or 0) * _HEADROOM, (shortage.limit or 0) * rule.factor**2)
    advised = max(math.ceil(projected), (seen.siblings_mb or 0) * by_siblings)
    return shortage._replace(gently=seen.levelled_off, advised=advised)


def after_a_kill(limit: int, factor: float, gently: bool = False, advised: int = 0) -> int:
    return max(int(limit * ((1 + factor) / 2 if gently else factor)), limit + 1, advised)


def floor_from(past: Sequence[Past], attribute: str) -> int:
    """The most that an earlier job of this lineage was given."""
    changes = (entry.change for entry in past if not entry.own and entry.outcome is Outcome.DONE)
    return max((change.after for change in changes if change and change.attribute == attribute), default=0)


def next_request(
    job: Inspection, shortage: Shortage, rule: Rule, past: Sequence[Past], check_slots: bool
) -> Raise | CannotRaise:
    attribute, limit, usage, ceiling, largest, gently, advised = shortage
    name, current = submit_command(attribute), job.value_of(attribute)
    if not limit:
        return CannotRaise("the queue does not say what limit it ran under, so there is nothing to raise from")

    def shown(value: float) -> str:
        return format_amount(attribute, value)

    floor = floor_from(past, attribute)
    wanted = max(after_a_kill(limit, rule.factor, gently, advised), math.ceil((usage or 0) * _HEADROOM), floor)
    if attribute == MEMORY and rule.memory is not None:
        wanted = rule.memory
        if wanted <= limit:
            return CannotRaise(f"{shown(wanted)} is no more than the {shown(limit)} that it has already outgrown")
    enough = max(limit, usage or 0)
    if ceiling <= enough or (wanted > ceiling and not rule.try_ceiling):
        need = (
            f"it needs more than {shown(enough)}" if ceiling <= enough else f"the next request would be {shown(wanted)}"
        )
        return CannotRaise(f"{need}, and the ceiling for {name} is {shown(ceiling)}", over_ceiling=True)
    wanted = min(wanted, ceiling)
    if check_slots:
        if largest is None:
            return CannotRaise("the collector has not said which slots the pool has", for_now=True)
        if largest <= enough:
            offer = f"the largest slot that it can match has {shown(largest)}" if largest else "it matches no slot"
            return CannotRaise(f"it needs more than {shown(enough)}, and {offer}", for_now=True)
        if (current or 0) > largest:
            why = f"its {name} of {shown(current or 0)} is more than any slot that it can match has ({shown(largest)})"
            return CannotRaise(why, for_now=True)
        wanted = int(min(wanted, largest))
    return Raise(Change(attribute, current, max(wanted, current or 0)), limit, inherited=floor > limit)

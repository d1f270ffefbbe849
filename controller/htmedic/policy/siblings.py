"""Sizes an idle job by what its siblings have shown.

Without `lower`, no job ends up with less than its owner asked for. A raise of htmedic's own may be taken back, as the
first one is a guess made before any sibling has finished.
"""

from itertools import islice

from htmedic.policy.case import Case
from htmedic.policy.decisions import MEMORY, TRIED, Change, Decision, Kind, Outcome
from htmedic.policy.model import Rule
from htmedic.pool.families import Family
from htmedic.pool.lesson import size_for
from htmedic.pool.state import Pool
from htmedic.pool.usage import peak_mb

_RUNNING_COMPARED = 100
_KEPT_FOR_RAISES = 2  # of a job's edits, so that a request which was lowered can go back up


def lesson_size(pool: Pool, family: Family, asked_mb: int) -> int | None:
    """The request that the family's lesson gives for a job that asked for this, lowering allowed."""
    if family.lesson is None:
        return None
    sizes = family.sizes = family.sizes or {}
    if (step := size_for(asked_mb)) not in sizes:
        size = family.lesson.request_for(step, len(family.running))
        if size is not None and size < step:
            # Short jobs finish first, and are often small. Those still running have a say too.
            peaks = sorted(filter(None, map(peak_mb, map(pool.last_run, islice(family.running, _RUNNING_COMPARED)))))
            size = min(step, max(size, size_for(peaks[len(peaks) * 3 // 4]))) if peaks else size
        sizes[step] = size
    return sizes[step]


def size_to_ask(current_mb: int, asked_mb: int, lesson_mb: int | None, lower: bool) -> int | None:
    """None if the current request should stay."""
    if lesson_mb is None:
        return None
    as_asked = lesson_mb == size_for(asked_mb) or (lesson_mb < asked_mb and not lower)
    wanted = asked_mb if as_asked else lesson_mb
    return None if size_for(wanted) == size_for(current_mb) else wanted


def resize(rule: Rule, case: Case, outcome: Outcome, check_slots: bool) -> Decision | None:
    ad, seen = case.job.ad, case.seen
    current, asked = ad.request_memory_mb, seen.asked_mb
    if not current or not asked:
        return None
    wanted = size_to_ask(current, asked, seen.siblings_mb, rule.lower)
    if wanted is None:
        return None
    changes = [entry for entry in case.past if entry.change and entry.change.attribute == MEMORY]
    applied = [entry for entry in changes if entry.outcome is Outcome.DONE]
    if current != next((entry.change.after for entry in reversed(applied) if entry.own and entry.change), asked):
        return None  # its owner has edited it, if only to put back what it was
    counted = TRIED if outcome is Outcome.PENDING else {Outcome.ADVISED}
    edits_left = rule.max_attempts - sum(e.own and e.rule == rule.name and e.outcome in counted for e in changes)
    if wanted > current:
        largest = case.job.largest_memory_mb if check_slots else wanted
        change = Change(MEMORY, current, min(wanted, rule.max_memory, largest or 0))
        if size_for(change.after) <= size_for(current) or edits_left <= 0:
            return None
        return Decision(
            Kind.RAISE, outcome, f"its siblings need more memory; raise {change}", rule.name, change, free=True
        )
    if ad.claimed is not None or edits_left <= _KEPT_FOR_RAISES or any(e.rule != rule.name for e in applied):
        return None  # it has a history of its own
    change = Change(MEMORY, current, wanted)
    return Decision(Kind.LOWER, outcome, f"its siblings need less memory; lower {change}", rule.name, change, free=True)

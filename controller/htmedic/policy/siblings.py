"""Sizes an idle job by what its siblings have shown.

Without `lower`, no job ends up with less than its owner asked for. A raise of htmedic's own may be taken back, as the
first one is a guess made before any sibling has finished.
"""

from collections.abc import Iterator, Sequence

from htmedic.diagnosis.findings import finding
from htmedic.diagnosis.siblings import lesson_size
from htmedic.policy.case import Case
from htmedic.policy.decisions import TRIED, Change, Decision, Kind, Outcome
from htmedic.policy.model import Rule
from htmedic.pool.families import Family
from htmedic.pool.inspections import MEMORY
from htmedic.pool.jobs import Job
from htmedic.pool.lesson import size_for
from htmedic.pool.state import Pool

_SIZED_A_SECOND = 10_000  # idle jobs of one family
_NEXT_TO_START = 50  # or as many as are running. Those behind them are edited only for a large change
_LARGE_CHANGE = 1.25
_KEPT_FOR_RAISES = 2  # of a job's edits, so that a request which was lowered can go back up


def size_to_ask(current_mb: int, asked_mb: int, lesson_mb: int | None, lower: bool) -> int | None:
    """None if the current request should stay."""
    if lesson_mb is None:
        return None
    as_asked = lesson_mb == size_for(asked_mb) or (lesson_mb < asked_mb and not lower)
    wanted = asked_mb if as_asked else lesson_mb
    return None if size_for(wanted) == size_for(current_mb) else wanted


def jobs_to_resize(pool: Pool, family: Family, rules: Sequence[Rule], now: float) -> Iterator[Job]:
    """Its idle jobs that the rules should look at. Each is noted with the size that it may get, and so comes up once."""
    family.next_sizing, family.sizes = now + len(family.idle) / _SIZED_A_SECOND, None
    lower, front = any(rule.lower for rule in rules), max(_NEXT_TO_START, len(family.running))
    sizes: dict[tuple[int, int], int | None] = {}  # a large batch has few different requests
    for place, (job, offered) in enumerate(family.idle.items() if rules else ()):
        asked, current = job.first_request_mb, offered or job.request_memory_mb
        if not asked or not current:
            continue
        if (asked, current) not in sizes:
            sizes[asked, current] = size_to_ask(current, asked, lesson_size(pool, family, asked), lower)
        if (wanted := sizes[asked, current]) is None:
            continue
        untouched = current == asked and wanted > asked
        if place < front or untouched or max(wanted, current) >= _LARGE_CHANGE * min(wanted, current):
            family.idle[job] = wanted
            yield job


def resize(rule: Rule, case: Case, outcome: Outcome, check_slots: bool) -> Decision | None:
    ad, evidence = case.job.ad, case.evidence
    current, asked = ad.request_memory_mb, evidence.asked_mb
    if not current or not asked:
        return None
    wanted = size_to_ask(current, asked, evidence.siblings_mb, rule.lower)
    if wanted is None:
        return None
    changes = [entry for entry in case.past if entry.change and entry.change.attribute == MEMORY]
    applied = [entry for entry in changes if entry.outcome is Outcome.DONE]
    if current != next((entry.change.after for entry in reversed(applied) if entry.own and entry.change), asked):
        return None  # its owner has edited it, if only to put back what it was
    counted = TRIED if outcome is Outcome.PENDING else {Outcome.ADVISED}
    edits_left = rule.max_attempts - sum(e.own and e.rule == rule.name and e.outcome in counted for e in changes)
    if wanted > current:
        largest = case.job.largest_slot if check_slots else wanted
        change = Change(MEMORY, current, min(wanted, rule.max_memory, largest or 0))
        if size_for(change.after) <= size_for(current) or edits_left <= 0:
            return None
        reason = (finding("siblings_need_more"), change.as_finding())
        return Decision(Kind.RAISE, outcome, reason, rule.name, change, free=True)
    if ad.claimed is not None or edits_left <= _KEPT_FOR_RAISES or any(e.rule != rule.name for e in applied):
        return None  # it has a history of its own
    change = Change(MEMORY, current, wanted)
    reason = (finding("siblings_need_less"), change.as_finding())
    return Decision(Kind.LOWER, outcome, reason, rule.name, change, free=True)

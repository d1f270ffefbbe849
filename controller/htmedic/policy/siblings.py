"""Sizes an idle job, and those that a factory has yet to make, by what their siblings have shown.

Without `lower`, no job ends up with less than its owner asked for. A raise of htmedic's own may be taken back, as the
first one is a guess made before any sibling has finished.
"""

from collections.abc import Iterator, Sequence

from htmedic.diagnosis.findings import finding
from htmedic.diagnosis.siblings import lesson_size
from htmedic.policy.case import Case
from htmedic.policy.clocks import Now
from htmedic.policy.decisions import TRIED, Change, Decision, Kind, Outcome
from htmedic.policy.model import Rule
from htmedic.pool.families import Family
from htmedic.pool.holds import Cause
from htmedic.pool.inspections import MEMORY
from htmedic.pool.jobs import Job
from htmedic.pool.state import Pool

_SIZED_A_SECOND = 10_000  # idle jobs of one family
_NEXT_TO_START = 50  # or as many as are running. Those behind them are edited only for a large change
_LARGE_CHANGE = 1.25
_KEPT_FOR_RAISES = 2  # of a job's edits, so that a request which was lowered can go back up


def size_to_ask(current_mb: int, asked_mb: int, lesson_mb: int | None, lower: bool, step_mb: int) -> int | None:
    """None if the current request should stay."""
    if lesson_mb is None:
        return None
    as_asked = _steps(lesson_mb, step_mb) == _steps(asked_mb, step_mb) or (lesson_mb < asked_mb and not lower)
    wanted = asked_mb if as_asked else lesson_mb
    return None if _steps(wanted, step_mb) == _steps(current_mb, step_mb) else wanted


def _steps(mb: int, step_mb: int) -> int:
    return -(-mb // step_mb)


def jobs_to_resize(pool: Pool, family: Family, rules: Sequence[Rule], now: Now) -> Iterator[Job]:
    """Its jobs that the rules should look at. Each is noted with the size that it may get, and so comes up once."""
    family.next_sizing, family.sizes = now.steady + len(family.idle) / _SIZED_A_SECOND, {}
    if not rules:
        return
    lower, front = any(rule.lower for rule in rules), max(_NEXT_TO_START, len(family.running))
    sizes: dict[tuple[object, ...], int | None] = {}  # a large batch has few different requests
    alike = bool(family.lesson and family.lesson.stands_alone)
    for place, (job, offered) in enumerate(family.idle.items()):
        asked, current = job.first_request_mb, offered or job.request_memory_mb
        if not asked or not current:
            continue
        if (key := (asked, current, job.program, alike or job.arguments_mark)) not in sizes:
            lesson_mb, step_mb = lesson_size(pool, family, job, now.wall)
            sizes[key] = size_to_ask(current, asked, lesson_mb, lower, step_mb)
        if (wanted := sizes[key]) is None:
            continue
        untouched = current == asked and wanted > asked
        if place < front or untouched or max(wanted, current) >= _LARGE_CHANGE * min(wanted, current):
            family.idle[job] = wanted
            yield job
    for factory in family.factories.values():
        job = factory.delegate
        lesson_mb, step_mb = lesson_size(pool, family, job, now.wall)
        asked = job.first_request_mb or 0
        if wanted := size_to_ask(factory.offered_mb or job.request_memory_mb or 0, asked, lesson_mb, lower, step_mb):
            factory.offered_mb = wanted
            yield job


def resize(rule: Rule, case: Case, outcome: Outcome, check_slots: bool) -> Decision | None:
    ad, evidence = case.job.ad, case.evidence
    current, asked = ad.request_memory_mb, evidence.asked_mb
    if not current or not asked:
        return None
    wanted = size_to_ask(current, asked, evidence.siblings_mb, rule.lower, evidence.step_mb)
    if wanted is None:
        return None
    changes = [e for e in case.past if e.change and e.change.attribute == MEMORY and e.kind is not Kind.SIZE_FACTORY]
    applied = [entry for entry in changes if entry.outcome is Outcome.DONE]
    given = next((entry.change.after for entry in reversed(applied) if entry.own and entry.change), None)
    untouched = current == given if given else ad.asked_mb == asked
    if not untouched or any(entry.own and entry.rule is None for entry in applied):
        return None  # a person has edited it, if only to put back what it was
    counted = TRIED if outcome is Outcome.PENDING else {Outcome.ADVISED}
    edits_left = rule.max_attempts - sum(e.own and e.rule == rule.name and e.outcome in counted for e in changes)
    if wanted < current and (ad.claimed is not None or any(e.rule != rule.name for e in applied)):
        return None  # it has a history of its own
    if (change := _change(rule, case, current, wanted, edits_left, check_slots)) is None:
        return None
    kind, why = (Kind.RAISE, "siblings_need_more") if wanted > current else (Kind.LOWER, "siblings_need_less")
    return Decision(kind, outcome, (finding(why), change.as_finding()), rule.name, change, free=True)


def resize_factory(rule: Rule, case: Case, outcome: Outcome, check_slots: bool) -> Decision | None:
    """A job that a factory makes can start at once, so no edit of the job itself would come in time."""
    ad, evidence = case.job.ad, case.evidence
    if not ad.from_factory or not evidence.asked_mb or (case.diagnosis and case.diagnosis.cause is Cause.DISK):
        return None  # whose slots were compared by their disk
    sizes_mb = ad.factory_sizes_mb or (evidence.asked_mb,)
    if sizes_mb[0] != evidence.asked_mb:
        return None  # its owner has edited the cluster, or gives each job a request of its own
    wanted = size_to_ask(sizes_mb[-1], sizes_mb[0], evidence.factory_mb, rule.lower, evidence.step_mb)
    edits_left = rule.max_attempts - len(sizes_mb[1:])
    if wanted is None or (change := _change(rule, case, sizes_mb[-1], wanted, edits_left, check_slots)) is None:
        return None
    if any(each.kind is Kind.SIZE_FACTORY and each.change == change and each.outcome in TRIED for each in case.past):
        return None
    reason = (finding("factory_needs"), change.as_finding())
    return Decision(Kind.SIZE_FACTORY, outcome, reason, rule.name, change, notify=rule.notify, free=True)


def _change(rule: Rule, case: Case, current: int, wanted: int, edits_left: int, check_slots: bool) -> Change | None:
    """Within the rule's bounds."""
    if wanted < current:
        return Change(MEMORY, current, wanted) if edits_left > _KEPT_FOR_RAISES else None
    largest, step_mb = case.job.largest_slot if check_slots else wanted, case.evidence.step_mb
    wanted = min(wanted, rule.max_memory, largest or 0)
    worthwhile = _steps(wanted, step_mb) > _steps(current, step_mb)
    return Change(MEMORY, current, wanted) if worthwhile and edits_left > 0 else None

"""How much to ask for next.

The queue's usage figures are minutes old; a kill proves only that the limit was too small. So a new request comes from
the limit that killed the job and never from its current request: deciding twice, or in two controllers, gives one raise.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from htmedic.diagnosis.evidence import Evidence
from htmedic.diagnosis.findings import Finding, finding
from htmedic.diagnosis.holds import overuse_in, stated_duration_s, stated_limit_mb, stated_usage_mb
from htmedic.policy.case import Case
from htmedic.policy.decisions import TRIED, Change, Outcome, Past
from htmedic.policy.model import Action, Rule
from htmedic.pool.clauses import SiteLimit
from htmedic.pool.holds import BY_A_NODE, Cause
from htmedic.pool.inspections import DISK, EXECUTE_DURATION, JOB_DURATION, MEMORY, Inspection

_HEADROOM = 1.1  # over a usage that HTCondor measured above the limit
_UNITS_S = {"mins|minutes": 60, "hours|hrs": 3600, "days": 86400}  # as an attribute's name may give them


class Shortage(NamedTuple):
    """In the attribute's own unit."""

    attribute: str
    limit: int | None
    usage: int | None
    ceiling: int
    largest_slot: float | None
    gently: bool = False  # it was levelling off just under its limit
    advised: int = 0  # by its growth or by its siblings
    raised_already: bool = False  # since the hold, by its owner or by another controller


class Raise(NamedTuple):
    change: Change
    limit: int
    inherited: bool = False


class CannotRaise(NamedTuple):
    why: Finding
    for_now: bool = False  # the pool may change
    over_ceiling: bool = False


def shortage_of(case: Case, rule: Rule) -> Shortage | None:
    if case.hold is None or case.diagnosis is None:
        return None
    job, hold, cause = case.job, case.hold, case.diagnosis.cause
    if rule.attribute:
        return _of_a_sites_attribute(case, rule, rule.attribute)
    if rule.action is Action.RAISE and _limited_otherwise(case):
        return None
    # A policy that sees the schedd's rounded figure holds the job again at once, unless that fits too. A node's policy
    # sees it for disk, until its own first measurement.
    rounded = hold.code not in BY_A_NODE
    if cause is Cause.MEMORY:
        limit = max(job.ad.slot_memory_mb or 0, stated_limit_mb(hold.reason) or 0)
        usage = max(stated_usage_mb(hold.reason) or 0, job.resident_mb or 0, (job.ad.usage_mb or 0) * rounded)
        return Shortage(MEMORY, limit, usage, rule.max_memory, job.largest_slot)
    if cause is Cause.DISK:
        common_kb = _common_files_kb(case)
        said = overuse_in(hold.reason, None, cause)
        usage = max(job.disk_usage_kb or 0, job.rounded_disk_usage_kb or 0, said.used or 0) + common_kb
        return Shortage(
            DISK, (job.slot_disk_kb or said.limit or 0) + common_kb, usage, rule.max_disk * 1024, job.largest_slot
        )
    if cause is Cause.RUNTIME and hold.code in (46, 47):
        attribute = JOB_DURATION if hold.code == 46 else EXECUTE_DURATION
        return Shortage(attribute, stated_duration_s(hold.reason), None, int(rule.max_runtime), math.inf)
    return None


def nothing_to_raise(case: Case, rule: Rule) -> Finding | None:
    """Why there is no shortage. None where the rule is simply not for this hold."""
    clause = case.job.clause
    if clause and clause.limit and clause.limit.capped:
        return finding("limit_capped", setting=clause.setting, attribute=clause.attribute)
    if rule.attribute:
        return None
    if clause and _limited_otherwise(case):
        return finding("limit_elsewhere", setting=clause.setting, attribute=clause.attribute)
    return finding("sites_time_limit") if case.diagnosis and case.diagnosis.cause is Cause.RUNTIME else None


def _limited_otherwise(case: Case) -> bool:
    """Whether the clause that held it would be as true with a larger request."""
    clause = case.job.clause
    if clause is None or case.diagnosis is None or clause.subject.value != case.diagnosis.cause.value:
        return False
    return clause.attribute not in (MEMORY, DISK)


def _of_a_sites_attribute(case: Case, rule: Rule, attribute: str) -> Shortage | None:
    """No ad keeps the value that the job ran under. A controller marks its raise; an owner's is told by its size."""
    clause, value = case.job.clause, case.job.value_of(attribute)
    if (
        clause
        and (clause.attribute or "").lower() != attribute.lower()
        and (clause.attribute or clause.subject.is_resource)
    ):
        return None
    found = clause.limit if clause and clause.limit else SiteLimit(value, None)
    if found.capped:
        return None
    limit = _before_any_try(case, attribute) or found.value or rule.default
    limit = limit or int(value == 0)  # a fraction, which was read as a whole number
    if limit and found.needed:
        limit = min(limit, found.needed - 1)
    needed = found.needed or _run_time(case, attribute)
    raised = attribute in case.job.site_raised or bool(value and needed and value >= math.ceil(needed * _HEADROOM))
    largest = dict(case.job.site_largest).get(attribute, math.inf)
    return Shortage(attribute, limit, found.needed, rule.ceiling or 0, largest, raised_already=raised)


def _run_time(case: Case, attribute: str) -> int | None:
    """For a hold on run time, in the unit that the attribute's name gives. Seconds are safe for any other."""
    ad = case.job.ad
    timed = case.diagnosis and case.diagnosis.cause is Cause.RUNTIME
    if not (timed and ad.entered and ad.claimed and ad.entered > ad.claimed):
        return None
    unit_s = next((each for words, each in _UNITS_S.items() if re.search(words, attribute, re.IGNORECASE)), 1)
    return math.ceil((ad.entered - ad.claimed) / unit_s)


def _before_any_try(case: Case, attribute: str) -> int | None:
    """The attribute's value, if it has been tried to raise it for this hold."""
    changes = (entry.change for entry in case.this_occasion if entry.outcome in TRIED)
    return next((change.before for change in changes if change and change.attribute == attribute), None)


def _common_files_kb(case: Case) -> int:
    """No attribute gives their size. It is what the slot lacked of the request, as that was before any try to raise it."""
    if not case.job.common_files or not case.job.slot_disk_kb:
        return 0
    return max(0, (_before_any_try(case, DISK) or case.job.ad.request_disk_kb or 0) - case.job.slot_disk_kb)


def informed(shortage: Shortage, rule: Rule, evidence: Evidence, by_siblings: bool) -> Shortage:
    """What the growth curve and the siblings add. A projection is trusted for two steps at most."""
    shortage = shortage._replace(advised=(evidence.siblings_mb or 0) * by_siblings)
    if not rule.follow_growth:
        return shortage
    projected = min((evidence.projected_mb or 0) * _HEADROOM, (shortage.limit or 0) * rule.factor**2)
    return shortage._replace(gently=evidence.levelled_off, advised=max(math.ceil(projected), shortage.advised))


def after_a_kill(limit: int, factor: float, gently: bool = False, advised: int = 0) -> int:
    return max(int(limit * ((1 + factor) / 2 if gently else factor)), limit + 1, advised)


def floor_from(past: Sequence[Past], attribute: str) -> int:
    """The most that an earlier job of this lineage was left with, as a person may have lowered a slip."""
    changes = ((entry.job, entry.change) for entry in past if not entry.own and entry.outcome is Outcome.DONE)
    return max(
        {job: change.after for job, change in changes if change and change.attribute == attribute}.values(), default=0
    )


def next_request(
    job: Inspection, shortage: Shortage, rule: Rule, past: Sequence[Past], check_slots: bool
) -> Raise | CannotRaise:
    attribute, limit, usage, ceiling, largest, gently, advised, raised_already = shortage
    current = job.value_of(attribute)
    if not limit:
        return CannotRaise(finding("no_limit_known"))
    if raised_already and current:
        return Raise(Change(attribute, current, current), limit)
    floor = floor_from(past, attribute)
    proven = max(after_a_kill(limit, rule.factor, gently), math.ceil((usage or 0) * _HEADROOM), floor)
    wanted = max(proven, advised)
    if attribute == MEMORY and rule.memory is not None:
        wanted = proven = rule.memory
        if wanted <= limit:
            return CannotRaise(finding("outgrown_already", attribute=attribute, wanted=wanted, limit=limit))
    enough = max(limit, usage or 0)
    if ceiling <= enough:
        return CannotRaise(
            finding("at_ceiling", attribute=attribute, enough=enough, ceiling=ceiling), over_ceiling=True
        )
    if wanted > ceiling and not rule.try_ceiling:
        why = finding("would_pass_ceiling", attribute=attribute, wanted=wanted, ceiling=ceiling)
        return CannotRaise(why, over_ceiling=proven > ceiling)  # a job is not removed on a forecast
    wanted = min(wanted, ceiling)
    if check_slots:
        if largest is None:
            return CannotRaise(finding("slots_unknown"), for_now=True)
        if largest <= enough:
            return CannotRaise(finding("no_larger_slot", attribute=attribute, enough=enough, largest=largest), True)
        if (current or 0) > largest:
            return CannotRaise(finding("beyond_slots", attribute=attribute, current=current, largest=largest), True)
        wanted = int(min(wanted, largest))
    return Raise(Change(attribute, current, max(wanted, current or 0)), limit, inherited=floor > limit)

"""For a clause of Requirements that no slot meets: what is wrong with it, and the nearest one that would do."""

import difflib
from bisect import bisect_left
from itertools import combinations
from typing import NamedTuple

from htmedic.diagnosis.expressions.syntax import (
    Comparison,
    Plain,
    ad_of,
    all_of,
    bare,
    by_nearness,
    comparison,
    evaluated,
    is_true,
    number,
    reference,
    references,
    renamed,
    written,
)
from htmedic.schedd.idle.mends import (
    Fault,
    brief,
    command_behind,
    is_generated,
    is_platform,
    with_clause,
)
from htmedic.schedd.idle.requests import steady
from htmedic.schedd.idle.shapes import Applicant
from htmedic.schedd.idle.slots import Offers
from htmedic.schedd.idle.table import Clause, Rows

_MOST_COMPARED = 24
_MOST_VALUES = 100  # of more, only the neighbours in the alphabet are compared
_SHOWN_VALUES = 4


class _Test(NamedTuple):
    """A clause that compares a slot's attribute with a value that the job fixes."""

    left: str
    name: str
    operator: str
    value: Plain


def always_false(offers: Offers, job: Applicant) -> Fault | None:
    for clause in job.clauses:
        reach = offers.table.reach(Clause(clause), job)
        if not (reach.slot or reach.passing or is_true(clause, job.ad)):
            return with_clause(job, clause, None, reason="always_false")
    return None


def contradiction(offers: Offers, job: Applicant) -> Fault | None:
    own = (clause for clause in job.clauses if not is_generated(clause) or is_platform(clause))
    tests = [(clause, test) for clause in own if (test := _test(offers, job, clause))][:_MOST_COMPARED]
    for (first, one), (second, other) in combinations(tests, 2):
        if one.name == other.name and _exclude(one, other):
            equalities = [clause for clause, test in tests if test.name == one.name and test.operator in ("==", "=?=")]
            choices = equalities if {first, second} <= set(equalities) else []
            rest = job.edited({"Requirements": all_of([n for n in job.clauses if n == second or n not in choices])})
            either = " || ".join(choices) or None
            return with_clause(rest, second, either, reason="contradiction", other=brief(first), either=bool(either))
    return None


def overdue(offers: Offers, job: Applicant) -> Fault | None:
    """If the job had to start before a time that has passed."""
    clause = next((each for each in job.clauses if _is_overdue(offers, job, each)), None)
    if clause and not command_behind(clause):
        return with_clause(job, clause, None, reason="overdue")
    if clause and not any(name.startswith("cron") for name in job.sources):  # else the schedd sets the next time
        return Fault({"reason": "missed_deferral", "subject": "deferral_time"}, {"DeferralTime": "time() + 10"})
    return None


def _is_overdue(offers: Offers, job: Applicant, clause: str) -> bool:
    compared = comparison(clause)
    for left, operator, right in (compared, compared.mirrored()) if compared else ():
        if left.lower() in ("time()", "currenttime") and operator[0] == "<":
            deadline = offers.table.reach(Clause(right), job)
            return not (deadline.slot or deadline.passing) and evaluated(clause, job.ad) is False
    return False


def _test(offers: Offers, job: Applicant, clause: str) -> _Test | None:
    compared = comparison(clause)
    if reference(flag := bare(clause.removeprefix("!"))):
        compared = Comparison(flag, "==" if clause.startswith("!") else "!=", "0")
    for left, operator, right in (compared, compared.mirrored()) if compared else ():
        named, other = reference(left), offers.table.reach(Clause(right), job)
        is_slots = named and (named.scope == "target" or not (named.scope or named.name in job.sources))
        if named and is_slots and not (other.slot or other.passing) and (value := evaluated(right, job.ad)) is not None:
            return _Test(left, named.name, operator, value)
    return None


def _exclude(one: _Test, other: _Test) -> bool:
    """If any value satisfies both, then so does one of theirs, one between or beyond them, or one in another case."""
    values: list[Plain] = [one.value, other.value, True, False]
    if numbers := [found for each in values if (found := number(each)) is not None]:
        values += [min(numbers) - 1, max(numbers) + 1, sum(numbers) / len(numbers), *map(float, numbers)]
    if texts := [each for each in values if isinstance(each, str)]:
        values += ["", "~" + "".join(texts), *(each + " " for each in texts), *(each.swapcase() for each in texts)]
    both = " && ".join(f"(x {each.operator} {written(each.value)})" for each in (one, other))
    sources = (repr(each) if isinstance(each, float) else written(each) for each in values)
    return not any(is_true(both, ad_of({"x": each})) for each in (*sources, "undefined"))


def fault(offers: Offers, job: Applicant, clause: str, rows: Rows, spellings: dict[str, str]) -> Fault:
    """`rows` meet its other demands."""
    table = offers.table
    if clause not in job.clauses:
        return Fault({"reason": "clause", "subject": brief(clause), "clause": brief(clause)})
    if command := command_behind(clause):
        lines = {"should_transfer_files": "YES"} if command.startswith("should_transfer_files") else {}
        return Fault({"reason": "feature", "subject": command, "clause": brief(clause)}, {}, lines)
    reach = table.reach(Clause(clause), job)
    unknown = [each for each in references(clause) if each.name in reach.slot and not table.has(each.name)]
    for each in unknown:
        if (meant := spellings.get(each.name)) and table.has(meant.lower()):
            new = renamed(clause, each.name, meant)
            return with_clause(job, clause, new, reason="misspelt", name=each.spelt, meant=meant)
        others = (name for name in reach.slot if name != each.name)
        if any(str(value).lower() == each.name for name in others for value in table.values(name, rows)):
            new = renamed(clause, each.name, written(each.spelt))
            return with_clause(job, clause, new, reason="unquoted", name=each.spelt)
    if unknown and len(unknown) == len(reach.slot):
        return with_clause(job, clause, None, reason="unknown_attribute", name=unknown[0].spelt)
    test = _test(offers, job, clause)
    values = table.values(test.name, rows) if test and comparison(clause) else []
    if test and (nearest := _nearest(test, values)):
        operator = {">": ">=", "<": "<="}.get(test.operator, test.operator)
        if type(nearest[0]) is not type(test.value):
            operator = operator.replace("=?=", "==")
        new = f"{test.left} {operator} {written(nearest[0])}"
        shown = [brief(written(each)) for each in nearest[:_SHOWN_VALUES]]
        name = test.left.rpartition(".")[2]
        more = len(nearest) > _SHOWN_VALUES
        found = with_clause(job, clause, new, reason="value", name=name, values=shown, more=more, operator=operator)
        found.figures["instead"] = brief(new)
        found.takes = {} if operator == "<=" else {test.name: number(nearest[0]) or 0}
        return found
    return with_clause(job, clause, None, reason="clause")


def _nearest(test: _Test, values: list[Plain]) -> list[Plain]:
    """The slots' values, nearest first. Of an ordering, only the one that comes closest."""
    if test.operator in ("!=", "=!=") or not values:
        return []
    numbers = sorted(found for each in values if (found := number(each)) is not None)
    if numbers and test.operator[0] in "<>":
        found = numbers[-1] if test.operator[0] == ">" else numbers[0]
        return [steady(test.name, found) if test.name == "disk" and test.operator[0] == ">" else found]
    if numbers and (wanted := number(test.value)) is not None:
        return list(by_nearness(numbers, wanted))
    spelt = {str(each).lower(): each for each in values}
    wanted_text, ordered = str(test.value).lower(), sorted(spelt)
    start = max(0, min(bisect_left(ordered, wanted_text) - _MOST_VALUES // 2, len(ordered) - _MOST_VALUES))
    close = difflib.get_close_matches(wanted_text, ordered[start : start + _MOST_VALUES], _SHOWN_VALUES + 1, 0)
    return [spelt[each] for each in close]

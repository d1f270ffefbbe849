"""Finds the clause of a hold expression that was true: `true_clause` with the job's ad, `quoted_clause` without.

A hold changes the ad, so the expression is tried on the ad as it was just before. The owner may have raised the limit
since. Then the hold's subcode and reason still tell which expression it was.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

import classad2

from htmedic.diagnosis.expressions.alternatives import Alternative, alternatives
from htmedic.diagnosis.expressions.moments import LARGEST, Moment, least, source_in, spelt_out, whole
from htmedic.diagnosis.expressions.site import NO_POLICY, PolicyExpression, SitePolicy
from htmedic.diagnosis.expressions.subjects import ClauseTopic, is_sites_own, topic_of
from htmedic.diagnosis.expressions.syntax import (
    BINDINGS_FAULTS,
    ClassAd,
    Plain,
    evaluated,
    normalised,
    number,
    operands,
    readable,
    substituted,
    unscoped,
    weight,
)
from htmedic.pool.ads import IDLE, RUNNING
from htmedic.pool.clauses import HoldClause, SiteLimit

BY_THE_JOB, BY_THE_SITE = 3, 26
_OWN = {"PeriodicHold": "periodic_hold", "OnExitHold": "on_exit_hold"}
HOLD_ATTRIBUTES = [
    *(name + part for name in _OWN for part in ("", "Reason", "SubCode")),
    *"LastJobStatus LastVacateTime JobCurrentStartDate".split(),
]
_QUOTED = re.compile(r"The (?:job attribute|system macro) (\w+) expression '(.*)' evaluated to TRUE", re.DOTALL)
_LONGEST_CLAUSE = 300
# An owner writes the reason, and the engine's own thread reads it. A larger expression is left to `true_clause`.
_LONGEST_REASON, _HEAVIEST_QUOTED = 2000, 600


def quoted_clause(reason: str | None) -> HoldClause | None:
    """For a hold or a removal whose reason only quotes the expression. None if its clauses differ in their subject."""
    return _quoted_clause(reason) if reason and len(reason) <= _LONGEST_REASON else None


@lru_cache(1024)
def _quoted_clause(reason: str) -> HoldClause | None:
    quoted = _quoted(reason)
    if quoted is None or weight(quoted.source) > _HEAVIEST_QUOTED:
        return None
    ways = alternatives(unscoped(quoted.source))
    if len({topic_of(way).subject for way in ways}) != 1:
        return None
    topics = {topic_of(way)[:2] for way in ways}
    subject, attribute = topics.pop()
    return HoldClause(quoted.setting, shown((quoted.source,)), subject, None if topics else attribute)


def true_clause(ad: ClassAd, site: SitePolicy = NO_POLICY) -> HoldClause | None:
    """For a held job with code 3 or 26. The ad needs `HOLD_ATTRIBUTES` and `site.attributes`."""
    try:
        code = whole(ad, "HoldReasonCode")
        if code == BY_THE_JOB:
            return _find_among(_own_expressions(ad), ad)
        return _find_among(site.holds, ad) if code == BY_THE_SITE else None
    except BINDINGS_FAULTS:
        return None


def _find_among(known: Sequence[PolicyExpression], ad: ClassAd) -> HoldClause | None:
    reason, subcode = str(evaluated("HoldReason", ad) or ""), whole(ad, "HoldReasonSubCode") or 0
    if quoted := _quoted(reason):
        known = (next((each for each in known if normalised(each.source) == quoted.source), quoted),)
    status, suspects = whole(ad, "LastJobStatus"), []
    for expression in known:
        if not quoted and _fixed_subcode(expression.subcode) not in (None, subcode):
            continue
        source = spelt_out(normalised(expression.source) or "false", ad)
        before = _before_the_hold(ad, [source, expression.reason, expression.subcode], status)
        if not quoted and not _is_its_mark(expression, before, subcode, reason):
            continue
        topics = _topics(source, status)
        true = [way for way in topics if before.is_true(_any_true((way,)))]
        agreed = len({topics[way].subject for way in true or topics}) == 1
        found = _clause(expression, (true or [*topics])[0], topics, before) if agreed or (true and quoted) else None
        if true:
            return found
        suspects.append(found)
    return suspects[0] if len(suspects) == 1 else None


@lru_cache(1024)
def _topics(source: str, status: int | None) -> dict[Alternative, ClauseTopic]:
    return {way: topic_of(way, status) for way in alternatives(source)}


@lru_cache(4096)
def _any_true(ways: tuple[Alternative, ...]) -> str:
    """As one expression, since each evaluation is dear. An error in one alternative does not hide the others."""
    return " || ".join(f"({' && '.join(['true', *(f'({term})' for term in way)])}) =?= true" for way in ways)


def _clause(
    expression: PolicyExpression, true: Alternative, topics: dict[Alternative, ClauseTopic], before: Moment
) -> HoldClause:
    topic = topics[true]
    alike = {way: each for way, each in topics.items() if each.subject is topic.subject}
    # A default may have a clause of its own, so the attribute may be named only in another.
    limiting = next((each for each in (topic, *alike.values()) if each.attribute), topic)
    clause = HoldClause(expression.setting, shown(true), topic.subject, limiting.attribute)
    if clause.attribute is None or not is_sites_own(clause.attribute):
        return clause
    return clause._replace(limit=_limit(clause.attribute, topic, limiting, _any_true(tuple(alike)), before))


def _limit(attribute: str, true: ClauseTopic, limiting: ClauseTopic, still_held: str, before: Moment) -> SiteLimit:
    """Found by trying values, so that the attribute's unit and the expression's arithmetic do not matter."""
    own, excess = number(before.value(attribute)), number(before.value(true.excess or "undefined"))

    def lets_it_run(value: int) -> bool:
        return not before.set(**{attribute: value}).is_true(still_held)

    def reaches_the_default(value: int) -> bool:
        left = number(before.set(**{attribute: value}).value(limiting.excess or "undefined"))
        return left is not None and excess is not None and left <= excess

    limit = int(own) if own is not None else least(reaches_the_default, 1, LARGEST)
    # Doubling first, as a site may ignore a value above its cap.
    enough = next((value for power in range(40) if lets_it_run(value := min(max(limit or 1, 1) << power, LARGEST))), 0)
    if not enough:
        return SiteLimit(limit, None, capped=True)
    needed = least(lets_it_run, 1, enough)
    return SiteLimit(limit, needed if needed != 1 else None)  # which means that the ad lacks the figures


@lru_cache(1024)
def _quoted(reason: str) -> PolicyExpression | None:
    match = _QUOTED.search(reason)
    source = match and normalised(match[2])
    return PolicyExpression(_OWN.get(match[1], match[1]), source) if match and source else None


def _own_expressions(ad: ClassAd) -> tuple[PolicyExpression, ...]:
    return tuple(
        PolicyExpression(command, *(source_in(ad, name + part) for part in ("", "Reason", "SubCode")))
        for name, command in _OWN.items()
        if source_in(ad, name) not in ("", "false")
    )


def _before_the_hold(ad: ClassAd, sources: Sequence[str], status: int | None) -> Moment:
    started, before = whole(ad, "JobCurrentStartDate"), Moment(ad, sources)
    status = status or (RUNNING if started else IDLE)
    before.set(JobStatus=status, NumHolds=max((whole(ad, "NumHolds") or 0) - 1, 0))
    if (held := whole(ad, "EnteredCurrentStatus")) is None:
        return before
    if status == IDLE or not started:
        return before.at(held).set(EnteredCurrentStatus=whole(ad, "LastVacateTime") or whole(ad, "QDate") or held)
    return before.at(held).set(EnteredCurrentStatus=started, ShadowBday=started)


def _is_its_mark(expression: PolicyExpression, before: Moment, subcode: int, reason: str) -> bool:
    """Whether it would give this reason. One that depends on the job may come out otherwise now."""
    if not expression.reason:
        return False  # HTCondor would have quoted it
    said = before.value(unscoped(expression.reason))
    if not isinstance(said, str):
        return not _is_fixed(expression.reason)
    return _words(said) == _words(reason) or (not _is_fixed(expression.reason) and subcode != 0)


@lru_cache(1024)
def _is_fixed(source: str) -> bool:
    return substituted(source, lambda _: "") == source


@lru_cache(1024)
def _fixed_subcode(source: str) -> Plain | None:
    """None if it depends on the job."""
    return (evaluated(source or "0", classad2.ClassAd()) or 0) if _is_fixed(source) else None


def _words(text: str) -> list[str]:
    return re.findall(r"[A-Za-z]{2,}", text)


@lru_cache(1024)
def shown(terms: Alternative) -> str:
    text = " && ".join(f"({term})" if len(terms) > 1 and len(operands(term, "||")) > 1 else term for term in terms)
    return readable(text or "true")[:_LONGEST_CLAUSE]

"""The kinds of hold that a site's expression can place, worked out with no job at hand."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import classad2

from htmedic.diagnosis.expressions.alternatives import alternatives
from htmedic.diagnosis.expressions.moments import LARGEST, Moment, least
from htmedic.diagnosis.expressions.site import PolicyExpression
from htmedic.diagnosis.expressions.subjects import ClauseTopic, topic_of, use_of
from htmedic.diagnosis.expressions.syntax import (
    bare,
    branches,
    evaluated,
    literals,
    normalised,
    number,
    references,
    unscoped,
)
from htmedic.pool.ads import RUNNING
from htmedic.pool.clauses import Subject

_LONGEST_PATTERN = 200


class HoldKind(NamedTuple):
    setting: str
    topic: ClauseTopic
    unlimited: ClauseTopic  # the clause for a job that lacks the attribute, which may be the same
    subcode: int | None  # None if it has none, or that depends on the job
    words: str  # that are always in its reason
    example: str  # of its reason


def kinds_of(expression: PolicyExpression) -> list[HoldKind]:
    """One for each subject, and for each attribute that limits it."""
    topics, kinds = _topics(expression.source), []
    for subject in dict.fromkeys(topic.subject for topic in topics):
        alike = [topic for topic in topics if topic.subject is subject]
        limited = {topic.attribute: topic for topic in reversed(alike) if topic.attribute}
        fixed = next((topic for topic in alike if not topic.attribute), None)
        subcode = number(evaluated(_value_for(subject, expression.subcode) or "0", classad2.ClassAd()))
        marks = (int(subcode) if subcode else None, *_reason(expression, subject))
        kinds += [HoldKind(expression.setting, each, fixed or each, *marks) for each in limited.values() or alike[:1]]
    return kinds


def _topics(source: str) -> list[ClauseTopic]:
    return [topic_of(way, RUNNING) for way in alternatives(unscoped(normalised(source) or "false"))]


def _value_for(subject: Subject, source: str) -> str:
    """Of a reason or a subcode that chooses by the clause, the branch for this subject. Empty if that is unclear."""
    source = bare(normalised(source) or "") if source else ""
    while choice := branches(source):
        subjects = {topic.subject for topic in _topics(choice[0])}
        if subjects == {subject}:
            return choice[1]
        if subject in subjects or Subject.OTHER in subjects:
            return ""
        source = choice[2]
    return source


def _reason(expression: PolicyExpression, subject: Subject) -> tuple[str, str]:
    if not expression.reason:
        quoted = f"expression '{expression.source}' evaluated"
        return quoted[:_LONGEST_PATTERN], f"The system macro {expression.setting} {quoted} to TRUE"
    source = _value_for(subject, expression.reason)
    example = evaluated(source, classad2.ClassAd({each.name: 1000 for each in references(source)})) if source else None
    if not isinstance(example, str):
        return "", ""
    texts = () if re.search(r"ifThenElse\(| \? ", source, re.IGNORECASE) else literals(source)
    said = (text.strip() for text in texts if isinstance(text, str) and text in example)
    return max(said, key=len, default="")[:_LONGEST_PATTERN], example


def in_its_unit(kind: HoldKind, amount: int) -> int | None:
    """The attribute's value that allows so many MB or seconds or, if the site caps it lower, that cap."""
    target = max(_excess(kind, amount, LARGEST) or 0, 0)
    return least(lambda value: _is_within(kind, amount, value, target), 1, LARGEST)


def default_of(kind: HoldKind) -> int | None:
    """The limit of a job that lacks the attribute."""
    excess = kind.unlimited.excess or "undefined"
    target = number(_job(kind, 0).value(excess))
    return None if target is None else least(lambda value: _is_within(kind, 0, value, target), 1, LARGEST)


def most_allowed(attribute: str, ceiling: int, requirements: Iterable[str]) -> int:
    """Within a schedd's submit requirements, against which it does not check an edit."""
    sources = list(requirements)

    def is_refused(value: int) -> bool:
        return any(evaluated(source, classad2.ClassAd({attribute: value})) is False for source in sources)

    refused = least(is_refused, 1, ceiling)
    return refused - 1 if refused and refused > 1 else ceiling


def _is_within(kind: HoldKind, amount: int, value: int, target: float) -> bool:
    excess = _excess(kind, amount, value)
    return excess is not None and excess <= target


def _excess(kind: HoldKind, amount: int, value: int) -> float | None:
    job = _job(kind, amount).set(**{kind.topic.attribute or "": value})
    return number(job.value(kind.topic.excess or "undefined"))


def _job(kind: HoldKind, amount: int) -> Moment:
    """With one core, it has used that much of the resource."""
    return Moment(classad2.ClassAd(), ()).set(RequestCpus=1, **use_of(kind.topic.subject, amount))

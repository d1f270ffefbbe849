"""Writes the `[[hold]]` entries and rules that a policy lacks for a site's holds."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from htmedic.diagnosis.expressions.holding import BY_THE_SITE
from htmedic.diagnosis.expressions.kinds import HoldKind, default_of, in_its_unit, most_allowed
from htmedic.diagnosis.expressions.subjects import is_sites_own
from htmedic.diagnosis.holds import classify
from htmedic.diagnosis.reasons.policies import unexplained
from htmedic.policy.model import Action, HoldSelector, Policy, Rule
from htmedic.pool.clauses import Subject
from htmedic.pool.holds import Cause, Hold
from htmedic.views.wording.site_policy import about, remedy_for
from htmedic_protocol.text import printable

Keys = dict[str, str | int | float]
_CEILINGS = {Cause.MEMORY: "max_memory", Cause.DISK: "max_disk", Cause.RUNTIME: "max_runtime"}
_SHORTEST_WORDS = 4
_FEWEST_ATTEMPTS = 4  # a site's default may be far below what a job needs


class Placed(NamedTuple):
    """A kind of hold, and the code that its daemon gives it."""

    code: int
    kind: HoldKind

    @property
    def example(self) -> Hold:
        return Hold(self.code, self.kind.subcode or 0, self.kind.example)

    @property
    def meaning(self) -> tuple[Subject, str | None]:
        return self.kind.topic[:2]

    @property
    def cause(self) -> Cause:
        """By the expression or, where that tells nothing, by the reason."""
        subject = self.kind.topic.subject
        if subject is Subject.OTHER and (by_text := classify(self.example).cause) in _CEILINGS:
            return by_text
        return Cause(subject.value) if subject.is_resource else Cause.UNKNOWN


def entries_for(every: Sequence[Placed], policy: Policy, requirements: Sequence[str]) -> dict[Placed, str]:
    """As TOML, which is empty where the policy needs nothing. Holds that are alike get the same text."""
    names, written, entries = set(policy.rules_by_name), dict[str, str](), {}
    for placed in every:
        selector = _selector(placed, [each for each in every if each.meaning != placed.meaning])
        tables = list(_tables(placed, selector, policy, requirements))
        if (key := repr(tables)) not in written:
            comment = f"# {printable(placed.kind.setting)}: {about(*placed.meaning)}\n"
            text = "\n".join(_toml(table, _named(keys, names) if table == "rule" else keys) for table, keys in tables)
            written[key] = text and comment + text
        entries[placed] = written[key]
    return entries


def _selector(placed: Placed, others: Sequence[Placed]) -> Keys | None:
    """What tells these holds from the site's others, if anything but the job's ad does."""
    kind, rivals = placed.kind, [each for each in others if each.code == placed.code]
    by_subcode: Keys = {"subcode": kind.subcode} if kind.subcode else {}
    usable = len(kind.words) >= _SHORTEST_WORDS and (placed.code == BY_THE_SITE or "evaluated to" not in kind.example)
    by_words: Keys = {"reason": re.escape(kind.words).replace("\\ ", " ")} if usable else {}
    for keys in filter(None, (by_subcode, by_words, by_subcode | by_words)):
        if not any(HoldSelector.model_validate(keys).selects(rival.example) for rival in rivals):
            return {"code": placed.code} | keys
    return None if rivals or placed.code != BY_THE_SITE else {"code": placed.code}


def _tables(
    placed: Placed, selector: Keys | None, policy: Policy, requirements: Sequence[str]
) -> Iterator[tuple[str, Keys]]:
    (subject, attribute), cause, example = placed.meaning, placed.cause, placed.example
    rules = [rule for rule in policy.rule if (rule.code or rule.subcode or rule.reason) and rule.selects(example)]
    rules = [rule for rule in rules if rule.action is not Action.NOTIFY and (not rule.cause or cause in rule.cause)]
    as_it_is = policy.classify(example)
    is_named = bool(rules or as_it_is.built_in) or (as_it_is.cause is cause and not as_it_is.needs_naming)
    is_only_reported = cause is as_it_is.cause is Cause.UNKNOWN and as_it_is != unexplained(placed.code)
    if selector and not is_named and not is_only_reported:
        remedy = remedy_for(subject, attribute)
        yield "hold", selector | {"cause": cause.value} | ({"remedy": remedy} if remedy else {})
    if not subject.is_resource or any(rule.action is Action.LEAVE for rule in rules):
        return
    selection = (selector or {"code": placed.code}) | {"cause": cause.value}
    usual, name = policy.rules_by_name[cause.value], f"site-{attribute or cause.value}"
    raising: Keys = {"action": "raise", "factor": usual.factor, "max_attempts": usual.max_attempts}
    raising |= {"mode": usual.mode.value} if usual.mode else {}
    if attribute and is_sites_own(attribute):
        raisers = (rule for rule in policy.rule if (rule.attribute or "").lower() == attribute.lower())
        if not any(rule.selects(example) for rule in raisers):
            yield "rule", {"name": name} | selection | raising | _own_attribute(placed, attribute, usual, requirements)
    elif attribute and not selector and not is_named:
        yield "rule", {"name": name} | selection | raising | {_CEILINGS[cause]: _ceiling(usual, cause)}
    elif not attribute and selector and placed.code != BY_THE_SITE and cause is not Cause.RUNTIME and not rules:
        yield "rule", {"name": f"{name}-fixed"} | selection | {"action": "leave"}  # the ad does not show that it is


def _ceiling(rule: Rule, cause: Cause) -> int:
    return int(getattr(rule, _CEILINGS[cause]))


def _own_attribute(placed: Placed, attribute: str, usual: Rule, requirements: Sequence[str]) -> Keys:
    """Its ceiling is that of the built-in rule for the cause. A schedd's default is read when a job is judged."""
    most = _ceiling(usual, placed.cause)
    ceiling = most_allowed(attribute, in_its_unit(placed.kind, most) or most, requirements)
    default = None if placed.code == BY_THE_SITE else default_of(placed.kind)
    attempts = max(usual.max_attempts, _FEWEST_ATTEMPTS)
    keys: Keys = {"max_attempts": attempts, "attribute": attribute, "ceiling": ceiling}
    return keys | ({"default": default} if default else {})


def _named(keys: Keys, taken: set[str]) -> Keys:
    stem = str(keys["name"]).lower()[:60]
    name = next(name for number in count(1) if (name := stem if number == 1 else f"{stem}-{number}") not in taken)
    taken.add(name)
    return keys | {"name": name}


def _toml(table: str, keys: Keys) -> str:
    """JSON's numbers and strings are TOML's too."""
    values = {
        key: int(value) if isinstance(value, float) and value.is_integer() else value for key, value in keys.items()
    }
    return f"[[{table}]]\n" + "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items()
    )

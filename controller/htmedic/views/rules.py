"""The rules in force, and how often each has fired."""

import time
from collections import Counter, defaultdict
from typing import Any, get_args

from pydantic import BaseModel

from htmedic.policy.model import Action, Mode
from htmedic.store.database import read_meta
from htmedic.views.actions import decided_since
from htmedic.views.answers.acting import RuleInForce, Rules
from htmedic.views.own_policy import policy_shown
from htmedic.views.reading import Reader
from htmedic.views.repairs import repairs
from htmedic_protocol.units import format_duration, format_size, parse_duration_s, parse_size_mb

_CEILINGS = {"memory": "max_memory", "disk": "max_disk", "runtime": "max_runtime"}


def rules(reader: Reader) -> Rules:
    """In the order in which they are tried. `settings` and `limits` are written as in a policy file."""
    policy = policy_shown(reader)
    day, ever = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    for counts, since in ((day, time.time() - 86400), (ever, 0)):
        for name, _, outcome, count in decided_since(reader, since):
            counts[name][outcome] += count
    fates, listed = {each.rule: each.fates for each in repairs(reader).rules}, []
    for rule in policy.rule:
        fields = type(rule).model_fields
        shown = {name for name, field in fields.items() if getattr(rule, name) != field.default}
        if rule.action in (Action.RAISE, Action.RELEASE, Action.RESUBMIT):
            shown.add("max_attempts")
        if rule.action is Action.RAISE:
            ceilings = (key for cause, key in _CEILINGS.items() if not rule.cause or cause in rule.cause)
            shown |= {"factor", *(() if rule.attribute else ceilings)}
        last = reader.db.execute(
            "SELECT time FROM journal WHERE rule = ? ORDER BY id DESC LIMIT 1", (rule.name,)
        ).fetchone()
        paused = policy.mode_of(rule) is Mode.ACT and bool(read_meta(reader.db, "paused"))
        listed.append(
            RuleInForce(
                name=rule.name,
                mode=policy.mode_of(rule),
                paused=paused,
                action=rule.action,
                state=" or ".join(rule.job_states),
                settings=_written(rule, shown - {"name", "mode", "action", "state"}),
                last_day=day[rule.name],
                ever=ever[rule.name],
                last=last and last[0],
                repairs=fates.get(rule.name, {}),
            )
        )
    return Rules(
        rules=listed,
        repairs_by_hand=fates.get(None, {}),
        limits=_written(policy.limits),
        detect=_written(policy.detect),
        scope=_written(policy.scope),
        site_holds=[{key: text for key, text in _written(hold).items() if text} for hold in policy.hold],
    )


def _written(section: BaseModel, names: set[str] | None = None) -> dict[str, str]:
    written = {}
    for name, field in type(section).model_fields.items():
        if names is None or name in names:
            notes = [*field.metadata, *(note for part in get_args(field.annotation) for note in get_args(part))]
            written[name] = _text(getattr(section, name), [getattr(note, "func", None) for note in notes])
    return written


def _text(value: Any, parsers: list[object]) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return (
            format_size(value)
            if parse_size_mb in parsers
            else format_duration(value)
            if parse_duration_s in parsers
            else f"{value:.15g}"
        )
    return "" if value is None else str(value)

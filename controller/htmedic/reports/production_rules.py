"""Finds a batch's name in an sPHENIX production rule file, as sphenixprod builds it."""

import difflib
import re
from pathlib import Path
from string import Formatter

import yaml

from htmedic_protocol.errors import HtmedicError

_INSTEAD = "give --base_batchname instead"
_DEFAULTS = {"nevents": 0, "min_run_events": 100000, "min_run_time": 300, "cut_segment": 1, "intriplet": None}
# sphenixprod fills these in for each job's arguments and log, and leaves them as they are in a batch's name.
_LEFT_AS_WRITTEN = {name: f"{{{name}}}" for name in "outbase logbase inbase run seg daqhost inputs".split()}
_TOO_WIDE = re.compile(r"\d{4}")


def batch_name(path: Path, rule_name: str) -> str:
    """The rule's `job.batch_name` with its fields filled in, and without the branch that is put before it."""
    rule, where = _rule(path, rule_name), f'{path}: rule "{rule_name}"'
    template = _section(rule, "job").get("batch_name")
    if not isinstance(template, str) or not template:
        raise HtmedicError(f"{where} has no batch_name under job; {_INSTEAD}")
    if "$(" in template:
        raise HtmedicError(f'{where} is written for slurp: only its submission expands "{template}"; {_INSTEAD}')
    try:
        parts = list(Formatter().parse(template))
    except ValueError:
        raise HtmedicError(f'{where} has an unmatched brace in its batch_name "{template}"; {_INSTEAD}') from None
    fields, name = _fields(rule, rule_name), ""
    for literal, field, layout, conversion in parts:
        name += literal
        if field is None:
            continue
        if field not in fields:
            raise HtmedicError(f"{where} gives no value for {{{field}}}{_why_missing(field, fields)}; {_INSTEAD}")
        if (text := _laid_out(fields[field], layout or "", conversion)) is None:
            raise HtmedicError(f"{where} has a value for {{{field}}} that does not fit its batch_name; {_INSTEAD}")
        name += text
    return name


def _fields(rule: object, rule_name: str) -> dict[str, object]:
    job, params = _section(rule, "job"), _section(rule, "params")
    fields = {**_DEFAULTS, **_section(rule, "input"), **params, **_LEFT_AS_WRITTEN, "rule_name": rule_name}
    fields |= {name: job.get(name) for name in ("comment", "neventsper")}
    fields |= {alias: params[name] for alias, name in (("buildarg", "build"), ("tag", "dbtag")) if name in params}
    if {"build", "dbtag"} <= fields.keys() and isinstance(fields.get("version"), int):
        fields["outtriplet"] = f"{str(fields['build']).replace('.', '')}_{fields['dbtag']}_v{fields['version']:03d}"
    return fields


def _why_missing(field: str, fields: dict[str, object]) -> str:
    if field != "outtriplet":
        return ""
    if lacking := [name for name in ("build", "dbtag", "version") if name not in fields]:
        return f", as params has no {lacking[0]}"
    return f", as its version {fields['version']!r} is not a whole number"


def _laid_out(value: object, layout: str, conversion: str | None) -> str | None:
    if isinstance(value, list | dict) or _TOO_WIDE.search(layout):
        return None
    try:
        return format(Formatter().convert_field(value, conversion), layout)
    except (ValueError, TypeError, OverflowError):
        return None


def _rule(path: Path, rule_name: str) -> object:
    try:
        loaded = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError) as error:  # as from `!!bool x`
        raise HtmedicError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    rules = {str(name): rule for name, rule in loaded.items()} if isinstance(loaded, dict) else {}
    if rule_name in rules:
        return rules[rule_name]
    for host in rules.values():
        if config := _section(host, rule_name).get("config"):
            raise HtmedicError(f"{path} is an autopilot file, which only steers; give --config its rule file, {config}")
    close = difflib.get_close_matches(rule_name, rules, 3, cutoff=0)
    raise HtmedicError(f'{path} has no rule "{rule_name}"' + (f"; it has {', '.join(close)}" if close else ""))


def _section(rule: object, name: str) -> dict[str, object]:
    section = rule.get(name) if isinstance(rule, dict) else None
    return section if isinstance(section, dict) else {}

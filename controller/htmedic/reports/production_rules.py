"""Finds a batch's name in an sPHENIX production rule file, as sphenixprod builds it.

sphenixprod discards the keys that it does not know. In a rule that it would not load, every key counts as written.
"""

import difflib
import re
from contextlib import suppress
from pathlib import Path
from string import Formatter

import yaml

from htmedic_protocol.bounded import read_at_most
from htmedic_protocol.errors import HtmedicError

_INSTEAD = "give --base_batchname instead"
_MOST_KEYS = 1_000_000
_REQUIRED_PARAMS = {"dsttype", "period", "build", "dbtag", "version"}
_KNOWN_PARAMS = _REQUIRED_PARAMS | {"dataset", "physicsmode"}
_REQUIRED_IN_JOB = {"script", "payload", "neventsper", "log", "priority"}
_INPUT_DEFAULTS = {"min_run_events": 100000, "min_run_time": 300, "cut_segment": 1, "intriplet": None}
# sphenixprod fills these in for each job's arguments and log, and leaves them as they are in a batch's name.
_LEFT_AS_WRITTEN = {name: f"{{{name}}}" for name in "outbase logbase inbase run seg daqhost inputs".split()}
_FIELD = re.compile(r"\{(\w*+)(?::([0-9d]{1,4}))?[^{}]*\}")
_TOO_WIDE = re.compile(r"\d{4}|\{")


def batch_name(path: Path, rule_name: str) -> str:
    """The rule's `job.batch_name` with its fields filled in, and without the branch that is put before it."""
    rule, where = _rule(path, rule_name), f'{path}: rule "{rule_name}"'
    template = _section(rule, "job").get("batch_name")
    if not isinstance(template, str) or not template:
        raise HtmedicError(f"{where} has no batch_name under job; {_INSTEAD}")
    if "$(" in template:
        raise HtmedicError(f'{where} is written for slurp: only its submission expands "{template}"; {_INSTEAD}')
    fields = _sphenixprod_fields(rule, rule_name)
    if _is_complete(rule) and (name := _formatted(template, fields)):
        return name
    written = _section(rule, "input") | _section(rule, "params")
    return _filled_in(template, fields | written | _derived(written), where)


def _is_complete(rule: object) -> bool:
    """Whether it has the keys that sphenixprod requires, and not the one that marks a rule as outdated."""
    job, params = _section(rule, "job"), _section(rule, "params")
    return params.keys() >= _REQUIRED_PARAMS and job.keys() >= _REQUIRED_IN_JOB and not job.get("arguments")


def _sphenixprod_fields(rule: object, rule_name: str) -> dict[str, object]:
    params = {name: value for name, value in _section(rule, "params").items() if name in _KNOWN_PARAMS}
    inputs = {name: _section(rule, "input").get(name, default) for name, default in _INPUT_DEFAULTS.items()}
    job = {name: _section(rule, "job").get(name) for name in ("comment", "neventsper")}
    return {**params, **_derived(params), **inputs, **job, **_LEFT_AS_WRITTEN, "rule_name": rule_name, "nevents": 0}


def _derived(values: dict[str, object]) -> dict[str, object]:
    if not {"build", "dbtag"} <= values.keys():
        return {}
    derived = {"buildarg": values["build"], "tag": values["dbtag"]}
    if isinstance(version := values.get("version"), int):
        derived["outtriplet"] = f"{str(values['build']).replace('.', '')}_{values['dbtag']}_v{version:03d}"
    return derived


def _formatted(template: str, fields: dict[str, object]) -> str | None:
    """By Python's own rules, as in sphenixprod, but with no reach into a value's attributes and no huge padding."""
    with suppress(ValueError, TypeError, OverflowError):
        used = [(field, layout or "") for _, field, layout, _ in Formatter().parse(template) if field is not None]
        if all(field in fields and _is_plain(fields[field]) and not _TOO_WIDE.search(layout) for field, layout in used):
            return template.format_map(fields)
    return None


def _filled_in(template: str, fields: dict[str, object], where: str) -> str:
    def fill(match: re.Match[str]) -> str:
        field, layout = match[1], match[2] or ""
        if field not in fields:
            raise HtmedicError(f"{where} gives no value for {match[0]}{_why_missing(field, fields)}; {_INSTEAD}")
        with suppress(ValueError, TypeError, OverflowError):
            if _is_plain(fields[field]):
                return format(fields[field], layout)
        raise HtmedicError(f"{where} has a value for {{{field}}} that does not fit its batch_name; {_INSTEAD}")

    return _FIELD.sub(fill, template)


def _is_plain(value: object) -> bool:
    """With YAML's aliases, a short file can hold a list that is too long to print."""
    return not isinstance(value, list | dict)


def _why_missing(field: str, fields: dict[str, object]) -> str:
    if field != "outtriplet":
        return ""
    if lacking := [name for name in ("build", "dbtag", "version") if name not in fields]:
        return f", as params has no {lacking[0]}"
    return f", as its version {fields['version']!r} is not a whole number"


class _RuleLoader(yaml.SafeLoader):
    """Each `<<: *a` copies all the keys of `a`, so a short file could fill the memory."""

    keys = 0

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        self.keys += len(node.value)
        if self.keys > _MOST_KEYS:
            raise ValueError(f"with its merges, it has over {_MOST_KEYS:,} keys")


def _rule(path: Path, rule_name: str) -> object:
    with path.open("rb") as file:
        content = read_at_most(file, 1, path, _INSTEAD)
    try:
        loaded = yaml.load(content, _RuleLoader)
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

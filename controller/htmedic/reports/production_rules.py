"""Finds a batch's name in an sPHENIX production rule file."""

import difflib
import re
from pathlib import Path

import yaml

from htmedic_protocol.errors import HtmedicError

_FIELD = re.compile(r"\{(\w*)(?::([0-9d]{1,4}))?[^{}]*\}")
_INSTEAD = "give --base_batchname instead"


def batch_name(path: Path, rule_name: str) -> str:
    """The rule's `job.batch_name`, with its fields filled in from the rule's `params` and `input`."""
    rule = _rule(path, rule_name)
    template = _section(rule, "job").get("batch_name")
    if not isinstance(template, str) or not template:
        raise HtmedicError(f'{path}: rule "{rule_name}" has no batch_name under job; {_INSTEAD}')
    fields = _section(rule, "input") | _section(rule, "params")
    if {"build", "dbtag"} <= fields.keys():
        fields |= {"buildarg": fields["build"], "tag": fields["dbtag"]}
        if isinstance(fields.get("version"), int):
            fields["outtriplet"] = f"{str(fields['build']).replace('.', '')}_{fields['dbtag']}_v{fields['version']:03d}"

    def fill(field: re.Match[str]) -> str:
        try:
            return format(fields[field[1]], field[2] or "")
        except (KeyError, ValueError, TypeError):
            raise HtmedicError(f'{path}: rule "{rule_name}" gives no value for {field[0]}; {_INSTEAD}') from None

    return _FIELD.sub(fill, template)


def _rule(path: Path, rule_name: str) -> object:
    try:
        rules = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError) as error:  # as from `!!bool x`
        raise HtmedicError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    names = [str(name) for name in rules] if isinstance(rules, dict) else []
    if rule_name not in names:
        close = difflib.get_close_matches(rule_name, names, 3, cutoff=0)
        raise HtmedicError(f'{path} has no rule "{rule_name}"' + (f"; it has {', '.join(close)}" if close else ""))
    return list(rules.values())[names.index(rule_name)]


def _section(rule: object, name: str) -> dict[str, object]:
    section = rule.get(name) if isinstance(rule, dict) else None
    return section if isinstance(section, dict) else {}

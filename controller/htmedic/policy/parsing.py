"""Makes a Policy from a policy file laid over the built-in one."""

import tomllib

from htmedic.policy.default import DEFAULT_POLICY
from htmedic.policy.model import Action, Mode, Policy, Rule
from htmedic.toml_model import line_of, read_toml, validate
from htmedic_protocol.errors import HtmedicError


def parse_policy(content: bytes = b"", name: str = "policy", act: bool = False) -> Policy:
    data, text = read_toml(content, name)
    own_rules, _ = (_tables(data, key, text, name) for key in ("rule", "hold"))
    policy = validate(Policy, data | {"rule": []}, text, name)
    built_in = {rule["name"]: rule for rule in tomllib.loads(DEFAULT_POLICY)["rule"]}
    given: dict[str, Rule] = {}
    for index, own in enumerate(own_rules):
        rule = validate(Rule, built_in.get(str(own.get("name")), {}) | own, text, name, under=("rule", index))
        if mistake := _mistake_in(rule, policy, given):
            raise HtmedicError(f"{name}:{line_of(text, ('rule', index))}: {mistake}")
        given[rule.name] = rule
    rules = [rule for rule in given.values() if rule.name not in built_in]
    rules += [given.get(rule_name) or Rule.model_validate(rule) for rule_name, rule in built_in.items()]
    return policy.model_copy(update={"rule": tuple(rules), "act": policy.act or act})


def _mistake_in(rule: Rule, policy: Policy, earlier: dict[str, Rule]) -> str | None:
    if rule.name in earlier:
        return f'a second rule is named "{rule.name}"; give it another name'
    worth_advice = (rule.finding or rule.problem) and rule.mode is not Mode.ACT
    silent = rule.mode is Mode.OFF or worth_advice
    if (rule.notify or rule.action is Action.NOTIFY) and not silent and not policy.notify.has_receivers:
        return f'rule "{rule.name}" has nowhere to notify; set url or apprise under [notify]'
    return None


def _tables(data: dict[str, object], key: str, text: str, name: str) -> list[dict[str, object]]:
    tables = data.get(key, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise HtmedicError(f"{name}:{line_of(text, (key,))}: write each {key} under [[{key}]], with two brackets")
    return tables

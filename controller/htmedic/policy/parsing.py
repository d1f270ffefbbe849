"""Makes a Policy from a policy file laid over the built-in one."""

from typing import Any

from htmedic.policy.default import DEFAULT_POLICY
from htmedic.policy.model import Action, Mode, Policy, Rule
from htmedic.toml_model import line_of, read_toml, validate
from htmedic_protocol.errors import HtmedicError


def parse_policy(content: bytes = b"", name: str = "policy", act: bool = False) -> Policy:
    data, text = read_toml(content, name)
    for key in ("rule", "hold"):
        if not isinstance(data.get(key, []), list) or not all(isinstance(item, dict) for item in data.get(key, [])):
            raise HtmedicError(f"{name}:{line_of(text, (key,))}: write each {key} under [[{key}]], with two brackets")
    own_rules = data.pop("rule", [])
    policy = validate(Policy, data, text, name)

    built_in: dict[str, Any] = {rule["name"]: rule for rule in read_toml(DEFAULT_POLICY.encode(), "")[0]["rule"]}
    given: dict[str, Rule] = {}
    for index, own in enumerate(own_rules):
        rule = validate(Rule, built_in.get(str(own.get("name")), {}) | own, text, name, under=("rule", index))
        where = f"{name}:{line_of(text, ('rule', index))}"
        if rule.name in given:
            raise HtmedicError(f'{where}: a second rule is named "{rule.name}"; give it another name')
        silent = rule.mode is Mode.OFF or (rule.finding and rule.mode is not Mode.ACT)  # its advice is worth having
        if (rule.notify or rule.action is Action.NOTIFY) and not silent and not policy.notify.url:
            raise HtmedicError(f'{where}: rule "{rule.name}" has nowhere to notify; set url under [notify]')
        given[rule.name] = rule
    rules = [rule for rule in given.values() if rule.name not in built_in]
    rules += [given.get(rule_name) or Rule.model_validate(rule) for rule_name, rule in built_in.items()]
    return policy.model_copy(update={"rule": tuple(rules), "act": policy.act or act})

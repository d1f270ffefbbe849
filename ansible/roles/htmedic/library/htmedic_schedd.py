#!/usr/bin/python
"""On the controller: keeps an access point's token, and uses it to make the user record on each schedd there."""

from __future__ import annotations

import json
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import CONTROLLER, Failure, read_text, run, serve, token_of, write_file


def introduce(module: AnsibleModule, machine: str, token: str, script: str, **request: Any) -> dict[str, Any]:
    """`script` needs HTCondor's bindings, so it runs in the controller's release."""
    path = token_of(machine)
    changed = read_text(path) != token
    if changed and module.check_mode:
        return {"changed": True}
    if not (python := CONTROLLER.program("python")):
        raise Failure("the controller is not installed; run deploy.yml with the controller among its hosts")
    if changed:
        write_file(path, token, 0o600, owner=CONTROLLER.user)
    request |= {"machine": machine, "check": module.check_mode}
    answer = json.loads(run(python, "-I", "-W", "ignore", "-c", script, user=CONTROLLER, stdin=json.dumps(request)))
    if not answer["schedds"]:
        module.warn(f"the collector lists no schedd on {machine}; run deploy.yml again once it does")
    return {"changed": changed or bool(answer["recorded"]), **answer}


if __name__ == "__main__":
    serve(
        introduce,
        machine={"type": "str", "required": True},
        token={"type": "str", "required": True, "no_log": True},
        script={"type": "str", "required": True},
        read_only={"type": "bool", "required": True},
        submit={"type": "dict", "default": {}},
    )

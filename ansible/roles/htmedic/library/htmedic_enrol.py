#!/usr/bin/python
"""On the controller: enrols and retires nodes, and tells its own public key. A running controller needs no restart."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import (
    CONTROLLER,
    ROSTER,
    Failure,
    ask_controller,
    read_json,
    serve,
    token_of,
    write_json,
)


def enrol_one(node: dict[str, Any]) -> str | None:
    schedds = [f"--schedd={name}" for name in node["schedds"]]
    try:
        ask_controller("keys", "enrol", "--replace", *schedds, node["machine"], node["key"])
    except Failure as error:
        return str(error)
    return None


def change(
    module: AnsibleModule, nodes: list[dict[str, Any]], inventory: list[str], retire: list[str]
) -> dict[str, Any]:
    """One node that cannot be enrolled stops no other: `refused` gives the reason for each."""
    if module.check_mode and not CONTROLLER.program():
        return {"changed": bool(nodes), "controller_key": "(not made yet)", "refused": {}}
    enrolled = {node["name"]: node for node in ask_controller("keys", "list")["nodes"]}
    before = read_json(ROSTER)
    roster, refused, due = dict(before), {}, []
    revoke = [roster.pop(host, host.lower()) for host in retire]
    for node in nodes:
        host, machine = node["host"], node["machine"]
        twin = next((other for other, name in roster.items() if name == machine and other != host), None)
        if twin in inventory:
            refused[host] = f"HTCondor calls both it and {twin} {machine}; give each its own NETWORK_HOSTNAME"
            continue
        roster.pop(twin, None)  # the same host, under the name that the inventory had for it
        if roster.get(host, machine) != machine:
            revoke.append(roster[host])
        roster[host], known = machine, enrolled.get(machine, {"keys": [], "schedds": []})
        if known["keys"] != [node["key"]] or set(node["schedds"]) - set(known["schedds"]):
            due.append(node)
    revoke = [machine for machine in revoke if machine in enrolled]
    if not module.check_mode:
        for machine in revoke:
            ask_controller("keys", "revoke", machine)
            if retire:
                token_of(machine).unlink(missing_ok=True)
        with ThreadPoolExecutor(4) as threads:
            refused |= {node["host"]: why for node, why in zip(due, threads.map(enrol_one, due)) if why}
        if roster != before:
            write_json(ROSTER, roster)
    has_key = (CONTROLLER.state_dir / "keys" / "controller.key").exists()
    return {
        "changed": bool(due or revoke) or roster != before,
        "controller_key": ask_controller("keys", "create")["public_key"] if has_key else "(not made yet)",
        "enrolled": [node["machine"] for node in due if node["host"] not in refused],
        "revoked": revoke,
        "refused": refused,
    }


if __name__ == "__main__":
    serve(
        change,
        nodes={"type": "list", "elements": "dict", "default": []},  # each with host, machine, key and schedds
        inventory={"type": "list", "elements": "str", "default": []},
        retire={"type": "list", "elements": "str", "default": []},
    )

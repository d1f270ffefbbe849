#!/usr/bin/python
"""On the controller: waits to hear from hosts, and says what is wrong with the others. Changes nothing."""

from __future__ import annotations

import time
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import CONTROLLER, ROSTER, Failure, ask_controller, is_active, read_json, serve

_LOOK_EVERY_S = 1.5


def fault_of(node: dict[str, Any] | None, since: float, must_be_well: bool) -> str | None:
    if node is None or node["state"] == "revoked":
        return "it is not enrolled"
    if node["state"] != "reporting" or node["seen"] < since:
        return "the controller hears nothing from it; see journalctl -u htmedic-agent there, and check the firewall"
    return "; ".join(node["problems"]) or None if must_be_well else None


def listen(module: AnsibleModule, hosts: list[str], timeout: int, well: list[str]) -> dict[str, Any]:
    """With a time-out, only what is heard from now on counts. Hosts in `well` must also report no problem."""
    if not is_active(CONTROLLER.unit):
        raise Failure(f"{CONTROLLER.unit} is not running on the controller; run deploy.yml for it")
    roster, since, give_up = read_json(ROSTER), time.time() if timeout else 0, time.monotonic() + timeout
    nodes, faults = {}, {}
    while hosts:
        time.sleep(min(timeout, _LOOK_EVERY_S))
        by_name = {node["name"]: node for node in ask_controller("nodes")["nodes"]}
        nodes = {host: by_name.get(roster.get(host)) for host in hosts}
        faults = {host: fault for host, node in nodes.items() if (fault := fault_of(node, since, host in well))}
        if not faults or time.monotonic() >= give_up:
            break
    problems = {host: node["problems"] for host, node in nodes.items() if node and host not in faults}
    return {
        "changed": False,
        "faults": faults,
        "problems": {host: some for host, some in problems.items() if some},
        "well": [host for host, some in problems.items() if not some],
    }


if __name__ == "__main__":
    serve(
        listen,
        hosts={"type": "list", "elements": "str", "required": True},
        timeout={"type": "int", "default": 0},
        well={"type": "list", "elements": "str", "default": []},
    )

#!/usr/bin/python
"""Opens the controller's ports where firewalld runs, and closes those that it opened earlier and that are not needed now.

A port that the site had opened is never closed. Nothing is reloaded, as that would drop the site's runtime rules.
"""

from __future__ import annotations

import ipaddress
from typing import Any, NamedTuple

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import ETC, Failure, attempt, read_json, run, serve, write_json

_OPENED = ETC / "firewall.json"
_USUAL_PORT = "9631"
_INVALID_ZONE = 112  # firewalld's exit code

_RUNTIME, _PERMANENT, _OFFLINE = ("firewall-cmd",), ("firewall-cmd", "--permanent"), ("firewall-offline-cmd",)


class Opening(NamedTuple):
    zone: str
    port: str  # as in 9631/tcp

    def words(self, verb: str) -> tuple[str, str]:
        return f"--zone={self.zone}", f"--{verb}-port={self.port}"


def outward_port(address: str) -> str | None:
    """Of `host` or `host:port`. None on loopback, and where the port is picked anew at each start."""
    host, port = address.strip().removeprefix("tcp://"), _USUAL_PORT
    if host.count(":") == 1 or "]:" in host:
        host, _, port = host.rpartition(":")
    try:
        loopback = ipaddress.ip_address(host.strip("[] ")).is_loopback
    except ValueError:
        loopback = host.strip("[] ") in ("localhost", "lo")
    return f"{int(port)}/tcp" if not loopback and port.isdigit() and int(port) else None


def is_open(command: tuple[str, ...], opening: Opening) -> bool:
    done = attempt(*command, *opening.words("query"))
    if done.returncode not in (0, 1, _INVALID_ZONE):
        raise Failure(f"cannot ask firewalld about port {opening.port}: {done.stderr.strip()}")
    return done.returncode == 0


def is_the_sites(opening: Opening) -> bool:
    """Whether the site has opened it for the time being, or to some sources only. Either would be widened."""
    number = opening.port.partition("/")[0]
    rich_rules = run(*_RUNTIME, f"--zone={opening.zone}", "--list-rich-rules")
    return f'port port="{number}" protocol="tcp"' in rich_rules or is_open(_RUNTIME, opening)


def wanted_openings(addresses: list[str], zones: list[str]) -> set[Opening]:
    ports = [port for port in map(outward_port, addresses) if port]
    if ports and (unknown := set(zones) - set(run("firewall-cmd", "--get-zones").split() if zones else ())):
        raise Failure(f"firewalld has no zone {min(unknown)}; change htmedic_controller_firewall_zones")
    return {Opening(zone, port) for port in ports for zone in zones or [run("firewall-cmd", "--get-default-zone")]}


def converge(module: AnsibleModule, addresses: list[str], zones: list[str]) -> dict[str, Any]:
    ours = {Opening(*each) for each in read_json(_OPENED).get("opened", [])}
    if not ours and not addresses:
        return {"changed": False, "commands": []}
    if not attempt("firewall-cmd", "--state").returncode:
        configurations, wanted = [_PERMANENT, _RUNTIME], wanted_openings(addresses, zones)
        wanted = {each for each in wanted if each in ours or not is_the_sites(each)}
    elif addresses:
        return {"changed": False, "commands": []}
    else:  # what was opened must not come back with firewalld, unless that has been uninstalled
        configurations, wanted = [] if attempt(*_OFFLINE, "--version").returncode else [_OFFLINE], set()
    to_open = [(where, each) for each in sorted(wanted) for where in configurations if not is_open(where, each)]
    to_close = [(where, each) for each in sorted(ours - wanted) for where in configurations if is_open(where, each)]
    commands = [(*where, *each.words("add")) for where, each in to_open]
    commands += [(*where, *each.words("remove")) for where, each in to_close]
    if not module.check_mode:
        new = {each for where, each in to_open if where == _PERMANENT}
        _remember(ours | new)  # first, so that a play which is cut short forgets none
        for command in commands:
            run(*command)
        _remember((ours | new) & wanted)
    return {"changed": bool(commands), "commands": [" ".join(command) for command in commands]}


def _remember(opened: set[Opening]) -> None:
    if not opened:
        _OPENED.unlink(missing_ok=True)
    elif read_json(_OPENED).get("opened") != (listed := sorted(map(list, opened))):
        write_json(_OPENED, {"opened": listed})


if __name__ == "__main__":
    serve(
        converge,
        addresses={"type": "list", "elements": "str", "required": True},  # all that the controller listens on
        zones={"type": "list", "elements": "str", "default": []},
    )

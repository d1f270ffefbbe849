#!/usr/bin/python
"""All that the roles need to know about a host, in one round trip. Changes nothing."""

from __future__ import annotations

import os
import platform
import socket
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import (
    CLIENT,
    CLIENT_SETTINGS,
    PARTS,
    Failure,
    attempt,
    condor_setting,
    made_certificates,
    read_text,
    serve,
    split_list,
)

_PYTHONS = ("python3", "python3.12", "python3.11", "python3.13", "python3.14")
_FIPS_FLAG = Path("/proc/sys/crypto/fips_enabled")
_VERSION = "import sys, venv; assert sys.version_info >= (3, 11); print('%d.%d' % sys.version_info[:2])"


def survey(_module: AnsibleModule, python: str | None) -> dict[str, Any]:
    if os.geteuid() != 0:
        raise Failure("htmedic's playbooks need root on each host; set ansible_become")
    if not os.path.isdir("/run/systemd/system"):
        raise Failure("this host does not run systemd")
    if (read_text(_FIPS_FLAG) or "").startswith("1"):
        raise Failure(
            f"FIPS mode is on ({_FIPS_FLAG} is 1), and the OpenSSL inside the htcondor wheel, which the playbooks install,"
            " aborts under it; take this host out of the inventory, and install htmedic there by hand, beside the bindings"
            " of HTCondor's python3-condor package"
        )
    machine, schedd = condor_setting("FULL_HOSTNAME").lower(), condor_setting("SCHEDD_NAME")
    facts: dict[str, Any] = {
        "machine": machine,
        "other_schedds": [schedd] if "@" in schedd and schedd.lower().rpartition("@")[2] != machine else [],
        "collector": "COLLECTOR" in split_list(condor_setting("DAEMON_LIST").upper()),
        "current": {part.name: part.current() for part in (*PARTS.values(), CLIENT)},
        "releases": {part.name: part.releases() for part in (*PARTS.values(), CLIENT)},
        "certificates": [path.name for path in made_certificates()],
        "has_client": CLIENT.folder.exists() or CLIENT_SETTINGS.exists(),
        "every_address": "::" if socket.has_dualstack_ipv6() else "0.0.0.0",
        "python": None,
    }
    for path in [python] if python else [f"/usr/bin/{name}" for name in _PYTHONS]:
        if not (done := attempt(path, "-I", "-c", _VERSION)).returncode:
            version, glibc = done.stdout.strip(), (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[-1]
            facts |= {
                "python": path,
                "python_tag": f"py{version}",
                "platform": f"{version}-{platform.machine()}-{glibc}",
            }
            break
    if python and not facts["python"]:
        raise Failure(f"htmedic_python is {python}, which is not Python 3.11 or later on this host")
    return {"changed": False, "ansible_facts": {"htmedic_host": facts}}


if __name__ == "__main__":
    serve(survey, python={"type": "str"})

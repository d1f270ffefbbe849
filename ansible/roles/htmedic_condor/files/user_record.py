"""Checks the controller's access to each schedd of one host, and makes its user record where there is none.

A queue superuser has no powers without that record, and only a submit makes one. The job is held and never runs.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import htcondor2

_PATIENCE_S = 30  # a reconfig takes a moment
_ERRORS = (htcondor2.HTCondorException, RuntimeError, ValueError, OSError)
_JOB = {"executable": "/bin/true", "transfer_executable": "false", "initialdir": "/"}
_MARKS = {"hold": "true", "MY.HTMedic": "false", "MY.HTMedicUserRecord": "true"}


def patiently(call: Callable[..., Any], *arguments: object) -> Any:
    give_up = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return call(*arguments)
        except _ERRORS:
            if time.monotonic() > give_up:
                raise
            time.sleep(0.5)


def identity_at(location: Any, level: str) -> str:
    session = htcondor2.ping(location, level)
    if session.get("AuthorizationSucceeded") is not True:
        raise RuntimeError(f"it refuses {level}")
    return str(session.get("MyRemoteUserName"))


def lacks_record(schedd: Any, identity: str) -> bool:
    with suppress(*_ERRORS):  # a schedd that is too old to keep records needs none
        return all(ad.get("User") != identity for ad in schedd.queryUserAds())
    return False


def main() -> None:
    request, schedds, recorded = json.load(sys.stdin), [], []
    doing = "ask the collector; if it needs a token, set htmedic_controller_tokens"
    try:
        on_host = f"Machine == {json.dumps(request['machine'])}"
        for location in patiently(htcondor2.Collector().query, htcondor2.AdType.Schedd, on_host):
            schedds.append(name := location["Name"])
            doing = f"use its token at {name}; the SchedLog there says why"
            identity = patiently(identity_at, location, "READ" if request["read_only"] else "WRITE")
            if request["read_only"]:
                continue
            schedd, ours = htcondor2.Schedd(location), f"HTMedicUserRecord =?= true && User =?= {json.dumps(identity)}"
            if lacks_record(schedd, identity):
                recorded.append(name)
                doing = f"submit a held job at {name}; add what the site requires to htmedic_condor_submit"
                if not request["check"]:
                    commands = {key: str(value) for key, value in request["submit"].items()}
                    schedd.submit(htcondor2.Submit(_JOB | commands | _MARKS))
            if not request["check"] and schedd.query(ours, ["ClusterId"]):
                schedd.act(htcondor2.JobAction.Remove, ours)
    except _ERRORS as error:
        sys.exit(f"the controller cannot {doing}: {error}")
    print(json.dumps({"schedds": schedds, "recorded": recorded}))


if __name__ == "__main__":
    main()

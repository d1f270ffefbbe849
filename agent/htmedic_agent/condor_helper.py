"""The agent's one child, and the only part of it that calls HTCondor, whose bindings can block for ever.

Writes a line of JSON about this host's configuration, then answers each line on stdin with another: `slots`,
`usage` (which adds their GPUs and disk, and costs more) or `logs`.
"""

import json
import os
import signal
import sys
import warnings
from contextlib import suppress
from itertools import chain
from typing import Any

from htmedic_agent import slot_ads
from htmedic_protocol.fips import FipsRefusal, refuse_fips_mode
from htmedic_protocol.lifetime import die_with_parent

try:
    refuse_fips_mode()
except FipsRefusal as refusal:  # it stays, to give every question the same answer; an exit would only have it replaced
    with suppress(BrokenPipeError, KeyboardInterrupt):
        for _ in chain(["host"], sys.stdin):
            print(json.dumps({"refusal": str(refusal)}), flush=True)
    os._exit(0)

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # about a missing configuration, which `describe` reports by what it leaves out
    import htcondor2


def _setting(name: str, source: Any = htcondor2.param) -> str:
    value = str(source.get(name) or "")
    return "" if value == "Not defined" else value


def _execute_dirs() -> list[str]:
    names = {"EXECUTE", *(name for name in htcondor2.param if name.upper().endswith(("_EXECUTE", ".EXECUTE")))}
    return sorted({_setting(name) for name in names - {"LOCAL_UNIV_EXECUTE"} if os.path.isdir(_setting(name))})


def describe(execute_dirs: list[str]) -> dict[str, object]:
    daemons = _setting("DAEMON_LIST").upper()
    return {"execute_dirs": execute_dirs, "startd": "STARTD" in daemons, "schedd": "SCHEDD" in daemons}


def _starters(execute_dirs: list[str]) -> dict[str, int]:
    """Pids by short slot name. A sandbox is named for its starter, and nothing inside one is read."""
    starters = {}
    for folder in execute_dirs:
        with suppress(OSError):
            for name in os.listdir(folder):
                pid = name.removeprefix("dir_")
                with suppress(OSError, ValueError, IndexError), open(f"/proc/{int(pid)}/cmdline") as file:
                    words = file.read().split("\0")
                    if words[0].endswith("condor_starter"):
                        starters[words[words.index("-a") + 1] if "-a" in words else ""] = int(pid)
    return starters


def _seconds(name: str, default: int) -> int:
    return int(value) if (value := _setting(name)).isdecimal() else default


def _usage(ads: list[Any]) -> dict[str, object]:
    pace = _seconds("STARTER_INITIAL_UPDATE_INTERVAL", 8), _seconds("STARTER_UPDATE_INTERVAL", 300)
    by_slot = {ad["Name"]: ad for ad in ads}
    return {
        "gpus": {name: gpus for name, ad in by_slot.items() if (gpus := slot_ads.gpus_in(ad))},
        "disks": {name: disk for name, ad in by_slot.items() if (disk := slot_ads.disk_in(ad, *pace))},
    }


def busy_slots(execute_dirs: list[str], with_usage: bool) -> dict[str, object]:
    with open(_setting("STARTD_ADDRESS_FILE")) as file:
        startd = htcondor2.Collector(file.readline().strip())
    wanted = ["Name", "GlobalJobId", "JobStart", "StarterPid", *(slot_ads.ATTRIBUTES if with_usage else ())]
    # A data slot holds a job's common files, and runs nothing.
    ads = startd.query(htcondor2.AdType.Startd, "GlobalJobId =!= undefined && IsDataSlot =!= true", wanted)
    starters = _starters(execute_dirs)
    slots = []
    for ad in ads:
        if type(ad.get("GlobalJobId")) is str:
            starter, started = ad.get("StarterPid"), ad.get("JobStart")
            if type(starter) is not int:  # before 24.7.3; and Undefined would pass for pid 2
                starter = starters.get(ad["Name"].partition("@")[0]) or starters.get("")
            slots.append([ad["Name"], ad["GlobalJobId"], started if type(started) is int else 0, starter])
    return {"slots": slots} | (_usage(ads) if with_usage else {})


def event_logs() -> dict[str, object]:
    """Each schedd on this host is asked, as a second one has its EVENT_LOG in its own environment."""
    host = _setting("FULL_HOSTNAME")
    try:
        schedds = htcondor2.Collector().query(htcondor2.AdType.Schedd, f"Machine == {json.dumps(host)}")
        logs = {ad["Name"]: _setting("EVENT_LOG", htcondor2.RemoteParam(ad)) for ad in schedds}
    except Exception:
        logs = {}
    if not logs:
        name = _setting("SCHEDD_NAME") or host
        logs = {name if "@" in name or name == host else f"{name}@{host}": _setting("EVENT_LOG")}
    return {"logs": {schedd: path for schedd, path in logs.items() if path}}


def main() -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    execute_dirs = _execute_dirs()
    print(json.dumps(describe(execute_dirs)), flush=True)
    for line in sys.stdin:
        try:
            question = line.strip()
            answer = event_logs() if question == "logs" else busy_slots(execute_dirs, question == "usage")
        except Exception as error:  # the bindings raise several kinds, and all mean "no answer this time"
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    try:
        main()
    except BrokenPipeError:  # the agent was killed while this was starting
        os._exit(0)

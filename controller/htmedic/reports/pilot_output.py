"""What a glideinWMS pilot's `.out` file says. The fields keep glideinWMS's names, and absent ones are left out."""

import os
import re
from collections.abc import Iterable
from typing import Required, TypedDict, cast

_N = r"(\d{1,15})"
_MARKERS = {
    ("validation_duration",): re.compile(rf"=== Last script starting .* after validating for {_N} ==="),
    ("condor_duration",): re.compile(rf"=== Condor ended.*after {_N} ==="),
    ("activations_claims",): re.compile(rf"Total number of activations/claims: {_N}"),
    ("exit_code", "glidein_duration"): re.compile(rf"=== Glidein ending .* with code (-?\d{{1,15}}) after {_N} ==="),
}
_STARTED = re.compile(r"=== Condor starting.*===")
_BLOCK = re.compile(r"=== (End )?Stats of (\S+) ===")
_TOTAL = re.compile(rf"(\(Real\) |\(Normalized\) )?Total (?:(\w+) )?jobs {_N} .*utilization {_N}")
_MONITORING_SLOT = re.compile(r"(?:slot|vm)?1")
_SHORTEST_BYTES = 10
_LONGEST_LINE = 2000

Stats = dict[str, dict[str, int]]


class PilotOutput(TypedDict, total=False):
    condor_started: Required[int]
    validation_duration: int
    condor_duration: int
    glidein_duration: int
    activations_claims: int
    exit_code: int
    stats: Stats
    real_stats: Stats
    slots: dict[str, Stats]


def read_pilot_output(path: str | os.PathLike[str]) -> PilotOutput:
    """A file that is unreadable or all but empty gives a pilot that never started."""
    try:
        return read_or_raise(path)
    except OSError:
        return never_started()


def never_started() -> PilotOutput:
    return {"condor_started": 0, "glidein_duration": 0}


def read_or_raise(path: str | os.PathLike[str]) -> PilotOutput:
    if os.path.getsize(path) < _SHORTEST_BYTES:
        return never_started()
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return _fields(
            line for line in iter(lambda: file.readline(_LONGEST_LINE), "") if "===" in line or "Total" in line
        )


def _fields(lines: Iterable[str]) -> PilotOutput:
    found: dict[str, object] = {"condor_started": 0}
    slots: dict[str, Stats] = {}
    real: dict[str, Stats] = {}
    slot = None
    for line in lines:
        if match := _BLOCK.search(line):
            slot = None if match[1] else match[2]
            slots.setdefault(match[2], {})
        elif slot and (match := _TOTAL.search(line)):
            stats = real.setdefault(slot, {}) if match[1] == "(Real) " else slots[slot]
            stats[match[2] or "Total"] = {"jobsnr": int(match[3]), "secs": int(match[4])}
        elif _STARTED.search(line):
            found["condor_started"] = 1
        else:
            for names, pattern in _MARKERS.items():
                if match := pattern.search(line):
                    found.update(zip(names, map(int, match.groups()), strict=True))
    if "condor_duration" in found:
        found |= {"stats": _summed(slots), "slots": slots} | ({"real_stats": _summed(real)} if real else {})
    return cast(PilotOutput, found)


def _summed(slots: dict[str, Stats]) -> Stats:
    sums: Stats = {}
    for name, stats in slots.items():
        for kind, figures in () if _MONITORING_SLOT.fullmatch(name) else stats.items():
            sums[kind] = {key: sums.get(kind, {}).get(key, 0) + value for key, value in figures.items()}
    return sums


def sum_up(outputs: Iterable[PilotOutput]) -> dict[str, float | None]:
    """Totals over pilots. Efficiency counts only those whose files say both how long they ran and what jobs did."""
    totals = dict.fromkeys(
        "pilots condor_started failed glidein_s validation_s condor_s activations jobs jobs_s".split(), 0
    )
    measured = measured_s = busy_s = good_s = 0
    for output in outputs:
        stats = output.get("stats", {})
        jobs, good = stats.get("Total", {}), stats.get("goodZ", {})
        lived_s = max(output.get("glidein_duration", 0), output.get("condor_duration", 0))
        more = (
            1, output["condor_started"], bool(output.get("exit_code")), lived_s, output.get("validation_duration", 0),
            output.get("condor_duration", 0), output.get("activations_claims", 0), jobs.get("jobsnr", 0), jobs.get("secs", 0),
        )  # fmt: skip
        totals = {name: total + step for (name, total), step in zip(totals.items(), more, strict=True)}
        if lived_s and (jobs or not output["condor_started"] or output.get("activations_claims") == 0):
            # An old pilot's slots run side by side, each for as long as the pilot does.
            working = sum(not _MONITORING_SLOT.fullmatch(name) for name in output.get("slots", ()))
            measured, measured_s = measured + 1, measured_s + lived_s * max(working, 1)
            busy_s, good_s = busy_s + jobs.get("secs", 0), good_s + good.get("secs", 0)
    return {
        **totals,
        "measured": measured,
        "efficiency": round(busy_s / measured_s, 4) if measured else None,
        "goodput": round(good_s / measured_s, 4) if measured else None,
    }

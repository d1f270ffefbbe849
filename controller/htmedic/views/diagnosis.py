"""The verdict on an attempt's memory kill, and the process behind a leak or a stall."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from htmedic.diagnosis.kills import Verdict
from htmedic.policy.findings import HAS_STALLED
from htmedic.store.history import SEGMENT_S, Series, read_series
from htmedic.views.source import Source, mb
from htmedic_protocol.messages import Process
from htmedic_protocol.text import shorten
from htmedic_protocol.units import format_size
from htmedic_protocol.wire import BadMessage, unpack_processes

_VERDICTS = {
    Verdict.OWN_LIMIT: "it hit its own limit",
    Verdict.VICTIM: "it was a victim of a node short of memory, and did not outgrow its own limit",
    Verdict.LEAK: "its memory grows without end",
    Verdict.UNKNOWN: "it is not known whether it hit its own limit or its node ran short",
}
_STATES = {
    "D": "waiting for a disk or a file server",
    "S": "asleep",
    "T": "stopped by a signal",
    "t": "stopped by a debugger",
    "Z": "a zombie",
    "R": "runnable",
}
_TREES_COMPARED = 50
_LONGEST_COMMAND = 120


def diagnosis(
    source: Source, attempt: dict[str, Any], run: dict[str, Any], series: Series, entries: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """`entries` are the job's own, from the journal."""
    verdict, growth_mb_s = attempt["verdict"], attempt["growth_mb_s"]
    stalls = [
        entry["time"]
        for entry in entries
        if entry["reason"].startswith(HAS_STALLED)
        and attempt["started"] < entry["time"] <= (attempt["ended"] or entry["time"]) + 1
    ]
    stalled = bool(stalls) and (run.get("progressed") or 0) < stalls[-1]
    culprit = None
    if run and (stalled or growth_mb_s):
        trees = _trees(source, run, series)
        culprit = trees and (_stuck(trees[-1]) if stalled else _growing(trees))
    named = f"process {culprit.pid} ({shorten(culprit.command, _LONGEST_COMMAND)})" if culprit else None
    sentences = []
    if verdict:
        text = _VERDICTS[verdict]
        if verdict == Verdict.VICTIM and run.get("oom_kills") == 0:
            text = "it was a bystander on a node short of memory; none of its own processes was killed"
        if growth_mb_s:
            rate = (
                f"{format_size(growth_mb_s * 60)} a minute"
                if growth_mb_s > 0.2
                else f"{format_size(growth_mb_s * 3600)} an hour"
            )
            text += f"{'' if verdict == Verdict.LEAK else ', still growing'}, by {rate}" + (
                f", in {named}" if named else ""
            )
        sentences.append(text)
    if stalled:
        stuck = culprit and f"; {named} is {_STATES.get(culprit.state, 'stuck')} (state {culprit.state})"
        sentences.append(f"it {'stalled' if attempt['ended'] else 'has stalled'}{stuck or ''}")
    return {
        "verdict": verdict,
        "stalled": stalled,
        "growth_mb_per_hour": round(growth_mb_s * 3600, 1) if growth_mb_s else None,
        "culprit": _process(culprit) if culprit else None,
        "diagnosis": "; ".join(sentences) or None,
    }


def _process(process: Process) -> dict[str, Any]:
    return {"pid": process.pid, "command": process.command, "state": process.state, "memory_mb": mb(process.rss_kib)}


def _trees(source: Source, run: dict[str, Any], series: Series) -> list[list[Process]]:
    """Oldest first."""
    if not series.trees and source.state_dir:
        last = run["last_received"] + (1 if run["ended"] else SEGMENT_S)
        series = read_series(source.state_dir / "history", run["node"], run["key"], run["first_received"] - 1, last)
    newest_first = sorted(series.trees.values(), key=lambda tree: -tree.time_ms)
    decoded = []
    for tree in newest_first[:: max(1, len(newest_first) // _TREES_COMPARED)]:
        with suppress(BadMessage):  # trees are stored as they came, unchecked
            decoded.append(unpack_processes(tree.packed))
    return [processes for processes in reversed(decoded) if processes]


def _stuck(processes: list[Process]) -> Process:
    """A parent is only waiting for its children."""
    parents = {process.parent for process in processes if process.state != "Z"}
    return max(
        processes,
        key=lambda each: (
            each.state in "DTt",
            each.state != "Z",
            each.pid not in parents,
            each.cpu_ms,
            each.started_ms,
        ),
    )


def _growing(trees: list[list[Process]]) -> Process:
    """The one that gained most after the start-up."""
    first: dict[int, int] = {}
    largest: dict[int, Process] = {}
    for processes in trees[len(trees) // 4 :]:
        for process in processes:
            first.setdefault(process.pid, process.rss_kib)
            if process.rss_kib >= largest.get(process.pid, process).rss_kib:
                largest[process.pid] = process
    return max(largest.values(), key=lambda each: (each.rss_kib - first[each.pid], each.rss_kib))

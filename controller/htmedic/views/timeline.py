"""One job's story across its attempts, its resubmissions and the other tries of its DAG node."""

from contextlib import suppress
from typing import Any

from htmedic.store.database import select
from htmedic.views import NotFound
from htmedic.views.job import job
from htmedic.views.jobs import job_id
from htmedic.views.source import Source
from htmedic.views.wording import sentence
from htmedic_protocol.eventlog.events import Code

_MOST_RELATIVES = 8
_MOST_MARKS = 300
_EVENTS = {
    Code.SUBMIT: "submitted",
    Code.EXECUTE: "started",
    Code.EXECUTABLE_ERROR: "could not start",
    Code.EVICTED: "evicted",
    Code.TERMINATED: "ended",
    Code.SHADOW_EXCEPTION: "error",
    Code.ABORTED: "removed",
    Code.SUSPENDED: "suspended",
    Code.UNSUSPENDED: "resumed",
    Code.HELD: "held",
    Code.RELEASED: "released",
    Code.REMOTE_ERROR: "error",
    Code.DISCONNECTED: "disconnected",
    Code.RECONNECTED: "reconnected",
    Code.RECONNECT_FAILED: "lost",
}
_SAME_NEWS_S = 3
_ROUNDING_S = 0.0005  # so that a tree's own time, as a float, chooses that tree


def timeline(source: Source, id: str, points: int = 400, at: float | None = None) -> dict[str, Any]:
    """`tree` is the process tree that was current `at` that time, or else the largest of the job's last attempt."""
    at = at and at + _ROUNDING_S
    own = job(source, id, points, at)
    family = [own]
    for name in _relatives(source, own)[-_MOST_RELATIVES:]:
        with suppress(NotFound):  # it has expired, or is a copy that has not been seen yet
            family.append(job(source, name, points, at))
    family.sort(key=lambda each: (each["cluster"], each["proc"]))
    attempts = [
        attempt | {"job": each["id"], "request_cpus": each["request_cpus"]}
        for each in family
        for attempt in each["attempts"]
    ]
    marks = [mark for each in family for mark in _events(each)]
    marks += [
        {"time": entry["time"], "job": entry["job"], "what": "decision", "text": sentence(entry), "entry": entry}
        for entry in (*own["actions"], *own["decisions"])
    ]
    bulky = ("attempts", "actions", "decisions", "events")
    return {
        "job": {name: value for name, value in own.items() if name not in bulky},
        "family": [{"id": each["id"], "state": each["state"]} for each in family],
        "tree": _tree(attempts, own["id"], at),
        "attempts": [
            {name: value for name, value in attempt.items() if not name.startswith("processes")} for attempt in attempts
        ],
        # An event's time is cut to the second, so the release that an action causes can seem to come before it.
        "marks": sorted(marks, key=lambda mark: (int(mark["time"]), _rank(mark)))[-_MOST_MARKS:],
    }


def _rank(mark: dict[str, Any]) -> int:
    return 1 if mark["what"] == "decision" else 2 if mark["what"] in ("released", "removed", "started") else 0


def _relatives(source: Source, own: dict[str, Any]) -> list[str]:
    query = "SELECT schedd, cluster, proc FROM jobs WHERE dag_id = ? AND dag_node = ? AND +schedd = ? AND +proc = ?"
    tries = select(source.db, query, (own["dag_id"], own["dag_node"], own["schedd"], own["proc"]))
    return [name for name in dict.fromkeys([*own["lineage"], *map(job_id, tries)]) if name != own["id"]]


def _events(each: dict[str, Any]) -> list[dict[str, Any]]:
    """The log's events, and the queue's changes that no event reported."""
    marks: list[dict[str, Any]] = []
    for event in sorted(each["events"], key=lambda event: event["source"] != "event")[-10 * _MOST_MARKS :]:
        what = _EVENTS.get(event.get("code")) if event["source"] == "event" else event["state"]
        text = event.get("reason") or ""
        if what == "ended":
            what = "completed" if event.get("exit_code") == 0 else "failed"
        if what in ("completed", "failed"):
            text = (
                f"signal {event['signal']}"
                if event.get("signal")
                else f"exit code {event.get('exit_code', 'not known')}"
            )
        elif what in ("started", "running"):
            what, text = "started", f"on {event['slot']}" if event.get("slot") else ""
        same = ("submitted", "released", "evicted", "error", "lost") if what == "idle" else (what,)
        told = event["source"] != "event" and any(
            mark["what"] in same and abs(mark["time"] - event["time"]) <= _SAME_NEWS_S for mark in marks
        )
        if what and not told:
            marks.append({"time": event["time"], "job": each["id"], "what": what, "text": text, "entry": None})
    return marks


def _tree(attempts: list[dict[str, Any]], own_id: str, at: float | None) -> dict[str, Any] | None:
    seen = [attempt for attempt in attempts if attempt["processes_time"]]
    preferred = [each for each in seen if (each["job"] == own_id if at is None else each["tree_times"][0] <= at)]
    if not seen:
        return None
    attempt = preferred[-1] if preferred else seen[0]
    return {
        "job": attempt["job"],
        "attempt": attempt["number"],
        "time": attempt["processes_time"],
        "total": attempt["processes_total"],
        "processes": nested(attempt["processes"]),
    }


def nested(processes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each after its parent, with its `depth`. A node can claim any parent, so loops are possible."""
    pids = {process["pid"] for process in processes}
    children: dict[int, list[dict[str, Any]]] = {}
    for process in processes:
        children.setdefault(process["parent"], []).append(process)
    listed: dict[int, dict[str, Any]] = {}
    for root in sorted(processes, key=lambda process: process["parent"] in pids):
        waiting = [(root, 0)]
        while waiting:
            process, depth = waiting.pop()
            if process["pid"] not in listed:
                listed[process["pid"]] = process | {"depth": depth}
                waiting += [(child, depth + 1) for child in reversed(children.get(process["pid"], []))]
    return list(listed.values())

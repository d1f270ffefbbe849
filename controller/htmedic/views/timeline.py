"""One job's story across its attempts, its resubmissions and the other tries of its DAG node."""

from collections.abc import Sequence
from contextlib import suppress

from htmedic.store.database import select
from htmedic.views import NotFound
from htmedic.views.actions import lineage_entries, shown
from htmedic.views.answers.jobs import (
    JobDetail,
    JobHeader,
    Mark,
    NestedProcess,
    ProcessTree,
    Relative,
    Timeline,
    TimelineAttempt,
    TreeProcess,
)
from htmedic.views.job import job
from htmedic.views.job_ids import job_id
from htmedic.views.jobs import find_job
from htmedic.views.reading import Reader
from htmedic.views.wording.entries import sentence
from htmedic_protocol.eventlog.events import Code

_MOST_RELATIVES = 8
_MOST_MARKS = 300
_EVENTS: dict[int | None, str] = {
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


def timeline(reader: Reader, id: str, points: int = 400, at: float | None = None) -> Timeline:
    """`tree` is the process tree that was current `at` that time, or else the largest of the job's last attempt."""
    at = at and at + _ROUNDING_S
    own = job(reader, id, points, at)
    family = [own]
    for name in _relatives(reader, own)[-_MOST_RELATIVES:]:
        with suppress(NotFound):  # it has expired, or is a copy that has not been seen yet
            family.append(job(reader, name, points, at))
    family.sort(key=lambda each: (each.cluster, each.proc))
    marks = [mark for each in family for mark in _events(each)]
    marks += [
        Mark(time=entry.time, job=entry.job, what="decision", text=sentence(entry), entry=shown(entry))
        for entry in lineage_entries(reader, find_job(reader, id))
    ]
    return Timeline(
        job=JobHeader.of(own),
        family=[Relative.of(each) for each in family],
        tree=_tree(family, own.id, at),
        attempts=[
            TimelineAttempt.of(attempt, job=each.id, request_cpus=each.request_cpus)
            for each in family
            for attempt in each.attempts
        ],
        # An event's time is cut to the second, so the release that an action causes can seem to come before it.
        marks=sorted(marks, key=lambda mark: (int(mark.time), _rank(mark)))[-_MOST_MARKS:],
    )


def _rank(mark: Mark) -> float:
    if mark.entry:
        return 1.5 if mark.entry.kind == "none" else 1
    return 2 if mark.what in ("released", "removed", "started") else 0


def _relatives(reader: Reader, own: JobDetail) -> list[str]:
    query = "SELECT schedd, cluster, proc FROM jobs WHERE dag_id = ? AND dag_node = ? AND +schedd = ? AND +proc = ?"
    tries = select(reader.db, query, (own.dag_id, own.dag_node, own.schedd, own.proc))
    return [name for name in dict.fromkeys([*own.lineage, *map(job_id, tries)]) if name != own.id]


def _events(each: JobDetail) -> list[Mark]:
    """The log's events, and the queue's changes that no event reported."""
    marks: list[Mark] = []
    for event in sorted(each.events, key=lambda event: event.source != "event")[-10 * _MOST_MARKS :]:
        what, text = _EVENTS.get(event.code) if event.source == "event" else event.state, event.reason or ""
        if what == "ended":
            what = "completed" if event.exit_code == 0 else "failed"
        if what in ("completed", "failed"):
            exit_code = "not known" if event.exit_code is None else event.exit_code
            text = f"signal {event.signal}" if event.signal else f"exit code {exit_code}"
        elif what in ("started", "running"):
            what, text = "started", f"on {event.slot}" if event.slot else ""
        same = ("submitted", "released", "evicted", "error", "lost") if what == "idle" else (what,)
        told = event.source != "event" and any(
            mark.what in same and abs(mark.time - event.time) <= _SAME_NEWS_S for mark in marks
        )
        if what and not told:
            marks.append(Mark(time=event.time, job=each.id, what=what, text=text))
    return marks


def _tree(family: Sequence[JobDetail], own_id: str, at: float | None) -> ProcessTree | None:
    seen = [(each.id, attempt) for each in family for attempt in each.attempts if attempt.processes_time]
    if not seen:
        return None
    preferred = [pair for pair in seen if (pair[0] == own_id if at is None else pair[1].tree_times[0] <= at)]
    name, attempt = preferred[-1] if preferred else seen[0]
    time, total = attempt.processes_time or 0, attempt.processes_total or 0
    return ProcessTree(job=name, attempt=attempt.number, time=time, total=total, processes=nested(attempt.processes))


def nested(processes: Sequence[TreeProcess]) -> list[NestedProcess]:
    """Each after its parent. A node can claim any parent, so loops are possible."""
    pids = {process.pid for process in processes}
    children: dict[int, list[TreeProcess]] = {}
    for process in processes:
        children.setdefault(process.parent, []).append(process)
    listed: dict[int, NestedProcess] = {}
    for root in sorted(processes, key=lambda process: process.parent in pids):
        waiting = [(root, 0)]
        while waiting:
            process, depth = waiting.pop()
            if process.pid not in listed:
                listed[process.pid] = NestedProcess.of(process, depth=depth)
                waiting += [(child, depth + 1) for child in reversed(children.get(process.pid, []))]
    return list(listed.values())

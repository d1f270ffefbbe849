"""One job in full: its attempts with their samples and processes, its events, and what was decided about it."""

import json
import math
from contextlib import suppress
from typing import Any

from htmedic.policy.decisions import Kind
from htmedic.pool.jobs import State
from htmedic.store.database import select
from htmedic.store.history import SEGMENT_S, Series, read_series
from htmedic.views.actions import entry, lineage_rows
from htmedic.views.diagnosis import diagnosis
from htmedic.views.jobs import find_job, job_id, summary
from htmedic.views.source import Source, mb, seconds
from htmedic_protocol.messages import Process, ProcessFlag, Tree
from htmedic_protocol.metrics import METRICS, Sample, SampleFlag
from htmedic_protocol.wire import BadMessage, unpack_processes

_ATTEMPT = """
    node slot started ended ending reason exit_code signal hold_code slot_memory_mb request_memory_mb
""".split()
_ATTEMPTS_WITH_SAMPLES = 50  # the last ones, of a job that has been evicted over and over
_TREES_COMPARED = 200


def job(source: Source, id: str, points: int = 1000, at: float | None = None) -> dict[str, Any]:
    """At most `points` samples for each attempt. Its tree is the one current `at` that time, or else the largest."""
    row = find_job(source, id)
    attempts = select(source.db, "SELECT * FROM attempts WHERE job = ? ORDER BY started, serial", (row["serial"],))
    journal = lineage_rows(source, row)
    entries = [entry(each) for each in journal]
    facts = source.db.execute("SELECT time, source, news FROM facts WHERE job = ? ORDER BY time", (row["serial"],))
    relatives = [name for each in entries for name in (each["job"], each["new_job"]) if name]
    own = [each for each in entries if each["job"] == job_id(row)]
    return summary(row) | {
        "hold": _hold(source, row),
        "attempts": [
            _attempt(source, number, attempt, points if number > len(attempts) - _ATTEMPTS_WITH_SAMPLES else 0, at, own)
            for number, attempt in enumerate(attempts, 1)
        ],
        "actions": [each for each in entries if each["kind"] != Kind.NONE],
        "decisions": [each for each in entries if each["kind"] == Kind.NONE],
        "lineage": list(dict.fromkeys([*relatives, job_id(row)])),
        "events": [{"time": time, "source": origin, **json.loads(news)} for time, origin, news in facts],
    }


def _hold(source: Source, row: dict[str, Any]) -> dict[str, Any] | None:
    if row["state"] != State.HELD:
        return None
    diagnosis = source.policy.diagnose(row["hold_code"], row["hold_subcode"], row["reason"], row["last_error"])
    return {
        "cause": diagnosis.cause,
        "summary": diagnosis.summary,
        "remedy": diagnosis.remedy,
        "last_error": row["last_error"],
    }


def _attempt(
    source: Source, number: int, attempt: dict[str, Any], points: int, at: float | None, entries: list[dict[str, Any]]
) -> dict[str, Any]:
    runs = select(source.db, "SELECT * FROM runs WHERE node = ? AND key = ?", (attempt["node"], attempt["run"]))
    run: dict[str, Any] = runs[0] if runs else {}
    series = Series()
    if run and points and source.state_dir:
        # A live run's row is up to a minute behind its samples.
        last = run["last_received"] + (1 if run["ended"] else SEGMENT_S)
        series = read_series(source.state_dir / "history", run["node"], run["key"], run["first_received"] - 1, last)
    samples = sorted(series.samples.values(), key=lambda sample: sample.time_ms)
    demands = [
        kib for kib in (run.get("max_demand_kib"), *(sample.demand_kib for sample in samples)) if kib is not None
    ]
    trees = sorted(series.trees.values(), key=lambda tree: tree.time_ms)
    tree, processes = _chosen_tree(trees, at)
    return {
        "number": number,
        **{name: attempt[name] for name in _ATTEMPT},
        "source": run.get("source"),
        "approximate": bool(run.get("approximate")),
        "peak_memory_mb": mb(max(demands, default=None)),
        "kernel_peak_mb": mb(run.get("peak_kib")),
        "limit_mb": mb(run.get("limit_kib")),
        "escaped_memory_mb": mb(run.get("max_escaped_kib")),
        "htcondor_memory_mb": attempt["usage_mb"],
        "cpu_s": seconds(run["cpu_ms"]) if run.get("cpu_ms") is not None else attempt["cpu_s"],
        "oom_kills": run.get("oom_kills"),
        **diagnosis(source, attempt, run, series, entries),
        "samples": [_sample(sample) for sample in _thinned(samples, points)],
        "processes": [_process(process) for process in processes],
        "processes_time": tree and tree.time_ms / 1000,
        "processes_total": tree and tree.total,
        "tree_times": [each.time_ms / 1000 for each in trees],
        "unreadable_history": series.unreadable,
    }


def _thinned(samples: list[Sample], points: int) -> list[Sample]:
    """Keeps the highest of each stretch, and the last."""
    if len(samples) <= points:
        return samples
    stride = math.ceil((len(samples) - 1) / max(1, points - 1))
    stretches = (samples[start : min(start + stride, len(samples) - 1)] for start in range(0, len(samples) - 1, stride))
    return [*(max(stretch, key=lambda sample: sample.demand_kib or 0) for stretch in stretches), samples[-1]]


def _chosen_tree(trees: list[Tree], at: float | None) -> tuple[Tree | None, list[Process]]:
    if at is not None:
        trees = [tree for tree in trees if tree.time_ms <= at * 1000][-1:] or trees[:1]
    decoded = []
    for tree in trees[::-1][:: max(1, len(trees) // _TREES_COMPARED)]:
        with suppress(BadMessage):  # trees are stored as they came, unchecked
            decoded.append((tree, unpack_processes(tree.packed)))
    return max(decoded, key=lambda pair: sum(process.rss_kib for process in pair[1]), default=(None, []))


def _sample(sample: Sample) -> dict[str, Any]:
    figures = {
        each.json_key: each.unit.for_json(getattr(sample, field)) for field, each in METRICS.items() if each.json_key
    }
    frozen = bool(sample.flags & SampleFlag.FROZEN)
    return {"time": sample.time_ms / 1000, "cpu_s": seconds(sample.cpu_ms), "frozen": frozen, **figures}


def _process(process: Process) -> dict[str, Any]:
    return {
        "pid": process.pid,
        "parent": process.parent,
        "uid": process.uid,
        "state": process.state,
        "started": process.started_ms / 1000,
        "cpu_s": process.cpu_ms / 1000,
        "memory_mb": mb(process.rss_kib),
        "threads": process.threads,
        "orphan": bool(process.flags & ProcessFlag.ORPHAN),
        "escaped": bool(process.flags & ProcessFlag.ESCAPED),
        "command": process.command,
    }

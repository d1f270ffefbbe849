"""One job in full: its attempts with their samples and processes, its events, and what was decided about it."""

import json
import math

from htmedic.diagnosis.evictions import eviction_of
from htmedic.policy.decisions import Kind
from htmedic.pool.jobs import Ending, State
from htmedic.pool.nodes import Run
from htmedic.pool.peaks import peak_of
from htmedic.store.database import Row, select
from htmedic.store.history import Series
from htmedic.store.journal import Entry
from htmedic.store.state import StateStore, clues_from
from htmedic.views.actions import followed, is_about, lineage_entries, shown
from htmedic.views.answers.jobs import (
    AttemptDetail,
    IdleFinding,
    JobDetail,
    JobEvent,
    JobHold,
    SamplePoint,
    TreeProcess,
    TrueClause,
)
from htmedic.views.holds import meaning_in
from htmedic.views.job_ids import job_id
from htmedic.views.jobs import find_job, listed_job
from htmedic.views.peaks import is_out_of_sight, memory_peak
from htmedic.views.reading import Reader, mb, seconds
from htmedic.views.slot_use import gpus_and_disk
from htmedic.views.trouble import before_the_kill, series_of, some_trees, trouble
from htmedic_protocol.messages import Process, ProcessFlag, Tree
from htmedic_protocol.metrics import METRICS, Sample, SampleFlag

_ATTEMPTS_WITH_SAMPLES = 50  # the last ones, of a job that has been evicted over and over
_TREES_COMPARED = 2000
_SHOWN = [(each.json_key, each.unit.for_json, field) for field, each in METRICS.items() if each.json_key]


def job(reader: Reader, id: str, points: int = 1000, at: float | None = None) -> JobDetail:
    """At most `points` samples for each attempt. Its tree is that current `at` that time, or of its kill or peak."""
    row = find_job(reader, id)
    attempts = list(
        select(reader.db, "SELECT * FROM attempts WHERE job = ? ORDER BY started, serial", (row["serial"],))
    )
    entries = lineage_entries(reader, row)
    facts = reader.db.execute("SELECT time, source, news FROM facts WHERE job = ? ORDER BY time", (row["serial"],))
    relatives = [name for each in entries for name in (each.job, each.new_job) if name]
    own = [each for each in entries if is_about(each, row)]
    waiting = json.loads(row["waiting"] or "null")
    detail = JobDetail.of(
        listed_job(row),
        hold=JobHold.of(meaning_in(row), last_error=row["last_error"], clause=_true_clause(row))
        if row["state"] == State.HELD
        else None,
        waiting=IdleFinding(code=waiting[0], figures=waiting[1]) if waiting else None,
        attempts=[
            _attempt(reader, number, attempt, points if number > len(attempts) - _ATTEMPTS_WITH_SAMPLES else 0, at, own)
            for number, attempt in enumerate(attempts, 1)
        ],
        actions=[followed(reader, each) for each in entries if each.decision.kind is not Kind.NONE],
        decisions=[shown(each) for each in entries if each.decision.kind is Kind.NONE],
        lineage=list(dict.fromkeys([*relatives, job_id(row)])),
        events=[JobEvent(time=time, source=source, **json.loads(news)) for time, source, news in facts],
    )
    if detail.attempts and detail.attempts[-1].samples and detail.memory_mb is not None:
        _bring_up_to_date(detail, detail.attempts[-1])
    return detail


def _bring_up_to_date(running: JobDetail, attempt: AttemptDetail) -> None:
    """Its samples can be minutes ahead of its summary."""
    last = attempt.samples[-1]
    figures = last.model_dump()
    if attempt.ended is None and figures["memory_mb"] is not None and last.time > (running.sampled or 0):
        running.memory_mb, running.sampled = figures["memory_mb"], last.time
        attempt.cpu_s = last.cpu_s or attempt.cpu_s
        if figures["peak_memory_mb"] is not None:
            for each in (running, attempt):
                each.peak_memory_mb = figures["peak_memory_mb"]
                each.peak_bound_mb = each.peak_bound_mb and figures["peak_bound_mb"]  # one without a bound gains none


def _true_clause(row: Row) -> TrueClause | None:
    clause = clues.clause if (clues := clues_from(row["clues"])) else None
    if clause is None:
        return None
    value, needed, capped = clause.limit or (None, None, False)
    limit = None if capped else min(value, needed - 1) if value and needed else value
    return TrueClause(**clause._asdict() | {"limit": limit, "needed": needed, "value": value})


def _attempt(
    reader: Reader, number: int, row: Row, points: int, at: float | None, entries: list[Entry]
) -> AttemptDetail:
    run = StateStore(reader.db).run(row["node"], row["run"])
    series = series_of(reader, run) if run and points else Series()
    samples = sorted(series.samples.values(), key=lambda sample: sample.time_ms)
    node = reader.db.execute("SELECT seen, interval_s FROM nodes WHERE name = ?", (row["node"],)).fetchone()
    over = row["ended"] is not None or bool(node and is_out_of_sight(*node))
    peak = peak_of(run, over=over)
    trees = sorted(series.trees.values(), key=lambda tree: tree.time_ms)
    tree, processes = _chosen_tree(trees, at, run)
    attempt = AttemptDetail.of(
        row,
        **vars(trouble(reader, row, run, series, entries)),
        **vars(gpus_and_disk(run.slot_use, row["ended"] is None, None if over else run.latest.sampled)) if run else {},
        **vars(memory_peak(peak, bool(run and run.approximate))),
        number=number,
        htcondor_memory_mb=row["usage_mb"],
        samples=[_point(sample) for sample in _thinned(samples, points)],
        processes=[_process(process) for process in processes],
        processes_time=tree and tree.time_ms / 1000,
        processes_total=tree and tree.total,
        tree_times=[each.time_ms / 1000 for each in trees],
        unreadable_history=series.unreadable,
    )
    if row["ending"] == Ending.EVICTED and row["hold_code"]:
        attempt.hold_code, attempt.vacate_code = None, row["hold_code"]
        attempt.eviction = eviction_of(row["hold_code"], row["reason"])
    if run:
        attempt.source, attempt.oom_kills = run.source, run.oom_kills
        attempt.kernel_peak_mb, attempt.limit_mb = mb(run.latest.peak_kib), mb(run.limit_kib)
        attempt.escaped_memory_mb = mb(run.max_escaped_kib)
        attempt.cpu_s = attempt.cpu_s if run.latest.cpu_ms is None else seconds(run.latest.cpu_ms)
    return attempt


def _thinned(samples: list[Sample], points: int) -> list[Sample]:
    """Keeps the highest of each stretch, and the last."""
    if len(samples) <= points:
        return samples
    stride = math.ceil((len(samples) - 1) / max(1, points - 1))
    stretches = (samples[start : min(start + stride, len(samples) - 1)] for start in range(0, len(samples) - 1, stride))
    return [*(max(stretch, key=lambda sample: sample.demand_kib or 0) for stretch in stretches), samples[-1]]


def _chosen_tree(trees: list[Tree], at: float | None, run: Run | None) -> tuple[Tree | None, list[Process]]:
    if at is not None:
        trees = [tree for tree in trees if tree.time_ms <= at * 1000][-1:] or trees[:1]
    elif run and run.oom_kills:
        trees = [*before_the_kill(run, trees)[-2:]] or trees
    decoded = some_trees(trees, _TREES_COMPARED)
    return max(decoded, key=lambda pair: sum(process.rss_kib for process in pair[1]), default=(None, []))


def _point(sample: Sample) -> SamplePoint:
    figures = {key: for_json(getattr(sample, field)) for key, for_json, field in _SHOWN}
    frozen = bool(sample.flags & SampleFlag.FROZEN)
    return SamplePoint(time=sample.time_ms / 1000, cpu_s=seconds(sample.cpu_ms), frozen=frozen, **figures)


def _process(process: Process) -> TreeProcess:
    return TreeProcess(
        **process._asdict(),
        started=process.started_ms / 1000,
        cpu_s=process.cpu_ms / 1000,
        memory_mb=mb(process.rss_kib) or 0,
        orphan=bool(process.flags & ProcessFlag.ORPHAN),
        escaped=bool(process.flags & ProcessFlag.ESCAPED),
    )

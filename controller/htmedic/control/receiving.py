"""Folds what agents deliver into the pool and the history."""

import time
from collections import Counter
from collections.abc import Callable, Mapping

from htmedic.control.incidents import Incidents
from htmedic.control.log_marks import LogMarks
from htmedic.control.tracker import Tracker
from htmedic.ingest.enrolment import Enrolment
from htmedic.ingest.server import Delivery
from htmedic.pool.jobs import ON_A_NODE
from htmedic.pool.nodes import MAX_RUNS_PER_NODE, Node, silence_allowed_s
from htmedic.pool.state import Pool
from htmedic.store.history import HistoryWriter
from htmedic_protocol.eventlog.parser import EventParser
from htmedic_protocol.eventlog.times import zone_from
from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.messages import LogChunk, RunInfo, Sweep
from htmedic_protocol.text import shorten

_SAVE_NODE_EVERY_S = 3
_MOST_UNLISTED_SCHEDDS = 100
_PLACED_WITHIN_S = 60  # by then the schedd has told of a job that has moved
MAX_EVENT_TEXT = 8192  # characters of a reason, as of a job ad's texts
_LAST_TIME = 1e11  # well within what a calendar can name


class Intake:
    def __init__(
        self,
        pool: Pool,
        history: HistoryWriter,
        enrolment: Enrolment,
        trackers: Mapping[str, Tracker],
        on_unlisted_schedd: Callable[[], None],
        log_marks: LogMarks,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.incidents: Incidents = {}
        self._pool = pool
        self._history = history
        self._enrolment = enrolment
        self._trackers = trackers
        self._on_unlisted_schedd = on_unlisted_schedd
        self._log_marks = log_marks
        self._parsers: dict[str, EventParser] = {}

    def take(self, delivery: Delivery) -> None:
        now, node = time.time(), self._pool.node(delivery.node)
        node.heard(delivery.batch.sent_ms / 1000, delivery.arrived, delivery.batch.clock)
        if delivery.missing:
            node.missing_batches, node.last_gap = min(node.missing_batches + delivery.missing, 1 << 62), now
            for name, tracker in self._trackers.items():
                if self._enrolment.by_name[node.name].speaks_for(name):
                    tracker.reconcile_soon()
        if delivery.missing or now - node.saved > _SAVE_NODE_EVERY_S:
            node.saved = now
            self._pool.changes.nodes.add(node)
        if isinstance(delivery.content, Sweep):
            self._take_sweep(node, delivery.content, delivery.batch.body, now)
        elif delivery.content:
            self._take_events(delivery.content)

    def _take_sweep(self, node: Node, sweep: Sweep, body: bytes, now: float) -> None:
        self._history.add(node.name, body, node.clock_offset_s, now)
        self._pool.take_sweep(node, sweep, now)
        self.counts["samples"] += len(sweep.samples)
        self.counts["sweeps"] += sweep.status is not None
        if len(node.runs) >= MAX_RUNS_PER_NODE:
            self.counts["samples_over_limit"] += sum(sample.run not in node.runs for sample in sweep.samples)
            self.incidents["too_many_runs"] = (now, f"{node.name}: any beyond {MAX_RUNS_PER_NODE} are not measured")
        for info in sweep.runs:
            if info.ended_ms is None and now - info.started_ms / 1000 - node.clock_offset_s > _PLACED_WITHIN_S:
                self._notice_if_foreign(node, info, now)
        for schedd in sweep.status.schedds if sweep.status else ():
            if schedd not in self._trackers:
                self._on_unlisted_schedd()
            elif sweep.status and self._enrolment.by_name[node.name].speaks_for(schedd):
                self._trackers[schedd].events_until = time.monotonic() + silence_allowed_s(
                    sweep.status.interval_ms / 1000
                )

    def _notice_if_foreign(self, node: Node, info: RunInfo, now: float) -> None:
        """Only tells of it. Such a run is never joined to the job in any case."""
        if self._pool.is_in_its_slot(node.name, info.slot, info.run):
            return
        try:
            schedd, cluster, proc, _ = parse_job_id(info.job or "")
        except ValueError:
            return
        tracker = self._trackers.get(schedd or "")
        job = self._pool.queues[tracker.name].jobs.get((cluster, proc or 0)) if tracker and tracker.in_sync else None
        if job and job.state in ON_A_NODE and job.attempts and all(each.node != node.name for each in job.attempts):
            detail = (
                f"{node.name} reports {job.id}, which its schedd placed on {job.attempts[-1].node}; that is ignored"
            )
            self.incidents["foreign_run"] = (now, detail)

    def _take_events(self, chunk: LogChunk) -> None:
        tracker = self._trackers.get(chunk.schedd)
        if tracker is None:
            self._on_unlisted_schedd()
            if chunk.schedd not in self._parsers and len(self._parsers) > len(self._trackers) + _MOST_UNLISTED_SCHEDDS:
                return
        chunk = self._log_marks.news_in(chunk)
        parser = self._parsers.setdefault(chunk.schedd, EventParser())
        parser.calendar.zone = zone_from(chunk.zone, chunk.utc_offset_s)
        parser.calendar.written = min(chunk.read_ms / 1000, _LAST_TIME)
        parser.skipped = 0
        events = parser.parse(chunk.text)
        for event in events:
            if len(chunk.text) > MAX_EVENT_TEXT:
                texts = (event.reason, event.slot, event.host)
                event.reason, event.slot, event.host = (text and shorten(text, MAX_EVENT_TEXT) for text in texts)
            self._pool.take_event(chunk.schedd, event)
        self.counts.update(events=len(events), unreadable_events=parser.skipped, event_gaps=int(chunk.after_gap))
        for kind, found in (("event_gap", chunk.after_gap), ("unreadable_events", parser.skipped)):
            if found:
                self.incidents[kind] = (time.time(), f"{chunk.schedd}: its queue is listed again to make up for them")
        if tracker:
            if self._pool.queues[chunk.schedd].moved:
                tracker.wake()
            if chunk.after_gap or parser.skipped:
                tracker.reconcile_soon()

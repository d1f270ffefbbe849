"""Follows jobs through their event logs, for `htmedic logs` and for programs. See docs/tools/job-tracking.md."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from htmedic.diagnosis.evictions import FAULTS, cause_of_eviction, eviction_of
from htmedic.diagnosis.holds import classify, classify_removal
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import ACTIVE, Ending, Job, LocalId, State
from htmedic.reports.checkpoint import Unusable, load_checkpoint, save_checkpoint
from htmedic.reports.job_book import JobBook, some_jobs
from htmedic.reports.log_file import Rewritten
from htmedic.reports.log_set import LogSet, Progress
from htmedic_protocol.eventlog.notes import is_ad

ERRORED, UNMATERIALIZED = "errored", "unmaterialized"
# The order in which states are shown: trouble first.
STATES = ("held", ERRORED, "failed", "idle", "running", "suspended", "completed", "removed", UNMATERIALIZED, "unknown")
_NAMES = {state: str(state) for state in State}
_HELD, _STOPPED = State.HELD, frozenset({State.HELD, State.REMOVED, State.IDLE})
_MOST_INFERRED = 100_000  # numbers that lie further apart are more likely dates than indices

_NOTE_IS_MISSING = (
    "HTCondor 25 leaves submit_event_notes out of the log of a job with a batch name, so such jobs are no components; "
    "if they should be, submit them with submit_event_notes_attrs = SubmitEventNotes"
)
_Submission = tuple[int, int, int]  # time, cluster and proc, by which the later of two jobs is the greater


class JobRecord(NamedTuple):
    """What the logs do not tell is None, never zero."""

    job: str | None
    component: int | None
    state: str
    exit_code: int | None = None
    signal: int | None = None
    hold_code: int | None = None
    hold_subcode: int | None = None
    hold_reason: str | None = None
    peak_memory_mb: int | None = None
    cpu_s: float | None = None
    wall_s: float | None = None
    attempts: int = 0
    hosts: tuple[str, ...] = ()


class Stop(NamedTuple):
    """Why a job is held, was removed, or waits to run again."""

    cause: str
    remove_reason: str | None = None  # a policy's
    vacate_reason: str | None = None


_LAYOUT = " ".join([JobBook.LAYOUT, *JobRecord._fields])


class LogReport(NamedTuple):
    """The logs at one moment. It never changes, so threads may share it."""

    jobs: Mapping[str, JobRecord]
    components: Mapping[int, JobRecord]
    events: int
    skipped: int
    warnings: tuple[str, ...]
    errors: tuple[str, ...]
    more_to_come: bool  # an expected component is not submitted yet, or a cluster is still materializing
    stops: Mapping[str, Stop]  # by job

    def records(self) -> list[JobRecord]:
        """Each component, then each job that is no component's."""
        return [*self.components.values(), *[job for job in self.jobs.values() if job.component is None]]

    def counts(self) -> dict[str, int]:
        counts = Counter([record.state for record in self.records()])
        return {state: counts[state] for state in STATES if state in counts}

    def done(self) -> bool:
        return bool(self.jobs) and not self.more_to_come and ACTIVE.isdisjoint(self.counts())


class JobTracker:
    """Follows files, folders and globs. Any thread may call any method.

    `components` is how many there will be, so that those not yet submitted are shown. `check` is asked once about each
    component that exits with code 0, and a false answer makes it errored. `checkpoint` is a file to resume from.
    """

    def __init__(
        self,
        *sources: str | os.PathLike[str],
        components: int = 0,
        check: Callable[[JobRecord], object] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self._sources = [os.fspath(source) for source in sources]
        self._expected = components
        self._check = check
        self._checkpoint = None if checkpoint is None else Path(checkpoint)
        self._lock = threading.RLock()
        self._notes: dict[str, None] = {}
        self._saved_logs: object = None
        self._start_over()
        if self._checkpoint:
            self._resume(self._checkpoint)

    def read(self, progress: Progress | None = None) -> LogReport:
        """Takes in what has been written since the last call. Never waits for more."""
        with self._lock:
            self._catch_up(progress)
            logs = self._logs.logs.values()
            return LogReport(
                self._jobs,
                self._components,
                sum(log.events for log in logs),
                sum(log.skipped for log in logs),
                (*self._notes, *self._logs.warnings(), *self._book.warnings(), *self._fault_warnings()),
                tuple(self._logs.errors()),
                bool(self._book.growing) or not all(number in self._latest for number in range(self._expected)),
                self._published_stops,
            )

    def save(self) -> None:
        """Writes the checkpoint, if there is one and anything has been read since it was written."""
        with self._lock:
            logs = self._logs.saved()
            if self._checkpoint and self._whole and logs != self._saved_logs:
                records = [[*self._records], [*map(tuple, self._records.values())], [*self._latest.items()]]
                save_checkpoint(self._checkpoint, _LAYOUT, [logs, self._book.saved(), *records])
                self._saved_logs = logs

    def _start_over(self) -> None:
        self._logs, self._book = LogSet(self._sources, self._checkpoint), JobBook()
        self._whole = True  # no read was interrupted
        self._saved_logs = None
        self._records: dict[LocalId, JobRecord] = {}
        self._faults: dict[LocalId, str] = {}
        self._stops: dict[str, Stop] = {}
        self._published_stops: Mapping[str, Stop] = MappingProxyType({})
        self._jobs: Mapping[str, JobRecord] = MappingProxyType({})
        self._latest: dict[int, _Submission] = {}  # by component
        self._verdicts: dict[_Submission, bool] = {}
        self._components: Mapping[int, JobRecord] = MappingProxyType({})
        self._published = False

    def _resume(self, checkpoint: Path) -> None:
        try:
            if saved := load_checkpoint(checkpoint, _LAYOUT):
                logs, book, keys, records, latest = saved
                if not self._logs.restore(logs):
                    raise Unusable("covers logs that are not among these")
                self._book, self._saved_logs = JobBook.restored(book), self._logs.saved()
                self._records, self._latest = dict(zip(keys, map(JobRecord._make, records), strict=True)), dict(latest)
                for key, record in self._records.items():
                    if record.state in _STOPPED:
                        self._note_stop(key, self._book.saved_job(key))
        except Unusable as problem:
            self._notes[f"the checkpoint {checkpoint} {problem}; reading the logs from their start"] = None

    def _catch_up(self, progress: Progress | None) -> None:
        while True:
            if not self._whole:
                self._start_over()
            self._whole = False
            try:
                for name, batches in self._logs.read(progress):
                    self._book.take(name, batches)
            except Rewritten as log:
                self._notes[f"{log} was truncated or replaced; reading the logs from their start"] = None
            else:
                if self._book.changed or not self._published:
                    self._revise()
                self._whole = True
                return

    def _revise(self) -> None:
        records, known, latest = self._records, len(self._records), self._latest
        changed, self._book.changed = self._book.changed, {}
        for key, job in changed.items():
            record = records[key] = self._record(key, job)
            if job.state in _STOPPED or record.job in self._stops or key in self._faults:
                self._note_stop(key, job)
            if job.notes and is_ad(job.notes):
                self._notes[_NOTE_IS_MISSING] = None
            if record.component is not None:
                submission = (job.submitted or 0, *key)
                latest[record.component] = max(submission, latest.get(record.component, submission))
        if len(records) > known and (ordered := sorted(records)) != list(records):
            self._records = records = {key: records[key] for key in ordered}
        # A job whose id is used again takes its component with it.
        self._latest = {number: each for number, each in latest.items() if records[each[1:]].component == number}
        self._jobs = MappingProxyType({record.job or "": record for record in records.values()})
        self._components = self._with_gaps({number: self._component(each) for number, each in self._latest.items()})
        self._published, self._published_stops = True, MappingProxyType(dict(self._stops))

    def _note_stop(self, key: LocalId, job: Job) -> None:
        name = f"{job.cluster}.{job.proc}"
        if job.state in _STOPPED and (stop := _stop_of(job)):
            self._stops[name] = stop
        else:
            self._stops.pop(name, None)

        # An evicted job is idle, and nothing else in its record tells that it is in trouble.
        last = job.attempts[-1] if job.state is State.IDLE and job.attempts else None
        if (
            last
            and last.ending is Ending.EVICTED
            and last.hold_code
            and eviction_of(last.hold_code, last.reason) in FAULTS
        ):
            self._faults[key] = last.reason or f"code {last.hold_code}"
        elif self._faults:
            self._faults.pop(key, None)

    def _fault_warnings(self) -> list[str]:
        if not self._faults:
            return []
        first_reason = self._faults[min(self._faults)]
        return [f"{some_jobs(self._faults.keys())}: evicted for a fault, and waiting to run again: {first_reason}"]

    def _record(self, key: LocalId, job: Job) -> JobRecord:
        (cpu_s, wall_s, attempts, hosts), notes = self._book.totals(key, job), job.notes
        fields = (
            f"{job.cluster}.{job.proc}",
            int(notes) if notes and notes.isascii() and notes.isdigit() and len(notes) < 19 else None,
            _NAMES[job.state],
            job.exit_code,
            job.signal,
            job.hold_code,
            job.hold_subcode,
            job.hold.reason if job.state is _HELD and job.hold else None,
            job.usage_mb,
            cpu_s,
            round(wall_s, 3) if wall_s and wall_s % 1 else wall_s,
            attempts,
            hosts,
        )
        return tuple.__new__(JobRecord, fields)  # a third of what JobRecord(...) costs

    def _component(self, submission: _Submission) -> JobRecord:
        record = self._records[submission[1:]]
        if record.state == "completed" and self._check:
            if submission not in self._verdicts:
                self._verdicts[submission] = self._ask(self._check, record)
            return record if self._verdicts[submission] else record._replace(state=ERRORED)
        return record._replace(state=ERRORED) if record.state == "failed" else record

    def _ask(self, check: Callable[[JobRecord], object], record: JobRecord) -> bool:
        try:
            return bool(check(record))
        except Exception as error:  # a missing or truncated output is what the check is there to find
            self._notes[f"component {record.component} is errored: {type(error).__name__}: {error}"] = None
            return False

    def _with_gaps(self, known: dict[int, JobRecord]) -> Mapping[int, JobRecord]:
        between = range(min(known, default=0), max(known, default=0))
        numbers = sorted({*range(self._expected), *known, *(between if len(between) < _MOST_INFERRED else ())})
        return MappingProxyType({n: known.get(n) or JobRecord(None, n, UNMATERIALIZED) for n in numbers})


def _stop_of(job: Job) -> Stop | None:
    if job.hold:
        return Stop(classify(job.hold).cause.value)
    if job.state is State.REMOVED:
        cause = classify_removal(job.reason).cause
        return Stop(cause.value, remove_reason=None if cause is Cause.USER else job.reason)
    last = job.attempts[-1] if job.attempts else None
    if last and last.ending in (Ending.EVICTED, Ending.LOST) and (last.hold_code or last.reason):
        return Stop(cause_of_eviction(last.hold_code, last.reason).value, vacate_reason=last.reason)
    return None

"""Every job in some logs, as the shared fold leaves it, in memory that does not grow with a job's events."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from htmedic.pool.event_fold import fold_event, starts_another_job
from htmedic.pool.holds import BY_A_NODE, Hold
from htmedic.pool.jobs import FINISHED, Attempt, Ending, Job, LocalId, State
from htmedic.reports.checkpoint import pack, unpack
from htmedic_protocol.eventlog.events import Code, Event

_KEPT_ATTEMPTS = 8
_NEED_CARE = frozenset({Code.SUBMIT, Code.EXECUTE, Code.TERMINATED, Code.ABORTED})
_EXITED = (State.COMPLETED, State.FAILED)
_UNREPORTED, _HELD = Ending.UNKNOWN, State.HELD
_SUBMIT, _EXECUTE, _TERMINATED = Code.SUBMIT, Code.EXECUTE, Code.TERMINATED
_JOB = "schedd cluster proc submitted since notes usage_mb hold_code hold_subcode reason last_error exit_code signal".split()
_ATTEMPT = [each.name for each in fields(Attempt)]
_OF_JOB, _OF_ATTEMPT = attrgetter(*_JOB), attrgetter(*_ATTEMPT)


# Over attempts: CPU and wall seconds, each None until an attempt has reported it; how many; their hosts.
Totals = tuple[float | None, float | None, int, tuple[str, ...]]
_NO_TOTALS: Totals = (None, None, 0, ())


def _add_up(totals: Totals, attempts: list[Attempt]) -> Totals:
    cpu_s, wall_s, count, hosts = totals
    for attempt in attempts:
        if not attempt.logged and attempt.hold_code not in BY_A_NODE:
            continue  # it was evicted before it could start
        count += 1
        if attempt.cpu_s is not None:
            cpu_s = (cpu_s or 0) + attempt.cpu_s
        if attempt.ended is not None and attempt.ending is not _UNREPORTED:
            wall_s = (wall_s or 0) + (attempt.ended - attempt.started)
        if attempt.node and attempt.node not in hosts:
            hosts += (attempt.node,)
    return cpu_s, wall_s, count, hosts


class JobBook:
    """A log names no schedd, so a job's `schedd` here is the log that last moved it."""

    LAYOUT = " ".join(["jobs 1", *_JOB, *_ATTEMPT])

    def __init__(self, keep_exits: bool = False) -> None:
        """With `keep_exits`, a job that exited does not count as removed when it is taken out of the queue later."""
        self._keep_exits = keep_exits
        self.jobs: dict[LocalId, Job] = {}
        self.changed: dict[LocalId, Job] = {}  # for the caller to clear
        self.last_holds: dict[LocalId, Hold] = {}  # of jobs removed while held
        self.growing: set[int] = set()  # clusters that may still materialize jobs
        self.closed: dict[int, str | None] = {}  # what the removal of such a cluster said; never saved
        self.reused: set[LocalId] = set()
        self.garbled: set[LocalId] = set()  # terminated, and the event does not say how
        self._packed: dict[LocalId, bytes] = {}  # jobs that are left out of `jobs` since they were saved
        self._earlier: dict[LocalId, Totals] = {}  # what a job's kept attempts do not hold

    def take(self, log: str, batches: Iterable[list[Event]]) -> None:
        # Unfinished jobs that this log has brought up to date. By cluster and then proc, as a pair is slow to look up.
        current: dict[int, dict[int, Job]] = {}
        for events in batches:
            for event in events:
                procs = current.get(event.cluster)
                job = procs.get(event.proc) if procs else None
                if job is None:
                    job = self._meet(log, (event.cluster, event.proc), event)
                    if job is None:
                        continue
                    current.setdefault(event.cluster, {})[event.proc] = job
                code = event.code
                if code not in _NEED_CARE or (code == _SUBMIT and not job.since):
                    fold_event(job, event)
                    continue
                key = (event.cluster, event.proc)
                if code == _SUBMIT:
                    if starts_another_job(job, event):
                        job = current[event.cluster][event.proc] = self._replace(log, key)
                    fold_event(job, event)
                elif code == _EXECUTE and not job.attempts and key not in self._earlier:
                    fold_event(job, event)
                else:
                    self._fold_with_care(key, job, event, False)
                    if code != _EXECUTE:
                        procs = current[event.cluster]
                        del procs[event.proc]
                        if not procs:
                            del current[event.cluster]

    def totals(self, key: LocalId, job: Job) -> Totals:
        return _add_up(self._earlier.get(key, _NO_TOTALS), job.attempts)

    def _meet(self, log: str, key: LocalId, event: Event) -> Job | None:
        """None if nothing is left to do with the event."""
        if event.proc < 0 or event.cluster < 0:
            if event.code == Code.CLUSTER_SUBMIT:
                self.growing.add(event.cluster)
                self.closed.pop(event.cluster, None)
            elif event.code == Code.CLUSTER_REMOVE:
                self.growing.discard(event.cluster)
                self.closed[event.cluster] = event.reason
            return None
        job = self.jobs.get(key)
        if job is None:
            if key not in self._packed:
                job = self.jobs[key] = self.changed[key] = Job(log, event.cluster, event.proc)
                return job
            job = self.jobs[key] = _unpacked(self._packed.pop(key))
        self.changed[key] = job
        if job.schedd != log:  # a job can write to several logs, and one of them may stop early
            if event.code == Code.SUBMIT and job.submitted and abs(event.time - job.submitted) > 60:
                return self._replace(log, key)
            if event.time < job.since or (event.time == job.since and job.state in FINISHED):
                self._fold_with_care(key, job, event, True)
                return None
            job.schedd = log
        return job

    def _replace(self, log: str, key: LocalId) -> Job:
        self.reused.add(key)
        self.garbled.discard(key)
        self._earlier.pop(key, None)
        self.last_holds.pop(key, None)
        job = self.jobs[key] = self.changed[key] = Job(log, *key)
        return job

    def _fold_with_care(self, key: LocalId, job: Job, event: Event, outdated: bool) -> None:
        code = event.code
        if code == _EXECUTE:
            if self._earlier and key in self._earlier:
                if not job.attempts:
                    del self._earlier[key]
                elif outdated and event.time < job.attempts[0].started:
                    return  # it has been counted
        elif code == _TERMINATED:
            if event.exit_code is None and event.signal is None:
                self.garbled.add(key)
            if not job.attempts:
                self._earlier[key] = (event.cpu_s, None, 0, ())  # its execute event is missing
        elif code == Code.ABORTED and job.state in _EXITED and self._keep_exits:
            return  # it lingered in the queue, as a spooled job does, and removing it undoes none of its work
        elif code == Code.ABORTED and job.state is _HELD:
            self.last_holds[key] = Hold.of(job.hold_code, job.hold_subcode, job.reason, job.last_error)
        fold_event(job, event, outdated)
        if len(job.attempts) > _KEPT_ATTEMPTS:
            self._earlier[key] = _add_up(self._earlier.get(key, _NO_TOTALS), [job.attempts.pop(0)])

    def saved(self) -> list[Any]:
        """Packs every job away until its next event, so that saving and resuming cost little for jobs that lie still."""
        for key, job in self.jobs.items():
            self._packed[key] = pack((_OF_JOB(job), job.state, [_OF_ATTEMPT(each) for each in job.attempts]))
        self.jobs = {}
        parts = (self._packed.items(), self._earlier.items(), self.last_holds.items())
        return [*map(list, (*parts, self.growing, self.reused, self.garbled))]

    @classmethod
    def restored(cls, saved: Sequence[Any]) -> "JobBook":
        book = cls()
        book._packed, book._earlier = map(dict, saved[:2])
        book.last_holds = {key: Hold(*hold) for key, hold in saved[2]}
        book.growing, book.reused, book.garbled = map(set, saved[3:])
        return book

    def saved_job(self, key: LocalId) -> Job:
        """A copy, of a job that has had no event since the book was saved or restored."""
        return _unpacked(self._packed[key])

    def warnings(self) -> list[str]:
        return [
            f"{some_jobs(ids)}: {what}"
            for ids, what in (
                (self.reused, "the id was submitted more than once, and only the last such job is shown"),
                (self.garbled, "a terminate event gives no exit code or signal that can be read"),
            )
            if ids
        ]


def _unpacked(packed: bytes) -> Job:
    values, state, attempts = unpack(packed)
    job = Job(
        **dict(zip(_JOB, values, strict=True)), state=State(state), attempts=[Attempt(*each) for each in attempts]
    )
    for attempt in job.attempts:
        attempt.ending = attempt.ending and Ending(attempt.ending)
    return job


def some_jobs(ids: Collection[LocalId]) -> str:
    return "job {}.{}".format(*min(ids)) + f" and {len(ids) - 1:,} more" * (len(ids) > 1)

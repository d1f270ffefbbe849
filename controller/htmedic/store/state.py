"""Pool state to and from its tables. The columns are the records' fields."""

import json
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import fields
from functools import lru_cache
from operator import attrgetter, itemgetter
from sys import intern
from typing import Any

import msgspec

from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.hold_groups import group_key
from htmedic.pool.changes import Changes, JobNews
from htmedic.pool.counters import DagCounts, StartCounts
from htmedic.pool.families import FamilyKey, family_key
from htmedic.pool.holds import Clues
from htmedic.pool.jobs import ACTIVE, Attempt, Ending, Job, LocalId, State
from htmedic.pool.lesson import Lesson
from htmedic.pool.nodes import Node, Run
from htmedic.pool.run_saves import SAVE_USAGE_EVERY_S
from htmedic.pool.sharing import shared
from htmedic.pool.state import KEEP_FINISHED_S, Pool
from htmedic.store import hold_spans, learning, node_choices, retries, sums
from htmedic.store.database import Database, placeholders, read_meta, transaction, write_meta
from htmedic_protocol.eventlog.events import Event
from htmedic_protocol.messages import NodeStatus
from htmedic_protocol.slot_use import SlotUse
from htmedic_protocol.summary import Latest, pack

_AS_JSON = ["clues", "start_counts", "node_counts", "waiting"]
_JOB = [field.name for field in fields(Job) if field.name not in (*_AS_JSON, "attempts", "diagnosis", "error_slot")]
_JOB_ROW = [*_JOB, *_AS_JSON, "diagnosis", "cause", "hold_group", "attempts", "node", "run"]
_ATTEMPT = [field.name for field in fields(Attempt)]
_RUN = [field.name for field in fields(Run) if field.name not in ("packed", "packed_use", "young", "mirrors_its_agent")]
_RUN_ROW = [*_RUN, *Latest._fields, *SlotUse._fields]
_EVENT = [field.name for field in fields(Event) if field.name not in ("cluster", "proc", "time")]
_job_values, _attempt_values, _run_values = attrgetter(*_JOB), attrgetter(*_ATTEMPT), attrgetter(*_RUN)

# SQLite rewrites every index whose column a statement sets, even to the same value. So these are set only if they differ.
_INDEXED = (
    ("state", "since", "submitted", "owner", "batch", "cause", "hold_group", "problem"),
    ("node", "run", "dag_id"),
)
_UNINDEXED = [name for name in _JOB_ROW[4:] if not any(name in columns for columns in _INDEXED)]
_SAVE_JOB = (
    f"INSERT INTO jobs ({', '.join(_JOB_ROW)}) VALUES ({placeholders(_JOB_ROW)}) ON CONFLICT DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in _UNINDEXED)
)
_SAVE_ATTEMPT = """
    INSERT INTO attempts (job, {0}) VALUES (?, {1}) ON CONFLICT DO UPDATE SET ({2}) = ({3}) WHERE ({2}) IS NOT ({3})
""".format(
    ", ".join(_ATTEMPT),
    placeholders(_ATTEMPT),
    ", ".join(_ATTEMPT[1:]),
    ", ".join(f"excluded.{name}" for name in _ATTEMPT[1:]),
)
_SAVE_RUN = f"REPLACE INTO runs ({', '.join(_RUN_ROW)}) VALUES ({placeholders(_RUN_ROW)})"
_READ_JOBS = f"SELECT {', '.join(_JOB + _AS_JSON)} FROM jobs"
_READ_ATTEMPTS = f"SELECT job, {', '.join(_ATTEMPT)} FROM attempts"
_READ_RUNS = f"SELECT {', '.join(_RUN_ROW)} FROM runs"
_STATES = {state.value: state for state in State}
_ACTIVE = ", ".join(f"'{state}'" for state in sorted(ACTIVE))
_ENDED = ", ".join(f"'{state}'" for state in State if state not in ACTIVE)
_EXPIRED_AT_ONCE = 2000
_NO_SLOT_USE = SlotUse()

Marks = dict[tuple[str, bytes], int]


class StateStore:
    """Also the pool's archive."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def load(self, now: float) -> Pool:
        recent = now - KEEP_FINISHED_S
        pool = self._empty_pool()
        pool.retries = retries.read_retries(self.db)
        jobs = self._jobs(f"state IN ({_ACTIVE}) OR (state IN ({_ENDED}) AND since > ?)", (recent,))
        pool.restore(jobs, self._nodes(), self._runs("ended IS NULL OR last_received > ?", (recent,)))
        return pool

    def load_lazily(self) -> Pool:
        """For a command that looks at a few jobs, perhaps beside a running controller. Each is read when it is met."""
        pool = self._empty_pool()
        pool.retries = retries.read_retries(self.db, only_out=True)
        pool.restore((), self._nodes())
        pool.lag_s = 2 * SAVE_USAGE_EVERY_S
        return pool

    def _empty_pool(self) -> Pool:
        pool = Pool(self, read_meta(self.db, "last_serial", 0))
        pool.suspects, pool.faults = learning.read_suspects(self.db), retries.read_faults(self.db)
        pool.node_choices = node_choices.read_choices(self.db)
        return pool

    def load_running_siblings(self, pool: Pool) -> None:
        """Of the jobs that the pool has."""
        families = {
            key: job for queue in pool.queues.values() for job in queue.jobs.values() if (key := family_key(job))
        }
        alike = "owner = ? AND state IN ('running', 'suspended') AND schedd = ? AND command IS ?"
        for names in {(job.owner, job.schedd, job.command) for job in families.values()}:
            siblings = [job for job in self._jobs(alike, names) if family_key(job) in families]
            pool.restore(job for job in siblings if job.local_id not in pool.queues[job.schedd].jobs)

    def load_like_holds(self, pool: Pool) -> None:
        """Enough of them to tell whether a held job that the pool has is the only one."""
        held = [job for queue in pool.queues.values() for job in queue.held]
        alike = "serial IN (SELECT serial FROM jobs WHERE owner = ? AND state = 'held' AND schedd = ? AND hold_code = ? LIMIT 100)"
        for names in {(job.owner, job.schedd, job.hold_code) for job in held}:
            pool.restore(job for job in self._jobs(alike, names) if job.local_id not in pool.queues[job.schedd].jobs)

    def marks(self) -> Marks:
        return {(node, spool): number for node, spool, number in self.db.execute("SELECT * FROM marks")}

    def job(self, schedd: str, local_id: LocalId) -> Job | None:
        newest = "(SELECT max(serial) FROM jobs WHERE cluster = ? AND proc = ? AND schedd = ?)"
        serial = self.db.execute(f"SELECT {newest}", (*local_id, schedd)).fetchone()[0]
        return None if serial is None else self._jobs("jobs.serial = ?", (serial,))[0]

    def nodes_of(self, dag: Job, states: Iterable[State]) -> list[Job]:
        """Without their attempts, as there may be many."""
        own = "dag_id = ? AND +schedd = ? AND +owner IS ? AND submitted >= ? AND +state IN (SELECT value FROM json_each(?))"
        parameters = (dag.cluster, dag.schedd, dag.owner, dag.submitted, json.dumps(list(states)))
        return list(map(_job_from, self.db.execute(f"{_READ_JOBS} WHERE {own} ORDER BY serial", parameters)))

    def run(self, node: str, key: int) -> Run | None:
        where = "node = ? AND key = ?"  # most are new, and a narrow query says so five times as fast
        known = self.db.execute(f"SELECT 1 FROM runs WHERE {where}", (node, key)).fetchone()
        return self._runs(where, (node, key))[0] if known else None

    def lesson(self, family: FamilyKey) -> Lesson | None:
        return learning.read_lesson(self.db, family)

    def save(self, changes: Changes, marks: Marks, meta: dict[str, object], now: float) -> None:
        """One transaction, so that a batch's mark is on disk exactly when what the batch brought is."""
        db = self.db
        jobs = sorted(changes.jobs, key=attrgetter("serial"))
        for run in changes.runs:
            run.saved = now
        with transaction(db):
            for job, time in changes.cut_short.items():
                db.execute("DELETE FROM attempts WHERE job = ? AND started >= ?", (job.serial, time))
                db.execute("DELETE FROM facts WHERE job = ? AND time >= ?", (job.serial, time))
            self._save_jobs(jobs)
            self._save_measured(changes.measured - changes.jobs)
            db.executemany(
                "UPDATE jobs SET problem = ?, problem_since = ?, waiting = ? WHERE serial = ?",
                (
                    (job.problem, job.problem_since, _stored(job.waiting), job.serial)
                    for job in changes.explained - changes.jobs
                ),
            )
            db.executemany("INSERT INTO facts VALUES (?, ?, ?, ?)", map(_fact_row, changes.facts))
            db.executemany(_SAVE_RUN, (_run_values(run) + run.latest + run.slot_use for run in changes.runs))
            db.executemany("REPLACE INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", map(_node_row, changes.nodes))
            db.executemany("REPLACE INTO marks VALUES (?, ?, ?)", ((*key, number) for key, number in marks.items()))
            learning.save(db, changes, now)
            retries.save(db, changes, now)
            for key, value in meta.items():
                write_meta(db, key, value)
            hold_spans.save(db, changes)
            sums.save(db, changes)

    def _save_jobs(self, jobs: list[Job]) -> None:
        """They come in the order of their serials."""
        if not jobs:
            return
        db, rows = self.db, list(map(_job_row, jobs))
        (last_stored,) = db.execute("SELECT coalesce(max(serial), 0) FROM jobs").fetchone()
        known = rows[: bisect_right(jobs, last_stored, key=attrgetter("serial"))]
        for columns in _INDEXED:  # first, so that the triggers meet an id's older job before its newer
            names, values = ", ".join(columns), ", ".join(f"?{number}" for number, _ in enumerate(columns, 2))
            db.executemany(
                f"UPDATE jobs SET ({names}) = ({values}) WHERE serial = ?1 AND ({names}) IS NOT ({values})",
                map(itemgetter(*map(_JOB_ROW.index, ("serial", *columns))), known),
            )
        db.executemany(_SAVE_JOB, rows)
        db.executemany(_SAVE_ATTEMPT, ((job.serial, *_attempt_values(a)) for job in jobs for a in job.attempts))
        if jobs[-1].serial > read_meta(db, "last_serial", 0):
            write_meta(db, "last_serial", jobs[-1].serial)

    def _save_measured(self, jobs: set[Job]) -> None:
        """Most events bring only this, and a whole row would rewrite every index."""
        self.db.executemany(
            "UPDATE jobs SET usage_mb = ?, usage_time = ?, disk_usage_kb = ? WHERE serial = ?",
            ((job.usage_mb, job.usage_time, job.disk_usage_kb, job.serial) for job in jobs),
        )
        self.db.executemany(
            "UPDATE jobs SET run = ?1 WHERE serial = ?2 AND run IS NOT ?1",
            ((job.attempts[-1].run, job.serial) for job in jobs if job.attempts),
        )
        self.db.executemany(
            "UPDATE attempts SET usage_mb = ?, run = ? WHERE job = ? AND serial = ?",
            ((each.usage_mb, each.run, job.serial, each.serial) for job in jobs for each in job.attempts),
        )

    def expire(self, before: float, nodes: Iterable[str]) -> None:
        """Some of the finished jobs, these nodes' runs, and the journal of lineages that no job remains of."""
        with transaction(self.db):
            old_jobs = f"SELECT serial FROM jobs WHERE state IN ({_ENDED}) AND since < ? LIMIT {_EXPIRED_AT_ONCE}"
            self.db.execute(f"DELETE FROM jobs WHERE serial IN ({old_jobs})", (before,))
            self.db.executemany("DELETE FROM runs WHERE node = ? AND last_received < ?", ((n, before) for n in nodes))
            learning.expire(self.db, before)
            last_id = read_meta(self.db, "journal_expired_to", 0)
            old = "SELECT id, lineage FROM journal WHERE id > ? AND +time < ? AND id <= ? ORDER BY id"
            entries = self.db.execute(old, (last_id, before, last_id + _EXPIRED_AT_ONCE)).fetchall()
            self.db.executemany(_EXPIRE_LINEAGE, ({"lineage": lineage, "before": before} for _, lineage in entries))
            following = self.db.execute(
                "SELECT id, time < ? FROM journal WHERE id > ? ORDER BY id LIMIT 1",
                (before, last_id + _EXPIRED_AT_ONCE),
            ).fetchone()
            next_id = following[0] - 1 if following and following[1] else 0
            if next_id != last_id:
                write_meta(self.db, "journal_expired_to", next_id)

    def _jobs(self, where: str, parameters: tuple[object, ...]) -> list[Job]:
        """In the order of their serials, which is that of the disk."""
        wanted = f"(SELECT serial FROM jobs WHERE {where})"
        rows = self.db.execute(f"{_READ_JOBS} WHERE serial IN {wanted} ORDER BY serial", parameters)
        jobs = {job.serial: job for job in map(_job_from, rows)}
        for row in self.db.execute(f"{_READ_ATTEMPTS} WHERE job IN {wanted}", parameters):
            job = jobs[row[0]]
            job.attempts = [*job.attempts, _attempt_from(row[1:], job)]
            if len(job.attempts) > 1:
                job.attempts.sort(key=attrgetter("started"))
        return list(jobs.values())

    def _runs(self, where: str, parameters: tuple[object, ...]) -> list[Run]:
        return list(map(_run_from, self.db.execute(f"{_READ_RUNS} WHERE {where}", parameters)))

    def _nodes(self) -> Iterable[Node]:
        for name, seen, missing, last_gap, offset_s, running, _, status, *gap in self.db.execute("SELECT * FROM nodes"):
            values = json.loads(status) if status else None
            restored = values and {
                key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
            }
            status = NodeStatus(**restored) if restored else None
            yield Node(name, seen, status, missing, last_gap, offset_s, running, *gap)


_EXPIRE_LINEAGE = """
    DELETE FROM journal WHERE lineage = :lineage AND NOT EXISTS (
        SELECT 1 FROM journal AS entry WHERE entry.lineage = :lineage AND (
            entry.time >= :before OR entry.outcome IN ('pending', 'unknown')
            OR EXISTS (SELECT 1 FROM jobs WHERE (cluster, proc, schedd) = (entry.cluster, entry.proc, entry.schedd))
            OR EXISTS (SELECT 1 FROM jobs WHERE (cluster, proc, schedd) = (entry.new_cluster, entry.new_proc, entry.schedd))
        )
    )
"""


def clues_from(stored: str | None) -> Clues | None:
    return msgspec.json.decode(stored, type=Clues) if stored else None


def _job_from(row: tuple[Any, ...]) -> Job:
    """Here and below, values that are equal become one object, as they were before they were stored."""
    job = Job(*row[:-4])
    job.clues = clues_from(row[-4])
    job.start_counts = StartCounts(*json.loads(row[-3])) if row[-3] else None
    job.node_counts = DagCounts(*json.loads(row[-2])) if row[-2] else None
    job.problem, job.waiting = job.problem and intern(job.problem), _finding_from(row[-1]) if row[-1] else None
    job.state, job.schedd = _STATES[job.state], intern(job.schedd)
    job.owner, job.batch = job.owner and intern(job.owner), job.batch and intern(job.batch)
    job.command, job.mail = job.command and intern(job.command), job.mail and intern(job.mail)
    job.program, job.from_factory = job.program and intern(job.program), bool(job.from_factory)
    job.arguments_mark, job.disk_usage_kb = shared(job.arguments_mark), shared(job.disk_usage_kb)
    job.user, job.origin = job.user and intern(job.user), job.origin and intern(job.origin)
    job.cluster, job.proc, job.submitted = shared(job.cluster), shared(job.proc), shared(job.submitted)
    job.request_memory_mb, job.request_disk_kb = shared(job.request_memory_mb), shared(job.request_disk_kb)
    job.first_request_mb, job.queue_time = shared(job.first_request_mb), shared(job.queue_time)
    job.event_time = job.since if job.event_time == job.since else job.event_time or 0.0
    return job


@lru_cache(maxsize=4096)
def _finding_from(stored: str) -> Finding:
    return Finding(*json.loads(stored))


def _stored(found: object) -> str | None:
    return msgspec.json.encode(found).decode() if found else None


def _attempt_from(row: tuple[Any, ...], job: Job) -> Attempt:
    attempt = Attempt(*row)
    attempt.ending, attempt.logged = attempt.ending and Ending(attempt.ending), bool(attempt.logged)
    attempt.node = attempt.node and intern(attempt.node)
    attempt.slot_memory_mb, attempt.request_memory_mb = (
        shared(attempt.slot_memory_mb),
        shared(attempt.request_memory_mb),
    )
    if attempt.started == job.since:
        attempt.started = job.since
    return attempt


def _run_from(row: tuple[Any, ...]) -> Run:
    run = Run(**dict(zip(_RUN, row, strict=False)))
    use = row[-len(SlotUse._fields) :]
    run.packed = pack(row[len(_RUN) : -len(use)])
    if use != _NO_SLOT_USE:
        run.packed_use = pack(use)
    run.node, run.source = intern(run.node), run.source and intern(run.source)
    run.limit_kib, run.saved, run.longest_quiet_s = shared(run.limit_kib), shared(run.saved), run.longest_quiet_s or 0.0
    run.first_received, run.last_received = shared(run.first_received), shared(run.last_received)
    run.looked, run.progressed = shared(run.looked), shared(run.progressed)
    return run


def _job_row(job: Job) -> tuple[Any, ...]:
    last = job.attempts[-1] if job.attempts else None
    diagnosis, hold = job.diagnosis, job.hold
    held = (
        (json.dumps(diagnosis), diagnosis.cause, group_key(diagnosis.cause, hold.reason))
        if diagnosis and hold
        else None
    )
    return (
        *_job_values(job),
        _stored(job.clues),
        _stored(job.start_counts),
        _stored(job.node_counts),
        _stored(job.waiting),
        *(held or (None, None, None)),
        len(job.attempts),
        last and last.node,
        last and last.run,
    )


def _fact_row(fact: JobNews) -> tuple[Any, ...]:
    if isinstance(fact.news, Event):
        source, news = "event", {name: getattr(fact.news, name) for name in _EVENT}
    else:
        ad = fact.news
        source = "queue"
        news = {"state": ad.state, "reason": ad.reason, "hold_code": ad.hold_code, "hold_subcode": ad.hold_subcode}
        news |= {"holds": ad.holds, "request_memory_mb": ad.request_memory_mb, "exit_code": ad.exit_code}
    known = {name: value for name, value in news.items() if value is not None}
    return fact.job.serial, fact.time, source, json.dumps(known, separators=(",", ":"))


def _node_row(node: Node) -> tuple[Any, ...]:
    status = node.status
    return (
        node.name, node.seen, node.missing_batches, node.last_gap, node.clock_offset_s, node.running,
        status and status.interval_ms / 1000, status and msgspec.json.encode(status._asdict()).decode(),
        node.unwatched_from, node.unwatched_until,
    )  # fmt: skip

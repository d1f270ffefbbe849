"""A job's need, from the same stored lessons that sizing goes by."""

import time
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from htmedic.diagnosis.findings import finding
from htmedic.diagnosis.needs import Need, Requests, Running, need_of
from htmedic.diagnosis.siblings import RUNNING_COMPARED, is_same_stage, requests_of, running_from
from htmedic.pool.families import FamilyKey, family_key, family_name
from htmedic.pool.jobs import Ending, Job
from htmedic.pool.kinds import JobKind, JobLesson, KindKey, kind_key
from htmedic.pool.lesson import Lesson, size_class
from htmedic.pool.peaks import peak_of
from htmedic.pool.programs import mark_of, program_of
from htmedic.store import learning
from htmedic.store.database import Row
from htmedic.store.state import StateStore
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection

_FIELDS = """
    schedd cluster proc serial submitted owner user batch command program arguments_mark dag_id first_request_mb
    request_memory_mb request_disk_kb request_cpus request_gpus
""".split()
_COLUMNS = ", ".join(f"jobs.{name}" for name in _FIELDS)
_GROUP = "iif(dag_id IS NULL AND batch IS NULL, cluster, dag_id), batch"
_MOST_GROUPS = 2000


class KindNeed(NamedTuple):
    need: Need
    jobs: int
    example: Job  # the latest, with its id, names and requests, and none of its history
    asked: Requests  # by its owner


def need_of_job(reader: Reader, row: Row) -> Need:
    """`row` is from `jobs`, and has its `serial`."""
    found = reader.db.execute(f"SELECT {_COLUMNS} FROM jobs WHERE serial = ?", (row["serial"],)).fetchone()
    lessons, job = _Lessons(reader), _job_from(found)
    return _covering_its_own_run(reader, job, lessons.need(job, lessons.source(job)))


def need_of_jobs(reader: Reader, selection: Selection) -> list[KindNeed]:
    """One for each kind of job among these, the most numerous first."""
    where, parameters = selection.sql()
    query = f"""
        SELECT {_COLUMNS}, count(*), max(serial) FROM jobs WHERE {where} AND owner IS NOT NULL
        GROUP BY schedd, owner, command, program, first_request_mb, {_GROUP} ORDER BY max(serial) DESC LIMIT ?
    """
    lessons = _Lessons(reader)
    examples: dict[object, tuple[Job, JobLesson | None]] = {}
    counts: dict[object, int] = defaultdict(int)
    for row in reader.db.execute(query, (*parameters, _MOST_GROUPS)).fetchall():
        job = _job_from(row)
        source = lessons.source(job)
        key = (family_key(job), source and id(source.lesson))
        examples.setdefault(key, (job, source))
        counts[key] += row[-2]
    kinds = (
        KindNeed(lessons.need(*found), counts[key], found[0], requests_of(found[0])) for key, found in examples.items()
    )
    return sorted(kinds, key=lambda each: -each.jobs)


class Submitter:
    """For jobs that have yet to be submitted.

    `owner` may be `name@domain`. A bare name that people of several domains share gets no answer.
    """

    def __init__(self, reader: Reader, owner: str) -> None:
        people = (
            "SELECT DISTINCT coalesce(user, owner) FROM jobs WHERE owner IN (?1, ?2) AND ?1 IN (owner, user) LIMIT 2"
        )
        found = reader.db.execute(people, (owner, owner.partition("@")[0])).fetchall()
        self._person = found[0][0] if len(found) == 1 else None
        self._lessons = _Lessons(reader)

    def need(self, executable: str, arguments: str | None, batch: str | None, asked: Requests) -> Need:
        """`executable` is as its ad would have it: as a rule, a full path."""
        if self._person is None:
            return need_of(None, asked)
        job = Job(
            "", 0, 0, user=self._person, command=executable, batch=batch or None, first_request_mb=asked.memory_mb
        )
        job.program, job.arguments_mark = program_of(executable, arguments), mark_of(arguments, 0)
        source = self._lessons.source(job)
        need = need_of(source and source.lesson, asked)
        if (
            source
            and job.arguments_mark not in (None, source.lesson.mark)
            and _is_raised_beyond(source.lesson, need, asked)
        ):
            return Need(missing=(finding("other_work", earlier_mb=source.lesson.asked_mb),))
        return _with_its_source(need, source)


def _is_raised_beyond(lesson: Lesson, need: Need, asked: Requests) -> bool:
    return (
        size_class(asked.memory_mb or 0)
        > size_class(max(lesson.asked_mb, need.memory_mb or need.guess_memory_mb or 0)) + 1
    )


def _covering_its_own_run(reader: Reader, job: Job, need: Need) -> Need:
    """A lesson goes by the latest jobs, and by those that were measured. This one may be neither."""
    last = "SELECT node, run, ending, slot_memory_mb, usage_mb FROM attempts WHERE job = ? ORDER BY started DESC"
    if need.memory_mb is None or (attempt := reader.db.execute(last, (job.serial,)).fetchone()) is None:
        return need
    node, run, ending, slot_mb, htcondors_mb = attempt
    peak = peak_of(StateStore(reader.db).run(node, run), over=ending is not None)
    if peak and peak.bound_mb is not None and ending == Ending.COMPLETED:
        if min(peak.bound_mb, slot_mb or peak.bound_mb) > need.memory_mb:
            own = Lesson(step_mb=need.step_mb)
            own.completed(peak.known_mb, peak.bound_mb, slot_mb)
            alone = need_of(own, requests_of(job))
            return replace(alone, evidence=(finding("unlike_the_rest"), *alone.evidence))
    elif max(peak.known_mb if peak else 0, 0 if peak and peak.bound_mb else htcondors_mb or 0) > need.memory_mb:
        return replace(need, memory_mb=None, first_memory_mb=None, missing=(finding("may_need_more"), *need.missing))
    outgrows_the_first_try = peak and (peak.bound_mb or peak.known_mb) > (need.first_memory_mb or 0)
    return replace(need, first_memory_mb=need.memory_mb) if outgrows_the_first_try else need


def _job_from(row: tuple[Any, ...]) -> Job:
    return Job(**dict(zip(_FIELDS, row, strict=False)))


def _with_its_source(need: Need, source: JobLesson | None) -> Need:
    return replace(need, evidence=(finding("earlier_batches"), *need.evidence)) if source and source.inherited else need


class _Lessons:
    """Each is read once."""

    def __init__(self, reader: Reader) -> None:
        self._db = reader.db
        self._kinds: dict[KindKey, JobKind] = {}
        self._batches: dict[FamilyKey | None, Lesson | None] = {None: None}

    def source(self, job: Job) -> JobLesson | None:
        if (key := kind_key(job)) not in self._kinds:
            self._kinds[key] = learning.read_kind(self._db, key)
        if (family := family_key(job)) and family not in self._batches:
            among_the_latest = self._kinds[key].batches.get(family_name(family))
            self._batches[family] = among_the_latest or learning.read_lesson(self._db, family)
        batch = self._batches[family]
        return self._kinds[key].source_for(job, batch, time.time())

    def need(self, job: Job, source: JobLesson | None) -> Need:
        return _with_its_source(need_of(source and source.lesson, requests_of(job), running=self._running(job)), source)

    def _running(self, job: Job) -> Running:
        group = "dag_id" if job.dag_id is not None else "batch" if job.batch else "cluster"
        plus = "+" * (group != "batch")  # only the index of batches has the owner and the state too
        where = f"{group} = ? AND {plus}owner = ? AND {plus}state IN ('running', 'suspended') AND +schedd = ? AND command IS ?"
        names = (getattr(job, group), job.owner, job.schedd, job.command)
        query = (
            f"SELECT {_COLUMNS}, node, run FROM jobs WHERE {where} ORDER BY +since, +serial LIMIT {RUNNING_COMPARED}"
        )
        rows, family, store = self._db.execute(query, names).fetchall(), family_key(job), StateStore(self._db)
        alike = [
            row[-2:]
            for row in rows
            if family_key(other := _job_from(row)) == family
            and is_same_stage(self._batches[family], job.program, other.program)
        ]
        jobs = len(rows)
        if jobs == RUNNING_COMPARED:
            (jobs,) = self._db.execute(f"SELECT count(*) FROM jobs WHERE {where}", names).fetchone()
        return running_from(jobs * len(alike) // max(1, len(rows)), (store.run(*key) for key in alike))

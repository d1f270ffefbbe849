"""Each job's holds, and their sums. When news changes a job's spans, the old are taken off the sums and the new added.

A span adds to the rows in which it began and ended, and to none between, so a long one costs no more than a short one. The
rows of grain 0 sum up all time, and so say how many are held now.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from htmedic.policy.reversals import STAYS_HELD
from htmedic.pool.changes import Changes
from htmedic.pool.hold_spans import SAME_MOMENT_S, HoldSpan, Sighting, hold_spans
from htmedic.pool.holds import PEOPLES_CODES, Hold
from htmedic.pool.jobs import Job, State
from htmedic.store.database import Database
from htmedic.store.sums import KEEP_S, Additions, rounded_down
from htmedic.store.watched import last_watched, read_watched
from htmedic_protocol.eventlog.events import Code, Event

if TYPE_CHECKING:
    from htmedic.policy.model import Policy

_SUBMITTED_ON_HOLD = 15
_TELLING = (Code.HELD, Code.RELEASED, Code.EXECUTE, Code.TERMINATED, Code.ABORTED)
_UNSETTLED = "SELECT job FROM holds WHERE job IN (SELECT value FROM json_each(?)) AND (ended IS NULL OR owner = '')"
_LAST_SETTLED = "SELECT began FROM holds WHERE job = ? AND ended < ? AND owner = ? ORDER BY began DESC LIMIT 1"
_LATER = "FROM holds WHERE job = ? AND began > ?"
_MADE_AS_A_COPY = "SELECT new_proc, detail FROM journal WHERE new_cluster = ? AND schedd = ?"
_MAY_BE_A_COPY = """
    SELECT 1 FROM journal
    WHERE outcome IN ('pending', 'unknown') AND schedd = ? AND +kind = 'resubmit' AND +owner IS ? AND abs(time - ?) < 300
"""
# For a hold that was over before the queue could confirm it. It must follow both the repair and, by the schedd's own
# clock, the stay that was repaired, so that clocks which differ cannot make that stay look like a new hold.
_HELD_AGAIN = f"""
    UPDATE repairs SET fate = 'held_again'
    WHERE (cluster, proc, schedd, job) = (?1, ?2, ?3, ?4) AND fate NOT IN ('held_again', 'undone')
        AND time < ?5 + {SAME_MOMENT_S} AND occasion NOT GLOB '*/None'
        AND CAST(substr(occasion, length(rtrim(occasion, '0123456789')) + 1) AS INTEGER) < ?5 - {SAME_MOMENT_S}
"""
_SETTLED_AFTER_S = 60


class _Row(NamedTuple):
    job: int
    began: float
    ended: float | None
    owner: str
    user: str
    cause: str


def save(db: Database, changes: Changes) -> None:
    """After the jobs, their facts and the policy."""
    sums, copies = _additions(), cache(partial(_copies, db))
    for job, news_from in _with_news(db, changes).items():
        owner, user = job.owner or "", job.user or ""
        # A job may have been held thousands of times, so those that ended well before the news stay as they are.
        settled = db.execute(_LAST_SETTLED, (job.serial, news_from - _SETTLED_AFTER_S, owner)).fetchone()
        after = settled[0] if settled else -1
        old = list(map(_Row._make, db.execute(f"SELECT * {_LATER} ORDER BY began, rowid", (job.serial, after))))
        spans = [
            span
            for span in hold_spans(job, list(_sightings(db, job, after - _SETTLED_AFTER_S)))
            if span.began > after and not _is_htmedics_own(db, job, span, copies)
        ]
        new = [_Row(job.serial, span.began, _end(db, span), owner, user, _cause(db, job, span, old)) for span in spans]
        if new != old:
            if old:
                db.execute(f"DELETE {_LATER}", (job.serial, after))
            db.executemany("INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?)", new)
            _add(sums, old, -1)
            _add(sums, new, 1)
            over = (span for span in spans if span.ended is not None and span.hold.code not in PEOPLES_CODES)
            db.executemany(_HELD_AGAIN, ((job.cluster, job.proc, job.schedd, job.serial, span.began) for span in over))
    sums.write(db)


def take_back(db: Database, jobs: Iterable[int]) -> None:
    """For jobs, by serial, that are about to be deleted as doubles of others."""
    sums = _additions()
    for serial in jobs:
        _add(sums, map(_Row._make, db.execute("SELECT * FROM holds WHERE job = ?", (serial,))), -1)
    sums.write(db)


def _additions() -> Additions:
    return Additions("hold_sums", ("begun", "ended", "offset_s"))


def _add(sums: Additions, rows: Iterable[_Row], sign: int) -> None:
    for _, began, ended, *key in rows:
        sums.add((0, 0, *key), (sign, sign * (ended is not None)))
        for grain in KEEP_S:
            sums.add((grain, rounded_down(began, grain), *key), (sign, 0, -sign * (began % grain)))
            if ended is not None:
                sums.add((grain, rounded_down(ended, grain), *key), (0, sign, sign * (ended % grain)))


def _with_news(db: Database, changes: Changes) -> dict[Job, float]:
    """The jobs whose spans may have changed, each with the earliest time that the news is about."""
    if not changes.jobs:
        return {}
    unsettled = {serial for (serial,) in db.execute(_UNSETTLED, (json.dumps([job.serial for job in changes.jobs]),))}
    jobs = {job: job.since for job in changes.jobs if job.state is State.HELD or job.serial in unsettled}
    jobs |= dict.fromkeys(changes.cut_short, 0.0)
    for job, time, news in changes.facts:
        tells = news.code in (Code.HELD, Code.RELEASED) if isinstance(news, Event) else news.state is State.HELD
        if tells and job in changes.jobs:
            jobs[job] = min(time, jobs.get(job, job.since))
    return jobs


def _sightings(db: Database, job: Job, after: float) -> Iterator[Sighting]:
    query = "SELECT time, source, news FROM facts WHERE job = ? AND time > ? ORDER BY rowid"
    for time, source, stored in dict.fromkeys(db.execute(query, (job.serial, after))):
        news, logged = json.loads(stored), source == "event"
        if news.get("code") == Code.HELD or news.get("state") == State.HELD:
            hold = Hold(news.get("hold_code"), news.get("hold_subcode"), news.get("reason"))
            yield Sighting(time, logged, hold, news.get("holds"))
        elif not logged or news.get("code") in _TELLING:
            yield Sighting(time, logged, None)


def _end(db: Database, span: HoldSpan) -> float | None:
    """A job that left its hold at some unknown time while nobody watched counts as held only until the watching stopped."""
    if span.ended is None or span.end_is_known:
        return span.ended
    return max(span.began, last_watched(read_watched(db), span.ended))


def _cause(db: Database, job: Job, span: HoldSpan, old: Iterable[_Row]) -> str:
    """Its job's ad tells more than its reason does, so the cause that it was given while it lasted stands."""
    if span.ended is None and job.diagnosis:
        return job.diagnosis.cause
    nearest = min(old, key=lambda row: abs(row.began - span.began), default=None)
    if nearest and abs(nearest.began - span.began) < 1:
        return nearest.cause
    stored = db.execute("SELECT value FROM meta WHERE key = 'policy'").fetchone()
    return _policy(stored[0] if stored else "{}").classify(span.hold).cause


@lru_cache(maxsize=1)
def _policy(stored: str) -> "Policy":
    from htmedic.policy.model import Policy  # here, as every process that opens a store would otherwise load pydantic

    return Policy.model_validate_json(stored)


def _copies(db: Database, schedd: str, cluster: int) -> dict[int, bool]:
    """The procs that htmedic made, each with whether it stays held."""
    found: dict[int, bool] = {}
    for proc, detail in db.execute(_MADE_AS_A_COPY, (cluster, schedd)):
        found[proc] = found.get(proc, False) or (detail or "").endswith(STAYS_HELD)
    return found


def _is_htmedics_own(db: Database, job: Job, span: HoldSpan, copies: Callable[[str, int], dict[int, bool]]) -> bool:
    """A copy is submitted on hold, and released once its original has gone, unless it is to stay held as that was.

    While its making is unsettled, a hold that lasts is counted: one that stays brings no more news, and a release does.
    """
    if span.hold.code != _SUBMITTED_ON_HOLD or span.rewritten:
        return False
    if (stays_held := copies(job.schedd, job.cluster).get(job.proc)) is not None:
        return not stays_held
    names = (job.schedd, job.owner, job.submitted)
    return span.ended is not None and db.execute(_MAY_BE_A_COPY, names).fetchone() is not None

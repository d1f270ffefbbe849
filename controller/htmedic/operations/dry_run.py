"""What the engine would do about some jobs, put into a store of its own for the usual views to read."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from htmedic.control.clock import read_clock
from htmedic.policy.engine import Engine
from htmedic.policy.facts import AdsRead, QuerySent
from htmedic.policy.model import Policy
from htmedic.policy.orders import CONTROLLER
from htmedic.pool.ads import JobAd, Snapshot
from htmedic.pool.changes import Changes
from htmedic.pool.inspections import Inspection
from htmedic.store.database import Database, migrated_copy, placeholders, scratch_store
from htmedic.store.journal import Journal
from htmedic.store.state import StateStore
from htmedic.views.reading import Reader


def take_ads(engine: Engine, schedd: str, ads: list[JobAd]) -> None:
    now = read_clock()
    engine.take(AdsRead(QuerySent(schedd), Snapshot(ads, int(now.wall))), now)


def dry_run(
    engine: Engine, db: Database, jobs: list[tuple[str, Inspection]], listed: Mapping[str, Sequence[JobAd]] = {}
) -> Reader:
    """`db` is the store that the engine was made on. It is only read.

    `listed` has more jobs that the engine knows, by schedd, which are stored without being judged.
    """
    return _judge_into(scratch_store(), engine, db, jobs, listed)


def _judge_into(
    scratch: Database,
    engine: Engine,
    db: Database,
    jobs: list[tuple[str, Inspection]],
    listed: Mapping[str, Sequence[JobAd]],
) -> Reader:
    now, pool = read_clock(), engine.pool
    by_schedd = {name: [job for schedd, job in jobs if schedd == name] for name in dict(jobs)}
    for schedd, own in by_schedd.items():
        take_ads(engine, schedd, [job.ad for job in own])
    known = {pool.queues[schedd].jobs[job.ad.local_id] for schedd, job in jobs}
    known |= {pool.queues[schedd].jobs[ad.local_id] for schedd, ads in listed.items() for ad in ads}
    StateStore(db).load_running_siblings(pool)
    StateStore(db).load_like_holds(pool)
    orders = [order for schedd, own in by_schedd.items() for order in engine.dry_run(schedd, own, now)]
    runs = {run for job in known for attempt in job.attempts if (run := pool.run_of(attempt))}
    changes = Changes(jobs=known, runs=runs, facts=pool.changes.facts, suspects=pool.suspects)
    StateStore(scratch).save(changes, {}, {"policy": engine.policy.model_dump(mode="json")}, now.wall)
    for lineage in {Journal(db).lineage_of(schedd, job) for schedd, job in jobs}:
        for row in db.execute("SELECT * FROM journal WHERE lineage = ?", (lineage,)):
            scratch.execute(f"INSERT INTO journal VALUES ({placeholders(row)})", row)
    for table in ("faults", "retries", "tallies"):
        for row in db.execute(f"SELECT * FROM {table}" + " WHERE out_for IS NOT NULL" * (table == "retries")):
            scratch.execute(f"INSERT INTO {table} VALUES ({placeholders(row)})", row)
    Journal(scratch).write(orders, now.wall)
    return Reader(scratch)


def dry_run_afresh(policy: Policy, jobs: list[tuple[str, Inspection]]) -> Reader:
    """By an engine that knows nothing but these jobs."""
    with closing(scratch_store()) as db:
        journal = Journal(db)
        engine = Engine(policy, StateStore(db).load_lazily(), journal.gate(read_clock()), journal, CONTROLLER)
        return _judge_into(migrated_copy(db), engine, db, jobs, {})  # to copy the tables is quicker than to make them

"""What the engine would do about some jobs, put into a store of its own for the usual views to read."""

from collections.abc import Mapping, Sequence

from htmedic.control.clock import read_clock
from htmedic.operations.connecting import Connection
from htmedic.operations.selecting import Found, Search, find, refuse_ambiguous
from htmedic.policy.engine import Engine
from htmedic.policy.facts import AdsRead, QuerySent
from htmedic.pool.ads import JobAd, Snapshot
from htmedic.pool.changes import Changes
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import State
from htmedic.schedd import reading
from htmedic.store.database import Database, placeholders, scratch_store
from htmedic.store.journal import Journal
from htmedic.store.state import StateStore
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, literal
from htmedic_protocol.errors import HtmedicError

_DEEPEST_DAG = 16
_MOST_WHOLE = 100
_SCHEDULER = 7


async def held_jobs(connection: Connection) -> list[tuple[str, Inspection]]:
    return (await _find(connection, Selection(state=(State.HELD,)))).jobs


async def job_and_its_nodes(
    connection: Connection, job_id: str, owner: str | None = None
) -> list[tuple[str, Inspection]]:
    """The job from the queue or history and, if it is a DAG, every node beneath it. With `owner`, only theirs."""
    selection = Selection(ids=(job_id,), owner=owner and literal(owner))
    found = await _find(connection, selection, history=True)
    jobs = level = [pair for pair in found.jobs if pair[1].in_queue] or found.jobs
    refuse_ambiguous(selection, Found(jobs, found.unreachable), lambda *_: False)
    for _ in range(_DEEPEST_DAG):
        dags = [(schedd, job.ad.cluster) for schedd, job in level if job.universe == _SCHEDULER]
        level = []
        for schedd, dag in dags:
            driver, nodes = connection.drivers[schedd], f"DAGManJobId =?= {dag}"
            ids = {ad.local_id for ad in await driver.read(nodes)} | await driver.caller.call(reading.former_ids, nodes)
            inspected = {job.ad.local_id: job for job in await driver.inspect(sorted(ids), history=True)}
            restarted = [key for key, job in inspected.items() if job.in_queue and job.ad.start_counts]
            # Only a whole ad names the log that tells of a node's earlier starts.
            inspected |= {job.ad.local_id: job for job in await driver.inspect(restarted[:_MOST_WHOLE], whole=True)}
            level += [(schedd, job) for job in inspected.values()]
        jobs = jobs + level
    return jobs


async def _find(connection: Connection, selection: Selection, history: bool = False) -> Found:
    found = await find(connection.engine, connection.drivers, selection, Search(history=history))
    found_or_refused(connection, found.unreachable, bool(found.jobs))
    connection.warnings.extend(found.warnings)
    return found


def found_or_refused(connection: Connection, unreachable: Mapping[str, str], found_any: bool) -> None:
    """That no schedd answered must not pass for there being no such job."""
    if unreachable and not found_any and len(unreachable) == len(connection.drivers):
        raise HtmedicError("; ".join([*connection.warnings[:1], *unreachable.values()]))


def take_ads(engine: Engine, schedd: str, ads: list[JobAd]) -> None:
    now = read_clock()
    engine.take(AdsRead(QuerySent(schedd), Snapshot(ads, int(now.wall))), now)


def dry_run(
    engine: Engine, db: Database, jobs: list[tuple[str, Inspection]], listed: Mapping[str, Sequence[JobAd]] = {}
) -> Reader:
    """`db` is the store that the engine was made on. It is only read.

    `listed` has more jobs that the engine knows, by schedd, which are stored without being judged.
    """
    now, pool, scratch = read_clock(), engine.pool, scratch_store()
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

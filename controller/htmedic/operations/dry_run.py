"""What the engine would do about some jobs, put into a store of its own for the usual views to read."""

from htmedic.control.clock import read_clock
from htmedic.operations.connecting import Connection
from htmedic.operations.selecting import Found, find, refuse_ambiguous
from htmedic.policy.engine import Engine
from htmedic.policy.facts import AdsRead, QuerySent
from htmedic.pool.ads import Snapshot
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import State
from htmedic.pool.state import Changes
from htmedic.schedd import reading
from htmedic.store.database import Database, placeholders, scratch_store
from htmedic.store.journal import Journal
from htmedic.store.state import StateStore
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection
from htmedic_protocol.errors import HtmedicError

_DEEPEST_DAG = 16
_SCHEDULER = 7


async def held_jobs(connection: Connection) -> list[tuple[str, Inspection]]:
    return (await _find(connection, Selection(state=(State.HELD,)))).jobs


async def job_and_its_nodes(connection: Connection, job_id: str) -> list[tuple[str, Inspection]]:
    """The job from the queue or history and, if it is a DAG, every node beneath it."""
    selection = Selection(ids=(job_id,))
    found = await _find(connection, selection, history=True)
    jobs = level = [pair for pair in found.jobs if pair[1].in_queue] or found.jobs
    refuse_ambiguous(selection, Found(jobs, found.unreachable), lambda *_: False)
    for _ in range(_DEEPEST_DAG):
        dags = [(schedd, job.ad.cluster) for schedd, job in level if job.universe == _SCHEDULER]
        level = []
        for schedd, dag in dags:
            driver, nodes = connection.drivers[schedd], f"DAGManJobId =?= {dag}"
            ids = {ad.local_id for ad in await driver.read(nodes)} | await driver.caller.call(reading.former_ids, nodes)
            level += [(schedd, job) for job in await driver.inspect(sorted(ids), history=True)]
        jobs = jobs + level
    return jobs


async def _find(connection: Connection, selection: Selection, history: bool = False) -> Found:
    found = await find(connection.engine, connection.drivers, selection, history)
    if found.unreachable and not found.jobs and len(found.unreachable) == len(connection.drivers):
        raise HtmedicError("; ".join([*connection.warnings[:1], *found.unreachable.values()]))
    connection.warnings.extend(found.warnings)
    return found


def dry_run(engine: Engine, db: Database, jobs: list[tuple[str, Inspection]]) -> Reader:
    """`db` is the store that the engine was made on. It is only read."""
    now, pool, scratch = read_clock(), engine.pool, scratch_store()
    by_schedd = {name: [job for schedd, job in jobs if schedd == name] for name in dict(jobs)}
    for schedd, own in by_schedd.items():
        engine.take(AdsRead(QuerySent(schedd), Snapshot([job.ad for job in own], int(now.wall))), now)
    known = {pool.queues[schedd].jobs[job.ad.local_id] for schedd, job in jobs}
    StateStore(db).load_running_siblings(pool)
    orders = [order for schedd, own in by_schedd.items() for order in engine.dry_run(schedd, own, now)]
    runs = {run for job in known for attempt in job.attempts if (run := pool.run_of(attempt))}
    changes = Changes(jobs=known, runs=runs, facts=pool.changes.facts, suspects=pool.suspects)
    StateStore(scratch).save(changes, {}, {"policy": engine.policy.model_dump(mode="json")}, now.wall)
    for lineage in {Journal(db).lineage_of(schedd, job) for schedd, job in jobs}:
        for row in db.execute("SELECT * FROM journal WHERE lineage = ?", (lineage,)):
            scratch.execute(f"INSERT INTO journal VALUES ({placeholders(row)})", row)
    Journal(scratch).write(orders, now.wall)
    return Reader(scratch)

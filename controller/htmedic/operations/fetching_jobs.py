"""Fetches from the schedds the jobs that a dry run is to judge."""

from collections.abc import Mapping

from htmedic.operations.connecting import Connection
from htmedic.operations.selecting import Found, Search, find, refuse_ambiguous
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import State
from htmedic.schedd import reading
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

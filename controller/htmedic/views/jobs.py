"""Lists of jobs, and finding one by its id."""

from collections.abc import Sequence
from typing import Any

from htmedic.pool.jobs import ACTIVE, ON_A_NODE, State
from htmedic.store.database import placeholders, select
from htmedic.views import Ambiguous, NotFound
from htmedic.views.source import Source, mb
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import parse_job_id

_SELECT = """
    SELECT jobs.*, runs.demand_kib, runs.max_demand_kib, runs.peak_kib, runs.cores, runs.sampled, runs.approximate
    FROM jobs LEFT JOIN runs ON runs.node = jobs.node AND runs.key = jobs.run
"""
_PASSED_ON = """
    schedd cluster proc state since submitted owner batch command node attempts request_memory_mb request_disk_kb
    request_cpus request_gpus hold_code hold_subcode cause reason exit_code signal dag_id dag_node cores sampled
""".split()


def job_id(row: dict[str, Any]) -> str:
    return f"{row['schedd']}#{row['cluster']}.{row['proc']}"


def summary(row: dict[str, Any]) -> dict[str, Any]:
    live = row["state"] in ON_A_NODE
    return {
        "id": job_id(row),
        **{name: row[name] for name in _PASSED_ON},
        "cores": round(row["cores"], 2) if live and row["cores"] is not None else None,
        "memory_mb": mb(row["demand_kib"]) if live else None,
        "peak_memory_mb": mb(row["max_demand_kib"]),
        "kernel_peak_mb": mb(row["peak_kib"]),
        "approximate": bool(row["approximate"]),
        "htcondor_memory_mb": row["usage_mb"],
        "htcondor_memory_time": row["usage_time"],
    }


def matching(column: str, pattern: str) -> str:
    """An exact name can use an index, and may itself hold brackets."""
    return f"{column} GLOB ?" if "*" in pattern or "?" in pattern else f"{column} = ?"


def jobs(
    source: Source,
    state: Sequence[str] = (),
    owner: str | None = None,
    batch: str | None = None,
    schedd: str | None = None,
    node: str | None = None,
    cause: str | None = None,
    limit: int = 100,
    offset: int = 0,
) -> dict[str, Any]:
    """Newest first."""
    given = {"owner": owner, "batch": batch, "schedd": schedd, "node": node and node.lower(), "cause": cause}
    filters = {name: value for name, value in given.items() if value is not None}
    terms = [matching(f"jobs.{name}", value) for name, value in filters.items()]
    terms += [f"jobs.state IN ({placeholders(state)})"] if state else []
    where, parameters = " AND ".join(terms) or "1", [*filters.values(), *state]
    if filters.keys() <= {"schedd", "cause"}:
        count = f"SELECT total(jobs.jobs) FROM totals AS jobs WHERE {where}"
    else:
        count = f"SELECT count(*) FROM jobs WHERE {where}"
    rows = select(
        source.db, f"{_SELECT} WHERE {where} ORDER BY serial DESC LIMIT ? OFFSET ?", [*parameters, limit, offset]
    )
    return {"total": int(source.db.execute(count, parameters).fetchone()[0]), "jobs": [summary(row) for row in rows]}


def find_job(source: Source, text: str) -> dict[str, Any]:
    """A bare id means the job that is in a queue, if only one schedd has one; a bare cluster means its first job."""
    try:
        wanted = parse_job_id(text)
    except ValueError as error:
        raise HtmedicError(str(error)) from None
    rows = select(
        source.db, f"{_SELECT} WHERE cluster = ? AND proc = ? ORDER BY serial", (wanted.cluster, wanted.proc or 0)
    )
    rows = [row for row in rows if wanted.schedd in (None, row["schedd"])]
    if wanted.submitted:
        rows = [row for row in rows if row["submitted"] == wanted.submitted] or rows
    newest = list({row["schedd"]: row for row in rows}.values())
    if not newest:
        raise NotFound(f"no job {wanted} is known; htmedic jobs lists those that are")
    queued = [row for row in newest if State(row["state"]) in ACTIVE]
    if len(queued) != 1 and len(newest) > 1:
        raise Ambiguous(f"{wanted} is on more than one schedd; write " + " or ".join(map(job_id, queued or newest)))
    return (queued or newest)[0]

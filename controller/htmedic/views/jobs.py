"""Lists of jobs, and finding one by its id."""

import glob
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from htmedic.pool.jobs import ACTIVE, ON_A_NODE, State
from htmedic.store.database import placeholders, select
from htmedic.views import Ambiguous, NotFound
from htmedic.views.source import Source, mb
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import parse_job_id

SORTS = {
    "submitted": ("serial",),  # the order in which htmedic learned of them
    "id": ("cluster", "proc"),
    "owner": ("owner",),
    "state": ("state", "since"),
    "since": ("since",),
    "attempts": ("attempts",),
    "request": ("request_memory_mb",),
    "memory": ("max_demand_kib",),
}
OWN_RUN = "runs.node = jobs.node AND runs.key = jobs.run"
_OFTEN_UNKNOWN = ("request_memory_mb", "max_demand_kib")
_MANY = 20_000  # matches, above which sorting them all takes too long
_EXTREME = 2000
_SELECT = f"""
    SELECT jobs.*, runs.demand_kib, runs.max_demand_kib, runs.peak_kib, runs.cores, runs.sampled, runs.approximate
    FROM jobs LEFT JOIN runs ON {OWN_RUN}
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


def literal(name: str) -> str:
    """The pattern that matches just this name."""
    return glob.escape(name) if "*" in name or "?" in name else name


def jobs(source: Source, limit: int = 100, offset: int = 0, sort: str = "-submitted", **filters: Any) -> dict[str, Any]:
    """`filters` are those of `condition`. `sort` is a key of SORTS, after a minus sign for the largest first."""
    where, parameters = condition(source, **filters)
    given = {name for name, value in filters.items() if value not in (None, (), [])}
    counting = "total(jobs.jobs) FROM totals AS jobs" if given <= {"state", "schedd", "cause"} else "count(*) FROM jobs"
    total = int(source.db.execute(f"SELECT {counting} WHERE {where}", parameters).fetchone()[0])
    serials: list[int] = []
    if wanted := max(0, min(limit, total - offset)):
        for query in _ways_to_page(where, sort, total):
            serials = [serial for (serial,) in source.db.execute(query, [*parameters, wanted, offset])]
            if len(serials) == wanted:
                break
    rows = select(source.db, f"{_SELECT} WHERE serial IN (SELECT value FROM json_each(?))", (json.dumps(serials),))
    by_serial = {row["serial"]: row for row in rows}
    return {"total": total, "jobs": [summary(by_serial[serial]) for serial in serials]}


def every_job(source: Source, sort: str = "-submitted", **filters: Any) -> Iterator[dict[str, Any]]:
    where, parameters = condition(source, **filters)
    cursor = source.db.execute(f"{_SELECT} WHERE {where} ORDER BY {_order(sort)}", parameters)
    names = [column[0] for column in cursor.description]
    return (summary(dict(zip(names, row, strict=True))) for row in cursor)


def _order(sort: str) -> str:
    direction = "DESC" if sort.startswith("-") else "ASC"
    columns = dict.fromkeys([*SORTS[sort.lstrip("-")], "serial"])
    return ", ".join(f"{column} {direction}" + " NULLS LAST" * (column in _OFTEN_UNKNOWN) for column in columns)


def _ways_to_page(where: str, sort: str, total: int) -> Iterator[str]:
    """Queries for a page's serials, quickest first. Any that fills the page has found the right one."""
    page, key, falling = f"ORDER BY {_order(sort)} LIMIT ? OFFSET ?", sort.lstrip("-"), sort.startswith("-")
    unindexed = re.sub(r"\bjobs\.", "+jobs.", where)
    many = total > _MANY
    if key == "memory" and total > 3 * _MANY:  # among the extreme runs, which spares a look-up for every job
        top = f"SELECT node, key, max_demand_kib FROM runs WHERE max_demand_kib NOT NULL ORDER BY 3 {'DESC' * falling}"
        beyond = "> (SELECT min" if falling else "< (SELECT max"  # the last of them, whose ties may have been cut off
        yield (
            f"WITH top AS ({top} LIMIT {_EXTREME}) SELECT serial FROM top AS runs CROSS JOIN jobs ON {OWN_RUN}"
            f" WHERE max_demand_kib {beyond}(max_demand_kib) FROM top) AND {unindexed} {page}"
        )
    elif many and key in (
        "submitted",
        "id",
        "owner",
        "state",
    ):  # walk in order until the page is full, and sort next to nothing
        yield f"SELECT serial FROM jobs WHERE {unindexed} {page}"
    elif many and key != "memory":  # a sorter that meets the winners early can drop the rest at a glance
        walk = f"SELECT serial, {SORTS[key][0]} FROM jobs WHERE {unindexed} ORDER BY serial {'DESC' * falling} LIMIT -1"
        yield f"SELECT serial FROM ({walk}) {page}"
    yield f"SELECT serial FROM jobs LEFT JOIN runs ON {OWN_RUN} WHERE {where} {page}"


def condition(
    source: Source,
    state: Sequence[str] | None = (),
    owner: str | None = None,
    batch: str | None = None,
    schedd: str | None = None,
    node: str | None = None,
    cause: str | None = None,
    group: str | None = None,
    cluster: int | None = None,
    dag: int | None = None,
    search: str | None = None,
) -> tuple[str, list[object]]:
    """SQL about `jobs`, and its parameters."""
    names = {"owner": owner, "batch": batch, "schedd": schedd, "node": node and node.lower()}
    exact = {"cause": cause, "hold_group": group, "cluster": cluster, "dag_id": dag}
    terms: list[tuple[str, Sequence[object]]] = [
        *((matching(f"jobs.{name}", value), [value]) for name, value in names.items() if value is not None),
        *((f"jobs.{name} = ?", [value]) for name, value in exact.items() if value is not None),
    ]
    if cause:
        terms.append((f"jobs.state = '{State.HELD}'", []))
    if state:
        by_owner = "+" if owner and owner != literal(owner) else ""  # that index has the state too
        terms.append((f"{by_owner}jobs.state IN ({placeholders(state)})", state))
    if search and search.strip():
        terms.append(_search(source, search.strip()))
    return " AND ".join(term for term, _ in terms) or "1", [value for _, values in terms for value in values]


def _search(source: Source, text: str) -> tuple[str, list[object]]:
    """An id, or a part of an owner's, batch's or node's name or of a hold's reason, in any case."""
    with suppress(ValueError):
        wanted = parse_job_id(text)
        parts = {name: value for name, value in wanted._asdict().items() if value is not None and name != "submitted"}
        term = " AND ".join(f"jobs.{name} = ?" for name in parts)
        if source.db.execute(f"SELECT 1 FROM jobs WHERE {term}", [*parts.values()]).fetchone():
            return term, [*parts.values()]
    terms, parameters = [], list[object]()
    for column in ("owner", "batch", "node"):
        if found := [name for name in _distinct(source, column) if text.casefold() in name.casefold()]:
            terms.append(f"jobs.{column} IN (SELECT value FROM json_each(?))")
            parameters.append(json.dumps(found))
    pattern = "%" + re.sub(r"([%_\\])", r"\\\1", text) + "%"
    terms.append(f"(jobs.state = '{State.HELD}' AND jobs.reason LIKE ? ESCAPE '\\')")
    return f"({' OR '.join(terms)})", [*parameters, pattern]


def _distinct(source: Source, column: str) -> list[str]:
    """Hops from name to name in the column's index."""
    following = f"SELECT min({column}) FROM main.jobs WHERE {column} > name"
    query = f"WITH names (name) AS (SELECT '' UNION ALL SELECT ({following}) FROM names WHERE name IS NOT NULL)"
    return [name for (name,) in source.db.execute(f"{query} SELECT name FROM names WHERE name > ''")]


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

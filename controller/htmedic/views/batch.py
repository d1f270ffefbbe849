"""A batch, a cluster or a DAG as a whole."""

import json
import math
from collections import Counter
from typing import Any

from htmedic.pool.jobs import State
from htmedic.views import NotFound
from htmedic.views.holds import hold_groups
from htmedic.views.jobs import OWN_RUN, condition, jobs, literal
from htmedic.views.source import Source
from htmedic_protocol.errors import HtmedicError

_MOST_RANGES = 40
_MOST_CLUSTERS = 200
_MOST_MEASURED = 5000
_MOST_DAG_NODES = 200
_BINS = 30


def batch(
    source: Source,
    name: str | None = None,
    owner: str | None = None,
    schedd: str | None = None,
    cluster: int | None = None,
    dag: int | None = None,
) -> dict[str, Any]:
    """Names are exact. `filters` selects the same jobs in a list of jobs."""
    if name is None and cluster is None and dag is None:
        raise HtmedicError("give a batch's name, a cluster or a DAG's cluster")
    given = {"batch": name and literal(name), "owner": owner and literal(owner), "schedd": schedd and literal(schedd)}
    filters: dict[str, Any] = {
        key: value for key, value in (given | {"cluster": cluster, "dag": dag}).items() if value is not None
    }
    where, parameters = condition(source, **filters)
    where = where.replace("jobs.owner", "+jobs.owner")  # the other terms are the selective ones
    ids: dict[str, dict[tuple[str, int], list[int]]] = {}
    owners = Counter[str]()
    for state, on, number, who, count, procs in source.db.execute(
        f"SELECT state, schedd, cluster, owner, count(*), json_group_array(proc) FROM jobs WHERE {where}"
        " GROUP BY state, cluster, schedd",
        parameters,
    ):
        ids.setdefault(state, {})[on, number] = json.loads(procs)
        owners[who or "?"] += count
    if not ids:
        raise NotFound("no job of that batch is known; finished jobs are kept for as long as keep_jobs says")
    return {
        "filters": filters,
        "total": owners.total(),
        "owners": dict(owners.most_common()),
        "schedds": sorted({on for clusters in ids.values() for on, _ in clusters}),
        "states": [_state(state, ids[state]) for state in State if state in ids],
        "memory": _spread(source, where, parameters),
        "holds": hold_groups(source, limit=5, **filters)["groups"] if State.HELD in ids else [],
        "dag_nodes": _dag_nodes(source, filters) if dag is not None else [],
    }


def _state(state: str, clusters: dict[tuple[str, int], list[int]]) -> dict[str, Any]:
    """A range is of the procs of one cluster or, as in a DAG, of consecutive clusters that each have only proc 0."""
    ranges: list[dict[str, Any]] = []
    listed, lone_before = 0, None
    for (schedd, cluster), procs in sorted(clusters.items()):
        if procs == [0] and lone_before == (schedd, cluster - 1):
            ranges[-1]["last_cluster"], listed = cluster, listed + 1
        elif len(ranges) == _MOST_RANGES:
            break
        else:
            for first, last in collapse(procs)[: _MOST_RANGES - len(ranges)]:
                ranges.append(
                    {"schedd": schedd, "cluster": cluster, "last_cluster": cluster, "first": first, "last": last}
                )
                listed += last - first + 1
        lone_before = (schedd, cluster) if procs == [0] else None
    count = sum(map(len, clusters.values()))
    names = [f"{schedd}#{cluster}" for schedd, cluster in sorted(clusters)] if len(clusters) <= _MOST_CLUSTERS else None
    return {"state": state, "count": count, "ranges": ranges, "unlisted": count - listed, "clusters": names}


def collapse(numbers: list[int]) -> list[tuple[int, int]]:
    """The first and the last of each unbroken stretch."""
    have = set(numbers)
    return list(
        zip(sorted(n for n in have if n - 1 not in have), sorted(n for n in have if n + 1 not in have), strict=True)
    )


def _spread(source: Source, where: str, parameters: list[object]) -> dict[str, Any]:
    """Of the last attempt of each of the newest measured jobs. One that was killed needed more than its peak shows.

    `requests` are as submitted.
    """
    newest = f"SELECT serial FROM jobs WHERE {where} AND run IS NOT NULL ORDER BY -serial LIMIT {_MOST_MEASURED}"
    rows = source.db.execute(
        "SELECT iif(oom_kills, max(max_demand_kib, coalesce(peak_kib, 0)), max_demand_kib) / 1024.0,"
        " iif(oom_kills, 'killed', iif(ended, 'ended', 'running')), coalesce(first_request_mb, request_memory_mb),"
        " request_memory_mb > first_request_mb"
        f" FROM jobs JOIN runs ON {OWN_RUN} WHERE serial IN ({newest}) AND max_demand_kib IS NOT NULL ORDER BY 1",
        parameters,
    ).fetchall()
    requests = Counter(request for _, _, request, _ in rows if request)
    width_mb = max(1, math.ceil(max([*(row[0] for row in rows[-1:]), *requests, 1]) / _BINS))
    bins = Counter((int(peak // width_mb), fate) for peak, fate, _, _ in rows)
    return {
        "measured": len(rows),
        "killed": sum(fate == "killed" for _, fate, _, _ in rows),
        "raised": sum(bool(raised) for *_, raised in rows),
        **{
            name: round(rows[math.ceil(share * len(rows)) - 1][0], 1) if rows else None
            for name, share in (("median_mb", 0.5), ("p95_mb", 0.95), ("max_mb", 1))
        },
        "requests": [{"request_mb": request, "jobs": count} for request, count in requests.most_common(5)],
        "bin_mb": width_mb,
        "bins": [
            {"from_mb": index * width_mb, **{fate: bins[index, fate] for fate in ("ended", "running", "killed")}}
            for index in sorted({index for index, _ in bins})
        ],
    }


def _dag_nodes(source: Source, filters: dict[str, Any]) -> list[dict[str, Any]]:
    """The tries that went wrong first, then the newest others."""
    wrong = {State.HELD, State.FAILED, State.REMOVED}
    rows = [
        job
        for states in (wrong, {*State} - wrong)
        for job in jobs(source, _MOST_DAG_NODES, state=[*states], **filters)["jobs"]
    ]
    return rows[:_MOST_DAG_NODES]

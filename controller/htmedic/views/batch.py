"""A batch, a cluster or a DAG as a whole."""

import json
import math
from collections import Counter

from htmedic.pool.jobs import State
from htmedic.views import NotFound
from htmedic.views.answers.batches import BatchState, BatchSummary, IdRange, MemoryBin, MemorySpread, RequestCount
from htmedic.views.answers.jobs import ListedJob
from htmedic.views.holds import hold_groups
from htmedic.views.jobs import OWN_RUN, jobs
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, literal
from htmedic_protocol.errors import HtmedicError

_MOST_RANGES = 40
_MOST_CLUSTERS = 200
_MOST_MEASURED = 5000
_MOST_DAG_NODES = 200
_BINS = 30


def batch(
    reader: Reader,
    name: str | None = None,
    owner: str | None = None,
    schedd: str | None = None,
    cluster: int | None = None,
    dag: int | None = None,
) -> BatchSummary:
    """Names are exact."""
    if name is None and cluster is None and dag is None:
        raise HtmedicError("give a batch's name, a cluster or a DAG's cluster")
    name, owner, schedd = (text and literal(text) for text in (name, owner, schedd))
    selection = Selection(batch=name, owner=owner, schedd=schedd, cluster=cluster, dag=dag)
    where, parameters = selection.sql()
    where = where.replace("jobs.owner", "+jobs.owner")  # the other terms are the selective ones
    ids: dict[str, dict[tuple[str, int], list[int]]] = {}
    owners = Counter[str]()
    for state, on, number, who, count, procs in reader.db.execute(
        f"SELECT state, schedd, cluster, owner, count(*), json_group_array(proc) FROM jobs WHERE {where}"
        " GROUP BY state, cluster, schedd",
        parameters,
    ):
        ids.setdefault(state, {})[on, number] = json.loads(procs)
        owners[who or "?"] += count
    if not ids:
        raise NotFound("no job of that batch is known; finished jobs are kept for as long as keep_jobs says")
    return BatchSummary(
        filters=selection.given(),
        total=owners.total(),
        owners=dict(owners.most_common()),
        schedds=sorted({on for clusters in ids.values() for on, _ in clusters}),
        states=[_state(state, ids[state]) for state in State if state in ids],
        memory=_spread(reader, where, parameters),
        holds=hold_groups(reader, selection, limit=5).groups if State.HELD in ids else [],
        dag_nodes=_dag_nodes(reader, selection) if dag is not None else [],
    )


def _state(state: State, clusters: dict[tuple[str, int], list[int]]) -> BatchState:
    ranges: list[IdRange] = []
    listed, lone_before = 0, None
    for (schedd, cluster), procs in sorted(clusters.items()):
        if procs == [0] and lone_before == (schedd, cluster - 1):
            ranges[-1].last_cluster, listed = cluster, listed + 1
        elif len(ranges) == _MOST_RANGES:
            break
        else:
            for first, last in collapse(procs)[: _MOST_RANGES - len(ranges)]:
                ranges.append(IdRange(schedd=schedd, cluster=cluster, last_cluster=cluster, first=first, last=last))
                listed += last - first + 1
        lone_before = (schedd, cluster) if procs == [0] else None
    count = sum(map(len, clusters.values()))
    names = [f"{schedd}#{cluster}" for schedd, cluster in sorted(clusters)] if len(clusters) <= _MOST_CLUSTERS else None
    return BatchState(state=state, count=count, ranges=ranges, unlisted=count - listed, clusters=names)


def collapse(numbers: list[int]) -> list[tuple[int, int]]:
    """The first and the last of each unbroken stretch."""
    have = set(numbers)
    return list(
        zip(sorted(n for n in have if n - 1 not in have), sorted(n for n in have if n + 1 not in have), strict=True)
    )


def _spread(reader: Reader, where: str, parameters: list[object]) -> MemorySpread:
    """Of the last attempt of each of the newest measured jobs. One that was killed needed more than its peak shows."""
    newest = f"SELECT serial FROM jobs WHERE {where} AND run IS NOT NULL ORDER BY -serial LIMIT {_MOST_MEASURED}"
    rows = reader.db.execute(
        "SELECT iif(oom_kills, max(max_demand_kib, coalesce(peak_kib, 0)), max_demand_kib) / 1024.0,"
        " iif(oom_kills, 'killed', iif(ended, 'ended', 'running')), coalesce(first_request_mb, request_memory_mb),"
        " request_memory_mb > first_request_mb"
        f" FROM jobs JOIN runs ON {OWN_RUN} WHERE serial IN ({newest}) AND max_demand_kib IS NOT NULL ORDER BY 1",
        parameters,
    ).fetchall()
    requests = Counter(request for _, _, request, _ in rows if request)
    width_mb = max(1, math.ceil(max([*(row[0] for row in rows[-1:]), *requests, 1]) / _BINS))
    bins = Counter((int(peak // width_mb), fate) for peak, fate, _, _ in rows)
    median_mb, p95_mb, max_mb = (
        round(rows[math.ceil(share * len(rows)) - 1][0], 1) if rows else None for share in (0.5, 0.95, 1)
    )
    return MemorySpread(
        measured=len(rows),
        killed=sum(fate == "killed" for _, fate, _, _ in rows),
        raised=sum(bool(raised) for *_, raised in rows),
        median_mb=median_mb,
        p95_mb=p95_mb,
        max_mb=max_mb,
        requests=[RequestCount(request_mb=request, jobs=count) for request, count in requests.most_common(5)],
        bin_mb=width_mb,
        bins=[
            MemoryBin(from_mb=index * width_mb, **{fate: bins[index, fate] for fate in ("ended", "running", "killed")})
            for index in sorted({index for index, _ in bins})
        ],
    )


def _dag_nodes(reader: Reader, selection: Selection) -> list[ListedJob]:
    """The tries that went wrong first, then the newest others."""
    wrong = {State.HELD, State.FAILED, State.REMOVED}
    pages = (
        jobs(reader, selection.but(state=[*states]), limit=_MOST_DAG_NODES) for states in (wrong, {*State} - wrong)
    )
    return [job for page in pages for job in page.jobs][:_MOST_DAG_NODES]

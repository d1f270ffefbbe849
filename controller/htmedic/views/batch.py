"""A batch, a cluster or a DAG as a whole."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from htmedic.pool.jobs import ON_A_NODE, State
from htmedic.pool.peaks import PEAK_COLUMNS, Peak, peak_from
from htmedic.views import NotFound
from htmedic.views.advice import advice_for_jobs
from htmedic.views.answers.batches import BatchState, BatchSummary, IdRange, MemoryBin, MemorySpread, RequestCount
from htmedic.views.answers.jobs import ListedJob
from htmedic.views.answers.problems import ProblemGroup
from htmedic.views.holds import hold_groups
from htmedic.views.jobs import OWN_RUN, jobs
from htmedic.views.owners import with_owner_meant
from htmedic.views.peaks import is_out_of_sight
from htmedic.views.problems import problem_groups
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, literal
from htmedic_protocol.errors import HtmedicError

_MOST_RANGES = 40
_MOST_CLUSTERS = 200
_MOST_MEASURED = 5000
_MOST_DAG_NODES = 200
_MOST_PROBLEMS = 8
_BINS = 30
_FATES = ("ended", "running", "killed")


def batch(
    reader: Reader,
    name: str | None = None,
    owner: str | None = None,
    schedd: str | None = None,
    cluster: int | None = None,
    dag: int | None = None,
    with_problems: bool = True,
) -> BatchSummary:
    """Names are not patterns."""
    if name is None and cluster is None and dag is None:
        raise HtmedicError("give a batch's name, a cluster or a DAG's cluster")
    name, owner, schedd = (text and literal(text) for text in (name, owner, schedd))
    selection = with_owner_meant(reader, Selection(batch=name, owner=owner, schedd=schedd, cluster=cluster, dag=dag))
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
        memory=_spread(list(_measured(reader, where, parameters))),
        advice=advice_for_jobs(reader, selection),
        holds=hold_groups(reader, selection, limit=5).groups if State.HELD in ids else [],
        problems=batch_problems(reader, selection) if with_problems else [],
        dag_nodes=_dag_nodes(reader, selection) if dag is not None else [],
    )


def batch_problems(reader: Reader, selection: Selection) -> list[ProblemGroup]:
    return problem_groups(reader, selection, without=(State.HELD,), most=_MOST_PROBLEMS)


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


class _Measured(NamedTuple):
    peak: Peak
    fate: str  # a field of MemoryBin
    request_mb: int | None  # as submitted
    raised: bool


def _measured(reader: Reader, where: str, parameters: list[object]) -> Iterator[_Measured]:
    """The last attempt of each of the newest jobs that have run, as the list of jobs has it."""
    newest = f"SELECT serial FROM jobs WHERE {where} AND run IS NOT NULL ORDER BY -serial LIMIT {_MOST_MEASURED}"
    query = f"""
        SELECT state, runs.ended, nodes.seen, nodes.interval_s, oom_kills, first_request_mb, request_memory_mb,
            {", ".join(f"runs.{name}" for name in PEAK_COLUMNS)}
        FROM jobs JOIN runs ON {OWN_RUN} LEFT JOIN nodes ON nodes.name = jobs.node WHERE serial IN ({newest})
    """
    for state, ended, seen, interval_s, killed, first_mb, now_mb, *figures in reader.db.execute(query, parameters):
        running = state in ON_A_NODE and ended is None
        if peak := peak_from(*figures, over=not running or is_out_of_sight(seen, interval_s)):  # type: ignore[misc]
            fate = "killed" if killed else "running" if running else "ended"
            yield _Measured(peak, fate, first_mb or now_mb, bool(first_mb and (now_mb or 0) > first_mb))


def _spread(measured: list[_Measured]) -> MemorySpread:
    known = sorted(each.peak.known_mb for each in measured)
    bounds = sorted(math.inf if each.peak.bound_mb is None else each.peak.bound_mb for each in measured)
    requests = Counter(each.request_mb for each in measured if each.request_mb)
    width_mb = max(1, math.ceil(max([*known[-1:], *requests, 1]) / _BINS))
    bins = Counter((int(each.peak.known_mb // width_mb), each.fate) for each in measured)
    quantiles: dict[str, object] = {}
    for name, share in {"median": 0.5, "p95": 0.95, "max": 1}.items():
        quantiles |= {f"{name}_mb": _quantile(known, share), f"{name}_bound_mb": _quantile(bounds, share)}
    return MemorySpread.model_validate(
        quantiles
        | {
            "measured": len(measured),
            "killed": sum(each.fate == "killed" for each in measured),
            "raised": sum(each.raised for each in measured),
            "unwatched": sum(not each.peak.watched for each in measured),
            "requests": [RequestCount(request_mb=request, jobs=count) for request, count in requests.most_common(5)],
            "bin_mb": width_mb,
            "bins": [
                MemoryBin(from_mb=index * width_mb, **{fate: bins[index, fate] for fate in _FATES})
                for index in sorted({index for index, _ in bins})
            ],
        }
    )


def _quantile(ascending: list[float], share: float) -> float | None:
    value = ascending[math.ceil(share * len(ascending)) - 1] if ascending else math.inf
    return value if math.isfinite(value) else None


def _dag_nodes(reader: Reader, selection: Selection) -> list[ListedJob]:
    """The tries that went wrong first, then the newest others."""
    wrong = {State.HELD, State.FAILED, State.REMOVED}
    pages = (
        jobs(reader, selection.but(state=[*states]), limit=_MOST_DAG_NODES) for states in (wrong, {*State} - wrong)
    )
    return [job for page in pages for job in page.jobs][:_MOST_DAG_NODES]

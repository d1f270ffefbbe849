"""Constraints that name exact jobs. Only integers go into them, never users' text."""

from collections.abc import Iterable
from typing import NamedTuple

from htmedic.pool.jobs import LocalId


class _Span(NamedTuple):
    cluster: int
    first: int
    last: int
    condition: str


def these_jobs(local_ids: Iterable[LocalId]) -> str:
    return these_jobs_if(dict.fromkeys(local_ids, "true"))


def these_jobs_if(conditions: dict[LocalId, str]) -> str:
    """Each job with a condition of its own.

    The schedd evaluates this for every job in its queue, so it is a binary search and not a long list of alternatives.
    Every branch tests ProcId, which keeps a late-materialization factory's cluster ad from matching.
    """
    spans: list[_Span] = []
    for (cluster, proc), condition in sorted(conditions.items()):
        last = spans[-1] if spans else None
        if last and (last.cluster, last.last + 1, last.condition) == (cluster, proc, condition):
            spans[-1] = _Span(cluster, last.first, proc, condition)
        else:
            spans.append(_Span(cluster, proc, proc, condition))
    return _search(spans) if spans else "false"


def _search(spans: list[_Span]) -> str:
    if len(spans) == 1:
        cluster, first, last, condition = spans[0]
        procs = f"ProcId == {first:d}" if first == last else f"ProcId >= {first:d} && ProcId <= {last:d}"
        return f"(ClusterId == {cluster:d} && {procs}" + (")" if condition == "true" else f" && {condition})")
    middle = len(spans) // 2
    pivot = spans[middle]
    before = f"ClusterId < {pivot.cluster:d}"
    if spans[middle - 1].cluster == pivot.cluster:
        before += f" || ClusterId == {pivot.cluster:d} && ProcId < {pivot.first:d}"
    return f"(({before}) ? {_search(spans[:middle])} : {_search(spans[middle:])})"


def equals(attribute: str, value: int | None) -> str:
    return f"{attribute} =?= {'undefined' if value is None else f'{value:d}'}"

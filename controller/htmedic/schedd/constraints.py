"""Constraints that name exact jobs. Only integers go into them, never users' text.

A schedd tries a constraint on every job in its queue. So a constraint tests the cluster first, and names many jobs in a
hash table of strings, not in a list of alternatives.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from htmedic.pool.jobs import LocalId

# Expressions over a job's ad, each with the integer that it must give, or None if it must be undefined.
Condition = tuple[tuple[str, int | None], ...]

_MOST_SPANS = 3
_STRIDE = 7919


def these_jobs(local_ids: Iterable[LocalId]) -> str:
    return these_jobs_if(dict.fromkeys(local_ids, ()))


def these_jobs_if(conditions: Mapping[LocalId, Condition]) -> str:
    """Each job with a condition of its own. ProcId is always tested, or a late-materialization factory would match."""
    spans: list[tuple[int, int, int, Condition]] = []
    for (cluster, proc), condition in sorted(conditions.items()):
        if spans and (spans[-1][0], spans[-1][2] + 1, spans[-1][3]) == (cluster, proc, condition):
            spans[-1] = (cluster, spans[-1][1], proc, condition)
        else:
            spans.append((cluster, proc, proc, condition))
    if len(spans) <= _MOST_SPANS:
        terms = [_span(*span) for span in spans]
    else:
        alike: dict[tuple[str, ...], dict[LocalId, Condition]] = defaultdict(dict)
        for local_id, condition in conditions.items():
            alike[tuple(expression for expression, _ in condition)][local_id] = condition
        terms = [_table(jobs) for jobs in alike.values()]
    return f"({' || '.join(terms) or 'false'})"


def to_change(conditions: Mapping[LocalId, Condition]) -> str:
    """`these_jobs_if` at half the cost, for an edit or an action. In a query it would match nothing.

    For each job, the schedd's main thread visits every node of a constraint, except those inside a record.
    """
    return f"[these = {these_jobs_if(conditions)}].these"


def jobs_between(first: LocalId, last: LocalId) -> str:
    after = f"ClusterId > {first[0]:d} || ClusterId == {first[0]:d} && ProcId >= {first[1]:d}"
    before = f"ClusterId < {last[0]:d} || ClusterId == {last[0]:d} && ProcId <= {last[1]:d}"
    return f"({after}) && ({before})"


def _all_of(terms: list[str]) -> str:
    """Nested to the right, so that a job which fails the first term costs one comparison."""
    return " && (".join(terms) + ")" * (len(terms) - 1)


def _equals(expression: str, value: int | None) -> str:
    return f"{expression} =?= {'undefined' if value is None else f'{value:d}'}"


def _span(cluster: int, first: int, last: int, condition: Condition) -> str:
    procs = f"ProcId == {first:d}" if first == last else f"ProcId >= {first:d} && ProcId <= {last:d}"
    return _all_of([f"ClusterId == {cluster:d}", procs, *(_equals(*fact) for fact in condition)])


def _table(jobs: Mapping[LocalId, Condition]) -> str:
    """What all the jobs share is tested first. The rest, with the id, spells each job's key."""
    columns = list(zip(*jobs.values(), strict=True))
    shared = [_equals(*column[0]) for column in columns if len(set(column)) == 1]
    varying = [place for place, column in enumerate(columns) if len(set(column)) > 1]
    buckets: list[list[str]] = [[] for _ in range(_prime_above(2 * math.isqrt(len(jobs))))]
    for (cluster, proc), condition in jobs.items():
        values = ("u" if (value := condition[place][1]) is None else f"{value:d}" for place in varying)
        buckets[(cluster * _STRIDE + proc) % len(buckets)].append(".".join([f"{cluster:d}.{proc:d}", *values]))
    parts = ["ClusterId", "ProcId", *(f'({columns[place][0][0]} ?: "u")' for place in varying)]
    key = "strcat(" + ', ".", '.join(parts) + ")"
    table = "{" + ", ".join('"' + ",".join(bucket) + '"' for bucket in buckets) + "}"
    bounds = [f"ClusterId >= {min(jobs)[0]:d}", f"ClusterId <= {max(jobs)[0]:d}"]
    member = f"stringListMember({key}, {table}[(ClusterId * {_STRIDE} + ProcId) % {len(buckets)}]) =?= true"
    return _all_of([*bounds, *shared, "ProcId >= 0", member])


def _prime_above(number: int) -> int:
    """So that every fourth or tenth job still fills every bucket."""
    number += 1
    while any(number % divisor == 0 for divisor in range(2, math.isqrt(number) + 1)):
        number += 1
    return number

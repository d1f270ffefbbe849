"""Sums over the running jobs and their runs.

For many jobs the console takes them in the background, a few nodes at a time, and keeps them in `trends.db`. No snapshot
lasts long, as the controller cannot empty its write-ahead log under one.
"""

import heapq
import json
import time
from collections.abc import Callable, Iterable, Iterator
from operator import add
from typing import Any, NamedTuple

from htmedic.pool.run_saves import further_delay_s
from htmedic.pool.usage import Usage
from htmedic.store.trends import keep_figures, read_figures
from htmedic.views.answers.pool import PoolUsage
from htmedic.views.one_owner import is_theirs
from htmedic.views.owners import distinct
from htmedic.views.reading import Reader
from htmedic.views.selection import name_matches, name_term
from htmedic.views.slot_use import SlotTotals
from htmedic_protocol.slot_use import GPU_REPORT_LASTS_S

MANY_RUNNING = 15_000
_FRESH_SAMPLE_S = 300
_LIFE_S = 3600
_NODES_AT_ONCE = 100
_EXTREMES = 10_000
# The figures of `amounts` are as `usage_of` will count them, up to the latest sample. A null adds nothing.
_SUMS = f"""
    SELECT schedd, coalesce(owner, ''), user, batch, cluster,
        coalesce(max(iif(lasted, first_request_mb, 0)), 0), max(iif(lasted, cpus, 1)), count(lasted), 0,
        total(cpus * lasted), total(max(0, cpus * lasted - cpu_ms / 1000.0)), 0,
        total(slot_mb * lasted), total(max(0, slot_mb - bound_mb) * lasted), 0,
        total(disk_mb * lasted), total(max(0, disk_mb - max_disk_kib / 1024.0) * lasted), 0,
        total(held_gpus * lasted),
        total(max(0, min(held_gpus * lasted, held_gpus * gpu_measured_s - coalesce(gpu_busy_s, 0)))), 0,
        count(demand_kib * fresh), total(limit_mb * measured), total(demand_kib * fresh) / 1024,
        total(cores_asked * measured), total(cores * measured),
        total(gpus * fresh), total(iif(busy NOT NULL, gpus * fresh, 0)), total(busy * fresh),
        total(disk_limit_kib * fresh), total(disk_kib * fresh)
    FROM (SELECT *, iif(demand_kib NOT NULL, fresh, NULL) AS measured FROM (
        SELECT schedd, owner, user, batch, iif(batch NOT NULL, 0, cluster) AS cluster, first_request_mb,
            iif(ended IS NULL AND sampled - started >= 1, sampled - started, NULL) AS lasted,
            max(1, coalesce(request_cpus, 1)) AS cpus, coalesce(request_cpus, 1) AS cores_asked, cpu_ms, cores,
            coalesce(limit_kib / 1024, request_memory_mb) AS slot_mb, demand_kib,
            coalesce(limit_kib / 1024.0, request_memory_mb) AS limit_mb,
            iif(oom_kills OR approximate, NULL, max(known_kib, bound_kib) / 1024.0) AS bound_mb,
            coalesce(disk_limit_kib, request_disk_kb) / 1024.0 AS disk_mb, max_disk_kib, disk_limit_kib, disk_kib,
            coalesce(gpus, request_gpus) AS held_gpus, gpus, gpu_measured_s, gpu_busy_s,
            iif(gpu_reported > sampled - {GPU_REPORT_LASTS_S}, gpus_busy, NULL) AS busy,
            -- An older row counts only while its node reports, and so would have told of the run's end.
            iif(sampled > ?1 OR (sampled > ?2 AND (SELECT seen > ?1 FROM nodes WHERE name = runs.node)), 1, NULL) AS fresh
        FROM {{tables}} ON (runs.node, key) = (jobs.node, run) WHERE {{where}} LIMIT -1
    ))
    GROUP BY schedd, owner, user, batch, cluster
"""
_PEAKS = """
    SELECT ?1 * known_kib, ?1 * serial FROM runs CROSS JOIN jobs ON (jobs.node, run) = (runs.node, key)
    WHERE runs.node BETWEEN ?2 AND ?3 AND ?1 * known_kib >= ?4
"""
_LEADERS = f"""
    SELECT serial FROM (SELECT serial, {{0}} FROM jobs ORDER BY serial {{1}} LIMIT -1)
    ORDER BY {{0}} {{1}} NULLS LAST, serial {{1}} LIMIT {_EXTREMES}
"""
_NAMES, _REQUESTS, _USE = 5, 2, len(PoolUsage.model_fields) + len(SlotTotals._fields)


class RunningBatch(NamedTuple):
    schedd: str
    owner: str
    user: str | None
    batch: str | None
    cluster: int  # 0 if it has a batch's name
    requests: list[int]  # the largest, of memory and of cores
    amounts: list[float]  # the fields of `Usage` from `attempts` on
    use: list[float]  # the fields of `PoolUsage` and then `SlotTotals`


class Census(NamedTuple):
    time: float  # when it was begun
    batches: list[RunningBatch]
    # If it was kept: everyone's rows of `usage` for that hour and the one before, as they were. Later ones would count
    # again the attempts that have ended since.
    ended: list[Usage] | None = None

    def _use(self) -> list[float]:
        return [sum(each.use[place] for each in self.batches) for place in range(_USE)]

    def usage(self) -> PoolUsage:
        jobs, reserved_mb, used_mb, reserved_cores, used_cores, *_ = self._use()
        return PoolUsage(
            measured_jobs=int(jobs),
            reserved_mb=round(reserved_mb),
            used_mb=round(used_mb),
            reserved_cores=reserved_cores,
            used_cores=round(used_cores, 2),
        )

    def slots(self) -> SlotTotals:
        return SlotTotals(*self._use()[-len(SlotTotals._fields) :])


class Leaders(NamedTuple):
    time: float
    serials: str  # as JSON


def census(reader: Reader, owner: str | None = None, schedd: str | None = None) -> Census:
    """Of this moment, unless the jobs are many. The names may be patterns."""
    given = {name: value for name, value in (("owner", owner), ("schedd", schedd)) if value is not None}
    where = " AND ".join(["state = 'running'", *(name_term(name, value) for name, value in given.items())])
    some = f"SELECT count(*) FROM (SELECT 1 FROM jobs WHERE {where} LIMIT {MANY_RUNNING + 1})"
    if reader.db.execute(some, [*given.values()]).fetchone()[0] <= MANY_RUNNING:
        return Census(time.time(), list(_batches(reader, "jobs CROSS JOIN runs", where, given.values())))
    if kept := _kept(reader, "census"):
        running, ended = json.loads(kept[1])
        taken = Census(kept[0], list(map(RunningBatch._make, running)), list(map(Usage._make, ended)))
    else:
        taken = _by_nodes(reader, lambda first, last: None)
    batches = [
        each
        for each in taken.batches
        if name_matches(each.owner, owner)
        and name_matches(each.schedd, schedd)
        and (reader.owner is None or is_theirs(reader.owner, each.owner, each.user))
    ]
    return taken._replace(batches=batches)


def leaders(reader: Reader, sort: str) -> Leaders | None:
    """The jobs, in any state, that came first at the last census. Only for the orders that no index has."""
    kept = _kept(reader, sort)
    return Leaders(*kept) if kept else None


def running_in_the_pool(reader: Reader) -> int:
    return int(reader.db.execute("SELECT total(jobs) FROM main.totals WHERE state = 'running'").fetchone()[0])


def has_census(reader: Reader) -> bool:
    return _kept(reader, "census") is not None


def keep_census(reader: Reader, rest: Callable[[], object]) -> None:
    """`rest` is called between snapshots."""
    extremes: dict[int, list[tuple[int, int]]] = {1: [], -1: []}  # peaks and serials, each times the sign

    def look_at_peaks(first: str, last: str) -> None:
        for sign, heap in extremes.items():
            least = heap[0][0] if len(heap) == _EXTREMES else float("-inf")
            for job in reader.db.execute(_PEAKS, (sign, first, last, least)).fetchall():
                (heapq.heappushpop if len(heap) == _EXTREMES else heapq.heappush)(heap, job)
        reader.move_on()
        rest()

    def serials(query: str) -> str:
        found = sorted(serial for (serial,) in reader.db.execute(query))
        reader.move_on()
        rest()
        return json.dumps(found)

    lately = f"SELECT {', '.join(Usage._fields)} FROM usage WHERE hour >= ?"
    ended = reader.db.execute(lately, (time.time() // 3600 - 1,)).fetchall()
    taken = _by_nodes(reader, look_at_peaks)
    figures = {"census": json.dumps([taken.batches, ended])}
    for sort, heap in zip(("-memory", "memory"), extremes.values(), strict=True):
        # A job that has moved to another node meanwhile can have been met twice.
        figures[sort] = json.dumps(sorted({abs(serial) for _, serial in heap}))
    for sort, column in (("attempts", "attempts"), ("request", "request_memory_mb")):
        figures[sort], figures[f"-{sort}"] = (serials(_LEADERS.format(column, way)) for way in ("ASC", "DESC"))
    if reader.state_dir:
        keep_figures(reader.state_dir, taken.time, figures)


def _kept(reader: Reader, name: str) -> tuple[float, str] | None:
    kept = read_figures(reader.state_dir, name) if reader.state_dir else None
    return kept if kept and 0 <= time.time() - kept[0] <= _LIFE_S else None


def _by_nodes(reader: Reader, after_each: Callable[[str, str], object]) -> Census:
    began, names, sums = time.time(), distinct(reader, "node", "runs"), dict[tuple[Any, ...], RunningBatch]()
    where = "runs.node BETWEEN ? AND ? AND (ended IS NULL OR sampled > ?1) AND +state = 'running'"
    for start in range(0, len(names), _NODES_AT_ONCE):
        ends = names[start], names[min(start + _NODES_AT_ONCE, len(names)) - 1]
        reader.move_on()
        for each in _batches(reader, "runs CROSS JOIN jobs", where, ends):
            if (whole := sums.setdefault(each[:_NAMES], each)) is not each:
                whole.requests[:] = map(max, whole.requests, each.requests)
                whole.amounts[:] = map(add, whole.amounts, each.amounts)
                whole.use[:] = map(add, whole.use, each.use)
        after_each(*ends)
    return Census(began, list(sums.values()))


def _batches(reader: Reader, tables: str, where: str, parameters: Iterable[object]) -> Iterator[RunningBatch]:
    fresh = time.time() - _FRESH_SAMPLE_S
    oldest = fresh - further_delay_s(running_in_the_pool(reader))
    for row in reader.db.execute(_SUMS.format(tables=tables, where=where), (fresh, oldest, *parameters)).fetchall():
        names, figures = row[:_NAMES], list(row[_NAMES:])
        yield RunningBatch._make((*names, figures[:_REQUESTS], figures[_REQUESTS:-_USE], figures[-_USE:]))

"""Who reserves cores and memory without using them, or loses them to memory kills, and what to write instead."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from htmedic.diagnosis.kills import Verdict
from htmedic.pool.inspections import MEMORY
from htmedic.pool.lesson import STEP_MB, size_for
from htmedic.pool.usage import Usage, batch_label
from htmedic.views.answers.batches import BatchWaste, OwnerWaste, Reserved, Waste
from htmedic.views.reading import Reader
from htmedic.views.selection import name_term
from htmedic.views.wording.requests import submit_line

Ranking = Literal["memory", "cores"]
WEEK_S = 7 * 86400
_COVERED = 0.98  # of the jobs, by the request that is advised
_MARGIN = 1.1
_WORTH_LOWERING = 0.8  # of the request, or less
_SETTLED_S = 600  # before which a running job says nothing of what to ask for
LEAKS = "# it leaks memory, which no request cures"
_SUMS = ("attempts", "kills", "core_s", "unused_core_s", "lost_core_s", "mb_s", "unused_mb_s", "lost_mb_s")
_GREATEST = ("request_mb", "request_cpus", "cores", "outgrown_mb")
_ENDED = f"""
    SELECT 0, schedd, owner, batch, need_mb, {", ".join(f"sum({name})" for name in _SUMS)},
        {", ".join(f"max({name})" for name in _GREATEST)}
    FROM usage WHERE hour >= ? {{}} GROUP BY schedd, owner, batch, need_mb
"""
# Attempts under way, up to their latest sample. They are not in the totals until they end.
_RUNNING = f"""
    SELECT schedd, coalesce(owner, ''), batch, cluster, first_request_mb, cpus, count(*), total(cpus * lasted),
        total(max(0, cpus * lasted - cpu_s)), total(slot_mb * lasted), total(max(0, slot_mb - need_mb) * lasted),
        max(iif(lasted >= {_SETTLED_S}, cpu_s / lasted, NULL)), max(iif(lasted >= {_SETTLED_S}, need_mb, NULL))
    FROM (
        SELECT schedd, owner, batch, iif(batch NOT NULL, 0, cluster) AS cluster, first_request_mb,
            max(1, coalesce(request_cpus, 1)) AS cpus, sampled - started AS lasted, cpu_ms / 1000.0 AS cpu_s,
            coalesce(limit_kib / 1024, request_memory_mb) AS slot_mb,
            max(max_demand_kib, coalesce(peak_kib - max_cache_kib, 0)) / 1024.0 AS need_mb
        FROM jobs JOIN runs ON (runs.node, key) = (jobs.node, run)
        WHERE state = 'running' AND ended IS NULL AND sampled - started >= 1 AND max_escaped_kib IS NULL {{}}
    )
    GROUP BY schedd, owner, batch, cluster, cpus, CAST(need_mb / 128 AS INTEGER), lasted >= {_SETTLED_S}
"""
_LEAKS = """
    SELECT DISTINCT schedd, coalesce(owner, ''), batch, cluster FROM attempts JOIN jobs ON jobs.serial = job
    WHERE verdict = ? AND ended >= ?
"""


@dataclass
class _Total:
    sums: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_SUMS, 0))
    greatest: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_GREATEST, -1))
    needs: Counter[int] = field(default_factory=Counter)
    leaks: bool = False

    def add(self, usage: Usage) -> None:
        for name in _SUMS:
            self.sums[name] += getattr(usage, name)
        for name in _GREATEST:
            self.greatest[name] = max(self.greatest[name], getattr(usage, name))
        if usage.need_mb:
            self.needs[usage.need_mb] += usage.attempts

    def figures(self) -> Reserved:
        hours = {name.replace("core_s", "core_hours"): self.sums[name] / 3600 for name in _SUMS[2:5]}
        hours |= {name.replace("mb_s", "gb_hours"): self.sums[name] / 3600 / 1024 for name in _SUMS[5:]}
        return Reserved.model_validate(self.sums | {name: round(value, 6) for name, value in hours.items()})

    def submit_lines(self) -> list[str]:
        return [*self._memory_line(), *self._cpus_line(), *[LEAKS] * self.leaks]

    def _memory_line(self) -> Iterator[str]:
        asked_mb, outgrown_mb = self.greatest["request_mb"], self.greatest["outgrown_mb"]
        covered, need_mb = 0, 0
        for need_mb in sorted(self.needs):
            if (covered := covered + self.needs[need_mb]) >= _COVERED * self.needs.total():
                break
        wanted_mb = size_for((need_mb - STEP_MB / 2) * _MARGIN) if need_mb else 0
        wanted_mb = max(wanted_mb, need_mb)
        unfinished = outgrown_mb >= max(self.needs, default=1)  # none that outgrew its limit has completed since
        if unfinished and self.sums["kills"] > self.needs.total():
            if not self.leaks:
                yield submit_line(MEMORY, size_for(2 * outgrown_mb))
        elif wanted_mb and (
            need_mb > size_for(asked_mb) or (wanted_mb <= _WORTH_LOWERING * asked_mb and not unfinished)
        ):
            yield submit_line(MEMORY, wanted_mb)

    def _cpus_line(self) -> Iterator[str]:
        asked, cores = self.greatest["request_cpus"], self.greatest["cores"]
        wanted = max(1, math.ceil(cores - 0.25))
        if cores >= 0 and not _WORTH_LOWERING * asked < wanted <= asked / _WORTH_LOWERING:
            yield f"request_cpus = {wanted}"


def waste(
    reader: Reader,
    since: float | None = None,
    owner: str | None = None,
    schedd: str | None = None,
    order: Ranking = "memory",
    limit: int = 20,
) -> Waste:
    """The worst first, by GB-hours or by core-hours, unused and lost together. `since` is a time; by default a week ago.

    An attempt counts in full, in the hour in which it ended. An owner's `submit_lines` are those of their worst `batch`.
    """
    since = time.time() - WEEK_S if since is None else since
    given = {name: value for name, value in (("owner", owner), ("schedd", schedd)) if value is not None}
    where = "".join(f" AND {name_term(name, value)}" for name, value in given.items())
    ended = map(Usage._make, reader.db.execute(_ENDED.format(where), (since // 3600, *given.values())))
    running = _running(reader.db.execute(_RUNNING.format(where), (*given.values(),)))
    total, owners, batches = _Total(), defaultdict[str, _Total](_Total), defaultdict[tuple[str, ...], _Total](_Total)
    for usage in (*ended, *running):
        for each in (total, owners[usage.owner], batches[usage.schedd, usage.owner, usage.batch]):
            each.add(usage)
    for name, user, batch, cluster in reader.db.execute(_LEAKS, (Verdict.LEAK, since)):
        if leaking := batches.get((name, user, batch_label(batch, cluster))):
            leaking.leaks = True

    unit = "mb_s" if order == "memory" else "core_s"

    def wasted(each: _Total) -> float:
        return each.sums[f"unused_{unit}"] + each.sums[f"lost_{unit}"]

    def batch_row(key: tuple[str, ...]) -> BatchWaste:
        each, names = batches[key], dict(zip(("schedd", "owner", "batch"), key, strict=True))
        asked = {"request_memory_mb": each.greatest["request_mb"], "request_cpus": each.greatest["request_cpus"]}
        return BatchWaste.of(each.figures(), **names, **asked, submit_lines=each.submit_lines())

    ranked = sorted(batches, key=lambda key: (-wasted(batches[key]), key))
    worst = {key[1]: key for key in reversed(ranked)}
    return Waste(
        since=since,
        total=total.figures(),
        owners=[
            OwnerWaste.of(batch_row(worst[name]), **vars(owners[name].figures()))
            for name in sorted(owners, key=lambda name: (-wasted(owners[name]), name))[:limit]
        ],
        batches=[batch_row(key) for key in ranked[:limit]],
    )


def _running(rows: Iterable[tuple[Any, ...]]) -> Iterator[Usage]:
    for schedd, owner, batch, cluster, asked_mb, cpus, count, *figures in rows:
        core_s, unused_s, mb_s, unused_mb_s, cores, need_mb = figures
        yield Usage(
            0, schedd, owner, batch_label(batch, cluster), size_for(need_mb) if need_mb else 0, count, 0,
            core_s, unused_s, 0, mb_s, unused_mb_s, 0, asked_mb or 0, cpus, -1 if cores is None else cores, 0,
        )  # fmt: skip

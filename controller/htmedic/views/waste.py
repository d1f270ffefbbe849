"""Who reserves memory, cores, disk and GPUs without using them, or loses them to kills, and what to write instead."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from htmedic.diagnosis.kills import Verdict
from htmedic.pool.usage import Usage, batch_label
from htmedic.views.advice import advice_for_jobs
from htmedic.views.answers.advice import Advice
from htmedic.views.answers.batches import BatchWaste, OwnerWaste, Reserved, Waste
from htmedic.views.census import Census, census
from htmedic.views.owners import Person, owner_in_tables
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, literal, name_term
from htmedic.views.wording.advice import remark, request_line

Ranking = Literal["memory", "cores", "disk", "gpus"]
WEEK_S = 7 * 86400
LEAKS = "# it leaks memory, which no request cures"
# For each ranking: its column of the usage table, its key in an answer, and how many of the first make one of the second.
UNITS = {
    "memory": ("mb_s", "gb_hours", 1024 * 3600),
    "cores": ("core_s", "core_hours", 3600),
    "disk": ("disk_mb_s", "disk_gb_hours", 1024 * 3600),
    "gpus": ("gpu_s", "gpu_hours", 3600),
}
_COLUMNS = {"memory_mb": "mb_s", "disk_mb": "disk_mb_s", "cpus": "core_s", "gpus": "gpu_s"}  # by request
_WORTH_LOWERING = 0.8  # to this share of a request, or less
_SUMS = Usage._fields[Usage._fields.index("attempts") :]
_ENDED = f"""
    SELECT 0, schedd, owner, batch, max(request_mb), max(request_cpus), {", ".join(f"sum({name})" for name in _SUMS)}
    FROM usage WHERE hour >= ? AND hour < ? {{}} GROUP BY schedd, owner, batch
"""
_KEYS = "SELECT hour, schedd, owner, batch, request_mb FROM usage WHERE hour >= ? {}"
_LEAKS = """
    SELECT DISTINCT schedd, coalesce(owner, ''), batch, cluster FROM attempts JOIN jobs ON jobs.serial = job
    WHERE verdict = ? AND ended >= ?
"""
_BatchKey = tuple[str, str, str]  # schedd, owner and label


@dataclass
class _Total:
    sums: Counter[str] = field(default_factory=Counter)
    request_mb: int = 0
    request_cpus: int = 1

    def add(self, usage: Usage) -> None:
        for name in _SUMS:
            if amount := getattr(usage, name):
                self.sums[name] += amount
        self.request_mb = max(self.request_mb, usage.request_mb)
        self.request_cpus = max(self.request_cpus, usage.request_cpus)

    def wasted(self, order: Ranking) -> float:
        column = UNITS[order][0]
        return self.sums[f"unused_{column}"] + self.sums[f"lost_{column}"]

    def figures(self) -> Reserved:
        hours = {
            part + key: round(self.sums[part + column] / scale, 6)
            for column, key, scale in UNITS.values()
            for part in ("", "unused_", "lost_")
        }
        return Reserved(attempts=self.sums["attempts"], kills=self.sums["kills"], **hours)


def waste(
    reader: Reader,
    since: float | None = None,
    owner: str | None = None,
    schedd: str | None = None,
    order: Ranking = "memory",
    limit: int = 20,
    offset: int = 0,
) -> Waste:
    """The worst first, unused and lost together. `since` is a time; by default a week ago.

    An attempt counts in full, in the hour in which it ended. An owner's `submit_lines` are those of their worst `batch`.
    """
    since = time.time() - WEEK_S if since is None else since
    owner = owner_in_tables(reader, owner, _people(reader, since))
    total, owners, batches = _Total(), defaultdict[str, _Total](_Total), defaultdict[_BatchKey, _Total](_Total)
    running = census(reader, owner, schedd)
    for usage in _usage(reader, since, owner, schedd, running):
        for each in (total, owners[usage.owner], batches[usage.schedd, usage.owner, usage.batch]):
            each.add(usage)
    leaks = reader.db.execute(_LEAKS, (Verdict.LEAK, since))
    leaking = {(name, user, batch_label(batch, cluster)) for name, user, batch, cluster in leaks}

    @cache
    def batch_row(key: _BatchKey) -> BatchWaste:
        """Only for the rows that are shown, as it reads the batch's jobs."""
        reader.move_on()
        each, advice = batches[key], advice_for_jobs(reader, _jobs_of(reader, key))
        lines = list(_lines_to_change(advice, each)) if advice else []
        return BatchWaste.of(
            each.figures(),
            **dict(zip(("schedd", "owner", "batch"), key, strict=True)),
            request_memory_mb=each.request_mb,
            request_cpus=each.request_cpus,
            submit_lines=[*lines, *[LEAKS] * (key in leaking)],
            remark=remark(advice, bool(lines), key in leaking),
        )

    ranked = sorted(batches, key=lambda key: (-batches[key].wasted(order), key))
    worst = {key[1]: key for key in reversed(ranked)}
    return Waste(
        since=since,
        summed=running.time,
        total=total.figures(),
        owners=[
            OwnerWaste.of(batch_row(worst[name]), **vars(owners[name].figures()))
            for name in sorted(owners, key=lambda name: (-owners[name].wasted(order), name))[offset : offset + limit]
        ],
        batches=[batch_row(key) for key in ranked[offset : offset + limit]],
        owner_count=len(owners),
        batch_count=len(batches),
    )


def _people(reader: Reader, since: float) -> Iterator[Person]:
    """Usage outlives the jobs."""
    for (name,) in reader.db.execute("SELECT DISTINCT owner FROM usage WHERE hour >= ?", (since // 3600,)):
        yield Person(name)


def _lines_to_change(advice: Advice, total: _Total) -> Iterator[str]:
    """Those that would end waste: less of anything, more memory after kills, or the cores that it takes anyway."""
    for resource, column in _COLUMNS.items():
        asked = getattr(advice.asked, resource)
        if (advised := getattr(advice, f"request_{resource}")) is None or not asked:
            continue
        mostly_unused = total.sums[f"unused_{column}"] > total.sums[column] / 2
        lower = advised <= _WORTH_LOWERING * asked or (advised < asked and mostly_unused)
        may_rise = resource == "cpus" or (resource == "memory_mb" and total.sums["kills"] > 0)
        if lower or (may_rise and advised > asked):
            yield request_line(resource, advised)


def _usage(reader: Reader, since: float, owner: str | None, schedd: str | None, running: Census) -> Iterator[Usage]:
    given = {name: value for name, value in (("owner", owner), ("schedd", schedd)) if value is not None}
    where = "".join(f" AND {name_term(name, value)}" for name, value in given.items())
    first, kept_from = since // 3600, math.inf if running.ended is None else running.time // 3600 - 1
    yield from map(Usage._make, reader.db.execute(_ENDED.format(where), (first, kept_from, *given.values())))
    if running.ended:
        wanted = set(reader.db.execute(_KEYS.format(where), (max(first, kept_from), *given.values())))
        yield from (each for each in running.ended if each[:5] in wanted)
    for each in running.batches:
        if each.amounts[0]:
            label = batch_label(each.batch, each.cluster)
            yield Usage._make((0, each.schedd, each.owner, label, *each.requests, *each.amounts))


def _jobs_of(reader: Reader, key: _BatchKey) -> Selection:
    """Unchecked, as the names come from the store, and may be longer than a person's."""
    schedd, owner, label = key
    selection = Selection.model_construct(schedd=literal(schedd), owner=literal(owner))
    number = label.removeprefix("cluster ")
    if number != label and number.isdecimal() and len(number) <= 10:
        named_so = "SELECT 1 FROM jobs WHERE batch = ? AND +owner = ? AND schedd = ?"
        if not reader.db.execute(named_so, (label, owner, schedd)).fetchone():
            return selection.model_copy(update={"cluster": int(number)})
    return selection.model_copy(update={"batch": literal(label)})

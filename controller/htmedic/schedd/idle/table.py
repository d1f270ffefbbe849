"""Which slots satisfy a clause, for many jobs and many slots at once.

A set of slots is an integer with a bit for each row. A clause is evaluated once for each different combination of the
attributes that it reads, and the answer is kept for the next job that agrees in those. Where it compares an attribute
with many values, such as Disk or Machine, an index answers instead.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from itertools import accumulate
from operator import and_, or_
from typing import NamedTuple

from htmedic.diagnosis.expressions.syntax import (
    Plain,
    Reference,
    ad_of,
    comparison,
    evaluated,
    is_opaque,
    is_true,
    literal,
    number,
    operands,
    reference,
    references,
)
from htmedic.schedd.idle.seen import PASSING, SlotRow, resources_of
from htmedic.schedd.idle.shapes import NOT_SHARED, Applicant
from htmedic.schedd.queue import ClassAd

Rows = int

_AMOUNT = re.compile(r"(?:\w+\.)?(\w+)(?: [-+*/] [\d.E+]+)?")
_FEW = 16
_ROWS_A_STEP = 64


class Clause(NamedTuple):
    source: str
    of_slot: bool = False  # or else of the job
    of_size: bool = False  # the slot's test that a request fits


class Reach(NamedTuple):
    """The attributes that a clause reads, also through others."""

    job: tuple[str, ...]
    slot: tuple[str, ...]
    passing: bool  # its value may change while the job waits, or is not known
    opaque: bool  # it is not known


def rows_of(indexes: list[int]) -> Rows:
    if len(indexes) <= _FEW:
        return sum(1 << index for index in indexes)
    bits = bytearray(max(indexes) // 8 + 1)
    for index in indexes:
        bits[index >> 3] |= 1 << (index & 7)
    return int.from_bytes(bits, "little")


def indexes_of(rows: Rows) -> Iterator[int]:
    return (found.start() for found in re.finditer("1", f"{rows:b}"[::-1]))


class _Alike:
    """Rows that agree in some attributes."""

    def __init__(self, sources: SlotRow, indexes: list[int]) -> None:
        self.sources, self.indexes = sources, indexes

    @cached_property
    def ad(self) -> ClassAd:
        return ad_of(self.sources)

    @cached_property
    def rows(self) -> Rows:
        return rows_of(self.indexes)


class _Numbers:
    def __init__(self, values: list[tuple[float, int]]) -> None:
        values.sort()
        self.values, self.indexes = [each for each, _ in values], [index for _, index in values]
        steps = (rows_of(self.indexes[n : n + _ROWS_A_STEP]) for n in range(0, len(values), _ROWS_A_STEP))
        self._before_step = [0, *accumulate(steps, or_)]

    def _before(self, place: int) -> Rows:
        step, rest = divmod(place, _ROWS_A_STEP)
        return self._before_step[step] | rows_of(self.indexes[place - rest : place])

    def compared(self, operator: str, wanted: Plain | None) -> Rows | None:
        if (limit := number(wanted)) is None:
            return None
        below, up_to = (self._before(find(self.values, limit)) for find in (bisect_left, bisect_right))
        every, equal = self._before_step[-1], up_to ^ below
        answers = {"<": below, "<=": up_to, ">": every ^ up_to, ">=": every ^ below, "==": equal, "!=": every ^ equal}
        return answers.get(operator)


class _Texts:
    def __init__(self, values: list[tuple[str, int]], every: Rows) -> None:
        self._by_lower_case: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for each in values:
            self._by_lower_case[each[0].lower()].append(each)
        self._defined, self._every = rows_of([index for _, index in values]), every

    def compared(self, operator: str, wanted: Plain | None) -> Rows | None:
        if wanted is not None and not isinstance(wanted, str):
            return None
        if wanted is None:  # undefined, as is a list of earlier nodes at first
            return 0 if operator in ("==", "!=") else None
        near = self._by_lower_case.get(wanted.lower(), [])
        equal, same = rows_of([index for _, index in near]), rows_of([n for each, n in near if each == wanted])
        return {"==": equal, "!=": self._defined ^ equal, "=?=": same, "=!=": self._every ^ same}.get(operator)


class SlotTable:
    """In the rows `hopeful`, whatever may change with time is taken to be true, and so is what may come true as a
    partitionable slot fills. `unasked` gives, for each set of attributes that some rows were read with, those rows;
    they satisfy any test of another attribute."""

    def __init__(self, rows: list[SlotRow], hopeful: Rows, unasked: dict[frozenset[str], Rows] | None = None) -> None:
        self.rows, self.every = rows, (1 << len(rows)) - 1
        self._hopeful, self._unasked = hopeful, unasked or {}
        self._partitions: dict[tuple[str, ...], list[_Alike]] = {}
        self._indexes: dict[str, _Numbers | _Texts | None] = {}
        self._inner: dict[str, tuple[set[Reference], bool]] = {}
        self._opaque: set[str] = set()  # among the names in `_inner`
        self._reaches: dict[Clause, list[tuple[tuple[str, ...], dict[tuple[str | None, ...], Reach]]]] = {}
        self._answers: dict[tuple[object, ...], Rows] = {}

    def satisfying(self, clause: Clause, job: Applicant) -> Rows:
        reach = self.reach(clause, job)
        key = (clause, reach.job, *map(job.sources.get, reach.job))
        if (known := self._answers.get(key)) is None:
            known = self._answers[key] = self._satisfying(clause, reach, job)
        return known

    def values(self, name: str, rows: Rows) -> list[Plain]:
        """The different plain values that these rows have."""
        index = self._index(name)
        if isinstance(index, _Numbers):
            return list({each for each, n in zip(index.values, index.indexes, strict=True) if rows >> n & 1})
        sources = {self.rows[n].get(name) for n in indexes_of(rows)}
        return [found for source in sources if source and (found := literal(source)) is not None]

    def largest(self, name: str, rows: Rows) -> float | None:
        index = self._index(name)
        if isinstance(index, _Numbers):
            places = (place for place in reversed(range(len(index.values))) if rows >> index.indexes[place] & 1)
            return next((index.values[place] for place in places), None)
        found = (number(literal(each.sources.get(name, ""))) for each in self._partition((name,)) if each.rows & rows)
        return max((each for each in found if each is not None), default=None)

    def has(self, name: str) -> bool:
        return any(each.sources for each in self._partition((name,)))

    def is_resource(self, name: str) -> bool:
        return name in self._resources

    def reach(self, clause: Clause, job: Applicant) -> Reach:
        for read, known in self._reaches.setdefault(clause, []):
            if found := known.get(tuple(_if_expression(job.sources.get(name)) for name in read)):
                return found
        found, looked_for = self._reach(clause, job)
        known = next((known for read, known in self._reaches[clause] if read == looked_for), {})
        if not known:
            self._reaches[clause].append((looked_for, known))
        known[tuple(_if_expression(job.sources.get(name)) for name in looked_for)] = found
        return found

    def _reach(self, clause: Clause, job: Applicant) -> tuple[Reach, tuple[str, ...]]:
        """With the attributes that were looked for in the job, as the answer depends on nothing else."""
        of_job, of_slot, looked_for, passing = set[str](), set[str](), set[str](), False
        opaque = is_opaque(clause.source)
        waiting = [(each, clause.of_slot) for each in references(clause.source)]
        while waiting:
            (scope, name, _), in_slot = waiting.pop()
            if scope:
                to_slot = in_slot == (scope == "my")
                to_job = not to_slot
            elif in_slot:
                to_slot, to_job = True, not self._references_in(name)[1]
            else:
                looked_for.add(name)
                to_job = name in job.sources
                to_slot = not to_job
            passing |= name in ("currenttime", "servertime") or (to_job and in_slot and name in NOT_SHARED)
            if to_job and name not in of_job:
                of_job.add(name)
                opaque |= is_opaque(job.sources.get(name, ""))
                passing |= name.startswith(("submitter", "remote")) and name not in job.sources
                waiting += ((each, False) for each in references(job.sources.get(name, "")))
            if to_slot and name not in of_slot and name != "currenttime":
                of_slot.add(name)
                looked_for.add(name)
                passing |= bool(PASSING.fullmatch(name)) and (self.has(name) or not (to_job and name in job.sources))
                waiting += ((each, True) for each in self._references_in(name)[0])
                opaque |= name in self._opaque
        reach = Reach(tuple(sorted(of_job)), tuple(sorted(of_slot)), passing or opaque, opaque)
        return reach, tuple(sorted(of_job | looked_for))

    def _references_in(self, name: str) -> tuple[set[Reference], bool]:
        """What that attribute of any slot refers to, and whether every slot has it."""
        if name not in self._inner:
            sources = [each.sources.get(name) for each in self._partition((name,))]
            expressions = [each for each in sources if each and literal(each) is None and name != "availablegpus"]
            if any(map(is_opaque, expressions)):
                self._opaque.add(name)
            self._inner[name] = {each for source in expressions for each in references(source)}, all(sources)
        return self._inner[name]

    def _satisfying(self, clause: Clause, reach: Reach, job: Applicant) -> Rows:
        for operator, joined in (("&&", and_), ("||", or_)):
            if len(parts := operands(clause.source, operator)) > 1:
                return reduce(joined, (self.satisfying(clause._replace(source=part), job) for part in parts))
        rows = self._by_index(clause, job)
        if rows is None:
            groups = self._partition(reach.slot)
            true = [each for each in groups if is_true(clause.source, *_scopes(clause, job, each))]
            if len(groups) <= _ROWS_A_STEP:
                rows = sum(each.rows for each in true)
            else:
                rows = rows_of([index for each in true for index in each.indexes])
        rows |= self._once_filled(clause, job)
        is_policy = clause.of_slot and not clause.of_size  # it came with all that it refers to
        unknown = (some for asked, some in self._unasked.items() if not (is_policy or asked.issuperset(reach.slot)))
        return reduce(or_, unknown, rows | self._hopeful if reach.passing else rows)

    def hangs_on_use(self, clause: Clause, job: Applicant) -> bool:
        """Whether it may be false on an empty slot and true on the same slot in use."""
        if self._resources.isdisjoint(self.reach(clause, job).slot):
            return False
        for operator in ("&&", "||"):
            if len(parts := operands(clause.source, operator)) > 1:
                return any(self.hangs_on_use(clause._replace(source=part), job) for part in parts)
        return bool(self._once_filled(clause, job))

    def _once_filled(self, clause: Clause, job: Applicant) -> Rows:
        """The empty partitionable slots where it may come true as jobs take some of their resources."""
        if clause.of_size or self._resources.isdisjoint(self.reach(clause, job).slot):
            return 0
        compared = comparison(clause.source)
        for left, operator, right in (compared, compared.mirrored()) if compared else ():
            amount = _AMOUNT.fullmatch(left)
            is_fixed = self._resources.isdisjoint(self.reach(clause._replace(source=right), job).slot)
            if amount and amount[1].lower() in self._resources and is_fixed:
                if operator in (">", ">="):
                    return 0
                if operator in ("==", "=?="):
                    return self._partitionable & self.satisfying(clause._replace(source=f"{left} >= ({right})"), job)
        return self._partitionable

    @cached_property
    def _resources(self) -> set[str]:
        return {name for each in self._partition(("machineresources",)) for name in resources_of(each.sources)}

    @cached_property
    def _partitionable(self) -> Rows:
        kinds = self._partition(("partitionableslot",))
        return self._hopeful & sum(each.rows for each in kinds if "true" in each.sources.values())

    def _by_index(self, clause: Clause, job: Applicant) -> Rows | None:
        compared = comparison(clause.source)
        for left, operator, right in (compared, compared.mirrored()) if compared else ():
            named = reference(left)
            if not named or self.reach(Clause(left, clause.of_slot), job).slot != (named.name,):
                continue
            if named.name in job.sources and not named.scope:
                continue
            index = self._index(named.name)
            groups = self._partition(self.reach(Clause(right, clause.of_slot), job).slot)
            if index and len(groups) <= _ROWS_A_STEP:
                found = [index.compared(operator, evaluated(right, *_scopes(clause, job, each))) for each in groups]
                if None not in found:
                    return sum((rows or 0) & each.rows for rows, each in zip(found, groups, strict=True))
        return None

    def _index(self, name: str) -> _Numbers | _Texts | None:
        if name not in self._indexes:
            groups = [each for each in self._partition((name,)) if each.sources]
            values = [(literal(each.sources[name]), each.indexes) for each in groups] if len(groups) > _FEW else []
            numbers = [(found, n) for each, rows in values if (found := number(each)) is not None for n in rows]
            texts = [(each, n) for each, rows in values if isinstance(each, str) for n in rows]
            count = sum(len(each.indexes) for each in groups) or -1
            self._indexes[name] = (
                _Numbers(numbers)
                if len(numbers) == count
                else _Texts(texts, self.every)
                if len(texts) == count
                else None
            )
        return self._indexes[name]

    def _partition(self, names: tuple[str, ...]) -> list[_Alike]:
        if names not in self._partitions:
            groups: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
            columns = zip(*([row.get(name) for row in self.rows] for name in names), strict=True)
            for index, key in enumerate(columns if names else [()] * len(self.rows)):
                groups[key].append(index)
            self._partitions[names] = [_Alike(_present(names, key), indexes) for key, indexes in groups.items()]
        return self._partitions[names]


def _present(names: Iterable[str], sources: Iterable[str | None]) -> SlotRow:
    return {name: source for name, source in zip(names, sources, strict=True) if source is not None}


def _if_expression(source: str | None) -> str | None:
    return "" if source and (source[0].isdigit() or source[0] == '"') and not references(source) else source


def _scopes(clause: Clause, job: Applicant, slots: _Alike) -> tuple[ClassAd, ClassAd]:
    return (slots.ad, job.ad) if clause.of_slot else (job.ad, slots.ad)

"""A run's rolled-up points: a column for each field, as differences from the value before, compressed."""

import zlib
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

import msgpack

from htmedic_protocol.messages import Sample, Tree

_MINUTE_MS = 60_000
_TREE_EVERY_MS = 600_000
_MAXIMA = set(map(Sample._fields.index, ("demand_kib", "cache_kib", "swap_kib", "escaped_kib", "ancestor_demand_kib")))


def by_minute(samples: Iterable[Sample]) -> list[Sample]:
    """Each minute's last sample, carrying that minute's maxima. Counters need no more, as they only grow."""
    minutes: dict[int, list[Sample]] = {}
    for sample in sorted(samples, key=itemgetter(1)):
        minutes.setdefault(sample.time_ms // _MINUTE_MS, []).append(sample)
    return [_point(group) for group in minutes.values()]


def _point(group: list[Sample]) -> Sample:
    fields: list[Any] = list(group[-1])
    for index, column in enumerate(zip(*group, strict=True)):
        if (fields[index] is None or index in _MAXIMA) and (missing := column.count(None)) < len(group):
            known = [value for value in column if value is not None] if missing else column
            fields[index] = max(known) if index in _MAXIMA else known[-1]
    return Sample._make(fields)


def few_trees(trees: Iterable[Tree]) -> list[Tree]:
    """The last of every ten minutes."""
    return list({tree.time_ms // _TREE_EVERY_MS: tree for tree in sorted(trees)}.values())


def pack_series(points: Sequence[Sample]) -> bytes:
    columns = []
    for column in list(zip(*points, strict=True))[1:]:
        last = 0
        deltas: list[int | None] = []
        for value in column:
            deltas.append(None if value is None else value - last)
            last = last if value is None else value
        columns.append(deltas)
    return zlib.compress(msgpack.packb(columns))


def unpack_series(run: int, packed: bytes) -> list[Sample]:
    columns = []
    for deltas in msgpack.unpackb(zlib.decompress(packed))[: len(Sample._fields) - 1]:
        last = 0
        columns.append([None if delta is None else (last := last + delta) for delta in deltas])
    return [Sample(run, *values) for values in zip(*columns, strict=True)]


def pack_trees(trees: Sequence[Tree]) -> bytes:
    return zlib.compress(msgpack.packb([tree[1:] for tree in trees]))


def unpack_trees(run: int, packed: bytes) -> list[Tree]:
    return [Tree(run, *fields) for fields in msgpack.unpackb(zlib.decompress(packed))]

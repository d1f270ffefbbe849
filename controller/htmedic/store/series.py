"""A run's rolled-up points: a column for each field, as differences from the value before, compressed."""

import zlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import itemgetter, sub
from typing import Any

import msgpack

from htmedic_protocol.messages import Sample, Tree

_MINUTE_MS = 60_000
_TREE_EVERY_MS = 600_000
_MAXIMA = set(map(Sample._fields.index, ("demand_kib", "cache_kib", "swap_kib", "escaped_kib", "ancestor_demand_kib")))


def by_minute(samples: Iterable[Sample]) -> list[Sample]:
    """Each minute's last sample, carrying that minute's maxima. Counters need no more, as they only grow."""
    ordered = sorted(samples, key=itemgetter(1))
    minutes = [sample[1] // _MINUTE_MS for sample in ordered]
    ends = [end for end, (this, following) in enumerate(pairwise([*minutes, None]), 1) if this != following]
    spans = list(map(slice, [0, *ends], ends))
    columns = [_points(values, spans, index in _MAXIMA) for index, values in enumerate(zip(*ordered, strict=True))]
    return list(map(Sample._make, zip(*columns, strict=True)))


def _points(values: tuple[Any, ...], spans: list[slice], maximum: bool) -> list[Any]:
    if values.count(values[0]) == len(values):
        return [values[0]] * len(spans)
    if None not in values:
        return [max(values[span]) for span in spans] if maximum else [values[span.stop - 1] for span in spans]
    known = ([value for value in values[span] if value is not None] for span in spans)
    return [(max(some) if maximum else some[-1]) if some else None for some in known]


def few_trees(trees: Iterable[Tree]) -> list[Tree]:
    """The last of every ten minutes."""
    return list({tree.time_ms // _TREE_EVERY_MS: tree for tree in sorted(trees)}.values())


def pack_series(points: Sequence[Sample]) -> bytes:
    columns: list[list[Any]] = []
    for column in list(zip(*points, strict=True))[1:]:
        if None not in column:
            columns.append(list(map(sub, column, (0, *column))))
            continue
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

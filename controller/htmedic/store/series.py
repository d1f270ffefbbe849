"""A run's rolled-up points: a column for each field, as differences from the value before, compressed."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import msgpack

from htmedic_protocol.messages import Sample, Tree

_MINUTE_MS = 60_000
_TREE_EVERY_MS = 600_000
_MAXIMA = ("demand_kib", "cache_kib", "swap_kib", "escaped_kib", "ancestor_demand_kib")


def by_minute(samples: Iterable[Sample]) -> list[Sample]:
    """Each minute's last sample, carrying that minute's maxima. Counters need no more, as they only grow."""
    minutes: dict[int, list[Sample]] = {}
    for sample in sorted(samples, key=lambda sample: sample.time_ms):
        minutes.setdefault(sample.time_ms // _MINUTE_MS, []).append(sample)
    points = []
    for group in minutes.values():
        columns = dict(zip(Sample._fields, zip(*group, strict=True), strict=True))
        known = {name: [value for value in column if value is not None] for name, column in columns.items()}
        fields: list[Any] = [
            (max(values) if name in _MAXIMA else values[-1]) if values else None for name, values in known.items()
        ]
        points.append(Sample(*fields))
    return points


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

"""A run's rolled-up points: a column for each field, as steps from the value before, compressed."""

import struct
import zlib
from collections.abc import Sequence
from itertools import accumulate
from operator import sub
from typing import Any

import msgpack
from isal import isal_zlib

from htmedic_protocol.messages import Tree
from htmedic_protocol.metrics import Sample


def pack_series(points: Sequence[tuple[Any, ...]]) -> bytes:
    return isal_zlib.compress(msgpack.packb([len(points), *map(_pack_column, list(zip(*points, strict=True))[1:])]))


def unpack_series(run: int, packed: bytes) -> list[Sample]:
    count, *columns = msgpack.unpackb(zlib.decompress(packed))[: len(Sample._fields)]
    return [Sample(run, *values) for values in zip(*(_unpack_column(each, count) for each in columns), strict=True)]


def _pack_column(values: tuple[Any, ...]) -> object:
    """One value if it never changes. Otherwise the first, the smallest step, and by how much each step exceeds that.

    The excesses' lowest bytes come first, then their second bytes, and so on, which leaves zlib runs of zeros.
    """
    if values[0] == values[-1] and values.count(values[0]) == len(values):
        return values[0]
    known: Sequence[Any] = values
    try:
        steps, gaps = list(map(sub, known[1:], known)), []
    except TypeError:
        gaps = [place for place, value in enumerate(values) if value is None]
        known = [value for value in values if value is not None]
        if isinstance(known[-1], str):  # a run keeps its GPUs
            return known[-1]
        steps = list(map(sub, known[1:], known))
    least = min(steps, default=0)
    excesses = struct.pack(f"<{len(steps)}Q", *[step - least for step in steps])
    width = ((max(steps, default=0) - least).bit_length() + 7) // 8
    return [known[0], least, [excesses[byte::8] for byte in range(width)], gaps]


def _unpack_column(packed: Any, count: int) -> list[int | None]:
    if not isinstance(packed, list):
        return [packed] * count
    first, least, planes, gaps = packed
    excesses = bytearray(8 * (count - len(gaps) - 1))
    for byte, plane in enumerate(planes):
        excesses[byte::8] = plane
    steps = (least + excess for excess in struct.unpack(f"<{len(excesses) // 8}Q", excesses))
    values: list[int | None] = list(accumulate(steps, initial=first))
    for place in gaps:
        values.insert(place, None)
    return values


def pack_trees(trees: Sequence[Tree]) -> bytes:
    return isal_zlib.compress(msgpack.packb([tree[1:4] for tree in trees]))


def unpack_trees(run: int, packed: bytes) -> list[Tree]:
    return [Tree(run, *fields) for fields in msgpack.unpackb(zlib.decompress(packed))]

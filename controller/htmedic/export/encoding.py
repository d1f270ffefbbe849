"""Remote write 1.0's protobuf. Fields concatenate, so a run's labels are encoded once and serve all of its series.

WriteRequest = repeated TimeSeries (1); TimeSeries = repeated Label (1), repeated Sample (2);
Label = name (1), value (2); Sample = double value (1), int64 milliseconds (2).
"""

import struct
from collections.abc import Mapping
from functools import lru_cache

STALE = struct.pack("<Q", 0x7FF0000000000002)  # never made a float, which could change a signalling NaN's bits
number = struct.Struct("<d").pack


@lru_cache(maxsize=1024)  # the same few lengths, and one time for a whole sweep
def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _field(tag: int, content: bytes) -> bytes:
    return b"%c%b%b" % (tag << 3 | 2, _varint(len(content)), content)


def labels(values: Mapping[str, str | None]) -> bytes:
    """In the order of their names, and without the empty ones, as the protocol demands."""
    return b"".join(
        _field(1, _field(1, name.encode()) + _field(2, value.encode(errors="replace")))
        for name, value in sorted(values.items())
        if value
    )


def series(common_labels: bytes, time_ms: int, values: list[tuple[bytes, bytes]]) -> bytes:
    """One sample for each pair of an encoded name and an encoded value."""
    stamp = b"\x10" + _varint(time_ms)
    between = b"%b\x12%c\x09" % (common_labels, 9 + len(stamp))
    size = len(between) + 8 + len(stamp)
    return b"".join(
        [b"\x0a%b%b%b%b%b" % (_varint(len(name) + size), name, between, value, stamp) for name, value in values]
    )

"""Encodes messages, and decodes them without trusting the sender. Whatever is wrong raises BadMessage."""

import types
import typing
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NoReturn, TypeVar

import msgpack

from htmedic_protocol import curve
from htmedic_protocol.messages import Ack, Batch, LogChunk, MessageKind, NodeStatus, Process, RunInfo, Sweep, Tree
from htmedic_protocol.metrics import Sample
from htmedic_protocol.slot_use import SlotUse
from htmedic_protocol.summary import Latest, Summary

WIRE_VERSION = 1
MAX_MESSAGE_BYTES = 4 << 20
MAX_BODY_BYTES = 3 << 20  # before compression
MAX_TEXT_LENGTH = 2048
MAX_LIST_LENGTH = 16384
MAX_TEXTS = 64  # in a list of them
SPOOL_ID_BYTES = 16
MAX_INTEGER = 1 << 62

Record = TypeVar("Record", bound=tuple[Any, ...])


class BadMessage(ValueError):
    def __init__(self, problem: str, detail: str) -> None:
        super().__init__(detail)
        self.problem = problem  # the counter that it goes under


def _malformed(detail: str) -> BadMessage:
    return BadMessage("malformed", detail)


def encode_batch(batch: Batch) -> bytes:
    return msgpack.packb((WIRE_VERSION, *batch))


def decode_batch(data: bytes) -> Batch:
    return sound_batch(_record(Batch, _versioned(data)))


def sound_batch(batch: Batch) -> Batch:
    if len(batch.spool_id) != SPOOL_ID_BYTES or not batch.previous < batch.number:
        raise _malformed("bad spool id or batch number")
    return batch


def encode_ack(ack: Ack) -> bytes:
    return msgpack.packb((WIRE_VERSION, MessageKind.ACK, *ack))


def decode_ack(data: bytes) -> Ack:
    fields = _versioned(data)
    if fields[:1] != (MessageKind.ACK,):
        raise _malformed("not an acknowledgement")
    return _record(Ack, fields[1:])


def encode_sweep(sweep: Sweep) -> Iterator[bytes]:
    """One body, or several if one would be too large: ZeroMQ drops an oversize message without a word."""
    packed = msgpack.packb(sweep)
    longest = max(len(sweep.samples), len(sweep.runs), len(sweep.trees), len(sweep.summaries or ()))
    if longest <= 1 or (len(packed) <= MAX_BODY_BYTES and longest <= MAX_LIST_LENGTH):
        yield zlib.compress(packed, 1)
        return
    middle = longest // 2
    for part, status in ((slice(middle), sweep.status), (slice(middle, None), None)):
        summaries = sweep.summaries and sweep.summaries[part]
        yield from encode_sweep(Sweep(sweep.samples[part], sweep.runs[part], sweep.trees[part], status, summaries))


def decode_sweep(body: bytes) -> Sweep:
    return sweep_from(inflate(body))


def decode_one_run(body: bytes, run: int) -> Sweep:
    """Its samples and trees, from a sweep."""
    samples, _, trees = _sweep_fields(inflate(body))[:3]
    samples, trees = ([row for row in rows if type(row) is tuple and row[:1] == (run,)] for rows in (samples, trees))
    return Sweep([_record(Sample, row) for row in samples], trees=[_record(Tree, row) for row in trees])


def _sweep_fields(inflated: bytes) -> tuple[Any, ...]:
    fields = _unpack(inflated)
    if len(fields) < 4 or any(type(field) is not tuple for field in fields[:3]):
        raise _malformed("not a sweep")
    return fields


def sweep_from(inflated: bytes) -> Sweep:
    samples, runs, trees, status, *more = _sweep_fields(inflated)
    summaries = more[0] if more else None
    if summaries is not None and type(summaries) is not tuple:
        raise _malformed("not a sweep")
    sweep = Sweep(
        [_record(Sample, sample) for sample in samples],
        [_record(RunInfo, run) for run in runs],
        [_record(Tree, tree) for tree in trees],
        None if status is None else _record(NodeStatus, status),
        None if summaries is None else [_summary(summary) for summary in summaries],
    )
    return sound_sweep(sweep)


def sound_sweep(sweep: Sweep) -> Sweep:
    for summary in sweep.summaries or ():
        if not curve.is_sound(summary.curve) or (summary.slot_use and not summary.slot_use.is_sound()):
            raise _malformed("a summary's curve is unsound")
    return sweep


def _summary(fields: object) -> Summary:
    summary = _record(Summary, fields)
    use = None if summary.slot_use is None else _record(SlotUse, summary.slot_use)
    return summary._replace(latest=_record(Latest, summary.latest), slot_use=use)


def encode_chunk(chunk: LogChunk) -> bytes:
    return zlib.compress(msgpack.packb(chunk), 1)


def decode_chunk(body: bytes) -> LogChunk:
    return chunk_from(inflate(body))


def chunk_from(inflated: bytes) -> LogChunk:
    return _record(LogChunk, _unpack(inflated))


def pack_processes(processes: Sequence[Process]) -> bytes:
    return msgpack.packb(processes)


def unpack_processes(packed: bytes) -> list[Process]:
    return [_record(Process, fields) for fields in _unpack(packed)]


def _versioned(data: bytes) -> tuple[Any, ...]:
    if len(data) > MAX_MESSAGE_BYTES:
        raise BadMessage("oversize", f"a message of {len(data)} bytes")
    fields = _unpack(data)
    if not fields or type(fields[0]) is not int:
        raise _malformed("no version")
    if fields[0] != WIRE_VERSION:
        raise BadMessage("unknown_version", f"wire version {fields[0]}; this htmedic speaks {WIRE_VERSION}")
    return fields[1:]


def _refuse(*_: object) -> NoReturn:
    """An empty map is one byte on the wire and 64 in memory."""
    raise ValueError("a message holds no maps and no extension types")


def _unpack(data: bytes) -> tuple[Any, ...]:
    try:
        value = msgpack.unpackb(
            data, use_list=False, max_array_len=MAX_LIST_LENGTH, max_map_len=0, max_ext_len=0,
            object_hook=_refuse, ext_hook=_refuse,
        )  # fmt: skip
    except (ValueError, TypeError, RecursionError, msgpack.UnpackException) as error:
        raise _malformed(f"not msgpack within the limits: {str(error) or 'nested too deeply'}") from None
    if type(value) is not tuple:
        raise _malformed("not an array")
    return value


def inflate(body: bytes, library: types.ModuleType = zlib) -> bytes:
    inflater = library.decompressobj()
    try:
        data: bytes = inflater.decompress(body, MAX_BODY_BYTES + 1)
    except library.error as error:
        raise _malformed(f"not zlib: {error}") from None
    if len(data) > MAX_BODY_BYTES:
        raise BadMessage("oversize", f"a body of more than {MAX_BODY_BYTES} bytes")
    if not inflater.eof:
        raise _malformed("the body is cut short")
    return data


def _record(kind: type[Record], fields: object) -> Record:
    checks, required = _checks(kind)
    if type(fields) is not tuple or len(fields) < required:
        raise _malformed(f"not a {kind.__name__}")
    for (name, check), value in zip(checks, fields, strict=False):
        if not check(value):
            raise _malformed(f"{kind.__name__}.{name} has the wrong type or is out of range")
    return kind(*fields[: len(checks)])


@cache
def _checks(kind: Any) -> tuple[list[tuple[str, Callable[[Any], bool]]], int]:
    hints = typing.get_type_hints(kind)
    checks = [(name, _check(hints[name], signed=name == "utc_offset_s")) for name in kind._fields]
    return checks, len(checks) - len(kind._field_defaults)


def _check(hint: Any, signed: bool = False) -> Callable[[Any], bool]:
    if isinstance(hint, types.UnionType):
        present = _check(typing.get_args(hint)[0])
        return lambda value: value is None or present(value)
    if typing.get_origin(hint) is tuple:
        item = _check(typing.get_args(hint)[0])
        return lambda value: type(value) is tuple and len(value) <= MAX_TEXTS and all(map(item, value))
    if hint is int and signed:
        return lambda value: type(value) is int and abs(value) < 86400
    if hint in (int, float):
        return lambda value: type(value) in (hint, int) and 0 <= value < MAX_INTEGER
    if hint is str:
        return lambda value: type(value) is str and len(value) <= MAX_TEXT_LENGTH
    if hasattr(hint, "_fields"):  # a record within a record, which is checked in its turn
        return lambda value: type(value) is tuple
    return lambda value: type(value) is hint

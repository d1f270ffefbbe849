"""Decodes and checks a batch and its sweep in C, as sweeps are most of what the controller reads.

It accepts nothing that `wire` refuses. That decides whatever is not accepted here, such as a newer agent's longer
records, and names the fault.
"""

import types
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin, get_type_hints

import msgspec
from isal import isal_zlib
from msgspec import Meta

from htmedic_protocol import wire
from htmedic_protocol.messages import Batch, NodeStatus, Process, RunInfo, Sweep, Tree
from htmedic_protocol.metrics import Sample
from htmedic_protocol.summary import Summary

_NUMBER = Meta(ge=0, lt=wire.MAX_INTEGER)
_BOUNDS = {int: _NUMBER, float: _NUMBER, str: Meta(max_length=wire.MAX_TEXT_LENGTH)}


def _bounded(hint: Any) -> Any:
    if isinstance(hint, types.UnionType):
        return _bounded(get_args(hint)[0]) | None
    if get_origin(hint) is tuple:
        return _many(_bounded(get_args(hint)[0]), wire.MAX_TEXTS)
    if hasattr(hint, "_fields"):
        return _checked(hint)
    return Annotated[hint, _BOUNDS[hint]] if hint in _BOUNDS else hint


def _many(item: Any, most: int) -> Any:
    return Annotated[tuple[item, ...], Meta(max_length=most)]


def _checked(record: type) -> Any:
    hints = {name: _bounded(hint) for name, hint in get_type_hints(record).items()}
    return type(record.__name__, (record,), {"__slots__": (), "__annotations__": hints})


def _decoder(*fields: Any) -> Any:
    return msgspec.msgpack.Decoder(types.GenericAlias(tuple, fields))


_SAMPLES, _RUNS, _TREES, _SUMMARIES = (
    _many(_checked(record), wire.MAX_LIST_LENGTH) for record in (Sample, RunInfo, Tree, Summary)
)
_STATUS, _UNREAD = _checked(NodeStatus) | None, _many(msgspec.Raw, wire.MAX_LIST_LENGTH)
_ENVELOPE = _decoder(int, *map(_bounded, get_type_hints(Batch).values()))
_OLDER_SWEEP = _decoder(_SAMPLES, _RUNS, _TREES, _STATUS)
_SWEEP = _decoder(_SAMPLES, _RUNS, _TREES, _STATUS, _SUMMARIES | None)
_SUMMED_UP = _decoder(_UNREAD, _RUNS, _UNREAD, _STATUS, _SUMMARIES)
_PROCESSES = msgspec.msgpack.Decoder(_many(_checked(Process), wire.MAX_LIST_LENGTH))

if TYPE_CHECKING:

    class MutableSample(msgspec.Struct):
        run: int
        time_ms: int

        def __init__(self, *fields: object) -> None: ...

else:
    MutableSample = msgspec.defstruct(
        "MutableSample",
        [
            (name, _bounded(hint), Sample._field_defaults.get(name, msgspec.NODEFAULT))
            for name, hint in get_type_hints(Sample).items()
        ],
        array_like=True,
        forbid_unknown_fields=True,
        gc=False,
    )

_FOR_ROLL_UP = (_many(MutableSample, wire.MAX_LIST_LENGTH), msgspec.Raw, _TREES, msgspec.Raw)
_OLDER_STORED, _STORED = _decoder(*_FOR_ROLL_UP), _decoder(*_FOR_ROLL_UP, msgspec.Raw)
_FOR_EXPORT = _decoder(_SAMPLES, _RUNS, msgspec.Raw, _STATUS, msgspec.Raw)
_FOUR_FIELDS = b"\x94"  # how msgpack begins the sweep of an agent that knows no summaries


def inflate(body: bytes) -> bytes:
    """ISA-L is more than twice as fast as zlib."""
    return wire.inflate(body, isal_zlib)


def checked_batch(message: bytes) -> Batch:
    with suppress(ValueError, msgspec.DecodeError):
        version, *fields = _ENVELOPE.decode(message)
        if version == wire.WIRE_VERSION and len(message) <= wire.MAX_MESSAGE_BYTES:
            return wire.sound_batch(Batch._make(fields))
    return wire.decode_batch(message)


def checked_sweep(inflated: bytes) -> Sweep:
    with suppress(ValueError, msgspec.DecodeError):
        decoder = _OLDER_SWEEP if inflated.startswith(_FOUR_FIELDS) else _SWEEP
        return wire.sound_sweep(Sweep(*decoder.decode(inflated)))
    return wire.sweep_from(inflated)


def samples_and_trees(inflated: bytes) -> tuple[Sequence[MutableSample], Sequence[Tree]]:
    """Of a stored sweep. The rest of it was checked before it was stored, and is left unread."""
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        samples, _, trees, *_ = (_OLDER_STORED if inflated.startswith(_FOUR_FIELDS) else _STORED).decode(inflated)
        return samples, trees
    sweep = wire.sweep_from(inflated)
    return [MutableSample(*sample) for sample in sweep.samples], sweep.trees


def sweep_for_export(inflated: bytes) -> Sweep:
    """Of a stored sweep. Its trees and summaries may be left out, unread."""
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        samples, runs, _, status, _ = _FOR_EXPORT.decode(inflated)
        return Sweep(samples, runs, (), status)
    return checked_sweep(inflated)


def checked_processes(packed: bytes) -> list[Process]:
    with suppress(ValueError, msgspec.DecodeError):
        return list(_PROCESSES.decode(packed))
    return wire.unpack_processes(packed)


def sweep_for_the_pool(inflated: bytes) -> tuple[Sweep, int]:
    """With the number of its samples. Where summaries stand for them, samples and trees are left out, unread."""
    if not inflated.startswith(_FOUR_FIELDS):
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            samples, runs, _, status, summaries = _SUMMED_UP.decode(inflated)
            return wire.sound_sweep(Sweep((), runs, (), status, summaries)), len(samples)
    sweep = checked_sweep(inflated)
    return sweep, len(sweep.samples)

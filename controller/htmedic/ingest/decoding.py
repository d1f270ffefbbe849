"""Decodes and checks a batch and its sweep in C, as samples are most of what the controller reads.

It accepts nothing that `wire` refuses. That decides whatever is not accepted here, such as a newer agent's longer
records, and names the fault.
"""

import types
from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from htmedic_protocol import wire
from htmedic_protocol.messages import Batch, NodeStatus, RunInfo, Sweep, Tree
from htmedic_protocol.metrics import Sample

_NUMBER = Meta(ge=0, lt=wire.MAX_INTEGER)
_BOUNDS = {int: _NUMBER, float: _NUMBER, str: Meta(max_length=wire.MAX_TEXT_LENGTH)}


def _bounded(hint: Any) -> Any:
    if isinstance(hint, types.UnionType):
        return _bounded(get_args(hint)[0]) | None
    if get_origin(hint) is tuple:
        return _many(_bounded(get_args(hint)[0]), wire.MAX_TEXTS)
    return Annotated[hint, _BOUNDS[hint]] if hint in _BOUNDS else hint


def _many(item: Any, most: int) -> Any:
    return Annotated[tuple[item, ...], Meta(max_length=most)]


def _checked(record: type) -> Any:
    hints = {name: _bounded(hint) for name, hint in get_type_hints(record).items()}
    return type(record.__name__, (record,), {"__slots__": (), "__annotations__": hints})


_LISTS = [_many(_checked(record), wire.MAX_LIST_LENGTH) for record in (Sample, RunInfo, Tree)]
_ENVELOPE = msgspec.msgpack.Decoder(types.GenericAlias(tuple, (int, *map(_bounded, get_type_hints(Batch).values()))))
_SWEEP = msgspec.msgpack.Decoder(types.GenericAlias(tuple, (*_LISTS, _checked(NodeStatus) | None)))


def checked_batch(message: bytes) -> Batch:
    with suppress(ValueError, msgspec.DecodeError):
        version, *fields = _ENVELOPE.decode(message)
        if version == wire.WIRE_VERSION and len(message) <= wire.MAX_MESSAGE_BYTES:
            return wire.sound_batch(Batch._make(fields))
    return wire.decode_batch(message)


def checked_sweep(inflated: bytes) -> Sweep:
    with suppress(ValueError, msgspec.DecodeError):
        return Sweep(*_SWEEP.decode(inflated))
    return wire.sweep_from(inflated)

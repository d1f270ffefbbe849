"""Progress on disk: plain values in msgpack, compressed with a checksum and replaced atomically."""

import itertools
import zlib
from pathlib import Path
from typing import Any

import msgpack

from htmedic.reports.log_file import start_of
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.eventlog.parser import EventParser
from htmedic_protocol.files import write_atomically

_MARK = b"htmedic checkpoint\n"


class Unusable(Exception):
    """Completes "the checkpoint ..."."""


def save_checkpoint(path: Path, layout: str, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, _MARK + zlib.compress(pack([layout, content]), 1))


def load_checkpoint(path: Path, layout: str) -> Any:
    """None if there is none yet. `layout` names the shape of the content, and changes with it."""
    if path.exists() and not path.is_file():
        raise HtmedicError(f"{path} is not a regular file, so it cannot hold a checkpoint; name a new file")
    try:
        with open(path, "rb") as file:
            if not _MARK.startswith(file.read(len(_MARK))):
                raise Unusable(f"is damaged, or is some other file, and is kept as {_set_aside(path)}")
            saved_layout, content = unpack(zlib.decompress(file.read()))
    except FileNotFoundError:
        return None
    except (zlib.error, ValueError, TypeError):
        raise Unusable("is damaged") from None
    if saved_layout != layout:
        raise Unusable("is from another command or release")
    return content


def _set_aside(path: Path) -> Path:
    """A mistyped name must not cost anyone a file."""
    if EventParser().parse(start_of(path)):
        raise HtmedicError(f"{path} is an event log, and a checkpoint would replace it; name a new file")
    names = (path.with_name(f"{path.name}.damaged{number or ''}") for number in itertools.count())
    return path.rename(next(name for name in names if not name.exists()))


def pack(content: object) -> bytes:
    return msgpack.packb(content, unicode_errors="surrogateescape")


def unpack(data: bytes) -> Any:
    """Every sequence comes back as a tuple."""
    return msgpack.unpackb(data, use_list=False, unicode_errors="surrogateescape")

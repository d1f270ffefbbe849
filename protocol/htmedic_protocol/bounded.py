"""Reading an input of unknown size, which may be a pipe or a device that never ends."""

from io import BufferedIOBase
from typing import IO

from htmedic_protocol.errors import HtmedicError

_PIECE_BYTES = 1 << 20


def read_at_most(file: BufferedIOBase | IO[bytes], most_mib: int, name: object, advice: str) -> bytes:
    pieces, room = [], most_mib << 20
    while piece := file.read(_PIECE_BYTES):
        if (room := room - len(piece)) < 0:
            raise HtmedicError(f"{name} holds over {most_mib:,} MiB; {advice}")
        pieces.append(piece)
    return b"".join(pieces)

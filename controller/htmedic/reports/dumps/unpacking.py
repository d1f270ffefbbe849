"""A file's bytes without their compression, which is known by its first bytes, as a pipe has no name."""

import bz2
import gzip
import io
import lzma
import shlex
import zlib
from collections.abc import Callable
from typing import IO

from htmedic_protocol.bounded import read_at_most
from htmedic_protocol.errors import HtmedicError

MOST_MIB = 2048

_READ: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
}
_REFUSED = (  # a mark, its offset, what it means, and the command that prints the content
    (b"PK\x03\x04", 0, "a zip archive", "unzip -p"),
    (b"ustar\0", 257, "a tar archive", "tar -xOf"),
    (b"ustar  \0", 257, "a tar archive", "tar -xOf"),
    (b"7z\xbc\xaf", 0, "a 7z archive", "7z x -so"),
    (b"\x28\xb5\x2f\xfd", 0, "compressed with zstd", "zstd -dc"),
    (b"\x04\x22\x4d\x18", 0, "compressed with lz4", "lz4 -dc"),
)


def read_dump(file: io.BufferedIOBase | IO[bytes], name: str) -> bytes:
    return read_at_most(file, MOST_MIB, name, "save only the held jobs, with condor_q -held")


def unpacked(content: bytes, name: str) -> bytes:
    opener = next((each for mark, each in _READ.items() if content.startswith(mark)), None)
    try:
        content = read_dump(opener(io.BytesIO(content)), name) if opener else content
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise HtmedicError(f"{name} is compressed, and is cut short or damaged ({error}); copy it again") from None
    for mark, offset, kind, command in _REFUSED:
        if content.startswith(mark, offset):
            file = "FILE" if name == "-" else shlex.quote(name)
            raise HtmedicError(f"{name} is {kind}; run {command} {file} | htmedic holds --ads -")
    return content

"""A file's bytes without their compression or archive, which is known by its first bytes and not by its name."""

import bz2
import gzip
import io
import lzma
import shlex
import tarfile
import zipfile
import zlib
from collections.abc import Callable

from htmedic.reports.dumps.dump import Dump
from htmedic_protocol.errors import HtmedicError

_STREAMS: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
    b"\x5d\0\0": lzma.LZMAFile,
}
_OTHER_TOOLS = {
    b"\x28\xb5\x2f\xfd": "zstd -dc",
    b"\x04\x22\x4d\x18": "lz4 -dc",
    b"\x1f\x9d": "gzip -dc",
    b"7z\xbc\xaf": "7z x -so",
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, RuntimeError)
_CHUNK_BYTES = 1 << 20


def unpacked(content: bytes, dump: Dump) -> bytes:
    for mark, tool in _OTHER_TOOLS.items():
        if content.startswith(mark):
            raise HtmedicError(
                f"{dump.name} is compressed in a way that htmedic cannot undo; "
                f"run {tool} {shlex.quote(dump.name)} | htmedic holds --ads -"
            )
    try:
        return _files_in(_decompressed(content, dump))
    except _DAMAGE as error:
        raise HtmedicError(f"{dump.name} is compressed and cannot be unpacked ({error}); copy it again") from None


def _decompressed(content: bytes, dump: Dump) -> bytes:
    opener = next((opener for mark, opener in _STREAMS.items() if content.startswith(mark)), None)
    if opener is None:
        return content
    chunks = []
    with opener(io.BytesIO(content)) as stream:
        try:
            while chunk := stream.read1(_CHUNK_BYTES):
                chunks.append(chunk)
        except EOFError:
            dump.cut_short = True
    return b"".join(chunks)


def _files_in(content: bytes) -> bytes:
    """Those of an archive, one after another, but for what macOS adds to it."""
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            files = [(each.filename, zipped.read(each)) for each in zipped.infolist() if not each.is_dir()]
    elif content[257:263] in (b"ustar\0", b"ustar "):
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            files = [(each.name, file.read()) for each in tar if each.isfile() and (file := tar.extractfile(each))]
    else:
        return content
    return b"\n".join(data for name, data in files if not name.rpartition("/")[2].startswith("."))

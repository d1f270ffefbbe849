"""Notice of directories being made and removed."""

import ctypes
import os
import struct
from collections.abc import Iterator

CREATED, DELETED, OVERFLOW, WATCH_GONE = 0x100, 0x200, 0x4000, 0x8000
_ONLY_DIRECTORY = 0x01000000
_EVENT = struct.Struct("iIII")


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self.descriptor: int = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._folders: dict[int, str] = {}

    def watch(self, folder: str) -> None:
        mask = CREATED | DELETED | _ONLY_DIRECTORY
        self._folders[self._checked(self._libc.inotify_add_watch(self.descriptor, os.fsencode(folder), mask))] = folder

    def read(self) -> Iterator[tuple[int, str]]:
        """The mask and the path of each waiting event."""
        try:
            data = os.read(self.descriptor, 65536)
        except BlockingIOError:
            return
        offset = 0
        while offset < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            if mask & WATCH_GONE:
                self._folders.pop(watch, None)
            else:
                name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                yield mask, os.path.join(self._folders.get(watch, ""), name)

    def close(self) -> None:
        os.close(self.descriptor)

    @staticmethod
    def _checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

"""Moves a schedd's EVENT_LOG into the spool, unparsed."""

import os
import time
from pathlib import Path

from htmedic_agent.procfs import now_ms
from htmedic_agent.spool import Spool
from htmedic_protocol.errors import describe_os_error
from htmedic_protocol.eventlog.follow import Follower
from htmedic_protocol.messages import LogChunk, MessageKind
from htmedic_protocol.text import printable, shorten
from htmedic_protocol.wire import encode_chunk

_FIRST_BACKLOG_BYTES = 8 << 20  # of a log that this agent has never read
_CHUNKS_A_TURN = 4
_RETRY_S = 1.0


def local_zone_name() -> str | None:
    name = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    name = name.rpartition("zoneinfo/")[2]
    return None if name.startswith("/") else shorten(printable(name), 256)


class LogShipper:
    def __init__(self, schedd: str, path: Path, spool: Spool) -> None:
        self.schedd = schedd
        self.path = path
        self.problem: str | None = None
        self._spool = spool
        self._name = f"{schedd} {path}"
        self._refused_at: float | None = None  # by the spool
        self._zone = local_zone_name()
        self._follower = Follower(path, spool.position(self._name), _FIRST_BACKLOG_BYTES)

    def ship(self) -> bool:
        """True if anything was spooled."""
        if self._refused_at is not None and time.monotonic() < self._refused_at + _RETRY_S:
            return False
        self._refused_at = None
        for shipped in range(_CHUNKS_A_TURN):
            before = self._follower.position
            try:
                piece, self.problem = self._follower.read(), None
            except OSError as error:
                piece, self.problem = None, f"cannot read the event log of {self.schedd}: {describe_os_error(error)}"
            if piece is None or self._follower.position is None:
                return shipped > 0
            chunk = LogChunk(
                self.schedd, piece.file_id, piece.offset, now_ms(), self._zone, time.localtime().tm_gmtoff,
                piece.after_gap, piece.data,
            )  # fmt: skip
            if not self._spool.add(MessageKind.EVENTS, encode_chunk(chunk), (self._name, self._follower.position)):
                self._refused_at = time.monotonic()
                self._follower.close()
                self._follower = Follower(self.path, before, _FIRST_BACKLOG_BYTES)
                return shipped > 0
        return True

    @property
    def following(self) -> bool:
        return self.problem is None and self._refused_at is None and self._follower.position is not None

    def close(self) -> None:
        self._follower.close()

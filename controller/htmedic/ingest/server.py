"""The ROUTER socket: authenticates each message, drops what is bad or repeated, and acknowledges after the commit."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import structlog
import zmq

from htmedic.ingest.enrolment import Enrolled, Enrolment
from htmedic_protocol.keys import KeyPair
from htmedic_protocol.messages import Ack, Batch, Kind, LogChunk, Sweep
from htmedic_protocol.sockets import Context, controller_socket
from htmedic_protocol.wire import BadMessage, decode_batch, decode_chunk, decode_sweep, encode_ack

_ZAP_ADDRESS = "inproc://zeromq.zap.01"
_COMPLAIN_EVERY_S = 60.0
_MOST_SPOOLS_A_NODE = 256  # in one run of the controller; a rebuilt node has a new one

log = structlog.get_logger()


class Delivery(NamedTuple):
    node: str
    batch: Batch
    content: Sweep | LogChunk | None  # None if it was refused, which must not hold up the batches behind it
    missing: int  # batches before this one that the node's spool dropped


class Server:
    """Call `receive`, make `marks` and the deliveries durable, then call `acknowledge`."""

    def __init__(self, keys: KeyPair, enrolment: Enrolment, address: str, marks: dict[tuple[str, bytes], int]) -> None:
        self.counts: Counter[str] = Counter()
        self.marks: dict[tuple[str, bytes], int] = {}  # changed since the last acknowledgement
        self._all_marks = marks
        self._new_spools: Counter[str] = Counter()
        self._enrolment = enrolment
        self._owed: dict[bytes, tuple[str, bytes]] = {}
        self._complained: dict[str, float] = {}
        self._context: Context = zmq.Context()
        self._zap = self._context.socket(zmq.REP)
        self._zap.linger = 0
        self._zap.bind(_ZAP_ADDRESS)
        try:
            self._socket = controller_socket(self._context, keys, address)
        except BaseException:
            self._context.destroy()
            raise
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self.descriptors = (int(self._socket.getsockopt(zmq.FD)), int(self._zap.getsockopt(zmq.FD)))

    def has_input(self) -> bool:
        """The descriptors signal only changes, so ask this before waiting on them."""
        return bool(self._socket.poll(0) or self._zap.poll(0))

    def receive(self, deliver: Callable[[Delivery], None], budget_s: float) -> None:
        self._enrolment.refresh()
        self._authenticate()
        stop = time.monotonic() + budget_s
        while time.monotonic() < stop:
            try:
                frames = self._socket.recv_multipart(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return
            # Checked on every message, because a revoked key keeps its connection.
            node = self._enrolment.by_key.get(str(frames[-1].get("User-Id")))
            try:
                if node is None:
                    raise BadMessage("unauthenticated", "its key has been revoked")
                if len(frames) != 2:
                    raise BadMessage("malformed", "more than one frame")
                if delivery := self._take(node, frames[0].bytes, decode_batch(frames[1].bytes)):
                    deliver(delivery)
            except BadMessage as error:
                self._drop(error, node.name if node else None)

    def acknowledge(self) -> None:
        for peer, key in self._owed.items():
            with suppress(zmq.Again):
                self._socket.send_multipart([peer, encode_ack(Ack(key[1], self._all_marks.get(key, 0)))], zmq.NOBLOCK)
        self._owed, self.marks = {}, {}

    @property
    def owes_acknowledgements(self) -> bool:
        return bool(self._owed)

    def close(self) -> None:
        self._socket.close()
        self._zap.close()
        self._context.term()

    def _authenticate(self) -> None:
        while self._zap.poll(0):
            _, request_id, _, address, _, mechanism, *credentials = self._zap.recv_multipart()
            key = credentials[0].hex() if mechanism == b"CURVE" and credentials else ""
            known = key in self._enrolment.by_key
            if not known:
                self._drop(BadMessage("unauthenticated", f"the key {key} is not enrolled"), address.decode())
            self._zap.send_multipart([b"1.0", request_id, b"200" if known else b"400", b"", key.encode(), b""])

    def _take(self, node: Enrolled, peer: bytes, batch: Batch) -> Delivery | None:
        key = (node.name, batch.spool_id)
        if key not in self._all_marks and self._new_spools[node.name] >= _MOST_SPOOLS_A_NODE:
            raise BadMessage("forbidden", "too many new spools")
        self._owed[peer] = key
        mark = self._all_marks.get(key, 0)
        if batch.number <= mark or batch.previous > mark:
            # The second is a batch that overtook one lost with a connection. The agent sends both again.
            self.counts["replayed" if batch.number <= mark else "out_of_order"] += 1
            return None
        if not mark:
            self._new_spools[node.name] += 1
        self._all_marks[key] = self.marks[key] = batch.number
        content: Sweep | LogChunk | None = None
        try:
            content = _content(node, batch)
            self.counts["accepted"] += 1
        except BadMessage as error:
            self._drop(error, node.name)
        return Delivery(node.name, batch, content, batch.number - mark - 1)

    def _drop(self, error: BadMessage, sender: str | None) -> None:
        self.counts[error.problem] += 1
        if time.monotonic() >= self._complained.get(error.problem, 0):
            self._complained[error.problem] = time.monotonic() + _COMPLAIN_EVERY_S
            log.warning("dropped a message", problem=error.problem, sender=sender, detail=str(error)[:200])


def _content(node: Enrolled, batch: Batch) -> Sweep | LogChunk:
    if batch.kind == Kind.SAMPLES:
        return decode_sweep(batch.body)
    if batch.kind != Kind.EVENTS:
        raise BadMessage("unknown_kind", f"kind {batch.kind}; upgrade the controller")
    chunk = decode_chunk(batch.body)
    if not node.speaks_for(chunk.schedd):
        advice = f"if it is that schedd's access point, enrol it with --schedd {chunk.schedd}"
        raise BadMessage("forbidden", f"events of a schedd on another host; {advice}")
    return chunk

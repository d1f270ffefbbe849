"""The ROUTER socket: authenticates each message, drops what is bad or repeated, and acknowledges after the commit."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import structlog
import zmq

from htmedic.ingest.enrolment import Enrolled, Enrolment
from htmedic.ingest.pacing import Pacing
from htmedic_protocol.keys import KeyPair
from htmedic_protocol.messages import Ack, Batch, Kind, LogChunk, Sweep
from htmedic_protocol.sockets import Context, controller_socket
from htmedic_protocol.wire import MAX_BODY_BYTES, BadMessage, chunk_from, decode_batch, encode_ack, inflate, sweep_from

_ZAP_ADDRESS = "inproc://zeromq.zap.01"
_COMPLAIN_EVERY_S = 60.0
MOST_NEW_SPOOLS_A_DAY = 256  # for each node; a rebuilt node has a new one
_DAY_S = 86400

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
        self.last_dropped: dict[str, tuple[float, str]] = {}  # by problem: when, and what
        self._all_marks = marks
        self._new_spools: Counter[str] = Counter()
        self._enrolment = enrolment
        self._new_spools_since = time.monotonic()
        self._pacing = Pacing()
        self._owed: set[tuple[bytes, tuple[str, bytes]]] = set()  # by connection and spool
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
        if time.monotonic() - self._new_spools_since > _DAY_S:
            self._new_spools, self._new_spools_since = Counter(), time.monotonic()
        stop = time.monotonic() + budget_s
        while (now := time.monotonic()) < stop:
            try:
                frames = self._socket.recv_multipart(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return
            # Checked on every message, because a revoked key keeps its connection.
            node = self._enrolment.by_key.get(str(frames[-1].get("User-Id")))
            try:
                if node is None:
                    raise BadMessage("unauthenticated", "its key has been revoked")
                self._admit(node, now, messages=len(frames) - 1)
                if len(frames) != 2:
                    raise BadMessage("malformed", "more than one frame")
                if delivery := self._take(node, frames[0].bytes, frames[1].bytes, now):
                    _deliver(deliver, delivery)
                    self._pacing.charge_work(node.name, now, time.monotonic() - now)
            except BadMessage as error:
                self._drop(error, node.name if node else None)

    def acknowledge(self) -> None:
        now, owed = time.monotonic(), self._owed
        self._owed, self.marks = set(), {}
        for peer, key in owed:
            if self._pacing.must_wait(key[0], now):
                self._owed.add((peer, key))
            else:
                with suppress(zmq.Again):
                    ack = encode_ack(Ack(key[1], self._all_marks.get(key, 0)))
                    self._socket.send_multipart([peer, ack], zmq.NOBLOCK)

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
            status = b"200"
            try:
                if key not in self._enrolment.by_key:
                    raise BadMessage("unauthenticated", f"the key {key} is not enrolled")
                self._admit(self._enrolment.by_key[key], time.monotonic(), handshakes=1)
            except BadMessage as error:
                self._drop(error, address.decode(errors="replace"))
                status = b"400"
            self._zap.send_multipart([b"1.0", request_id, status, b"", key.encode(), b""])

    def _admit(self, node: Enrolled, now: float, messages: int = 0, handshakes: int = 0) -> None:
        if self._pacing.is_flooding(node.name, now):
            raise BadMessage("too_fast", f"{node.name} sends more than a node may")
        self._pacing.charge(node.name, now, messages, handshakes=handshakes)

    def _take(self, node: Enrolled, peer: bytes, message: bytes, now: float) -> Delivery | None:
        cost_bytes, records = len(message), 0
        try:
            batch = decode_batch(message)
            if (missing := self._mark(node, peer, batch)) is None:
                return None
            content: Sweep | LogChunk | None = None
            try:
                cost_bytes = MAX_BODY_BYTES  # the most that a body which fails to inflate can have cost
                inflated = inflate(batch.body)
                cost_bytes = max(len(inflated), len(message))
                content = _content(node, batch.kind, inflated)
                records = sum(map(len, content[:3])) if isinstance(content, Sweep) else 0
                self.counts["accepted"] += 1
            except BadMessage as error:
                self._drop(error, node.name)
            return Delivery(node.name, batch, content, missing)
        finally:
            self._pacing.charge(node.name, now, size_bytes=cost_bytes, records=records)

    def _mark(self, node: Enrolled, peer: bytes, batch: Batch) -> int | None:
        """None unless the batch is the next one. Otherwise, how many its spool dropped before it."""
        key = (node.name, batch.spool_id)
        if key not in self._all_marks and self._new_spools[node.name] >= MOST_NEW_SPOOLS_A_DAY:
            raise BadMessage("forbidden", "too many new spools")
        self._owed.add((peer, key))
        mark = self._all_marks.get(key, 0)
        if batch.number <= mark or batch.previous > mark:
            # The second is a batch that overtook one lost with a connection. The agent sends both again.
            self.counts["replayed" if batch.number <= mark else "out_of_order"] += 1
            return None
        if not mark:
            self._new_spools[node.name] += 1
        self._all_marks[key] = self.marks[key] = batch.number
        return batch.number - mark - 1

    def _drop(self, error: BadMessage, sender: str | None) -> None:
        self.counts[error.problem] += 1
        self.last_dropped[error.problem] = (time.time(), f"{sender or 'a node'}: {error}")
        if time.monotonic() >= self._complained.get(error.problem, 0):
            self._complained[error.problem] = time.monotonic() + _COMPLAIN_EVERY_S
            log.warning("dropped a message", problem=error.problem, sender=sender, detail=str(error)[:200])


def _deliver(deliver: Callable[[Delivery], None], delivery: Delivery) -> None:
    """A batch that ended the controller would be sent again, and end it after every restart."""
    try:
        deliver(delivery)
    except (ValueError, ArithmeticError, LookupError, TypeError) as error:
        raise BadMessage("unusable", repr(error)) from None


def _content(node: Enrolled, kind: int, inflated: bytes) -> Sweep | LogChunk:
    if kind == Kind.SAMPLES:
        return sweep_from(inflated)
    if kind != Kind.EVENTS:
        raise BadMessage("unknown_kind", f"kind {kind}; upgrade the controller")
    chunk = chunk_from(inflated)
    if not node.speaks_for(chunk.schedd):
        advice = f"if it is that schedd's access point, enrol it with --schedd {chunk.schedd}"
        raise BadMessage("forbidden", f"events of a schedd on another host; {advice}")
    return chunk

"""The ROUTER socket: authenticates each message, drops what is bad or repeated, and acknowledges after the commit."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import structlog
import zmq

from htmedic.decoding import checked_batch, inflate, sweep_for_the_pool
from htmedic.ingest.enrolment import Enrolled, Enrolment
from htmedic.ingest.inbox import Inbox, Letter
from htmedic.ingest.pacing import Pacing
from htmedic_protocol.keys import KeyPair
from htmedic_protocol.messages import KEEP_WAITING, Ack, Batch, LogChunk, MessageKind, Sweep
from htmedic_protocol.sockets import Context, Socket, controller_socket
from htmedic_protocol.wire import MAX_BODY_BYTES, BadMessage, chunk_from, encode_ack

_ZAP_ADDRESS = "inproc://zeromq.zap.01"
_ENDINGS_ADDRESS = "inproc://endings"
_COMPLAIN_EVERY_S = 60.0
MOST_NEW_SPOOLS_A_DAY = 256  # for each node; a rebuilt node has a new one
_DAY_S = 86400
_MORE_WITHOUT_WAITING, _READABLE = int(zmq.SNDMORE | zmq.NOBLOCK), int(zmq.POLLIN)  # arithmetic on these enums is slow

log = structlog.get_logger()


class Delivery(NamedTuple):
    node: str
    batch: Batch
    content: Sweep | LogChunk | None  # None if it was refused, which must not hold up the batches behind it
    missing: int  # batches before this one that the node's spool dropped
    arrived: float
    samples: int = 0


class Server:
    """Call `receive`, make `marks` and the deliveries durable, then call `acknowledge`."""

    def __init__(
        self,
        keys: KeyPair,
        enrolment: Enrolment,
        address: str,
        marks: dict[tuple[str, bytes], int],
        folder: Path | None = None,
    ) -> None:
        """`folder` takes the batches that wait beyond what memory holds."""
        self.ended_connections = 0
        self.counts: Counter[str] = Counter()
        self.marks: dict[tuple[str, bytes], int] = {}  # changed since the last acknowledgement
        self.last_dropped: dict[str, tuple[float, str]] = {}  # by problem: when, and what
        self._all_marks = marks
        self._new_spools: Counter[str] = Counter()
        self._enrolment = enrolment
        self._new_spools_since = time.monotonic()
        self._pacing, self._inbox = Pacing(), Inbox(folder)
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
        self._socket.monitor(_ENDINGS_ADDRESS, zmq.EVENT_DISCONNECTED)
        self._endings = self._context.socket(zmq.PAIR)
        self._endings.rcvhwm = 0  # ZeroMQ's own thread would wait for room
        self._endings.connect(_ENDINGS_ADDRESS)
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self.descriptors = (int(self._socket.getsockopt(zmq.FD)), int(self._zap.getsockopt(zmq.FD)))

    def has_input(self) -> bool:
        """The descriptors signal only changes, so ask this before waiting on them."""
        return bool(self._inbox) or _is_readable(self._socket) or _is_readable(self._zap)

    @property
    def nodes_waiting(self) -> int:
        return len(self._inbox)

    def receive(self, deliver: Callable[[Delivery], None], budget_s: float) -> bool:
        """Whether anything had come."""
        self._enrolment.refresh()
        self._authenticate()
        while _is_readable(self._endings):  # ZeroMQ does not say why, and an oversize frame shows only here
            self._endings.recv_multipart()
            self.ended_connections += 1
        if (began := time.monotonic()) - self._new_spools_since > _DAY_S:
            self._new_spools, self._new_spools_since = Counter(), began
        self._collect(until=began + budget_s / 2)
        any_came = bool(self._inbox)
        while self._inbox:
            for letter in self._inbox.take():
                self._take(letter, deliver)
            if time.monotonic() >= began + budget_s:
                break
        # An agent that hears nothing connects afresh, and a fleet's handshakes would keep a busy controller behind.
        for letter in self._inbox.overdue(time.monotonic()):
            self._send(letter.peer, Ack(letter.batch.spool_id, KEEP_WAITING))
        return any_came

    def acknowledge(self) -> None:
        now, owed = time.monotonic(), self._owed
        self._owed, self.marks = set(), {}
        for peer, key in owed:
            if self._pacing.must_wait(key[0], now):
                self._owed.add((peer, key))
            elif mark := self._all_marks.get(key):  # 0 would tell it to wait, where it must send again
                self._send(peer, Ack(key[1], mark))

    @property
    def owes_acknowledgements(self) -> bool:
        return bool(self._owed)

    def close(self) -> None:
        self._inbox.close()
        self._socket.monitor(None, 0)
        self._endings.close()
        self._socket.close()
        self._zap.close()
        self._context.term()

    def _send(self, peer: bytes, ack: Ack) -> None:
        with suppress(zmq.Again):
            self._socket.send(peer, _MORE_WITHOUT_WAITING)
            self._socket.send(encode_ack(ack), zmq.NOBLOCK)

    def _authenticate(self) -> None:
        while _is_readable(self._zap):
            _, request_id, _, address, _, mechanism, *credentials = self._zap.recv_multipart()
            key = credentials[0].hex() if mechanism == b"CURVE" and credentials else ""
            status = b"200"
            try:
                if key not in self._enrolment.by_key:
                    raise BadMessage("unauthenticated", f"the key {key} is not enrolled")
                self._pacing.charge(self._sender(key, time.monotonic()).name, time.monotonic(), handshakes=1)
            except BadMessage as error:
                self._drop(error, address.decode(errors="replace").removeprefix("::ffff:"))  # as IPv4 is written
                status = b"400"
            self._zap.send_multipart([b"1.0", request_id, status, b"", key.encode(), b""])

    def _sender(self, key: str, now: float) -> Enrolled:
        """Asked for every message, because a revoked key keeps its connection."""
        if (node := self._enrolment.by_key.get(key)) is None:
            raise BadMessage("unauthenticated", "its key has been revoked")
        if self._pacing.is_flooding(node.name, now):
            raise BadMessage("too_fast", f"{node.name} sends more than a node may")
        return node

    def _collect(self, until: float) -> None:
        while (now := time.monotonic()) < until and not self._inbox.is_full:
            try:
                peer = self._socket.recv(zmq.NOBLOCK)
            except zmq.Again:
                return
            frame, frames = self._socket.recv(copy=False), 1
            while frame.more:
                frame, frames = self._socket.recv(copy=False), frames + 1
            key = str(frame.get("User-Id"))
            try:
                node, message = self._sender(key, now), frame.bytes
                self._pacing.charge(node.name, now, frames, size_bytes=len(message))
                if frames > 1:
                    raise BadMessage("malformed", "more than one frame")
                self._inbox.put(Letter(node.name, key, peer, time.time(), checked_batch(message)), now)
            except BadMessage as error:
                known = self._enrolment.by_key.get(key)
                self._drop(error, known.name if known else None)

    def _take(self, letter: Letter, deliver: Callable[[Delivery], None]) -> None:
        now = time.monotonic()
        try:
            if delivery := self._open(self._sender(letter.key, now), letter, now):
                _deliver(deliver, delivery)
                self._pacing.charge_work(letter.node, now, time.monotonic() - now)
        except BadMessage as error:
            self._drop(error, letter.node)

    def _open(self, node: Enrolled, letter: Letter, now: float) -> Delivery | None:
        batch = letter.batch
        if (missing := self._mark(node, letter.peer, batch)) is None:
            return None
        content: Sweep | LogChunk | None = None
        samples = records = 0
        inflated_bytes = MAX_BODY_BYTES  # the most that a body which fails to inflate can have cost
        try:
            inflated = inflate(batch.body)
            inflated_bytes = len(inflated)
            if batch.kind == MessageKind.SAMPLES:
                content, samples = sweep_for_the_pool(inflated)
                records = max(samples, len(content.summaries or ())) + len(content.runs) + len(content.trees)
            else:
                content = _chunk(node, batch.kind, inflated)
            self.counts["accepted"] += 1
        except BadMessage as error:
            self._drop(error, node.name)
        self._pacing.charge(node.name, now, size_bytes=max(0, inflated_bytes - len(batch.body)), records=records)
        return Delivery(node.name, batch, content, missing, letter.arrived, samples)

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


def _is_readable(socket: Socket) -> bool:
    return bool(int(socket.getsockopt(zmq.EVENTS)) & _READABLE)


def _deliver(deliver: Callable[[Delivery], None], delivery: Delivery) -> None:
    """A batch that ended the controller would be sent again, and end it after every restart."""
    try:
        deliver(delivery)
    except (ValueError, ArithmeticError, LookupError, TypeError) as error:
        raise BadMessage("unusable", repr(error)) from None


def _chunk(node: Enrolled, kind: int, inflated: bytes) -> LogChunk:
    if kind != MessageKind.EVENTS:
        raise BadMessage("unknown_kind", f"kind {kind}; upgrade the controller")
    chunk = chunk_from(inflated)
    if not node.speaks_for(chunk.schedd):
        advice = f"if it is that schedd's access point, enrol it with --schedd {chunk.schedd}"
        raise BadMessage("forbidden", f"events of a schedd on another host; {advice}")
    return chunk

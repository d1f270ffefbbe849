"""Batches that have arrived and wait to be taken in.

Nodes take turns, a few batches at a time, as a node's second costs less than its first. Those with events waiting get every
other turn: after an outage a round of a large fleet takes seconds, and an access point that waited for it would never catch up.
A message that is not read cannot be answered, and its agent would reconnect. So what does not fit in memory goes to disk.
"""

from collections import OrderedDict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from htmedic.ingest.overflow import Overflow, OverflowPlace
from htmedic_protocol.messages import Batch, MessageKind

MOST_WAITING_BYTES = 448 << 20  # in memory. Beyond this, messages wait in ZeroMQ's queues, and then with their senders
_OVERFLOW_AT_BYTES = 384 << 20  # a large fleet's windows fit: reading them back would slow a controller that is behind
_OVERDUE_S, _OVERDUE_AGAIN_S = 1.0, 15.0  # within an agent's least and most patience
_TURN_BYTES = 48 << 10
_OVERHEAD_BYTES = 512  # of a letter in memory


class Letter(NamedTuple):
    node: str
    key: str  # that it came with
    peer: bytes  # the connection
    arrived: float
    batch: Batch
    body_at: OverflowPlace | None = None  # while its body is on disk


class Inbox:
    def __init__(self, overflow_folder: Path | None = None) -> None:
        self._overflow = Overflow(overflow_folder)
        self._urgent: OrderedDict[str, deque[Letter]] = OrderedDict()
        self._ordinary: OrderedDict[str, deque[Letter]] = OrderedDict()
        self._urgent_is_next = False
        self._size_bytes = 0
        # When to look again, at which node, and when its letter arrived.
        self._new, self._old = deque[tuple[float, str, float]](), deque[tuple[float, str, float]]()

    def __len__(self) -> int:
        """In nodes."""
        return len(self._urgent) + len(self._ordinary)

    @property
    def is_full(self) -> bool:
        return self._size_bytes >= MOST_WAITING_BYTES

    def put(self, letter: Letter, now: float) -> None:
        self._new.append((now + _OVERDUE_S, letter.node, letter.arrived))
        if self._size_bytes >= _OVERFLOW_AT_BYTES and (place := self._overflow.put(letter.batch.body)):
            letter = letter._replace(batch=letter.batch._replace(body=b""), body_at=place)
        self._size_bytes += len(letter.batch.body) + _OVERHEAD_BYTES
        if letter.batch.kind == MessageKind.EVENTS and letter.node not in self._urgent:
            self._urgent[letter.node] = self._ordinary.pop(letter.node, deque())
        lane = self._urgent if letter.node in self._urgent else self._ordinary
        lane.setdefault(letter.node, deque()).append(letter)

    def overdue(self, now: float) -> Iterator[Letter]:
        """The last letter of each node that has waited for a second, and again every quarter of a minute."""
        for reminders in (self._new, self._old):
            while reminders and reminders[0][0] <= now:
                _, node, arrived = reminders.popleft()
                letters = self._urgent.get(node) or self._ordinary.get(node)
                if letters and letters[-1].arrived == arrived:
                    self._old.append((now + _OVERDUE_AGAIN_S, node, arrived))
                    yield letters[-1]

    def take(self) -> list[Letter]:
        """One node's turn, in the order in which they came."""
        self._urgent_is_next = not self._urgent_is_next
        lane = (self._urgent_is_next and self._urgent) or self._ordinary or self._urgent
        node, letters = lane.popitem(last=False)
        turn, size_bytes = list[Letter](), 0
        while letters and size_bytes < _TURN_BYTES:
            letter = letters.popleft()
            self._size_bytes -= len(letter.batch.body) + _OVERHEAD_BYTES
            if letter.body_at:
                if (body := self._overflow.take(letter.body_at)) is None:
                    continue  # it is not acknowledged, so its node sends it again
                letter = letter._replace(batch=letter.batch._replace(body=body), body_at=None)
            turn.append(letter)
            size_bytes += len(letter.batch.body) + _OVERHEAD_BYTES
        if letters:
            lane[node] = letters
        return turn

    def close(self) -> None:
        self._overflow.close()

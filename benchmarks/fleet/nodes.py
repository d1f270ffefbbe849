"""Simulated nodes, with a real CURVE connection each."""

import os
import random
import time
from collections import deque

import zmq

from benchmarks.fleet.sweeps import Run, news_body, sweep_body
from htmedic_protocol.keys import KeyPair
from htmedic_protocol.messages import KEEP_WAITING, Batch, MessageKind
from htmedic_protocol.sockets import Context, agent_socket, next_window
from htmedic_protocol.wire import decode_ack, encode_batch

_READABLE = int(zmq.POLLIN)


class Node:
    """Keeps each batch until it is acknowledged, and makes a new socket when answers stop, as the agent does."""

    def __init__(self, name: str, keys: KeyPair, context: Context, controller: tuple[str, str]) -> None:
        self.name = name
        self.runs: dict[str, Run] = {}
        self.schedds: tuple[str, ...] = ()
        self.waiting: deque[tuple[int, MessageKind, bytes, float]] = deque()
        self.acknowledged = 0.0
        self._connect = lambda: agent_socket(context, keys, *controller)
        self._spool_id = os.urandom(16)
        self._number = self._sweeps = self._in_flight = 0
        self._patience_s, self._waiting_since, self._deadline = 3.0, 0.0, 0.0
        self.socket: zmq.Socket[bytes] | None = None

    def sweep(self, now: float) -> None:
        body = sweep_body(list(self.runs.values()), self._sweeps, int(now * 1000), self.schedds)
        self.add(MessageKind.SAMPLES, body, now)
        self._sweeps += 1

    def begin(self, run: Run, now: float) -> None:
        self.runs[run.info.slot] = run
        self.add(MessageKind.SAMPLES, news_body(run, int(now * 1000)), now)

    def end(self, slot: str, killed: bool, now: float) -> None:
        run = self.runs.pop(slot)
        run.program, run.info = run.program.ended(now, killed), run.info._replace(ended_ms=int(now * 1000))
        self.add(MessageKind.SAMPLES, news_body(run, int(now * 1000)), now)

    def add(self, kind: MessageKind, body: bytes, now: float) -> None:
        self._number += 1
        self.waiting.append((self._number, kind, body, now))

    def has_backlog(self) -> bool:
        return 0 < self._in_flight < len(self.waiting)

    def is_overdue(self, now: float) -> bool:
        return self.socket is None or (self._in_flight > 0 and now > self._deadline)

    def reconnect(self) -> None:
        if self.socket is not None:
            self.socket.close()
            self._patience_s = min(2 * self._patience_s, 30)
        self.socket, self._in_flight, self._window = self._connect(), 0, 1

    def _extend_deadline(self, now: float) -> None:
        self._waiting_since, self._deadline = now, now + self._patience_s * random.uniform(1, 1.5)

    def exchange(self, delays_s: list[float]) -> None:
        """Takes the acknowledgements that have come, and sends what there is room for."""
        socket, waiting, now = self.socket, self.waiting, time.time()
        while socket is not None:
            if self._in_flight < min(self._window, len(waiting)):
                number, kind, body, _ = waiting[self._in_flight]
                previous = number - 1 if self._in_flight else 0
                socket.send(encode_batch(Batch(kind, self._spool_id, number, previous, int(now * 1000), body)))
                self._in_flight += 1
                if self._in_flight == 1:
                    self._extend_deadline(now)
            elif int(socket.get(zmq.EVENTS)) & _READABLE:
                number = decode_ack(socket.recv()).number
                if number == KEEP_WAITING:
                    self._deadline = now + 30 * random.uniform(1, 1.5)
                if waiting and waiting[0][0] <= number:
                    self.acknowledged, self._patience_s = now, min(3 + 4 * (now - self._waiting_since), 30)
                    self._window = next_window(self._window, now - self._waiting_since)
                    self._extend_deadline(now)
                while waiting and waiting[0][0] <= number:
                    delays_s.append(now - waiting.popleft()[3])
                    self._in_flight = max(0, self._in_flight - 1)
            else:
                return

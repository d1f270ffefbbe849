"""Sends the spool to the controller, in order, until each batch is acknowledged.

When acknowledgements stop, the socket is rebuilt and sending starts over from the oldest batch. That is the one cure for
a dead connection, a changed address and a key that was refused and has since been enrolled.
"""

import random
import time
from contextlib import suppress

import structlog
import zmq

from htmedic_agent.config import AgentConfig
from htmedic_agent.loop import Loop
from htmedic_agent.procfs import now_ms
from htmedic_agent.spool import Spool
from htmedic_protocol.keys import ensure_key_pair
from htmedic_protocol.messages import Batch
from htmedic_protocol.sockets import WINDOW, Context, Socket, agent_socket
from htmedic_protocol.wire import BadMessage, decode_ack, encode_batch

_FIRST_PATIENCE_S = 3.0
_LONGEST_PATIENCE_S = 30.0

log = structlog.get_logger()


class Uplink:
    def __init__(self, loop: Loop, spool: Spool, config: AgentConfig) -> None:
        self._loop = loop
        self._spool = spool
        self._config = config
        self._keys = ensure_key_pair(config.key_path)
        self._context: Context = zmq.Context()
        self._patience_s = _FIRST_PATIENCE_S
        self._deadline = 0.0
        self._answering: bool | None = None
        self._spool_id = spool.id
        self._sent = 0
        self._in_flight: list[int] = []
        self._socket = self._connect()
        loop.every(1.0, self._check_deadline)

    @property
    def idle(self) -> bool:
        return not self._in_flight

    def send(self) -> None:
        if self._spool_id != self._spool.id:
            self._rewind()
        room = WINDOW - len(self._in_flight)
        previous, batches = self._spool.after(self._sent, room) if room else (0, [])
        for number, kind, body in batches:
            message = encode_batch(Batch(kind, self._spool_id, number, previous, now_ms(), body))
            with suppress(zmq.Again):  # the connection was refused; the deadline will rebuild it
                self._socket.send(message, zmq.NOBLOCK)
            if not self._in_flight:
                self._extend_deadline()
            self._in_flight.append(number)
            previous = self._sent = number

    def close(self) -> None:
        self._socket.close()
        self._context.term()

    def _connect(self) -> Socket:
        socket = agent_socket(self._context, self._keys, self._config.controller_key, self._config.controller)
        self._loop.watch(socket, self._receive)
        self._rewind()
        return socket

    def _rewind(self) -> None:
        self._spool_id, self._sent, self._in_flight = self._spool.id, 0, []

    def _extend_deadline(self) -> None:
        self._deadline = time.monotonic() + self._patience_s * random.uniform(1.0, 1.5)

    def _receive(self) -> None:
        try:
            ack = decode_ack(self._socket.recv(zmq.NOBLOCK))
        except (zmq.Again, BadMessage):
            return
        if ack.spool_id != self._spool.id or not self._in_flight or ack.number < self._in_flight[0]:
            return
        if not self._answering:
            log.info("the controller is answering", controller=self._config.controller)
        self._answering, self._patience_s = True, _FIRST_PATIENCE_S
        self._spool.acknowledge(ack.number)
        self._in_flight = [number for number in self._in_flight if number > ack.number]
        self._extend_deadline()
        self.send()

    def _check_deadline(self) -> None:
        if not self._in_flight or time.monotonic() < self._deadline:
            return
        if self._answering is not False:
            log.warning(
                "no answer from the controller, so batches wait in the spool; check its address and key, and that this "
                "node's key is enrolled",
                controller=self._config.controller,
                node_key=self._keys.public,
            )
        self._answering, self._patience_s = False, min(2 * self._patience_s, _LONGEST_PATIENCE_S)
        self._loop.forget(self._socket)
        self._socket.close()
        self._socket = self._connect()
        self.send()

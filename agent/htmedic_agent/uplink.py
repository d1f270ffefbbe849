"""Sends each spool to the controller, in order, until each batch is acknowledged.

When acknowledgements stop, the socket is rebuilt and sending starts over from the oldest batch. That is the one cure for
a dead connection, a changed address and a key that was refused and has since been enrolled. Each new socket tries the other
version of IP, as a name may have an address of each kind, of which only one can be reached.
"""

import random
import time
from collections.abc import Sequence
from contextlib import suppress

import structlog
import zmq

from htmedic_agent.config import AgentConfig
from htmedic_agent.loop import Loop
from htmedic_agent.procfs import BOOTED_MS, now_ms
from htmedic_agent.spool import Spool
from htmedic_protocol.keys import ensure_key_pair
from htmedic_protocol.messages import KEEP_WAITING, Batch
from htmedic_protocol.sockets import Context, Socket, agent_socket, is_name, next_window
from htmedic_protocol.wire import BadMessage, decode_ack, encode_batch

_FIRST_PATIENCE_S = 3.0
_LONGEST_PATIENCE_S = 30.0

log = structlog.get_logger()


class _Progress:
    """How far one spool has been sent on the present socket."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.spool_id = spool.id
        self.ever_sent = spool.last_number  # on any socket, or perhaps by an earlier agent
        self.rewind()

    def rewind(self) -> None:
        if self.spool_id != self.spool.id:
            self.ever_sent = 0
        self.spool_id = self.spool.id
        self.sent = 0
        self.in_flight: list[int] = []


class Uplink:
    def __init__(self, loop: Loop, spools: Sequence[Spool], config: AgentConfig) -> None:
        self._loop = loop
        self._lanes = [_Progress(spool) for spool in spools]
        self._config = config
        self._keys = ensure_key_pair(config.key_path)
        self._context: Context = zmq.Context()
        self._patience_s = _FIRST_PATIENCE_S
        self._waiting_since = self._deadline = 0.0
        self._answering: bool | None = None
        self._ipv6 = True
        self._socket = self._connect()
        loop.every(1.0, self._check_deadline)

    @property
    def idle(self) -> bool:
        return not any(lane.in_flight for lane in self._lanes)

    @property
    def has_backlog(self) -> bool:
        """More waits than the window lets through."""
        return any(lane.sent < lane.spool.last_number and lane.in_flight for lane in self._lanes)

    def send(self) -> None:
        for lane in self._lanes:
            if lane.spool_id != lane.spool.id:
                lane.rewind()
            room = self._window - len(lane.in_flight)
            if room <= 0 or lane.sent == lane.spool.last_number:
                continue
            previous, batches = lane.spool.after(lane.sent, room)
            for number, kind, clock, body in batches:
                sent_ms = now_ms() - BOOTED_MS + clock  # the clock may have been set since an earlier agent wrote this
                message = encode_batch(Batch(kind, lane.spool_id, number, previous, sent_ms, body, clock))
                with suppress(zmq.Again):  # the connection was refused; the deadline will rebuild it
                    self._socket.send(message, zmq.NOBLOCK)
                if self.idle:
                    self._extend_deadline()
                lane.in_flight.append(number)
                previous = lane.sent = number
            lane.ever_sent = max(lane.ever_sent, lane.sent)

    def close(self) -> None:
        self._socket.close()
        self._context.term()

    def _connect(self) -> Socket:
        config = self._config
        socket = agent_socket(self._context, self._keys, config.controller_key, config.controller, self._ipv6)
        self._loop.watch(socket, self._receive)
        self._window = 1
        for lane in self._lanes:
            lane.rewind()
        return socket

    def _extend_deadline(self) -> None:
        self._waiting_since = time.monotonic()
        self._deadline = self._waiting_since + self._patience_s * random.uniform(1.0, 1.5)

    def _receive(self) -> None:
        try:
            ack = decode_ack(self._socket.recv(zmq.NOBLOCK))
        except (zmq.Again, BadMessage):
            return
        lane = next((lane for lane in self._lanes if ack.spool_id == lane.spool_id == lane.spool.id), None)
        if lane and ack.number == KEEP_WAITING:
            self._deadline = time.monotonic() + _LONGEST_PATIENCE_S * random.uniform(1.0, 1.5)
        if lane is None or not lane.in_flight or ack.number < lane.in_flight[0]:
            return
        if not self._answering:
            log.info("the controller is answering", controller=self._config.controller)
        # A controller that is slow is given longer: a fleet that all sent again would keep it slow for ever.
        waited_s = time.monotonic() - self._waiting_since
        self._answering, self._patience_s = True, min(_FIRST_PATIENCE_S + 4 * waited_s, _LONGEST_PATIENCE_S)
        self._window = next_window(self._window, waited_s)
        if ack.number > lane.ever_sent:
            lane.spool.take_new_identity()
        else:
            lane.spool.acknowledge(ack.number)
            lane.in_flight = [number for number in lane.in_flight if number > ack.number]
        self._extend_deadline()
        self.send()

    def _check_deadline(self) -> None:
        if self.idle or time.monotonic() < self._deadline:
            return
        ipv4_is_untried = self._answering is None and self._ipv6 and is_name(self._config.controller)
        if not ipv4_is_untried:
            self._note_silence()
        self._ipv6 = not self._ipv6
        self._loop.forget(self._socket)
        self._socket.close()
        self._socket = self._connect()
        self.send()

    def _note_silence(self) -> None:
        if self._answering is not False:
            log.warning(
                "no answer from the controller, so batches wait in the spool; check its address and key, and that this "
                "node's key is enrolled",
                controller=self._config.controller,
                node_key=self._keys.public,
            )
        self._answering, self._patience_s = False, min(2 * self._patience_s, _LONGEST_PATIENCE_S)

"""The agent's one thread: timers, and callbacks on readable descriptors and sockets."""

import heapq
import itertools
import math
import select
import time
from collections.abc import Callable

import zmq

from htmedic_protocol.sockets import Socket

Callback = Callable[[], object]


class Loop:
    def __init__(self) -> None:
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()
        self._epoll = select.epoll()  # holds the hundreds of pidfds, which zmq's poller would pass over one by one
        self._readers: dict[int, Callback] = {}
        self._sockets: dict[Socket, Callback] = {}
        self._poller = zmq.Poller()
        self._poller.register(self._epoll.fileno(), zmq.POLLIN)

    def after(self, delay_s: float, callback: Callback) -> None:
        heapq.heappush(self._timers, (time.monotonic() + delay_s, next(self._order), callback))

    def every(self, interval_s: float, callback: Callback, first_s: float = 0.0) -> None:
        """On a fixed schedule. Turns that were missed are skipped."""
        start = time.monotonic() + first_s

        def turn() -> None:
            callback()
            self.after(interval_s - (time.monotonic() - start) % interval_s, turn)

        self.after(first_s, turn)

    def watch(self, source: int | Socket, callback: Callback) -> None:
        if isinstance(source, int):
            self._readers[source] = callback
            self._epoll.register(source, select.EPOLLIN)
        else:
            self._sockets[source] = callback
            self._poller.register(source, zmq.POLLIN)

    def forget(self, source: int | Socket) -> None:
        if isinstance(source, int):
            del self._readers[source]
            self._epoll.unregister(source)
        else:
            del self._sockets[source]
            self._poller.unregister(source)

    def turn(self, longest_s: float = 1.0) -> None:
        wait_s = min(longest_s, self._timers[0][0] - time.monotonic()) if self._timers else longest_s
        for source, _ in self._poller.poll(max(0, math.ceil(wait_s * 1000))):
            if isinstance(source, int):
                ready = [(descriptor, self._readers[descriptor]) for descriptor, _ in self._epoll.poll(0)]
                for descriptor, reader in ready:
                    if (
                        self._readers.get(descriptor) is reader
                    ):  # an earlier one may have closed it, and reused its number
                        reader()
            elif source in self._sockets:
                self._sockets[source]()
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            heapq.heappop(self._timers)[2]()

    def close(self) -> None:
        self._epoll.close()

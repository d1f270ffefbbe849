"""Simulated nodes: made-up samples, in the real messages, over a real CURVE connection each."""

import os
import random
import time
from collections import deque
from collections.abc import Iterable

import msgspec
import zmq
from isal import isal_zlib

from htmedic_protocol import __version__
from htmedic_protocol.keys import KeyPair
from htmedic_protocol.messages import KEEP_WAITING, Batch, MessageKind, NodeStatus, Process, RunInfo, Sweep, Tree
from htmedic_protocol.metrics import Sample
from htmedic_protocol.sockets import Context, agent_socket, next_window
from htmedic_protocol.wire import decode_ack, encode_batch, encode_sweep, pack_processes

INTERVAL_S = 10
LIMIT_MB = 2048
_TREE_EVERY, _ANNOUNCE_EVERY = 6, 30  # sweeps, as the agent does
_PROCESSES = 5
_READABLE = int(zmq.POLLIN)
_KILLS, _HITS, _COUNT = map(Sample._fields.index, ("oom_kills", "limit_hits", "processes"))


def _tree(pid: int) -> bytes:
    command = f"/cvmfs/example.org/sw/bin/reco --input run{pid * 7919}.root --events 5000 --part"
    return pack_processes(
        [
            Process(
                pid + n, pid + n - 1, 4001, "S", 1_800_000_000_000 + pid, random.getrandbits(22),
                random.getrandbits(19), 1, 0, f"{command} {n}",
            )
            for n in range(_PROCESSES)
        ]
    )  # fmt: skip


class Counters:
    """Those of a job under cgroup v2. Every one moves at each step, by a random amount."""

    __slots__ = ("values",)

    def __init__(self) -> None:
        first = Sample(0, 0, 0, 0, 0, 0, 0, 0, LIMIT_MB << 10, 0, 0, 0, 0, 0, 0, 0, 0, _PROCESSES, None, 0)
        self.values: list = list(first)
        self.step()

    def step(self) -> None:
        row, noise = self.values, random.getrandbits(72)
        row[3] += 9500 + (noise & 255)
        row[4] += noise >> 8 & 127
        row[5] = 1_000_000 + (noise >> 16 & 0x3FFC)
        row[6] = 200_000 + (noise >> 30 & 0xFFC)
        row[7] = max(row[7], row[5] + row[6])
        row[12] += noise >> 42 & 0xFFC
        row[13] += noise >> 54 & 0x3FC
        row[14] += noise >> 64 & 15
        row[16] += noise >> 68


class Run:
    """With `twin`, it shows that run's counters and processes, which is cheaper. The controller does the same work."""

    __slots__ = ("counters", "info", "is_twin", "key", "pid", "tree")

    def __init__(self, slot: str, job: str, started: float, twin: "Run | None" = None) -> None:
        self.key, self.pid, self.is_twin = random.getrandbits(61), random.getrandbits(21) + 1, twin is not None
        self.info = RunInfo(self.key, slot, "cgroup v2", int(started * 1000), None, job)
        self.counters, self.tree = (twin.counters, twin.tree) if twin else (Counters(), _tree(self.pid))

    def change_tree(self, new_processes: bool) -> None:
        self.pid += _PROCESSES * new_processes
        self.tree = _tree(self.pid)

    def sample(self, time_ms: int) -> list:
        if not self.is_twin:
            self.counters.step()
        row = self.counters.values[:]
        row[0], row[1] = self.key, time_ms
        return row


def sweep_body(runs: Iterable[Run], number: int, time_ms: int, schedds: tuple[str, ...] = ()) -> bytes:
    """The first sweep announces every run."""
    samples, infos, trees = [], [], []
    for place, run in enumerate(runs, number):
        samples.append(run.sample(time_ms))
        if not place % _TREE_EVERY:
            trees.append((run.key, time_ms, _PROCESSES, run.tree))
        if not number or not place % _ANNOUNCE_EVERY:
            infos.append(run.info)
    status = NodeStatus(time_ms, __version__, INTERVAL_S * 1000, "v2", (), schedds, 50.0, 64, 1 << 28, 1 << 27, 0)
    # The agent's format, from quicker libraries: the load must leave the machine to the controller.
    return isal_zlib.compress(msgspec.msgpack.encode((samples, infos, trees, status)), 1)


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
        self.add(MessageKind.SAMPLES, sweep_body(self.runs.values(), self._sweeps, int(now * 1000), self.schedds), now)
        self._sweeps += 1

    def begin(self, slot: str, job: str, now: float) -> None:
        run = self.runs[slot] = Run(slot, job, now)
        samples = [run.sample(int(now * 1000) + delay_ms) for delay_ms in range(5)]
        tree = Tree(run.info.run, int(now * 1000), _PROCESSES, run.tree)
        self.add(MessageKind.SAMPLES, next(encode_sweep(Sweep(samples, [run.info], [tree]))), now)

    def end(self, slot: str, killed: bool, now: float) -> None:
        run = self.runs.pop(slot)
        row = run.sample(int(now * 1000))
        row[_KILLS], row[_HITS], row[_COUNT] = int(killed), int(killed), 0
        self.add(MessageKind.SAMPLES, next(encode_sweep(Sweep([row], [run.info._replace(ended_ms=row[1])]))), now)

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

"""A process that plays some of the schedds, with their access points and the nodes that run their jobs."""

import gc
import os
import random
import select
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import zmq

from benchmarks.fleet.nodes import Node
from benchmarks.fleet.schedd import BigSchedd
from benchmarks.fleet.sweeps import INTERVAL_S, Program, Run
from htmedic.pool.jobs import LocalId
from htmedic.schedd.queue import ClassAd
from htmedic.simulator.site import SimulatedSite
from htmedic_protocol.daemon import raise_descriptor_limit
from htmedic_protocol.keys import KeyPair
from htmedic_protocol.messages import LogChunk, MessageKind
from htmedic_protocol.wire import encode_chunk

# A second, for each running job. With submits, starts, releases and restarts they make 2,000 events for a million.
_COMPLETIONS, _KILLS, _USAGE_UPDATES = 0.0002, 0.00001, 0.00137
SCHEDDS = 20
_PROGRAMS = 600  # that the jobs which are running at the start show


@dataclass(frozen=True)
class Load:
    nodes: int
    slots: int  # on each
    idle: int = 0  # jobs, in all
    agents_of_release: bool = False


@dataclass
class Report:
    """Since the last one."""

    ack_delays_s: list[float] = field(default_factory=list)
    repair_delays_s: list[float] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Report") -> None:
        self.ack_delays_s += other.ack_delays_s
        self.repair_delays_s += other.repair_delays_s
        self.counts += other.counts


class Shard:
    def __init__(self, nodes: dict[str, dict[str, KeyPair]], controller: tuple[str, str], load: Load) -> None:
        """`nodes` is by schedd, and each schedd's include its access point. `load` is that of all shards."""
        context: zmq.Context = zmq.Context()
        context.set(zmq.MAX_SOCKETS, 30_000)
        self.lock, self.report = threading.Lock(), Report()
        self.schedds = {name: BigSchedd(name, load.nodes) for name in nodes}
        self._nodes = {name: Node(name, keys[name], context, controller) for keys in nodes.values() for name in keys}
        self._slots: list[tuple[BigSchedd, Node, str]] = []
        self._jobs: dict[str, LocalId] = {}  # by slot
        self._of_release, now = load.agents_of_release, time.time()
        earlier = [Program(int(now) - random.randrange(120, 14400), now, self._of_release) for _ in range(_PROGRAMS)]
        self._programs = [earlier[second::INTERVAL_S] for second in range(INTERVAL_S)]  # by when they are sampled
        self._newest = earlier[0]
        self._poller, self._by_descriptor = select.epoll(), dict[int, Node]()
        for name, schedd in self.schedds.items():
            self._nodes[name].schedds = (name,)
            for node in (self._nodes[each] for each in nodes[name] if each != name):
                for number, program in enumerate(random.sample(earlier, load.slots), 1):
                    slot = f"slot1_{number}@{node.name}"
                    self._jobs[slot], job = schedd.add_running(slot, program.started)
                    node.runs[slot] = Run(slot, job, program.started, program)
                    self._slots.append((schedd, node, slot))
            schedd.add_idle(load.idle // SCHEDDS, int(now) - 600)
        self._joining = True
        self._shipped: Counter[str] = Counter()  # bytes of each event log
        self._killed: set[tuple[str, LocalId]] = set()
        self._held_in: dict[tuple[str, LocalId], tuple[Node, str]] = {}

    def run(self, connection: Connection) -> None:
        nodes, running = list(self._nodes.values()), len(self._slots)
        random.shuffle(nodes)
        chores: list[tuple[float, Callable[[int], object]]] = [
            (len(nodes) / INTERVAL_S, lambda turn: self._sweep(nodes[turn % len(nodes)])),
            (len(nodes) / 2, lambda turn: self._check(nodes[turn % len(nodes)])),
            (running * _COMPLETIONS, lambda _: self._end_a_job(killed=False)),
            (running * _KILLS, lambda _: self._end_a_job(killed=True)),
            (running * _USAGE_UPDATES, lambda _: self._update_usage()),
            (1, self._step_programs),
            (10, self._ship_events),
            (1, lambda _: [schedd.settle() for schedd in self.schedds.values()]),
        ]
        began, turns = time.time(), [0] * len(chores)
        while True:
            self._now = time.time()
            with self.lock:
                for index, (rate, chore) in enumerate(chores):
                    while turns[index] < (self._now - began) * rate:
                        chore(turns[index])
                        turns[index] += 1
            for descriptor, _ in self._poller.poll(0):
                self._by_descriptor[descriptor].exchange(self.report.ack_delays_s)
            if connection.poll(0.02):
                connection.send(self._take_report(since=connection.recv()))

    def _take_report(self, since: float) -> Report:
        report, self.report = self.report, Report()
        for schedd in self.schedds.values():
            report.repair_delays_s += schedd.repair_delays_s
            schedd.repair_delays_s = []
            report.counts["still_held"] += sum(time.time() - at > INTERVAL_S for at in schedd.held_at.values())
        report.counts["behind"] = sum(
            node.acknowledged < since or (bool(node.waiting) and time.time() - node.waiting[0][3] > 3)
            for node in self._nodes.values()
        )
        report.counts["unheard"] = sum(node.acknowledged < since for node in self._nodes.values())
        self._joining = self._joining and report.counts["behind"] > 0
        return report

    def _step_programs(self, second: int) -> None:
        """Jobs that start in the same second show the same program."""
        programs = self._programs[second % INTERVAL_S]
        for program in programs:
            program.step(self._now)
        self._newest = Program(self._now, self._now, self._of_release)
        programs.append(self._newest)

    def _check(self, node: Node) -> None:
        if node.waiting and node.is_overdue(self._now):
            if node.socket is not None:
                self._poller.unregister(node.socket.fileno())
            node.reconnect()
            self._by_descriptor[node.socket.fileno()] = node
            self._poller.register(node.socket.fileno(), select.EPOLLIN)
            node.exchange(self.report.ack_delays_s)

    def _send(self, node: Node) -> None:
        self._check(node)
        node.exchange(self.report.ack_delays_s)

    def _sweep(self, node: Node) -> None:
        if node.waiting and self._joining:  # a fleet is rolled out over time, and builds no backlog meanwhile
            return
        self.report.counts["samples"] += len(node.runs)
        node.sweep(self._now)
        self._send(node)

    def _start(self, schedd: BigSchedd, ad: ClassAd, node: Node, slot: str) -> None:
        schedd.start(ad, slot, ad["RequestMemory"])
        self._jobs[slot] = (ad["ClusterId"], ad["ProcId"])
        job = f"{schedd.name}#{ad['ClusterId']}.{ad['ProcId']}#{ad['QDate']}"
        started = self._now + 0.002  # after the end of the slot's last job
        node.begin(Run(slot, job, started, self._newest), started)
        self._send(node)

    def _end_a_job(self, killed: bool) -> None:
        schedd, node, slot = random.choice(self._slots)
        if self._joining:
            return
        if (local_id := self._jobs.pop(slot, None)) is None:
            return
        killed = killed and (schedd.name, local_id) not in self._killed  # the rules make a second release wait
        node.end(slot, killed, self._now)
        self._send(node)
        if killed:
            self._killed.add((schedd.name, local_id))
            schedd.hold_for_memory(schedd.stir(local_id))
            schedd.held_at[local_id], self._held_in[schedd.name, local_id] = time.time(), (node, slot)
        else:
            schedd.finish(schedd.stir(local_id))
            self._start(schedd, schedd.submit_one(), node, slot)

    def _update_usage(self) -> None:
        schedd, _, slot = random.choice(self._slots)
        if slot in self._jobs and not self._joining:
            schedd.note_usage(self._jobs[slot], random.randrange(900, 1100))

    def _ship_events(self, turn: int) -> None:
        for name, schedd in self.schedds.items():
            while schedd.released:
                local_id = schedd.released.pop()
                self._start(schedd, schedd.jobs[local_id], *self._held_in.pop((name, local_id)))
            if schedd.events and not (turn % 10 and self._nodes[name].has_backlog()):  # as the agent does
                self.report.counts["events"] += len(schedd.events)
                text = "".join(schedd.events).encode()
                chunk = LogChunk(name, "log", self._shipped[name], int(self._now * 1000), "UTC", 0, False, text)
                self._shipped[name] += len(text)
                schedd.events.clear()
                self._nodes[name].add(MessageKind.EVENTS, encode_chunk(chunk), self._now)
                self._send(self._nodes[name])


def play(
    connection: Connection,
    site: SimulatedSite,
    nodes: dict[str, dict[str, KeyPair]],
    controller: tuple[str, str],
    load: Load,
) -> None:
    """Starts when it is told to, and answers each later message, a time, with a Report."""
    raise_descriptor_limit()
    gc.disable()
    # A real fleet is on other machines. This one keeps to one core, and yields that; its own delays count as the controller's.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.nice(5)
    shard = Shard(nodes, controller, load)
    site.serve(shard.schedds, shard.lock)
    connection.send("ready")
    connection.recv()
    shard.run(connection)

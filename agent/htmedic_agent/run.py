"""One stay of a job in a slot, and the taking of its samples."""

import hashlib

from htmedic_agent.procfs import Procfs, now_ms
from htmedic_agent.sources import Counters, Source
from htmedic_agent.sources.ancestors import Above, read_ancestors
from htmedic_agent.tree import MAX_LISTED, TreeReader
from htmedic_protocol.messages import Process, RunInfo, Sample, SampleFlag, Tree
from htmedic_protocol.wire import pack_processes

TREE_EVERY_MS = 60_000
YOUNG_MS = 5000  # a run's first processes come and go, and exec, without the set of pids changing


def run_key(*identity: object) -> int:
    """The same after the agent restarts, and different after the node does, if the identity holds the boot id."""
    return int.from_bytes(hashlib.blake2b(repr(identity).encode(), digest_size=8).digest()) >> 3


class Run:
    def __init__(self, key: int, slot: str, source: Source, trees: TreeReader, procfs: Procfs) -> None:
        self.key = key
        self.slot = slot
        self.source = source
        self.trees = trees
        self.job: str | None = None
        self.parent: tuple[str, bool] | None = None  # the cgroup above its own, and whether that is v2
        self.found_ms = self.started_ms = now_ms()
        self.ended_ms: int | None = None
        self.announced_ms = 0
        self.pids: list[int] = []
        self.processes: list[Process] = []
        self._procfs = procfs
        self._tree_ms = 0
        self._io_kib: tuple[int, int] | None = None

    def info(self) -> RunInfo:
        return RunInfo(self.key, self.slot, self.source.kind, self.started_ms, self.ended_ms, self.job)

    def sample(self, above: Above | None = None) -> tuple[Sample, Tree | None] | None:
        """None once the run is over. The tree comes only when it was read and has changed."""
        pids = self.source.pids()
        if pids is None:
            return None
        counters, time_ms = self.source.counters(), now_ms()
        young = time_ms - self.found_ms < YOUNG_MS
        tree = None
        if pids and (young or pids != self.pids or time_ms - self._tree_ms >= TREE_EVERY_MS):
            tree = self._read_tree(pids, time_ms, young, with_io=counters.read_kib is None)
        self.pids = pids
        if counters.demand_kib is None and pids:
            counters = self._with_process_memory(counters, pids)
        if counters.read_kib is None and self._io_kib:
            counters = counters._replace(read_kib=self._io_kib[0], written_kib=self._io_kib[1])
        escaped = self.trees.escaped()
        escaped_kib = sum(stat.rss_kib for stat in escaped) if escaped else None
        if above is None:
            above = read_ancestors(*self.parent) if self.parent else Above()
        return Sample(
            self.key, time_ms, int(counters.flags), *counters[1:-1], len(pids) + len(escaped), escaped_kib,
            counters.limit_ooms, *above,
        ), tree  # fmt: skip

    def _read_tree(self, pids: list[int], time_ms: int, young: bool, with_io: bool) -> Tree | None:
        self._tree_ms = time_ms
        processes = self.trees.read(pids, time_ms, seek_orphans=young)
        if self.trees.first and self.trees.first.started_ms < self.found_ms - YOUNG_MS and not self.processes:
            self.started_ms = self.trees.first.started_ms  # it was running before the agent was
        if with_io and (first := self._procfs.io_kib(pids[0])):
            counts = [first, *filter(None, map(self._procfs.io_kib, pids[1:MAX_LISTED]))]
            read, written = self._io_kib or (0, 0)
            self._io_kib = (max(read, sum(pair[0] for pair in counts)), max(written, sum(pair[1] for pair in counts)))
        if not processes or processes == self.processes:
            return None
        self.processes = processes
        total = len(processes) if len(processes) < MAX_LISTED else max(len(pids), MAX_LISTED)
        return Tree(self.key, time_ms, total, pack_processes(processes))

    def _with_process_memory(self, counters: Counters, pids: list[int]) -> Counters:
        """For a cgroup that has no memory controller."""
        sizes = [stat.rss_kib for stat in map(self._procfs.stat, pids[:MAX_LISTED]) if stat]
        if not sizes:
            return counters
        return counters._replace(flags=counters.flags | SampleFlag.APPROXIMATE, demand_kib=sum(sizes))

"""One stay of a job in a slot, and the taking of its samples."""

import random
from collections.abc import Iterable

from htmedic_agent.condor_link import HelperReply
from htmedic_agent.procfs import Procfs, now_ms
from htmedic_agent.slot_meter import DiskAd, GpuAd, SlotMeter
from htmedic_agent.sources import Rising, Source
from htmedic_agent.sources.ancestors import Above, read_ancestors
from htmedic_agent.sources.cgroup_v1 import CgroupV1
from htmedic_agent.tree import MAX_LISTED, MAX_READ, TreeReader
from htmedic_protocol.messages import Process, RunInfo, Tree
from htmedic_protocol.metrics import Sample, SampleFlag
from htmedic_protocol.wire import pack_processes

TREE_EVERY_MS = 60_000
YOUNG_MS = 5000  # a run's first processes come and go, and exec, without the set of pids changing


def run_key(*identity: object) -> int:
    """The same after the agent restarts, and different after the node does, if the identity holds the boot id."""
    return random.Random(repr(identity)).getrandbits(61)  # a hash; hashlib would load OpenSSL, at 4 MiB


class SampledRun:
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
        self.meter = SlotMeter()
        self._procfs = procfs
        self._tree_ms = 0
        self._io_kib: tuple[Rising, Rising] | None = None
        self._uncounted: list[int] = []
        self._uncounted_cpu_ms = Rising()

    def info(self) -> RunInfo:
        return RunInfo(self.key, self.slot, self.source.kind, self.started_ms, self.ended_ms, self.job)

    def sample(self, above: Above | None = None) -> tuple[Sample, Tree | None] | None:
        """None once the run is over. The tree comes only when it was read and has changed."""
        pids = self.source.pids()
        if pids is None:
            return None
        sample, time_ms = self.source.read(), now_ms()
        young = time_ms - self.found_ms < YOUNG_MS
        tree = None
        if pids and (young or pids != self.pids or time_ms - self._tree_ms >= TREE_EVERY_MS):
            tree = self._read_tree(pids, time_ms, young, with_io=sample.read_kib is None)
        self.pids = pids
        if sample.demand_kib is None and pids:
            sample = self._with_process_memory(sample, pids)
        if sample.read_kib is None and self._io_kib:
            sample = sample._replace(read_kib=self._io_kib[0].total, written_kib=self._io_kib[1].total)
        if sample.cpu_user_ms is not None and (self._uncounted or self._uncounted_cpu_ms.total):
            sample = sample._replace(cpu_user_ms=sample.cpu_user_ms + self._cpu_outside_ms())
        escaped = self.trees.escaped()
        if above is None:
            above = read_ancestors(*self.parent) if self.parent else Above()
        sample = sample._replace(
            run=self.key,
            time_ms=time_ms,
            processes=len(pids) + len(escaped),
            escaped_kib=sum(stat.rss_kib for stat in escaped) if escaped else None,
            ancestor_limit_kib=above.limit_kib,
            ancestor_demand_kib=above.demand_kib,
            ancestor_limit_hits=above.limit_hits,
            ancestor_ooms=above.ooms,
        )
        return self.meter.added_to(sample), tree

    def _read_tree(self, pids: list[int], time_ms: int, young: bool, with_io: bool) -> Tree | None:
        self._tree_ms = time_ms
        processes = self.trees.read(pids, time_ms, seek_orphans=young)
        if self.trees.first and self.trees.first.started_ms < self.found_ms - YOUNG_MS and not self.processes:
            self.started_ms = self.trees.first.started_ms  # it was running before the agent was
        everyone = [*pids[:MAX_LISTED], *(stat.pid for stat in self.trees.escaped()[:MAX_LISTED])]
        if isinstance(self.source, CgroupV1):
            self._uncounted = self.source.uncounted(everyone)
        if with_io and (first := self._procfs.io_kib(pids[0])):
            counts = [first, *filter(None, map(self._procfs.io_kib, everyone[1:]))]
            self._io_kib = self._io_kib or (Rising(), Rising())
            for counter, column in zip(self._io_kib, zip(*counts, strict=True), strict=True):
                counter.take(sum(column))
        if not processes or processes == self.processes:
            return None
        self.processes = processes
        return Tree(self.key, time_ms, self.trees.total, pack_processes(processes))

    def _cpu_outside_ms(self) -> int:
        """Without it, a job whose worker escaped the cgroup would look stalled."""
        stats = list(filter(None, map(self._procfs.stat, self._uncounted)))
        self._uncounted = [stat.pid for stat in stats]
        return self._uncounted_cpu_ms.take(sum(stat.cpu_ms + stat.children_cpu_ms for stat in stats))

    def _with_process_memory(self, sample: Sample, pids: list[int]) -> Sample:
        """For a cgroup that has no memory controller."""
        sizes = [stat.rss_kib for stat in map(self._procfs.stat, pids[:MAX_READ]) if stat]
        if not sizes:
            return sample
        return sample._replace(flags=int(sample.flags | SampleFlag.APPROXIMATE), demand_kib=sum(sizes))


def meter_runs(runs: Iterable[SampledRun], answer: HelperReply, good_for_s: float) -> None:
    """Takes an answer to `usage`, once the runs have been identified by it."""
    jobs, time_ms = {slot[0]: slot[1] for slot in answer["slots"]}, now_ms()
    all_gpus, disks = answer.get("gpus", {}), answer.get("disks", {})
    for run in runs:
        if run.job and run.job == jobs.get(run.slot):
            gpus, disk = all_gpus.get(run.slot), disks.get(run.slot)
            ads = GpuAd(*gpus) if gpus else None, DiskAd(*disk) if disk else None
            run.meter.take(*ads, run.started_ms, time_ms, round(good_for_s * 1000))

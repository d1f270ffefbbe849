"""Made-up samples, in the messages of this agent or of release f366da0's.

The load must leave the machine to the controller. So many runs show one program, whose records are packed once, and a
sweep is joined from those pieces. The controller does the same work as if each run differed.
"""

import random
from collections.abc import Collection
from copy import copy
from itertools import chain, compress, repeat
from operator import attrgetter

import msgspec
from isal import isal_zlib

from htmedic_agent.summing_up import RunningSummary
from htmedic_protocol import __version__
from htmedic_protocol.messages import NodeStatus, Process, RunInfo, Tree
from htmedic_protocol.metrics import Sample
from htmedic_protocol.wire import pack_processes

INTERVAL_S = 10
LIMIT_MB = 2048
_TREE_EVERY, _ANNOUNCE_EVERY = 6, 30  # sweeps, as the agent does
_DISK_EVERY, _SUMMARY_EVERY = 30, 24
_PROCESSES = 5
_EARLIER_STEPS = 32  # enough to fill the curve of a program that began before the benchmark
_RELEASE_SAMPLE_FIELDS, _RELEASE_TREE_FIELDS = 24, 4
_pack, _sample = msgspec.msgpack.encode, attrgetter("sample")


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


def _array_head(length: int) -> bytes:
    return b"\xdc" + length.to_bytes(2)


def _around_key(record: tuple, skipped: int = 1) -> tuple[bytes, bytes]:
    """What msgpack puts before the run's key, and after the first fields."""
    return _array_head(len(record)), b"".join(map(_pack, record[skipped:]))


class Program:
    """A job under cgroup v2. Every counter moves at each step, by a random amount."""

    def __init__(self, started: float, now: float, of_release: bool = False) -> None:
        self.started, self.of_release = started, of_release
        self._pid, self._steps = random.getrandbits(21) + 1, random.randrange(_DISK_EVERY)
        self._processes = _tree(self._pid)
        self._summing_up = RunningSummary(INTERVAL_S)
        self._last = Sample(
            0, int(started * 1000), 0, 0, 0, 0, 0, 0, LIMIT_MB << 10, 0, 0, 0, 0, 0, 0, 0, 0, _PROCESSES, 0, 0
        )
        if now - started > _EARLIER_STEPS:
            # So that summaries are not all sent together.
            last_steps = min(random.randrange(_SUMMARY_EVERY), int(now - started) // INTERVAL_S // 2)
            span_s = now - last_steps * INTERVAL_S - started
            for step in range(_EARLIER_STEPS):
                self.step(started + span_s * step / _EARLIER_STEPS)
            for steps_ago in range(last_steps, 0, -1):
                self.step(now - steps_ago * INTERVAL_S)
        self.step(now)

    def change_tree(self, new_processes: bool) -> None:
        self._pid += _PROCESSES * new_processes
        self._processes = _tree(self._pid)

    def step(self, now: float) -> None:
        last, noise, time_ms = self._last, random.getrandbits(72), int(now * 1000)
        demand_kib, cache_kib = 1_000_000 + (noise >> 16 & 0x3FFC), 200_000 + (noise >> 30 & 0xFFC)
        peak_kib = max(last.peak_kib, demand_kib + cache_kib)
        self._steps += 1
        self._show(
            last._replace(
                time_ms=time_ms,
                cpu_user_ms=last.cpu_user_ms + int(0.95 * max(0, time_ms - last.time_ms)) + (noise & 255),
                cpu_system_ms=last.cpu_system_ms + (noise >> 8 & 127),
                demand_kib=demand_kib,
                cache_kib=cache_kib,
                peak_kib=peak_kib,
                read_kib=last.read_kib + (noise >> 42 & 0xFFC),
                written_kib=last.written_kib + (noise >> 54 & 0x3FC),
                cpu_pressure_ms=last.cpu_pressure_ms + (noise >> 64 & 15),
                io_pressure_ms=last.io_pressure_ms + (noise >> 68),
                disk_kib=500_000 + self._steps // _DISK_EVERY * 1000,
                disk_limit_kib=4_000_000,
                disk_age_ms=self._steps % _DISK_EVERY * INTERVAL_S * 1000,
                known_kib=max(last.known_kib or 0, demand_kib),
                bound_kib=peak_kib,
            )
        )

    def ended(self, now: float, killed: bool) -> "Program":
        """A copy, as other runs go on."""
        ending = copy(self)
        ending._summing_up = copy(self._summing_up)
        ending._summing_up._fold = copy(self._summing_up._fold)
        ending._show(
            self._last._replace(time_ms=int(now * 1000), oom_kills=int(killed), limit_hits=int(killed), processes=0)
        )
        return ending

    def _show(self, sample: Sample) -> None:
        self._last, self.tree, self.summary = sample, None, None
        fields = sample[:_RELEASE_SAMPLE_FIELDS] if self.of_release else sample
        self.sample_head, self.sample = _around_key(fields, skipped=2)
        if self._steps % _TREE_EVERY == 0:
            tree = Tree(0, sample.time_ms, _PROCESSES, self._processes)
            self.tree = _around_key(tree[:_RELEASE_TREE_FIELDS] if self.of_release else tree)
        if not self.of_release and self._summing_up.take(sample, int(self.started * 1000), has_exited=False):
            self.summary = _around_key(self._summing_up.tell(0))
            self.latest_summary = self.summary


class Run:
    __slots__ = ("info", "packed_key", "program")

    def __init__(self, slot: str, job: str, started: float, program: Program) -> None:
        self.info = RunInfo(random.getrandbits(61), slot, "cgroup v2", int(started * 1000), None, job)
        self.packed_key, self.program = _pack(self.info.run), program


def sweep_body(runs: list[Run], number: int, time_ms: int, schedds: tuple[str, ...] = ()) -> bytes:
    """The first sweep announces and sums up every run."""
    status = NodeStatus(time_ms, __version__, INTERVAL_S * 1000, "v2", (), schedds, 50.0, 64, 1 << 28, 1 << 27, 0)
    of_release = bool(runs) and runs[0].program.of_release
    announced = runs[number % _ANNOUNCE_EVERY :: _ANNOUNCE_EVERY] if number else runs
    return _body(runs, announced, time_ms, status[:-2] if of_release else status._replace(runs=len(runs)), not number)


def news_body(run: Run, time_ms: int) -> bytes:
    """Of a run's start or end."""
    return _body([run], [run], time_ms, None, all_summed_up=True)


def _body(
    runs: list[Run], announced: Collection[Run], time_ms: int, status: tuple | None, all_summed_up: bool
) -> bytes:
    keys, programs = list(map(attrgetter("packed_key"), runs)), list(map(attrgetter("program"), runs))
    samples = zip(
        repeat(programs[0].sample_head if runs else b""), keys, repeat(_pack(time_ms)), map(_sample, programs)
    )
    fields = [
        _array_head(len(runs)) + b"".join(chain.from_iterable(samples)),
        _pack([run.info for run in announced]),
        _records(keys, programs, "tree"),
        _pack(status),
    ]
    if not (runs and programs[0].of_release):
        fields.append(_records(keys, programs, "latest_summary" if all_summed_up else "summary"))
    return isal_zlib.compress(bytes([0x90 + len(fields)]) + b"".join(fields), 1)


def _records(keys: list[bytes], programs: list[Program], kind: str) -> bytes:
    """Of the runs whose programs have one to send."""
    pieces = list(map(attrgetter(kind), programs))
    records = list(map(bytes.join, compress(keys, pieces), filter(None, pieces)))
    return _array_head(len(records)) + b"".join(records)

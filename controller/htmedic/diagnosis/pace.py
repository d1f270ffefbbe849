"""What a running job is doing with its time, from its last samples and process trees.

A figure that the node does not give, as cgroup v1 gives no pressure, is None and proves nothing.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from htmedic_protocol.messages import Process
from htmedic_protocol.metrics import Figure, Sample, SampleFlag

WINDOW_S = 300
MORE_THAN_A_PAUSE_S = 30
_MORE_THAN_A_GAP_IN_IO_S = 120  # some nodes' I/O is read once a minute, and writes reach a disk late
_SHORTEST_S = 2
_PRESSED, _PRESSED_FOR_MEMORY = 0.25, 0.1  # of the time
_BUSY, _IDLE = 0.7, 0.005  # of a core
_TOO_MANY = 1.3  # cores used for each one asked for
_NEARLY_FULL = 0.9
_HEAVY_IO_MB_S = 1.0
_SWAPPED_MB = 16
_BUSY_GPU = 0.2
_TREES_THAT_AGREE = 3


class Pace(StrEnum):
    COMPUTING = "computing"
    ON_ITS_GPU = "on_its_gpu"
    WAITING_ON_IO = "waiting_on_io"
    SHORT_OF_MEMORY = "short_of_memory"
    THROTTLED = "throttled"
    TOO_MANY_THREADS = "too_many_threads"
    DOING_NOTHING = "doing_nothing"
    MOSTLY_WAITING = "mostly_waiting"  # for something that is not measured


class Activity(NamedTuple):
    """Over `span_s`. A pressure is the share of that time in which some process of the job waited for the resource."""

    span_s: float
    cores: float
    io_mb_s: float | None = None
    cpu_pressure: float | None = None
    memory_pressure: float | None = None
    io_pressure: float | None = None
    memory_mb: float | None = None
    limit_mb: float | None = None
    swap_mb: float | None = None
    limit_hits: int | None = None
    gpus_busy: float | None = None
    threads: int | None = None
    # The fewest in any of its last trees. None with fewer than two trees, as one is only a moment.
    runnable: int | None = None
    blocked: int | None = None


def activity_of(samples: Sequence[Sample], trees: Sequence[Sequence[Process]]) -> Activity | None:
    """Both are in order of time. None until there are enough samples since it began, or was last suspended."""
    thawed = max((at + 1 for at, each in enumerate(samples) if each.flags & SampleFlag.FROZEN), default=0)
    usable = [each for each in samples[thawed:] if each.cpu_ms is not None and each.processes != 0]
    if not usable:
        return None
    last = usable[-1]
    # The later half of a young run, as its start is unlike the rest.
    begin_ms = max(last.time_ms - 1000 * WINDOW_S, (usable[0].time_ms + last.time_ms) // 2)
    first = next((each for each in reversed(usable) if each.time_ms <= begin_ms), usable[0])
    still = _still_since(usable)
    still_s = (last.time_ms - still.time_ms) / 1000
    pause_s = MORE_THAN_A_PAUSE_S if still.io_kib == first.io_kib else _MORE_THAN_A_GAP_IN_IO_S
    if still_s >= pause_s and still.time_ms > first.time_ms:  # what it did before it stopped is past
        first = still
    if (span_ms := last.time_ms - first.time_ms) < 1000 * _SHORTEST_S:
        return None

    def rate(before: Figure, after: Figure) -> float | None:
        return None if before is None or after is None else max(0, after - before) / span_ms

    io_kib_ms, latest = rate(first.io_kib, last.io_kib), trees[-_TREES_THAT_AGREE:]
    hits = rate(first.limit_hits, last.limit_hits)
    return Activity(
        span_s=span_ms / 1000,
        cores=rate(first.cpu_ms, last.cpu_ms) or 0.0,
        io_mb_s=io_kib_ms and io_kib_ms * 1000 / 1024,
        cpu_pressure=rate(first.cpu_pressure_ms, last.cpu_pressure_ms),
        memory_pressure=rate(first.memory_pressure_ms, last.memory_pressure_ms),
        io_pressure=rate(first.io_pressure_ms, last.io_pressure_ms),
        memory_mb=_mb(last.demand_kib),
        limit_mb=_mb(last.limit_kib),
        swap_mb=_mb(last.swap_kib),
        limit_hits=None if hits is None else round(hits * span_ms),
        gpus_busy=None if last.gpus_busy_milli is None else last.gpus_busy_milli / 1000,
        threads=sum(each.threads for each in _working(latest)) if latest else None,
        runnable=_fewest_in_state(latest, "R") if still_s < _SHORTEST_S else None,
        blocked=_fewest_in_state(latest, "D"),
    )


def _still_since(samples: Sequence[Sample]) -> Sample:
    """The first of the last samples between which it used no CPU and did no I/O."""
    still = samples[-1]
    for each in reversed(samples[:-1]):
        used_ms = (still.cpu_ms or 0) - (each.cpu_ms or 0)
        if used_ms >= _IDLE * (still.time_ms - each.time_ms) or each.io_kib != still.io_kib:
            break
        still = each
    return still


def _mb(kib: Figure) -> float | None:
    return None if kib is None else kib / 1024


def _working(trees: Sequence[Sequence[Process]]) -> list[Process]:
    """Without the shells that only wait for the rest."""
    most_ms = max((each.cpu_ms for each in trees[-1]), default=0)
    return [each for each in trees[-1] if each.state == "R" or each.cpu_ms >= most_ms / 10]


def _fewest_in_state(trees: Sequence[Sequence[Process]], state: str) -> int | None:
    return min(sum(each.state == state for each in tree) for tree in trees) if len(trees) > 1 else None


def pace_of(seen: Activity, cpus: int) -> Pace:
    busy = seen.cores >= _BUSY
    if _is_short_of_memory(seen):
        return Pace.SHORT_OF_MEMORY
    if _has_too_many_threads(seen, cpus):
        return Pace.TOO_MANY_THREADS
    if (seen.gpus_busy or 0) >= _BUSY_GPU:
        return Pace.ON_ITS_GPU
    if (seen.io_pressure or 0) >= max(_PRESSED, seen.cpu_pressure or 0) and seen.cores < _BUSY * cpus:
        return Pace.WAITING_ON_IO
    if _is_throttled(seen, cpus):
        return Pace.THROTTLED
    if busy:
        return Pace.COMPUTING
    if seen.blocked or (seen.io_mb_s or 0) >= _HEAVY_IO_MB_S:
        return Pace.WAITING_ON_IO
    return Pace.DOING_NOTHING if seen.cores < _IDLE and not seen.io_mb_s else Pace.MOSTLY_WAITING


def _is_short_of_memory(seen: Activity) -> bool:
    """Page cache alone brings a job to its limit, and reclaiming that is the price of its I/O."""
    full = bool(seen.limit_mb) and (seen.memory_mb or 0) >= _NEARLY_FULL * (seen.limit_mb or 0)
    swapped = (seen.swap_mb or 0) >= _SWAPPED_MB
    if seen.memory_pressure is not None:
        return seen.memory_pressure >= (_PRESSED_FOR_MEMORY if full or swapped else 2 * _PRESSED)
    return full and bool(seen.limit_hits) and (swapped or seen.cores < _BUSY)


def _has_too_many_threads(seen: Activity, cpus: int) -> bool:
    """Many libraries keep idle threads, so a count alone is not enough."""
    if seen.cores >= _TOO_MANY * cpus or ((seen.runnable or 0) >= 2 * cpus and seen.cores >= _IDLE):
        return True
    return (seen.cpu_pressure or 0) >= _PRESSED and (seen.threads or 0) > cpus and seen.cores >= _BUSY * cpus


def _is_throttled(seen: Activity, cpus: int) -> bool:
    if seen.cpu_pressure is not None:
        return seen.cpu_pressure >= _PRESSED and seen.cores < (1 - _PRESSED / 2) * cpus
    return _IDLE <= seen.cores < _BUSY * min(seen.runnable or 0, cpus) and (seen.io_mb_s or 0) < _HEAVY_IO_MB_S

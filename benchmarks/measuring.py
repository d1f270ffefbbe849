"""What the benchmarks share."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import real_pool


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)] if values else math.nan


def family(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def cpu_s(pid: int) -> float:
    """Of the process and its descendants, also those that have ended."""
    total = 0.0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def cpu_by_part_s(pid: int) -> Counter[str]:
    """Of a controller. Its children that have ended are all schedds' workers."""
    parts = Counter[str]()
    controller, *children = family(pid)
    times = controller.cpu_times()
    parts["main thread"] = sum(next(each for each in controller.threads() if each.id == pid)[1:])
    parts["other threads"] = times.user + times.system - parts["main thread"]
    parts["schedd_worker"] = times.children_user + times.children_system
    for child in children:
        with suppress(psutil.NoSuchProcess, IndexError):
            parts[child.cmdline()[-1]] += sum(child.cpu_times()[:4])
    return parts


def exact_cpu_s(pid: int) -> float:
    """Of the living threads of the process and its descendants, without the rounding to clock ticks."""
    tasks = (task for process in family(pid) for task in Path(f"/proc/{process.pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def shared_out_mib(pid: int) -> float:
    """The proportional set size of the process and its descendants: a shared page counts once."""
    total = 0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / (1 << 20)


def resident_mib(pid: int) -> float:
    """Of the process and its descendants. The libraries of several that run one command count once.

    PSS would be exact, but reading it stops a large process for a tenth of a second.
    """
    own, libraries, own_command = 0, dict[str, int](), psutil.Process(pid).cmdline()
    for process in family(pid):
        with suppress(psutil.NoSuchProcess, IndexError):
            if (whole_command := process.cmdline()) == own_command and process.pid != pid:
                continue  # it is being started, and still shows its parent's memory
            memory, command = process.memory_info(), whole_command[-1]
            own += memory.rss - memory.shared
            libraries[command] = max(libraries.get(command, 0), memory.shared)
    return (own + sum(libraries.values())) / (1 << 20)


def need_a_pool() -> None:
    if reason := real_pool.why_unavailable():
        sys.exit(f"this benchmark {reason}")


def start_pool(config: str = "") -> real_pool.RealPool:
    need_a_pool()
    return real_pool.RealPool(config)

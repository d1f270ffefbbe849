"""A job that has no cgroup: the descendants of its first process, through psutil. The figures are approximate."""

import time
from collections import defaultdict
from contextlib import suppress

import psutil

from htmedic_agent.sources import Counters
from htmedic_protocol.messages import SampleFlag


class ProcessTable:
    """Who is whose child. One pass over the machine's processes serves every job in a sweep."""

    def __init__(self, max_age_s: float) -> None:
        self._max_age_s = max_age_s
        self._read_at = -max_age_s
        self._children: dict[int, list[psutil.Process]] = {}

    def children(self, pid: int) -> list[psutil.Process]:
        if time.monotonic() - self._read_at >= self._max_age_s:
            self._children = defaultdict(list)
            for process in psutil.process_iter(["ppid"]):
                self._children[process.info["ppid"]].append(process)
            self._read_at = time.monotonic()
        return self._children.get(pid, [])


class ProcessFamily:
    kind = "processes"

    def __init__(self, first: psutil.Process, table: ProcessTable) -> None:
        self._first = first
        self._table = table
        self._members = {first.pid: first}  # remembered, so that an orphan stays in the family
        self._cpu_ms = (0, 0)

    def pids(self) -> list[int] | None:
        if not self._first.is_running():
            return None
        members = {pid: process for pid, process in self._members.items() if process.is_running()}
        waiting = list(members)
        while waiting:
            for child in self._table.children(waiting.pop()):
                if child.pid not in members:
                    members[child.pid] = child
                    waiting.append(child.pid)
        self._members = members
        return list(members)

    def counters(self) -> Counters:
        user_s = system_s = 0.0
        sizes, stopped = [], []
        for process in self._members.values():
            with suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                user_s += times.user + times.children_user
                system_s += times.system + times.children_system
                sizes.append(process.memory_info().rss >> 10)
                stopped.append(process.status() == psutil.STATUS_STOPPED)
        if not sizes:
            return Counters(SampleFlag.APPROXIMATE)
        # An orphan takes its CPU time with it when it ends, and a counter must not fall.
        self._cpu_ms = (max(self._cpu_ms[0], int(user_s * 1000)), max(self._cpu_ms[1], int(system_s * 1000)))
        return Counters(SampleFlag.APPROXIMATE | (SampleFlag.FROZEN if all(stopped) else 0), *self._cpu_ms, sum(sizes))

    def close(self) -> None:
        self._members = {}

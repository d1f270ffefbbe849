"""Tells which Docker containers are jobs, and whose, from what any user may read. Docker's socket would be root.

A container is the job of the starter with pid N if both of these hold:

- `EXECUTE/dir_N` is mounted in it, and no other sandbox is. What counts is the mount's source, not what it is called inside.
- That starter was already running `docker start` when the container began. So a container that somebody else points
  at a sandbox is no job, and neither is one that is pointed at the sandbox of a job that does not use Docker.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial

from htmedic_agent.discovery import ContainerCgroup, JobCgroup
from htmedic_agent.loop import Loop
from htmedic_agent.mounts import Mount, mount_table
from htmedic_agent.procfs import Procfs, Stat
from htmedic_agent.sources.cgroup_folder import CgroupFolder
from htmedic_agent.tree import MAX_READ

_CLIENT = re.compile(rb"\0start\0(?:[^\0]*\0)*?HTCJob\d+_\d+_([\w.-]{0,200})_PID(\d+)\0")
_SHORTEST_WAIT_S = 0.01
_WAIT_FOR_AGE = 0.05  # so that a cgroup that stays empty soon costs nothing


class Containers:
    """`on_job` is called as soon as the runtime has set the container up and made way for its first program."""

    def __init__(self, loop: Loop, procfs: Procfs, on_job: Callable[[JobCgroup], None]) -> None:
        self._loop = loop
        self._procfs = procfs
        self._on_job = on_job
        self._sandbox: re.Pattern[str] | None = None
        self._waiting: set[ContainerCgroup] = set()

    def look_in(self, execute_dirs: Sequence[str]) -> None:
        folders = "|".join(re.escape(os.path.realpath(folder)) for folder in execute_dirs)
        self._sandbox = re.compile(rf"(?:{folders})/dir_([0-9]{{1,9}})(?:/|\Z)") if folders else None

    def consider(self, cgroups: Iterable[ContainerCgroup]) -> None:
        """The oldest first."""
        if self._sandbox is None:
            return
        found = [(cgroup, self._first_process(cgroup)) for cgroup in cgroups]
        for cgroup, first in sorted(found, key=lambda each: each[1].started_ms if each[1] else 0):
            if not self._decide(cgroup, first) and cgroup not in self._waiting:
                self._wait(cgroup, 0.0)

    def close(self) -> None:
        self._waiting.clear()

    def _wait(self, cgroup: ContainerCgroup, age_s: float) -> None:
        self._waiting.add(cgroup)
        wait_s = max(_SHORTEST_WAIT_S, age_s * _WAIT_FOR_AGE)
        self._loop.after(wait_s, partial(self._look_again, cgroup, age_s + wait_s))

    def _look_again(self, cgroup: ContainerCgroup, age_s: float) -> None:
        if cgroup in self._waiting:
            self._waiting.remove(cgroup)
            if os.path.isdir(cgroup.path) and not self._decide(cgroup, self._first_process(cgroup)):
                self._wait(cgroup, age_s)

    def _first_process(self, cgroup: ContainerCgroup) -> Stat | None:
        with suppress(OSError), closing(CgroupFolder(cgroup.path)) as folder:
            stats = filter(None, map(self._procfs.stat, sorted(folder.pids() or ())[:MAX_READ]))
            return min(stats, key=lambda stat: stat.started_ms, default=None)
        return None

    def _decide(self, cgroup: ContainerCgroup, first: Stat | None) -> bool:
        """False if it is too soon to tell: until it has left the node's root, the first process has the node's mounts."""
        if first is None or first.name.startswith("runc:"):  # the runtime's own, which becomes the container's
            return False
        inside, outside = mount_table(self._procfs.root, first.pid), mount_table(self._procfs.root, "self")
        if not inside or _roots(inside) & _roots(outside):
            return False
        starters = self._starters_of_sandboxes(inside, outside)
        if len(starters) == 1:
            (starter,) = starters
            if (slot := self._slot_starting_a_container(starter, first.started_ms)) is not None:
                self._on_job(JobCgroup(cgroup.path, slot, cgroup.v2, starter))
        return True

    def _starters_of_sandboxes(self, inside: list[Mount], outside: list[Mount]) -> set[int]:
        """A mount names its source within a file system, which may be the node's root, EXECUTE or the slot's own volume."""
        sources = (ours.path_to(mount.root) for mount in inside for ours in outside if ours.device == mount.device)
        return {int(match[1]) for path in sources if path and self._sandbox and (match := self._sandbox.match(path))}

    def _slot_starting_a_container(self, starter: int, by_ms: int) -> str | None:
        for child in filter(None, map(self._procfs.stat, self._procfs.children(starter))):
            # Reading the command line of a process that is stuck in the kernel can make the reader stuck too.
            if child.started_ms <= by_ms and (child.state != "D" or child.name == "docker"):
                match = _CLIENT.search(self._procfs.read(f"{child.pid}/cmdline"))
                if match and match[2] == b"%d" % starter:
                    return match[1].decode() or "slot1"  # HTCondor leaves it out on a node with one slot
        return None


def _roots(table: list[Mount]) -> set[tuple[str, str]]:
    return {(mount.device, mount.root) for mount in table if mount.point == "/"}

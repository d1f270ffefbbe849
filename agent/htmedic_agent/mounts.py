"""Mount tables: where the cgroup hierarchies are mounted, and where in them a process is."""

import re
from typing import NamedTuple

V2 = ""  # the unified hierarchy names no controller in /proc/PID/cgroup
_V1_CONTROLLERS = ("memory", "cpuacct", "freezer", "blkio")
_LONGEST_TABLE = 1 << 20


class Mount(NamedTuple):
    device: str
    root: str  # the directory of the file system, or the cgroup, that appears at `point`
    point: str
    kind: str
    options: list[str]  # of the file system

    def path_to(self, path: str) -> str | None:
        """Where a path within the file system appears, if this mount shows it."""
        root = self.root.rstrip("/")
        return (self.point.rstrip("/") + path[len(root) :]).rstrip("/") if (path + "/").startswith(root + "/") else None


def mount_table(proc: str, pid: int | str) -> list[Mount]:
    """As that process sees it. Anyone may read it. Empty if the process has gone."""
    try:
        with open(f"{proc}/{pid}/mountinfo", errors="surrogateescape", newline="\n") as file:
            lines = [line.rstrip("\n").partition(" - ") for line in file.readlines(_LONGEST_TABLE)]
    except OSError:
        return []
    halves = ((before.split(" "), after.split(" ")) for before, _, after in lines)
    return [
        Mount(before[2], _unescape(before[3]), _unescape(before[4]), after[0], after[-1].split(","))
        for before, after in halves
        if len(before) > 4
    ]


class Mounts:
    def __init__(self, proc: str = "/proc") -> None:
        self.proc = proc
        self.by_controller: dict[str, Mount] = {}
        for mount in mount_table(proc, "self"):
            v1 = [name for name in mount.options if name in _V1_CONTROLLERS] if mount.kind == "cgroup" else []
            for name in [V2] if mount.kind == "cgroup2" else v1:
                known = self.by_controller.get(name)
                if known is None or len(mount.root) < len(known.root):  # prefer the mount that shows most
                    self.by_controller[name] = mount

    def describe(self) -> str:
        if "memory" in self.by_controller:
            return "v1"
        return "v2" if V2 in self.by_controller else "none"

    def folders_of(self, pid: int | str) -> dict[str, str]:
        """The process's cgroup directory, by controller."""
        try:
            with open(f"{self.proc}/{pid}/cgroup", errors="surrogateescape", newline="\n") as file:
                lines = [line.rstrip("\n").split(":", 2) for line in file]
        except OSError:
            return {}
        folders = {}
        for _, names, path in (line for line in lines if len(line) == 3):
            for name in names.split(","):
                mount = self.by_controller.get(name)
                if mount and (folder := mount.path_to(path)):
                    folders[name] = folder
        return folders


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)

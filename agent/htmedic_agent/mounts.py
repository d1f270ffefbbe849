"""Where the cgroup hierarchies are mounted, and where in them a process is."""

import re
from dataclasses import dataclass

V2 = ""  # the unified hierarchy names no controller in /proc/PID/cgroup
_V1_CONTROLLERS = ("memory", "cpuacct", "freezer", "blkio")


@dataclass(frozen=True)
class Mount:
    point: str
    root: str  # the cgroup that appears at `point`


class Mounts:
    def __init__(self, proc: str = "/proc") -> None:
        self.proc = proc
        self.by_controller: dict[str, Mount] = {}
        try:
            with open(f"{proc}/self/mountinfo", errors="surrogateescape", newline="\n") as file:
                lines = [line.partition(" - ") for line in file]
        except OSError:
            lines = []
        for before, _, after in (line for line in lines if line[2].startswith(("cgroup ", "cgroup2 "))):
            kind, *_, options = after.split()
            root, point = map(_unescape, before.split(" ")[3:5])
            v1 = [name for name in options.split(",") if name in _V1_CONTROLLERS] if kind == "cgroup" else []
            for name in [V2] if kind == "cgroup2" else v1:
                known = self.by_controller.get(name)
                if known is None or len(root) < len(known.root):  # prefer the mount that shows most
                    self.by_controller[name] = Mount(point, root)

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
                if mount and (path + "/").startswith(mount.root.rstrip("/") + "/"):
                    folders[name] = (mount.point + path[len(mount.root.rstrip("/")) :]).rstrip("/")
        return folders


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)

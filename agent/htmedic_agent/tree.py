"""A run's processes: those in its cgroup, orphans among them, and those that got away.

Under cgroup v1 a child that the job forks at once stays in the starter's cgroup, unlimited and uncounted. Such a process
is recognised by its parent, by its session or by the mark that HTCondor leaves in its environment, and then remembered.
"""

from collections.abc import Iterable

from htmedic_agent.mounts import Mounts
from htmedic_agent.procfs import Procfs, Stat
from htmedic_agent.sources.cgroup_folder import CgroupFolder
from htmedic_protocol.messages import Process, ProcessFlag

MAX_LISTED = 256  # processes in a tree as sent
MAX_READ = 4096  # processes read to choose those from
_SETTLED_MS = 5000  # after which a process is taken to keep its command line until its name changes


class TreeReader:
    def __init__(self, procfs: Procfs, mounts: Mounts, command_lines: bool, leaky: bool) -> None:
        self._procfs = procfs
        self._mounts = mounts
        self._command_lines = command_lines
        self._leaky = leaky
        self._identities: dict[tuple[int, int, str], tuple[int | None, str, bool]] = {}  # uid, command, settled
        self._escaped: dict[int, int] = {}  # start time by pid
        self.first: Stat | None = None  # the process that the starter started
        self.total = 0  # processes at the last read, listed or not

    def read(self, pids: list[int], time_ms: int, seek_orphans: bool) -> list[Process]:
        inside = set(pids)
        stats = {stat.pid: stat for stat in self._stats(pids[:MAX_READ])}
        if not stats:
            return []
        if self.first and self.first.pid in inside and self.first.pid not in stats:
            stats |= {stat.pid: stat for stat in self._stats([self.first.pid])}
        if self.first is None:
            self.first = min(stats.values(), key=lambda stat: (stat.started_ms, stat.parent in inside, stat.pid))
        if self._leaky and len(pids) <= MAX_READ:
            self._add_escaped(stats, inside, self.first, seek_orphans)
        listed = list(stats.values())
        self.total = len(listed) if len(pids) <= MAX_READ else len(pids)
        if len(listed) > MAX_LISTED:
            listed.sort(key=lambda stat: (self.first is None or stat.pid != self.first.pid, -stat.rss_kib))
        known, self._identities = self._identities, {}
        processes = []
        for stat in sorted(listed[:MAX_LISTED]):
            key = (stat.pid, stat.started_ms, stat.name)
            identity = known.get(key)
            # Reading the command line of a process that is stuck in the kernel can make the reader stuck too.
            if stat.state == "D":
                identity = identity or (self._procfs.uid(stat.pid), stat.name, False)
            elif identity is None or not identity[2]:
                identity = (self._procfs.uid(stat.pid), self._command(stat), time_ms - stat.started_ms > _SETTLED_MS)
            uid, command, _ = self._identities[key] = identity
            flags = 0 if stat.pid in inside else ProcessFlag.ESCAPED.value
            joined = stat.parent == self.first.parent != 1  # as the first did: an ssh session, say
            if stat.pid != self.first.pid and stat.parent not in stats and stat.parent not in inside and not joined:
                flags |= ProcessFlag.ORPHAN.value
            processes.append(
                Process(
                    stat.pid, stat.parent, uid, stat.state, stat.started_ms, stat.cpu_ms, stat.rss_kib, stat.threads,
                    flags, command,
                )
            )  # fmt: skip
        return processes

    def escaped(self) -> list[Stat]:
        if not self._escaped:
            return []
        return [
            stat
            for stat in self._stats(self._escaped)
            if self._escaped[stat.pid] == stat.started_ms and stat.state != "Z"
        ]

    def _stats(self, pids: Iterable[int]) -> Iterable[Stat]:
        return filter(None, map(self._procfs.stat, pids))

    def _command(self, stat: Stat) -> str:
        return (self._command_lines and self._procfs.command(stat.pid)) or stat.name

    def _add_escaped(self, stats: dict[int, Stat], inside: set[int], first: Stat, seek_orphans: bool) -> None:
        # Only the first process ever ran outside the cgroup, so only its children and theirs can be outside.
        waiting = [*self.escaped(), *self._stats(set(self._procfs.children(first.pid)) - inside)]
        if seek_orphans:
            waiting += self._escaped_orphans(first, inside)
        self._escaped = {}
        while waiting and len(self._escaped) < MAX_READ:
            stat = waiting.pop()
            if stat.pid not in stats and stat.state != "Z" and self._is_outside(stat.pid, first):
                stats[stat.pid] = stat
                self._escaped[stat.pid] = stat.started_ms
                waiting += self._stats(self._procfs.children(stat.pid))

    def _is_outside(self, pid: int, first: Stat) -> bool:
        """False for a child born into the cgroup since its processes were listed."""
        folder = self._mounts.folders_of(pid).get("memory")
        home = self._mounts.folders_of(first.pid).get("memory")
        return folder is not None and not (home and (folder + "/").startswith(home + "/"))

    def _escaped_orphans(self, first: Stat, inside: set[int]) -> list[Stat]:
        try:
            folder = CgroupFolder(self._mounts.folders_of(first.parent)["memory"])
        except (KeyError, OSError):
            return []
        pids = folder.own_pids()
        folder.close()
        mark = f"_CONDOR_ANCESTOR_{first.parent}={first.pid}:".encode()
        return [
            stat
            for stat in self._stats(pid for pid in pids if first.pid < pid < first.pid + MAX_READ and pid not in inside)
            if stat.session == first.pid
            or (stat.state != "D" and mark in self._procfs.read(f"{stat.pid}/environ", 65536))
        ]

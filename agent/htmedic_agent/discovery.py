"""Finds job cgroups by name, wherever they are, and reports new ones as they appear.

HTCondor names a job's cgroup `[condor]<EXECUTE>_<slot>[.slice]`, with underscores for slashes. The search never enters
a job's cgroup, nor one that belongs to a user: whoever owns a cgroup can make children with any name in it. The
exception is the way down to the agent's own cgroup, for an agent inside a glidein, whose jobs are nested in the pilot's.

Docker names a container's cgroup `docker-<id>.scope` or `<id>`, by its driver. Those are reported too, as they may be jobs.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from htmedic_agent import inotify
from htmedic_agent.mounts import V2, Mounts
from htmedic_protocol.text import printable, shorten

_ANY_SLOT = re.compile(r"(?:condor)?_.*?_([A-Za-z][A-Za-z0-9.-]*\d(?:_\d+)?@.+)")
_CONTAINER = re.compile(r"docker-[0-9a-f]{64}\.scope|[0-9a-f]{64}")


class JobCgroup(NamedTuple):
    path: str
    slot: str
    v2: bool
    starter: int | None = None  # of a container, whose slot has only a short name until the startd has been asked


class ContainerCgroup(NamedTuple):
    path: str
    v2: bool


def slot_named_by(cgroup_name: str, execute_dirs: Sequence[str]) -> str | None:
    """Known EXECUTE directories tell this startd's jobs from those of another on the same machine."""
    name = cgroup_name.removesuffix(".slice")
    if not execute_dirs:
        match = _ANY_SLOT.fullmatch(name)
        return match[1] if match else None
    for folder in sorted(execute_dirs, key=len, reverse=True):
        prefix = folder.rstrip("/").replace("/", "_") + "_"
        if name.removeprefix("condor").startswith(prefix):
            return name.removeprefix("condor").removeprefix(prefix).lstrip("_") or None
    return None


class Discovery:
    def __init__(self, mounts: Mounts, execute_dirs: Sequence[str] = (), watch: bool = True) -> None:
        self.problem: str | None = None
        self._execute_dirs = execute_dirs
        self._trusted_owners = {0, os.geteuid()}
        self._own = [folder + "/" for folder in mounts.folders_of("self").values()]
        self._roots = {
            mount.point: name == V2 for name, mount in mounts.by_controller.items() if name in ("memory", V2)
        }
        self._memory_is_v2 = "memory" not in mounts.by_controller
        self.inotify: inotify.Inotify | None = None
        try:
            self.inotify = inotify.Inotify() if watch else None
        except OSError as error:
            self._cannot_watch(error)

    def scan(self) -> Iterator[JobCgroup | ContainerCgroup]:
        for root, v2 in self._roots.items():
            yield from self._walk(root, v2)

    def changes(self) -> Iterator[JobCgroup | ContainerCgroup | str]:
        """New cgroups, and the paths of removed directories."""
        assert self.inotify is not None
        for mask, path in self.inotify.read():
            if mask & inotify.OVERFLOW:
                yield from self.scan()
            elif mask & inotify.DELETED:
                yield path
            # Asked again: systemd makes a user's cgroup as root, and gives it away once it is being watched.
            elif self._is_trusted(os.path.dirname(path)):
                root = max((root for root in self._roots if path.startswith(root + "/")), key=len, default=None)
                yield from self._consider(path, self._roots[root]) if root else ()

    def close(self) -> None:
        if self.inotify:
            self.inotify.close()

    def _consider(self, path: str, v2: bool) -> Iterator[JobCgroup | ContainerCgroup]:
        name = os.path.basename(path)
        if slot := slot_named_by(name, self._execute_dirs):
            # Under v2 the prefix went when the suffix came. A name with neither holds the job's ssh sessions.
            if not v2 or name.startswith("condor") or name.endswith(".slice"):
                yield JobCgroup(path, shorten(printable(slot), 256), v2)
        elif not slot_named_by(name, ()) or self._holds_the_agent(path):
            if v2 == self._memory_is_v2 and _CONTAINER.fullmatch(name):  # on a hybrid node it is in both hierarchies
                yield ContainerCgroup(path, v2)
            yield from self._walk(path, v2)

    def _holds_the_agent(self, folder: str) -> bool:
        return any(own.startswith(folder + "/") for own in self._own)

    def _is_trusted(self, folder: str) -> bool:
        try:
            return folder in self._roots or os.stat(folder).st_uid in self._trusted_owners
        except OSError:
            return False

    def _walk(self, folder: str, v2: bool) -> Iterator[JobCgroup | ContainerCgroup]:
        if not self._is_trusted(folder):
            return
        try:
            self._watch(folder)  # before listing, so that nothing falls between the two
            with os.scandir(folder) as entries:
                children = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        except OSError:
            return
        for child in children:
            if child not in self._roots:
                yield from self._consider(child, v2)

    def _watch(self, folder: str) -> None:
        try:
            if self.inotify:
                self.inotify.watch(folder)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            raise
        except OSError as error:
            self._cannot_watch(error)

    def _cannot_watch(self, error: OSError) -> None:
        self.problem = f"inotify failed ({error.strerror}), so short jobs are missed; raise the fs.inotify limits"

"""Which keys belong to which node: one small file a node under `keys/nodes/`, read again whenever the folder changes."""

import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

import structlog

from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.files import write_atomically
from htmedic_protocol.jobid import host_of
from htmedic_protocol.keys import KeyPair, ensure_key_pair, parse_key

_NODE_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,199}")
_SETTLED_NS = 50_000_000  # a folder's time is too coarse to tell apart two changes closer than this

log = structlog.get_logger()


@dataclass(frozen=True)
class Enrolled:
    name: str  # the node's Machine in HTCondor
    keys: tuple[str, ...]
    schedds: tuple[str, ...] = ()  # that it may send events for, besides those named after it

    def speaks_for(self, schedd: str) -> bool:
        return host_of(schedd) == self.name or schedd in self.schedds


def controller_keys(state_dir: Path) -> KeyPair:
    state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    return ensure_key_pair(_folder(state_dir / "keys") / "controller.key")


def _folder(path: Path) -> Path:
    """Made with its parent's owner, for when root enrols a node with a controller that runs as someone else."""
    if not path.is_dir():
        path.mkdir(mode=0o700, exist_ok=True)
        if os.geteuid() == 0:
            os.chown(path, path.parent.stat().st_uid, path.parent.stat().st_gid)
    return path


class Enrolment:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._folder = state_dir / "keys" / "nodes"
        self._read_ns: int | None = None
        self._files: dict[str, tuple[tuple[int, int], Enrolled | None]] = {}
        self.by_name: dict[str, Enrolled] = {}
        self.by_key: dict[str, Enrolled] = {}
        self.refresh()

    def refresh(self) -> None:
        """Costs one stat when nothing has changed."""
        try:
            changed_ns = self._folder.stat().st_mtime_ns
            if changed_ns == self._read_ns:
                return
            self._read_ns = changed_ns if abs(time.time_ns() - changed_ns) > _SETTLED_NS else None
            paths = sorted(self._folder.glob("*.json"))
        except FileNotFoundError:
            paths = []
        known, self._files = self._files, {}
        for path in paths:
            try:
                status = path.stat()
            except FileNotFoundError:
                continue
            version = (status.st_ino, status.st_mtime_ns)
            self._files[path.name] = (
                known[path.name] if known.get(path.name, [0])[0] == version else (version, _read(path))
            )
        self.by_name = {node.name: node for _, node in self._files.values() if node}
        self.by_key = {key: node for node in self.by_name.values() for key in node.keys}

    def enrol(self, name: str, key: str, schedds: tuple[str, ...] = (), replace: bool = False) -> bool:
        """A node may hold several keys while one is rotated. False if nothing had to change."""
        name, key = _node_name(name), parse_key(key, f'"{key}"')
        self.refresh()
        if (holder := self.by_key.get(key)) and holder.name != name:
            raise HtmedicError(
                f"that key is enrolled as {holder.name}; each node needs its own, from htmedic-agent key"
            )
        old = self.by_name.get(name)
        keys = (*old.keys, key) if old and not replace else (key,)
        new = Enrolled(name, tuple(dict.fromkeys(keys)), schedds or (old.schedds if old else ()))
        if new != old:
            self._write(new)
        return new != old

    def revoke(self, name: str, key: str | None = None) -> None:
        """One of the node's keys, or the node itself."""
        self.refresh()
        node = self.by_name.get(name.lower())
        if node is None:
            raise HtmedicError(f"no node is enrolled as {name}; htmedic keys list shows those that are")
        key = key and parse_key(key, f'"{key}"')
        if key and key not in node.keys:
            raise HtmedicError(f"{node.name} does not have that key")
        if left := tuple(other for other in node.keys if key and other != key):
            self._write(Enrolled(node.name, left, node.schedds))
        else:
            (self._folder / f"{node.name}.json").unlink()
            self.refresh()

    def _write(self, node: Enrolled) -> None:
        self._state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        _folder(self._folder.parent)
        content = json.dumps({"keys": node.keys, "schedds": node.schedds}) + "\n"
        write_atomically(_folder(self._folder) / f"{node.name}.json", content)
        self.refresh()


def _node_name(name: str) -> str:
    if not _NODE_NAME.fullmatch(name.lower()):
        raise HtmedicError(f'"{name}" is not a node name; use its Machine as condor_status shows it')
    return name.lower()


def _read(path: Path) -> Enrolled | None:
    try:
        data = json.loads(path.read_bytes())
        keys = tuple(parse_key(key, "an entry") for key in data["keys"])
        return Enrolled(_node_name(path.stem), keys, tuple(map(str, data.get("schedds", ()))))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, HtmedicError) as error:
        log.warning("an enrolment cannot be read; enrol that node again", path=str(path), error=str(error))
        return None

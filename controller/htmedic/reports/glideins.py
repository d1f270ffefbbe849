"""The pilots of a glideinWMS factory's entry, from its log folder. See docs/tools/glideins.md."""

import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from htmedic.reports.activity_log import CATEGORIES, COMPLETED, REMOVED, ActivityLog
from htmedic.reports.checkpoint import Unusable, load_checkpoint, pack, save_checkpoint, unpack
from htmedic.reports.log_file import Signature, signature_of
from htmedic.reports.log_set import Progress
from htmedic.reports.pilot_output import PilotOutput, sum_up
from htmedic_protocol.errors import describe_os_error

_LAYOUT = "glideins 1"
_PREFIX = "condor_activity_"


class Glidein(NamedTuple):
    job: str
    category: str
    first_time: float
    start_time: float | None  # of its latest execute event
    last_time: float
    path: str  # `<dir>/job.C.P`, to which .out and .err are added
    output: PilotOutput | None  # once it is Completed


Lists = dict[str, list[Glidein]]  # by category, with every category present


class GlideinReport(NamedTuple):
    categories: Lists
    entered: Lists
    exited: Lists
    inactive: list[str]  # logs that were not read
    warnings: list[str]

    def totals(self) -> dict[str, float | None]:
        return sum_up(glidein.output for glidein in self.categories[COMPLETED] if glidein.output)

    def merge(self, other: "GlideinReport") -> "GlideinReport":
        """A new report of both, such as of two entries. A pilot that is in both is as `other` has it."""
        lists = (
            _by_category({each.path: each for part in pair for group in part.values() for each in group}.values())
            for pair in zip(self[:3], other[:3], strict=True)
        )
        categories, entered, exited = lists
        return GlideinReport(
            categories, entered, exited, self.inactive + other.inactive, self.warnings + other.warnings
        )


class _Kept(NamedTuple):
    """A log between two reads. It stays packed, so that an inactive one costs nothing."""

    signature: Signature | None
    inactive: bool
    packed: bytes


class GlideinLogs:
    """With no `client`, every client's logs. `cache` is a file that carries the last read over to another process."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        client: str | None = None,
        *,
        cache: str | os.PathLike[str] | None = None,
        inactive_after_s: float = 86400,
    ) -> None:
        self._folder = Path(folder)
        self._suffix = f"_{client}.log" if client else ".log"
        self._cache = None if cache is None else Path(cache)
        self._layout = f"{_LAYOUT} {self._folder.resolve()} {self._suffix}"
        self._inactive_after_s = inactive_after_s
        self._lock = threading.Lock()
        self._kept: dict[str, _Kept] = {}
        self._notes: list[str] = []
        try:
            saved = load_checkpoint(self._cache, self._layout) if self._cache else None
            self._kept = {name: _Kept(*kept) for name, kept in (saved or {}).items()}
        except Unusable as problem:
            self._notes.append(f"the cache {cache} {problem}; it is rebuilt, and every pilot counts as entered")

    def read(
        self, everything: bool = False, now: float | None = None, progress: Progress | None = None
    ) -> GlideinReport:
        """What entered and exited is since the read before. `everything` takes in the inactive logs too."""
        with self._lock:
            now = time.time() if now is None else now
            warnings, inactive, kept = [*self._notes], [], {}
            before: dict[str, Glidein] = {}
            after: dict[str, Glidein] = {}
            files = self._files(warnings)
            meter = _Meter(progress, sum(self._new_bytes(name, status) for name, status in files.items()))
            for name in sorted(files.keys() | self._kept.keys()):
                old, status = self._kept.get(name), files.get(name)
                if old and old.inactive and status is None:
                    continue
                if old and old.inactive and status and old.signature == signature_of(status) and not everything:
                    kept[name] = old
                    inactive.append(name)
                    continue
                log = ActivityLog(self._folder / name, old and unpack(old.packed))
                before |= _glideins(log)
                if status:
                    kept[name] = self._update(log, now, status.st_mtime, meter)
                    after |= _glideins(log)
                    warnings += log.warnings
            self._kept, self._notes = kept, []
            return GlideinReport(
                _by_category(after.values()), _not_so_in(before, after), _not_so_in(after, before), inactive, warnings
            )

    def save(self) -> None:
        """Writes the cache, if there is one. Call it once a report has been used, so that no change goes unseen."""
        with self._lock:
            if self._cache:
                save_checkpoint(self._cache, self._layout, self._kept)

    def _files(self, warnings: list[str]) -> dict[str, os.stat_result]:
        files = {}
        for entry in self._folder.iterdir():
            if entry.name.startswith(_PREFIX) and entry.name.removeprefix(_PREFIX).endswith(self._suffix):
                try:
                    files[entry.name] = entry.stat()
                except OSError as error:
                    warnings.append(describe_os_error(error))
        if not files:
            warnings.append(f"{self._folder} has no file named {_PREFIX}*{self._suffix}")
        return {name: status for name, status in files.items() if status.st_size}

    def _new_bytes(self, name: str, status: os.stat_result) -> int:
        old = self._kept.get(name)
        return max(0, status.st_size - (old.signature[1] if old and old.signature else 0))

    def _update(self, log: ActivityLog, now: float, modified: float, meter: "_Meter") -> _Kept:
        over = now - modified > self._inactive_after_s
        try:
            log.read(meter.add)
        except OSError as error:
            log.warnings.append(describe_os_error(error))
            over = False
        for pilot in log.pilots.values():
            log.categorise(pilot, now)
            over = over and pilot.category in (COMPLETED, REMOVED)
        no_log = log.file.why_no_log()
        log.warnings += [no_log] if no_log else log.file.warnings()
        return _Kept(log.signature, over, pack(log.saved()))


class _Meter:
    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress, self._done, self._total = progress, 0, total

    def add(self, count: int) -> None:
        self._done += count
        if self._progress:
            self._progress(self._done, self._total)


def _glideins(log: ActivityLog) -> dict[str, Glidein]:
    found = (
        Glidein(
            f"{pilot.cluster}.{pilot.proc}", pilot.category or "", pilot.first_time, pilot.start_time, pilot.last_time,
            str(log.stem(pilot)), pilot.output if pilot.category == COMPLETED else None,
        )
        for pilot in log.pilots.values()
    )  # fmt: skip
    return {glidein.job: glidein for glidein in found}


def _by_category(glideins: Iterable[Glidein]) -> Lists:
    lists: Lists = {category: [] for category in CATEGORIES}
    for glidein in glideins:
        lists[glidein.category].append(glidein)
    return lists


def _not_so_in(other: dict[str, Glidein], these: dict[str, Glidein]) -> Lists:
    return _by_category(each for job, each in these.items() if job not in other or other[job].category != each.category)

"""The logs that some files, folders and globs stand for, oldest first."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from htmedic.pool.event_fold import FOLDED
from htmedic.reports.log_file import LogFile, Signature, could_begin_a_log, first_time_in, signature_of, start_of
from htmedic_protocol.errors import describe_os_error
from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.eventlog.follow import is_global_log
from htmedic_protocol.text import counted

Progress = Callable[[int, int], None]  # bytes read and bytes to read

_ROTATED = re.compile(r"(.+)\.(old|[1-9]\d{0,3})", re.DOTALL)
_NAMED = 3
_WANTED = FOLDED | {Code.CLUSTER_SUBMIT, Code.CLUSTER_REMOVE}


class LogSet:
    """Folders and globs are searched again at every read. `ignore` is a file of the caller's own among them."""

    def __init__(self, sources: Sequence[str], ignore: Path | None = None) -> None:
        self.logs: dict[str, LogFile] = {}  # by real path
        self._sources = sources
        self._ignore = ignore and os.path.realpath(ignore)
        self._others: dict[Path, Signature] = {}  # found in a folder or by a glob, and no logs
        self._errors: list[str] = []

    def errors(self) -> list[str]:
        """About what was asked for and could not be read."""
        return [*self._errors, *filter(None, (log.why_no_log() for log in self.logs.values()))]

    def warnings(self) -> list[str]:
        found = [warning for log in self.logs.values() if not log.why_no_log() for warning in log.warnings()]
        if others := sorted(map(str, self._others)):
            more = f" and {len(others) - _NAMED:,} more" * (len(others) > _NAMED)
            found.append(
                f"passed over {counted(len(others), 'file')} with no events: {', '.join(others[:_NAMED])}{more}"
            )
        return found

    def read(self, progress: Progress | None = None) -> Iterator[tuple[str, Iterator[list[Event]]]]:
        """Each log's name, with its new events. Raises Rewritten."""
        self._errors = []
        present = self._search()
        done = 0
        total = sum(max(0, size - (log.signature or (0, 0))[1]) for log, size in present) if progress else 0

        def on_bytes(count: int) -> None:
            nonlocal done
            done += count
            if progress:
                progress(done, total)

        def events_of(log: LogFile) -> Iterator[list[Event]]:
            try:
                yield from log.read(on_bytes)
            except OSError as error:
                self._errors.append(describe_os_error(error))

        for log, _ in present:
            yield str(log.path), events_of(log)

    def saved(self) -> list[Any]:
        return [(os.fsencode(real), log.saved()) for real, log in self.logs.items()]

    def restore(self, saved: Sequence[Any]) -> bool:
        """False if the saved logs are not all among these."""
        found = self._expand()
        states = {os.fsdecode(real): state for real, state in saved}
        if not all(real in found and os.path.isfile(real) for real in states):
            return False
        self.logs = {real: LogFile.restored(found[real][0], state, _WANTED) for real, state in states.items()}
        return True

    def _search(self) -> list[tuple[LogFile, int]]:
        found = self._expand()
        oldest = self._take_out_rotated(found)
        new: list[tuple[float, str, LogFile]] = []
        sizes, others = {}, {}
        for real, (path, named) in found.items():
            try:
                status = path.stat()
                sizes[real] = status.st_size
                if real in self.logs:
                    continue
                if not named and self._others.get(path) == signature_of(status):
                    others[path] = signature_of(status)
                    continue
                first = oldest.get(real, path)
                start = start_of(first) if first.is_file() else b""
                began = first_time_in(start, status.st_mtime)
                if began is not None or named or (start.strip() and could_begin_a_log(start)):
                    new.append((began or 0, real, LogFile(path, oldest.get(real), _WANTED)))
                elif start.strip():
                    others[path] = signature_of(status)
            except OSError as error:
                sizes.pop(real, None)
                self._errors.append(describe_os_error(error))
        self._others = others
        self.logs |= {real: log for _, real, log in sorted(new, key=lambda entry: entry[:2])}
        if not self.logs and not self._errors:
            self._errors.append(f"found no HTCondor event log in {', '.join(self._sources)}")
        return [(log, sizes[real]) for real, log in self.logs.items() if real in sizes]

    def _expand(self) -> dict[str, tuple[Path, bool]]:
        """By real path: the path as given, and whether it was asked for by name."""
        found: dict[str, tuple[Path, bool]] = {}
        for source in self._sources:
            source = "/dev/stdin" if source == "-" else source
            pattern = not os.path.lexists(source) and glob.has_magic(source)
            matches = sorted(glob.glob(os.path.expanduser(source), recursive=True)) if pattern else [source]
            if not matches:
                self._errors.append(f"no file matches {source}")
            for match in matches:
                if os.path.isdir(match) or pattern:
                    for path in filter(os.path.isfile, self._walk(match)):
                        found.setdefault(os.path.realpath(path), (Path(path), False))
                else:
                    found[os.path.realpath(match)] = (Path(match), True)
        found.pop(self._ignore or "", None)
        return found

    def _walk(self, top: str) -> Iterator[str]:
        if not os.path.isdir(top):
            yield top
            return
        for folder, folders, names in os.walk(top, onerror=lambda error: self._errors.append(describe_os_error(error))):
            folders[:] = [name for name in folders if not name.startswith(".")]
            yield from (os.path.join(folder, name) for name in names if not name.startswith("."))

    @staticmethod
    def _take_out_rotated(found: dict[str, tuple[Path, bool]]) -> dict[str, Path]:
        """A schedd's log and the files rotated out of it are one log. Gives the oldest file of each such log."""
        rotated = []
        for real, (path, _) in found.items():
            if (match := _ROTATED.fullmatch(real)) and match[1] in found and os.access(real, os.R_OK):
                earlier = range(1, 1 if match[2] == "old" else int(match[2]))
                if all(f"{match[1]}.{number}" in found for number in earlier) and is_global_log(start_of(path)):
                    rotated.append((0 if match[2] == "old" else int(match[2]), match[1], real))
        return {current: found.pop(real)[0] for _, current, real in sorted(rotated)}

"""The lines of a job file to run again. Task N is physical line N, counted from 0."""

from pathlib import Path
from typing import NamedTuple

from htmedic.reports.autopsy.tasks import IN_QUEUE, UNKNOWN, Array, Task, some
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import counted, decode


class JobFile(NamedTuple):
    path: Path
    lines: list[bytes]  # as bytes, since a command must come out exactly as it went in

    @classmethod
    def read(cls, path: Path) -> "JobFile":
        try:
            data = decode(path.read_bytes(), "surrogateescape").encode(errors="surrogateescape")
        except UnicodeDecodeError:
            raise HtmedicError(f"{path} is damaged UTF-16; save it again, as UTF-8") from None
        return cls(path, [line.rstrip() for line in data.splitlines()])

    def jobless(self, scheduler: str) -> set[int]:
        """Blank lines and comments. dSQ runs a comment that is indented."""
        lines = self.lines if scheduler == "slurm" else map(bytes.lstrip, self.lines)
        return {index for index, line in enumerate(lines) if not line or line.startswith(b"#")}

    def misfit(self, array: Array) -> str | None:
        length, needed = len(self.lines), array.size or max(array.tasks, default=-1) + 1
        if length < needed or (array.size is not None and any(self.lines[needed:])):
            why = "; `queue 2`, a slice or an edit moves jobs off their lines" * (array.scheduler == "condor")
            has = f"has {counted(needed, 'job')}" if array.size else f"has a task {needed - 1}, counting from 0"
            name = f"{'cluster' if array.scheduler == 'condor' else 'array'} {array.name}"
            return (
                f"{self.path} has {counted(length, 'line')} and {name} {has}, so it is not the file that was run{why}"
            )
        return None


def note_unrecorded(array: Array, file: JobFile | None) -> None:
    """sacct has no row for a task that was cancelled while pending, nor for an index that was never submitted.

    Nor has an event log any for a job that was not materialized.
    """
    if file and array.rest:
        array.tasks |= dict.fromkeys(range(len(array.tasks), len(file.lines)), array.rest)
    if array.scheduler != "slurm" or array.partial:
        return
    known = file is not None and not file.misfit(array)
    expected = (
        set(range(len(file.lines))) - file.jobless("slurm")
        if file and known
        else range(min(array.tasks), max(array.tasks))
    )
    if missing := [index for index in expected if index not in array.tasks]:
        advice = f"; -s {UNKNOWN} selects such lines" * known
        array.warnings.append(
            f"sacct has no row for {some(missing)}: never submitted, or cancelled while pending{advice}"
        )
        array.tasks |= dict.fromkeys(missing if known else (), Task(UNKNOWN))


def lines_to_rerun(array: Array, file: JobFile, states: set[str]) -> tuple[dict[int, bytes], list[str]]:
    """By index, and warnings."""
    if misfit := file.misfit(array):
        raise HtmedicError(misfit)
    jobless = file.jobless(array.scheduler)
    chosen = [index for index in sorted(array.tasks) if array.tasks[index].state in states and index not in jobless]
    warnings = []
    if submitted := jobless & array.tasks.keys():
        warnings.append(
            f"{file.path}: {counted(len(submitted), 'blank or comment line')} counted as jobs, which will never be printed: "
            f"{some(submitted)} (counting from 0)"
        )
    if replaced := {index for index in chosen if array.tasks[index].replaced}:
        chosen = [index for index in chosen if index not in replaced]
        warnings.append(f"not printed, as htmedic submitted copies that are queued or have run: {some(replaced)}")
    if queued := [index for index in chosen if array.tasks[index].held or array.tasks[index].state in IN_QUEUE]:
        tool = "scancel" if array.scheduler == "slurm" else "condor_rm"
        warnings.append(
            f"still in the queue: {some(queued)}; remove them with {tool} before a rerun, or they may run twice"
        )
    return {index: file.lines[index] for index in chosen}, warnings

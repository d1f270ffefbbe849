"""The state of every job in some event logs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from htmedic.pool.event_fold import fold_event, starts_another_job
from htmedic.pool.jobs import Job, LocalId
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.eventlog.framing import MAX_EVENT_BYTES, whole_events_end
from htmedic_protocol.eventlog.parser import EventParser
from htmedic_protocol.text import counted

_READ_BYTES = 1 << 20


class LogSummary:
    def __init__(self) -> None:
        self.events = 0
        self.skipped = 0
        self.warnings: list[str] = []
        self.jobs: dict[LocalId, Job] = {}

    def read(self, path: Path) -> None:
        parser, found = EventParser(written=path.stat().st_mtime), 0
        for piece in _pieces(path):
            for event in parser.parse(piece):
                found += 1
                if event.cluster >= 0 and event.proc >= 0:
                    job = self.jobs.get((event.cluster, event.proc))
                    if job is None or starts_another_job(job, event):
                        job = self.jobs[event.cluster, event.proc] = Job("", event.cluster, event.proc)
                    fold_event(job, event)
        if parser.skipped and not found:
            raise HtmedicError(f"{path} is not an HTCondor event log; it begins with `{parser.problems[0]}`")
        if parser.skipped:
            pieces = counted(parser.skipped, "piece")
            self.warnings.append(
                f"{path}: skipped {pieces} that could not be read, the first at `{parser.problems[0]}`"
            )
        self.events += found
        self.skipped += parser.skipped

    def as_json(self) -> dict[str, Any]:
        jobs = {
            f"{cluster}.{proc}": {
                "state": job.state,
                "exit_code": job.exit_code,
                "signal": job.signal,
                "hold_code": job.hold_code,
            }
            for (cluster, proc), job in sorted(self.jobs.items())
        }
        return {"events": self.events, "skipped": self.skipped, "jobs": jobs}


def _pieces(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        rest = b""
        while data := file.read(_READ_BYTES):
            data = rest + data
            end = whole_events_end(data) or (len(data) if len(data) > MAX_EVENT_BYTES else 0)
            yield data[:end]
            rest = data[end:]
        yield rest

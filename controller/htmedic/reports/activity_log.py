"""The pilots in one of a glideinWMS factory's activity logs, and the category that each is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htmedic.pool.event_fold import fold_event
from htmedic.pool.jobs import Job, LocalId, State
from htmedic.reports.log_file import LogFile, OnBytes, Rewritten, Signature, signature_of
from htmedic.reports.pilot_output import PilotOutput, never_started, read_or_raise
from htmedic_protocol.errors import describe_os_error
from htmedic_protocol.eventlog.events import Code, Event

CATEGORIES = WAIT, IDLE, RUNNING, HELD, COMPLETED_NO_OUT, COMPLETED, REMOVED = (
    "Wait", "Idle", "Running", "Held", "CompletedNoOut", "Completed", "Removed",
)  # fmt: skip

_BACK_TO_WAIT = frozenset({Code.SUBMIT, Code.EVICTED, Code.SHADOW_EXCEPTION, Code.RECONNECT_FAILED})
_FOLDED_AS_USUAL = frozenset({Code.EXECUTE, Code.TERMINATED, Code.ABORTED, Code.HELD, Code.RELEASED, *_BACK_TO_WAIT})
# Progress reports, file transfers, scripts, and troubles that pass.
_CHANGE_NOTHING = frozenset({3, 6, 8, 16, 28, 33, *range(40, 46), 47, 10, 11, 19, 20, 22, 23, 25, 26, 29, 30})
_BY_STATE = {State.RUNNING: RUNNING, State.HELD: HELD, State.REMOVED: REMOVED}
_OUTPUT_MAY_PRECEDE_S, _OUTPUT_SETTLES_S, _OUTPUT_AWAITED_S = 300, 5, 3600


@dataclass(slots=True)
class Pilot:
    cluster: int
    proc: int
    first_time: float
    last_time: float
    state: str = State.UNKNOWN
    at_site: bool = False  # an idle job has reached the site's queue
    start_time: float | None = None
    end_time: float | None = None
    category: str | None = None  # as last reported
    output: PilotOutput | None = None
    output_signature: Signature | None = None

    def take(self, event: Event) -> None:
        code, self.last_time = event.code, event.time
        if code in _FOLDED_AS_USUAL:
            job = Job("", self.cluster, self.proc, state=State(self.state))
            fold_event(job, event)
            self.state = job.state
            if code != Code.SUBMIT:
                self.at_site = code not in _BACK_TO_WAIT
            if code == Code.EXECUTE:
                self.start_time, self.end_time = event.time, None
            elif code == Code.TERMINATED and self.end_time is None:
                self.end_time = event.time
        elif code not in _CHANGE_NOTHING and self.end_time is None and self.state not in (State.HELD, State.REMOVED):
            self.state, self.at_site = State.IDLE, True


class ActivityLog:
    def __init__(self, path: Path, saved: Sequence[Any] | None = None) -> None:
        self.file = LogFile.restored(path, saved[0]) if saved else LogFile(path)
        self.pilots: dict[LocalId, Pilot] = {(row[0], row[1]): Pilot(*row) for row in (saved[1] if saved else ())}
        self.warnings: list[str] = []

    def saved(self) -> list[Any]:
        return [
            self.file.saved(),
            [[getattr(pilot, name) for name in Pilot.__slots__] for pilot in self.pilots.values()],
        ]

    @property
    def signature(self) -> Signature | None:
        return self.file.signature

    def read(self, on_bytes: OnBytes) -> None:
        try:
            for events in self.file.read(on_bytes):
                for event in events:
                    if event.cluster >= 0 and event.proc >= 0:
                        key = (event.cluster, event.proc)
                        if key not in self.pilots:
                            self.pilots[key] = Pilot(*key, event.time, event.time)
                        self.pilots[key].take(event)
        except Rewritten:
            self.warnings.append(f"{self.file.path} was truncated or replaced; reading it from its start")
            self.file, self.pilots = LogFile(self.file.path), {}
            self.read(on_bytes)

    def stem(self, pilot: Pilot) -> Path:
        return self.file.path.with_name(f"job.{pilot.cluster}.{pilot.proc}")

    def categorise(self, pilot: Pilot, now: float) -> None:
        """A pilot that has terminated is judged afresh each time, as its output arrives with no event."""
        if pilot.state in _BY_STATE:
            pilot.category = _BY_STATE[State(pilot.state)]
        elif pilot.end_time is None or pilot.state == State.IDLE:
            pilot.category = IDLE if pilot.at_site else WAIT
        else:
            pilot.category = COMPLETED if self._take_output(pilot, pilot.end_time, now) else COMPLETED_NO_OUT

    def _take_output(self, pilot: Pilot, ended: float, now: float) -> bool:
        path = Path(f"{self.stem(pilot)}.out")
        given_up = now - ended >= _OUTPUT_AWAITED_S or pilot.category == COMPLETED
        try:
            status = path.stat()
            arrived = status.st_size > 0 and ended - _OUTPUT_MAY_PRECEDE_S < status.st_mtime < now - _OUTPUT_SETTLES_S
            if (arrived or given_up) and pilot.output_signature != signature_of(status):
                pilot.output, pilot.output_signature = read_or_raise(path), signature_of(status)
        except OSError as error:
            arrived = not isinstance(error, FileNotFoundError)
            if arrived:
                self.warnings.append(f"{describe_os_error(error)}; counting a pilot that never started")
            if arrived or given_up:
                pilot.output = pilot.output or never_started()  # a factory deletes old outputs before their logs
        return arrived or given_up

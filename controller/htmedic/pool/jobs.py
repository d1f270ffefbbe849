"""A job and its attempts."""

from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

from htmedic.pool.counters import DagCounts, StartCounts
from htmedic.pool.holds import Clues, Diagnosis, Hold

LocalId = tuple[int, int]  # cluster and proc


class State(StrEnum):
    IDLE = "idle"
    RUNNING = "running"
    SUSPENDED = "suspended"
    HELD = "held"
    COMPLETED = "completed"
    FAILED = "failed"
    REMOVED = "removed"
    UNKNOWN = "unknown"  # gone from the queue and absent from its history, or not described by any event so far


FINISHED = frozenset({State.COMPLETED, State.FAILED, State.REMOVED})
ON_A_NODE = frozenset({State.RUNNING, State.SUSPENDED})
ACTIVE = frozenset({State.IDLE, State.HELD, *ON_A_NODE})
_IDLE = State.IDLE  # looking a member up on its enum is slow enough to show in a long log


class Ending(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    HELD = "held"
    EVICTED = "evicted"
    REMOVED = "removed"
    LOST = "lost"  # the access point lost the node, or the shadow died
    UNKNOWN = "unknown"


class Reviewed(IntEnum):
    """How far an ended attempt has been taken into account."""

    NOT_YET = 0
    UNMEASURED = 1
    MEASURED = 2


@dataclass(slots=True, eq=False)
class Attempt:
    """One start of a job on a node, as the event log or the queue reported it."""

    serial: int  # within the job, in order of discovery
    started: float
    node: str | None = None
    slot: str | None = None
    logged: bool = False  # its execute event was seen
    claimed: int | None = None  # JobCurrentStartDate, by which the queue names it
    ended: float | None = None
    ending: Ending | None = None
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    hold_code: int | None = None  # of the hold or the eviction that ended it
    slot_memory_mb: int | None = None
    request_memory_mb: int | None = None
    usage_mb: int | None = None  # HTCondor's own figure
    cpu_s: float | None = None
    run: int | None = None  # the agent's key for it on `node`
    review: int = Reviewed.NOT_YET
    verdict: str | None = None  # if it ended in a memory kill
    growth_mb_s: float | None = None  # up to that kill, if steady; 0 if it was levelling off


@dataclass(slots=True, eq=False)
class Job:
    schedd: str
    cluster: int
    proc: int
    serial: int = 0  # unique in a store, which the id is not
    submitted: int | None = None
    state: State = State.UNKNOWN
    since: float = 0.0
    queue_time: int = 0  # when the schedd last described it, by the schedd's clock; 0 if it never has
    event_time: float = 0.0
    owner: str | None = None
    batch: str | None = None
    command: str | None = None
    notes: str | None = None  # from the submit event
    request_memory_mb: int | None = None
    request_disk_kb: int | None = None
    request_cpus: int | None = None
    request_gpus: int | None = None
    usage_mb: int | None = None  # HTCondor's own figure, over all attempts
    usage_time: float | None = None
    holds: int | None = None
    hold_code: int | None = None
    hold_subcode: int | None = None
    reason: str | None = None  # why it is held, or was removed
    last_error: str | None = None  # from the events since it last started or was released
    exit_code: int | None = None
    signal: int | None = None
    dag_id: int | None = None
    dag_node: str | None = None
    first_request_mb: int | None = None  # as its owner made it, before any edit that htmedic saw
    user: str | None = None
    success_code: int = 0
    origin: str | None = None  # its schedd's name when it was submitted, by which nodes know it
    cool_down_until: int | None = None  # its schedd offers it to no node before this
    program: str | None = None  # see pool/programs.py
    arguments_mark: int | None = None
    disk_usage_kb: int | None = None  # HTCondor's own figure; at first, the size of its input
    from_factory: bool = False  # which had more to make when the schedd last described it
    problem: str | None = None  # a held job's cause, or a code of `diagnosis/problems.py`
    problem_since: float | None = None
    dag_parents: str | None = None  # the first few of its node's, between commas
    mail: str | None = None  # see pool/mail_wishes.py
    waiting: tuple[str, Any] | None = None  # the finding on why it is idle, which the jobs of one shape share
    start_counts: StartCounts | None = None
    node_counts: DagCounts | None = None  # of a DAG
    clues: Clues | None = None  # to its hold or its removal
    attempts: list[Attempt] = field(default_factory=list)  # by start time
    diagnosis: Diagnosis | None = None  # of its hold
    error_slot: str | None = None  # where `last_error` came from, until the eviction that follows it

    @property
    def id(self) -> str:
        return f"{self.schedd}#{self.cluster}.{self.proc}"

    @property
    def local_id(self) -> LocalId:
        return self.cluster, self.proc

    @property
    def person(self) -> str:
        return self.user or self.owner or ""

    @property
    def hold(self) -> Hold | None:
        held = self.state is State.HELD
        return Hold.of(self.hold_code, self.hold_subcode, self.reason, self.last_error, self.clues) if held else None

    def enter(self, state: State, time: float) -> None:
        """Clears what belonged to the state that it leaves."""
        if state is not self.state:
            self.state, self.since = state, time
            self.hold_code = self.hold_subcode = self.reason = self.diagnosis = self.exit_code = self.signal = None
            self.clues = None
            if state is not _IDLE:
                self.cool_down_until = self.waiting = None

    def add_attempt(self, started: float) -> Attempt:
        """An attempt whose end was never reported is over once the next begins."""
        attempts = self.attempts
        attempt = Attempt(len(attempts), started)
        place = len(attempts)
        while place and attempts[place - 1].started > started:
            place -= 1
        attempts.insert(place, attempt)
        if place and attempts[place - 1].ended is None:
            attempts[place - 1].ended, attempts[place - 1].ending = started, Ending.UNKNOWN
        if place + 1 < len(attempts):
            attempt.ended, attempt.ending = attempts[place + 1].started, Ending.UNKNOWN
        return attempt


def state_after_exit(exit_code: int | None, signalled: bool, success_code: int = 0) -> State:
    if signalled:
        return State.FAILED
    if exit_code is None:
        return State.UNKNOWN
    return State.COMPLETED if exit_code == success_code else State.FAILED

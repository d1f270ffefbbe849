"""What a schedd says about a job, as plain values. An attribute that is missing or of the wrong type is None."""

from typing import NamedTuple

from htmedic.pool.counters import DagCounts, StartCounts
from htmedic.pool.holds import Clues, Hold
from htmedic.pool.jobs import LocalId, State, state_after_exit

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING_OUTPUT, SUSPENDED = range(1, 8)
AWAITING_COMMON_FILES, PREPARING = 9, 10
WAITING = (IDLE, AWAITING_COMMON_FILES, PREPARING)
_STATES = {
    **dict.fromkeys(WAITING, State.IDLE),
    RUNNING: State.RUNNING,
    REMOVED: State.REMOVED,
    HELD: State.HELD,
    TRANSFERRING_OUTPUT: State.RUNNING,
    SUSPENDED: State.SUSPENDED,
}


def status_in(statuses: tuple[int, ...]) -> str:
    """As a ClassAd expression."""
    return " || ".join(f"JobStatus == {status}" for status in statuses)


class JobAd(NamedTuple):
    cluster: int
    proc: int
    submitted: int
    status: int
    entered: int | None = None
    owner: str | None = None
    batch: str | None = None
    command: str | None = None
    request_memory_mb: int | None = None
    request_disk_kb: int | None = None
    request_cpus: int | None = None
    request_gpus: int | None = None
    slot_memory_mb: int | None = None
    usage_mb: int | None = None
    slot: str | None = None  # where it runs, or last ran
    claimed: int | None = None
    holds: int | None = None
    hold_code: int | None = None
    hold_subcode: int | None = None
    reason: str | None = None  # why it is held, or was removed
    exit_code: int | None = None
    signal: int | None = None
    dag_id: int | None = None
    dag_node: str | None = None
    resubmit_of: str | None = None
    user: str | None = None  # `name@domain`. `owner` is the bare name only if that domain is the schedd's own
    success_code: int = 0
    origin: str | None = None  # the schedd's name when the job was submitted
    # For an idle job that has been evicted.
    vacate_code: int | None = None
    vacate_reason: str | None = None
    cool_down_until: int | None = None
    program: str | None = None  # see pool/programs.py
    arguments_mark: int | None = None
    disk_usage_kb: int | None = None
    from_factory: bool = False  # which has more jobs to make
    factory_sizes_mb: tuple[int, ...] = ()  # if htmedic has sized that: what its owner asked for, then each edit
    start_counts: StartCounts | None = None
    node_counts: DagCounts | None = None
    dag_parents: str | None = None
    clues: Clues | None = None  # if it is held, or was removed
    mail: str | None = None  # see pool/mail_wishes.py

    @property
    def asked_mb(self) -> int | None:
        """The request, but for an edit of htmedic's that the job has from its factory."""
        sizes_mb = self.factory_sizes_mb
        return sizes_mb[0] if self.request_memory_mb in sizes_mb else self.request_memory_mb

    @property
    def local_id(self) -> LocalId:
        return self.cluster, self.proc

    @property
    def person(self) -> str:
        """Whom the job belongs to, told apart from a namesake in another domain."""
        return self.user or self.owner or ""

    @property
    def state(self) -> State:
        if self.status == COMPLETED:
            return state_after_exit(self.exit_code, self.signal is not None, self.success_code)
        return _STATES.get(self.status, State.UNKNOWN)

    def hold(self, last_error: str | None = None) -> Hold | None:
        held = self.status == HELD
        return Hold.of(self.hold_code, self.hold_subcode, self.reason, last_error, self.clues) if held else None


class Snapshot(NamedTuple):
    """Ads, and the time by the schedd's clock at or after which they were true. 0 if there are none."""

    ads: list[JobAd]
    as_of: int

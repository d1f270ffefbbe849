"""What rules are given, and what they return."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from htmedic.policy.seen import Avoid
from htmedic.pool.ads import JobAd
from htmedic_protocol.units import format_duration, format_size

MEMORY, DISK = "RequestMemory", "RequestDisk"
JOB_DURATION, EXECUTE_DURATION = "AllowedJobDuration", "AllowedExecuteDuration"
MAX_RETRIES = "JobMaxRetries"


class Inspection(NamedTuple):
    """A job as the schedd described it just before a decision."""

    ad: JobAd
    text: str = "[]"  # the ClassAd: whole if the job may be removed, otherwise the attributes that were asked for
    in_queue: bool = True
    universe: int | None = 5
    resident_mb: int | None = None  # exact, where MemoryUsage is rounded up
    slot_disk_kb: int | None = None
    disk_usage_kb: int | None = None
    job_duration_s: int | None = None
    execute_duration_s: int | None = None
    opted_out: bool = False
    self_managed: str | None = None  # the submit command by which it repairs itself
    uncloneable: str | None = None  # the kind of job, if it is one that must never be cloned
    dag_held: bool = False
    largest_memory_mb: int | None = (
        None  # that any slot which it can match offers: 0 if none matches, None if not known
    )
    largest_disk_kb: int | None = None
    transferring: bool = False
    max_retries: int | None = None
    avoids: Avoid = ()

    @property
    def occasion(self) -> str:
        """Names one hold, or one stay in another state. NumHolds alone would not do, as the owner can reset it."""
        return f"{self.ad.status}/{self.ad.holds}/{self.ad.entered}"

    def value_of(self, attribute: str) -> int | None:
        return {
            MEMORY: self.ad.request_memory_mb,
            DISK: self.ad.request_disk_kb,
            JOB_DURATION: self.job_duration_s,
            EXECUTE_DURATION: self.execute_duration_s,
        }[attribute]


class Kind(StrEnum):
    RAISE_AND_RELEASE = "raise_and_release"
    RELEASE = "release"
    RAISE = "raise"
    LOWER = "lower"
    AVOID = "avoid"
    RESUBMIT = "resubmit"
    REMOVE = "remove"
    HOLD = "hold"
    VACATE = "vacate"
    NOTIFY = "notify"
    NONE = "none"


DESTRUCTIVE = frozenset({Kind.RESUBMIT, Kind.REMOVE, Kind.HOLD, Kind.VACATE})
EDITS = frozenset({Kind.RAISE, Kind.LOWER, Kind.AVOID})  # of the ad alone: the job stays in its state
ASIDES = frozenset({Kind.NOTIFY, Kind.AVOID})  # made beside the decision about the job itself


class Outcome(StrEnum):
    PENDING = "pending"  # journalled, and the call is under way
    UNKNOWN = "unknown"  # the call timed out or its caller died; the queue will be asked
    DONE = "done"
    SUPERSEDED = "superseded"  # the job had changed, so nothing was done
    FAILED = "failed"
    ADVISED = "advised"
    WAITING = "waiting"
    LEFT = "left"


UNSETTLED = frozenset({Outcome.PENDING, Outcome.UNKNOWN})
TRIED = frozenset({*UNSETTLED, Outcome.DONE, Outcome.SUPERSEDED, Outcome.FAILED})


class Change(NamedTuple):
    """In the attribute's own unit. Unless it lowers, `after` is a floor: a request that is there already stays."""

    attribute: str
    before: int | None
    after: int

    def __str__(self) -> str:
        return f"{submit_command(self.attribute)} from {self.shown(self.before)} to {self.shown(self.after)}"

    def shown(self, value: int | None) -> str:
        return "nothing" if value is None else format_amount(self.attribute, value)

    @property
    def submit_line(self) -> str:
        value = {MEMORY: f"{self.after} MB", DISK: f"{-(-self.after // 1024)} MB"}.get(self.attribute, self.after)
        return f"{submit_command(self.attribute)} = {value}"


def submit_command(attribute: str) -> str:
    if attribute == MAX_RETRIES:
        return "max_retries"
    return "".join("_" + letter.lower() if letter.isupper() else letter for letter in attribute).lstrip("_")


def format_amount(attribute: str, value: float) -> str:
    if attribute in (MEMORY, DISK):
        return format_size(value if attribute == MEMORY else value / 1024)
    return f"{value:g}" if attribute == MAX_RETRIES else format_duration(value)


class Past(NamedTuple):
    """An entry in the journal of a job's lineage."""

    own: bool  # about this very job
    occasion: str
    job: str
    rule: str | None  # None if a person asked for it
    kind: Kind
    outcome: Outcome
    time: float
    reason: str
    change: Change | None
    free: bool = False


@dataclass(frozen=True, slots=True)
class Decision:
    kind: Kind
    outcome: Outcome  # PENDING if it is to be carried out
    reason: str
    rule: str | None = None
    change: Change | None = None
    look_again: float | None = None
    notify: bool = False
    over_ceiling: bool = False
    free: bool = False  # it spends none of the job's attempts
    avoid: Avoid = ()


def leave(reason: str, rule: str | None = None, look_again: float | None = None) -> Decision:
    return Decision(Kind.NONE, Outcome.LEFT, reason, rule, look_again=look_again)


def wait(reason: str, rule: str | None, until: float) -> Decision:
    return Decision(Kind.NONE, Outcome.WAITING, reason, rule, look_again=until)

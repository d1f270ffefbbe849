"""Held jobs that were released, the faults that they try, and what came of it. All of these are stored."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from htmedic.pool.holds import Stage


class FaultKey(NamedTuple):
    """What like holds have in common."""

    schedd: str
    person: str
    server: str  # that the reason names, if any
    kind: str
    stage: Stage | None

    @property
    def is_costly(self) -> bool:
        """Whether a job has to run again to meet the fault."""
        return self.stage not in (Stage.INPUT, Stage.START)


class TrialPace(NamedTuple):
    """From the rule that releases the jobs."""

    backoff_s: float = 0
    max_backoff_s: float = 0
    max_attempts: int = 0


@dataclass(slots=True)
class SharedFault:
    """What trials have shown about some like holds. Times are the controller's."""

    key: FaultKey
    pace: TrialPace = field(default_factory=TrialPace)
    wave: int = 0  # how many jobs may be out at once; 0 until a trial has got past
    failures: int = 0  # trials in a row, since these holds began
    earlier_failures: int = 0  # the same, of earlier holds, if no job has got past since
    doublings: int = 0  # of the back-off
    failed: float = 0.0  # when a job last came back, if that ended a trial or the waves
    failed_clusters: list[int] = field(default_factory=list)  # of the latest jobs that came back
    passed_clusters: list[int] = field(default_factory=list)  # of the latest that got past
    mended: float = 0.0  # when a job got past what had seemed lasting
    delay_s: float = 0.0  # of the next trial, so that it keeps clear of other owners' at the same server
    hinted: bool = False  # another owner's job has got past that server, which is worth one trial at once
    hint_used: bool = False


class Remedy(StrEnum):
    RELEASED = "released"
    RAISED = "raised"  # and released
    BY_OTHERS = "by_others"  # a person, a periodic_release or another controller


@dataclass(slots=True)
class Retry:
    """One release of a held job, until the job ends or is held again."""

    serial: int  # of the job
    cluster: int
    proc: int
    occasion: str | None  # the hold, if it was judged
    owner: str  # with the domain, where that is known
    group: str
    remedy: Remedy
    fault: FaultKey | None
    is_trial: bool
    took_s: float  # the attempt that led to the hold
    moved: float  # when it was released, or last started or stopped
    running: bool = False
    counted: bool = False  # it was seen to leave the hold
    passed: bool = False  # the point at which it had failed


class Tally(NamedTuple):
    """To be added to what one remedy has done for one owner's holds of one group."""

    hold_group: str
    owner: str
    remedy: Remedy
    releases: int = 0
    completed: int = 0
    failed: int = 0
    held_again: int = 0
    lost_s: float = 0.0  # in the attempts that were held again

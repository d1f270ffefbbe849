"""What rules return, and what comes of it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from htmedic.diagnosis.findings import Finding, finding
from htmedic.pool.inspections import Avoid

Reason = tuple[Finding, ...]  # the clauses of one sentence


class Kind(StrEnum):
    RAISE_AND_RELEASE = "raise_and_release"
    RELEASE = "release"
    RAISE = "raise"
    LOWER = "lower"
    SIZE_FACTORY = "size_factory"  # the request of the jobs that its cluster has yet to make
    HOLD_FACTORY = "hold_factory"  # these three are only ever done by hand, and to a cluster, not to a job
    RELEASE_FACTORY = "release_factory"
    REMOVE_FACTORY = "remove_factory"
    AVOID = "avoid"
    CLEAR = "clear"  # takes back its steering away from a node
    RESUBMIT = "resubmit"
    REMOVE = "remove"
    HOLD = "hold"
    VACATE = "vacate"
    UNDO = "undo"  # puts back a hold and requests. A removal is taken back by a resubmit
    NOTIFY = "notify"
    NONE = "none"


DESTRUCTIVE = frozenset({Kind.RESUBMIT, Kind.REMOVE, Kind.HOLD, Kind.VACATE})
STEERS = frozenset({Kind.AVOID, Kind.CLEAR})
EDITS = frozenset({Kind.RAISE, Kind.LOWER, Kind.SIZE_FACTORY, *STEERS})  # of the ad alone: the job stays in its state
ASIDES = frozenset({Kind.NOTIFY, Kind.SIZE_FACTORY, *STEERS})  # made beside the decision about the job itself
OF_FACTORIES = frozenset({Kind.HOLD_FACTORY, Kind.RELEASE_FACTORY, Kind.REMOVE_FACTORY})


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
    """In the attribute's own unit. Unless it is lower than `before`, `after` is a floor: a request that is there already stays."""

    attribute: str
    before: int | None
    after: int

    def as_finding(self) -> Finding:
        if self.before == self.after:
            return finding("asks_already", attribute=self.attribute, after=self.after)
        return finding("lower" if self.after < (self.before or 0) else "raise", **self._asdict())


# The detail of a removal whose job has gone without a trace.
PERHAPS_REMOVED = "it has left the queue, and nothing shows whether htmedic removed it or it ended first"


class Result(NamedTuple):
    entry: int  # in the journal
    outcome: Outcome
    detail: str | None = None
    new_cluster: int | None = None
    new_proc: int = 0


class Past(NamedTuple):
    """An entry in the journal of a job's lineage."""

    own: bool  # about this very job
    occasion: str
    job: str
    rule: str | None  # None if a person asked for it
    kind: Kind
    outcome: Outcome
    time: float
    reason: Reason
    change: Change | None
    free: bool = False


@dataclass(frozen=True, slots=True)
class Decision:
    kind: Kind
    outcome: Outcome  # PENDING if it is to be carried out
    reason: Reason
    rule: str | None = None
    change: Change | None = None
    look_again: float | None = None
    notify: bool = False
    over_ceiling: bool = False
    free: bool = False  # it spends none of the job's attempts
    avoid: Avoid = ()


def leave(why: Finding, rule: str | None = None, look_again: float | None = None) -> Decision:
    return Decision(Kind.NONE, Outcome.LEFT, (why,), rule, look_again=look_again)


def wait(why: Finding, rule: str | None, until: float | None = None) -> Decision:
    return Decision(Kind.NONE, Outcome.WAITING, (why,), rule, look_again=until)

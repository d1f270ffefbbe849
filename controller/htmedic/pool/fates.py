"""What came of a repair or a release. The tallies of releases, the journal, the rules and the report all mean this."""

from enum import StrEnum
from typing import NamedTuple

from htmedic.pool.jobs import State


class Fate(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    HELD_AGAIN = "held_again"  # and that stands, whatever a later repair achieves
    RUNNING = "running"
    WAITING = "waiting"
    REMOVED = "removed"
    UNDONE = "undone"
    UNKNOWN = "unknown"


# A job that is held is waiting: for its release to show, for a person, or for the queue to confirm a `ConfirmedHold`.
# A hold that ends before that is found among the job's stored spans.
FATE_IN = {
    State.IDLE: Fate.WAITING,
    State.HELD: Fate.WAITING,
    State.RUNNING: Fate.RUNNING,
    State.SUSPENDED: Fate.RUNNING,
    State.COMPLETED: Fate.COMPLETED,
    State.FAILED: Fate.FAILED,
    State.REMOVED: Fate.REMOVED,
    State.UNKNOWN: Fate.UNKNOWN,
}


class ConfirmedHold(NamedTuple):
    """A hold that the queue has confirmed and that no person chose. Whatever was done before it ends as held again."""

    job: int  # its serial
    occasion: str
    time: float

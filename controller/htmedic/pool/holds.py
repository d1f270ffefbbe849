"""A hold, and what it is taken to mean."""

from enum import StrEnum
from typing import NamedTuple

from htmedic.pool.clauses import HoldClause

PEOPLES_CODES = (1, 15, 16)
BY_A_NODE = (21, 34)  # which judges by exact figures, where a policy in the schedd has rounded ones
# Subcodes of the holds that htmedic places. HTCondor gives them code 1, like anyone's condor_hold.
HELD_BY_RULE, HELD_BY_HAND = 7701, 7702


class Cause(StrEnum):
    MEMORY = "memory"
    DISK = "disk"
    RUNTIME = "runtime"
    TRANSIENT = "transient"
    PERMANENT = "permanent"
    USER = "user"
    SPOOLING = "spooling"
    UNKNOWN = "unknown"


class Overuse(NamedTuple):
    """In the request's own unit: MB of memory, KB of disk, or seconds."""

    cause: Cause
    used: int
    limit: int


class Clues(NamedTuple):
    """What the ad of a held or removed job adds to its reason. It is stored as a list, so a new field goes at the end."""

    overused: tuple[Overuse, ...] = ()
    exit_code: int | None = None  # of its last exit, which may be from an earlier attempt
    signal: int | None = None
    holds_on_exit: bool = False  # its on_exit_hold is true of that exit
    transfer_error: str | None = None  # from its plugin's result ads
    retryable: bool | None = None  # by the same
    clause: HoldClause | None = None  # the true one of the policy's expression


class Hold(NamedTuple):
    code: int | None
    subcode: int | None
    reason: str | None
    clues: Clues | None = None

    @classmethod
    def of(
        cls,
        code: int | None,
        subcode: int | None,
        reason: str | None,
        last_error: str | None,
        clues: Clues | None = None,
    ) -> "Hold":
        """A hold that gives no reason takes it from the error event before it."""
        return cls(code, subcode, last_error if last_error and has_no_reason(reason) else reason, clues)


def has_no_reason(reason: str | None) -> bool:
    return not reason or reason.strip().lower() in ("reason unspecified", "unspecified", "(null)")


class Stage(StrEnum):
    """The point at which a job failed."""

    INPUT = "input"
    START = "start"  # its input had arrived, and its program did not begin
    OUTPUT = "output"  # it had run, so another try costs a whole run


class Diagnosis(NamedTuple):
    """It is stored, so a code never changes its meaning."""

    cause: Cause
    code: str
    needs_naming: bool = False  # a policy placed it, or it is not understood: only a rule that names it may act on it
    # For a hold that the site's policy classifies: the code that htmedic would have given it, and the site's advice.
    built_in: str | None = None
    remedy: str | None = None
    stage: Stage | None = None  # None if it was stopped while it ran or waited, or if that is not known
    of_a_node: bool = False  # the fault is the node's, so the job may do well on another
    quoted: int | str | None = None  # what its words name: an exit code, a signal or an attribute

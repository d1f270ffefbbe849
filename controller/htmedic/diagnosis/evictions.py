"""Why a job was evicted, from the code that HTCondor 24 and later give.

A code below 1000 is one that would have held the job, had its own ladder, a subcode or the site not sent it back to idle.
"""

from collections.abc import Callable
from enum import StrEnum

from htmedic.diagnosis.holds import classify
from htmedic.pool.holds import Cause, Diagnosis, Hold


class Eviction(StrEnum):
    MEMORY = "memory"
    DISK = "disk"
    NODE_MEMORY = "node_memory"
    TRANSFER = "transfer"
    NOT_STARTED = "not_started"
    SCRATCH = "scratch"
    CONTAINER = "container"
    NODE_ERROR = "node_error"
    LOST = "lost"
    PREEMPTED = "preempted"
    NODE_CLOSED = "node_closed"
    POLICY = "policy"
    ASKED_FOR = "asked_for"
    CHECKPOINTED = "checkpointed"
    CLAIM_REFUSED = "claim_refused"
    OTHER = "other"


# Those that a sound node does not cause again and again.
FAULTS = frozenset(
    {Eviction.TRANSFER, Eviction.NOT_STARTED, Eviction.SCRATCH, Eviction.CONTAINER, Eviction.NODE_ERROR, Eviction.LOST}
)
_FIRST_OF_ITS_OWN = 1000
_BY_CODE = {
    code: eviction
    for eviction, codes in {
        Eviction.TRANSFER: (11, 12, 13, 18),
        Eviction.NOT_STARTED: (6, 7, 8, 9, 10, 14, 19, 1003, 1006),
        Eviction.SCRATCH: (1024,),
        Eviction.CONTAINER: (35, 45, 1020, 1021),
        Eviction.NODE_ERROR: (1007, 1012, 1031, 1036),
        Eviction.LOST: (1002, 1008),
        Eviction.PREEMPTED: (1015, 1018, 1019, 1030),
        Eviction.NODE_CLOSED: (1010, 1013, 1014, 1016, 1037),
        Eviction.POLICY: (3, 21, 26, 46, 47, 1000, 1001, 1011),
        Eviction.ASKED_FOR: (1, 1004, 1009, 1017, 1022, 1023),
        Eviction.CHECKPOINTED: (1025,),
        Eviction.CLAIM_REFUSED: (1026, 1027, 1028, 1029, 1032, 1033, 1034, 1035),
    }.items()
    for code in codes
}
FAULT_CODES = tuple(code for code, eviction in _BY_CODE.items() if eviction in FAULTS)


def node_ran_out(reason: str | None) -> bool:
    """Whether the starter put a memory kill down to its node. That has no code of its own."""
    return "node is out of memory" in (reason or "").lower()


def cause_of_eviction(code: int | None, reason: str | None) -> Cause:
    """In the words that serve for holds. Old releases give no code."""
    eviction = _BY_CODE.get(code or 0)
    if node_ran_out(reason):
        return Cause.TRANSIENT
    if eviction is Eviction.ASKED_FOR:
        return Cause.USER
    if eviction in (None, Eviction.POLICY) or (code or 0) < _FIRST_OF_ITS_OWN:
        return classify(_as_a_hold(code, reason)).cause
    return Cause.TRANSIENT


def _as_a_hold(code: int | None, reason: str | None) -> Hold:
    """A policy that evicts has the same reasons as one that holds."""
    by_a_policy = (code or 0) >= _FIRST_OF_ITS_OWN and _BY_CODE.get(code or 0) is Eviction.POLICY
    return Hold(None if by_a_policy else code, None, reason)


def eviction_of(code: int, reason: str | None, classify: Callable[[Hold], Diagnosis] = classify) -> Eviction:
    if node_ran_out(reason):
        return Eviction.NODE_MEMORY
    cause = classify(_as_a_hold(code, reason)).cause
    if cause in (Cause.MEMORY, Cause.DISK):
        return Eviction(cause.value)
    return _BY_CODE.get(code, Eviction.OTHER)

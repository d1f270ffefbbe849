"""What it takes to put a job back as it was before an action by hand. It is journalled with the order."""

from typing import NamedTuple

from htmedic.policy.decisions import Kind, Outcome
from htmedic.pool.holds import HELD_BY_RULE, PEOPLES_CODES

_OF_HOLDS = (Kind.HOLD, Kind.RELEASE, Kind.RAISE_AND_RELEASE, Kind.HOLD_FACTORY, Kind.RELEASE_FACTORY)
_REVERSIBLE = frozenset({*_OF_HOLDS, Kind.RAISE, Kind.LOWER, Kind.REMOVE})


def is_reversible(kind: str, outcome: str) -> bool:
    return kind in _REVERSIBLE and outcome == Outcome.DONE


STAYS_HELD = ", and held as before"  # ends the stored detail of a resubmit whose copy is not released


class FormerHold(NamedTuple):
    code: int
    subcode: int
    reason: str  # a ClassAd string, in old syntax

    @property
    def is_a_persons(self) -> bool:
        return self.code in PEOPLES_CODES and self.subcode != HELD_BY_RULE


class Reversal(NamedTuple):
    release: bool = False
    hold: bool = False
    former_hold: FormerHold | None = None  # takes the place of htmedic's own hold
    request: tuple[str, int] | None = None  # an attribute, and the value that the action gave it
    sources: tuple[tuple[str, str], ...] = ()  # attributes to write back in this order, while `request` stands

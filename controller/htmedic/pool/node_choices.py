"""What a person has decided about a node: that jobs are to avoid it for a time, or that it is mended."""

from collections.abc import Mapping
from typing import NamedTuple

from htmedic.pool.families import Suspect
from htmedic.pool.inspections import Avoid
from htmedic_protocol.units import parse_duration_s

USUAL_AVOIDANCE_S = 86400
_LONGEST_AVOIDANCE_DAYS = 30
_SOUGHT_FOR_AT_LEAST_S = 600


class NodeChoice(NamedTuple):
    """The latest about one node."""

    node: str
    time: float
    who: str
    reason: str | None
    until: int | None  # of the avoidance. None if the node was cleared
    cleared: float = 0.0  # when it last was. Failures from before then count for nothing
    matters_until: float = 0.0  # when any steering that a job may carry for this node will have run out

    @property
    def token(self) -> str:
        """Shared by its entries in the journal, which so count as one action."""
        return f"{self.node}@{self.time}"

    def avoids(self, now: float) -> bool:
        return self.until is not None and self.until > now

    def after(self, earlier: "NodeChoice | None", suspect: Suspect | None) -> "NodeChoice":
        """With what it inherits from the choice that it replaces."""
        ends = (self.until or 0, earlier.matters_until if earlier else 0, suspect.until if suspect else 0)
        return self._replace(
            cleared=self.time if self.until is None else earlier.cleared if earlier else 0.0,
            matters_until=max(self.time + _SOUGHT_FOR_AT_LEAST_S, *ends),
        )

    def clears(self, suspect: Suspect) -> bool:
        return suspect.since <= self.cleared


NodeChoices = Mapping[str, NodeChoice]  # by node


def avoidance_s(given: object) -> float:
    """Raises ValueError with a message for the user."""
    if not 1 <= (for_s := parse_duration_s(given)) <= _LONGEST_AVOIDANCE_DAYS * 86400:
        raise ValueError(f'a node is avoided for between 1s and {_LONGEST_AVOIDANCE_DAYS}d, not for "{given}"')
    return for_s


def avoided_by_hand(choices: NodeChoices, now: float) -> Avoid:
    return tuple(sorted((each.node, each.until) for each in choices.values() if each.until and each.until > now))


def end_cleared(choices: NodeChoices, suspects: Mapping[str, Suspect]) -> None:
    """A cleared suspect is kept, as it still explains the failures of its time."""
    for node, choice in choices.items():
        if (suspect := suspects.get(node)) and choice.clears(suspect):
            suspect.until = min(suspect.until, int(choice.cleared))

"""Where a candidate policy decides otherwise than htmedic did."""

from htmedic.views.answers import Answer


class ReplayedAction(Answer):
    kind: str
    rule: str | None
    acts: bool
    reason: str
    change: dict[str, str | int | None] | None


class ReplayedChoice(Answer):
    summary: str
    reason: str
    actions: list[ReplayedAction]


class Difference(Answer):
    job: str
    owner: str | None
    state: str
    time: float
    taken: ReplayedChoice
    candidate: ReplayedChoice


class DifferenceGroup(Answer):
    taken: str
    candidate: str
    count: int


class Replay(Answer):
    since: float
    occasions: int
    different: int
    groups: list[DifferenceGroup]
    differences: list[Difference]
    caveats: list[str]

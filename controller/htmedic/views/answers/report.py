"""One period against the one before."""

from typing import Literal

from htmedic.views.answers import Answer

Coverage = Literal["whole", "part", "none"]


class Period(Answer):
    since: float
    until: float
    coverage: Coverage
    """How much of it the controller watched, and its records still cover."""
    watched_s: float
    repairs_listed: bool
    """Whether the journal still has all of its repairs."""


class Figure(Answer):
    """A period's figure is null if nothing covers it, or if a part is covered and nothing was seen in that."""

    current: int | float | None
    previous: int | float | None
    change: int | float | None
    """The first less the second. Null unless both periods are covered whole."""


class HoldFigures(Answer):
    holds: Figure
    """Those that began in the period."""
    held_hours: Figure
    """The time in the period that jobs spent held, whenever their holds began."""


class RepairFigures(Answer):
    repairs: Figure
    fates: dict[str, Figure]
    """What has come of them so far."""


class UsageFigures(Answer):
    """Of the attempts that ended in the period, as `/waste` defines them."""

    attempts: Figure
    kills: Figure
    core_hours: Figure
    unused_core_hours: Figure
    lost_core_hours: Figure
    gb_hours: Figure
    unused_gb_hours: Figure
    lost_gb_hours: Figure
    gpu_hours: Figure
    unused_gpu_hours: Figure
    lost_gpu_hours: Figure


class BadNode(Answer):
    node: str
    kind: str
    failures: Figure
    """They count in the period in which it came under suspicion."""


class PoolReport(Answer):
    owner: str | None
    """To whom the token is limited."""
    current: Period
    previous: Period
    notes: list[str]
    """Whole sentences on what the records do not cover."""
    holds: HoldFigures
    holds_by_cause: dict[str, HoldFigures]
    repairs: RepairFigures
    repairs_by_rule: dict[str, RepairFigures]
    repairs_by_hand: RepairFigures
    usage: UsageFigures
    usage_by_owner: dict[str, UsageFigures]
    bad_node_count: Figure
    bad_nodes: list[BadNode]

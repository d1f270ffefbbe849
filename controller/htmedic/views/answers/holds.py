"""Held jobs and their groups."""

from typing import Literal

from htmedic.views.answers import Answer, Counts


class HoldMeaning(Answer):
    cause: str
    summary: str
    """Completes "The job is held because ..."."""
    remedy: str


class RemedyTried(Answer):
    remedy: str
    """`released`, `raised`, or `by_others`: released by a person or by another tool."""
    releases: int
    completed: int
    failed: int
    held_again: int
    lost_s: float
    """In the attempts that were held again."""


class TrialState(Answer):
    owner: str | None
    server: str | None
    state: Literal["trying", "waves", "lasting"]
    costly: bool
    """Each trial takes a whole run."""
    failures: int
    out: int
    """Jobs that were released, and have neither got past the fault nor met it again."""
    running: int
    jobs: list[str]
    """The first few of those."""
    next_trial: float | None


class Experience(Answer):
    tried: list[RemedyTried] = []
    trials: list[TrialState] = []
    sentences: list[str] = []


class HeldJob(HoldMeaning):
    id: str
    group: str
    plan: str
    reason: str | None
    submit_line: str | None
    owner: str | None
    since: float
    hold_code: int | None
    hold_subcode: int | None


class HoldGroup(HoldMeaning):
    group: str
    reason: str
    """With hosts, paths and numbers folded away."""
    example: str | None
    examples: list[str]
    count: int
    oldest: float
    owners: Counts
    sampled: int = 0
    """How many of its jobs `advised`, `plans` and `submit_lines` count, which is all of them."""
    advised: int
    plans: Counts
    submit_lines: Counts = {}
    experience: Experience = Experience()


class Holds(Answer):
    total: int
    groups: list[HoldGroup]
    jobs: dict[str, HeldJob]
    """By `12.0`, or by `schedd#12.0` where two schedds have that id."""


class HoldGroups(Answer):
    total: int
    causes: Counts
    group_count: int
    groups: list[HoldGroup]

"""What the policy expressions of a job and of its site say about its hold. These are stored."""

from enum import StrEnum
from typing import NamedTuple


class Subject(StrEnum):
    """What a clause is about."""

    MEMORY = "memory"
    DISK = "disk"
    RUNTIME = "runtime"
    STARTS = "starts"  # a count of starts, failed starts or holds
    EXIT = "exit"  # how the program ended
    WAITING = "waiting"  # time spent idle or held
    UNDERUSE = "underuse"
    OTHER = "other"

    @property
    def is_resource(self) -> bool:
        """These are spelt as the causes of holds are."""
        return self in (Subject.MEMORY, Subject.DISK, Subject.RUNTIME)


class SiteLimit(NamedTuple):
    """The limit that a site's own attribute sets, in that attribute's unit."""

    value: int | None  # what it is now or, if the job lacks it, the expression's default
    needed: int | None  # the least with which the job would not have been held
    capped: bool = False  # no value would have let the job run on


class HoldClause(NamedTuple):
    """The part of a hold expression that was true."""

    setting: str  # such as periodic_hold or SYSTEM_PERIODIC_HOLD_wall
    text: str
    subject: Subject
    attribute: str | None = None  # of the job, which sets the limit. None if the limit is fixed
    limit: SiteLimit | None = None  # if that is a site's own attribute, and the ad was at hand


class Release(NamedTuple):
    """An expression that will release a hold, or may."""

    setting: str  # periodic_release, or the name of the site's setting
    expression: str
    after_s: int | None  # from the start of the hold. None if that cannot be told
    overdue: bool = False  # it has been true for so long that the schedd is not going to act on it

"""What came of repairs."""

from htmedic.views.answers import Answer, Counts


class JobNow(Answer):
    id: str
    """After resubmissions, that of the last copy."""
    state: str


class RuleRepairs(Answer):
    rule: str | None
    """Null for those by hand."""
    total: int
    fates: Counts


class Repairs(Answer):
    since: float | None
    total: int
    fates: Counts
    """Of `completed`, `failed`, `held_again`, `running`, `waiting`, `removed`, `undone` and `unknown`, those that occur."""
    rules: list[RuleRepairs]

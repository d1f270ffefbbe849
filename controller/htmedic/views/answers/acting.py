"""The journal, previews and pauses."""

from htmedic.views.answers import Answer, Counts
from htmedic.views.answers.repairs import JobNow


class RequestChange(Answer):
    attribute: str
    before: int | None
    after: int
    """In the attribute's own unit."""
    submit_line: str


class JournalEntry(Answer):
    job: str
    id: int
    time: float
    owner: str | None
    kind: str
    outcome: str
    reason: str
    rule: str | None
    who: str
    detail: str | None
    settled: float | None
    change: RequestChange | None
    evidence: list[str]
    new_job: str | None
    action_id: int | None = None
    """Shared by the entries of one action by hand. Null for a rule's own."""
    shown_as: str | None = None
    """`undo` or `edit`, where a person asked for that. `kind` says how it was done, such as `resubmit` or `raise`."""
    undone: bool = False
    can_undo: bool = False
    """It is of a kind that `undo` takes back, and has not been."""
    fate: str | None = None
    """What came of it, if it is a repair: one of the `fates` of `/repairs`."""
    job_now: JobNow | None = None
    """Null if nothing was done, or the job is not in the store."""


class Actions(Answer):
    actions: list[JournalEntry]
    more: bool = False


class ActionGroup(Answer):
    """An action by hand, or one entry of a rule."""

    first: JournalEntry
    count: int
    factories: int
    """Of `count`, the entries that are about a cluster's factory and not a job."""
    jobs: str
    """Their ids in short, such as `schedd#12.0-5, 13.0`."""
    new_jobs: str
    owners: Counts
    kinds: Counts
    outcomes: Counts
    fates: Counts = {}
    """What came of those that are repairs."""
    undone: int
    can_undo: bool


class ActionGroups(Answer):
    groups: list[ActionGroup]
    more: bool


class Pause(Answer):
    who: str
    since: float


class PauseState(Answer):
    paused: Pause | None


class PauseChange(Answer):
    time: float
    who: str
    paused: bool


class Pauses(Answer):
    pauses: list[PauseChange]


class PlannedJob(Answer):
    id: str
    owner: str | None
    state: str
    kind: str
    reason: str
    warning: str | None


class SkippedJob(Answer):
    id: str
    owner: str | None = None
    state: str | None = None
    why: str
    refused: bool = False
    """It makes the whole a failure, as a request beyond every slot or beyond what the token may ask does."""


class Preview(Answer):
    preview: str
    """The key with which to apply it."""
    action: str
    count: int
    unmade: int = 0
    """Of `count`, the jobs that factories have yet to make. In `jobs`, a factory has one row, with its cluster's id."""
    jobs: list[PlannedJob]
    skipped: list[SkippedJob]
    warnings: list[str]
    summary: list[str] = []
    """Whole sentences: what will happen to how many jobs, or why nothing will."""
    irreversible: list[str] = []
    """Whole sentences: what cannot be taken back."""


class JobResult(Answer):
    id: str
    kind: str
    outcome: str
    detail: str | None
    new_job: str | None


class Applied(Answer):
    results: list[JobResult]
    summary: list[str] = []
    """Whole sentences: what was done, what was not, and what will be finished later."""
    action_id: int | None = None
    """What `undo` takes."""
    can_undo: bool = False


class RuleInForce(Answer):
    name: str
    mode: str
    paused: bool = False
    """Its `mode` is `act`, but it only advises until htmedic is resumed."""
    action: str
    state: str
    settings: dict[str, str]
    """As a policy file writes them."""
    last_day: Counts
    """Its decisions by outcome."""
    ever: Counts
    last: float | None
    repairs: Counts = {}
    """Its repairs in the journal, by what came of them."""


class Rules(Answer):
    rules: list[RuleInForce]
    limits: dict[str, str]
    detect: dict[str, str]
    scope: dict[str, str]
    site_holds: list[dict[str, str]]
    repairs_by_hand: Counts = {}

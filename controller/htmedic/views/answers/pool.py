"""The controller, and the pool as a whole."""

from htmedic.views.answers import Answer, Counts
from htmedic.views.answers.acting import JournalEntry, Pause
from htmedic.views.answers.holds import HoldGroups
from htmedic.views.answers.nodes import SuspectNode
from htmedic.views.answers.problems import ProblemGroup
from htmedic.views.answers.repairs import Repairs


class Me(Answer):
    name: str
    role: str
    owner: str | None


class Health(Answer):
    ok: bool
    detail: str | None = None


class NoticeCounts(Answer):
    """Of operators' notices: one for each job or node, and each receiver."""

    sent: int = 0
    waiting: int = 0
    lost: int = 0


class Notice(Answer):
    kind: str
    time: float
    title: str
    detail: str


class DueWork(Answer):
    waits_for: str
    """`turn`, `rate_limit`, `budget`, `breaker`, `schedd`, `collector` or `unexplained`."""
    jobs: int
    oldest_s: float


class ScheddStatus(Answer):
    name: str
    in_sync: bool
    error: str | None
    answered: float | None
    reconciled: float | None
    events: bool
    """An agent is sending its event log."""
    jobs: Counts = {}
    due: list[DueWork] = []
    """Jobs that are due to be judged or acted on, by what they wait for. Oldest first."""
    oldest_due_s: float = 0.0
    waits_for: str | None = None
    """What the oldest waits for."""
    charged_s: float = 0.0
    """The schedd's time that has been charged to its budget since the controller started."""


class RemoteWriteStatus(Answer):
    store: str
    behind_s: float
    sent: int | None
    refused: int | None
    unplaced: int | None
    mistimed: int | None
    problem: str | None


class ControllerStatus(Answer):
    version: str = ""
    started: float = 0.0
    updated: float = 0.0
    simulated: bool = False
    listen: str = ""
    policy_file: str | None = None
    policy_error: str | None = None
    """Why that file was refused when it was last read. The policy from before stays in force."""
    breaker_open: bool = False
    problems: list[str] = []
    notices: list[Notice] = []
    notice_counts: NoticeCounts = NoticeCounts()
    schedds: list[ScheddStatus] = []
    enrolled: int = 0
    messages: Counts = {}
    received: Counts = {}
    remote_write: RemoteWriteStatus | None = None


class NodeCounts(Answer):
    enrolled: int
    reporting: int


class Status(ControllerStatus):
    mode: str
    """`advising`, `acting` or `paused`."""
    paused: Pause | None
    acting_rules: list[str]
    """Those that are set to act, also during a pause."""
    paused_rules: list[str] = []
    """Those of them that a pause keeps from acting."""
    silent_s: float | None = None
    """Set when the controller has stopped answering: for how long. The rest is then what it last stored."""
    jobs: Counts
    holds: Counts
    nodes: NodeCounts
    actions_last_day: Counts


class PoolUsage(Answer):
    """Only of jobs with a fresh sample, so that a node with no agent does not look like waste."""

    measured_jobs: int
    reserved_mb: float
    used_mb: float
    reserved_cores: float
    used_cores: float


class FlaggedJobs(Answer):
    rule: str
    findings: list[str]
    count: int
    owners: Counts
    examples: list[str]


class Survey(Answer):
    time: float
    jobs: Counts
    usage: PoolUsage
    usage_time: float | None = None
    """When `usage` was summed, which in a large pool is earlier."""
    repaired: Counts = {}
    """The jobs repaired in the last day, by their state now."""
    kills: Counts = {}
    flagged: list[FlaggedJobs] = []


class Trend(PoolUsage):
    time: float
    idle: int
    running: int
    suspended: int
    held: int


class Concern(Answer):
    kind: str
    level: str
    title: str
    advice: str
    flaw: str | None = None
    """For the kind `nodes`: the `flaw` by which `/known-nodes` lists them."""


class Overview(Answer):
    status: Status
    attention: list[Concern]
    suspects: list[SuspectNode]
    holds: HoldGroups
    agents: Counts
    survey: Survey
    trends: list[Trend]
    actions: list[JournalEntry]
    job_problems: list[ProblemGroup] = []
    """The worst groups of jobs that need a person and are not held. Failures count for a day."""
    repairs: Repairs | None = None
    """Those of the last day, by rule or by hand."""

"""Nodes, and those that are suspect."""

from htmedic.views.answers import Answer, Counts
from htmedic.views.answers.jobs import ListedJob


class SuspectNode(Answer):
    node: str
    kind: str
    """`black_hole` or `short_of_memory`."""
    since: float
    until: int
    failures: int
    """The attempts that have failed or stalled there, or been its victims, since its failures began."""
    reason: str
    examples: list[str]
    state: str
    """`avoided`; `advised`, if no rule acts on it; `over_cap`, if too many are avoided already; or `expired`."""
    owners: list[str]
    avoided_by_hand: bool = False
    harmed: int = 0
    """The jobs that have failed there, or been its victims, since its failures began."""
    filters: dict[str, str | float] = {}
    """For `/jobs`, which then lists just those."""


class ChosenNode(Answer):
    node: str
    time: float
    who: str
    reason: str | None
    until: int | None
    """The end of the avoidance, or null if the node was cleared."""


class NodeVictims(Answer):
    node: str
    victims: int
    last: float


class SuspectNodes(Answer):
    suspects: list[SuspectNode]
    victims: list[NodeVictims]
    avoided: list[ChosenNode] = []
    """By hand."""


class NodeSummary(Answer):
    name: str
    state: str
    seen: float | None = None
    running: int | None = None
    interval_s: float | None = None
    clock_offset_s: float | None = None
    missing_batches: int | None = None
    last_gap: float | None = None
    """When messages were last lost, or its agent last came back after a time away."""
    unwatched_from: float | None = None
    unwatched_until: float | None = None
    """The last such time away. Null while the agent is still silent."""
    version: str | None = None
    cgroups: str | None = None
    load: float | None = None
    cpus: int | None = None
    memory_mb: float | None = None
    available_mb: float | None = None
    used_mb: float | None = None
    swap_used_mb: float | None = None
    schedds: list[str] = []
    problems: list[str] = []


class Nodes(Answer):
    nodes: list[NodeSummary]


class SlotJob(ListedJob):
    slot: str | None = None
    slot_memory_mb: int | None = None


class NodeFailure(Answer):
    id: str
    owner: str | None
    ended: float
    what: str
    state: str
    """The job's, now."""


class NodeDetail(NodeSummary):
    jobs: Counts
    suspects: list[SuspectNode]
    victims: int
    slots: list[SlotJob]
    recent: list[ListedJob]
    """The last to leave it."""
    ran: Counts = {}
    """The jobs that have had an attempt there, by their state now."""
    harmed: Counts = {}
    """Those of them whose attempt there went wrong."""
    failures: list[NodeFailure] = []
    """The latest such attempts."""
    victim_jobs: int = 0
    """The jobs that it has killed for want of memory since `victims_since`."""
    victims_since: int = 0
    avoided: ChosenNode | None = None
    """By hand."""
    choices: list[ChosenNode] = []
    """Each time that it was avoided or cleared, newest first."""


class KnownNode(NodeSummary):
    flaws: list[str]
    """Any of `silent`, `never seen`, `data gap`, `problem`, `suspect` and `avoided`."""
    running_jobs: int
    failed_jobs: int
    """Since `failed_since`."""


class KnownNodes(Answer):
    total: int
    nodes: list[KnownNode]
    failed_since: int
    """A day ago."""


class NodeChange(Answer):
    node: str
    action: str
    """`avoid` or `clear`."""
    dry_run: bool
    until: int | None
    count: int
    """The jobs in the queues that have to be edited."""
    done: int = 0
    failed: int = 0
    """Edits that were refused or not answered. A running controller tries them again, and sees to the rest of `count`."""
    unreachable: list[str] = []
    """Schedds that could not be asked."""
    summary: list[str]
    warnings: list[str]

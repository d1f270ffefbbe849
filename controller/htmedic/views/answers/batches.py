"""Batches, and what they waste."""

from htmedic.pool.jobs import State
from htmedic.views.answers import Answer, Counts
from htmedic.views.answers.advice import Advice
from htmedic.views.answers.holds import HoldGroup
from htmedic.views.answers.jobs import ListedJob
from htmedic.views.answers.problems import ProblemGroup


class IdRange(Answer):
    """The procs of one cluster or, as in a DAG, consecutive clusters that each have only proc 0."""

    schedd: str
    cluster: int
    last_cluster: int
    first: int
    last: int


class BatchState(Answer):
    state: State
    count: int
    ranges: list[IdRange]
    unlisted: int
    clusters: list[str] | None


class RequestCount(Answer):
    request_mb: int
    jobs: int


class MemoryBin(Answer):
    from_mb: int
    ended: int
    running: int
    killed: int


class MemorySpread(Answer):
    measured: int
    killed: int
    raised: int
    median_mb: float | None
    p95_mb: float | None
    max_mb: float | None
    """These three are of what the jobs are known to have needed."""
    median_bound_mb: float | None = None
    p95_bound_mb: float | None = None
    max_bound_mb: float | None = None
    """The most that those three can be, or null."""
    unwatched: int = 0
    """How many were not watched from start to end."""
    requests: list[RequestCount]
    """As submitted."""
    bin_mb: int
    bins: list[MemoryBin]


class BatchSummary(Answer):
    filters: dict[str, str | int]
    """They select the same jobs in a list of jobs, and in a preview."""
    total: int
    owners: Counts
    schedds: list[str]
    states: list[BatchState]
    memory: MemorySpread
    holds: list[HoldGroup]
    dag_nodes: list[ListedJob]
    advice: Advice | None = None
    problems: list[ProblemGroup] = []
    """Of the jobs that are not held, worst first."""


class Reserved(Answer):
    attempts: int
    kills: int
    core_hours: float
    unused_core_hours: float
    lost_core_hours: float
    gb_hours: float
    unused_gb_hours: float
    lost_gb_hours: float
    disk_gb_hours: float = 0
    unused_disk_gb_hours: float = 0
    lost_disk_gb_hours: float = 0
    gpu_hours: float = 0
    unused_gpu_hours: float = 0
    lost_gpu_hours: float = 0


class OwnerWaste(Reserved):
    owner: str
    batch: str
    """An owner's worst."""
    submit_lines: list[str]
    """The lines of its advice that are worth changing."""
    remark: str | None = None
    """Why they have no request for memory, if that needs saying."""


class BatchWaste(OwnerWaste):
    schedd: str
    request_memory_mb: int
    request_cpus: int


class Waste(Answer):
    since: float
    summed: float | None = None
    """When the running jobs were summed, which in a large pool is some minutes ago."""
    total: Reserved
    owners: list[OwnerWaste]
    batches: list[BatchWaste]
    owner_count: int = 0
    """On all pages, as is `batch_count`."""
    batch_count: int = 0

"""Jobs, alone and in lists."""

from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, create_model

from htmedic.diagnosis.findings import Figure
from htmedic.pool.jobs import State
from htmedic.views.answers import Answer
from htmedic.views.answers.acting import JournalEntry
from htmedic.views.answers.holds import HoldMeaning
from htmedic_protocol.metrics import COUNT, METRICS

_Value = TypeVar("_Value")
IfKnown = Annotated[_Value | None, Field(exclude_if=lambda value: value is None)]


class GpusAndDisk(Answer):
    """As the node's startd gives them. Null is unknown, never idle or empty."""

    gpu_ids: list[str] | None = None
    gpus_busy: float | None = None
    """Lately, summed over its GPUs. Null once the attempt is over."""
    mean_gpus_busy: float | None = None
    """Over the time that was measured."""
    gpu_peak_memory_mb: float | None = None
    """On one GPU. Of several, another may have had more."""
    gpu_time: float | None = None
    """Of the GPU monitor's last report."""
    disk_mb: float | None = None
    peak_disk_mb: float | None = None
    disk_limit_mb: float | None = None
    """The slot's size."""
    disk_time: float | None = None
    """`disk_mb` was measured no earlier than this."""


class MemoryPeak(Answer):
    peak_memory_mb: float | None = None
    """The most that it is known to have needed, without page cache."""
    peak_bound_mb: float | None = None
    """The most that it can have needed. Null if it was killed, had no cgroup, or its end was not seen."""
    watched: bool | None = None
    """From its start to its end, or until now. Null if no agent reported it."""
    approximate: bool = False
    """Its memory is a sum over processes, as it had no cgroup."""


class JobSummary(MemoryPeak, GpusAndDisk):
    id: str
    schedd: str
    cluster: int
    proc: int
    state: State
    since: float
    submitted: int | None
    owner: str | None
    batch: str | None
    command: str | None
    node: str | None
    request_memory_mb: int | None
    request_disk_kb: int | None
    request_cpus: int | None
    request_gpus: int | None
    hold_code: int | None
    hold_subcode: int | None
    cause: str | None
    reason: str | None
    exit_code: int | None
    signal: int | None
    dag_id: int | None
    dag_node: str | None
    cores: float | None
    sampled: float | None
    memory_mb: float | None
    """In use now."""
    kernel_peak_mb: float | None
    """Includes page cache."""
    htcondor_memory_mb: int | None
    htcondor_memory_time: float | None
    htcondor_disk_kb: int | None = None
    problem: str | None = None
    """As far as the store knows. `why` also reads a failed job's stderr, and may name another."""
    cool_down_until: int | None = None
    """After an eviction, its schedd offers it to no node before this."""
    from_factory: bool = False
    """Whether its cluster materializes its jobs late, and has more to make."""


class ListedJob(JobSummary):
    attempts: int


class Jobs(Answer):
    total: int
    jobs: list[ListedJob]
    ranked: Annotated[float | None, Field(exclude=True)] = None
    """For a page: when these jobs were picked out, if that was not now."""


_FIGURES: Any = {
    each.json_key: (int | None if each.unit is COUNT else float | None, None)
    for each in METRICS.values()
    if each.json_key
}


class SamplePoint(create_model("Figures", __base__=Answer, **_FIGURES)):  # type: ignore[misc]
    time: float
    cpu_s: float | None
    frozen: bool


class Culprit(Answer):
    pid: int
    command: str
    state: str
    memory_mb: float


class TreeProcess(Culprit):
    parent: int
    uid: int | None
    started: float
    cpu_s: float
    threads: int
    orphan: bool
    escaped: bool


class Trouble(Answer):
    verdict: str | None
    """On its memory kill: `own_limit`, `victim`, `leak`, `inner_limit` or `unknown`."""
    stalled: bool
    growth_mb_per_hour: float | None
    culprit: Culprit | None
    diagnosis: str | None


class AttemptFigures(Trouble, MemoryPeak, GpusAndDisk):
    number: int
    node: str | None
    slot: str | None
    started: float
    ended: float | None
    ending: str | None
    reason: str | None
    exit_code: int | None
    signal: int | None
    hold_code: int | None
    vacate_code: int | None = None
    eviction: str | None = None
    """What its vacate code means, such as `memory`, `transfer` or `preempted`."""
    slot_memory_mb: int | None
    request_memory_mb: int | None
    htcondor_memory_mb: int | None
    cpu_s: float | None
    source: str | None = None
    kernel_peak_mb: float | None = None
    limit_mb: float | None = None
    escaped_memory_mb: float | None = None
    oom_kills: int | None = None
    samples: list[SamplePoint]
    tree_times: list[float]
    unreadable_history: list[str]


class AttemptDetail(AttemptFigures):
    processes: list[TreeProcess]
    processes_time: float | None
    processes_total: int | None


class JobEvent(Answer):
    """An event of the log, or a difference in the queue, with whatever else that gave."""

    model_config = ConfigDict(extra="allow")

    time: float
    source: str
    code: IfKnown[int] = None
    state: IfKnown[str] = None
    reason: IfKnown[str] = None
    slot: IfKnown[str] = None
    exit_code: IfKnown[int] = None
    signal: IfKnown[int] = None


class TrueClause(Answer):
    """The part of a policy's expression that held the job."""

    setting: str
    text: str
    subject: str
    attribute: str | None
    """Of the job, which sets the limit."""
    limit: int | None
    """What the job ran under, if that is a site's own attribute and a larger value would lift the limit."""
    needed: int | None
    value: int | None
    """What that attribute is now."""


class JobHold(HoldMeaning):
    last_error: str | None
    clause: TrueClause | None = None


class JobHeader(JobSummary):
    hold: JobHold | None
    lineage: list[str]


class IdleFinding(Answer):
    code: str
    figures: dict[str, Figure]


class JobDetail(JobHeader):
    waiting: IdleFinding | None = None
    """Why it is idle, as last analysed. `why` puts it into words."""
    attempts: list[AttemptDetail]
    actions: list[JournalEntry]
    decisions: list[JournalEntry]
    """Those to do nothing."""
    events: list[JobEvent]


class Relative(Answer):
    id: str
    state: State


class NestedProcess(TreeProcess):
    depth: int


class ProcessTree(Answer):
    job: str
    attempt: int
    time: float
    total: int
    processes: list[NestedProcess]


class TimelineAttempt(AttemptFigures):
    job: str
    request_cpus: int | None


class Mark(Answer):
    time: float
    job: str
    what: str
    text: str
    entry: JournalEntry | None = None


class Timeline(Answer):
    job: JobHeader
    family: list[Relative]
    tree: ProcessTree | None
    attempts: list[TimelineAttempt]
    marks: list[Mark]


class WholeAd(Answer):
    ad: dict[str, str] | None

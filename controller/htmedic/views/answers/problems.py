"""Many jobs, grouped by their problems."""

from htmedic.views.answers import Answer, Counts
from htmedic.views.answers.why import Why


class ProblemGroup(Answer):
    problem: str | None
    state: str | None
    """`held` or `failed`, or null for other jobs in the queue."""
    count: int
    owners: Counts
    examples: list[str]
    """As unlike one another as its jobs allow. `cause` and `evidence` are those of the first."""
    filters: dict[str, object] = {}
    """The parameters with which `/jobs` lists them, by the problems that the controller has stored."""
    cause: str = ""
    evidence: list[str] = []
    look_at: str | None = None
    commands: list[str] = []
    """They mend every job of the group, so there are none unless `target` is known."""
    submit_lines: list[str] = []
    guess: bool = False
    alike: bool | None = None
    """Whether its jobs have the same program, requests and ending, hold or obstacle. Null if too many to compare."""
    target: list[str] = []
    """The words that name just these jobs in an HTCondor command, where they are alike and a few words do."""
    more_to_come: bool = False
    """Whether any of its clusters materializes its jobs late, and has more to make."""
    whole_clusters: list[int] = []
    """Then its clusters, if an edit suits all their jobs. Only an edit of a whole cluster reaches those to come."""
    remark: str | None = None
    """How far the example speaks for the rest."""
    unread: bool = False
    """Failed jobs whose stderr `htmedic why` did not get to. Their `problem` rests only on how they ended."""


class Problems(Answer):
    problem: str | None
    """That of the first group, or null if there is none."""
    total: int
    more_to_come: bool = False
    """Of one cluster, whether it has jobs yet to be made, which `total` does not count."""
    states: Counts
    schedds: Counts
    """Each that has any of the jobs, and how many of them are in its queue."""
    groups: list[ProblemGroup]
    """Worst first."""
    untroubled: list[str]
    """A few of the other jobs: the DAGs in the queue, whose problems are not all stored, or else any one."""
    sentences: list[str] = []


class WhyOfCluster(Problems, Why):
    """It also has the keys of one job's answer, which are those of its first job."""

"""Siblings: jobs of one owner and program, in one DAG, batch or cluster, that asked for about the same memory."""

import json
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from htmedic.pool.jobs import Job
from htmedic.pool.kinds import JobKind
from htmedic.pool.lesson import Lesson, size_class
from htmedic.pool.programs import parse_program

_NODES_REMEMBERED = 256
_FAILURES_REMEMBERED = 64  # on each node
_SUCCESSES_REMEMBERED = 64


class FamilyKey(NamedTuple):
    schedd: str
    owner: str
    command: str
    group: str
    size_class: int  # an owner who asks for twice as much for some jobs knows that they differ
    script: str = ""  # that the command runs


def family_key(job: Job) -> FamilyKey | None:
    """None until the queue has described the job."""
    if job.owner is None:
        return None
    group = f"dag {job.dag_id}" if job.dag_id is not None else f"batch {job.batch}" if job.batch else str(job.cluster)
    script = parse_program(job.program).script
    return FamilyKey(job.schedd, job.owner, job.command or "", group, size_class(job.first_request_mb or 0), script)


def family_name(key: FamilyKey) -> str:
    """Under which its lesson is stored."""
    return json.dumps(key if key.script else key[:-1])


class Success(NamedTuple):
    started: float
    node: str


class Starts(NamedTuple):
    """Of one job's failed attempts on one node. A job that is retried there counts once."""

    first: float
    last: float


@dataclass(slots=True)
class TrackRecord:
    """How a family has fared on the nodes lately."""

    successes: deque[Success] = field(default_factory=lambda: deque(maxlen=_SUCCESSES_REMEMBERED))
    failures: dict[str, dict[int, Starts]] = field(default_factory=dict)  # by node and job serial
    cleared: dict[str, float] = field(default_factory=dict)  # for those nodes: when the latest success there started

    def failed(self, node: str, serial: int, started: float) -> None:
        if node not in self.failures:
            starts = (success.started for success in self.successes if success.node == node)
            self.cleared[node] = max(starts, default=0.0)
        jobs = self.failures[node] = self.failures.pop(node, {})
        earlier = jobs.pop(serial, None)
        jobs[serial] = Starts(earlier.first if earlier and earlier.first > self.cleared[node] else started, started)
        if len(jobs) > _FAILURES_REMEMBERED:
            began = jobs.pop(next(iter(jobs))).first
            heir, its = next(iter(jobs.items()))
            if self.cleared[node] < began < its.first:  # a long streak keeps its beginning
                jobs[heir] = Starts(began, its.last)
        if len(self.failures) > _NODES_REMEMBERED:
            self.forget(next(iter(self.failures)))

    def succeeded(self, success: Success) -> None:
        self.successes.append(success)
        if success.node in self.cleared:
            self.cleared[success.node] = max(self.cleared[success.node], success.started)

    def fails_anywhere(self) -> bool:
        """Its failures then say nothing of a node."""
        return len(self.failures) > 1 and not self.successes

    def forget(self, node: str) -> None:
        self.failures.pop(node, None)
        self.cleared.pop(node, None)


@dataclass(slots=True, eq=False)
class Factory:
    """A cluster whose schedd has yet to make some of its jobs."""

    delegate: Job  # one that it has made, with which it is put to the rules
    offered_mb: int | None = None  # the size that they last looked at


@dataclass(slots=True, eq=False)
class Family:
    key: FamilyKey
    lesson: Lesson | None = None
    record: TrackRecord | None = None
    idle: dict[Job, int | None] = field(default_factory=dict)  # in order, each with the size last put to the rules
    running: dict[Job, float] = field(default_factory=dict)  # each with when it was last put to them
    active: float = 0.0
    next_sizing: float = 0.0
    kind: JobKind | None = None  # from when its first job is placed
    factories: dict[int, Factory] = field(default_factory=dict)  # by cluster
    # What a lesson gives for a request, by the lesson's id, with the lesson. Emptied when one changes.
    sizes: dict[tuple[int, int], tuple[Lesson, int | None]] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Suspect:
    """A node that fails jobs which do well elsewhere, or that has run out of memory under them."""

    node: str
    kind: str
    since: float
    until: int
    first_failure: float
    failures: int  # attempts that went wrong there, from the first failure until now or until it was cleared
    streak: int  # the failures that made it suspect
    successes: int  # of siblings on other nodes meanwhile
    examples: list[str]  # job ids
    avoided: bool  # False if the cap on the share of the fleet had been reached
    families: list[FamilyKey]  # those that have failed there

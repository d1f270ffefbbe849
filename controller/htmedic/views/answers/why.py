"""Why a job is as it is."""

from enum import StrEnum
from typing import NamedTuple

from htmedic.pool.jobs import State
from htmedic.views.answers import Answer
from htmedic.views.answers.advice import Advice
from htmedic.views.answers.jobs import JobDetail


class BlockingNode(Answer):
    id: str
    """Its job's or, if it has none, its DAG's."""
    node: str | None
    state: State
    why: str
    problem: str | None = None
    """Its job's."""
    within: list[str] = []
    """The sub-DAGs that it is in, outermost first."""
    sure: bool = True
    """False if only DAGMan's count of failed nodes points to it."""


class Explanation(Answer):
    problem: str | None
    """Null where nothing is wrong, as for a job that is slow but healthy."""
    cause: str
    """One sentence."""
    evidence: list[str] = []
    commands: list[str] = []
    """Pasted into a shell, they mend this very job."""
    submit_lines: list[str] = []
    """They mend the next."""
    cautions: list[str] = []
    """The lines of `evidence` that go wherever `commands` do: what to be sure of before running them."""
    look_at: str | None = None
    """What to look at, where the evidence does not settle it."""
    blocking: list[BlockingNode] = []
    """Of a DAG, the jobs that hold it up."""


class Topic(StrEnum):
    """Of the details beside an explanation."""

    EXIT = "exit"
    COOL_DOWN = "cool_down"
    STARTS = "starts"
    EARLIER_ATTEMPTS = "earlier_attempts"
    LAST_ATTEMPT = "last_attempt"
    VERDICT = "verdict"
    MEMORY = "memory"
    STALL = "stall"
    GPUS_AND_DISK = "gpus_and_disk"
    NODES = "nodes"
    ACTIONS = "actions"
    DECISIONS = "decisions"
    EXPERIENCE = "experience"


class Why(Answer):
    id: str
    state: State
    problem: str | None = None
    """Null for a job with none. A held job's is its `cause`."""
    explanation: Explanation | None = None
    cause: str | None
    """Of its hold."""
    sentences: list[str]
    """The whole answer, as `htmedic why` prints it."""
    heading: str = ""
    """Whose job it is, its state, and since when."""
    details: dict[str, list[str]] = {}
    """By topic: its attempts, the verdict on them, and what was done. `sentences` has those that add to `explanation`."""
    remedy: str | None
    submit_line: str | None
    blocking: list[BlockingNode]
    guess: bool = False
    """Whether `submit_line` is only what to try next, after a kill."""
    advice: Advice | None = None


class Told(NamedTuple):
    """An answer from a store, with what a closer look starts from."""

    why: Why
    job: JobDetail
    from_controller: bool

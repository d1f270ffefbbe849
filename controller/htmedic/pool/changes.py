"""What has changed in the pool since the store last saved it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from htmedic.pool.ads import JobAd
from htmedic.pool.families import Family, Suspect
from htmedic.pool.fates import ConfirmedHold
from htmedic.pool.jobs import Job
from htmedic.pool.nodes import Node, Run
from htmedic.pool.retries import FaultKey, Retry, SharedFault, Tally
from htmedic.pool.usage import Spent, Usage
from htmedic_protocol.eventlog.events import Event


class JobNews(NamedTuple):
    """An event or a queue difference, as it is kept."""

    job: Job
    time: float
    news: Event | JobAd


@dataclass
class Changes:
    jobs: set[Job] = field(default_factory=set)
    measured: set[Job] = field(default_factory=set)  # only HTCondor's figures for their usage, or their runs, changed
    explained: set[Job] = field(default_factory=set)  # only their problem changed
    runs: set[Run] = field(default_factory=set)
    nodes: set[Node] = field(default_factory=set)
    facts: list[JobNews] = field(default_factory=list)
    families: set[Family] = field(default_factory=set)  # whose lesson has changed
    usage: list[Usage] = field(default_factory=list)
    spent: list[Spent] = field(default_factory=list)  # the same, for the report
    cut_short: dict[Job, float] = field(default_factory=dict)  # attempts and facts from that time on are not theirs
    suspects: dict[str, Suspect] | None = None  # all of them, if any has changed
    former_suspects: list[Suspect] = field(default_factory=list)  # whose nodes have come under a new suspicion
    # In these two, None stands for one that is over.
    faults: dict[FaultKey, SharedFault | None] = field(default_factory=dict)
    retries: dict[int, Retry | None] = field(default_factory=dict)
    tallies: list[Tally] = field(default_factory=list)
    confirmed_holds: list[ConfirmedHold] = field(default_factory=list)

"""What the engine takes in."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from htmedic.diagnosis.findings import Finding
from htmedic.policy.model import Policy
from htmedic.policy.orders import Order
from htmedic.pool.ads import Snapshot
from htmedic.pool.jobs import LocalId
from htmedic.pool.node_choices import NodeChoices
from htmedic_protocol.eventlog.events import Event
from htmedic_protocol.messages import Sweep


class NodeHeard(NamedTuple):
    node: str
    sent: float
    arrived: float
    clock: int = 0
    missing: int = 0  # batches that were lost before this one
    sweep: Sweep | None = None


class EventsLogged(NamedTuple):
    schedd: str
    events: Sequence[Event]


@dataclass(frozen=True)
class QuerySent:
    """Until `QueryEnded`, it collects the jobs whose news overtakes its answer."""

    schedd: str
    overtaken: set[LocalId] = field(default_factory=set)
    steady: float | None = None  # when. None if the answer does not come from the schedd


class QueryEnded(NamedTuple):
    query: QuerySent


class AdsRead(NamedTuple):
    query: QuerySent
    snapshot: Snapshot
    asked: Collection[LocalId] = ()  # any of these that did not come is to be looked up
    history_searched: bool = False  # then any that did not come is gone for good


class QueueListed(NamedTuple):
    query: QuerySent
    present: set[LocalId]  # every job in the queue that the engine is to know
    running_untold: int = 0  # the others that are running, which the breaker counts


class JobsMatched(NamedTuple):
    """Those that `Engine.search` found."""

    schedd: str
    jobs: set[LocalId]


class IdleAnalysed(NamedTuple):
    """Why these jobs, of one shape, do not start."""

    query: QuerySent
    finding: Finding
    jobs: Sequence[LocalId]
    to_be_judged: bool = False  # a rule waits for this to stop them


class HistoryUnread(NamedTuple):
    """These were asked for in the queue alone, as the schedd's history gave an error."""

    schedd: str
    jobs: Sequence[LocalId]


class SlotsListed(NamedTuple):
    """The collector answers again, and has slots to tell of."""

    schedd: str


class RoundingRead(NamedTuple):
    schedd: str
    step_mb: int  # to which its configuration rounds a request for memory up


class SyncChanged(NamedTuple):
    schedd: str
    in_sync: bool  # a full listing has just been taken; or else a call has failed


class ScheddForgotten(NamedTuple):
    schedd: str


class ScheddRenamed(NamedTuple):
    old: str
    new: str


class OrdersAnswered(NamedTuple):
    orders: Sequence[Order]


class PolicyChanged(NamedTuple):
    policy: Policy


class PauseRead(NamedTuple):
    paused: bool


class NodeChoicesRead(NamedTuple):
    choices: NodeChoices


class TimePassed(NamedTuple):
    behind: bool = False  # agents' batches are queueing, so what can wait should


Fact = (
    NodeHeard | EventsLogged | QuerySent | QueryEnded | AdsRead | QueueListed | JobsMatched | SlotsListed
    | IdleAnalysed | HistoryUnread | RoundingRead | SyncChanged | ScheddForgotten | ScheddRenamed
    | OrdersAnswered | PolicyChanged | PauseRead | NodeChoicesRead | TimePassed
)  # fmt: skip

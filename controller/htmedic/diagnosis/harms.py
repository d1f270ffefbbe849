"""The attempts that went wrong on each node lately. A node that becomes suspect is charged with those of its time."""

from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple

from htmedic.diagnosis.evictions import FAULT_CODES
from htmedic.diagnosis.kills import Verdict
from htmedic.pool.jobs import Attempt, Ending, Job, LocalId

HELD_BY_A_PERSON = 1
_MOST_ON_A_NODE = 10_000


def was_a_victim(attempt: Attempt) -> bool:
    return attempt.verdict == Verdict.VICTIM and attempt.ending is not Ending.COMPLETED


def went_wrong(attempt: Attempt) -> bool:
    """It failed, was lost, was held but not by a person, or was put back in the queue after a fault or a bad exit."""
    if was_a_victim(attempt):
        return True
    if attempt.ending is Ending.EVICTED:
        return bool(attempt.exit_code) or attempt.signal is not None or attempt.hold_code in FAULT_CODES
    is_fault = attempt.ending is Ending.HELD and attempt.hold_code != HELD_BY_A_PERSON
    return is_fault or attempt.ending in (Ending.FAILED, Ending.LOST)


class Harm(NamedTuple):
    time: float
    schedd: str
    local_id: LocalId
    victim: bool


class Harms:
    def __init__(self) -> None:
        self._by_node: dict[str, dict[tuple[int, int], Harm]] = defaultdict(dict)  # by the job's and attempt's serials

    def add(self, node: str, job: Job, attempt: Attempt, now: float) -> Harm | None:
        """None if the attempt is known already, as one is that stalled before it failed."""
        harms, key = self._by_node[node], (job.serial, attempt.serial)
        if key in harms:
            return None
        harm = harms[key] = Harm(attempt.ended or now, job.schedd, job.local_id, was_a_victim(attempt))
        if len(harms) > _MOST_ON_A_NODE:
            del harms[next(iter(harms))]
        return harm

    def on(self, node: str) -> list[Harm]:
        return list(self._by_node.get(node, {}).values())

    def forget(self, before: float) -> None:
        for node, harms in list(self._by_node.items()):
            for key, _ in list(takewhile(lambda each: each[1].time < before, harms.items())):
                del harms[key]
            if not harms:
                del self._by_node[node]

"""One job as it is put before the rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from htmedic.diagnosis.evidence import Evidence
from htmedic.policy.decisions import EDITS, TRIED, UNSETTLED, Kind, Past
from htmedic.pool.holds import Diagnosis, Hold
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import Job

MOST_EXCUSED = 10  # retries for a lineage that a node was to blame for; any more count like the others


@dataclass
class Case:
    """Everything that a decision rests on."""

    job: Inspection
    known: Job  # as the pool has it, with its attempts
    diagnosis: Diagnosis | None  # of its hold
    evidence: Evidence
    lineage: str
    past: Sequence[Past]
    now: float
    schedd_ahead_s: float = 0.0  # of `now`

    @property
    def entered(self) -> float | None:
        """When it entered its state, on the clock of `now`. Its age is then what the schedd's own clock makes it."""
        entered = self.job.ad.entered
        return None if entered is None else entered - self.schedd_ahead_s

    @property
    def schedd(self) -> str:
        return self.known.schedd

    @cached_property
    def hold(self) -> Hold | None:
        return self.job.ad.hold(self.evidence.last_error)

    @property
    def unsettled(self) -> list[Past]:
        return [entry for entry in self.past if entry.outcome in UNSETTLED and entry.kind is not Kind.NOTIFY]

    @cached_property
    def conditions(self) -> dict[str, bool | None]:
        return dict(self.job.conditions)

    @cached_property
    def this_occasion(self) -> list[Past]:
        occasion = self.job.occasion
        return [entry for entry in self.past if entry.own and entry.occasion == occasion]

    @cached_property
    def excused(self) -> list[tuple[str, str]]:
        """Earlier retries that spent no attempt, by job and occasion."""
        return list(dict.fromkeys((e.job, e.occasion) for e in self._tried if e.free))[:MOST_EXCUSED]

    def attempts(self, rule: str | None = None) -> int:
        """Earlier occasions on which a rule tried something, whatever came of it: a call can commit unseen."""
        occasions = {(entry.job, entry.occasion) for entry in self._tried if rule in (None, entry.rule)}
        return len(occasions.difference(self.excused))

    @cached_property
    def _tried(self) -> list[Past]:
        return [
            entry
            for entry in self.past
            if entry.outcome in TRIED
            and entry.kind is not Kind.NOTIFY
            and not (entry.free and entry.kind in EDITS)
            and entry.rule
            and not (entry.own and entry.occasion == self.job.occasion)
        ]

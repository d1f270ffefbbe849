"""What the engine gives out."""

from dataclasses import dataclass
from typing import NamedTuple

from htmedic.diagnosis.evidence import Evidence
from htmedic.policy.decisions import Decision, Result
from htmedic.policy.reversals import Reversal
from htmedic.pool.factories import id_text
from htmedic.pool.families import Suspect
from htmedic.pool.inspections import Inspection

CONTROLLER = "htmedic"  # the `who` of the controller's own orders


@dataclass(slots=True, eq=False)
class Order:
    """A decision about one job. It is journalled and, if it is pending, carried out."""

    schedd: str
    job: Inspection  # as it was judged
    lineage: str
    decision: Decision
    evidence: Evidence
    who: str = CONTROLLER
    automatic: bool = True  # a rule decided it, and no person confirmed it for this job
    repeated: bool = False  # the journal says the same already
    latest: Inspection | None = None  # the job as it is now, for an order that is taken up again
    undoes: str | None = None  # the token of the action by hand that it takes back
    reversal: Reversal | None = None
    # Filled in as it is carried out.
    entry: int = 0  # in the journal
    token: str = ""  # goes into the reason that HTCondor records, which proves whose call took effect
    note: str = ""  # the rest of that reason
    result: Result | None = None

    @property
    def job_id(self) -> str:
        return id_text(self.schedd, *self.job.ad.local_id)


class Alert(NamedTuple):
    """A node has just become suspect."""

    suspect: Suspect
    steered: bool  # jobs will be kept off it
    excused: bool  # earlier retries after failures there are to spend no attempt
    rule: str | None  # in whose name operators are told, if they are

"""As much of an order as a worker needs to make the call."""

import re
from typing import NamedTuple

from htmedic.policy.decisions import Change, Kind
from htmedic.policy.reversals import Reversal
from htmedic.pool.ads import HELD, RUNNING, SUSPENDED, WAITING, JobAd, status_in
from htmedic.pool.inspections import Avoid
from htmedic.pool.jobs import LocalId
from htmedic.schedd.constraints import Condition

NOTE = "HTMedicAction"


def mark_of(token: str) -> str:
    """Begins the reason that HTCondor records."""
    return f"htmedic[{token}]"


class Judged(NamedTuple):
    """The job as it was when the decision was made. No call touches it once it differs."""

    cluster: int
    proc: int
    submitted: int
    status: int
    holds: int | None
    hold_code: int | None
    entered: int | None

    @classmethod
    def of(cls, ad: JobAd) -> "Judged":
        return cls(ad.cluster, ad.proc, ad.submitted, ad.status, ad.holds, ad.hold_code, ad.entered)

    @property
    def local_id(self) -> LocalId:
        return self.cluster, self.proc

    def condition(self, may_move: bool = False) -> Condition:
        """With `may_move`, a job that is not held may have started or stopped since."""
        same: Condition = (("QDate", self.submitted), ("NumHolds", self.holds))
        if may_move and self.status != HELD:
            return (*same, (f"int({status_in((*WAITING, RUNNING, SUSPENDED))})", 1))
        same += (("JobStatus", self.status), ("EnteredCurrentStatus", self.entered))
        return (*same, ("HoldReasonCode", self.hold_code)) if self.status == HELD else same


class Call(NamedTuple):
    entry: int  # in the journal
    kind: Kind
    job: Judged
    user: str  # or the bare owner, in an order of an earlier release
    token: str  # goes into the reason that HTCondor records, which proves whose call took effect
    note: str  # the rest of that reason
    by_hand: bool = False
    change: Change | None = None
    ad_text: str | None = None  # for a job to clone that has left the queue, and one to raise that has a ladder
    avoid: Avoid = ()
    unreadable: bool = False
    undoes: str | None = None  # the token of the action that it takes back
    reversal: Reversal | None = None
    again: bool = False  # it may have been made before

    @property
    def mark(self) -> str:
        return mark_of(self.token)

    @property
    def quoted_note(self) -> str:
        """As a ClassAd string, for the attribute in which the job's owner can read it."""
        return '"' + re.sub(r'[\x00-\x1f\x7f\\"$]', " ", self.note)[:500] + '"'

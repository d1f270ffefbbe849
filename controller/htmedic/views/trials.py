"""What releases have done for a group of holds, and how its trials stand."""

import json
from collections.abc import Sequence

from htmedic.diagnosis.like_holds import fault_of
from htmedic.policy.trial import is_futile, is_lasting, late_trial, next_trial
from htmedic.pool.holds import Diagnosis, Hold
from htmedic.pool.jobs import Job
from htmedic.pool.retries import FaultKey
from htmedic.store.database import Row, select
from htmedic.store.retries import read_fault, read_out
from htmedic.views.answers.holds import Experience, RemedyTried, TrialState
from htmedic.views.reading import Reader
from htmedic.views.wording import trials as wording

_TRIED = """
    SELECT remedy, sum(releases) AS releases, sum(completed) AS completed, sum(failed) AS failed,
        sum(held_again) AS held_again, sum(lost_s) AS lost_s
    FROM tallies WHERE hold_group = ? GROUP BY remedy ORDER BY sum(releases) DESC, remedy
"""
_TRIALS_TOLD, _JOBS_NAMED = 5, 5


def experience(reader: Reader, held: Sequence[Row]) -> Experience:
    """`held` has some jobs of one group."""
    tried = [RemedyTried.of(row) for row in select(reader.db, _TRIED, (held[0]["hold_group"],))]
    owners = {key: row["owner"] for row in held if (key := _fault_in(row))}
    trials = [state for key, owner in owners.items() if (state := _state(reader, key, owner))][:_TRIALS_TOLD]
    sentences = [*map(wording.tried, tried), *(wording.standing(each, len(owners) > 1) for each in trials)]
    return Experience(tried=tried, trials=trials, sentences=sentences)


def _fault_in(row: Row) -> FaultKey | None:
    job = Job(row["schedd"], row["cluster"], row["proc"], owner=row["owner"], user=row["user"])
    hold = Hold.of(row["hold_code"], row["hold_subcode"], row["reason"], row["last_error"])
    return fault_of(job, hold, Diagnosis(*json.loads(row["diagnosis"])))


def _state(reader: Reader, key: FaultKey, owner: str | None) -> TrialState | None:
    """None unless a rule has tried these holds, and there is something to tell."""
    fault, out = read_fault(reader.db, key), read_out(reader.db, key)
    if fault is None or not fault.pace.max_attempts or not (out or fault.failed or fault.wave):
        return None
    lasting = is_lasting(fault) or is_futile(fault)
    given_up = is_lasting(fault) and key.is_costly and not fault.hinted
    next_at = late_trial(fault) if given_up else next_trial(fault) or fault.failed
    return TrialState(
        owner=owner,
        server=key.server or None,
        state="waves" if fault.wave else "lasting" if lasting else "trying",
        costly=key.is_costly,
        failures=fault.failures + fault.earlier_failures * is_futile(fault),
        out=len(out),
        running=sum(each.running for each in out),
        jobs=[f"{key.schedd}#{each.cluster}.{each.proc}" for each in out[:_JOBS_NAMED]],
        next_trial=None if out or fault.wave else next_at,
    )

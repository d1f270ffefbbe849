"""Whether a decision says anything that the journal does not have already."""

from collections.abc import Sequence
from itertools import takewhile

from htmedic.diagnosis.detectors import DETECTORS
from htmedic.diagnosis.findings import Finding
from htmedic.policy.decisions import ASIDES, Decision, Outcome, Past


def repeats(decision: Decision, earlier: Sequence[Past]) -> bool:
    def essence(each: Decision | Past) -> object:
        return each.rule, each.kind, each.outcome, [_lasting(clause) for clause in each.reason]

    if decision.kind in ASIDES:
        return essence(decision) in map(essence, earlier)
    newest_first = [each for each in reversed(earlier) if each.kind not in ASIDES]
    if decision.outcome is Outcome.WAITING:
        return essence(decision) in map(essence, takewhile(lambda each: each.outcome is Outcome.WAITING, newest_first))
    return [essence(each) for each in newest_first[:1]] == [essence(decision)]


def _lasting(clause: Finding) -> object:
    """A detector's figures may drift for as long as its finding lasts, and the pool's slots come and go."""
    return clause.code if clause.code in (*DETECTORS, "no_larger_slot", "beyond_slots") else clause

"""Steers a job away from the suspect nodes that its family has failed on."""

from htmedic.diagnosis.findings import finding
from htmedic.policy.case import Case
from htmedic.policy.decisions import TRIED, Change, Decision, Kind, Outcome
from htmedic.policy.model import Rule
from htmedic.pool.inspections import MAX_RETRIES


def is_steered(case: Case) -> bool:
    return all(pair in case.job.avoids for pair in case.evidence.avoid)


def is_blamed_on_a_node(case: Case) -> bool:
    return any(node == case.evidence.failed_on for node, _ in case.evidence.avoid)


def steer(rule: Rule, case: Case, outcome: Outcome) -> Decision | None:
    """Also gives back the max_retries that the job has lost there."""
    avoid, retries = case.evidence.avoid, case.job.max_retries
    earlier = [entry for entry in case.past if entry.own and entry.rule and entry.kind is Kind.AVOID]
    changes = (entry.change for entry in earlier if entry.outcome is Outcome.DONE)
    owed = case.evidence.exits_there - sum(change.after - (change.before or 0) for change in changes if change)
    change = Change(MAX_RETRIES, retries, retries + owed) if retries and owed > 0 else None
    if not avoid or (is_steered(case) and not change):
        return None
    if sum(entry.outcome in TRIED for entry in earlier) >= rule.max_attempts:
        return None
    reason = (finding("bad_nodes", nodes=[node for node, _ in avoid]), *([change.as_finding()] if change else []))
    avoid += case.evidence.avoided_by_hand
    return Decision(Kind.AVOID, outcome, reason, rule.name, change, free=True, avoid=avoid)

"""Jobs that automatic rules must leave alone, whatever the policy says. Each answer is the reason why."""

from htmedic.diagnosis.holds import Cause, Diagnosis
from htmedic.policy.decisions import Inspection
from htmedic.policy.model import Action, Policy, Rule, any_glob

_ON_THE_ACCESS_POINT = {7: "scheduler", 12: "local"}


def protection_of(policy: Policy, schedd: str, job: Inspection, diagnosis: Diagnosis | None) -> str | None:
    """From every rule."""
    if diagnosis and diagnosis.cause is Cause.SPOOLING:
        return diagnosis.summary
    if diagnosis and diagnosis.cause is Cause.USER and not diagnosis.needs_naming:
        return f"{diagnosis.summary}, and a person's choice stays"
    if job.opted_out:
        return "its owner opted out with +HTMedic = false"
    if not any_glob(policy.scope.schedds, schedd) or not any_glob(policy.scope.owners, job.ad.owner):
        return "its schedd or owner is outside the policy's scope"
    if job.universe in _ON_THE_ACCESS_POINT:
        return f"it is a {_ON_THE_ACCESS_POINT[job.universe]}-universe job"
    if job.dag_held:
        return "its DAG is on hold"
    return None


def protection_from(rule: Rule, job: Inspection) -> str | None:
    if job.self_managed and not rule.self_managed:
        return f"it manages itself with {job.self_managed}"
    if rule.action is Action.REMOVE and job.ad.dag_id is not None:
        return "it is a DAG node, and removing it would fail the DAG"
    if rule.action is Action.RESUBMIT:
        return never_cloned(job)
    return None


def never_cloned(job: Inspection) -> str | None:
    """Holds for a person's request too."""
    return job.uncloneable and f"it is {job.uncloneable}, which cannot be cloned safely; release it instead"

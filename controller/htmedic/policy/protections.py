"""Jobs that automatic rules must leave alone, whatever the policy says. Each answer is the reason why."""

from htmedic.diagnosis.findings import Finding, finding
from htmedic.policy.model import Action, Policy, Rule, any_glob, any_owner
from htmedic.pool.holds import Cause, Diagnosis
from htmedic.pool.inspections import Inspection

_ON_THE_ACCESS_POINT = {7: "scheduler", 12: "local"}


def protection_of(policy: Policy, schedd: str, job: Inspection, diagnosis: Diagnosis | None) -> Finding | None:
    """From every rule."""
    if diagnosis and diagnosis.cause is Cause.SPOOLING:
        return finding("hold", hold=diagnosis.code)
    if diagnosis and diagnosis.cause is Cause.USER and not diagnosis.needs_naming:
        return finding("persons_choice", hold=diagnosis.code)
    if job.opted_out:
        return finding("opted_out")
    if not any_glob(policy.scope.schedds, schedd) or not any_owner(policy.scope.owners, job.ad):
        return finding("out_of_scope")
    if job.universe in _ON_THE_ACCESS_POINT:
        return finding("on_access_point", universe=_ON_THE_ACCESS_POINT[job.universe])
    if job.unreadable:
        return finding("unreadable", flaw=job.unreadable.flaw.value, attributes=list(job.unreadable.attributes))
    return finding("dag_held") if job.dag_held else None


def protection_from(rule: Rule, job: Inspection) -> Finding | None:
    if job.self_managed and not rule.self_managed:
        return finding("self_managed", command=job.self_managed)
    if rule.action is Action.REMOVE and job.ad.dag_id is not None:
        return finding("dag_node")
    return never_cloned(job) if rule.action is Action.RESUBMIT else None


def never_cloned(job: Inspection) -> Finding | None:
    """Holds for a person's request too."""
    return finding("uncloneable", kind=job.uncloneable) if job.uncloneable else None

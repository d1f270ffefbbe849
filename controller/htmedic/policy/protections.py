"""Jobs that automatic rules must leave alone, whatever the policy says. Each answer is the reason why."""

from htmedic.diagnosis.expressions.releasing import OWN_RELEASE
from htmedic.diagnosis.findings import Finding, finding
from htmedic.policy.model import Action, Policy, Rule, any_glob, any_owner
from htmedic.policy.own_releases import as_finding
from htmedic.pool.ads import HELD
from htmedic.pool.clauses import Release
from htmedic.pool.holds import BY_A_NODE, Cause, Diagnosis
from htmedic.pool.inspections import DISK, MEMORY, Inspection
from htmedic.pool.jobs import ACTIVE

_ON_THE_ACCESS_POINT = {7: "scheduler", 12: "local"}
_LEFT_TO_A_LADDER = (Action.INHERIT, Action.REMOVE, Action.RESUBMIT, Action.HOLD, Action.VACATE)
_LADDERS = {MEMORY: (Cause.MEMORY, "retry_request_memory"), DISK: (Cause.DISK, "retry_request_disk")}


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


def protection_from(rule: Rule, job: Inspection, diagnosis: Diagnosis | None) -> Finding | None:
    if not rule.self_managed and job.release and _yields_to(rule, job.release):
        return as_finding(job.release)
    if not rule.self_managed and (command := _manages_itself_with(rule, job, diagnosis)):
        return finding("self_managed", command=command)
    if rule.action is Action.REMOVE and job.ad.dag_id is not None:
        return finding("dag_node")
    return never_cloned(job) if rule.action is Action.RESUBMIT else None


def _yields_to(rule: Rule, release: Release) -> bool:
    """A job that the site releases is still kept off a bad node."""
    return not release.overdue and (rule.action is not Action.AVOID or release.setting == OWN_RELEASE)


def _manages_itself_with(rule: Rule, job: Inspection, diagnosis: Diagnosis | None) -> str | None:
    """The submit command. A ladder mends no hold but a node's for its own request, so the others are repaired."""
    if job.releases_itself and job.ad.status != HELD and rule.action is not Action.INHERIT:  # part of a repair
        return OWN_RELEASE
    for request in job.own_steps:
        cause, command = _LADDERS[request]
        if diagnosis and diagnosis.cause is cause and job.ad.hold_code in BY_A_NODE:
            return command
        if rule.action in _LEFT_TO_A_LADDER or (rule.action is Action.SIZE and request == MEMORY):
            return command
    return None


def never_cloned(job: Inspection) -> Finding | None:
    """Holds for a person's request too."""
    if job.uncloneable is None:
        return None
    return finding("uncloneable" if job.ad.state in ACTIVE else "cannot_return", kind=job.uncloneable)

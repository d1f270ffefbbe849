"""Holds that HTCondor will release by itself, through the job's periodic_release or the site's."""

from dataclasses import replace

from htmedic.diagnosis.expressions.releasing import OVERDUE_S
from htmedic.diagnosis.findings import Finding, finding
from htmedic.policy.case import Case
from htmedic.policy.decisions import Decision, Kind
from htmedic.pool.clauses import Release

_SOONEST_S = 60


def as_finding(release: Release) -> Finding:
    setting, expression, after_s, overdue = release
    if after_s is None:
        return finding("may_release", setting=setting, expression=expression)
    code = "release_overdue" if overdue else "will_release"
    return finding(code, setting=setting, expression=expression, after_s=after_s)


def noting_the_release(decision: Decision, case: Case) -> Decision:
    """A decision to do nothing tells of the release, and is made again if that has not come long after its time."""
    release = case.job.release
    if release is None or (decision.kind is not Kind.NONE and not release.overdue):
        return decision
    if (told := as_finding(release)) not in decision.reason:
        decision = replace(decision, reason=(*decision.reason, finding("and"), told))
    if release.overdue or release.after_s is None or case.entered is None:
        return decision
    late = max(case.entered + release.after_s + OVERDUE_S + 2, case.now + _SOONEST_S)
    return replace(decision, look_again=min(late, decision.look_again or late))

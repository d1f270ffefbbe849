"""What must be asked of a schedd before its jobs can be judged, and whether its answer is enough."""

from collections.abc import Mapping

from htmedic.diagnosis.reviews import Reviews
from htmedic.policy.case import Case
from htmedic.policy.inquiry import Inquiry
from htmedic.policy.model import Action, Policy
from htmedic.pool.ads import RUNNING, WAITING, status_in
from htmedic.pool.holds import Cause, Diagnosis
from htmedic.pool.inspections import DISK, MEMORY
from htmedic.pool.jobs import Job, LocalId, State

_REQUESTS = {Cause.MEMORY: MEMORY, Cause.DISK: DISK}


def searches(policy: Policy) -> dict[str, str]:
    """By rule: a constraint for the jobs that it is about, and that nothing else brings to notice."""
    unprompted = (Action.INHERIT, Action.LEAVE, Action.SIZE, Action.AVOID)
    return {
        rule.name: f"(({status_in(statuses)}) && time() - EnteredCurrentStatus >= {int(rule.after)}"
        f" && ({rule.when or 'true'})) =?= true"
        for statuses, state in ((WAITING, State.IDLE), ((RUNNING,), State.RUNNING))
        for rule in policy.rules_by_state[state]
        if rule.action not in unprompted and not rule.finding and not rule.problem
    }


def inquiry(policy: Policy, known: Mapping[LocalId, Job | None]) -> Inquiry:
    rules = [rule for rules in policy.rules_by_state.values() for rule in rules]
    return Inquiry(
        {key: _request_to_ask_about(policy, job) if job else None for key, job in known.items()},
        policy.conditions,
        whole=any(rule.action in (Action.REMOVE, Action.RESUBMIT) for rule in rules),
        history=any(job and job.state is State.FAILED for job in known.values()),
        dags=frozenset(job.dag_id for job in known.values() if job and job.dag_id and 0 < job.dag_id < 1 << 31),
        attributes=policy.attributes,
        fit_attributes=policy.limits.check_slots,
    )


def is_unready(policy: Policy, reviews: Reviews, case: Case) -> bool:
    """The job or the policy may have changed while the job was asked for."""
    job, diagnosis = case.job, case.diagnosis
    if case.known.state is State.FAILED and job.ad.state is State.RUNNING:  # the log is ahead of the queue
        return True
    if job.unreadable:
        return False
    if job.unfinished or not case.conditions.keys() >= set(policy.conditions):
        return True
    if _request_to_fit(policy, job.ad.state, diagnosis) not in (None, job.fitted):
        return job.in_queue
    return awaits_verdict(policy, reviews, case.known, diagnosis)


def awaits_verdict(policy: Policy, reviews: Reviews, job: Job, diagnosis: Diagnosis | None) -> bool:
    if job.state is State.FAILED and any(rule.problem for rule in policy.rules_by_state[State.FAILED]):
        return reviews.awaits_verdict(job)
    return diagnosis is not None and diagnosis.cause is Cause.MEMORY and reviews.awaits_verdict(job)


def _request_to_fit(policy: Policy, state: State, diagnosis: Diagnosis | None) -> str | None:
    if not policy.limits.check_slots:
        return None
    if state is State.IDLE and policy.rules_that(Action.SIZE):
        return MEMORY
    return _REQUESTS.get(diagnosis.cause) if diagnosis else None


def _request_to_ask_about(policy: Policy, job: Job) -> str | None:
    """A job from a factory also stands for the idle ones to come."""
    request = _request_to_fit(policy, job.state, job.diagnosis)
    return request or (_request_to_fit(policy, State.IDLE, None) if job.from_factory else None)

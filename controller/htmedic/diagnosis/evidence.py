"""What samples, events, siblings and nodes add to a job's ad. The journal keeps it, so that a decision can be replayed."""

import math
from copy import copy
from dataclasses import dataclass, field
from statistics import median

from htmedic.diagnosis.criteria import Criteria
from htmedic.diagnosis.findings import Finding, finding
from htmedic.diagnosis.kills import Verdict, hold_of, is_loading, outgrown_before
from htmedic.diagnosis.needs import Requests, need_after_kill
from htmedic.diagnosis.reviews import failed_fast
from htmedic.diagnosis.siblings import lesson_size, running_like, size_by, source_of
from htmedic.diagnosis.suspects import finding_about
from htmedic.diagnosis.teaching import OUTGREW
from htmedic.pool.ads import JobAd
from htmedic.pool.families import Family, family_key
from htmedic.pool.inspections import Avoid
from htmedic.pool.jobs import Attempt, Ending, Job, State
from htmedic.pool.lesson import STEP_MB
from htmedic.pool.node_choices import avoided_by_hand
from htmedic.pool.nodes import Run
from htmedic.pool.state import Pool

_MOST_AVOIDED = 50  # nodes in one job's ad
_SUSPECTS_TOLD = 3


@dataclass(slots=True)
class Evidence:
    last_error: str | None = None
    problem: str | None = None  # of a job that is not held
    problem_since: float | None = None
    why_idle: Finding | None = None
    just_analysed: bool = False  # why it is idle, for this very decision
    # A held job's kill.
    verdict: str | None = None
    levelled_off: bool = False
    projected_mb: int | None = None  # at its rate of growth, by the time at which its siblings finish
    # The request that its siblings' lesson gives, and the one that its owner made.
    siblings_mb: int | None = None
    asked_mb: int | None = None
    factory_mb: int | None = None  # the same, for the jobs that its factory has yet to make
    step_mb: int = STEP_MB  # to which the pool rounds them up
    # A running job's run, which says nothing after `fresh_until`.
    run: Run | None = None
    fresh_until: float = 0.0
    # Nodes.
    failed_on: str | None = None  # where it has just failed fast, or stalled
    avoid: Avoid = ()
    avoided_by_hand: Avoid = ()  # which a rule that steers it must keep
    exits_there: int = 0  # its failed exits on those nodes
    failed_reruns: int = 0  # trials in a row, of like holds, that each cost a run
    next_rerun: float | None = None  # when they stop counting against this job
    fault_mended: bool = False  # since it was held, a job held like it has got past what had seemed lasting
    findings: list[Finding] = field(default_factory=list)  # what a person is told of all this


def live_run(pool: Pool, job: Job) -> tuple[Run | None, float]:
    """A running job's run, and until when its samples are fresh.

    None unless a cgroup counts all of the job's processes: otherwise a container's or an orphan's work is unseen.
    """
    run = pool.last_run(job) if job.state is State.RUNNING else None
    if run is None or run.ended is not None or run.source == "processes" or run.node not in pool.nodes:
        return None, 0.0
    last = run.latest
    if last.sampled is None or last.cpu_ms is None:
        return None, 0.0
    return run, pool.nodes[run.node].fresh_until(run, last.sampled) + pool.lag_s


def gather(pool: Pool, criteria: Criteria, job: Job, ad: JobAd, now: float) -> Evidence:
    evidence, key = Evidence(job.last_error), family_key(job)
    family = pool.families.get(key) if key else None
    attempt = job.attempts[-1] if job.attempts and job.attempts[-1].claimed == ad.claimed else None
    if hold := ad.hold(job.last_error):
        evidence.findings.append(finding("held", code=hold.code, subcode=hold.subcode, reason=hold.reason))
    elif ad.state is job.state:
        evidence.problem, evidence.problem_since = job.problem, job.problem_since
        evidence.why_idle = Finding(*job.waiting) if job.waiting and job.waiting[0] == job.problem else None
    if ad.state is State.RUNNING and attempt and attempt.ended is None:
        _add_activity(evidence, pool, criteria, job)
    elif ad.state is State.IDLE and family and job.first_request_mb:
        evidence.siblings_mb, evidence.step_mb = lesson_size(pool, family, job, now)
        evidence.asked_mb = job.first_request_mb
    elif attempt:
        _add_memory(evidence, pool.run_of(attempt))
        if attempt.verdict and hold_of(job, attempt):
            _add_kill(evidence, pool, job, attempt, family, is_loading(criteria.thresholds, attempt), now)
        if attempt.verdict == Verdict.VICTIM or failed_fast(criteria, job, attempt):
            evidence.failed_on = attempt.node
    if family and (factory := family.factories.get(job.cluster)) and factory.delegate is job:
        evidence.factory_mb, evidence.step_mb = lesson_size(pool, family, job, now)
        evidence.asked_mb = job.first_request_mb
    if (evidence.siblings_mb or evidence.factory_mb) and family and (criteria.sizes_siblings or not hold):
        _add_siblings(evidence, family, job, now)
    if key and (suspects := pool.avoided_by(key, now)[-_MOST_AVOIDED:]):
        since = {suspect.node: suspect.first_failure for suspect in suspects}
        exits = (each for each in job.attempts if each.ending is Ending.FAILED and failed_fast(criteria, job, each))
        evidence.avoid = tuple((suspect.node, suspect.until) for suspect in suspects)
        evidence.avoided_by_hand = avoided_by_hand(pool.node_choices, now)
        evidence.exits_there = sum(each.started >= since.get(each.node or "", math.inf) for each in exits)
        evidence.findings += map(finding_about, suspects[:_SUSPECTS_TOLD])
    return evidence


def _add_activity(evidence: Evidence, pool: Pool, criteria: Criteria, job: Job) -> None:
    run, evidence.fresh_until = live_run(pool, job)
    if run is None:
        return
    evidence.run = copy(run)
    after_s = min((each.after_s for each in criteria.detectors), default=math.inf)
    if run.quiet_s() >= after_s:
        evidence.failed_on = None if job.request_gpus else run.node
        evidence.findings.append(finding("quiet", node=run.node, quiet_s=run.quiet_s()))
    elif (cores := run.mean_cores(after_s, job.since)) is not None:
        evidence.findings.append(finding("cores_used", node=run.node, cores=cores))


def _add_memory(evidence: Evidence, run: Run | None) -> None:
    if run is None:
        return
    last = run.latest
    figures = {"demand_kib": last.max_demand_kib, "peak_kib": last.peak_kib, "limit_kib": run.limit_kib}
    if any(figures.values()) or run.oom_kills:
        about = {"approximate": bool(run.approximate), "killed": bool(run.oom_kills)}
        evidence.findings.append(finding("memory_measured", node=run.node, **figures, **about))


def _add_kill(
    evidence: Evidence, pool: Pool, job: Job, attempt: Attempt, family: Family | None, loading: bool, now: float
) -> None:
    limit_mb, asked_mb, growth_mb_s = attempt.slot_memory_mb or 0, job.first_request_mb, attempt.growth_mb_s
    evidence.verdict, evidence.asked_mb = attempt.verdict, asked_mb
    evidence.levelled_off = growth_mb_s == 0 and not outgrown_before(job, attempt)
    if family and (source := source_of(family, job, now)):
        lesson = source.lesson
        if asked_mb and attempt.verdict != Verdict.VICTIM:
            need = need_after_kill(lesson, limit_mb, Requests(asked_mb), running_like(pool, family, job))
            evidence.siblings_mb = size_by(need, asked_mb)
        if lesson.runtimes_s and growth_mb_s and attempt.ended and not loading:
            left_s = median(lesson.runtimes_s) - (attempt.ended - attempt.started)
            evidence.projected_mb = math.ceil(limit_mb + growth_mb_s * left_s) if left_s > 0 else None
    if evidence.levelled_off:
        evidence.findings.append(finding("levelling_off"))
    elif evidence.projected_mb:
        evidence.findings.append(finding("growing_to", growth_mb_s=growth_mb_s, projected_mb=evidence.projected_mb))
    elif growth_mb_s:
        evidence.findings.append(finding("growing", growth_mb_s=growth_mb_s))


def _add_siblings(evidence: Evidence, family: Family, job: Job, now: float) -> None:
    """A job is no sibling of its own."""
    if (source := source_of(family, job, now)) is None:
        return
    lesson, own_kill = source.lesson, any(each.verdict in OUTGREW for each in job.attempts)
    sizes_mb = [*lesson.peaks, *(slot_mb for _, slot_mb in lesson.fits + lesson.loose)]
    killed = max(0, round(sum(lesson.kills.values())) - own_kill)
    if sizes_mb or killed:
        finished = {"finished": lesson.completions, "within_mb": max(sizes_mb, default=None)}
        kills = {"killed": killed, "killed_at_mb": max(lesson.kills, default=None)}
        code = "earlier_jobs" if source.inherited else "siblings"
        evidence.findings.append(finding(code, **finished, **kills, running=len(family.running)))

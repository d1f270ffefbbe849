"""What the samples, the events and the siblings say about the attempt that a decision concerns."""

import math
import time
from collections.abc import Iterator
from statistics import median

from htmedic.control.repairs import Witness
from htmedic.diagnosis.kills import Verdict, hold_of, outgrown_before
from htmedic.policy.findings import activity, mean_cores
from htmedic.policy.model import Policy
from htmedic.policy.seen import Seen
from htmedic.policy.siblings import lesson_size
from htmedic.policy.watch import failed_fast
from htmedic.pool.ads import JobAd
from htmedic.pool.families import Family, family_key
from htmedic.pool.jobs import Attempt, Ending, Job, State
from htmedic.pool.nodes import Run
from htmedic.pool.state import Pool
from htmedic_protocol.units import format_duration, format_size

_MOST_AVOIDED = 50  # nodes in one job's ad


def witness(pool: Pool, job: Job | None, ad: JobAd, policy: Policy | None = None, now: float | None = None) -> Witness:
    if job is None:
        return Witness()
    policy, now = policy or Policy(), now or time.time()
    key = family_key(job)
    family = pool.families.get(key) if key else None
    attempt = job.attempts[-1] if job.attempts and job.attempts[-1].claimed == ad.claimed else None
    run = pool.run_of(attempt) if attempt else None
    seen, evidence = Seen(), list[str]()
    if ad.state is State.RUNNING and attempt and attempt.ended is None:
        seen = activity(run, pool.nodes.get(attempt.node or ""), job.since)
        seen = seen._replace(failed_on=attempt.node) if pool.quiet.get(job) else seen
        evidence += _activity(policy, seen, attempt)
    elif ad.state is State.IDLE and family and job.first_request_mb:
        seen = Seen(siblings_mb=lesson_size(pool, family, job.first_request_mb), asked_mb=job.first_request_mb)
    elif attempt:
        if attempt.verdict and hold_of(job, attempt):
            seen = _kill(job, attempt, family)
        if attempt.verdict == Verdict.VICTIM or failed_fast(policy, job, attempt):
            seen = seen._replace(failed_on=attempt.node)
        evidence += [*_memory(run), *_growth(seen, attempt)]
    if seen.siblings_mb and family:
        evidence += _siblings(family)
    if key and (suspects := pool.avoided_by(key, now)[-_MOST_AVOIDED:]):
        since = {suspect.node: suspect.first_failure for suspect in suspects}
        exits = (each for each in job.attempts if each.ending is Ending.FAILED and failed_fast(policy, job, each))
        seen = seen._replace(
            avoid=tuple((suspect.node, suspect.until) for suspect in suspects),
            exits_there=sum(each.started >= since.get(each.node or "", math.inf) for each in exits),
        )
        evidence += [f"Node {suspect.node} is suspect: {suspect.reason}." for suspect in suspects[:3]]
    return Witness(job.last_error, evidence, seen)


def _kill(job: Job, attempt: Attempt, family: Family | None) -> Seen:
    limit_mb, asked_mb = attempt.slot_memory_mb or 0, job.first_request_mb
    levelled_off = attempt.growth_mb_s == 0 and not outgrown_before(job, attempt)
    seen = Seen(attempt.verdict, levelled_off, asked_mb=asked_mb)
    if family and family.lesson and asked_mb and attempt.verdict != Verdict.VICTIM:
        seen = seen._replace(siblings_mb=family.lesson.retry_after(limit_mb, asked_mb, len(family.running)))
    if family and family.record and family.record.successes and attempt.growth_mb_s and attempt.ended:
        left_s = median(each.lasted_s for each in family.record.successes) - (attempt.ended - attempt.started)
        if left_s > 0:
            seen = seen._replace(projected_mb=math.ceil(limit_mb + attempt.growth_mb_s * left_s))
    return seen


def _memory(run: Run | None) -> Iterator[str]:
    if run is None or (last := run.latest).sampled is None:
        return
    figures = []
    if last.max_demand_kib:
        figures.append(f"{'about ' * run.approximate}{format_size(last.max_demand_kib / 1024)} in use at most")
    if last.peak_kib:
        figures.append(f"a kernel peak of {format_size(last.peak_kib / 1024)}")
    if run.limit_kib:
        figures.append(f"a limit of {format_size(run.limit_kib / 1024)}")
    if run.oom_kills:
        figures.append("a kill by the kernel for want of memory")
    if figures:
        yield f"The agent on {run.node} saw {', '.join(figures)}."


def _growth(seen: Seen, attempt: Attempt) -> Iterator[str]:
    if seen.levelled_off:
        yield "Its memory was levelling off just under its limit, so a smaller step should do."
    elif seen.verdict and attempt.growth_mb_s:
        reach = f", to reach {format_size(seen.projected_mb)} when its siblings finish" if seen.projected_mb else ""
        yield f"Its memory was growing steadily, by {format_size(attempt.growth_mb_s * 3600)} an hour{reach}."


def _siblings(family: Family) -> Iterator[str]:
    if lesson := family.lesson:
        facts = []
        if lesson.peaks:
            facts.append(f"about {lesson.measured} had finished, all within {format_size(max(lesson.peaks))}")
        if killed := round(sum(lesson.kills.values())):
            facts.append(f"{killed} had been killed at up to {format_size(max(lesson.kills))} and not finished since")
        yield f"Of its siblings at that time, {'; '.join([*facts, f'{len(family.running)} were running'])}."


def _activity(policy: Policy, seen: Seen, attempt: Attempt) -> Iterator[str]:
    after_s = min((rule.after for rule in policy.rules_by_state[State.RUNNING] if rule.finding), default=math.inf)
    if seen.quiet_s >= after_s:
        yield f"The agent on {attempt.node} has seen no CPU time and no I/O for {format_duration(seen.quiet_s)}."
    elif (cores := mean_cores(seen, after_s)) is not None:
        yield f"The agent on {attempt.node} has seen it use {cores:.1f} cores on average."

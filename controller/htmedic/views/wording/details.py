"""The sentences about a job's state, attempts and treatment, which stand beside any explanation."""

import re
import time

from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.kills import Verdict
from htmedic.policy.decisions import Outcome
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import Ending, State
from htmedic.views.answers.jobs import AttemptDetail, JobDetail
from htmedic.views.dealings import Dealings
from htmedic.views.wording.entries import sentence
from htmedic.views.wording.evictions import eviction_text
from htmedic.views.wording.findings import exited, reason_text, words
from htmedic.views.wording.peaks import NOT_WATCHED, peak_text
from htmedic.views.wording.slot_use import disk_text, gpu_text
from htmedic_protocol.text import counted, printable, shorten
from htmedic_protocol.units import format_duration, format_size

TOLD_ATTEMPTS = _TOLD_ACTIONS = 3
_LONGEST_REASON = 400
_ESCAPE_WORTH_TELLING_MB = 5
_NEARLY_FULL = 0.8
_TOLD_ELSEWHERE = ("held", "memory_measured", "growing")
_TRUE_UNDER_ANY_POLICY = (
    "unreadable",
    "no_larger_slot",
    "beyond_slots",
    "self_managed",
    "dag_held",
    "will_release",
    "may_release",
    "limit_capped",
)
_NOT_JUDGED = "htmedic has not judged this hold yet; htmedic status shows whether its schedd is in sync."


def ago(moment: float) -> str:
    return f"{format_duration(time.time() - moment)} ago"


def heading(job: JobDetail) -> str:
    name = f"Job {job.id}" + (f" of {job.owner}" if job.owner else "")
    state, age = job.state, format_duration(time.time() - job.since)
    if state in (State.COMPLETED, State.FAILED):
        return f"{name} {state} {age} ago."
    if state is State.REMOVED:
        return f"{name} was removed {age} ago" + (f": {_quoted(job.reason)}" if job.reason else ".")
    if state is State.UNKNOWN:
        return f"{name} left the queue, and neither its events nor the schedd's history say how it ended."
    where = f" on {job.node}" if job.node and state not in (State.IDLE, State.HELD) else ""
    return f"{name} has been {state}{where} for {age}."


def _quoted(reason: str) -> str:
    return printable(shorten(reason, _LONGEST_REASON))


def exit_of(job: JobDetail) -> list[str]:
    finished = job.state in (State.COMPLETED, State.FAILED)
    return [f"{exited(job.exit_code, job.signal).capitalize()}."] if finished else []


def cool_down(job: JobDetail) -> list[str]:
    left_s = (job.cool_down_until or 0) - time.time()
    if left_s <= 0:
        return []
    return [f"It is cooling down, and will not be matched for another {format_duration(left_s)}."]


def memory_now(job: JobDetail) -> list[str]:
    if job.memory_mb is None:
        return []
    text = f"The agent measured {format_size(job.memory_mb)} {ago(job.sampled or 0)}"
    if job.htcondor_memory_mb is not None:
        text += f"; HTCondor's own figure, from {ago(job.htcondor_memory_time or 0)}, is {format_size(job.htcondor_memory_mb)}"
    told = [text + "."]
    outgrew_more = any(each.verdict == Verdict.OWN_LIMIT for each in _ended(job)[-1:])
    if (peak := peak_text(job)) and (job.peak_memory_mb or 0) >= 1:
        unwatched = f", but this run {NOT_WATCHED}" if job.watched is False else ""
        told.append(f"So far {'this run' if outgrew_more else 'it'} has needed {peak}{unwatched}.")
    return told


def gpus_and_disk(job: JobDetail) -> list[str]:
    """Of its last attempt. The disk only where it may be the trouble."""
    if not job.attempts:
        return []
    attempt, now, told = job.attempts[-1], time.time(), []
    if gpus := gpu_text(attempt, attempt.ended is None, now):
        told.append(f"It {'had' if attempt.ended else 'has'} {gpus}.")
    nearly_full = attempt.disk_limit_mb and (attempt.peak_disk_mb or 0) >= _NEARLY_FULL * attempt.disk_limit_mb
    if (nearly_full or job.cause == Cause.DISK) and (disk := disk_text(attempt, attempt.ended, now)):
        told.append(f"Its {disk}.")
    return told


def earlier_attempts(job: JobDetail) -> list[str]:
    """A line for each of the few before the last that has ended."""
    earlier = _ended(job)[:-1]
    told = earlier[1 - TOLD_ATTEMPTS :]
    untold = len(earlier) - len(told)
    lines = [f"{counted(untold, 'earlier attempt')} can be seen with htmedic job."] if untold else []
    return lines + [_attempt(job, attempt) for attempt in told]


def last_attempt(job: JobDetail) -> list[str]:
    told = []
    for attempt in _ended(job)[-1:]:
        told.append(_attempt(job, attempt))
        if attempt.watched is False:
            told.append(f"That run {NOT_WATCHED}, so its figures are incomplete.")
        if attempt.eviction and attempt.reason:
            told.append(f"HTCondor says (code {attempt.vacate_code}): {_quoted(attempt.reason)}")
    return told


def verdict(job: JobDetail) -> list[str]:
    """The latest, of the attempts that are told."""
    judged = [attempt for attempt in _ended(job)[-TOLD_ATTEMPTS:] if attempt.diagnosis]
    if not judged:
        return []
    last = judged[-1]
    if last is _ended(job)[-1]:
        return [f"{'Verdict' if last.verdict else 'Before that'}: {last.diagnosis}."]
    return [f"{'Verdict on' if last.verdict else 'In'} attempt {last.number}: {last.diagnosis}."]


def present_trouble(job: JobDetail) -> list[str]:
    now = job.attempts[-1].diagnosis if job.attempts and job.attempts[-1].ended is None else None
    return [f"{now[0].upper()}{now[1:]}."] if now else []


def _ended(job: JobDetail) -> list[AttemptDetail]:
    return [attempt for attempt in job.attempts if attempt.ended is not None]


def _attempt(job: JobDetail, attempt: AttemptDetail) -> str:
    name = f"Attempt {attempt.number}" if len(job.events) > 1 or len(job.attempts) > 1 else "Its last attempt"
    text = f"{name} ran{' on ' + attempt.node if attempt.node else ''}"
    text += f" for {format_duration((attempt.ended or 0) - attempt.started)}"
    if limit := attempt.limit_mb or attempt.slot_memory_mb:
        text += f" with {format_size(limit)}"
    if attempt.oom_kills:
        text += f"; the kernel killed it at {format_size(attempt.peak_memory_mb or limit or 0)}"
    elif attempt.peak_memory_mb:
        text += f", and needed {peak_text(attempt)}"
    if (attempt.escaped_memory_mb or 0) >= _ESCAPE_WORTH_TELLING_MB:
        text += f"; {format_size(attempt.escaped_memory_mb or 0)} was in processes outside its cgroup"
    return f"{text}.{_ending(job, attempt)}"


def _ending(job: JobDetail, attempt: AttemptDetail) -> str:
    """Nothing where it is the job's own, which is told first."""
    is_the_jobs = attempt is job.attempts[-1] and attempt.ending == job.state
    if attempt.ending == Ending.COMPLETED and attempt.oom_kills:
        return f" {exited(attempt.exit_code, attempt.signal).capitalize()}, although a process was killed."
    if is_the_jobs or attempt.ending == Ending.UNKNOWN:
        return ""
    if attempt.ending in (Ending.COMPLETED, Ending.FAILED):
        return f" {exited(attempt.exit_code, attempt.signal).capitalize()}."
    return f" It was {eviction_text(attempt.eviction) if attempt.eviction else attempt.ending}."


def actions(job: JobDetail, dealings: Dealings) -> list[str]:
    untold = len(dealings.history) - _TOLD_ACTIONS
    told = [f"{counted(untold, 'earlier action')} can be seen with htmedic job."] if untold > 0 else []
    for entry in dealings.history[-_TOLD_ACTIONS:]:
        about = f", for the {'later' if entry.cluster > job.cluster else 'earlier'} job {entry.job}"
        told.append(f"{ago(entry.time)}{about if entry.job != job.id else ''}, {sentence(entry)}.")
    return told


def decisions(job: JobDetail, dealings: Dealings, suspicions: list[Finding]) -> list[str]:
    """What the site's rules make of it now, and what the siblings, the nodes and the samples added to that."""
    latest, history, asides = dealings
    advised = (each for each in asides if each.decision.outcome is Outcome.ADVISED)
    told = [f"{ago(each.time)}, {sentence(each)}." for each in advised]
    nodes = [each.figures["node"] for each in suspicions]
    entries = [*asides, *([latest] if latest else history[-1:])]
    findings = (each for entry in entries for each in entry.findings if each.code not in _TOLD_ELSEWHERE)
    news = (each for each in findings if each.code != "suspect_node" or each.figures["node"] not in nodes)
    told += dict.fromkeys(map(words, news))
    if latest:
        return [*told, f"{_without_the_hold(sentence(latest, capital=True), job)}."]
    return [*told, _NOT_JUDGED] if job.hold else told


def _without_the_hold(text: str, job: JobDetail) -> str:
    """A decision's reason begins with the hold's cause, as does the answer."""
    if job.hold is None:
        return text
    cause = re.escape(job.hold.summary)
    return re.sub(rf": (it is held because )?{cause}( \(its limit was [^)]*\))?(, and |; )", ": ", text, count=1)


def obstacles(dealings: Dealings) -> list[str]:
    """Of a decision under a policy that may not be the site's, the part that is so whatever the policy."""
    if dealings.latest is None or dealings.reason_code not in _TRUE_UNDER_ANY_POLICY:
        return []
    reason = reason_text(dealings.latest.decision.reason[:1])
    return [f"{reason[0].upper()}{reason[1:]}."]

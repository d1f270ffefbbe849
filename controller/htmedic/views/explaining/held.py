"""Why a job is held, and what mends it."""

import re

from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.holds import overuse_in
from htmedic.diagnosis.kills import Verdict
from htmedic.policy.decisions import Kind
from htmedic.pool.holds import HELD_BY_HAND, HELD_BY_RULE, Cause, Hold
from htmedic.pool.inspections import DISK, MEMORY
from htmedic.store.database import Row
from htmedic.store.state import clues_from
from htmedic.views.advice import advice_for_job
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.answers.why import Explanation
from htmedic.views.dealings import Dealings, dealings_with
from htmedic.views.explaining.idle import explanation_of
from htmedic.views.jobs import find_job
from htmedic.views.next_step import NextStep, hold_verdict, next_step, outgrown
from htmedic.views.reading import Reader
from htmedic.views.wording.commands import command_for, for_those_to_come
from htmedic.views.wording.holds import figures
from htmedic.views.wording.requests import COMMANDS
from htmedic.views.wording.site_policy import clause_text
from htmedic.views.wording.why import IS_HELD
from htmedic_protocol.text import printable, shorten

_LONGEST_REASON, _LONGEST_NAME = 1000, 80
_SUBMITTED_ON_HOLD = 15
_IN_HTCONDORS_WORDS = (34, 46, 47)
_BY_USER = re.compile(r"\(by user ([^\s@)]+)[^\s)]*\)\s*$")  # the schedd adds it


def explain(reader: Reader, job: JobDetail) -> Explanation | None:
    if job.hold is None:
        return None
    row = find_job(reader, job.id)
    dealings = dealings_with(reader, row, job)
    step = next_step(job, dealings, advice_for_job(reader, row))
    commands = [] if dealings.reason_code == "unreadable" else _as_advised(job, dealings) or _commands(job, step)
    reason = Hold.of(job.hold_code, job.hold_subcode, job.reason, job.hold.last_error).reason or "no reason"
    said = printable(shorten(reason, _LONGEST_REASON))
    held = Explanation(
        problem=job.hold.cause,
        cause=f"{IS_HELD}{job.hold.summary}.",
        evidence=[
            f"HTCondor says (code {job.hold_code}, subcode {job.hold_subcode or 0}): {said}",
            *_figures(job, row),
            *([clause_text(job.hold.clause.setting, job.hold.clause.text)] if job.hold.clause else []),
            *for_those_to_come(job, commands),
        ],
        commands=commands,
        submit_lines=step.lines,
        look_at=_left_to_do(job, step, commands),
    )
    return _with_the_rules_reason(held, job, dealings) if job.hold_subcode == HELD_BY_RULE else held


def _figures(job: JobDetail, row: Row) -> list[str]:
    """HTCondor's own reasons are plain enough."""
    if job.cause is None or job.hold_code in _IN_HTCONDORS_WORDS:
        return []
    return figures(Cause(job.cause), overuse_in(job.reason, clues_from(row["clues"]), Cause(job.cause)))


def _with_the_rules_reason(held: Explanation, job: JobDetail, dealings: Dealings) -> Explanation:
    """Of a job that a rule held because it could not start. Released as it is, it would only be held again."""
    entries = [*dealings.history, *filter(None, [dealings.latest])]
    holds = [each.decision for each in entries if each.decision.kind is Kind.HOLD and each.job == job.id]
    clause = next((each for hold in holds[-1:] for each in hold.reason if each.code == "why_idle"), None)
    if clause is None:
        return held
    idle = explanation_of(Finding(str(clause.figures["problem"]), clause.figures), job)
    release = command_for(job, "condor_release")
    return held.model_copy(
        update={
            "evidence": [*held.evidence, *idle.evidence],
            "commands": [*idle.commands, release] if idle.commands else [],
            "submit_lines": idle.submit_lines,
            "look_at": None if idle.commands else idle.look_at,
        }
    )


def _as_advised(job: JobDetail, dealings: Dealings) -> list[str]:
    """Where a rule would raise a site's own attribute."""
    change = dealings.latest.decision.change if dealings.latest else None
    if change is None or change.attribute in COMMANDS:
        return []
    edit = [command_for(job, "condor_qedit", change.attribute, change.after)] * (change.after != change.before)
    return [*edit, command_for(job, "condor_release")]


def _commands(job: JobDetail, step: NextStep) -> list[str]:
    """Only where they are all that it takes."""
    release, short = command_for(job, "condor_release"), outgrown(job)
    if short and (wanted := step.requests.get(short.attribute, 0)) > short.limit:
        sites_own = job.hold.clause.value if job.hold and job.hold.clause else None
        asked = {MEMORY: job.request_memory_mb, DISK: job.request_disk_kb}.get(short.attribute, sites_own) or 0
        return [command_for(job, "condor_qedit", short.attribute, wanted), release] if wanted > asked else [release]
    by_choice = job.cause == Cause.USER and _whom_to_ask(job) is None
    return [release] if by_choice or job.cause == Cause.TRANSIENT or hold_verdict(job) == Verdict.VICTIM else []


def _whom_to_ask(job: JobDetail) -> str | None:
    """About a person's hold. None if it is the owner's own."""
    if job.hold_code == _SUBMITTED_ON_HOLD:
        return None
    if job.hold_subcode == HELD_BY_HAND:
        return "the operator named in the reason"
    if job.hold_subcode == HELD_BY_RULE:
        return "the pool's administrator, whose rule held it,"
    if not (holder := _BY_USER.search(job.reason or "")):
        return "whoever held it, or the pool's administrator,"
    if holder[1] == (job.owner or "").partition("@")[0]:
        return None
    return f"the user {printable(shorten(holder[1], _LONGEST_NAME))}, who held it, or the pool's administrator"


def _left_to_do(job: JobDetail, step: NextStep, commands: list[str]) -> str | None:
    if commands:
        return None if step.requests or job.cause == Cause.USER else step.remedy
    if job.cause == Cause.USER and (holder := _whom_to_ask(job)):
        return f"Ask {holder} before it is released."
    if job.cause in (Cause.PERMANENT, Cause.UNKNOWN):
        return f"{step.remedy} Once the cause is gone, this tries it again: {command_for(job, 'condor_release')}"
    return step.remedy

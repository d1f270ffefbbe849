"""What becomes of a person's request about one job. No limit of the policy applies, but no job may be doubled."""

from dataclasses import replace
from typing import Literal, NamedTuple

from htmedic.diagnosis.findings import Finding, finding
from htmedic.policy.case import Case
from htmedic.policy.decisions import Change, Decision, Kind, Outcome, leave
from htmedic.policy.model import Policy
from htmedic.policy.protections import never_cloned
from htmedic.policy.rules import decide
from htmedic.pool.holds import Cause
from htmedic.pool.inspections import MEMORY
from htmedic.pool.jobs import ACTIVE, LocalId, State

WishedAction = Literal["release", "hold", "remove", "resubmit", "edit", "advice"]  # the last is what the rules advise


class Wish(NamedTuple):
    action: WishedAction
    who: str
    reason: str | None = None
    memory_mb: int | None = None


def grant(policy: Policy, wish: Wish, case: Case, clone: LocalId | None) -> Decision:
    """`clone` is the job that it has been resubmitted as. A refusal is a decision to do nothing."""
    if wish.action == "advice":
        advice = (decide(policy, case) or [leave(finding("no_advice"))])[-1]
        if advice.kind in (Kind.NONE, Kind.NOTIFY):
            return replace(advice, kind=Kind.NONE, outcome=Outcome.LEFT)
        reason = tuple(clause for clause in advice.reason if clause.code != "too_old")
        return replace(advice, outcome=Outcome.PENDING, reason=reason)
    if refusal := _refusal(wish, case, clone):
        return leave(refusal)
    why, asked_mb = finding("by_hand", reason=wish.reason), case.job.ad.request_memory_mb
    if wish.action == "edit" and wish.memory_mb:
        change = Change(MEMORY, asked_mb, wish.memory_mb)
        kind = Kind.LOWER if wish.memory_mb < (asked_mb or 0) else Kind.RAISE
        return Decision(kind, Outcome.PENDING, (why, change.as_finding()), change=change)
    if wish.memory_mb is None or wish.action not in ("release", "resubmit"):
        return Decision(Kind(wish.action), Outcome.PENDING, (why,))
    if wish.memory_mb < (asked_mb or 0):
        return leave(finding("never_lowered", asked_mb=asked_mb))
    change = Change(MEMORY, asked_mb, wish.memory_mb)
    kind = Kind.RAISE_AND_RELEASE if wish.action == "release" else Kind.RESUBMIT
    return Decision(kind, Outcome.PENDING, (why, change.as_finding()), change=change)


def _refusal(wish: Wish, case: Case, clone: LocalId | None) -> Finding | None:
    state = case.job.ad.state
    if any(entry.own for entry in case.unsettled):
        return finding("unsettled")
    if wish.action == "resubmit":
        if clone:
            return finding("resubmitted_already", cluster=clone[0], proc=clone[1])
        alive = state in ACTIVE and state is not State.HELD
        return finding("would_double", state=state.value) if alive else never_cloned(case.job)
    if state not in ACTIVE or (wish.action == "release" and state is not State.HELD):
        return finding("in_state", state=state.value)
    if wish.action == "release" and case.diagnosis and case.diagnosis.cause is Cause.SPOOLING:
        return finding("hold", hold=case.diagnosis.code)
    return finding("held_already") if wish.action == "hold" and state is State.HELD else None

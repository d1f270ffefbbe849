"""What becomes of a person's request about one job.

The policy's rates and attempts do not apply. But no job may be doubled, and no request may go beyond every slot.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

from htmedic.diagnosis.findings import Finding, finding
from htmedic.policy.case import Case
from htmedic.policy.decisions import Change, Decision, Kind, Outcome, leave
from htmedic.policy.model import Action, Policy, Rule, any_glob, any_owner
from htmedic.policy.protections import never_cloned
from htmedic.policy.rules import decide
from htmedic.pool.holds import HELD_BY_RULE, Cause
from htmedic.pool.inspections import MEMORY, UNSTARTED_COPY
from htmedic.pool.jobs import ACTIVE, ON_A_NODE, LocalId, State

WishedAction = Literal["release", "hold", "remove", "resubmit", "edit", "advice"]  # the last is what the rules advise
REFUSALS = ("beyond_every_slot", "beyond_the_token", "copy_being_made")  # a job left for one makes the whole a failure
_WITH_MEMORY = ("release", "resubmit", "edit")
_BY_A_PERSON = 1


class Wish(NamedTuple):
    action: WishedAction
    who: str
    reason: str | None = None
    memory_mb: int | None = None
    as_owner: bool = False  # with a token that is limited to one owner's jobs

    @property
    def request_mb(self) -> int | None:
        """The new request, for an action that takes one."""
        return self.memory_mb if self.action in _WITH_MEMORY else None


def grant(policy: Policy, wish: Wish, case: Case, clone: LocalId | None) -> Decision:
    """`clone` is the job that it has been resubmitted as. A refusal is a decision to do nothing."""
    if wish.action == "advice":
        advice = (decide(policy, case) or [leave(finding("no_advice"))])[-1]
        if advice.kind in (Kind.NONE, Kind.NOTIFY):
            return replace(advice, kind=Kind.NONE, outcome=Outcome.LEFT)
        reason = tuple(clause for clause in advice.reason if clause.code != "too_old")
        return replace(advice, outcome=Outcome.PENDING, reason=reason)
    if refusal := _refusal(wish, case, clone) or _refusal_of_the_request(policy, wish, case):
        return leave(refusal)
    why = finding("by_hand", reason=wish.reason)
    if wish.request_mb is None:
        return Decision(Kind(wish.action), Outcome.PENDING, (why,))
    change = Change(MEMORY, case.job.ad.request_memory_mb, wish.request_mb)
    lowers = change.after < (change.before or 0)
    kind = {
        "release": Kind.RELEASE if lowers else Kind.RAISE_AND_RELEASE,
        "edit": Kind.LOWER if lowers else Kind.RAISE,
        "resubmit": Kind.RESUBMIT,
    }[wish.action]
    return Decision(kind, Outcome.PENDING, (why, change.as_finding()), change=change)


def _refusal(wish: Wish, case: Case, clone: LocalId | None) -> Finding | None:
    ad, state = case.job.ad, case.job.ad.state
    if any(entry.own for entry in case.unsettled):
        return finding("unsettled")
    if case.job.uncloneable == UNSTARTED_COPY and state in ACTIVE:
        return finding("copy_being_made")
    if wish.action == "resubmit":
        if clone:
            return finding("resubmitted_already", cluster=clone[0], proc=clone[1])
        if state is State.HELD and wish.memory_mb and wish.memory_mb < (ad.request_memory_mb or 0):
            return finding("lower_it_first")  # a copy takes up a held original's request if that is higher
        alive = state in ACTIVE and state is not State.HELD
        return finding("would_double", state=state.value) if alive else never_cloned(case.job)
    if state not in ACTIVE or (wish.action == "release" and state is not State.HELD):
        return finding("in_state", state=state.value)
    if wish.action in ("release", "hold") and case.diagnosis and case.diagnosis.cause is Cause.SPOOLING:
        return finding("hold", hold=case.diagnosis.code)
    if wish.action == "edit" and state in ON_A_NODE:
        return finding("has_its_slot")
    if wish.action == "edit" and wish.memory_mb == ad.request_memory_mb:
        return finding("asks_for_that", request_mb=wish.memory_mb)
    is_a_persons = ad.hold_code == _BY_A_PERSON and ad.hold_subcode != HELD_BY_RULE
    return finding("held_already") if wish.action == "hold" and is_a_persons else None


def _refusal_of_the_request(policy: Policy, wish: Wish, case: Case) -> Finding | None:
    """An owner may always ask for less than the job does now."""
    if (wanted_mb := wish.request_mb) is None:
        return None
    largest_mb = case.job.largest_slot if policy.limits.check_slots and case.job.needs_a_slot else None
    ceiling_mb = max(_ceiling_mb(policy, case), case.job.ad.request_memory_mb or 0) if wish.as_owner else wanted_mb
    if largest_mb and largest_mb < wanted_mb and largest_mb <= ceiling_mb:
        return finding("beyond_every_slot", wanted_mb=wanted_mb, largest_mb=largest_mb)
    return finding("beyond_the_token", wanted_mb=wanted_mb, ceiling_mb=ceiling_mb) if wanted_mb > ceiling_mb else None


def _ceiling_mb(policy: Policy, case: Case) -> int:
    """That of the first rule that would raise this job's memory. One that is off counts only if there is no other."""
    for rule in (*policy.rules_by_state[State.HELD], *policy.rule):
        raises = rule.action in (Action.RAISE, Action.RESUBMIT) and not rule.attribute
        if raises and Cause.MEMORY in (rule.causes or (Cause.MEMORY,)) and _is_for(rule, case):
            return rule.max_memory
    return int(Rule.model_fields["max_memory"].default)


def _is_for(rule: Rule, case: Case) -> bool:
    ad, hold = case.job.ad, case.hold
    if rule.when and not case.conditions.get(rule.when):
        return False
    if (rule.code or rule.subcode or rule.reason) and not (hold and rule.selects(hold)):
        return False
    return any_glob(rule.schedd, case.schedd) and any_owner(rule.owner, ad) and any_glob(rule.batch, ad.batch)

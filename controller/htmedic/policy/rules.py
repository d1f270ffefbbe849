"""Decides what to do about one job. The first rule that has something to do wins.

A rule that gives up lets later rules see the job as `exhausted`. A rule that notifies, or that steers a job away from a
node, takes no turn from the others.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import classad2

from htmedic.diagnosis.holds import Cause, Diagnosis
from htmedic.diagnosis.kills import Verdict
from htmedic.policy.case import MOST_EXCUSED, Case
from htmedic.policy.decisions import (
    DISK,
    EXECUTE_DURATION,
    JOB_DURATION,
    MEMORY,
    TRIED,
    UNSETTLED,
    Change,
    Decision,
    Kind,
    Outcome,
    format_amount,
    leave,
    wait,
)
from htmedic.policy.findings import described, finding_of
from htmedic.policy.model import Action, Finding, Mode, Policy, Rule, any_glob
from htmedic.policy.protections import protection_from, protection_of
from htmedic.policy.siblings import resize
from htmedic.policy.sizing import CannotRaise, floor_from, informed, next_request, shortage_of
from htmedic.policy.steering import is_blamed_on_a_node, is_steered, steer
from htmedic.pool.jobs import State
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration

_LOOK_AT_SLOTS_AGAIN_S = 300
_FIRST_RETRY_S = 30
_RETRIES = (Action.RAISE, Action.RELEASE, Action.RESUBMIT)
_VICTIM_BACKOFF_S = 30  # from its second time on, doubling to half an hour: its node may still be short
_MOST_TRIES = 10  # of one action on one occasion
_PARALLEL = 11


class GaveUp(NamedTuple):
    decision: Decision
    for_good: bool = True


def decide(policy: Policy, case: Case) -> list[Decision]:
    """Notifications and steering, then at most one decision about the job itself. A held job always gets that one."""
    ad = case.job.ad
    held = ad.state is State.HELD
    diagnosis = policy.diagnose(ad.hold_code, ad.hold_subcode, ad.reason, case.last_error) if held else None
    if protection := protection_of(policy, case.schedd, case.job, diagnosis):
        return [leave(protection)] if held else []
    if any(entry.outcome in UNSETTLED and entry.kind is not Kind.NOTIFY for entry in case.past):
        return [wait("the outcome of an earlier action is not known yet", None, case.now + 10)]

    notices: list[Decision] = []
    verdict: Decision | None = None
    gave_up: GaveUp | None = None
    too_early: list[float] = []
    left_alone = False
    for rule in policy.rules_by_state[ad.state]:
        if verdict and rule.action is not Action.NOTIFY and (left_alone or rule.action is not Action.AVOID):
            continue
        if gave_up and gave_up.for_good and rule.action in _RETRIES and not rule.exhausted:
            continue  # or a later rule, such as a built-in one, would undo an earlier one's limits
        if rule.finding and not _finding(policy, rule, case):
            continue
        if not _selects(rule, case, diagnosis, exhausted=bool(gave_up and gave_up.for_good)):
            continue
        if rule.after and (ad.entered is None or case.now < ad.entered + rule.after):
            if ad.entered is None:
                gave_up = gave_up or GaveUp(leave("the queue does not say since when it has been so", rule.name), False)
            else:
                too_early.append(ad.entered + rule.after)
        elif rule.action is Action.NOTIFY:
            notices += _notice(policy, rule, case, diagnosis)
        elif rule.action is Action.AVOID:
            if (diagnosis is None or diagnosis.cause is not Cause.USER) and not protection_from(rule, case.job):
                steering = steer(rule, case, _outcome(policy, rule))
                notices += [steering] if steering and all(each.kind is not Kind.AVOID for each in notices) else []
                verdict = verdict or _second_chance(policy, rule, case, diagnosis)
        elif rule.action is Action.SIZE:
            sized = resize(rule, case, _outcome(policy, rule), policy.limits.check_slots)
            if sized and not protection_from(rule, case.job):
                delay = _delay(rule, case, 0)
                verdict = delay.decision if isinstance(delay, GaveUp) else delay or replace(sized, notify=rule.notify)
        elif isinstance(result := _apply(policy, rule, case, diagnosis), GaveUp):
            gave_up = result if gave_up is None or (result.for_good and not gave_up.for_good) else gave_up
        else:
            verdict, left_alone = result, rule.action is Action.LEAVE

    verdict = verdict or (gave_up.decision if gave_up else _no_rule(diagnosis) if diagnosis else None)
    if too_early and (verdict is None or verdict.outcome is not Outcome.PENDING):
        verdict = verdict or wait("no rule applies yet", None, min(too_early))
        verdict = replace(verdict, look_again=min([*too_early, *filter(None, [verdict.look_again])]))
    return [*notices, verdict] if verdict else notices


@lru_cache(maxsize=256)
def _expression(text: str) -> Any:
    return classad2.ExprTree(text)


def _selects(rule: Rule, case: Case, diagnosis: Diagnosis | None, exhausted: bool) -> bool:
    ad = case.job.ad
    if diagnosis:
        if (rule.cause and diagnosis.cause not in rule.cause) or (rule.exhausted and not exhausted):
            return False
        if not rule.selects_hold(ad.hold_code, ad.hold_subcode, ad.reason or case.last_error):
            return False
        named = rule.code or rule.subcode or rule.reason or rule.exhausted or Cause.UNKNOWN in rule.cause
        named = named or (diagnosis.cause is Cause.USER and Cause.USER in rule.cause)
        if diagnosis.needs_naming and not named and rule.action not in (Action.NOTIFY, Action.LEAVE):
            return False
    return (
        any_glob(rule.schedd, case.schedd)
        and any_glob(rule.owner, ad.owner)
        and any_glob(rule.batch, ad.batch)
        and (rule.when is None or _expression(rule.when).eval(case.classad) is True)  # Undefined is truthy in Python
    )


def _acts_on(policy: Policy, action: Action, case: Case) -> bool:
    return any(
        policy.mode_of(rule) is Mode.ACT and _selects(rule, case, None, False) for rule in policy.rules_that(action)
    )


def _finding(policy: Policy, rule: Rule, case: Case) -> Finding | None:
    ad = case.job.ad
    if case.job.transferring or case.job.universe == _PARALLEL:  # whose other nodes may be doing the work
        return None
    return finding_of(rule, policy.detect, case.seen, ad.request_cpus, ad.request_gpus, case.now)


def _second_chance(policy: Policy, rule: Rule, case: Case, diagnosis: Diagnosis | None) -> Decision | None:
    """For a hold that looks like the job's fault and was its node's. Only once the job is steered away from there."""
    if diagnosis is None or diagnosis.cause is not Cause.PERMANENT or not is_blamed_on_a_node(case):
        return None
    if not is_steered(case) or len(case.excused) >= MOST_EXCUSED:
        return None
    delay = _delay(rule, case, len(case.excused))
    reason = f"{diagnosis.summary}, but that was on {case.seen.failed_on}, which fails jobs that do well elsewhere"
    release = Decision(Kind.RELEASE, _outcome(policy, rule), reason, rule.name, free=True)
    return delay.decision if isinstance(delay, GaveUp) else delay or release


def _no_rule(diagnosis: Diagnosis) -> Decision:
    if diagnosis.cause is Cause.PERMANENT:
        return leave(f"{diagnosis.summary}, and a retry would fail in the same way")
    if diagnosis.needs_naming:
        return leave(f"it is held because {diagnosis.summary}, and no rule names this hold")
    return leave(f"{diagnosis.summary}, and no rule covers that")


def _situation(policy: Policy, rule: Rule, case: Case, diagnosis: Diagnosis | None) -> str:
    ad = case.job.ad
    if rule.finding and (finding := _finding(policy, rule, case)):
        facts = described(finding, rule, ad.request_cpus)
    elif diagnosis and diagnosis.cause is Cause.MEMORY and case.seen.verdict == Verdict.VICTIM:
        facts = "its node ran short of memory before it reached its own limit"
    elif diagnosis:
        facts = diagnosis.summary.removeprefix("of ")
    elif ad.state is State.FAILED:
        facts = f"it died of signal {ad.signal}" if ad.signal is not None else f"it exited with code {ad.exit_code}"
    else:
        facts = f"it is {ad.state}"
    if rule.exhausted:
        facts += ", and repairs have run out"
    if rule.after and not rule.finding:
        facts += f", and it has been {ad.state} for over {format_duration(rule.after)}"
    return f"{facts}, and it matches `{rule.when}`" if rule.when else facts


def _outcome(policy: Policy, rule: Rule) -> Outcome:
    return Outcome.PENDING if policy.mode_of(rule) is Mode.ACT else Outcome.ADVISED


def _notice(policy: Policy, rule: Rule, case: Case, diagnosis: Diagnosis | None) -> list[Decision]:
    if any(entry.rule == rule.name and entry.outcome in TRIED for entry in case.this_occasion):
        return []
    return [Decision(Kind.NOTIFY, _outcome(policy, rule), _situation(policy, rule, case, diagnosis), rule.name)]


def _apply(policy: Policy, rule: Rule, case: Case, diagnosis: Diagnosis | None) -> Decision | GaveUp | None:
    if rule.action is Action.LEAVE:
        return leave("the policy says to leave it alone", rule.name)
    plan = _plan(policy, rule, case, diagnosis)
    if plan is None or isinstance(plan, GaveUp):
        return plan
    if protection := protection_from(rule, case.job):
        return GaveUp(leave(protection, rule.name), for_good=False)
    attempts = case.attempts(rule.name)
    retry = plan.kind in (Kind.RELEASE, Kind.RESUBMIT, Kind.VACATE)
    nodes_fault = plan.victim or (retry and is_blamed_on_a_node(case) and _acts_on(policy, Action.AVOID, case))
    free = nodes_fault and len(case.excused) < MOST_EXCUSED
    if rule.action is not Action.REMOVE and not free:  # which ends the lineage's story, and so needs no bound
        if attempts >= rule.max_attempts and not plan.inherited:
            return GaveUp(leave(f"this rule has used its {counted(rule.max_attempts, 'attempt')}", rule.name))
        if case.attempts() >= policy.limits.max_attempts:
            return GaveUp(
                leave(f"it has had the {counted(policy.limits.max_attempts, 'automatic action')} allowed", rule.name)
            )
    reason = plan.reason + ("; this spends none of its attempts" if free else "")
    decision = Decision(
        plan.kind, _outcome(policy, rule), reason, rule.name, plan.change, notify=rule.notify, free=free
    )
    if plan.victim and case.excused and not rule.backoff:
        until = (case.job.ad.entered or 0) + _VICTIM_BACKOFF_S * 2 ** min(len(case.excused) - 1, 6)
        if case.now < until:
            return wait("a node has run short of memory under it again; backing off", rule.name, until)
    return _delay(rule, case, attempts) or decision


class Plan(NamedTuple):
    kind: Kind
    reason: str
    change: Change | None = None
    inherited: bool = False
    victim: bool = False


def _plan(policy: Policy, rule: Rule, case: Case, diagnosis: Diagnosis | None) -> Plan | GaveUp | None:
    if rule.action is Action.INHERIT:
        return _inherit(case)
    situation = _situation(policy, rule, case, diagnosis)
    if rule.action not in (Action.RAISE, Action.RESUBMIT):
        return Plan(Kind(rule.action), situation)
    shortage = shortage_of(case.job, diagnosis.cause, rule) if diagnosis else None
    if shortage is None:
        if rule.action is Action.RESUBMIT:
            return Plan(Kind.RESUBMIT, situation)
        if diagnosis and diagnosis.cause is Cause.RUNTIME:
            return GaveUp(leave("the time limit is the site's, not a request that could be raised", rule.name), False)
        return None
    if shortage.attribute == MEMORY:
        if case.seen.verdict == Verdict.VICTIM:
            return Plan(Kind.RELEASE if rule.action is Action.RAISE else Kind.RESUBMIT, situation, victim=True)
        if case.seen.verdict == Verdict.LEAK and not rule.raise_leaks:
            return GaveUp(leave("its memory grows without end, so more would only put off the next kill", rule.name))
        shortage = informed(shortage, rule, case.seen, by_siblings=_acts_on(policy, Action.SIZE, case))
    sized = next_request(case.job, shortage, rule, case.past, policy.limits.check_slots)
    if isinstance(sized, CannotRaise):
        again = case.now + _LOOK_AT_SLOTS_AGAIN_S if sized.for_now else None
        left = replace(leave(sized.why, rule.name, again), over_ceiling=sized.over_ceiling)
        return GaveUp(left, for_good=not sized.for_now or bool(shortage.largest_slot))
    change = sized.change
    reason = f"{situation} (its limit was {format_amount(change.attribute, sized.limit)})"
    reason += (
        f"; its request is already {change.shown(change.after)}"
        if change.before == change.after
        else f"; raise {change}"
    )
    kind = Kind.RAISE_AND_RELEASE if rule.action is Action.RAISE else Kind.RESUBMIT
    return Plan(kind, reason, change, sized.inherited)


def _inherit(case: Case) -> Plan | None:
    for attribute in (MEMORY, DISK, JOB_DURATION, EXECUTE_DURATION):
        floor, current = floor_from(case.past, attribute), case.job.value_of(attribute)
        if current is not None and floor > current and case.job.ad.claimed is None:
            change = Change(attribute, current, floor)
            return Plan(Kind.RAISE, f"an earlier try of this DAG node needed more; raise {change}", change, True)
    return None


def _delay(rule: Rule, case: Case, attempts: int) -> Decision | GaveUp | None:
    """Back-off before an attempt, and between tries at one that did not take."""
    tries = [entry for entry in case.this_occasion if entry.rule == rule.name and entry.outcome in TRIED]
    if rule.action in (Action.RESUBMIT, Action.VACATE) and any(entry.outcome is Outcome.DONE for entry in tries):
        return GaveUp(leave("that has been done already", rule.name), for_good=False)
    if len(tries) >= _MOST_TRIES:
        return GaveUp(leave(f"{len(tries)} tries in a row had no effect; run htmedic doctor", rule.name), False)
    if failures := [entry for entry in tries if entry.outcome is Outcome.FAILED]:
        until = failures[-1].time + _FIRST_RETRY_S * 2 ** (len(failures) - 1)
        if case.now < until:
            return wait("the last try failed, and will be repeated", rule.name, until)
    backoff_s = min(rule.backoff * 2 ** min(attempts, 30), max(rule.max_backoff, rule.backoff))
    if not backoff_s:
        return None
    since = case.job.ad.entered or min((entry.time for entry in case.this_occasion), default=case.now)
    if case.now < since + backoff_s:
        why = f"backing off for {format_duration(backoff_s)} before attempt {attempts + 1} of {rule.max_attempts}"
        return wait(why, rule.name, since + backoff_s)
    return None

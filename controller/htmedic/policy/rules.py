"""Decides what to do about one job. The first rule that has something to do wins.

A rule that gives up lets later rules see the job as `exhausted`. A rule that notifies, or that steers a job away from a
node, takes no turn from the others.
"""

from dataclasses import replace
from typing import NamedTuple

from htmedic.diagnosis.findings import Finding, finding
from htmedic.diagnosis.kills import Verdict
from htmedic.policy.case import MOST_EXCUSED, Case
from htmedic.policy.decisions import TRIED, Change, Decision, Kind, Outcome, Reason, leave, wait
from htmedic.policy.model import RETRIES, Action, Mode, Policy, Rule, any_glob, any_owner
from htmedic.policy.own_releases import noting_the_release
from htmedic.policy.problem_rules import counted_from, has_problem, has_told_of_its_loop, reason_not_to_stop
from htmedic.policy.protections import protection_from, protection_of
from htmedic.policy.siblings import resize, resize_factory
from htmedic.policy.sizing import CannotRaise, floor_from, informed, next_request, nothing_to_raise, shortage_of
from htmedic.policy.steering import is_blamed_on_a_node, is_steered, steer
from htmedic.pool.holds import Cause, Diagnosis
from htmedic.pool.inspections import DISK, EXECUTE_DURATION, JOB_DURATION, MEMORY
from htmedic.pool.jobs import State

_LOOK_AT_SLOTS_AGAIN_S = 300
_FIRST_RETRY_S = 30
_VICTIM_BACKOFF_S = 30  # from its second time on, doubling to half an hour: its node may still be short
_MOST_TRIES = 10  # of one action on one occasion
_PARALLEL = 11


class GaveUp(NamedTuple):
    decision: Decision
    for_good: bool = True
    untried: bool = False  # only other jobs have failed, which is no ground to remove or resubmit this one


class Plan(NamedTuple):
    kind: Kind
    reason: Reason
    change: Change | None = None
    inherited: bool = False
    victim: bool = False


def decide(policy: Policy, case: Case) -> list[Decision]:
    """Notifications and steering, then at most one decision about the job itself. A held job always gets that one."""
    ad, diagnosis = case.job.ad, case.diagnosis
    if protection := protection_of(policy, case.schedd, case.job, diagnosis):
        return [leave(protection)] if diagnosis or protection.code == "unreadable" else []
    if case.unsettled:
        return [wait(finding("unsettled"), None, case.now + 10)]
    asides: list[Decision] = []
    chosen: Decision | None = None
    gave_up: GaveUp | None = None
    too_early: list[float] = []
    left_alone = False
    for rule in policy.rules_by_state[ad.state]:
        if chosen and rule.action is not Action.NOTIFY and (left_alone or rule.action is not Action.AVOID):
            continue
        if gave_up and gave_up.for_good and rule.action in RETRIES and not (rule.exhausted or rule.over_ceiling):
            continue  # or a later rule, such as a built-in one, would undo an earlier one's limits
        if (rule.finding and not _detected(policy, rule, case)) or not _selects(rule, case, diagnosis, gave_up):
            continue
        if rule.when and not case.conditions.get(rule.when):
            if case.conditions.get(rule.when) is None and rule.action is not Action.NOTIFY and not chosen:
                # No later rule may take the job: this one may have been meant to keep it from them.
                chosen, left_alone = leave(finding("condition_failed", when=rule.when), rule.name), True
        elif rule.after and ((since := counted_from(rule, case)) is None or case.now < since + rule.after):
            if since is None:
                gave_up = gave_up or GaveUp(leave(finding("no_time_known"), rule.name), False)
            else:
                too_early.append(since + rule.after)
        elif rule.action is Action.NOTIFY:
            told = any(entry.rule == rule.name and entry.outcome in TRIED for entry in case.this_occasion)
            if not told and not has_told_of_its_loop(rule, case, _outcome(policy, rule)):
                asides.append(Decision(Kind.NOTIFY, _outcome(policy, rule), _situation(policy, rule, case), rule.name))
        elif rule.action is Action.AVOID:
            if (diagnosis is None or diagnosis.cause is not Cause.USER) and not protection_from(
                rule, case.job, case.diagnosis
            ):
                steering = steer(rule, case, _outcome(policy, rule))
                asides += [steering] if steering and all(each.kind is not Kind.AVOID for each in asides) else []
                chosen = chosen or _second_chance(policy, rule, case)
        elif rule.action is Action.SIZE:
            sized = resize(rule, case, _outcome(policy, rule), policy.limits.check_slots)
            if sized and not protection_from(rule, case.job, case.diagnosis):
                delay = _delay(rule, case, 0)
                chosen = delay.decision if isinstance(delay, GaveUp) else delay or replace(sized, notify=rule.notify)
        elif rule.over_ceiling and gave_up:
            chosen = _beyond_the_ceiling(gave_up.decision, _apply(policy, rule, case))
        elif isinstance(result := _apply(policy, rule, case), GaveUp):
            gave_up = result if gave_up is None or (result.for_good and not gave_up.for_good) else gave_up
        else:
            chosen, left_alone = result, rule.action is Action.LEAVE
    if case.evidence.factory_mb and (sizing := _size_factory(policy, case)):
        asides.append(sizing)
    chosen = chosen or (gave_up.decision if gave_up else _no_rule(diagnosis) if diagnosis and not too_early else None)
    if too_early and (chosen is None or chosen.outcome is not Outcome.PENDING):
        chosen = chosen or wait(finding("too_early"), None, min(too_early))
        chosen = replace(chosen, look_again=min([*too_early, *filter(None, [chosen.look_again])]))
    return [*asides, noting_the_release(chosen, case)] if chosen else asides


def _size_factory(policy: Policy, case: Case) -> Decision | None:
    """By the rules for idle jobs, whatever this one's state, as that is what the jobs to come will be."""
    if case.diagnosis and case.diagnosis.cause is Cause.USER:
        return None
    for rule in policy.rules_by_state[State.IDLE]:
        holds = case.conditions.get(rule.when) if rule.when else True
        if rule.action not in (Action.SIZE, Action.LEAVE) or holds is False or not _selects(rule, case, None):
            continue
        if rule.action is Action.LEAVE or holds is None:
            return None
        sizing = resize_factory(rule, case, _outcome(policy, rule), policy.limits.check_slots)
        if sizing and not protection_from(rule, case.job, None):
            return sizing
    return None


def _selects(rule: Rule, case: Case, diagnosis: Diagnosis | None, gave_up: GaveUp | None = None) -> bool:
    """Apart from its `when`."""
    ad = case.job.ad
    if rule.problem and not has_problem(rule, case):
        return False
    if diagnosis and case.hold:
        if (rule.cause and diagnosis.cause not in rule.cause) or not rule.selects(case.hold):
            return False
        if rule.exhausted and not (gave_up and gave_up.for_good):
            return False
        if rule.exhausted and gave_up and gave_up.untried and rule.action not in (Action.NOTIFY, Action.LEAVE):
            return False
        if rule.over_ceiling and not (gave_up and gave_up.decision.over_ceiling):
            return False
        named = rule.code or rule.subcode or rule.reason or rule.exhausted or rule.over_ceiling
        named = named or Cause.UNKNOWN in rule.causes or (diagnosis.cause is Cause.USER and Cause.USER in rule.causes)
        if diagnosis.needs_naming and not named and rule.action not in (Action.NOTIFY, Action.LEAVE):
            return False
    return any_glob(rule.schedd, case.schedd) and any_owner(rule.owner, ad) and any_glob(rule.batch, ad.batch)


def _acts_on(policy: Policy, action: Action, case: Case) -> bool:
    rules = (rule for rule in policy.rules_that(action) if not rule.when or case.conditions.get(rule.when))
    return any(policy.mode_of(rule) is Mode.ACT and _selects(rule, case, None) for rule in rules)


def _detected(policy: Policy, rule: Rule, case: Case) -> Finding | None:
    job, run = case.job, case.evidence.run
    if run is None or case.now > case.evidence.fresh_until or (job.ad.request_gpus and not rule.gpus):
        return None
    if job.transferring or job.universe == _PARALLEL:  # whose other nodes may be doing the work
        return None
    return next(filter(None, (each.look(case.known, run, case.now) for each in policy.detectors_of(rule))), None)


def _second_chance(policy: Policy, rule: Rule, case: Case) -> Decision | None:
    """For a hold that looks like the job's fault and was its node's. Only once the job is steered away from there."""
    diagnosis = case.diagnosis
    if diagnosis is None or diagnosis.cause is not Cause.PERMANENT or not is_blamed_on_a_node(case):
        return None
    if not is_steered(case) or len(case.excused) >= MOST_EXCUSED:
        return None
    delay = _delay(rule, case, len(case.excused))
    reason = (finding("hold", hold=diagnosis.code), finding("on_a_bad_node", node=case.evidence.failed_on))
    release = Decision(Kind.RELEASE, _outcome(policy, rule), reason, rule.name, free=True)
    return delay.decision if isinstance(delay, GaveUp) else delay or release


def _beyond_the_ceiling(given_up: Decision, result: Decision | GaveUp | None) -> Decision | None:
    """The reason for such a rule's action is the ceiling, and so is part of the reason for doing nothing."""
    decision = result.decision if isinstance(result, GaveUp) else result
    if decision is None:
        return None
    rest = (finding("and"), *decision.reason) if decision.kind is Kind.NONE else ()
    return replace(decision, reason=(*given_up.reason, *rest), over_ceiling=True)


def _no_rule(diagnosis: Diagnosis) -> Decision:
    code = "no_retry" if diagnosis.cause is Cause.PERMANENT else "unnamed_hold" if diagnosis.needs_naming else "no_rule"
    left = leave(finding(code, hold=diagnosis.code))
    understood = diagnosis.built_in or diagnosis.code
    would_recur = understood.startswith(("policy_", "exit")) or understood.endswith("underuse")
    worth_a_trial = diagnosis.cause is Cause.UNKNOWN and not would_recur
    return replace(left, reason=(*left.reason, finding("try_one"))) if worth_a_trial else left


def _situation(policy: Policy, rule: Rule, case: Case) -> Reason:
    ad, diagnosis = case.job.ad, case.diagnosis
    if rule.finding and (detected := _detected(policy, rule, case)):
        clauses = [detected]
    elif diagnosis and diagnosis.cause is Cause.MEMORY and case.evidence.verdict == Verdict.VICTIM:
        clauses = [finding("victim")]
    elif diagnosis:
        clauses = [finding("hold", hold=diagnosis.code)]
    elif ad.state is State.FAILED:
        clauses = [finding("exited", exit_code=ad.exit_code, signal=ad.signal)]
    elif not rule.problem:
        clauses = [finding("in_state", state=ad.state.value)]
    else:
        clauses = [finding("problem", problem=case.evidence.problem, after_s=rule.after)]
        if (idle := case.evidence.why_idle) and policy.mode_of(rule) is Mode.ACT:
            clauses.append(Finding("why_idle", idle.figures | {"problem": idle.code}))
    if rule.problem and ad.state is State.FAILED:
        clauses.append(finding("put_down_to", problem=case.evidence.problem))
    if rule.exhausted:
        clauses.append(finding("exhausted"))
    if rule.after and not rule.finding and clauses[0].code != "problem":
        clauses.append(finding("for_over", state=ad.state.value, after_s=rule.after))
    if rule.when:
        clauses.append(finding("matches", when=rule.when))
    return tuple(clauses)


def _outcome(policy: Policy, rule: Rule) -> Outcome:
    return Outcome.PENDING if policy.mode_of(rule) is Mode.ACT else Outcome.ADVISED


def _apply(policy: Policy, rule: Rule, case: Case) -> Decision | GaveUp | None:
    if rule.action is Action.LEAVE:
        return leave(finding("told_to_leave"), rule.name)
    plan = _inherit(policy, case) if rule.action is Action.INHERIT else _plan(policy, rule, case)
    if plan is None or isinstance(plan, GaveUp):
        return plan
    if protection := protection_from(rule, case.job, case.diagnosis):
        return GaveUp(leave(protection, rule.name), for_good=False)
    if instead := reason_not_to_stop(rule, case, plan.kind, policy.mode_of(rule) is Mode.ACT):
        return instead
    attempts = case.attempts(rule.name)
    retry = plan.kind in (Kind.RELEASE, Kind.RESUBMIT, Kind.VACATE)
    nodes_fault = plan.victim or (retry and is_blamed_on_a_node(case) and _acts_on(policy, Action.AVOID, case))
    free = nodes_fault and len(case.excused) < MOST_EXCUSED
    if rule.action is not Action.REMOVE and not free:  # which ends the lineage's story, and so needs no bound
        by_trials = rule.action is Action.RELEASE and rule.trial
        mended = by_trials and case.evidence.fault_mended
        if attempts >= rule.max_attempts and not plan.inherited and not mended:
            return GaveUp(leave(finding("rule_attempts_used", attempts=rule.max_attempts), rule.name))
        if case.attempts() >= policy.limits.max_attempts:
            return GaveUp(leave(finding("all_attempts_used", attempts=policy.limits.max_attempts), rule.name))
        if by_trials and case.evidence.failed_reruns >= rule.max_attempts:
            lasting = finding("lasting", trials=rule.max_attempts)
            return GaveUp(leave(lasting, rule.name, case.evidence.next_rerun), untried=True)
    if plan.victim and case.excused and not rule.backoff:
        until = (case.entered or 0) + _VICTIM_BACKOFF_S * 2 ** min(len(case.excused) - 1, 6)
        if case.now < until:
            return wait(finding("victim_again"), rule.name, until)
    reason = (*plan.reason, finding("free")) if free else plan.reason
    decision = Decision(
        plan.kind, _outcome(policy, rule), reason, rule.name, plan.change, notify=rule.notify, free=free
    )
    if case.hold and case.entered is not None and case.now - case.entered > rule.reach_s:
        too_old = finding("too_old", max_age_s=rule.reach_s)
        decision = replace(decision, outcome=Outcome.ADVISED, reason=(*reason, too_old))
    return _delay(rule, case, attempts) or decision


def _plan(policy: Policy, rule: Rule, case: Case) -> Plan | GaveUp | None:
    situation, evidence = _situation(policy, rule, case), case.evidence
    if rule.action not in (Action.RAISE, Action.RESUBMIT):
        return Plan(Kind(rule.action), situation)
    shortage = shortage_of(case, rule)
    if shortage is None:
        if rule.action is Action.RESUBMIT:
            return Plan(Kind.RESUBMIT, situation)
        why = nothing_to_raise(case, rule)
        return GaveUp(leave(why, rule.name), False) if why else None
    if shortage.attribute == MEMORY:
        if evidence.verdict == Verdict.VICTIM:
            return Plan(Kind.RELEASE if rule.action is Action.RAISE else Kind.RESUBMIT, situation, victim=True)
        if evidence.verdict == Verdict.INNER_LIMIT:
            return GaveUp(leave(finding("inner_limit"), rule.name))
        if evidence.verdict == Verdict.LEAK and not rule.raise_leaks:
            return GaveUp(leave(finding("leak"), rule.name))
        shortage = informed(shortage, rule, evidence, by_siblings=_acts_on(policy, Action.SIZE, case))
    sized = next_request(case.job, shortage, rule, case.past, policy.limits.check_slots)
    if isinstance(sized, CannotRaise):
        again = case.now + _LOOK_AT_SLOTS_AGAIN_S if sized.for_now else None
        put_aside = wait if sized.why.code == "slots_unknown" else leave
        left = replace(put_aside(sized.why, rule.name, again), over_ceiling=sized.over_ceiling)
        return GaveUp(left, for_good=not sized.for_now or bool(shortage.largest_slot))
    limit = finding("limit_was", attribute=shortage.attribute, limit=sized.limit)
    kind = Kind.RAISE_AND_RELEASE if rule.action is Action.RAISE else Kind.RESUBMIT
    return Plan(kind, (*situation, limit, sized.change.as_finding()), sized.change, sized.inherited)


def _inherit(policy: Policy, case: Case) -> Plan | None:
    for attribute in (MEMORY, DISK, JOB_DURATION, EXECUTE_DURATION, *policy.attributes):
        floor, current = floor_from(case.past, attribute), case.job.value_of(attribute)
        limited = current is not None or attribute in policy.attributes  # whose default applies
        if limited and floor > (current or 0) and case.job.ad.claimed is None:
            change = Change(attribute, current, floor)
            return Plan(Kind.RAISE, (finding("earlier_try"), change.as_finding()), change, True)
    return None


def _delay(rule: Rule, case: Case, attempts: int) -> Decision | GaveUp | None:
    """Back-off before an attempt, and between tries at one that did not take."""
    tries = [entry for entry in case.this_occasion if entry.rule == rule.name and entry.outcome in TRIED]
    if rule.action in (Action.RESUBMIT, Action.VACATE) and any(entry.outcome is Outcome.DONE for entry in tries):
        return GaveUp(leave(finding("done_already"), rule.name), for_good=False)
    if len(tries) >= _MOST_TRIES:
        return GaveUp(leave(finding("no_effect", tries=len(tries)), rule.name), False)
    if failures := [entry for entry in tries if entry.outcome is Outcome.FAILED]:
        until = failures[-1].time + _FIRST_RETRY_S * 2 ** (len(failures) - 1)
        if failures[-1].time <= case.now < until:  # unless the clock has been set back since
            return wait(finding("will_retry"), rule.name, until)
    backoff_s = min(rule.backoff * 2 ** min(attempts, 30), max(rule.max_backoff, rule.backoff))
    since = case.entered or min((entry.time for entry in case.this_occasion), default=case.now)
    if backoff_s and case.now < since + backoff_s:
        why = finding("backing_off", backoff_s=backoff_s, attempt=attempts + 1, attempts=rule.max_attempts)
        return wait(why, rule.name, since + backoff_s)
    return None

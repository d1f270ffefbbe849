"""Lets through, of the releases that the rules decide on, those for which the trial of their like holds has room.

Every other safety check comes before or after, as for any release. A job that waits here is not due: it is put to the
rules again when there is room.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import replace

from htmedic.diagnosis.evidence import Evidence
from htmedic.diagnosis.findings import finding
from htmedic.policy.case import Case
from htmedic.policy.clocks import Now
from htmedic.policy.decisions import ASIDES, Decision, Kind, Outcome, leave, wait
from htmedic.policy.model import Action, Policy
from htmedic.policy.retrying import Retrying
from htmedic.policy.trial import Trial
from htmedic.pool.jobs import Job
from htmedic.pool.retries import Remedy, TrialPace

_REMEDIES = {Kind.RELEASE: Remedy.RELEASED, Kind.RAISE_AND_RELEASE: Remedy.RAISED}
_STEP_S = 0.5


class Trials:
    def __init__(self, retrying: Retrying) -> None:
        self._retrying = retrying
        self._stepped = -math.inf

    def add_evidence(self, evidence: Evidence, job: Job, now: float) -> None:
        if trial := self._retrying.trial_of(job):
            evidence.failed_reruns, evidence.next_rerun = trial.failed_reruns(job, now)
            evidence.fault_mended = job.since < trial.fault.mended

    def line_up(self, policy: Policy, decisions: Sequence[tuple[Case, Decision]], paused: bool) -> None:
        """Before any of a round's decisions is screened, so that the best of them is the trial."""
        for case, decision in decisions:
            if case.hold is None or case.unsettled or decision.kind in ASIDES:
                continue
            self._retrying.withdraw(job := case.known)
            if (trial := self._retrying.trial_of(job)) is None:
                continue
            if _is_set_aside(decision):
                trial.held.discard(job)
                if not trial.held:
                    self._retrying.keep(trial)
                continue
            trial.held.add(job)
            if self._trial_for(policy, case, decision) and decision.outcome is Outcome.PENDING and not paused:
                trial.waiting.add(job)
                self._retrying.active.add(trial)
                rule = policy.rules_by_name[decision.rule or ""]
                if trial.fault.pace != (pace := TrialPace(rule.backoff, rule.max_backoff, rule.max_attempts)):
                    trial.fault.pace = pace
                    self._retrying.keep(trial)

    def screen(self, policy: Policy, case: Case, decision: Decision) -> Decision:
        """The decision itself, or what takes its place."""
        if (trial := self._trial_for(policy, case, decision)) is None:
            return decision
        if case.known in trial.waiting and not trial.may_go(case.known, case.now):
            return wait(trial.why_wait(), decision.rule)
        if trial.is_lone:
            clause = None
        elif trial.fault.wave:
            clause = finding("in_a_wave")
        else:
            clause = finding("as_a_trial") if case.known in trial.waiting else finding("one_first")
        trial.waiting.discard(case.known)
        return replace(decision, reason=(*decision.reason, clause)) if clause else decision

    def note_admitted(self, case: Case, decision: Decision) -> None:
        if decision.outcome is Outcome.PENDING and decision.kind in _REMEDIES:
            self._retrying.begin(case.known, _REMEDIES[decision.kind], case.now)

    def one_first(self, policy: Policy, advice: Sequence[tuple[Case, Decision]]) -> list[tuple[Case, Decision]]:
        """For a person who follows the advice on many jobs. Until one of like holds has got past, that is to release one."""
        followed, tried = [], set[Trial]()
        for case, decision in advice:
            trial = self._trial_for(policy, case, decision)
            if trial and not trial.fault.wave:
                if trial in tried or (len(advice) > 1 and trial.is_awaited(case.now)):
                    decision = leave(finding("awaits_trial"), decision.rule)
                tried.add(trial)
            followed.append((case, decision))
        return followed

    def step(self, in_sync: Container[str], now: Now) -> list[Job]:
        """The jobs to put to the rules."""
        if now.steady - self._stepped < _STEP_S:
            return []
        retrying, jobs, self._stepped = self._retrying, [], now.steady
        retrying.active = {trial for trial in retrying.active if trial.out or trial.waiting}
        for trial in [trial for trial in retrying.active if trial.fault.key.schedd in in_sync]:
            retrying.note_time(trial, now.wall)
            jobs += trial.next_jobs(now.wall)
        return [*jobs, *retrying.collect_stirred()]

    def _trial_for(self, policy: Policy, case: Case, decision: Decision) -> Trial | None:
        """A release that a suspect node is to blame for waits for no trial."""
        rule = policy.rules_by_name.get(decision.rule or "")
        if decision.kind is not Kind.RELEASE or decision.free or rule is None:
            return None
        return self._retrying.trial_of(case.known) if rule.action is Action.RELEASE and rule.trial else None


def _is_set_aside(decision: Decision) -> bool:
    """A job whose releases have all failed stays among its like holds: it warns against theirs, and follows if one passes."""
    return decision.outcome is Outcome.LEFT and decision.reason[0].code not in ("lasting", "rule_attempts_used")

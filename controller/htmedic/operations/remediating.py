"""One pass over one schedd's memory holds, with the controller's rules, gate and journal but no controller."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from htmedic.control.repairs import Repairs, Verdict
from htmedic.diagnosis.holds import Cause
from htmedic.policy.decisions import Inspection, Kind, Outcome
from htmedic.policy.gate import too_much_is_sick
from htmedic.policy.model import Action, Mode, Policy, Rule
from htmedic.pool.ads import HELD, RUNNING, JobAd
from htmedic.pool.jobs import LocalId, State
from htmedic.schedd import reading
from htmedic.schedd.cloning import finish_resubmits
from htmedic.schedd.queue import Queue, ScheddError
from htmedic.schedd.worker import Worker

_JOBS_A_ROUND = 2500
_SITE_POLICY_HOLD = 26
_HOLDS_BY_PEOPLE = (1, 15, 16)


@dataclass(frozen=True)
class Wishes:
    batch: str | None
    factor: float
    max_memory_mb: int
    memory_mb: int | None = None
    clone: bool = False
    repair: bool = False
    kill: bool = False
    dry_run: bool = False


@dataclass
class Findings:
    total: int = 0
    near_batches: set[str] = field(default_factory=set)  # they end in the name, and are not that batch
    verdicts: dict[LocalId, Verdict] = field(default_factory=dict)  # one for each held job
    error: str | None = None


def in_batch(wanted: str | None, name: str | None) -> bool:
    """A production system puts its branch before the name, as in `main.NAME`."""
    return wanted is None or name == wanted or (name or "").endswith(f".{wanted}")


class Remediation:
    """The site's policy gives the scope, the limits, its own holds and its `leave` rules; the wishes give the rest."""

    def __init__(self, repairs: Repairs, schedd: str, worker: Worker[Queue], wishes: Wishes, who: str) -> None:
        self._repairs, self._schedd, self._worker, self._wishes, self._who = repairs, schedd, worker, wishes, who
        actions = (Action.RESUBMIT, Action.RAISE) if wishes.clone else (Action.RAISE,)  # for jobs that cannot be cloned
        self._raising = self._policy(repairs.policy, actions, wishes.repair)
        self._removing = self._policy(repairs.policy, (Action.REMOVE,), wishes.kill)
        self._acts = (wishes.repair or wishes.kill) and not wishes.dry_run

    def _policy(self, site: Policy, actions: Sequence[Action], wanted: bool) -> Policy:
        wishes = self._wishes
        rules = [rule for rule in site.rules_by_state[State.HELD] if rule.action is Action.LEAVE]
        rules += [
            Rule(
                name="remediate" if action is Action.RAISE else f"remediate-{action}",
                action=action,
                mode=Mode.ACT if wanted and not wishes.dry_run else Mode.ADVISE,
                cause=(Cause.MEMORY,),
                code=code,
                factor=wishes.factor,
                memory=wishes.memory_mb,
                max_memory=wishes.max_memory_mb,
                try_ceiling=False,
                max_attempts=site.limits.max_attempts,
            )
            for action in actions
            for code in ((), (_SITE_POLICY_HOLD,))  # which a rule must name; the job's own policy is never overruled
        ]
        return site.changed(rule=rules)

    async def run(self, on_wait: Callable[[int, float], None]) -> Findings:
        """`on_wait` is told how many jobs wait for the rate limit, and for how long. Raises if nothing can be read."""
        findings, batch = Findings(), self._wishes.batch
        if self._acts:
            await self._repairs.settle(self._schedd, self._worker)
            if self._repairs.journal.has_resubmitted(self._schedd):
                await self._worker.call(finish_resubmits)
        everything = (await self._worker.call(reading.snapshot)).ads
        self._watch_breaker(everything)
        ours = [ad for ad in everything if in_batch(batch, ad.batch)]
        findings.total = len(ours)
        names = {ad.batch for ad in everything if ad.batch and not in_batch(batch, ad.batch)}
        findings.near_batches = {name for name in names if batch and name.endswith(batch)}
        waiting = sorted(ad.local_id for ad in ours if ad.status == HELD)
        try:
            while waiting:
                turns = await self._round(waiting[:_JOBS_A_ROUND], findings)
                waiting = [*turns, *waiting[_JOBS_A_ROUND:]]
                if turns:
                    pause_s = min(max(turns.values()) - time.time(), 60)
                    on_wait(len(waiting), pause_s)
                    await asyncio.sleep(pause_s)
                    self._repairs.gate.forget_turns()
        except ScheddError as error:
            findings.error = str(error)
        return findings

    def _watch_breaker(self, ads: Sequence[JobAd]) -> None:
        limits = self._raising.limits
        since = time.time() - limits.breaker_window
        held = sum(
            ad.status == HELD and (ad.entered or 0) > since and ad.hold_code not in _HOLDS_BY_PEOPLE for ad in ads
        )
        self._repairs.gate.breaker_open = too_much_is_sick(limits, held, sum(ad.status == RUNNING for ad in ads))

    async def _round(self, wanted: list[LocalId], findings: Findings) -> dict[LocalId, float]:
        """Returns the turns of the jobs that a rate limit kept back."""
        repairs, wishes = self._repairs, self._wishes
        found = await self._worker.call(reading.inspect, wanted, self._raising.inquiry(whole=wishes.kill))
        verdicts = [self._judge(job) for job in found.jobs if job.ad.status == HELD]
        findings.verdicts |= {verdict.job.ad.local_id: verdict for verdict in verdicts}
        if not self._acts:
            return {}
        due = [verdict for verdict in verdicts if verdict.decision.outcome is Outcome.PENDING]
        kinds = [verdict.decision.kind for verdict in due]
        repairs.admit(self._schedd, verdicts)
        await repairs.carry_out(self._schedd, self._worker, verdicts, self._who)
        return {
            verdict.job.ad.local_id: verdict.decision.look_again
            for verdict, kind in zip(due, kinds, strict=True)
            if verdict.decision.look_again and (kind is Kind.RAISE_AND_RELEASE or not repairs.gate.breaker_open)
        }

    def _judge(self, job: Inspection) -> Verdict:
        verdict = self._under(self._raising, job)
        if verdict.decision.over_ceiling and self._wishes.kill:
            why, verdict = verdict.decision.reason, self._under(self._removing, job)
            reason = why if verdict.decision.kind is Kind.REMOVE else f"{why}; {verdict.decision.reason}"
            verdict.decision = replace(verdict.decision, reason=reason, over_ceiling=True)
        return verdict

    def _under(self, policy: Policy, job: Inspection) -> Verdict:
        self._repairs.policy = policy
        return self._repairs.consider(self._schedd, job)[-1]

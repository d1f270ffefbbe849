"""Actions that a person asks for: first a preview, then exactly what was previewed, through the same journal."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import classad2

from htmedic.control.repairs import Repairs, Verdict, Witness
from htmedic.diagnosis.holds import Cause, has_no_reason
from htmedic.operations.selecting import Found, Selection, find, means, refuse_ambiguous
from htmedic.policy.decisions import MEMORY, UNSETTLED, Change, Decision, Inspection, Kind, Outcome
from htmedic.policy.protections import never_cloned
from htmedic.pool.ads import REMOVED, JobAd
from htmedic.pool.jobs import ACTIVE, State
from htmedic.schedd.ads import inspection
from htmedic.schedd.queue import Queue, ScheddError
from htmedic.schedd.worker import Worker
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import JobId
from htmedic_protocol.text import printable, shorten

Request = Literal["release", "hold", "remove", "resubmit", "advice"]  # the last applies what the rules advise
PREVIEW_LIFE_S = 600
_KEPT_PREVIEWS = 32


@dataclass(frozen=True)
class Preview:
    who: str
    made: float
    verdicts: dict[str, list[Verdict]]  # by schedd


class Manual:
    """`workers` is as for `find`. `may_have` says whether a schedd that does not answer could have a job."""

    def __init__(
        self,
        repairs: Repairs,
        workers: Callable[[], Mapping[str, Worker[Queue] | str]],
        may_have: Callable[[str, JobId], bool] = lambda *_: True,
        witness: Callable[[str, Inspection], Witness] = lambda *_: Witness(),
        acted: Callable[[str, list[Verdict]], None] = lambda *_: None,
    ) -> None:
        self._repairs = repairs
        self._workers = workers
        self._may_have = may_have
        self._witness = witness
        self._acted = acted
        self._previews: dict[str, Preview] = {}

    async def preview(
        self,
        action: Request,
        selection: dict[str, Any],
        who: str,
        reason: str | None = None,
        memory_mb: int | None = None,
    ) -> dict[str, Any]:
        chosen = replace(Selection(**selection), ids=tuple(selection.get("ids", ())))
        if chosen == Selection():
            raise HtmedicError("no jobs were named; give ids or a filter")
        found = await self._find(action, chosen)
        verdicts: dict[str, list[Verdict]] = {}
        jobs, skipped = [], []
        for schedd, job in found.jobs:
            row = {"id": f"{schedd}#{job.ad.cluster}.{job.ad.proc}", "owner": job.ad.owner, "state": job.ad.state}
            planned = self._plan(action, schedd, job, reason, memory_mb)
            if isinstance(planned, str):
                skipped.append(row | {"why": planned})
            else:
                verdicts.setdefault(schedd, []).append(planned)
                decision = planned.decision
                jobs.append(
                    row | {"kind": decision.kind, "reason": decision.reason, "warning": _warning(decision, job)}
                )
        for job_id in chosen.job_ids():
            if not any(means(job_id, schedd, job.ad) for schedd, job in found.jobs) and not found.unreachable:
                where = "in the queue or its history" if action == "resubmit" else "in the queue"
                skipped.append({"id": str(job_id), "owner": None, "state": None, "why": f"no such job matches {where}"})
        key = secrets.token_urlsafe(12)
        self._previews[key] = Preview(who, self._repairs.clock(), verdicts)
        if len(self._previews) > _KEPT_PREVIEWS:  # whoever has the most loses one, so nobody can crowd out the others
            ((busiest, _),) = Counter(each.who for each in self._previews.values()).most_common(1)
            del self._previews[next(old for old, each in self._previews.items() if each.who == busiest)]
        warnings = [f"{schedd} was left out: {error}" for schedd, error in found.unreachable.items()]
        return {
            "preview": key,
            "action": action,
            "count": len(jobs),
            "jobs": jobs,
            "skipped": skipped,
            "warnings": warnings,
        }

    async def apply(self, preview: str, who: str) -> dict[str, Any]:
        plan = self._previews.get(preview)
        if plan is None or plan.who != who or self._repairs.clock() - plan.made > PREVIEW_LIFE_S:
            raise HtmedicError("that preview has expired or has been applied; ask for a new one")
        del self._previews[preview]
        workers = self._workers()
        rows = await asyncio.gather(
            *(
                self._apply(schedd, workers.get(schedd, "it has gone"), each, who)
                for schedd, each in plan.verdicts.items()
            )
        )
        return {"results": [row for some in rows for row in some]}

    async def _apply(
        self, schedd: str, worker: Worker[Queue] | str, verdicts: list[Verdict], who: str
    ) -> list[dict[str, Any]]:
        problem = worker if isinstance(worker, str) else None
        if not isinstance(worker, str):
            try:
                await self._repairs.carry_out(schedd, worker, verdicts, who)
            except ScheddError as error:
                problem = str(error)
            self._acted(schedd, verdicts)
        return [
            {
                "id": f"{schedd}#{verdict.job.ad.cluster}.{verdict.job.ad.proc}",
                "kind": verdict.decision.kind,
                "outcome": result.outcome if result else Outcome.FAILED,
                "detail": result.detail if result else problem,
                "new_job": f"{schedd}#{result.new_cluster}.0" if result and result.new_cluster else None,
            }
            for verdict in verdicts
            for result in [verdict.result]
        ]

    async def _find(self, action: Request, chosen: Selection) -> Found:
        only_held = not chosen.ids and action in ("release", "resubmit")
        policy = self._repairs.policy
        found = await find(self._workers(), chosen, policy, action == "resubmit", only_held, self._last_error)
        if action == "resubmit":
            self._add_kept_ads(chosen, found)
        candidates = found
        if action == "release":  # of two jobs with one id, only the held one can be meant
            candidates = replace(found, jobs=[pair for pair in found.jobs if pair[1].ad.state is State.HELD])
        refuse_ambiguous(chosen, candidates, self._may_have)
        if action == "release" and candidates.jobs:
            schedds = {schedd for schedd, _ in candidates.jobs} | {job_id.schedd for job_id in chosen.job_ids()}
            found.jobs = [pair for pair in found.jobs if pair[0] in schedds]
        return found

    def _last_error(self, schedd: str, ad: JobAd) -> str | None:
        """A hold that gives no reason is listed under the error before it, and so must be found by that."""
        silent = ad.state is State.HELD and has_no_reason(ad.reason)
        return self._witness(schedd, Inspection(ad)).last_error if silent else None

    def _add_kept_ads(self, chosen: Selection, found: Found) -> None:
        """For jobs that htmedic removed and that the schedd's history has since lost."""
        for job_id in chosen.job_ids():
            for schedd in self._workers().keys() - found.unreachable.keys():
                known = any(name == schedd and means(job_id, name, job.ad) for name, job in found.jobs)
                if job_id.schedd not in (None, schedd) or job_id.proc is None or known or chosen.constraint:
                    continue
                kept = self._repairs.journal.kept_ad(schedd, job_id.cluster, job_id.proc)
                job = kept and inspection(classad2.ClassAd(kept[0]), in_queue=False)
                if job and chosen.matches(ad := job.ad._replace(status=REMOVED), self._repairs.policy):
                    found.jobs.append((schedd, job._replace(ad=ad)))

    def _plan(
        self, action: Request, schedd: str, job: Inspection, reason: str | None, memory_mb: int | None
    ) -> Verdict | str:
        """The verdict, or why there is none."""
        if action == "advice":
            verdicts = self._repairs.consider(schedd, job, self._witness(schedd, job))
            verdict = verdicts[-1] if verdicts else None
            if verdict is None or verdict.decision.kind in (Kind.NONE, Kind.NOTIFY):
                return verdict.decision.reason if verdict else "no rule has anything to do"
            verdict.decision = replace(verdict.decision, outcome=Outcome.PENDING)
            return verdict
        journal, ad = self._repairs.journal, job.ad
        lineage = journal.lineage_of(schedd, ad)
        own = [entry for entry in journal.past(lineage, ad) if entry.own and entry.kind is not Kind.NOTIFY]
        if any(entry.outcome in UNSETTLED for entry in own):
            return "the outcome of an earlier action is not known yet"
        if action == "resubmit" and (clone := journal.clone_of(schedd, ad)):
            return f"it has been resubmitted already, as {clone}.0"
        if refusal := self._refusal(action, job):
            return refusal
        kind, change = Kind(action), None
        why = shorten(printable(reason), 300) if reason else "asked for by hand"
        if memory_mb is not None and action in ("release", "resubmit"):
            if memory_mb < (ad.request_memory_mb or 0):
                return f"it asks for {ad.request_memory_mb} MB already, and htmedic does not lower a request"
            change = Change(MEMORY, ad.request_memory_mb, memory_mb)
            kind, why = Kind.RAISE_AND_RELEASE if action == "release" else kind, f"{why}; raise {change}"
        return Verdict(job, lineage, Decision(kind, Outcome.PENDING, why, change=change))

    def _refusal(self, action: Request, job: Inspection) -> str | None:
        ad = job.ad
        spooling = self._repairs.policy.diagnose(ad.hold_code, ad.hold_subcode, ad.reason).cause is Cause.SPOOLING
        if action == "resubmit":
            alive = ad.state in ACTIVE and ad.state is not State.HELD
            return f"it is {ad.state}; a copy would run beside it" if alive else never_cloned(job)
        if ad.state not in ACTIVE or (action == "release" and ad.state is not State.HELD):
            return f"it is {ad.state}"
        if action == "release" and spooling:
            return "its input files are still being spooled"
        return "it is held already" if action == "hold" and ad.state is State.HELD else None


def _warning(decision: Decision, job: Inspection) -> str | None:
    if decision.kind is Kind.REMOVE and job.ad.dag_id is not None:
        return "a DAG node: removing it fails the node"
    if decision.kind is Kind.REMOVE and job.uncloneable:
        return f"{job.uncloneable}: it cannot be brought back"
    if decision.kind is Kind.RESUBMIT and job.ad.state is State.COMPLETED:
        return "it completed; this runs it again"
    if decision.kind is Kind.RELEASE and job.ad.hold_code in (1, 15):
        return "a person held it"
    return None

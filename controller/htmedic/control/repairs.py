"""From a decision to its outcome: gate, journal, call, and journal again.

An intent is on disk before its call is made. If no answer comes back the entry stays open, and the same order is run
again later, which is harmless because every call compares before it acts.
"""

import asyncio
import json
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psutil
import structlog

from htmedic.control import webhook
from htmedic.policy.case import Case
from htmedic.policy.decisions import ASIDES, DESTRUCTIVE, Change, Decision, Inspection, Kind, Outcome, Past
from htmedic.policy.gate import Gate
from htmedic.policy.model import Mode, Policy
from htmedic.policy.protections import protection_of
from htmedic.policy.rules import decide
from htmedic.policy.seen import Seen
from htmedic.pool.ads import HELD
from htmedic.schedd import reading
from htmedic.schedd.acting import perform
from htmedic.schedd.orders import Judged, Order, Result
from htmedic.schedd.queue import Queue, ScheddError
from htmedic.schedd.worker import Worker
from htmedic.store.journal import AUTOMATIC, Entry, Journal, ad_text

_RESUBMITS_A_CALL = 20  # each takes a dozen round trips, and the call has a deadline
_ABANDONED_S = 900
_LONGEST_RETRY_S = 300
_DID = {
    Kind.RAISE_AND_RELEASE: "released",
    Kind.RELEASE: "released",
    Kind.RAISE: "edited",
    Kind.LOWER: "edited",
    Kind.AVOID: "steered",
    Kind.RESUBMIT: "resubmitted",
    Kind.REMOVE: "removed",
    Kind.HOLD: "held",
    Kind.VACATE: "vacated",
}

log = structlog.get_logger()


class Witness(NamedTuple):
    """What events and samples add to a job's ad."""

    last_error: str | None = None
    evidence: Sequence[str] = ()
    seen: Seen = Seen()


@dataclass(slots=True)
class Verdict:
    job: Inspection
    lineage: str
    decision: Decision
    evidence: Sequence[str] = ()
    repeated: bool = False  # the journal says the same already
    result: Result | None = None
    witness: Witness = field(default_factory=Witness)


class Repairs:
    def __init__(self, journal: Journal, policy: Policy, clock: Callable[[], float] = time.time) -> None:
        self.journal = journal
        self.policy = policy
        self.gate = Gate()
        self.clock = clock
        self._in_flight: set[int] = set()
        self._retries: dict[str, dict[int, tuple[int, float]]] = {}  # by schedd and entry: how many, and the next
        self._posts: set[asyncio.Task[None]] = set()
        self.gate.paused = journal.paused_by() is not None
        for action in journal.tried_since(clock() - 60):
            self.gate.count(*action)

    def consider(self, schedd: str, job: Inspection, witness: Witness | None = None) -> list[Verdict]:
        """What the rules want. Changes nothing."""
        witness = witness or Witness()
        last_error, evidence, seen = witness
        lineage = self.journal.lineage_of(schedd, job.ad)
        case = Case(schedd, job, self.journal.past(lineage, job.ad), self.clock(), last_error, seen)
        if job.ad.status == HELD:
            evidence = [f"Hold {job.ad.hold_code}/{job.ad.hold_subcode or 0}: {job.ad.reason or last_error}", *evidence]
        return [Verdict(job, lineage, decision, evidence, witness=witness) for decision in decide(self.policy, case)]

    def admit(self, schedd: str, verdicts: Sequence[Verdict]) -> None:
        """Put the verdicts through the gate, and mark those that would only repeat the journal."""
        for verdict in verdicts:
            verdict.decision = self.gate.admit(
                self.policy, verdict.decision, schedd, verdict.job.ad.owner, self.clock()
            )
            if verdict.decision.outcome is not Outcome.PENDING:
                verdict.repeated = _repeats(verdict, self.journal.past(verdict.lineage, verdict.job.ad))

    async def carry_out(
        self, schedd: str, worker: Worker[Queue], verdicts: Sequence[Verdict], who: str = AUTOMATIC
    ) -> None:
        """Journal the verdicts and act on those that are pending. Raises ScheddError if an outcome stays unknown."""
        fresh = [verdict for verdict in verdicts if not verdict.repeated]
        if not fresh:
            return
        token = secrets.token_hex(6)
        entries = [
            Entry(
                schedd,
                v.job,
                v.lineage,
                v.decision,
                who,
                v.evidence,
                Judged.of(v.job.ad),
                token,
                _note(v.decision, who),
                v.witness.last_error,
                v.witness.seen,
            )
            for v in fresh
        ]
        ids = self.journal.write(entries, self.clock())
        orders: dict[int, tuple[Order, Verdict]] = {}
        for entry_id, entry, verdict in zip(ids, entries, fresh, strict=True):
            decision, ad = verdict.decision, verdict.job.ad
            if decision.outcome is Outcome.PENDING:
                text = verdict.job.text if decision.kind is Kind.RESUBMIT and ad.status != HELD else None
                by_hand = decision.rule is None
                order = Order(
                    entry_id, decision.kind, Judged.of(ad), ad.owner, token, entry.note, by_hand, decision.change, text
                )
                orders[entry_id] = (order._replace(avoid=decision.avoid), verdict)
            else:
                log.debug(
                    "decided",
                    job=f"{schedd}#{ad.cluster}.{ad.proc}",
                    outcome=decision.outcome.value,
                    why=decision.reason,
                )
        results: list[Result] = []
        try:
            await self._run(schedd, worker, [order for order, _ in orders.values()], True, results)
        finally:
            for result in results:
                orders[result.entry][1].result = result

    async def settle(self, schedd: str, worker: Worker[Queue]) -> list[Order]:
        """Take up entries whose caller timed out or died. Returns their orders."""
        unsettled, now, known = self.journal.unsettled(schedd), self.clock(), self._retries.get(schedd, {})
        retries = self._retries[schedd] = {row["id"]: known.get(row["id"], (0, 0.0)) for row in unsettled}
        rows = [row for row in unsettled if self._is_abandoned(row) and now >= retries[row["id"]][1]]
        for row in rows:  # an order that fails every time must not keep the rules from the other jobs
            tries = retries[row["id"]][0] + 1
            retries[row["id"]] = (tries, now + min(max(0, tries - 2) ** 3, _LONGEST_RETRY_S))
        protected = await self._protected(schedd, worker, [row for row in rows if row["who"] == AUTOMATIC])
        going_on = {row["id"] for row in rows if self._may_go_on(row)} - protected
        for act in (True, False):
            await self._run(schedd, worker, [_order(row) for row in rows if (row["id"] in going_on) is act], act, [])
        return [_order(row) for row in rows]

    async def _protected(self, schedd: str, worker: Worker[Queue], rows: Sequence[dict[str, Any]]) -> set[int]:
        """Since the order was made, the job's owner may have opted out, or the policy's scope been narrowed."""
        if not rows:
            return set()
        found = await worker.call(
            reading.inspect, [(row["cluster"], row["proc"]) for row in rows], self.policy.inquiry()
        )
        jobs = {job.ad.local_id for job in found.jobs if protection_of(self.policy, schedd, job, None)}
        return {row["id"] for row in rows if (row["cluster"], row["proc"]) in jobs}

    async def finish_posts(self) -> None:
        await asyncio.gather(*self._posts)

    def _is_abandoned(self, row: dict[str, Any]) -> bool:
        if row["id"] in self._in_flight:
            return False
        elsewhere = row["outcome"] == Outcome.PENDING and row["pid"] != os.getpid() and psutil.pid_exists(row["pid"])
        return not elsewhere or self.clock() - row["time"] > _ABANDONED_S

    def _may_go_on(self, row: dict[str, Any]) -> bool:
        if row["who"] != AUTOMATIC:
            return True
        acts = any(rule.name == row["rule"] and self.policy.mode_of(rule) is Mode.ACT for rule in self.policy.rule)
        return acts and not self.gate.paused and not (self.gate.breaker_open and row["kind"] in DESTRUCTIVE)

    async def _run(
        self, schedd: str, worker: Worker[Queue], orders: Sequence[Order], act: bool, results: list[Result]
    ) -> None:
        if notices := [order.entry for order in orders if order.kind is Kind.NOTIFY]:
            if act:
                self._post(notices, is_the_action=True)
            else:
                self.journal.settle(
                    [Result(entry, Outcome.FAILED, "acting was turned off") for entry in notices], self.clock()
                )
        resubmits = [order for order in orders if order.kind is Kind.RESUBMIT]
        calls = [[order for order in orders if order.kind not in (Kind.RESUBMIT, Kind.NOTIFY)]]
        calls += [resubmits[start : start + _RESUBMITS_A_CALL] for start in range(0, len(resubmits), _RESUBMITS_A_CALL)]
        waiting = {order.entry: order for call in calls for order in call}
        self._in_flight |= waiting.keys()
        try:
            for call in filter(None, calls):
                answers = await worker.call(perform, call, act)
                self.journal.settle(answers, self.clock())
                results += answers
                self._in_flight -= {answer.entry for answer in answers}
                _log_answers(schedd, [(waiting.pop(answer.entry), answer) for answer in answers])
                done = [answer.entry for answer in answers if answer.outcome is Outcome.DONE]
                if done and any(rule.notify for rule in self.policy.rule):
                    self._post(done, is_the_action=False)
        except ScheddError as error:
            unknown = [Result(entry, Outcome.UNKNOWN, str(error)) for entry in waiting]
            self.journal.settle(unknown, self.clock())
            results += unknown
            raise
        finally:
            self._in_flight -= waiting.keys()

    def _post(self, entries: list[int], is_the_action: bool) -> None:
        """In the background: a slow webhook must not hold up repairs."""
        by_rule: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for notice in self.journal.notices(entries):
            if notice.pop("notify") or is_the_action:
                by_rule[notice["rule"]].append(notice)

        async def post(rule: str, notices: list[dict[str, Any]]) -> None:
            problem = await asyncio.to_thread(webhook.post, self.policy.notify, rule, notices)
            if problem:
                log.warning("a notice was not delivered", rule=rule, problem=problem)
            if is_the_action:
                outcome = Outcome.FAILED if problem else Outcome.DONE
                self._in_flight -= {notice["id"] for notice in notices}
                self.journal.settle([Result(notice["id"], outcome, problem) for notice in notices], self.clock())

        self._in_flight.update(entries if is_the_action else ())
        for rule, notices in by_rule.items():
            task = asyncio.create_task(post(rule, notices))
            self._posts.add(task)
            task.add_done_callback(self._posts.discard)


def _repeats(verdict: Verdict, past: Sequence[Past]) -> bool:
    decision, occasion = verdict.decision, verdict.job.occasion
    same = (decision.rule, decision.kind, decision.outcome, decision.reason)
    earlier = [(e.rule, e.kind, e.outcome, e.reason) for e in past if e.own and e.occasion == occasion]
    if decision.kind in ASIDES or decision.outcome is Outcome.WAITING:
        return same in earlier
    return [entry for entry in earlier if entry[1] not in ASIDES][-1:] == [same]


def _note(decision: Decision, who: str) -> str:
    """For the job's owner, in the job's ad and log."""
    if decision.kind not in _DID:
        return ""
    actor = who if decision.rule is None else f"rule {decision.rule}"
    return f"{_DID[decision.kind]} by {actor}: {decision.reason}"


def _order(row: dict[str, Any]) -> Order:
    kind, job = Kind(row["kind"]), Judged(*json.loads(row["judged"]))
    change = Change(row["attribute"], row["before"], row["after"]) if row["attribute"] else None
    text = ad_text(row["ad"]) if kind is Kind.RESUBMIT and job.status != HELD else None
    avoid = tuple((node, until) for node, until in json.loads(row["avoid"] or "[]"))
    return Order(
        row["id"], kind, job, row["owner"], row["token"], row["note"], row["rule"] is None, change, text, avoid
    )


def _log_answers(schedd: str, answers: Sequence[tuple[Order, Result]]) -> None:
    """A line for each kind of answer; the journal has the jobs."""
    alike: dict[tuple[str, Outcome, str | None], list[str]] = defaultdict(list)
    for order, result in answers:
        alike[order.note, result.outcome, result.detail].append(f"{order.job.cluster}.{order.job.proc}")
    for (note, outcome, detail), jobs in alike.items():
        extra = {"detail": detail} if detail else {}
        log.info("acted", schedd=schedd, jobs=jobs[:10], count=len(jobs), outcome=outcome.value, what=note, **extra)

"""Actions that a person asks for: first a preview, then exactly what was previewed, through the same journal."""

import asyncio
import pickle
import secrets
import time
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import classad2

from htmedic.control.clock import read_clock
from htmedic.control.schedd_driver import ScheddDriver
from htmedic.operations.selecting import Found, find, is_selected, means, refuse_ambiguous
from htmedic.policy.by_hand import Wish
from htmedic.policy.decisions import Kind, Result
from htmedic.policy.engine import Engine
from htmedic.policy.orders import Order
from htmedic.pool.ads import REMOVED
from htmedic.pool.holds import HELD_BY_RULE
from htmedic.pool.jobs import State
from htmedic.schedd.ads import inspection
from htmedic.schedd.queue import ScheddError
from htmedic.store.journal import Journal
from htmedic.views.answers.acting import Applied, JobResult, PlannedJob, Preview, SkippedJob
from htmedic.views.selection import Selection
from htmedic.views.wording.findings import UNCLONEABLE, reason_text
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import JobId
from htmedic_protocol.text import printable, shorten

PREVIEW_LIFE_S = 600
_KEPT_PREVIEWS = 32


class _Previewed(NamedTuple):
    who: str
    expires: float
    orders: bytes  # pickled and compressed, in the order of their schedds


class ByHand:
    def __init__(self, engine: Engine, journal: Journal, drivers: Callable[[], Mapping[str, ScheddDriver]]) -> None:
        self._engine, self._journal, self._drivers = engine, journal, drivers
        self._previews: dict[str, _Previewed] = {}

    async def preview(self, wish: Wish, selection: Selection) -> Preview:
        selection.require_narrowing()
        wish = wish._replace(reason=wish.reason and shorten(printable(wish.reason), 300))
        found, orders, jobs, skipped = await self._find(wish, selection), [], [], []
        for schedd, pairs in groupby(sorted(found.jobs, key=lambda pair: pair[0]), key=lambda pair: pair[0]):
            for order in self._engine.grant(wish, schedd, [job for _, job in pairs], read_clock()):
                ad, kind, reason = order.job.ad, order.decision.kind, reason_text(order.decision.reason)
                if kind is Kind.NONE:
                    skipped.append(SkippedJob(id=order.job_id, owner=ad.owner, state=ad.state, why=reason))
                else:
                    orders.append(order)
                    about = {"kind": kind, "reason": reason, "warning": _warning(order)}
                    jobs.append(PlannedJob(id=order.job_id, owner=ad.owner, state=ad.state, **about))
        for job_id in selection.job_ids():
            if not any(means(job_id, schedd, job.ad) for schedd, job in found.jobs) and not found.unreachable:
                where = "in the queue or its history" if wish.action == "resubmit" else "in the queue"
                skipped.append(SkippedJob(id=str(job_id), why=f"no such job matches {where}"))
        key = self.keep(wish.who, orders)
        return Preview(
            preview=key, action=wish.action, count=len(jobs), jobs=jobs, skipped=skipped, warnings=found.warnings
        )

    def keep(self, who: str, orders: list[Order]) -> str:
        """The key with which to apply them, as one action."""
        key, token = secrets.token_urlsafe(12), secrets.token_hex(6)
        for order in orders:
            order.token = token
        self._previews[key] = _Previewed(who, time.monotonic() + PREVIEW_LIFE_S, zlib.compress(pickle.dumps(orders), 1))
        asyncio.get_running_loop().call_later(PREVIEW_LIFE_S, self._previews.pop, key, None)
        if len(self._previews) > _KEPT_PREVIEWS:  # whoever has the most loses one, so nobody can crowd out the others
            ((busiest, _),) = Counter(each.who for each in self._previews.values()).most_common(1)
            del self._previews[next(old for old, each in self._previews.items() if each.who == busiest)]
        return key

    async def apply(self, preview: str, who: str) -> Applied:
        previewed = self._previews.get(preview)
        if previewed is None or previewed.who != who or time.monotonic() > previewed.expires:
            raise HtmedicError("that preview has expired or has been applied; ask for a new one")
        del self._previews[preview]
        orders: list[Order] = pickle.loads(zlib.decompress(previewed.orders))
        if gone := {order.schedd for order in orders} - self._drivers().keys():
            raise HtmedicError(f"{min(gone)} is not in the pool any more, so nothing was done; ask for a new preview")
        by_schedd = groupby(orders, key=lambda order: order.schedd)
        await asyncio.gather(*(self._apply(schedd, list(own)) for schedd, own in by_schedd))
        action_id = min((order.entry for order in orders if order.entry), default=None)
        return Applied(results=[_result(order, order.result) for order in orders if order.result], action_id=action_id)

    async def _apply(self, schedd: str, orders: list[Order]) -> None:
        driver = self._drivers()[schedd]
        try:
            if driver.unavailable:
                raise ScheddError(driver.unavailable)
            await _fetch_whole_ads(driver, [order for order in orders if order.decision.kind is Kind.REMOVE])
        except ScheddError as error:
            driver.fail(orders, str(error))
            return
        with suppress(ScheddError):  # each order has its outcome all the same
            await driver.carry_out(orders)

    async def _find(self, wish: Wish, selection: Selection) -> Found:
        only_held = not selection.ids and wish.action in ("release", "resubmit")
        found = await find(self._engine, self._drivers(), selection, wish.action == "resubmit", only_held)
        if wish.action == "resubmit":
            self._add_kept_ads(selection, found)
        candidates = found
        if wish.action == "release":  # of two jobs with one id, only the held one can be meant
            candidates = replace(found, jobs=[pair for pair in found.jobs if pair[1].ad.state is State.HELD])
        refuse_ambiguous(selection, candidates, self._may_have)
        if wish.action == "release" and candidates.jobs:
            schedds = {schedd for schedd, _ in candidates.jobs} | {job_id.schedd for job_id in selection.job_ids()}
            found.jobs = [pair for pair in found.jobs if pair[0] in schedds]
        return found

    def _may_have(self, schedd: str, job_id: JobId) -> bool:
        """Of a schedd that does not answer. The controller, which marks it so, knows what it had; a command does not."""
        jobs = self._engine.pool.queues[schedd].jobs
        had = any(cluster == job_id.cluster and job_id.proc in (None, proc) for cluster, proc in jobs)
        return had or not self._drivers()[schedd].unavailable

    def _add_kept_ads(self, selection: Selection, found: Found) -> None:
        """For jobs that htmedic removed and that the schedd's history has since lost."""
        for job_id in selection.job_ids():
            for schedd in self._drivers().keys() - found.unreachable.keys():
                known = any(name == schedd and means(job_id, name, job.ad) for name, job in found.jobs)
                if job_id.schedd not in (None, schedd) or job_id.proc is None or known or selection.constraint:
                    continue
                kept = self._journal.kept_ad(schedd, job_id.cluster, job_id.proc)
                job = kept and inspection(classad2.ClassAd(kept), in_queue=False)
                if job and is_selected(self._engine, selection, schedd, ad := job.ad._replace(status=REMOVED)):
                    found.jobs.append((schedd, job._replace(ad=ad)))


async def _fetch_whole_ads(driver: ScheddDriver, orders: list[Order]) -> None:
    """The journal keeps a removed job's ad, so that it can be brought back."""
    jobs = await driver.inspect([order.job.ad.local_id for order in orders], whole=True)
    texts = {job.ad[:3]: job.text for job in jobs}
    for order in orders:
        order.job = order.job._replace(text=texts.get(order.job.ad[:3], order.job.text))


def _result(order: Order, result: Result) -> JobResult:
    new_job = f"{order.schedd}#{result.new_cluster}.{result.new_proc}" if result.new_cluster else None
    return JobResult(
        id=order.job_id, kind=order.decision.kind, outcome=result.outcome, detail=result.detail, new_job=new_job
    )


def _warning(order: Order) -> str | None:
    kind, job = order.decision.kind, order.job
    if kind is Kind.REMOVE and job.ad.dag_id is not None:
        return "a DAG node: removing it fails the node"
    if kind is Kind.REMOVE and job.uncloneable:
        return f"{UNCLONEABLE[job.uncloneable]}: it cannot be brought back"
    if kind is Kind.RESUBMIT and job.ad.state is State.COMPLETED:
        return "it completed; this runs it again"
    if kind is Kind.RELEASE and job.ad.hold_code in (1, 15):
        return "a rule held it" if job.ad.hold_subcode == HELD_BY_RULE else "a person held it"
    return None

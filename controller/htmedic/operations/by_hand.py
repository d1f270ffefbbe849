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
from functools import partial
from itertools import groupby
from typing import NamedTuple

from htmedic.control.clock import read_clock
from htmedic.control.schedd_driver import ScheddDriver
from htmedic.diagnosis.findings import finding
from htmedic.operations.no_match import NoMatch
from htmedic.operations.previewing import caution_about_request, preview_of, skipped_job
from htmedic.operations.reach import why_beyond_the_filter
from htmedic.operations.removed_jobs import RemovedJobs
from htmedic.operations.selecting import Found, Search, find, refuse_ambiguous
from htmedic.operations.whole_clusters import factory_order, means_whole_clusters
from htmedic.operations.whole_dags import about_dags
from htmedic.policy.by_hand import Wish
from htmedic.policy.decisions import PERHAPS_REMOVED, Kind, Result
from htmedic.policy.engine import Engine
from htmedic.policy.orders import Order
from htmedic.policy.reversals import is_reversible
from htmedic.pool.jobs import FINISHED, State
from htmedic.schedd.queue import ScheddError
from htmedic.store.journal import Journal
from htmedic.views.answers.acting import Applied, JobResult, Preview, SkippedJob
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, name_matches
from htmedic.views.wording.by_hand import what_happened
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import JobId
from htmedic_protocol.text import counted, listed, printable, shorten

PREVIEW_LIFE_S = 600
_KEPT_PREVIEWS = 32
_OUTDATED = "its batch has had a newer submission; to run it again all the same, give its id or the state removed"
_IN_DOUBT = "it may have ended before htmedic could remove it, and would then run again"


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
        if wish.action == "edit" and wish.memory_mb is None:
            raise HtmedicError("an edit needs the new request for memory")
        wish = wish._replace(reason=wish.reason and shorten(printable(wish.reason), 300))
        found = await self._find(wish, selection)
        orders = self._orders(wish, selection, found)
        beyond = {order: why for order in orders if (why := why_beyond_the_filter(wish, selection, order))}
        left = [skipped_job(order.schedd, order.job, why) for order, why in beyond.items()]
        left += [skipped_job(schedd, job, _OUTDATED) for schedd, job in found.outdated]
        orders = [order for order in orders if order not in beyond]
        planned = [order for order in orders if order.decision.kind is not Kind.NONE]
        chosen = planned if wish.request_mb else []
        cautions = {order: caution for order in chosen if (caution := caution_about_request(order, self._engine))}
        cautions |= {order: _IN_DOUBT for order in planned if (order.schedd, order.job.ad.local_id) in found.in_doubt}
        held_dags = await about_dags(self._drivers(), planned, Kind.HOLD)
        removed_dags = await about_dags(self._drivers(), planned, Kind.REMOVE)
        preview = preview_of(self.keep(wish.who, planned), wish.action, orders, cautions, left)
        preview.summary += held_dags
        preview.irreversible += removed_dags
        preview.warnings = found.warnings
        if found.unreachable:
            preview.summary = preview.summary or ["No job matches on the schedds that answered."]
            return preview
        where = "in the queue or its history" if wish.action == "resubmit" else "in the queue"
        missing = [str(job_id) for job_id, schedds in found.schedds_with(selection.job_ids()).items() if not schedds]
        preview.skipped += [SkippedJob(id=job_id, why=f"no such job matches {where}") for job_id in missing]
        if not orders and not left:
            no_match = NoMatch(self._engine, self._drivers(), Reader(self._journal.db), wish)
            preview.summary = [await no_match.explain(selection)]
        elif missing:
            preview.summary.append(f"No job matches {listed(missing)} {where}.")
        return preview

    def _orders(self, wish: Wish, selection: Selection, found: Found) -> list[Order]:
        """One for each job and factory, be it a refusal, in the order of their schedds."""
        why = finding("by_hand", reason=wish.reason)
        orders = [factory_order(wish.action, schedd, factory, wish.who, why) for schedd, factory in found.factories]
        for schedd, pairs in groupby(sorted(found.jobs, key=lambda pair: pair[0]), key=lambda pair: pair[0]):
            orders += self._engine.grant(wish, schedd, [job for _, job in pairs], read_clock())
        return sorted(orders, key=lambda order: order.schedd)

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
        results = [_result(order, order.result) for order in orders if order.result]
        in_doubt = {order for order in orders if order.result and order.result.detail == PERHAPS_REMOVED}
        summary = what_happened([order for order in orders if order not in in_doubt])
        summary += [f"For {counted(len(in_doubt), 'job')}, {PERHAPS_REMOVED}."] if in_doubt else []
        return Applied(results=results, summary=summary, action_id=action_id, can_undo=any(map(_can_undo, orders)))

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
        check_slots = self._engine.policy.limits.check_slots
        search = Search(
            only_held=not selection.ids and wish.action in ("release", "resubmit"),
            history=wish.action == "resubmit" and bool(selection.ids or FINISHED.intersection(selection.state)),
            factories=means_whole_clusters(wish.action, selection),
            slots=wish.request_mb is not None and (check_slots or not selection.ids),
        )
        found = await find(self._engine, self._drivers(), selection, search)
        if search.history or (
            wish.action == "resubmit" and not (selection.state or selection.cause or selection.group)
        ):
            await RemovedJobs(self._engine, self._journal, self._drivers()).add_to(found, selection, search)
        candidates = found
        if wish.action == "release":  # of two jobs with one id, only the held one can be meant
            found.factories = [pair for pair in found.factories if pair[1].held]
            candidates = replace(found, jobs=[pair for pair in found.jobs if pair[1].ad.state is State.HELD])
        refuse_ambiguous(selection, candidates, partial(self._may_have, selection.owner if wish.as_owner else None))
        if wish.action == "release" and (candidates.jobs or candidates.factories):
            schedds = {schedd for schedd, _ in (*candidates.jobs, *candidates.factories)}
            schedds |= {job_id.schedd for job_id in selection.job_ids() if job_id.schedd}
            found.jobs = [pair for pair in found.jobs if pair[0] in schedds]
        return found

    def _may_have(self, owner: str | None, schedd: str, job_id: JobId) -> bool:
        """Of a schedd that does not answer. The controller, which marks it so, knows what it had; a command does not."""
        jobs = self._engine.pool.queues[schedd].jobs
        if job_id.proc is None:
            job = next((job for (cluster, _), job in jobs.items() if cluster == job_id.cluster), None)
        else:
            job = jobs.get((job_id.cluster, job_id.proc))
        had = job is not None and any(name_matches(name, owner) for name in (job.owner, job.user))
        return had or not self._drivers()[schedd].unavailable


async def _fetch_whole_ads(driver: ScheddDriver, orders: list[Order]) -> None:
    """The journal keeps a removed job's ad, so that it can be brought back."""
    jobs = await driver.inspect([order.job.ad.local_id for order in orders], whole=True)
    texts = {job.ad[:3]: job.text for job in jobs}
    for order in orders:
        order.job = order.job._replace(text=texts.get(order.job.ad[:3], order.job.text))


def _can_undo(order: Order) -> bool:
    gone_for_good = order.decision.kind is Kind.REMOVE and order.job.uncloneable
    if order.undoes or order.result is None or gone_for_good:
        return False
    return is_reversible(order.decision.kind, order.result.outcome)


def _result(order: Order, result: Result) -> JobResult:
    new_job = f"{order.schedd}#{result.new_cluster}.{result.new_proc}" if result.new_cluster else None
    return JobResult(
        id=order.job_id, kind=order.decision.kind, outcome=result.outcome, detail=result.detail, new_job=new_job
    )

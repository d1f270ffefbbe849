"""Finds jobs that htmedic removed, by the ads that the journal kept of them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import classad2

from htmedic.control.schedd_driver import ScheddDriver
from htmedic.operations.selecting import Found, Search, constraint_for, is_selected, of_batches, with_largest_slots
from htmedic.policy.engine import Engine
from htmedic.pool.ads import REMOVED, JobAd
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import LocalId, State
from htmedic.schedd import reading
from htmedic.schedd.ads import RESUBMIT_OF, inspection
from htmedic.schedd.queue import ScheddError
from htmedic.store.journal import Journal
from htmedic.views.selection import Selection, name_matches

_LATELY_S = 24 * 3600
_BETWEEN_PAUSES = 200  # ads, after which the controller's other work gets its turn

_Batch = tuple[str | None, str | None, str | None]  # the owner, and the batch's name or else the program
_Submissions = dict[_Batch, dict[tuple[str, int], int]]  # when each schedd's cluster was submitted


class RemovedJobs:
    def __init__(self, engine: Engine, journal: Journal, drivers: Mapping[str, ScheddDriver]) -> None:
        self._engine, self._journal, self._drivers = engine, journal, drivers

    async def add_to(self, found: Found, selection: Selection, search: Search) -> None:
        """After a search of history, those that it has lost. After any other, those that a person has just removed."""
        for schedd, driver in self._drivers.items():
            if schedd in found.unreachable or not name_matches(schedd, selection.schedd):
                continue
            try:
                jobs = await (self._lost if search.history else self._just_removed)(schedd, selection, found)
            except ScheddError as error:
                found.unreachable[schedd] = str(error)
                found.jobs = [pair for pair in found.jobs if pair[0] != schedd]
                continue
            with suppress(ScheddError):  # the preview then warns that the slots were not seen
                jobs = await with_largest_slots(driver, jobs) if search.slots else jobs
            found.jobs += [(schedd, job) for job in jobs]

    async def _kept(self, schedd: str, wanted: Sequence[LocalId], selection: Selection) -> list[Inspection]:
        jobs = []
        for number, local_id in enumerate(wanted):
            if number % _BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
            kept = self._journal.kept_ad(schedd, *local_id)
            job = kept and inspection(classad2.ClassAd(kept), in_queue=False)
            if job and is_selected(self._engine, selection, schedd, ad := job.ad._replace(status=REMOVED)):
                jobs.append(job._replace(ad=ad))
        return jobs

    async def _lost(self, schedd: str, selection: Selection, found: Found) -> list[Inspection]:
        if selection.constraint:
            return []
        known = {job.ad.local_id for name, job in found.jobs if name == schedd}
        jobs = await self._kept(schedd, sorted(self._journalled(schedd, selection) - known), selection)
        found.in_doubt |= {(schedd, job.ad.local_id) for job in jobs if self._journal.is_in_doubt(schedd, job.ad)}
        return jobs

    def _journalled(self, schedd: str, selection: Selection) -> set[LocalId]:
        """Those whose ads the journal may have."""
        db = self._journal.db
        if not selection.ids:
            where, parameters = selection.but(state=State.REMOVED).sql()
            query = f"SELECT cluster, proc FROM jobs WHERE {where} AND +schedd = ?"
            return {(cluster, proc) for cluster, proc in db.execute(query, (*parameters, schedd))}
        query = "SELECT cluster, proc FROM journal WHERE cluster = ? AND proc BETWEEN ? AND ? AND +schedd = ?"
        ids = (job_id for job_id in selection.job_ids() if job_id.schedd in (None, schedd))
        spans = ((each.cluster, *((0, 1 << 62) if each.proc is None else (each.proc,) * 2)) for each in ids)
        return {(cluster, proc) for span in spans for cluster, proc in db.execute(query, (*span, schedd))}

    async def _just_removed(self, schedd: str, selection: Selection, found: Found) -> list[Inspection]:
        """Those whose work may have been submitted anew go into `found.outdated`."""
        tokens = self._journal.removed_by_hand(schedd, time.time() - _LATELY_S)
        jobs = await self._kept(schedd, sorted(tokens), selection)
        if jobs and selection.constraint:
            ask, constraint = self._drivers[schedd].caller.call, constraint_for(selection, schedd)
            matching = await ask(reading.local_ids, constraint) | await ask(reading.former_ids, constraint)
            jobs = [job for job in jobs if job.ad.local_id in matching]
        if not jobs:
            return []
        submissions = await self._submissions(schedd, [job.ad for job in jobs])
        together = {token: self._journal.clusters_of(token) for token in set(tokens.values())}

        def is_outdated(ad: JobAd) -> bool:
            """The clusters of one removal are one piece of work."""
            return any(
                (name, cluster) not in together[tokens[ad.local_id]]
                and ((submitted, cluster) > (ad.submitted, ad.cluster) if name == schedd else submitted >= ad.submitted)
                for (name, cluster), submitted in submissions[_batch_of(ad)].items()
            )

        outdated = {job.ad.local_id for job in jobs if is_outdated(job.ad)}
        found.outdated += [(schedd, job) for job in jobs if job.ad.local_id in outdated]
        return [job for job in jobs if job.ad.local_id not in outdated]

    async def _submissions(self, schedd: str, ads: Sequence[JobAd]) -> _Submissions:
        """To these jobs' batches since the oldest of them, on any schedd. A copy that htmedic made is not one."""
        since = min(ad.submitted for ad in ads)
        submissions: _Submissions = defaultdict(dict)
        constraint = f"ProcId >= 0 && QDate >= {since:d} && {RESUBMIT_OF} =?= undefined && {of_batches(ads)}"
        for name, driver in self._drivers.items():
            try:
                if driver.unavailable:
                    raise ScheddError(driver.unavailable)
                queued, _ = await driver.caller.call(reading.snapshot, constraint)
                gone, _ = await driver.caller.call(reading.former_ads, constraint)
            except ScheddError:
                if name == schedd:
                    raise
                continue
            for ad in (*queued, *gone):
                submissions[_batch_of(ad)][name, ad.cluster] = ad.submitted
        # The store remembers what a schedd with no history does not.
        query = """
            SELECT DISTINCT schedd, cluster, submitted FROM jobs WHERE owner = ? AND batch IS ?
                AND (batch IS NOT NULL OR command IS ?) AND submitted >= ? AND NOT EXISTS (
                    SELECT 1 FROM journal WHERE new_cluster = jobs.cluster AND journal.schedd = jobs.schedd)
        """
        for batch in set(map(_batch_of, ads)):
            for name, cluster, submitted in self._journal.db.execute(query, (*batch, since)):
                submissions[batch][name, cluster] = submitted
        return submissions


def _batch_of(ad: JobAd) -> _Batch:
    return ad.owner, ad.batch, None if ad.batch else ad.command

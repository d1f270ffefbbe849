"""Finds the jobs that a person means, by asking the schedds."""

import asyncio
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import classad2

from htmedic.control.schedd_driver import ScheddDriver
from htmedic.policy.engine import Engine
from htmedic.pool.ads import COMPLETED, HELD, JobAd
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import LocalId, State
from htmedic.schedd import reading
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.queue import ScheddError
from htmedic.views.selection import Selection, name_matches
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import JobId

_PLAIN_NAME = re.compile(r"[\w.@-]+", re.ASCII)
_PLAIN_BATCH = re.compile(r"[\w.@+/: -]+", re.ASCII)
_FAILED = f"JobStatus == {COMPLETED} && (ExitBySignal =?= true || ExitCode =!= (JobSuccessExitCode ?: 0))"


@dataclass
class Found:
    jobs: list[tuple[str, Inspection]] = field(default_factory=list)
    unreachable: dict[str, str] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        return [f"{schedd} was left out: {error}" for schedd, error in self.unreachable.items()]


@dataclass
class Listed:
    ads: dict[str, list[JobAd]] = field(default_factory=dict)  # by schedd
    unreachable: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def means(job_id: JobId, schedd: str, ad: JobAd) -> bool:
    return job_id.schedd in (None, schedd) and job_id.cluster == ad.cluster and job_id.proc in (None, ad.proc)


def is_selected(engine: Engine, selection: Selection, schedd: str, ad: JobAd) -> bool:
    hold = engine.hold_of(schedd, ad) if selection.cause or selection.group else None
    known = (
        engine.pool.find(schedd, ad.local_id) if selection.problem or selection.ran_on or selection.failed_on else None
    )
    known = known if known and known.submitted == ad.submitted else None
    problem = known.problem if known and known.state == ad.state else None
    return selection.matches(ad, hold, hold and engine.policy.classify(hold), problem, known.attempts if known else ())


async def find(
    engine: Engine,
    drivers: Mapping[str, ScheddDriver],
    selection: Selection,
    history: bool = False,
    only_held: bool = False,
) -> Found:
    ids, found = selection.job_ids(), Found()
    for job_id in ids:
        if job_id.schedd and job_id.schedd not in drivers:
            raise HtmedicError(f"there is no schedd named {job_id.schedd}; the pool has {', '.join(drivers) or 'none'}")
    condition = _condition(selection, only_held)

    async def ask(name: str, driver: ScheddDriver) -> None:
        own = [job_id for job_id in ids if job_id.schedd in (None, name)]
        if (ids and not own) or not name_matches(name, selection.schedd):
            return
        try:
            if driver.unavailable:
                raise ScheddError(driver.unavailable)
            exact: set[LocalId] = {(job_id.cluster, job_id.proc) for job_id in own if job_id.proc is not None}
            clusters = [f"ClusterId == {job_id.cluster}" for job_id in own if job_id.proc is None]
            among = " || ".join([these_jobs(exact), *clusters]) if ids else "true"
            queued = await driver.read(f"({among}) && {condition}", lambda ad: is_selected(engine, selection, name, ad))
            wanted = {ad.local_id for ad in queued}
            if history and not selection.constraint:
                wanted |= exact
            if history and clusters:
                wanted |= await driver.caller.call(reading.former_ids, f"({' || '.join(clusters)}) && {condition}")
            jobs = await driver.inspect(sorted(wanted), whole=history, history=history)
            found.jobs += [(name, job) for job in jobs if is_selected(engine, selection, name, job.ad)]
        except ScheddError as error:
            found.unreachable[name] = str(error)

    await asyncio.gather(*(ask(name, driver) for name, driver in drivers.items()))
    found.jobs.sort(key=lambda pair: (pair[0], pair[1].ad.local_id))
    return found


async def list_ads(drivers: Mapping[str, ScheddDriver], selection: Selection, since: float | None) -> Listed:
    """From the queues and their histories, and no engine is told. With `since`, history gives only later failures."""
    listed, condition = Listed(), _condition(selection, only_held=False)
    if selection.batch and _PLAIN_BATCH.fullmatch(selection.batch):
        condition += f' && JobBatchName =?= "{selection.batch}"'
    former = condition if since is None else f"{condition} && {_FAILED} && EnteredCurrentStatus >= {int(since)}"

    async def ask(name: str, driver: ScheddDriver) -> None:
        try:
            queued = (await driver.caller.call(reading.snapshot, condition)).ads
            listed.ads[name] = [ad for ad in queued if selection.matches(ad, None, None)]
            gone, is_all = await driver.caller.call(reading.former_ads, former)
        except ScheddError as error:
            if name in listed.ads:
                listed.warnings.append(f"The finished jobs of {name} were left out: {error}")
            else:
                listed.unreachable[name] = str(error)
                listed.warnings.append(f"{name} was left out: {error}")
            return
        in_queue = {ad.local_id for ad in queued}
        listed.ads[name] += [ad for ad in gone if ad.local_id not in in_queue and selection.matches(ad, None, None)]
        listed.ads[name].sort(key=lambda ad: ad.local_id)
        if not is_all:
            listed.warnings.append(f"Of the jobs that have left {name}, only the newest {len(gone):,} were read.")

    await asyncio.gather(*(ask(name, each) for name, each in drivers.items() if name_matches(name, selection.schedd)))
    return listed


def refuse_ambiguous(selection: Selection, found: Found, may_have: Callable[[str, JobId], bool]) -> None:
    """Each schedd numbers its own jobs, so a bare id can mean several."""
    for job_id in selection.job_ids():
        if job_id.schedd is None:
            schedds = sorted({schedd for schedd, job in found.jobs if means(job_id, schedd, job.ad)})
            schedds += [schedd for schedd in found.unreachable if may_have(schedd, job_id)]
            if len(schedds) > 1:
                options = " or ".join(f"{schedd}#{job_id}" for schedd in schedds)
                raise HtmedicError(f"{job_id} could be on more than one schedd; write {options}")


def _condition(selection: Selection, only_held: bool) -> str:
    """What the schedd can filter by. The rest is done on plain values, so that a name never becomes an expression."""
    terms = ["ProcId >= 0"]
    if only_held or selection.cause or selection.group or selection.state == (State.HELD,):
        terms.append(f"JobStatus == {HELD}")
    if selection.owner and _PLAIN_NAME.fullmatch(selection.owner):
        terms.append(f'(Owner =?= "{selection.owner}" || User =?= "{selection.owner}")')
    for attribute, number in (("ClusterId", selection.cluster), ("DAGManJobId", selection.dag)):
        if number is not None:
            terms.append(f"{attribute} =?= {number:d}")
    if selection.constraint:
        try:
            terms.append(f"({classad2.ExprTree(selection.constraint)})")
        except (classad2.ClassAdException, ValueError):
            raise HtmedicError(f"`{selection.constraint}` is not a ClassAd expression") from None
    return " && ".join(terms)

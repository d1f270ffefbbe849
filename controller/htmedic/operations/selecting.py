"""Finds the jobs that a person means, by asking the schedds."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import classad2

from htmedic.control.schedd_driver import ScheddDriver
from htmedic.operations.whole_clusters import goes_by_batch
from htmedic.policy.engine import Engine
from htmedic.policy.rounds import JOBS_A_ROUND
from htmedic.pool.ads import COMPLETED, HELD, REMOVED, JobAd, status_in
from htmedic.pool.factories import JobFactory
from htmedic.pool.inspections import MEMORY, Inspection
from htmedic.pool.jobs import LocalId, State
from htmedic.schedd import reading, stopping_factories
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.queue import ScheddError
from htmedic.views.selection import Selection, name_matches
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import JobId

_PLAIN_NAME = re.compile(r"[\w.@-]+", re.ASCII)
_PLAIN_BATCH = re.compile(r"[\w.@+/: -]+", re.ASCII)
_MOST_BATCHES = 100
_NO_SPARE_CLONE = "HTMedicInert =!= true"
_FAILED = f"JobStatus == {COMPLETED} && (ExitBySignal =?= true || ExitCode =!= (JobSuccessExitCode ?: 0))"


@dataclass
class Found:
    jobs: list[tuple[str, Inspection]] = field(default_factory=list)
    unreachable: dict[str, str] = field(default_factory=dict)
    factories: list[tuple[str, JobFactory]] = field(default_factory=list)
    cut_short: list[str] = field(default_factory=list)  # schedds whose history had more than was read
    outdated: list[tuple[str, Inspection]] = field(default_factory=list)  # removed, and their batch submitted anew
    in_doubt: set[tuple[str, LocalId]] = field(default_factory=set)  # of `jobs`: they may have ended by themselves

    @property
    def warnings(self) -> list[str]:
        return [
            *(f"{schedd} was left out: {error}" for schedd, error in self.unreachable.items()),
            *(f"Of the jobs that have left {schedd}, only the newest were read." for schedd in self.cut_short),
        ]

    def schedds_with(self, job_ids: Iterable[JobId]) -> dict[JobId, list[str]]:
        """For each id, the schedds on which it means something."""
        index: dict[tuple[int, int | None], set[str]] = defaultdict(set)
        for schedd, job in (*self.jobs, *((schedd, factory.cluster) for schedd, factory in self.factories)):
            index[job.ad.local_id].add(schedd)
            index[job.ad.cluster, None].add(schedd)
        return {
            each: sorted(schedd for schedd in index[each.cluster, each.proc] if each.schedd in (None, schedd))
            for each in job_ids
        }


class Search(NamedTuple):
    """Where to look, and what to find out."""

    only_held: bool = False  # of the jobs that have not ended
    history: bool = False
    factories: bool = False
    slots: bool = False  # the largest that each job could get


@dataclass
class Listed:
    ads: dict[str, list[JobAd]] = field(default_factory=dict)  # by schedd
    unreachable: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def is_selected(engine: Engine, selection: Selection, schedd: str, ad: JobAd) -> bool:
    hold = engine.hold_of(schedd, ad) if selection.cause or selection.group else None
    known = engine.pool.find(schedd, ad.local_id) if selection.problem or selection.of_attempts() else None
    known = known if known and known.submitted == ad.submitted else None
    problem = known.problem if known and known.state == ad.state else None
    return selection.matches(ad, hold, hold and engine.policy.classify(hold), problem, known.attempts if known else ())


async def find(engine: Engine, drivers: Mapping[str, ScheddDriver], selection: Selection, search: Search) -> Found:
    found = Found()
    for job_id in selection.job_ids():
        if job_id.schedd and job_id.schedd not in drivers:
            raise HtmedicError(f"there is no schedd named {job_id.schedd}; the pool has {', '.join(drivers) or 'none'}")
    _condition(selection)  # which raises for a bad constraint, even if no schedd is to be asked

    async def ask(name: str, driver: ScheddDriver) -> None:
        if (selection.ids and not _ids_at(selection, name)) or not name_matches(name, selection.schedd):
            return
        try:
            if driver.unavailable:
                raise ScheddError(driver.unavailable)
            # Factories first: a job that is made between the two queries is then in both answers, and not in neither.
            factories = await _factories(engine, driver, selection) if search.factories else []
            jobs, is_all = await _jobs(engine, driver, selection, search)
        except ScheddError as error:
            found.unreachable[name] = str(error)
            return
        found.jobs += [(name, job) for job in jobs]
        found.factories += [(name, factory) for factory in factories]
        found.cut_short += [] if is_all else [name]

    await asyncio.gather(*(ask(name, driver) for name, driver in drivers.items()))
    found.jobs.sort(key=lambda pair: (pair[0], pair[1].ad.local_id))
    return found


async def _jobs(
    engine: Engine, driver: ScheddDriver, selection: Selection, search: Search
) -> tuple[list[Inspection], bool]:
    """And whether history had no more than those."""
    name, is_all = driver.name, True
    selected = partial(is_selected, engine, selection, name)
    statuses = (HELD, REMOVED, COMPLETED) if search.history else (HELD,)
    in_state = f" && ({status_in(statuses)})" if search.only_held else ""
    wanted = {ad.local_id for ad in await driver.read(constraint_for(selection, name) + in_state, selected)}
    if search.history and not selection.constraint:
        wanted |= _exact_ids(selection, name)
    if search.history and (clusters := _clusters(selection, name) if selection.ids else ["true"]):
        former = f"({' || '.join(clusters)}) && {_NO_SPARE_CLONE} && {_condition(selection)}"
        gone, is_all = await driver.caller.call(reading.former_ads, former)
        wanted |= {ad.local_id for ad in gone if selected(ad)}
    jobs = await driver.inspect(sorted(wanted), search.history, search.history, MEMORY if search.slots else None)
    jobs = [job for job in jobs if selected(job.ad)]
    return await with_largest_slots(driver, jobs) if search.slots else jobs, is_all


async def with_largest_slots(driver: ScheddDriver, jobs: list[Inspection]) -> list[Inspection]:
    """For jobs that have left the queue or that match no slot, as an inquiry has told it for the others."""
    unknown = [job for job in jobs if not job.largest_slot]
    for start in range(0, len(unknown), JOBS_A_ROUND):
        part = slice(start, start + JOBS_A_ROUND)
        unknown[part] = await driver.caller.call(reading.with_largest_slots, unknown[part])
    return [*(job for job in jobs if job.largest_slot), *unknown]


async def _factories(engine: Engine, driver: ScheddDriver, selection: Selection) -> list[JobFactory]:
    """Those with jobs still to make. The selection is one that means whole clusters."""
    if not (clusters := _clusters(selection, driver.name) if selection.ids else ["true"]):
        return []
    whole = selection.but(state=())
    constraint = f"({' || '.join(clusters)}) && {_condition(whole)}"
    found = await driver.caller.call(stopping_factories.factories, constraint, goes_by_batch(selection))
    return [each for each in found if each.unmade != 0 and is_selected(engine, whole, driver.name, each.cluster.ad)]


async def list_ads(drivers: Mapping[str, ScheddDriver], selection: Selection, since: float | None) -> Listed:
    """From the queues and their histories, and no engine is told. With `since`, history gives only later failures."""
    listed, condition = Listed(), f"ProcId >= 0 && {_condition(selection)}"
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
    for job_id, schedds in found.schedds_with(selection.job_ids()).items():
        if job_id.schedd is None:
            schedds += [schedd for schedd in found.unreachable if may_have(schedd, job_id)]
            if len(schedds) > 1:
                options = " or ".join(f"{schedd}#{job_id}" for schedd in schedds)
                raise HtmedicError(f"{job_id} could be on more than one schedd; write {options}")


def constraint_for(selection: Selection, schedd: str) -> str:
    """As much of it as this schedd can filter its jobs by."""
    return f"ProcId >= 0 && {_among(selection, schedd)} && {_condition(selection)}"


def of_batches(ads: Sequence[JobAd]) -> str:
    """A constraint that meets at least these jobs' owners' jobs in the same batches."""
    pairs = {(ad.owner, ad.batch) for ad in ads}
    if len(pairs) > _MOST_BATCHES:
        return "true"
    names = (Selection.model_construct(owner=owner, batch=batch) for owner, batch in pairs)
    return f"({' || '.join(map(_condition, names))})"


def _ids_at(selection: Selection, schedd: str) -> list[JobId]:
    return [job_id for job_id in selection.job_ids() if job_id.schedd in (None, schedd)]


def _exact_ids(selection: Selection, schedd: str) -> set[LocalId]:
    return {(each.cluster, each.proc) for each in _ids_at(selection, schedd) if each.proc is not None}


def _clusters(selection: Selection, schedd: str) -> list[str]:
    return [f"ClusterId == {each.cluster:d}" for each in _ids_at(selection, schedd) if each.proc is None]


def _among(selection: Selection, schedd: str) -> str:
    terms = [these_jobs(_exact_ids(selection, schedd)), *_clusters(selection, schedd)]
    return f"({' || '.join(terms)})" if selection.ids else "true"


def _condition(selection: Selection) -> str:
    """What the schedd can filter by. The rest is done on plain values, so that a name never becomes an expression."""
    terms = ["true"]
    if selection.batch and _PLAIN_BATCH.fullmatch(selection.batch):
        terms.append(f'JobBatchName =?= "{selection.batch}"')
    if selection.cause or selection.group or selection.state == (State.HELD,):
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

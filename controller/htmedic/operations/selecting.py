"""Finds the jobs that a person means, by asking the schedds."""

import asyncio
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import classad2

from htmedic.diagnosis.hold_groups import group_key
from htmedic.policy.decisions import Inspection
from htmedic.policy.model import Policy, any_glob
from htmedic.pool.ads import HELD, JobAd
from htmedic.pool.jobs import LocalId
from htmedic.schedd import reading
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.queue import Queue, ScheddError
from htmedic.schedd.worker import Worker
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import JobId, host_of, parse_job_id

_PLAIN_NAME = re.compile(r"[\w.@-]+", re.ASCII)


@dataclass(frozen=True)
class Selection:
    """Everything that is given must match. `owner`, `batch` and `schedd` are shell patterns."""

    ids: tuple[str, ...] = ()
    owner: str | None = None
    batch: str | None = None
    schedd: str | None = None
    node: str | None = None
    state: str | None = None
    cause: str | None = None
    group: str | None = None  # a key from `htmedic holds`
    constraint: str | None = None

    def job_ids(self) -> list[JobId]:
        try:
            return [parse_job_id(text) for text in self.ids]
        except ValueError as error:
            raise HtmedicError(str(error)) from None

    def matches(self, ad: JobAd, policy: Policy, last_error: str | None = None) -> bool:
        if self.cause or self.group:
            if ad.status != HELD:
                return False
            cause = policy.diagnose(ad.hold_code, ad.hold_subcode, ad.reason, last_error).cause
            if self.cause not in (None, cause) or self.group not in (None, group_key(cause, ad.reason, last_error)):
                return False
        return (
            self.state in (None, ad.state)
            and self.node in (None, host_of(ad.slot or ""))
            and all(
                glob is None or any_glob((glob,), name)
                for glob, name in ((self.owner, ad.owner), (self.batch, ad.batch))
            )
        )


@dataclass
class Found:
    jobs: list[tuple[str, Inspection]] = field(default_factory=list)
    unreachable: dict[str, str] = field(default_factory=dict)


def means(job_id: JobId, schedd: str, ad: JobAd) -> bool:
    return job_id.schedd in (None, schedd) and job_id.cluster == ad.cluster and job_id.proc in (None, ad.proc)


async def find(
    workers: Mapping[str, Worker[Queue] | str],
    selection: Selection,
    policy: Policy,
    history: bool = False,
    only_held: bool = False,
    last_error: Callable[[str, JobAd], str | None] = lambda *_: None,
) -> Found:
    """`workers` gives an error in place of a schedd that is known not to answer."""
    ids, found = selection.job_ids(), Found()
    for job_id in ids:
        if job_id.schedd and job_id.schedd not in workers:
            raise HtmedicError(f"there is no schedd named {job_id.schedd}; the pool has {', '.join(workers) or 'none'}")
    condition = _condition(selection, only_held)

    async def ask(name: str, worker: Worker[Queue] | str) -> None:
        own = [job_id for job_id in ids if job_id.schedd in (None, name)]
        if (ids and not own) or (selection.schedd and not any_glob((selection.schedd,), name)):
            return
        try:
            if isinstance(worker, str):
                raise ScheddError(worker)
            exact: set[LocalId] = {(job_id.cluster, job_id.proc) for job_id in own if job_id.proc is not None}
            clusters = [f"ClusterId == {job_id.cluster}" for job_id in own if job_id.proc is None]
            among = " || ".join([these_jobs(exact), *clusters]) if ids else "true"
            queued = (await worker.call(reading.snapshot, f"({among}) && {condition}")).ads
            wanted = {ad.local_id for ad in queued if selection.matches(ad, policy, last_error(name, ad))}
            if history and not selection.constraint:
                wanted |= exact
            if history and clusters:
                wanted |= await worker.call(reading.former_ids, f"({' || '.join(clusters)}) && {condition}")
            jobs = (
                await worker.call(reading.inspect, sorted(wanted), policy.inquiry(whole=True), history=history)
            ).jobs
            found.jobs += [(name, job) for job in jobs if selection.matches(job.ad, policy, last_error(name, job.ad))]
        except ScheddError as error:
            found.unreachable[name] = str(error)

    await asyncio.gather(*(ask(name, worker) for name, worker in workers.items()))
    found.jobs.sort(key=lambda pair: (pair[0], pair[1].ad.local_id))
    return found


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
    if only_held or selection.cause or selection.group:
        terms.append(f"JobStatus == {HELD}")
    if selection.owner and _PLAIN_NAME.fullmatch(selection.owner):
        terms.append(f'Owner =?= "{selection.owner}"')
    if selection.constraint:
        try:
            terms.append(f"({classad2.ExprTree(selection.constraint)})")
        except (classad2.ClassAdException, ValueError):
            raise HtmedicError(f"`{selection.constraint}` is not a ClassAd expression") from None
    return " && ".join(terms)

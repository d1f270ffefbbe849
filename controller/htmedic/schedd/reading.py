"""Questions to a schedd."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import classad2

from htmedic.policy.inquiry import Inquiry
from htmedic.pool.ads import HELD, Snapshot
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import LocalId
from htmedic.schedd.ads import INSPECTED, TRACKED, inspection, integer, job_ad
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.matching import SlotFinder
from htmedic.schedd.queue import ClassAd, Queue

_MOST_FROM_HISTORY = 10_000
slot_finder = SlotFinder()


class Inspected(NamedTuple):
    jobs: list[Inspection]
    as_of: int


def _as_of(ads: Sequence[ClassAd]) -> int:
    return (integer(ads[0], "ServerTime") or 0) if ads else 0


def snapshot(queue: Queue, constraint: str = "true") -> Snapshot:
    ads = queue.query(constraint, [*TRACKED, "ServerTime"])
    return Snapshot(list(filter(None, map(job_ad, ads))), _as_of(ads))


def local_ids(queue: Queue, constraint: str = "true") -> set[LocalId]:
    ads = queue.query(constraint, ["ClusterId", "ProcId"])
    return {(ad["ClusterId"], ad["ProcId"]) for ad in ads if "ProcId" in ad}


def former_ids(queue: Queue, constraint: str) -> set[LocalId]:
    ads = queue.history(constraint, ["ClusterId", "ProcId"], _MOST_FROM_HISTORY)
    return {(ad["ClusterId"], ad["ProcId"]) for ad in ads}


def _from_history(queue: Queue, wanted: Sequence[LocalId], projection: Sequence[str]) -> list[ClassAd]:
    newest: dict[tuple[int | None, int | None], ClassAd] = {}
    for ad in queue.history(these_jobs(wanted), projection, len(wanted)) if wanted else ():
        newest.setdefault((integer(ad, "ClusterId"), integer(ad, "ProcId")), ad)
    return list(newest.values())


def find_ads(queue: Queue, wanted: Sequence[LocalId], projection: Sequence[str]) -> tuple[list[ClassAd], list[ClassAd]]:
    """Those in the queue, and the rest from history. In that order, so that a job which is just leaving is not missed."""
    queued = queue.query(these_jobs(wanted), projection) if wanted else []
    found = {(integer(ad, "ClusterId"), integer(ad, "ProcId")) for ad in queued}
    return queued, _from_history(queue, [key for key in wanted if key not in found], projection)


def endings(queue: Queue, wanted: Sequence[LocalId]) -> Snapshot:
    """For jobs that seem to have left the queue."""
    queued, gone = find_ads(queue, wanted, [*TRACKED, "ServerTime"])
    ads = list(filter(None, map(job_ad, [*queued, *gone])))
    return Snapshot(ads, _as_of(queued) or max((ad.entered or 0 for ad in ads), default=0))


def whole_ad(queue: Queue, local_id: LocalId) -> dict[str, str] | None:
    """Each attribute as condor_q -long would print it."""
    queued, gone = find_ads(queue, [local_id], ())
    return next((old_syntax(ad) for ad in (*queued, *gone)), None)


def old_syntax(ad: ClassAd) -> dict[str, str]:
    """The form that edits and submits take. In the new form, backslashes and non-ASCII text would be changed."""
    pairs = (line.partition(" = ") for line in ad.formatOld().split("\n"))
    return {name: source for name, _, source in pairs if source}


def inspect(queue: Queue, inquiry: Inquiry) -> Inspected:
    """Everything that a decision needs."""
    projection = () if inquiry.whole else [*INSPECTED, *_references(inquiry.conditions), "ServerTime"]
    if inquiry.history:
        queued, gone = find_ads(queue, list(inquiry.jobs), projection)
    else:
        queued, gone = queue.query(these_jobs(inquiry.jobs), projection), []
    pairs = [(ad, job) for ad in queued if (job := inspection(ad))]
    held_dags = _held_dags(queue, {job.ad.dag_id for _, job in pairs if job.ad.dag_id is not None})
    jobs = list(filter(None, (inspection(ad, in_queue=False) for ad in gone)))
    for ad, job in pairs:
        request = inquiry.jobs.get(job.ad.local_id)
        largest = slot_finder.largest(queue, ad, job.ad, request) if request else None
        jobs.append(job._replace(dag_held=job.ad.dag_id in held_dags, fitted=request, largest_slot=largest))
    return Inspected(jobs, _as_of(queued))


def _references(sources: Iterable[str]) -> list[str]:
    conditions = map(classad2.ExprTree, sources)
    return [name.rpartition(".")[2] for condition in conditions for name in classad2.ClassAd().externalRefs(condition)]


def _held_dags(queue: Queue, dag_ids: Iterable[int]) -> set[int]:
    """Those that are held, or are sub-DAGs of one that is."""
    parents: dict[int, int | None] = {}
    held: set[int] = set()
    waiting = set(dag_ids)
    while waiting:
        parents |= dict.fromkeys(waiting)
        for ad in queue.query(these_jobs((dag, 0) for dag in waiting), ["ClusterId", "JobStatus", "DAGManJobId"]):
            parents[ad["ClusterId"]] = integer(ad, "DAGManJobId")
            if integer(ad, "JobStatus") == HELD:
                held.add(ad["ClusterId"])
        waiting = {parent for parent in parents.values() if parent is not None} - parents.keys()
    while more := {dag for dag, parent in parents.items() if parent in held} - held:
        held |= more
    return held

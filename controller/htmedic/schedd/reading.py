"""Questions to a schedd."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import classad2

from htmedic.diagnosis.expressions.site import NO_POLICY, SitePolicy
from htmedic.policy.inquiry import Inquiry
from htmedic.pool.ads import HELD, JobAd, Snapshot
from htmedic.pool.inspections import MEMORY, Inspection
from htmedic.pool.jobs import LocalId
from htmedic.pool.lesson import STEP_MB
from htmedic.schedd.ads import INSPECTED, TRACKED, inspection, job_ad, local_id
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.matching import Fitting, SlotFinder
from htmedic.schedd.queue import ClassAd, Queue
from htmedic.schedd.site_policy import current_reading
from htmedic.schedd.time_shares import in_shares
from htmedic.schedd.values import BINDINGS_FAULTS, as_integer, integer, moment, text
from htmedic.schedd.watchdog import watched

_MOST_FROM_HISTORY = 10_000
_IDS_A_HISTORY_CALL = 2000  # the constraint becomes an argument of a program, and newer schedds refuse 100,000 bytes
_SUBMIT_LOGGED_WITHIN_S = 60
_DAG_FACTS = ("ClusterId", "ProcId", "QDate", "JobStatus", "DAGManJobId")
_REQUESTS_TRIED_MB = (1, 101, 1001, 10_001)
slot_finder = SlotFinder()


class Inspected(NamedTuple):
    jobs: list[Inspection]
    as_of: int


def _as_of(ads: Sequence[ClassAd]) -> int:
    return (integer(ads[0], "ServerTime") or 0) if ads else 0


def _job_ads(queue: Queue, ads: Sequence[ClassAd], site: SitePolicy = NO_POLICY) -> list[JobAd]:
    domain = current_reading(queue).domain if ads else None
    return [job for ad, in_full in in_shares(watched(ads)) if (job := job_ad(ad, domain, site, in_full))]


def snapshot(queue: Queue, constraint: str = "true") -> Snapshot:
    site = current_reading(queue).policy
    ads = queue.query(constraint, [*TRACKED, *site.attributes, "ServerTime"])
    return Snapshot(_job_ads(queue, ads, site), _as_of(ads))


def one_of_each_user(queue: Queue, constraint: str) -> list[JobAd]:
    ads = queue.query(constraint, ["ClusterId", "ProcId", "Owner", "User"])
    examples = {(str(ad.get("Owner")), str(ad.get("User"))): local_id(ad) for ad in ads if "ProcId" in ad}
    return snapshot(queue, these_jobs(examples.values())).ads if examples else []


def local_ids(queue: Queue, constraint: str = "true") -> set[LocalId]:
    return {local_id(ad) for ad in queue.query(constraint, ["ClusterId", "ProcId"]) if "ProcId" in ad}


def former_ids(queue: Queue, constraint: str) -> set[LocalId]:
    return set(map(local_id, queue.history(constraint, ["ClusterId", "ProcId"], _MOST_FROM_HISTORY)))


def former_ads(queue: Queue, constraint: str) -> tuple[list[JobAd], bool]:
    """The newest for each id, and whether those are all that match."""
    ads = queue.history(constraint, TRACKED, _MOST_FROM_HISTORY)
    newest = {ad.local_id: ad for ad in reversed(_job_ads(queue, ads))}
    return list(newest.values()), len(ads) < _MOST_FROM_HISTORY


def _from_history(queue: Queue, wanted: Sequence[LocalId], projection: Sequence[str]) -> list[ClassAd]:
    newest: dict[LocalId, ClassAd] = {}
    for start in range(0, len(wanted), _IDS_A_HISTORY_CALL):
        some = wanted[start : start + _IDS_A_HISTORY_CALL]
        for ad in queue.history(these_jobs(some), projection, len(some)):
            newest.setdefault(local_id(ad), ad)
    return list(newest.values())


def find_ads(queue: Queue, wanted: Sequence[LocalId], projection: Sequence[str]) -> tuple[list[ClassAd], list[ClassAd]]:
    """Those in the queue, and the rest from history. In that order, so that a job which is just leaving is not missed."""
    queued = queue.query(these_jobs(wanted), projection) if wanted else []
    return queued, _from_history(queue, sorted(set(wanted).difference(map(local_id, queued))), projection)


def endings(queue: Queue, wanted: Sequence[LocalId]) -> Snapshot:
    """For jobs that seem to have left the queue."""
    site = current_reading(queue).policy
    queued, gone = find_ads(queue, wanted, [*TRACKED, *site.attributes, "ServerTime"])
    ads = _job_ads(queue, [*queued, *gone], site)
    return Snapshot(ads, _as_of(queued) or max((ad.entered or 0 for ad in ads), default=0))


def whole_ad(queue: Queue, job: LocalId, submitted: int) -> dict[str, str] | None:
    """Each attribute as condor_q -long would print it. None if the id has passed to a job submitted at another time.

    `submitted` may be the time of the job's submit event, which is written after its QDate.
    """
    queued, gone = find_ads(queue, [job], ())
    for ad in watched([*queued, *gone]):
        if 0 <= submitted - (moment(ad, "QDate") or 0) <= _SUBMIT_LOGGED_WITHIN_S:
            try:
                return old_syntax(ad)
            except UnicodeError:  # the new syntax spells such bytes as escapes
                return {name: repr(ad.lookup(name)) for name in ad}
    return None


def old_syntax(ad: ClassAd) -> dict[str, str]:
    """The form that edits and submits take. In the new form, backslashes and non-ASCII text would be changed."""
    pairs = (line.partition(" = ") for line in ad.printOld().split("\n"))
    return {name: source for name, _, source in pairs if source}


def inspect(queue: Queue, inquiry: Inquiry) -> Inspected:
    """Everything that a decision needs, as a rule in one query."""
    to_fit = inquiry.attributes if inquiry.fit_attributes else ()
    for_slots = slot_finder.job_attributes(queue) if to_fit or any(inquiry.jobs.values()) else set()
    site = current_reading(queue).policy
    wanted = [*INSPECTED, *_references(inquiry.conditions), *sorted(for_slots), "ServerTime"]
    wanted += [*site.attributes, *inquiry.attributes]
    projection = () if inquiry.whole else list(dict.fromkeys(wanted))
    ads = queue.query(these_jobs({*inquiry.jobs, *((dag, 0) for dag in inquiry.dags)}), projection)
    queued = {key: ad for ad in ads if (key := local_id(ad)) in inquiry.jobs}
    gone = _from_history(queue, sorted(inquiry.jobs.keys() - queued), projection) if inquiry.history else []
    domain = current_reading(queue).domain
    inspected = partial(
        inspection, conditions=inquiry.conditions, domain=domain, site=site, attributes=inquiry.attributes
    )
    former = [job for ad in watched(gone) if (job := inspected(ad, False))]
    shares = in_shares(watched(queued.values()))
    jobs = [job for ad, in_time in shares if (job := inspected(ad, True, in_full=in_time or not inquiry.hurried))]

    fittings = [
        Fitting(queued[job.ad.local_id], job.ad, request)
        for job in jobs
        if (request := inquiry.jobs[job.ad.local_id]) and not job.unreadable
    ]
    held = [job.ad for job in jobs if to_fit and job.ad.status == HELD and not (job.unreadable or job.unfinished)]
    of_attributes = {name: [Fitting(queued[ad.local_id], ad, name) for ad in held] for name in to_fit}
    if slot_finder.look_up(queue, [*fittings, *chain(*of_attributes.values())]) - for_slots and not inquiry.whole:
        return inspect(queue, inquiry)  # the slots ask about attributes that these ads came without
    largest = slot_finder.largest(queue, fittings, inquiry.hurried)
    allowed = {name: slot_finder.largest(queue, each, inquiry.hurried) for name, each in of_attributes.items()}
    dags = _dags(queue, {job.ad.dag_id for job in (*former, *jobs) if job.ad.dag_id is not None}, ads)

    def completed(job: Inspection) -> Inspection:
        key, dag = job.ad.local_id, dags.get(job.ad.dag_id or 0, _Dag())
        job = job._replace(dag_held=dag.held and job.in_queue, dag_submitted=dag.submitted)
        if to_fit and job.in_queue and job.ad.status == HELD and not job.unreadable:
            found = tuple((name, each[key]) for name, each in allowed.items() if key in each)
            job = job._replace(site_largest=found, unfinished=len(found) < len(allowed))
        return job._replace(fitted=inquiry.jobs[key], largest_slot=largest[key]) if key in largest else job

    jobs.sort(key=lambda job: job.ad.local_id)  # a newer schedd gives them in any order
    return Inspected([completed(job) for job in (*former, *jobs)], _as_of(ads))


def with_largest_slots(queue: Queue, jobs: Sequence[Inspection]) -> list[Inspection]:
    """For a person's new request for memory. A job that has left the queue must come with its whole ad.

    One that matches no slot for some other reason is measured against the pool's largest.
    """
    former = (job for job in jobs if not job.in_queue and not job.unreadable)
    fittings = [Fitting(classad2.ClassAd(job.text), job.ad, MEMORY) for job in former]
    slot_finder.look_up(queue, fittings)
    largest, of_all = slot_finder.largest(queue, fittings, hurried=False), slot_finder.largest_of_all(queue)
    return [job._replace(largest_slot=largest.get(job.ad.local_id) or of_all) for job in jobs]


def names_in_use(queue: Queue, constraint: str) -> set[tuple[str | None, str | None]]:
    """Owners, each with a batch."""
    ads = queue.query(constraint, ["ClusterId", "ProcId", "Owner", "JobBatchName"])
    return {(text(ad, "Owner"), text(ad, "JobBatchName")) for ad in watched(ads)}


def _references(sources: Iterable[str]) -> list[str]:
    conditions = map(classad2.ExprTree, sources)
    return [name.rpartition(".")[2] for condition in conditions for name in classad2.ClassAd().externalRefs(condition)]


class _Dag(NamedTuple):
    held: bool = False  # itself, or a DAG above it
    submitted: int | None = None
    parent: int | None = None


def _dags(queue: Queue, dag_ids: set[int], at_hand: Sequence[ClassAd]) -> dict[int, _Dag]:
    """These, and those above them."""
    ads = {ad["ClusterId"]: ad for ad in at_hand if ad["ProcId"] == 0} if dag_ids else {}
    dags: dict[int, _Dag] = {}
    while waiting := dag_ids - dags.keys():
        if missing := [(dag, 0) for dag in waiting - ads.keys()]:
            ads |= {ad["ClusterId"]: ad for ad in queue.query(these_jobs(missing), _DAG_FACTS)}
        dags |= dict.fromkeys(waiting, _Dag())
        for ad in watched(ads[dag] for dag in waiting & ads.keys()):
            dag = _Dag(integer(ad, "JobStatus") == HELD, moment(ad, "QDate"), integer(ad, "DAGManJobId"))
            dags[ad["ClusterId"]] = dag
        dag_ids = {dag.parent for dag in dags.values() if dag.parent is not None}
    while more := [key for key, dag in dags.items() if dag.parent is not None and dags[dag.parent].held > dag.held]:
        dags |= {key: dags[key]._replace(held=True) for key in more}
    return dags


def memory_step_mb(queue: Queue) -> int:
    """The largest step that all the slots' sizes are a multiple of. The default, if the schedd does not say."""
    try:
        rounding = classad2.ExprTree(queue.memory_rounding())
        sizes = [as_integer(rounding.eval(classad2.ClassAd({MEMORY: mb}))) for mb in _REQUESTS_TRIED_MB]
    except BINDINGS_FAULTS:
        return STEP_MB
    return math.gcd(*filter(None, sizes)) if all(sizes) else STEP_MB


def has_slots(queue: Queue) -> bool:
    return bool(queue.slots("true", ["Name"]))


def trust_the_collector(_queue: Queue) -> None:
    slot_finder.shunned_until = 0.0

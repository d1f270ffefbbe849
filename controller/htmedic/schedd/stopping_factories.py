"""Holds, releases and removes a cluster's factory.

A factory goes on making jobs between a preview and its confirmation. The preview counted those as not yet made, so the
call that stops the factory takes them too, in the same transaction.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import classad2

from htmedic.policy.decisions import PERHAPS_REMOVED, Kind, Outcome, Result
from htmedic.pool.ads import IDLE
from htmedic.pool.factories import FACTORY, JobFactory
from htmedic.pool.holds import HELD_BY_HAND
from htmedic.pool.inspections import Inspection
from htmedic.schedd.ads import job_ad
from htmedic.schedd.calls import Call
from htmedic.schedd.queue import ClassAd, Queue, Verb
from htmedic.schedd.site_policy import current_reading
from htmedic.schedd.values import BINDINGS_FAULTS, integer, text

_NEXT, _TOTAL = "JobMaterializeNextProcId", "TotalSubmitProcs"
_PAUSED, _REASON = "JobMaterializePaused", "JobMaterializePauseReason"
_MOST_IDLE = "JobMaterializeMaxIdle"
_FACTS = (
    "ClusterId",
    "QDate",
    "Owner",
    "User",
    "JobBatchName",
    "DAGManJobId",
    _NEXT,
    _TOTAL,
    _PAUSED,
    _REASON,
    _MOST_IDLE,
)
_ON_HOLD = 1
_ITSELF = "ProcId =?= undefined"


def factories(queue: Queue, constraint: str, of_one_batch: bool = False) -> list[JobFactory]:
    """`of_one_batch` leaves out those whose jobs differ in their batch's name, for which the cluster's does not speak."""
    found = []
    for ad in queue.factories(constraint, _FACTS):
        with suppress(*BINDINGS_FAULTS):  # one odd ad must not hide the others
            found += _factory(ad, current_reading(queue).domain)
    if of_one_batch and found:
        batches = _batches(queue, [each.cluster.ad.cluster for each in found])
        found = [each for each in found if batches[each.cluster.ad.cluster] <= {each.cluster.ad.batch}]
    return sorted(found, key=lambda each: each.cluster.ad.cluster)


def _factory(ad: ClassAd, domain: str | None) -> list[JobFactory]:
    source, made, total = repr(ad), integer(ad, _NEXT) or 0, integer(ad, _TOTAL)
    ad.update({"ProcId": 0, "JobStatus": IDLE})
    if (first := job_ad(ad, domain)) is None:
        return []
    cluster = Inspection(first._replace(proc=FACTORY), source)
    unmade = None if total is None else max(0, total - made)
    return [JobFactory(cluster, unmade, _is_held(ad), text(ad, _REASON))]


def _batches(queue: Queue, clusters: Sequence[int]) -> dict[int, set[str | None]]:
    batches = defaultdict(set)
    among = f"member(ClusterId, {{{', '.join(f'{cluster:d}' for cluster in clusters)}}}) && ProcId >= 0"
    for ad in queue.query(among, ["ClusterId", "ProcId", "JobBatchName"]):
        batches[ad["ClusterId"]].add(text(ad, "JobBatchName"))
    return batches


def _is_held(ad: ClassAd) -> bool:
    return integer(ad, _PAUSED) == _ON_HOLD


def act_on_factory(queue: Queue, call: Call, act: bool, failure: str) -> Result:
    """`call.ad_text` is the cluster's ad as it was previewed. `failure` is what to say if the call has no effect."""
    previewed, this = classad2.ClassAd(call.ad_text), f"ClusterId == {call.job.cluster:d}"
    made_since, reason = f"ProcId >= {integer(previewed, _NEXT) or 0:d}", f"{call.mark}: {call.note}"

    def read() -> ClassAd | None:
        return next(iter(queue.factories(f"{this} && QDate =?= {call.job.submitted:d}", _FACTS)), None)

    def reach(verb: Verb, which: str) -> bool:
        subcode = HELD_BY_HAND if verb is Verb.HOLD else None
        return act and queue.act(verb, f"{this} && ({which})", reason, subcode) > 0

    if (ad := read()) is None:
        in_doubt = call.again and call.kind is Kind.REMOVE_FACTORY
        return Result(call.entry, Outcome.SUPERSEDED, PERHAPS_REMOVED if in_doubt else "its cluster has left the queue")
    if call.kind is Kind.REMOVE_FACTORY:
        # The schedd keeps a removal only in memory, and a restart would set the factory going.
        if reach(Verb.HOLD, _ITSELF) and integer(ad, _MOST_IDLE) == 0:  # with which it would never drop the cluster
            queue.edit_factories(f"{this} && {_ITSELF}", _MOST_IDLE, "1")
        done = reach(Verb.REMOVE, f"{_ITSELF} || {made_since}")
    elif call.kind is Kind.HOLD_FACTORY:
        if not _is_held(ad) and reach(Verb.HOLD, f"{_ITSELF} || {made_since}"):
            return Result(call.entry, Outcome.DONE)
        done = (text(ad, _REASON) or "").startswith(call.mark)
        if _is_held(ad) and not done:
            return Result(call.entry, Outcome.SUPERSEDED, "someone held it first")
    elif _is_held(ad) and text(ad, _REASON) != text(previewed, _REASON):
        return Result(call.entry, Outcome.SUPERSEDED, "it has been held anew since the preview")
    else:  # a job has its cluster's attributes too
        done = not _is_held(ad) or reach(Verb.RELEASE, f"{_ITSELF} || {made_since} && HoldReason =?= {_REASON}")
    return Result(call.entry, Outcome.DONE) if done else Result(call.entry, Outcome.FAILED, failure)


def next_proc(cluster_ad: str) -> int:
    return integer(classad2.ClassAd(cluster_ad), _NEXT) or 0


def as_if_made_until(factory: JobFactory, earlier_ad: str) -> JobFactory:
    """So that a call also reaches the jobs that it has made since that ad was read."""
    ad = classad2.ClassAd(factory.cluster.text)
    ad[_NEXT] = next_proc(earlier_ad)
    return factory._replace(cluster=factory.cluster._replace(text=repr(ad)))

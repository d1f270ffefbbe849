"""Recognises a schedd that has been given another name, by the jobs in its queue."""

from collections.abc import Container, Sequence

from htmedic.pool.ads import JobAd
from htmedic.pool.jobs import ACTIVE, Job
from htmedic.pool.state import Pool

_NEARLY_ALL = 0.9


def former_name(pool: Pool, schedd: str, listing: Sequence[JobAd], present: Container[str]) -> str | None:
    """Only at a name's first listing. An owner can forge one job, so a schedd that is `present` must match as a whole."""
    if any(job.queue_time for job in pool.queues[schedd].jobs.values()):
        return None
    for name, queue in pool.queues.items():
        if name == schedd or not queue.jobs:
            continue
        same = sum(_is_the_same(queue.jobs.get(ad.local_id), ad) for ad in listing)
        queued = sum(job.state in ACTIVE for job in queue.jobs.values()) if name in present else 0
        if same and same >= _NEARLY_ALL * queued:
            return name
    return None


def _is_the_same(job: Job | None, ad: JobAd) -> bool:
    return job is not None and (job.submitted, job.owner, job.origin or job.schedd) == (
        ad.submitted,
        ad.owner,
        ad.origin,
    )

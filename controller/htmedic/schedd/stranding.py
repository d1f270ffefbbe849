"""What avoiding some nodes would leave the pool's jobs."""

from collections.abc import Sequence

import classad2

from htmedic.pool.inspections import AVOID, MEMORY, NODE_NAME
from htmedic.pool.jobs import LocalId
from htmedic.schedd.ads import job_ad
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.matching import Fitting, SlotFinder
from htmedic.schedd.queue import Queue
from htmedic.schedd.steering import avoided_nodes, avoiding
from htmedic.schedd.values import has, text
from htmedic.schedd.watchdog import watched


def machines(queue: Queue) -> set[str]:
    """Those that have slots in the pool now."""
    return {name.lower() for ad in queue.slots("true", ["Machine"]) if (name := text(ad, "Machine"))}


def stranded(queue: Queue, wanted: Sequence[LocalId], node: str, avoided: Sequence[str]) -> list[LocalId]:
    """Those of the jobs that fit an empty slot, but only on the avoided nodes. It gives up after a few seconds.

    A job that is kept off `node` already is judged as if it were not, as its wait is about to be renewed.
    """
    elsewhere = "".join(f' && TARGET.Machine != "{each}"' for each in avoided if NODE_NAME.fullmatch(each))
    as_they_are, steered = [], []
    for ad in watched(queue.query(these_jobs(wanted))):
        if has(ad, "Requirements") and (job := job_ad(ad)):
            freed = classad2.ClassAd(repr(ad))
            freed[AVOID] = classad2.ExprTree(avoiding(tuple(pair for pair in avoided_nodes(ad) if pair[0] != node)))
            copy = classad2.ClassAd(repr(freed))
            copy["Requirements"] = classad2.ExprTree(f"({ad.lookup('Requirements')!r}){elsewhere}")
            as_they_are.append(Fitting(freed, job, MEMORY))
            steered.append(Fitting(copy, job, MEMORY))
    finder = SlotFinder()
    finder.look_up(queue, steered)
    before, after = (finder.largest(queue, each, hurried=True) for each in (as_they_are, steered))
    sizes = ((job, before.get(job.local_id), after.get(job.local_id)) for _, job, _ in steered)
    return [
        job.local_id
        for job, with_mb, without_mb in sizes
        if with_mb and without_mb is not None and without_mb < (job.request_memory_mb or 1) <= with_mb
    ]

"""Why a job does not start, from the pool as it is now."""

import classad2

from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.idle import IdleCode
from htmedic.diagnosis.problems import LASTING
from htmedic.operations.closer import CloserLook
from htmedic.pool.jobs import LocalId, State
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.idle import analyse
from htmedic.schedd.values import text
from htmedic.views.answers.jobs import IdleFinding
from htmedic.views.answers.why import Explanation
from htmedic.views.explaining.idle import explanation_of
from htmedic.views.explaining.slips import sized_by_need
from htmedic.views.one_owner import without_others


def refine(look: CloserLook, found: Explanation | None) -> Explanation | None:
    job = look.job
    if job.state is not State.IDLE or (found and found.problem and found.problem not in tuple(IdleCode)):
        return None
    this_job = these_jobs([(job.cluster, job.proc)]) + (f" && QDate =?= {job.submitted:d}" if job.submitted else "")
    for fresh, _ in look.call(analyse, this_job, None, True).shapes:
        if not (look.from_controller and job.waiting and _knows_better(job.waiting, fresh)):
            sized = sized_by_need(fresh, job, look.advice) if look.advice else fresh
            return explanation_of(
                without_others(sized) if look.for_its_owner else sized, job, lambda: _unmatchable(look)
            )
    return None


def _unmatchable(look: CloserLook) -> list[LocalId]:
    user = text(look.ad, "User") if look.ad is not None else None  # a namesake in another domain has the same Owner
    theirs = f"User =?= {classad2.quote(user)}" if user else f"Owner =?= {classad2.quote(look.job.owner or '')}"
    shapes = look.call(analyse, theirs).shapes
    return [job for found, jobs in shapes if found.code in LASTING for job in jobs]


def _knows_better(stored: IdleFinding, fresh: Finding) -> bool:
    """The controller has watched nodes come and go, which one look cannot, and may read a collector that users may not."""
    if fresh.figures.get("reason") == "collector":
        return True
    if stored.figures.get("doubt") == "away":
        return fresh.code in LASTING and fresh.figures["reason"] not in ("contradiction", "always_false")
    same_fault = all(stored.figures.get(name) == fresh.figures.get(name) for name in ("reason", "clause", "asked"))
    return stored.code in LASTING and same_fault and fresh.figures.get("doubt") in ("glideins", "last_node")

"""A removal's event is all that a controller may have of it. The ad in the schedd's history has the figures."""

from htmedic.diagnosis.holds import classify_removal
from htmedic.operations.closer import CloserLook
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import State
from htmedic.schedd.ads import job_ad
from htmedic.views.answers.why import Explanation
from htmedic.views.explaining.removed import explanation


def refine(look: CloserLook, found: Explanation | None) -> Explanation | None:
    job = look.job
    if not look.from_controller or job.state is not State.REMOVED:
        return None
    cause = classify_removal(job.reason).cause
    if cause is Cause.USER or (found and found.problem not in (None, cause)):
        return None
    described = job_ad(look.ad) if look.ad is not None else None
    return explanation(job, described.clues) if described else None

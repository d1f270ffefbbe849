"""Why a policy removed a job. A person's removal needs no more than its reason."""

from htmedic.diagnosis.holds import classify, classify_removal, overuse_in
from htmedic.pool.holds import Cause, Clues, Hold
from htmedic.pool.jobs import Ending, State
from htmedic.store.state import clues_from
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.answers.why import Explanation
from htmedic.views.jobs import find_job
from htmedic.views.reading import Reader
from htmedic.views.wording import holds as wording


def explain(reader: Reader, job: JobDetail) -> Explanation | None:
    if job.state is not State.REMOVED:
        return None
    return explanation(job, clues_from(find_job(reader, job.id)["clues"]))


def explanation(job: JobDetail, clues: Clues | None) -> Explanation | None:
    found = classify_removal(job.reason, clues)
    if found.cause is Cause.USER or found.code == "not_understood":
        return None
    evidence, last = wording.figures(found.cause, overuse_in(job.reason, clues, found.cause)), job.attempts[-1:]
    if found.code == "policy_waiting" and last and last[0].ending is Ending.HELD:
        held = classify(Hold(last[0].hold_code, None, last[0].reason))
        evidence.append(f"Its last attempt ended in a hold, because {wording.because(held.code, held.quoted)}.")
    return Explanation(
        problem=None if found.cause is Cause.UNKNOWN else found.cause,
        cause=f"A policy removed it because {wording.because(found.code, found.quoted)}.",
        evidence=evidence,
        look_at=wording.remedy_for_removal(found),
    )

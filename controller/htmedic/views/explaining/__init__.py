"""A job's cause, from the store alone. There is a file for each question, whose `explain` gives None for another's case."""

from htmedic.views.answers.jobs import JobDetail
from htmedic.views.answers.why import Explanation
from htmedic.views.explaining import dag, failed, held, idle, removed, restarting, slow
from htmedic.views.reading import Reader

_EXPLAINERS = (dag, held, restarting, removed, idle, failed, slow)


def explain(reader: Reader, job: JobDetail) -> Explanation | None:
    """The first that finds a problem, or else the first that has anything to say."""
    first = None
    for explainer in _EXPLAINERS:
        found: Explanation | None = explainer.explain(reader, job)
        if found and found.problem:
            return found
        first = first or found
    return first

"""Why a job does not start."""

import time
from collections.abc import Callable

from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.idle import IdleCode, is_overdue
from htmedic.diagnosis.problems import LASTING
from htmedic.pool.jobs import LocalId, State
from htmedic.views.advice import advice_for_job
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.answers.why import Explanation
from htmedic.views.explaining.slips import largest_fitting_mb, sized_by_need
from htmedic.views.jobs import find_job
from htmedic.views.reading import Reader
from htmedic.views.wording.commands import command_for, for_those_to_come
from htmedic.views.wording.idle import cautions, idle_words, in_its_way
from htmedic_protocol.text import printable


def explain(reader: Reader, job: JobDetail) -> Explanation | None:
    if job.state is not State.IDLE or job.waiting is None:
        return None
    found = Finding(job.waiting.code, job.waiting.figures)
    if largest_fitting_mb(found):
        found = sized_by_need(found, job, advice_for_job(reader, find_job(reader, job.id)))
    return explanation_of(found, job, lambda: _unmatchable(reader, job))


def _unmatchable(reader: Reader, job: JobDetail) -> list[LocalId]:
    query = "SELECT cluster, proc FROM jobs WHERE problem IN (?, ?) AND +schedd = ? AND +owner = ?"
    return [(cluster, proc) for cluster, proc in reader.db.execute(query, (*LASTING, job.schedd, job.owner))]


def explanation_of(found: Finding, job: JobDetail, unmatchable: Callable[[], list[LocalId]] = list) -> Explanation:
    """`unmatchable` finds the jobs of the same owner and schedd that no slot will run."""
    now = time.time()
    words = idle_words(found, now, now - job.since)
    edits = [word for edit in _exact(found, "edits") for word in edit.split("=", 1)]
    commands = [command_for(job, "condor_qedit", *edits)] if edits else []
    suspects = in_its_way(unmatchable()) if is_overdue(found, now - job.since) else []
    return Explanation(
        problem=None if found.code == IdleCode.UNSETTLED else found.code,
        cause=words.cause,
        evidence=[*words.evidence, *suspects, *cautions(found), *for_those_to_come(job, commands)],
        cautions=cautions(found),
        commands=commands,
        submit_lines=_exact(found, "lines"),
        look_at=words.look_at,
    )


def _exact(found: Finding, name: str) -> list[str]:
    """None of them, if any could not be shown as it is."""
    texts = found.figures.get(name)
    return texts if isinstance(texts, list) and all(each == printable(each) for each in texts) else []

"""A request for memory that was raised beyond every slot is to go back to what the job needs, not to the largest slot."""

from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.teaching import OUTGREW
from htmedic.policy.sizing import after_a_kill
from htmedic.pool.inspections import MEMORY
from htmedic.views.answers.advice import Advice
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.wording.requests import command, submit_line


def largest_fitting_mb(found: Finding) -> int | None:
    """What the edits of this finding on an idle job would set its request for memory to."""
    sources = (edit.removeprefix(f"{MEMORY}=") for edit in _texts(found, "edits"))
    return next((int(source) for source in sources if source.isdecimal()), None)


def sized_by_need(found: Finding, job: JobDetail, advice: Advice) -> Finding:
    fitting_mb, need_mb = largest_fitting_mb(found), _before_the_slip_mb(job, advice)
    if not fitting_mb or not need_mb or need_mb >= fitting_mb:
        return found
    line = submit_line(MEMORY, need_mb)
    changed = {
        "edits": [f"{MEMORY}={need_mb}" if each.startswith(f"{MEMORY}=") else each for each in _texts(found, "edits")],
        "lines": [line if each.startswith(f"{command(MEMORY)} ") else each for each in _texts(found, "lines")],
        "fills": [each for each in _texts(found, "fills") if each.lower() != "memory"],
    }
    return Finding(found.code, {**found.figures, **changed})


def _before_the_slip_mb(job: JobDetail, advice: Advice) -> int | None:
    """None if it has always asked for as much."""
    slots_mb = [each.slot_memory_mb for each in job.attempts if each.slot_memory_mb]
    earlier_mb = max(slots_mb, default=advice.asked.memory_mb)
    if not earlier_mb or earlier_mb >= (job.request_memory_mb or 0):
        return None
    outgrown_mb = max((each.slot_memory_mb or 0 for each in job.attempts if each.verdict in OUTGREW), default=0)
    figures = (advice.request_memory_mb, advice.guess_memory_mb, earlier_mb, after_a_kill(outgrown_mb, factor=2))
    return next(each for each in figures if each and each > outgrown_mb)


def _texts(found: Finding, name: str) -> list[str]:
    texts = found.figures.get(name)
    return texts if isinstance(texts, list) else []

"""Why a job is as it is: its explanation, with what happened to it and what was done."""

from htmedic.diagnosis.suspects import finding_about
from htmedic.pool.families import Suspect
from htmedic.pool.jobs import Ending
from htmedic.store.database import Row
from htmedic.store.learning import read_suspects
from htmedic.views.advice import advice_for_job
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.answers.why import Topic, Why
from htmedic.views.dealings import Dealings, dealings_with
from htmedic.views.explaining import explain
from htmedic.views.explaining.restarting import its_starts
from htmedic.views.job import job as job_view
from htmedic.views.jobs import find_job
from htmedic.views.next_step import next_step
from htmedic.views.reading import Reader
from htmedic.views.suspects import suspicion_text
from htmedic.views.trials import experience
from htmedic.views.wording import details
from htmedic.views.wording.why import with_explanation


def why(reader: Reader, id: str) -> Why:
    row, job = find_job(reader, id), job_view(reader, id, points=0)
    dealings, advice = dealings_with(reader, row, job), advice_for_job(reader, row)
    step = next_step(job, dealings, advice)
    answer = Why.of(
        job,
        heading=details.heading(job),
        details=_details(reader, row, job, dealings),
        sentences=[],
        remedy=step.remedy,
        submit_line="\n".join(step.lines) or None,
        guess=step.guess,
        blocking=[],
        advice=advice,
    )
    return with_explanation(answer, explain(reader, job))


def _details(reader: Reader, row: Row, job: JobDetail, dealings: Dealings) -> dict[str, list[str]]:
    suspects = _suspect_nodes(reader, job)
    suspicions = list(map(finding_about, suspects))
    decided = details.obstacles(dealings) if reader.assumed_policy else details.decisions(job, dealings, suspicions)
    told = {
        Topic.EXIT: details.exit_of(job),
        Topic.COOL_DOWN: details.cool_down(job),
        Topic.STARTS: its_starts(reader, job),
        Topic.EARLIER_ATTEMPTS: details.earlier_attempts(job),
        Topic.LAST_ATTEMPT: details.last_attempt(job),
        Topic.VERDICT: [] if reader.assumed_policy else details.verdict(job),  # which takes a controller's samples
        Topic.MEMORY: details.memory_now(job),
        Topic.STALL: details.present_trouble(job),
        Topic.GPUS_AND_DISK: details.gpus_and_disk(job),
        Topic.NODES: [suspicion_text(reader, each) for each in suspects],
        Topic.ACTIONS: details.actions(job, dealings),
        Topic.DECISIONS: decided,
        Topic.EXPERIENCE: experience(reader, [row]).sentences if row["hold_group"] else [],
    }
    if told[Topic.STARTS] and len(job.attempts) > details.TOLD_ATTEMPTS:  # their sum says more than a few of them
        del told[Topic.EARLIER_ATTEMPTS]
    return {topic.value: sentences for topic, sentences in told.items() if sentences}


def _suspect_nodes(reader: Reader, job: JobDetail) -> list[Suspect]:
    """Those that it failed on. A job that has left the queue has no decision to tell of them."""
    suspects = read_suspects(reader.db)
    blamed = (
        suspect
        for attempt in job.attempts
        if (suspect := suspects.get(attempt.node or ""))
        and attempt.ending not in (None, Ending.COMPLETED, Ending.REMOVED)
        and suspect.first_failure <= (attempt.ended or 0) <= suspect.until
    )
    return list(dict.fromkeys(blamed))

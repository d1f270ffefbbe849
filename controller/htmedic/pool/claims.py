"""Runs by the job that their nodes say they belong to or, for want of one, by slot. `placement` decides whether they do."""

from htmedic.pool.jobs import Job
from htmedic.pool.nodes import Run
from htmedic_protocol.jobid import parse_job_id

_SLACK_S = 2


class Claims:
    def __init__(self) -> None:
        self._runs: dict[str, list[Run]] = {}

    def add(self, run: Run) -> str | None:
        """Returns what it claims."""
        if (claim := _claim_of(run)) is not None and run not in self._runs.get(claim, ()):
            self._runs.setdefault(claim, []).append(run)
        return claim

    def discard(self, run: Run) -> None:
        if (claim := _claim_of(run)) is not None and run in self._runs.get(claim, ()):
            self._runs[claim].remove(run)
            if not self._runs[claim]:
                del self._runs[claim]

    def on(self, job: Job) -> list[Run]:
        """The job must have an attempt."""
        if not self._runs:
            return []
        names = {job.schedd, job.origin or job.schedd}
        named = (run for name in names for run in self._runs.get(f"{name}#{job.cluster}.{job.proc}", ()))
        return [*(run for run in named if _may_be_of(job, run)), *self._runs.get(job.attempts[-1].slot or "", ())]

    def every_run(self) -> list[Run]:
        return [run for runs in self._runs.values() for run in runs]


def _may_be_of(job: Job, run: Run) -> bool:
    """A run names the time at which its job was made. The queue must have described this job no earlier."""
    made = parse_job_id(run.claimed_job or "").submitted
    if made is None or job.queue_time <= 1:
        return True
    return (job.submitted or 0) - _SLACK_S <= made <= job.queue_time + _SLACK_S


def _claim_of(run: Run) -> str | None:
    if run.claimed_job is None:
        return run.slot
    try:
        return str(parse_job_id(run.claimed_job))
    except ValueError:
        return None

"""Runs by the job that their nodes say they belong to or, for want of one, by slot. `placement` decides whether they do."""

from htmedic.pool.jobs import Job
from htmedic.pool.nodes import Run
from htmedic_protocol.jobid import parse_job_id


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
        return [*self._runs.get(job.id, ()), *self._runs.get(job.attempts[-1].slot or "", ())]

    def every_run(self) -> list[Run]:
        return [run for runs in self._runs.values() for run in runs]


def _claim_of(run: Run) -> str | None:
    if run.claimed_job is None:
        return run.slot
    try:
        return str(parse_job_id(run.claimed_job))
    except ValueError:
        return None

"""Every call to one schedd goes through here. It is charged to the budget, and survives the jobs that cannot be read."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import structlog

from htmedic.control.budget import Budget
from htmedic.schedd.guarding import run_guarded
from htmedic.schedd.odd_jobs import OddJobs
from htmedic.schedd.queue import Queue, Unfinished, WorkerDied
from htmedic.schedd.site_policy import PolicyReading
from htmedic.schedd.worker import Worker

Answer = TypeVar("Answer")

_ODD_FOR_S = 3600  # then they are read again, as their owners may have mended them
_DEATHS_A_CALL = 10

log = structlog.get_logger()


class Caller:
    """`lister` takes full listings and searches history, so that those never make an action wait. It may be `worker`."""

    def __init__(self, schedd: str, worker: Worker[Queue], lister: Worker[Queue], share: float) -> None:
        self.schedd, self.worker, self.lister = schedd, worker, lister
        self.budget = Budget(share)
        self.queued_jobs = 0
        self.calls_under_way = 0  # of `worker`
        self._odd, self._odd_since = OddJobs(), time.monotonic()
        self._site: PolicyReading | None = None

    async def call(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        """`function(queue, *arguments)`. It may be run more than once."""
        self.calls_under_way += 1
        try:
            return await self._call(self.worker, function, arguments)
        finally:
            self.calls_under_way -= 1

    async def call_aside(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        return await self._call(self.lister, function, arguments)

    async def _call(self, worker: Worker[Queue], function: Callable[..., Answer], arguments: tuple[Any, ...]) -> Answer:
        if time.monotonic() - self._odd_since > _ODD_FOR_S:
            self._odd, self._odd_since = OddJobs(), time.monotonic()
        for _ in range(_DEATHS_A_CALL):
            try:
                report = await worker.call(run_guarded, self._odd.copy(), self._site, function, *arguments)
            except WorkerDied as death:
                if death.culprit is None or self._odd.is_fatal(death.culprit):
                    raise
                cluster, proc = death.culprit
                log.warning("a job's ad ended a worker; the job is left alone", job=f"{self.schedd}#{cluster}.{proc}")
                self._odd.fatal.setdefault(cluster, set()).add(proc)
                continue
            self.budget.charge(report.timings, self.queued_jobs)
            if new := sorted(report.odd.unparsed.keys() - self._odd.unparsed.keys()):
                jobs = [f"{self.schedd}#{cluster}.{proc}" for cluster, proc in new[:10]]
                log.warning("jobs have attributes that cannot be parsed", jobs=jobs, count=len(new))
            self._odd.unparsed |= report.odd.unparsed
            self._keep(report.site)
            if report.error:
                raise report.error
            answer: Answer = report.answer
            return answer
        raise Unfinished("many jobs have ads that cannot be read, and they are still being sought")

    def _keep(self, site: PolicyReading | None) -> None:
        last = self._site
        if site is None or (last and site.time <= last.time):
            return
        if site.error and not (last and last.error):
            told = "cannot read the schedd's hold and release expressions; going on with those last read, if any"
            log.warning(told, schedd=self.schedd, error=site.error)
        elif last and last.error and not site.error:
            log.info("the schedd's hold and release expressions can be read again", schedd=self.schedd)
        self._site = site

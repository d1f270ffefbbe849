"""What the API process may ask of the owner."""

import time
from collections.abc import Mapping
from typing import Any

from htmedic.control.evidence import witness
from htmedic.control.repairs import Repairs, Verdict, Witness
from htmedic.control.supervising import Commands
from htmedic.control.tracker import Tracker
from htmedic.operations.by_hand import Manual
from htmedic.policy.decisions import Inspection
from htmedic.pool.state import Pool
from htmedic.schedd import reading
from htmedic.schedd.queue import Queue
from htmedic.schedd.worker import Worker
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import JobId


class Desk:
    def __init__(self, pool: Pool, repairs: Repairs, trackers: Mapping[str, Tracker]) -> None:
        self._pool = pool
        self._repairs = repairs
        self._trackers = trackers
        self._manual = Manual(repairs, self._workers, self._may_have, self._witness, self._acted)

    def commands(self) -> Commands:
        return {"preview": self._manual.preview, "apply": self._manual.apply, "pause": self._pause, "ad": self._ad}

    def notice_pause(self) -> None:
        """The pause lives in the store, where a command that found no controller running may also have put it."""
        paused, gate = self._repairs.journal.paused_by() is not None, self._repairs.gate
        if paused != gate.paused:
            gate.paused = paused
            gate.forget_turns()
            for tracker in self._trackers.values():
                tracker.judge_again()

    async def _pause(self, paused: bool, who: str) -> dict[str, Any]:
        self._repairs.journal.set_paused(who, time.time(), paused)
        self.notice_pause()
        return {"paused": self._repairs.journal.paused_by()}

    async def _ad(self, schedd: str, cluster: int, proc: int) -> dict[str, str] | None:
        worker = self._workers().get(schedd, f"{schedd} is not in the pool any more")
        if isinstance(worker, str):
            raise HtmedicError(worker)
        return await worker.call(reading.whole_ad, (cluster, proc))

    def _workers(self) -> dict[str, Worker[Queue] | str]:
        return {
            name: tracker.worker if tracker.in_sync else tracker.error or "it is not in sync yet"
            for name, tracker in self._trackers.items()
        }

    def _may_have(self, schedd: str, job_id: JobId) -> bool:
        jobs = self._pool.queues[schedd].jobs
        return any(cluster == job_id.cluster and job_id.proc in (None, proc) for cluster, proc in jobs)

    def _witness(self, schedd: str, job: Inspection) -> Witness:
        return witness(self._pool, self._pool.queues[schedd].jobs.get(job.ad.local_id), job.ad, self._repairs.policy)

    def _acted(self, schedd: str, verdicts: list[Verdict]) -> None:
        if schedd in self._trackers:
            self._trackers[schedd].follow_up(verdicts)

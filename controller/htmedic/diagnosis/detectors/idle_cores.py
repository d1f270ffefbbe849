from htmedic.diagnosis.detectors import Detector
from htmedic.diagnosis.findings import Finding, finding
from htmedic.pool.jobs import Job
from htmedic.pool.nodes import Run


class IdleCores(Detector):
    """Far fewer cores in use than were asked for."""

    code = "idle_cores"

    def look(self, job: Job, run: Run, now: float) -> Finding | None:
        cpus = job.request_cpus or 1
        if cpus <= 1 or (cores := run.mean_cores(self.after_s, job.since)) is None:
            return None
        working = 1 - run.quiet_s() / self.after_s  # or a job that has just hung would pass for one with idle cores
        if working > 0.5 and cores <= cpus * self.thresholds.idle_cores * working:
            return finding(self.code, cpus=cpus, after_s=self.after_s)
        return None

from htmedic.diagnosis.detectors import Detector
from htmedic.diagnosis.findings import Finding, finding
from htmedic.pool.jobs import Job
from htmedic.pool.nodes import Run


class ExtraCores(Detector):
    """Far more cores in use than were asked for."""

    code = "extra_cores"

    def look(self, job: Job, run: Run, now: float) -> Finding | None:
        cpus, cores = job.request_cpus, run.mean_cores(self.after_s, job.since)
        if cpus and cores and cores >= cpus * self.thresholds.extra_cores and run.quiet_s() < self.after_s:
            return finding(self.code, cpus=cpus, after_s=self.after_s)
        return None

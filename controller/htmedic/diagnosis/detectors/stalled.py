from htmedic.diagnosis.detectors import Detector
from htmedic.diagnosis.findings import Finding, finding
from htmedic.pool.jobs import Job
from htmedic.pool.nodes import Run


class Stalled(Detector):
    """No CPU time and no I/O."""

    code = "stalled"

    def look(self, job: Job, run: Run, now: float) -> Finding | None:
        return finding(self.code, after_s=self.after_s) if run.quiet_s() >= self.after_s else None

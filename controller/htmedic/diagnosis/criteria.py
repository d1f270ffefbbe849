"""What diagnosis is told by the policy in force."""

from collections.abc import Callable
from dataclasses import dataclass

from htmedic.diagnosis.detectors import Detector
from htmedic.diagnosis.thresholds import Thresholds
from htmedic.pool.holds import Diagnosis, Hold
from htmedic.pool.jobs import Job


@dataclass(frozen=True)
class Criteria:
    thresholds: Thresholds
    classify: Callable[[Hold], Diagnosis]
    detectors: tuple[Detector, ...]  # for jobs without GPUs
    gpu_detectors: tuple[Detector, ...]
    blames_nodes: bool
    sizes_siblings: bool  # a rule acts on what siblings have shown

    def detectors_for(self, job: Job) -> tuple[Detector, ...]:
        return self.gpu_detectors if job.request_gpus else self.detectors

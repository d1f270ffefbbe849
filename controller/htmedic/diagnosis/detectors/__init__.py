"""Detectors look at a running job's samples. Each is a file in this folder, and a rule names it with `finding`."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from htmedic.diagnosis.findings import Finding
from htmedic.diagnosis.thresholds import Thresholds
from htmedic.pool.jobs import Job
from htmedic.pool.nodes import Run


@dataclass(frozen=True)
class Detector(ABC):
    code: ClassVar[str]  # of its findings
    needs_gpus: ClassVar[bool] = False  # it finds nothing in a job that has none

    after_s: float  # for how long the rule wants a finding to have lasted
    thresholds: Thresholds

    @abstractmethod
    def look(self, job: Job, run: Run, now: float) -> Finding | None:
        """It is asked only while the run's samples are fresh, and a cgroup counts all of the job's processes."""


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

DETECTORS = {detector.code: detector for detector in Detector.__subclasses__()}

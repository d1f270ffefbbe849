"""GPUs and scratch disk: one run's, and the totals of the running jobs."""

import time
from typing import NamedTuple

from htmedic.views.answers.jobs import GpusAndDisk
from htmedic.views.reading import mb
from htmedic_protocol.slot_use import GPU_REPORT_LASTS_S, SlotUse
from htmedic_protocol.text import printable


class SlotTotals(NamedTuple):
    gpus: float
    measured_gpus: float
    gpus_busy: float
    disk_limit_kib: float
    disk_kib: float


def gpus_and_disk(use: SlotUse, live: bool, sampled: float | None) -> GpusAndDisk:
    """Give `sampled` while the node reports. A row's age is then that of its saving, and says nothing of the GPUs."""
    mean = use.mean_gpus_busy
    lately = live and (sampled or time.time()) - (use.gpu_reported or 0) <= GPU_REPORT_LASTS_S
    return GpusAndDisk(
        gpu_ids=printable(use.gpu_ids).split(",") if use.gpu_ids else None,
        gpus_busy=use.gpus_busy if lately else None,
        mean_gpus_busy=None if mean is None else round(mean, 3),
        gpu_peak_memory_mb=mb(use.gpu_peak_kib),
        gpu_time=use.gpu_reported,
        disk_mb=mb(use.disk_kib),
        peak_disk_mb=mb(use.max_disk_kib),
        disk_limit_mb=mb(use.disk_limit_kib),
        disk_time=use.disk_measured,
    )

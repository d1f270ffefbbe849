"""GPUs and scratch disk: one run's, and the totals of the running jobs."""

import time
from typing import NamedTuple

from htmedic.pool.slot_use import SlotUse
from htmedic.views.answers.jobs import GpusAndDisk
from htmedic.views.reading import Reader, mb
from htmedic_protocol.text import printable

_FRESH_SAMPLE_S = 300  # a run's row is written once a minute
_TOTALS = """
    SELECT total(gpus), total(iif(gpus_busy IS NULL, 0, gpus)), total(gpus_busy), total(disk_limit_kib), total(disk_kib)
    FROM jobs JOIN runs ON runs.node = jobs.node AND runs.key = jobs.run WHERE state = 'running' AND sampled > ?
"""


class SlotTotals(NamedTuple):
    gpus: float
    measured_gpus: float
    gpus_busy: float
    disk_limit_kib: float
    disk_kib: float


def slot_totals(reader: Reader) -> SlotTotals:
    return SlotTotals(*reader.db.execute(_TOTALS, (time.time() - _FRESH_SAMPLE_S,)).fetchone())


def gpus_and_disk(use: SlotUse, live: bool) -> GpusAndDisk:
    mean = use.mean_gpus_busy
    lately = live and time.time() - (use.gpu_reported or 0) <= _FRESH_SAMPLE_S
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

"""What an attempt reserved, and how much of that it used."""

from typing import NamedTuple

from htmedic.pool.jobs import Attempt, Ending, Job
from htmedic.pool.peaks import peak_of
from htmedic.pool.runs import Run
from htmedic_protocol.slot_use import SlotUse


class Usage(NamedTuple):
    """A row of the usage table. Unused time is what was measured to be so; a killed attempt's is all lost instead."""

    hour: int
    schedd: str
    owner: str
    batch: str
    request_mb: int
    request_cpus: int
    attempts: int
    kills: int
    core_s: float
    unused_core_s: float
    lost_core_s: float
    mb_s: float
    unused_mb_s: float
    lost_mb_s: float
    disk_mb_s: float
    unused_disk_mb_s: float
    lost_disk_mb_s: float
    gpu_s: float
    unused_gpu_s: float
    lost_gpu_s: float


class Spent(NamedTuple):
    """By one attempt."""

    ended: float
    user: str
    usage: Usage


def batch_label(batch: str | None, cluster: int) -> str:
    return batch or f"cluster {cluster}"


def usage_of(job: Job, attempt: Attempt, run: Run | None, ended: float, killed: bool) -> Usage:
    lasted_s = max(0.0, ended - attempt.started)
    use, peak = run.slot_use if run else SlotUse(), peak_of(run, over=True)
    cpus, gpus = max(1, job.request_cpus or 1), use.gpus or job.request_gpus or 0
    slot_mb = attempt.slot_memory_mb or attempt.request_memory_mb or job.request_memory_mb or 0
    disk_mb = (use.disk_limit_kib or job.request_disk_kb or 0) / 1024

    def split(reserved: float, most_used: float | None) -> tuple[float, float, float]:
        """Reserved, unused and lost, over the attempt's time."""
        unused = 0.0 if killed or most_used is None else max(0.0, reserved - most_used)
        return reserved * lasted_s, unused * lasted_s, reserved * lasted_s * killed

    cpu_s = _cpu_s(attempt, run)
    idle_gpu_s = max(0.0, gpus * (use.gpu_measured_s or 0) - (use.gpu_busy_s or 0))
    return Usage(
        int(ended // 3600),
        job.schedd,
        job.owner or "",
        batch_label(job.batch, job.cluster),
        job.first_request_mb or job.request_memory_mb or 0,
        cpus,
        1,
        int(killed),
        *split(cpus, cpu_s / lasted_s if cpu_s is not None and lasted_s else None),
        *split(slot_mb, peak.bound_mb if peak else None),
        *split(disk_mb, _most_disk_mb(job, attempt, use)),
        *split(gpus, max(0.0, gpus - idle_gpu_s / lasted_s) if lasted_s else None),
    )


def _most_disk_mb(job: Job, attempt: Attempt, use: SlotUse) -> float | None:
    """The largest measurement. Until a job exits, its ad may have only the size of its input."""
    exited = attempt.ending in (Ending.COMPLETED, Ending.FAILED)
    figures_kib = [kib for kib in (use.max_disk_kib, job.disk_usage_kb if exited else None) if kib is not None]
    return max(figures_kib) / 1024 if figures_kib else None


def _cpu_s(attempt: Attempt, run: Run | None) -> float | None:
    """The agent's figure falls short if it missed the end. HTCondor writes 0 where it has none."""
    cpu_ms = run.latest.cpu_ms if run and run.saw_end else None
    figures = [*([] if cpu_ms is None else [cpu_ms / 1000]), *filter(None, [attempt.cpu_s])]
    return max(figures, default=None)

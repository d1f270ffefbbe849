"""An attempt's GPUs and scratch disk. Each text is None where there is nothing to tell."""

from htmedic.views.answers.jobs import GpusAndDisk
from htmedic_protocol.text import counted, listed
from htmedic_protocol.units import format_duration, format_size

_IDS_TOLD = 8


def gpu_text(use: GpusAndDisk, live: bool, now: float) -> str | None:
    if not use.gpu_ids:
        return None
    count, facts = len(use.gpu_ids), []
    age = None if use.gpu_time is None else format_duration(max(0, now - use.gpu_time))
    if use.gpus_busy is not None:
        facts.append(f"{use.gpus_busy / count:.0%} busy {age} ago")
    elif age is None:
        facts.append("use unknown, with no report from the startd's GPU monitor")
    elif live:
        facts.append(f"use unknown now, with the GPU monitor's last known report {age} ago")
    elif use.mean_gpus_busy is None:
        facts.append("use unknown")
    if use.mean_gpus_busy is not None:
        facts.append(f"{use.mean_gpus_busy / count:.0%} busy on average")
    if use.gpu_peak_memory_mb is not None:
        facts.append(f"peak GPU memory {'at least ' * (count > 1)}{format_size(use.gpu_peak_memory_mb)}")
    return f"{counted(count, 'GPU')} ({listed(use.gpu_ids, _IDS_TOLD)}): {'; '.join(facts)}"


def disk_text(use: GpusAndDisk, ended: float | None, now: float) -> str | None:
    if use.disk_mb is None:
        return None
    text = f"scratch disk: {format_size(use.disk_mb)}"
    if use.disk_limit_mb:
        text += f" of the slot's {format_size(use.disk_limit_mb)}"
    age = format_duration(max(0, (ended or now) - (use.disk_time or 0)))
    text += f", measured up to {age} {'before its end' if ended else 'ago'}"
    if use.peak_disk_mb and use.peak_disk_mb > use.disk_mb:
        text += f"; {format_size(use.peak_disk_mb)} earlier"
    return text

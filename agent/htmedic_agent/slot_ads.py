"""Picks the figures about GPUs and disk out of a slot's ad. Some come from the job's own ad, so may be anything."""

import re
from typing import Any

from htmedic_agent.slot_meter import DiskAd, GpuAd
from htmedic_protocol.text import printable, shorten

ATTRIBUTES = """
    AssignedGPUs GPUsMemoryUsage DeviceGPUsMemoryPeakUsage DeviceGPUsAverageUsage LastUpdate MyCurrentTime
    DaemonStartTime MonitorSelfTime MonitorSelfAge DiskUsage Disk ScratchDirFileCount
""".split()
_LARGEST = 1 << 50
_MOST_GPUS, _LONGEST_ID = 40, 48  # together, within the longest text on the wire


def gpus_in(ad: Any) -> GpuAd | None:
    assigned = _value(ad, "AssignedGPUs")
    if type(assigned) is not str or not (ids := re.findall(r"[^,\s]+", assigned)):
        return None
    ids = [shorten(printable(each), _LONGEST_ID) for each in ids[:_MOST_GPUS]]
    if any(each.startswith("MIG-") for each in ids):  # the monitor cannot measure a part of a GPU
        return GpuAd(ids)
    began = _number(ad, "DaemonStartTime")
    if began is None and (checked := _number(ad, "MonitorSelfTime")):  # 23.x
        age_s = _number(ad, "MonitorSelfAge")
        began = None if age_s is None else checked - age_s
    return GpuAd(
        ids,
        _number(ad, "GPUsMemoryUsage"),
        _number(ad, "DeviceGPUsMemoryPeakUsage"),
        _number(ad, "DeviceGPUsAverageUsage"),
        began,
        _number(ad, "LastUpdate"),  # any cron job sets it, but where the monitor has reported, its own wins
        _number(ad, "MyCurrentTime"),
    )


def disk_in(ad: Any, first_after_s: int, every_s: int) -> DiskAd | None:
    """With no count of files, `DiskUsage` is only condor_submit's estimate."""
    files, used_kib, size_kib = _number(ad, "ScratchDirFileCount"), _number(ad, "DiskUsage"), _number(ad, "Disk")
    if files is None or used_kib is None:
        return None
    return DiskAd(int(used_kib), int(size_kib) if size_kib else None, int(files), first_after_s, every_s)


def _number(ad: Any, name: str) -> float | None:
    value = _value(ad, name)
    return value if type(value) in (int, float) and 0 <= value < _LARGEST else None


def _value(ad: Any, name: str) -> Any:
    try:
        return ad[name]
    except Exception:  # it is absent, or the bindings cannot convert it, which they report in many ways
        return None

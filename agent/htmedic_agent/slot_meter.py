"""A run's GPUs and scratch disk, from what the startd says about its slot from time to time.

The startd's mean for the job, `GPUsAverageUsage`, can be missing from the start, and goes when a drain is cancelled.
Its mean for the devices since it started stays, and that times its age is a counter of busy seconds. A counter that
stands still means idle GPUs only while the time of the monitor's last report moves on.

Of a job's several GPUs, the startd gives the peak memory of only one. Its peak for the devices covers them all, but
earlier jobs too, so that counts only when it rises.
"""

import math
from typing import NamedTuple

from htmedic_protocol.metrics import Sample

MONITOR_SILENT_MS = 30_000  # it reports every 10 s or a little more
_FIRST_MEASURE_TAKES_MS = 2000


class GpuAd(NamedTuple):
    """Times are the startd's, in seconds."""

    ids: list[str]
    peak_mb: float | None = None
    device_peak_mb: float | None = None
    device_mean: float | None = None
    startd_began: float | None = None
    reported: float | None = None
    now: float | None = None


class DiskAd(NamedTuple):
    used_kib: int
    size_kib: int | None
    files: int
    first_after_s: int  # the starter measures this long after it has started the job,
    every_s: int  # and then this often


class _Report(NamedTuple):
    reported: float
    time_ms: int  # the same on the agent's clock
    busy_s: float


class SlotMeter:
    def __init__(self) -> None:
        self._good_until_ms = 0
        self._gpu_ids: list[str] = []
        self._gpu_peak_kib: int | None = None
        self._device_peak_mb: float | None = None
        self._startd_began: float | None = None
        self._last: _Report | None = None
        self._base: _Report | None = None  # where the next span begins; None unless the monitor is alive
        self._use: tuple[int, int] | None = None  # thousandths of a GPU, over this many ms up to `_base`
        self._disk: DiskAd | None = None
        self._disk_seen_ms = self._disk_measured_ms = 0

    def take(self, gpus: GpuAd | None, disk: DiskAd | None, started_ms: int, time_ms: int, good_for_ms: int) -> None:
        """An answer that came at `time_ms`, about a run that began at `started_ms`."""
        if time_ms > self._good_until_ms:
            self._base = self._use = None  # nobody watched the monitor meanwhile
        self._good_until_ms = time_ms + good_for_ms
        self._take_gpus(gpus or GpuAd([]), time_ms)
        # Until the starter has measured, the slot shows what the job's last attempt used.
        if disk and time_ms >= started_ms + disk.first_after_s * 1000 + _FIRST_MEASURE_TAKES_MS:
            self._take_disk(disk, started_ms, time_ms)

    def added_to(self, sample: Sample) -> Sample:
        """Each span of GPU use begins where that of an earlier sample ended."""
        if disk := self._disk:
            age_ms = 1000 * max(0, math.ceil((sample.time_ms - self._disk_measured_ms) / 1000))
            sample = sample._replace(disk_kib=disk.used_kib, disk_limit_kib=disk.size_kib, disk_age_ms=age_ms)
        if not self._gpu_ids:
            return sample
        self._close_span()
        use, span_ms = self._use if self._use and sample.time_ms <= self._good_until_ms else (None, None)
        return sample._replace(
            gpu_ids=",".join(self._gpu_ids),
            gpus=len(self._gpu_ids),
            gpus_busy_milli=use,
            gpu_span_ms=span_ms,
            gpu_age_ms=self._last and max(0, sample.time_ms - self._last.time_ms),
            gpu_peak_kib=self._gpu_peak_kib,
        )

    def _take_gpus(self, ad: GpuAd, time_ms: int) -> None:
        if ad.ids != self._gpu_ids:
            self._gpu_ids = ad.ids
            self._last = self._base = self._use = self._device_peak_mb = None
        self._take_peak(ad)
        self._startd_began = self._startd_began or ad.startd_began  # which older startds give only roughly
        if ad.device_mean is None or ad.reported is None or ad.now is None or self._startd_began is None:
            self._base = self._use = None
            return
        age_ms = max(0, round((ad.now - ad.reported) * 1000))
        if self._last is None or ad.reported != self._last.reported:
            self._last = _Report(ad.reported, time_ms - age_ms, ad.device_mean * (ad.now - self._startd_began))
        if age_ms > MONITOR_SILENT_MS:
            self._base = self._use = None
        elif self._base is None:
            self._base = self._last

    def _take_peak(self, ad: GpuAd) -> None:
        before_mb, self._device_peak_mb = self._device_peak_mb, ad.device_peak_mb
        rose = before_mb is not None and (ad.device_peak_mb or 0) > before_mb
        peak_mb = ad.device_peak_mb if rose else ad.peak_mb
        if peak_mb is not None:  # the startd may forget it
            self._gpu_peak_kib = max(self._gpu_peak_kib or 0, round(peak_mb * 1024))

    def _close_span(self) -> None:
        base, last, gpus = self._base, self._last, len(self._gpu_ids)
        if base is None or last is None or last is base:
            return
        span_s, busy_s = last.reported - base.reported, last.busy_s - base.busy_s
        # The startd's times are whole seconds. Beyond that, its counter was reset or its clock was set.
        clock_set = abs(last.time_ms - base.time_ms - span_s * 1000) > MONITOR_SILENT_MS
        sound = span_s > 0 and -gpus <= busy_s <= gpus * (span_s + 2) and not clock_set
        self._use = (round(1000 * min(max(busy_s / span_s, 0), gpus)), round(span_s * 1000)) if sound else None
        self._base = last

    def _take_disk(self, ad: DiskAd, started_ms: int, time_ms: int) -> None:
        """The startd does not say when it was measured. This finds the earliest that that can have been."""
        before = self._disk
        changed = before and (before.used_kib, before.files) != (ad.used_kib, ad.files)
        known_ms = self._disk_seen_ms if changed else self._disk_measured_ms
        self._disk_measured_ms = max(known_ms, started_ms, time_ms - ad.every_s * 1000)
        self._disk, self._disk_seen_ms = ad, time_ms

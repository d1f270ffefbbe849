"""From a slot's ad to a sample's GPUs and disk, in virtual time."""

import classad2
import pytest

from htmedic_agent.slot_ads import disk_in, gpus_in
from htmedic_agent.slot_meter import DiskAd, GpuAd, SlotMeter
from htmedic_protocol import wire
from htmedic_protocol.messages import Sweep
from htmedic_protocol.metrics import Sample

MONTH_S = 30 * 86400
GOOD_FOR_S = 75


class Slot:
    """Of a startd that began a month before the job, and whose GPUs have been busy for much of that."""

    def __init__(self, gpus=1):
        self.meter, self.ids = SlotMeter(), [f"GPU-{number}" for number in range(gpus)]
        self.now = self.reported = self.started = MONTH_S
        self.busy_s, self.clock_error_s = 0.8 * gpus * MONTH_S, 0

    def after(self, seconds, busy=None, disk=None, **changed):
        """The sample that follows the startd's next answer. With no `busy`, the monitor has not reported since."""
        self.now += seconds
        if busy is not None:
            self.busy_s, self.reported = self.busy_s + busy * seconds, self.now
        now, reported = self.now + self.clock_error_s, self.reported + self.clock_error_s
        ad = GpuAd(self.ids, None, None, self.busy_s / now, 0, reported, now)._replace(**changed)
        self.meter.take(ad, disk, self.started * 1000, self.now * 1000, GOOD_FOR_S * 1000)
        return self.sample()

    def sample(self, later_s=0):
        self.now += later_s
        return self.meter.added_to(Sample(1, self.now * 1000))

    def uses(self, *busy):
        return [self.after(30, each).gpus_busy_milli for each in busy]


def test_use_is_that_since_the_report_before_and_unknown_until_there_are_two():
    assert Slot(2).uses(2, 1.5, 1.5, 0, 0.25) == [None, 1500, 1500, 0, 250]


def test_a_sample_between_answers_repeats_the_use_with_a_greater_age():
    slot = Slot()
    slot.uses(1, 0.5)
    sample = slot.sample(later_s=10)
    assert (sample.gpus_busy_milli, sample.gpu_span_ms, sample.gpu_age_ms) == (500, 30_000, 10_000)


def test_a_monitor_that_has_stopped_is_unknown_and_its_silence_is_not_averaged_in():
    slot = Slot()
    assert slot.uses(1, 1, None, None, None, 1, 1) == [None, 1000, 1000, None, None, None, 1000]


def test_a_startd_that_does_not_answer_leaves_use_unknown_and_the_gpus_known():
    slot = Slot()
    slot.uses(0, 0)
    sample = slot.sample(later_s=GOOD_FOR_S + 1)
    assert (sample.gpus_busy_milli, sample.gpu_ids, sample.gpus) == (None, "GPU-0", 1)
    assert slot.uses(0, 0) == [None, 0]


@pytest.mark.parametrize("missing", ["device_mean", "reported", "now"])
def test_an_absent_figure_is_unknown(missing):
    slot = Slot()
    slot.uses(0, 0)
    assert slot.after(30, 0, **{missing: None}).gpus_busy_milli is None


@pytest.mark.parametrize(("name", "value"), [("busy_s", 0), ("clock_error_s", 3600), ("clock_error_s", -3600)])
def test_a_counter_that_is_reset_or_a_clock_that_is_set_costs_one_reading(name, value):
    slot = Slot()
    slot.uses(1, 1)
    setattr(slot, name, value)
    assert slot.uses(1, 1) == [None, 1000]


def test_the_peak_of_memory_outlasts_the_startds_and_takes_nothing_from_earlier_jobs():
    slot = Slot(2)
    peaks_mb = [(None, 9000), (500, 9000), (None, None), (100, 9000), (100, 12_000), (100, 12_000)]
    found = [slot.after(30, 1, peak_mb=job, device_peak_mb=device).gpu_peak_kib for job, device in peaks_mb]
    assert found == [None, *[500 << 10] * 3, *[12_000 << 10] * 2]


def test_disk_is_unknown_until_the_starter_has_measured_and_its_age_is_never_understated():
    def after(seconds, used_kib):
        sample = slot.after(seconds, disk=DiskAd(used_kib, 9000, 1, first_after_s=8, every_s=300))
        return sample.disk_kib, sample.disk_age_ms

    slot = Slot(0)
    assert after(5, 7777) == (None, None)
    assert [after(55, 100), after(60, 100), after(60, 200)] == [(100, 60_000), (100, 120_000), (200, 60_000)]
    assert after(600, 200) == (200, 300_000)
    sample = slot.sample(later_s=1000)
    assert (sample.disk_limit_kib, sample.disk_age_ms, sample.gpus) == (9000, 1_300_000, None)


def test_a_slots_ad_gives_its_gpus_and_disk():
    ad = classad2.ClassAd(
        '[AssignedGPUs = "GPU-a, GPU-b"; GPUsMemoryUsage = 5.0; DeviceGPUsMemoryPeakUsage = 6.0; LastUpdate = 90; '
        "DeviceGPUsAverageUsage = 0.5; MonitorSelfTime = 70; MonitorSelfAge = 60; MyCurrentTime = 95; "
        "DiskUsage = 30; Disk = 40; ScratchDirFileCount = 2]"
    )
    assert (gpus_in(ad), disk_in(ad, 8, 300)) == ((["GPU-a", "GPU-b"], 5, 6, 0.5, 10, 90, 95), (30, 40, 2, 8, 300))
    ad["AssignedGPUs"] = "MIG-a"
    del ad["ScratchDirFileCount"]
    assert (gpus_in(ad), disk_in(ad, 8, 300)) == (GpuAd(["MIG-a"]), None)


@pytest.mark.parametrize(
    "value", ['"7"', "true", "undefined", "error", "-1", 'real("NaN")', "1e300", "{1}", "1 + A", r'{"caf\351"}']
)
def test_a_figure_that_is_no_sound_number_is_unknown(value):
    ad = classad2.ClassAd(
        f'[AssignedGPUs = "GPU-a"; GPUsMemoryUsage = {value}; DiskUsage = {value}; ScratchDirFileCount = 1]'
    )
    assert (gpus_in(ad), disk_in(ad, 8, 300)) == (GpuAd(["GPU-a"]), None)


def test_any_list_of_gpus_fits_on_the_wire():
    slot = Slot()
    slot.ids = gpus_in({"AssignedGPUs": ",".join(["\x1b" + "x" * 500] * 500)}).ids
    sample = slot.after(30, 0)
    assert wire.decode_sweep(*wire.encode_sweep(Sweep([sample]))).samples == [sample] and "\x1b" not in sample.gpu_ids

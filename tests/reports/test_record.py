"""`record` on a cgroup v2 node made of files. tests/real_pool/test_record.py has real v1 cgroups."""

import json
import shutil
import sys
import time
from contextlib import closing

import pytest

from htmedic_agent import record
from htmedic_agent.record import Options, Recorder, slots_meant_by
from htmedic_agent.record_output import as_json, as_text
from htmedic_agent.slot_meter import DiskAd, GpuAd
from htmedic_protocol.errors import HtmedicError
from tests.agent.machine import Machine

JOB = "ap.example#12.0#1700000000"
BUSY = {"slot1_7@n1.example": JOB, "slot1_70@n1.example": "ap.example#12.1#1", "slot3@n1.example": "other#3.0#1"}


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.folder = machine.v2_job("slot1_7@n1.example", pids=(101, 100, 102, 103))
    machine.process(101, age_s=100, command="job.sh\0\x1b[2J")
    machine.process(100, 101, age_s=40, cpu_s=20, command="work")  # the lowest pid need not be the root
    machine.process(102, 100)
    machine.process(103, 1, command="orphan")
    machine.answer("slots", slots=[["slot1_7@n1.example", JOB, int(time.time()) - 100, None]])
    return machine


@pytest.fixture
def readings(machine):
    with closing(Recorder(lambda: False, str(machine.proc), machine.helper)) as recorder:
        yield lambda slot="1_7", **options: recorder.readings(Options(slot, **options))


@pytest.mark.parametrize(
    ("wanted", "meant"),
    [
        *(
            (name, ["slot1_7"])
            for name in ("1_7", "slot1_7", "SLOT1_7@N1", "slot1_7@n1.example", "12.0", "ap.example#12.0", JOB)
        ),
        *((name, ["slot3"]) for name in ("3", "slot3", "3.0")),
        ("12", ["slot1_7", "slot1_70"]),
        *((name, []) for name in ("", "1_7x", "1", "1_7@n", "slot1_7@n2", "other#12.0", "*")),
    ],
)
def test_a_name_means_exactly_its_slot(wanted, meant):
    assert [slot.partition("@")[0] for slot in slots_meant_by(wanted, BUSY)] == meant


def test_a_sample_has_the_whole_forest_and_the_cgroups_usage(readings):
    reading = next(readings(ps_tree=True))
    lines = as_text(reading, True).splitlines()
    assert lines[3:7] == [f"GlobalJobID {JOB}", "RootPid 101", "cgroup v2", "####"]
    column = lines[7].index("CMD")
    assert [line[column:] for line in lines[8:12]] == ["job.sh \ufffd[2J", " \\_ work", "     \\_ sleep 600", "orphan"]
    assert lines[9].split()[3] == "00:00:20"
    assert lines[12:] == ["####", "cgroup_usage=2.00 cgroup_pcpu=0.02", "####"]
    found = json.loads(as_json(reading))
    assert (found["demand_kib"], [each["pid"] for each in found["processes"] if each["orphan"]]) == (110 << 10, [103])


@pytest.mark.parametrize("how", ["the cgroup goes", "the cgroup empties", "the root exits"])
def test_it_ends_cleanly_with_the_job_even_if_samples_overrun(readings, machine, how):
    samples = readings(interval=1e-6)
    assert next(samples).time <= next(samples).time
    if how == "the cgroup goes":
        shutil.rmtree(machine.folder)
    if how == "the cgroup empties":
        (machine.folder / "cgroup.procs").write_text("")
    else:
        machine.end_process(101)
    assert list(samples) == []


@pytest.mark.parametrize("slot", ["1_8", ""])
def test_an_empty_or_mistyped_slot_gets_the_busy_ones(readings, slot):
    with pytest.raises(HtmedicError, match=f"the busy slots are slot1_7@n1.example \\({JOB}\\)"):
        next(readings(slot))


def test_without_the_startd_the_cgroup_is_still_sampled(readings, machine, capsys):
    machine.answer("slots", error="connection refused")
    assert "GlobalJobID unknown\nRootPid 101" in as_text(next(readings()), False)
    assert "connection refused" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("script", "said"), [("exit('no schedd')", "no schedd"), ("import time; time.sleep(99)", "no answer")]
)
def test_a_schedd_that_fails_or_hangs_costs_only_the_ad(readings, monkeypatch, capsys, script, said):
    monkeypatch.setattr(record, "AD_COMMAND", (sys.executable, "-c", script))
    monkeypatch.setattr(record, "_SCHEDD_WAIT_S", 0.1 if "sleep" in script else 60)
    reading = next(readings(classad=True))
    assert (reading.job, reading.ad) == (JOB, {}) and said in capsys.readouterr().err


@pytest.mark.parametrize("interval", ["0", "-1", "nan", "soon"])
def test_a_bad_interval_is_wrong_usage(htmedic, interval):
    assert "--interval" in htmedic("record", "1_7", "--interval", interval, status=2).stderr


def test_gpus_and_disk_come_from_the_startd_and_what_it_does_not_say_is_unknown(readings, machine):
    slot = "slot1_7@n1.example"
    usage = {"gpus": {slot: GpuAd(["GPU-a", "GPU-b"], 900)}, "disks": {slot: DiskAd(2048, 10240, 3, 8, 300)}}
    machine.answer("slots", slots=[[slot, JOB, int(time.time()) - 100, None]], **usage)
    reading = next(readings(gpus_and_disk=True))
    gpus, disk, _ = as_text(reading, False, True).splitlines()[7:]
    assert gpus == "gpu_ids=GPU-a,GPU-b gpus_busy=unknown gpu_peak_memory_mb=900.0 gpu_age_s=unknown"
    assert disk.startswith("disk_mb=2.0 disk_limit_mb=10.0 disk_age_s=1")
    found = json.loads(as_json(reading))
    assert (found["gpu_ids"], found["gpus_busy_milli"], found["disk_kib"]) == (["GPU-a", "GPU-b"], None, 2048)
    assert "disk" not in as_text(reading, True)

"""GPUs and scratch disk in the API, the pages, the metrics and the terminal."""

import csv

import pytest

from htmedic_protocol.metrics import Sample
from htmedic_protocol.slot_use import SlotUse
from tests.console.test_monitoring import series
from tests.support.programs import run

DISK = {"disk_kib": 300 << 10, "disk_limit_kib": 1000 << 10, "disk_age_ms": 200_000}


def use_after(now, *samples):
    """Each sample's figures, half a minute apart and up to now."""
    use = SlotUse()
    for place, figures in enumerate(samples, 1 - len(samples)):
        use = use.after(Sample(1, 0, **figures), now + 30 * place)
    return use


def gpus(busy, ids="GPU-a,GPU-b"):
    known = {"gpus_busy_milli": busy, "gpu_span_ms": 30_000, "gpu_age_ms": 0, "gpu_peak_kib": 2 << 20}
    return {"gpu_ids": ids, "gpus": 2} | ({} if busy is None else known)


@pytest.fixture
def filled(stored):
    """Job 1 is measured, 2 has no GPU monitor, 3 has ended, and 4 is on a node with an older agent."""
    measured = use_after(stored.now, gpus(2000) | DISK | {"disk_kib": 900 << 10}, gpus(1000) | DISK)
    stored.job(1, 0, "running", "n1", 100, use=measured, request_gpus=2)
    stored.job(2, 0, "running", "n1", 100, use=use_after(stored.now, gpus(None, "<b>\x1b[2J,GPU-d")), request_gpus=2)
    stored.job(3, 0, "completed", "n1", 100, use=measured, request_gpus=2)
    stored.job(4, 0, "running", "n1", 100)
    return stored


def test_the_api_has_them_for_a_job_its_attempt_and_its_row(filled):
    expected = {"gpu_ids": ["GPU-a", "GPU-b"], "gpus_busy": 1, "mean_gpus_busy": 1.5, "gpu_peak_memory_mb": 2048}
    expected |= {"disk_mb": 300, "peak_disk_mb": 900, "disk_limit_mb": 1000, "disk_time": filled.now - 200}
    job, rows = filled.get("jobs/1.0"), filled.get("jobs", sort="id")["jobs"]
    for found in (job, job["attempts"][0], rows[0]):
        assert {key: found[key] for key in expected} == expected
    assert [(row["gpus_busy"], row["mean_gpus_busy"]) for row in rows[1:]] == [(None, None), (None, 1.5), (None, None)]
    exported = csv.DictReader(filled.web.get("/api/v1/jobs.csv?sort=id").text.splitlines())
    assert [row["gpus_busy"] for row in exported] == ["1.0", "", "", ""]


def test_the_metrics_count_gpus_of_unknown_use_as_reserved_but_not_as_measured(filled):
    found = series(filled)
    names = ("gpus_reserved", "gpus_measured", "gpus_busy", "disk_reserved_bytes", "disk_used_bytes")
    assert [found[(f"htmedic_{name}",)] for name in names] == [4, 2, 1, 1000 << 20, 300 << 20]


@pytest.mark.parametrize("where", ["page", "job", "why"])
def test_they_are_told_in_words_and_a_nodes_text_stays_text(filled, where):
    def shown(cluster):
        if where == "page":
            return filled.web.get(f"/jobs/ap.example/{cluster}.0").text
        if where == "why":
            return " ".join(filled.get(f"jobs/{cluster}.0/why")["sentences"])
        return " ".join(run(where, f"{cluster}.0", env={"HTMEDIC_STATE_DIR": str(filled.state_dir)}).stdout.split())

    measured, unmonitored = shown(1), shown(2)
    assert "2 GPUs (GPU-a" in measured and "75% busy on average; peak GPU memory at least 2048 MB" in measured
    assert "50% busy" in measured and "disk: 300 MB of the slot" in measured and "measured up to " in measured
    assert "use unknown" in unmonitored and "% busy" not in unmonitored and "\x1b[2J" not in unmonitored
    assert ("&lt;b&gt;" if where == "page" else "<b>") in unmonitored

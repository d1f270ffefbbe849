"""Which samples are sent, under which labels, and in which order."""

import sqlite3
from contextlib import closing

import pytest

from htmedic.export.jobs import job_labels
from htmedic.export.outbox import OUTBOX_FILE
from htmedic.export.series import SAMPLES_A_REQUEST
from htmedic.store.history import RAW, remove_segment, segment_path
from htmedic.store.rollup import roll_up
from tests.export.state_folder import SCHEDD, START
from tests.export.stores import STALE, decoded


def memory(store, run=1):
    """Seconds after the start, and KiB."""
    points = store.series("htmedic_job_memory_bytes").get(f"{run:x}", [])
    return [(round(time - START, 3), value if value == STALE else value / 1024) for time, value in points]


def labels_of(store, metric="htmedic_job_processes"):
    return [labels for request in store.requests for labels, *_ in decoded(request[2]) if labels["__name__"] == metric]


def test_a_run_gives_its_first_sample_one_each_interval_its_last_and_a_stale_marker(state, store):
    state.begin(1)
    for at in range(10, 140, 10):
        state.sweep(at, [1])
    state.sweep(145, [1], ends=True)
    state.export()
    assert memory(store) == [(10, 10), (60, 60), (120, 120), (145, 145), (145.001, STALE)]
    assert store.series("htmedic_node_load1") == {"n1": [(START + at, 1.5) for at in (10, 60, 120)]}
    assert store.series("htmedic_job_swap_bytes") == {}, "what was not measured is absent, not zero"


def test_a_kill_is_sent_at_once_and_a_figure_that_goes_missing_is_marked_stale(state, store):
    state.begin(1)
    state.sweep(10, [1])
    state.sweep(20, [1], oom_kills=1, demand_kib=None)
    state.export()
    assert store.series("htmedic_job_oom_kills_total") == {"1": [(START + 10, 0), (START + 20, 1)]}
    assert memory(store) == [(10, 10), (20, STALE)]


def test_labels_name_each_attempt_and_keep_an_owners_text_as_text(state, store):
    state.restart(labels={"pool": "east", "a": "first"})
    state.begin(1, batch='"}\n\x1b é' + "x" * 5000)
    state.sweep(10, [1], ends=True)
    state.begin(255, at=20, node="n2", cluster=1, batch="")
    state.sweep(30, [255], node="n2")
    state.pool.queues[SCHEDD].jobs[1, 0].batch = None
    state.begin(3, at=40, batch='"}\n\x1b é' + "x" * 5000)
    state.sweep(50, [3])
    state.export()
    first, _stale, second, other = labels_of(store)
    common = {"__name__": "htmedic_job_processes", "a": "first", "pool": "east", "schedd": SCHEDD, "owner": "alice"}
    assert first == common | {"job_id": "1.0", "attempt": "1", "node": "n1", "run": "1"}
    assert second == common | {"job_id": "1.0", "attempt": "2", "node": "n2", "run": "ff"}
    assert other["batch"] == '"} \ufffd é' + "x" * 193 + "…"


def test_samples_wait_a_moment_for_the_schedds_word(state, store):
    state.claim(1)
    state.sweep(1, [1])
    state.export()
    assert memory(store) == []
    state.place(1)
    state.export()
    assert memory(store) == [(1, 1)]


def test_a_node_cannot_write_series_of_anothers_job_nor_hold_up_the_rest(state, store):
    state.begin(1)
    state.claim(2, node="liar", cluster=1)
    state.sweep(1, [2], node="liar")
    state.sweep(2, [1])
    state.export(at=40)
    assert [labels["node"] for labels in labels_of(store)] == ["n1"]
    assert state.status["unplaced"] == 1


def test_repeats_a_clock_that_steps_back_and_times_from_the_future_are_left_out(state, store):
    state.begin(1)
    state.sweep(60, [1])
    state.sweep(60, [1], arrives=61)
    state.sweep(120, [1], offset_s=-70, arrives=62)
    state.sweep(10**9, [1], arrives=63)
    for _ in range(2):
        state.sweep(130, [1], ends=True)
        state.export()
        state.restart()
    assert memory(store) == [(60, 60), (130, 130), (130.001, STALE)]
    state.export()
    assert state.status["mistimed"] == 4


def test_a_silent_node_goes_stale_and_its_backlog_still_fits_in_requests_of_its_own(state, store):
    state.begin(1)
    state.begin(2, node="n2")
    state.sweep(10, [1])
    state.export(at=300)
    assert memory(store) == [(10, 10)]
    state.restart()
    state.export(at=320)
    assert memory(store) == [(10, 10), (10.001, STALE)]
    assert store.series("htmedic_node_cpus")["n1"][-1] == (START + 10.001, STALE)
    state.sweep(9000, [2], node="n2")
    state.sweep(70, [1], arrives=9000)
    state.export()
    assert memory(store)[2:] == [(70, 70)]
    assert [{labels["node"] for labels, *_ in decoded(each[2])} for each in store.requests[-2:]] == [{"n1"}, {"n2"}]


def test_a_run_whose_end_was_never_told_goes_stale(state, store):
    state.begin(1)
    state.sweep(10, [1])
    for at in range(60, 480, 60):
        state.sweep(at, [])
    state.export()
    assert memory(store) == [(10, 10), (10.001, STALE)]


def test_an_outage_longer_than_raw_samples_are_kept_is_made_up_from_the_roll_up(state, store):
    state.begin(1)
    times = range(60, 9000, 60)
    for at in times:
        state.sweep(at, [1])
        if at == 600:
            state.export()
    for hour in (0, 1):
        roll_up(state.folder / "history", START + 3600 * hour)
    state.export()
    assert memory(store) == [(at, at) for at in times]


@pytest.mark.parametrize("damage", ["ruined", "replaced"])
def test_a_damaged_history_file_stops_nothing(state, store, damage):
    state.begin(1)
    for at in (60, 70, 80):
        state.sweep(at, [1])
    state.export()
    state.history.close()
    path = segment_path(state.folder / "history", RAW, START)
    remove_segment(path)
    if damage == "ruined":
        path.write_bytes(b"ruined" * 1000)
    state.sweep(at := 3660 if damage == "ruined" else 120, [1])
    state.export()
    assert memory(store) == [(60, 60), (at, at)]


def test_a_damaged_outbox_is_replaced_and_a_newer_one_is_left_alone(state, store):
    state.begin(1)
    state.restart()
    (path := state.folder / OUTBOX_FILE).write_bytes(b"ruined" * 1000)
    state.export()
    state.export()
    state.sweep(60, [1])
    state.export()
    assert (memory(store), state.status["problem"]) == ([(60, 60)], None)
    state.restart()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    state.export()
    assert "written by a newer htmedic" in state.status["problem"] and path.read_bytes() == before


def test_a_large_sweep_is_split(state, store, monkeypatch):
    monkeypatch.setattr("htmedic.export.exporter.job_labels", lambda _db, _node, run: {"job_id": f"{run}.0"})
    state.sweep(10, range(2000))
    state.export()
    assert [len(list(decoded(each[2]))) for each in store.requests] == [0, SAMPLES_A_REQUEST, 3005]


def test_gpus_and_disk_are_sent_and_unknown_use_is_stale_and_not_zero(state, store):
    figures = {"gpu_ids": "GPU-a,GPU-b", "gpus": 2, "gpu_peak_kib": 3, "disk_kib": 4, "disk_limit_kib": 5}
    state.begin(1)
    state.sweep(10, [1], gpus_busy_milli=1500, disk_age_ms=6000, **figures)
    state.sweep(70, [1], **figures)
    state.export()
    assert store.series("htmedic_job_gpus_busy") == {"1": [(START + 10, 1.5), (START + 70, STALE)]}
    names = ("gpus", "gpu_memory_peak_bytes", "disk_bytes", "disk_limit_bytes", "disk_age_seconds")
    assert [store.series(f"htmedic_job_{name}")["1"][0][1] for name in names] == [2, 3072, 4096, 5120, 6]


def test_no_snapshot_of_the_state_outlasts_one_look_up(state, monkeypatch):
    """One that did would make the controller's write-ahead log grow."""
    blocked = []

    def look_up(db, node, run):
        found = job_labels(db, node, run)
        state.place(10 + run)
        blocked.append(state.store.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
        return found

    monkeypatch.setattr("htmedic.export.exporter.job_labels", look_up)
    state.begin(1)
    state.begin(2)
    state.sweep(10, [1, 2])
    state.export()
    assert blocked == [0, 0]

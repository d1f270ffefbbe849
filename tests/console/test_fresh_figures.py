"""A running job's own page goes by its last sample, which can be minutes ahead of its summary."""

from contextlib import closing

import pytest

from htmedic.store.history import HistoryWriter
from htmedic_protocol.messages import Sweep
from htmedic_protocol.metrics import Sample
from htmedic_protocol.wire import encode_sweep


@pytest.mark.parametrize(("ahead_s", "memory_mb", "cpu_s"), [(200, 108, 400), (-10, 100, 300)])
def test_the_later_of_the_sample_and_the_summary_is_shown(stored, ahead_s, memory_mb, cpu_s):
    run = stored.job(1, 0, "running", "n1", 100).attempts[0].run
    time_s = int(stored.now)
    stored.db.execute("UPDATE runs SET sampled = ?", (time_s - ahead_s,))
    sample = Sample(run, time_s * 1000, cpu_user_ms=400_000, demand_kib=108 << 10, known_kib=900 << 10)
    with closing(HistoryWriter(stored.state_dir / "history")) as history:
        history.add("n1", next(encode_sweep(Sweep([sample]))), 0, time_s)
        history.commit()
    job = stored.get("jobs/1.0")
    assert (job["memory_mb"], job["attempts"][0]["cpu_s"]) == (memory_mb, cpu_s)
    for shown in (job, job["attempts"][0]):
        assert (shown["peak_memory_mb"] == 900) is (ahead_s > 0)
        assert shown["peak_bound_mb"] is None or shown["peak_bound_mb"] >= shown["peak_memory_mb"]
    assert job["sampled"] == max(time_s, time_s - ahead_s)

import gzip
import os
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htmedic import HtmedicError, JobTracker
from htmedic_protocol.eventlog.events import Code
from tests.eventlog.writing import global_header, histories, written
from tests.reports.story import OVER_MEMORY, Story


@pytest.fixture
def log(tmp_path):
    return Story(tmp_path / "events")


def states(records):
    return {name: record.state for name, record in records.items()}


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def test_a_job_has_its_usage_over_all_attempts(log):
    report = JobTracker(log.of_every_kind().path).read()
    assert report.jobs["7.0"] == ("7.0", None, "completed", 0, *[None] * 4, 110, 12, 40, 2, ("a.example", "b.example"))
    assert report.jobs["7.2"][2:8] == ("held", None, None, 34, 0, OVER_MEMORY)
    assert list(report.counts()) == ["held", "failed", "idle", "running", "completed", "removed"]
    assert (report.events, report.done()) == (18, False)


def test_what_the_log_does_not_tell_is_absent_and_not_zero(log):
    jobs = (
        JobTracker(log.submit(0).remove(0).exit(1, cpu_s=9).exit(1, cpu_s=9).add(Code.FILE_TRANSFER, 2).path)
        .read()
        .jobs
    )
    assert jobs["7.0"][8:] == (None, None, None, 0, ())
    assert (jobs["7.1"].state, jobs["7.1"].cpu_s, jobs["7.1"].wall_s) == ("completed", 9, None)
    assert jobs["7.2"].state == "unknown"


def test_a_hold_with_no_reason_takes_the_error_before_it(log):
    log.submit().add(Code.SHADOW_EXCEPTION, reason="404 from the cache").hold(0, 0, "Reason unspecified")
    assert JobTracker(log.path).read().jobs["7.0"].hold_reason == "404 from the cache"


def test_components_are_unmaterialized_until_submitted_and_errored_if_they_fail(log):
    tracker = JobTracker(log.path, components=3)
    assert tracker.read().counts() == {"unmaterialized": 3}
    log.run(0, notes=0).run(1, 3, notes=1).run("8.0", notes="DAG Node: A")
    report = tracker.read()
    assert states(report.components) == {0: "completed", 1: "errored", 2: "unmaterialized"}
    assert ([each.job for each in report.records()], report.done()) == (["7.0", "7.1", None, "8.0"], False)
    log.run(2, notes=2)
    assert (tracker.read().done(), tracker.read().errors) == (True, ())


def test_a_gap_between_components_is_shown_and_not_waited_for(log):
    report = JobTracker(log.run(0, notes=1).run(1, notes=3).path).read()
    assert (states(report.components), report.done()) == ({1: "completed", 2: "unmaterialized", 3: "completed"}, True)
    assert list(JobTracker(log.run(2, notes=20240601).path).read().components) == [1, 3, 20240601]


def test_a_cluster_that_is_still_materializing_is_not_done(log):
    tracker = JobTracker(log.cluster(Code.CLUSTER_SUBMIT, "Cluster submitted").run().path)
    assert not tracker.read().done()
    log.cluster(Code.CLUSTER_REMOVE, "Cluster removed")
    assert tracker.read().done()


def test_a_rerun_replaces_its_component_and_the_old_jobs_late_events_change_nothing(log):
    log.submit(0, notes=0).start(0).hold(0).submit("9.0", notes=0).start("9.0").remove(0)
    assert JobTracker(log.path).read().components[0][:8] == ("9.0", 0, "running", *[None] * 5)


def test_the_check_is_asked_once_about_each_run_that_exits_with_0(log):
    asked = []

    def check(record):
        asked.append(record.job)
        return {"7.0": True, "7.1": False, "9.0": True}[record.job]

    tracker = JobTracker(log.run(0, notes=0).run(1, notes=1).run(2, notes=2).run(3, 1, notes=3).path, check=check)
    report = tracker.read()
    assert states(report.components) == {0: "completed", 1: "errored", 2: "errored", 3: "errored"}
    assert report.warnings == ("component 2 is errored: KeyError: '7.2'",)
    log.run("9.0", notes=1)
    assert (tracker.read().components[1].state, asked) == ("completed", ["7.0", "7.1", "7.2", "9.0"])


def test_half_an_event_is_left_for_later(log):
    tracker, whole = JobTracker(log.path), log.run().path.read_bytes()
    log.path.write_bytes(whole[:-30])
    before = tracker.read()
    assert "left for later" in before.warnings[0]
    log.append(whole[-30:])
    after = tracker.read()
    assert (states(before.jobs), states(after.jobs), after.warnings) == ({"7.0": "running"}, {"7.0": "completed"}, ())


def test_threads_that_read_while_the_log_grows_lose_and_double_nothing(log, tmp_path):
    tracker = JobTracker(log.submit(0).path, checkpoint=tmp_path / "saved")

    def follow():
        while (report := tracker.read()).events < 601:
            assert sum(job.attempts for job in report.jobs.values()) == report.events // 3
            tracker.save()
        return report.counts()

    with ThreadPoolExecutor(4) as threads:
        readers = [threads.submit(follow) for _ in range(4)]
        for proc in range(1, 201):
            log.run(proc)
    assert [reader.result() for reader in readers] == [{"idle": 1, "completed": 200}] * 4


@pytest.mark.parametrize("shorter", ["a: read first", "z: read last"])
def test_a_job_in_two_logs_is_one_job(log, tmp_path, shorter):
    log.submit()
    for _ in range(12):
        log.start().add(Code.EVICTED, cpu_s=1)
    (tmp_path / shorter).write_bytes(log.path.read_bytes())
    log.start().exit(cpu_s=1)
    assert JobTracker(tmp_path).read().jobs == JobTracker(log.path).read().jobs
    assert JobTracker(tmp_path).read().jobs["7.0"][9:12] == (13, 130, 13)


def test_an_id_that_is_used_again_is_warned_about(log):
    report = JobTracker(log.run(0, 3, notes=0).submit(0, notes=1).path).read()
    assert (states(report.components), report.jobs["7.0"].attempts) == ({1: "idle"}, 0)
    assert "submitted more than once" in report.warnings[0]


def test_a_log_that_is_replaced_is_read_afresh(log):
    tracker = JobTracker(log.run(0).run(1).path)
    tracker.read()
    log.path.write_bytes(b"")
    log.submit(5)
    report = tracker.read()
    assert states(report.jobs) == {"7.5": "idle"} and "truncated or replaced" in report.warnings[0]


@pytest.mark.parametrize("resumed", [False, True])
def test_a_schedds_log_is_one_log_across_rotation(log, tmp_path, resumed):
    def tracker():
        return JobTracker(tmp_path, checkpoint=tmp_path / "saved")

    log.append(global_header(1)).submit()
    first = tracker()
    first.read()
    first.save()
    log.start().path.rename(tmp_path / "events.old")
    log.append(global_header(2)).exit()
    for report in ((tracker() if resumed else first).read(), JobTracker(tmp_path / "events*").read()):
        assert (report.events, report.jobs["7.0"].wall_s, report.warnings) == (5, 10, ())


def test_rotated_files_that_were_copied_in_any_order_are_all_read(log, tmp_path):
    for sequence, name in enumerate(("events.2", "events.1", "events"), 1):
        path = Story(tmp_path / name).append(global_header(sequence)).run(sequence).path
        os.utime(path, (log.time - sequence, log.time - sequence))
    report = JobTracker(tmp_path).read()
    assert (report.counts(), report.warnings) == ({"completed": 3}, ())


@given(histories(max_size=30), st.integers(1, 7))
def test_resuming_from_checkpoints_gives_the_result_of_one_read(tmp_path_factory, events, step):
    folder = tmp_path_factory.mktemp("resumed")
    log = Story(folder / "events")
    for start in range(0, len(events), step):
        log.append(b"".join(map(written, events[start : start + step])))
        tracker = JobTracker(log.path, checkpoint=folder / "saved")
        report = tracker.read()
        tracker.save()
    assert report == JobTracker(log.path).read()


def test_an_appended_event_costs_only_its_bytes_also_in_a_new_tracker(log, tmp_path):
    log.submit().start()
    update = Story(tmp_path / "one", time=log.time).add(Code.IMAGE_SIZE, usage_mb=5).path.read_bytes()
    first = JobTracker(log.append(update * 20_000).path, checkpoint=tmp_path / "saved")
    first.read()
    first.save()
    log.exit()
    for tracker in (first, JobTracker(log.path, checkpoint=tmp_path / "saved")):
        before = bytes_read()
        assert tracker.read().jobs["7.0"].state == "completed"
        assert bytes_read() - before < 32_000 < log.path.stat().st_size / 50


def test_memory_does_not_grow_with_a_jobs_attempts(tmp_path):
    kept = []
    for attempts in (100, 1000):
        log = Story(tmp_path / str(attempts))
        for _ in range(attempts):
            log.start().hold().add(Code.RELEASED)
        tracemalloc.start()
        tracker = JobTracker(log.path)
        assert tracker.read().jobs["7.0"].attempts == attempts
        kept.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert kept[1] < kept[0] + 20_000


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:40] + b"xyz" + data[43:],
        lambda data: b"\x80\x04pickle",
    ],
    ids=["empty", "cut", "flipped", "foreign"],
)
def test_a_damaged_checkpoint_is_rebuilt(log, tmp_path, damage):
    saved = tmp_path / "saved"
    tracker = JobTracker(log.of_every_kind().path, checkpoint=saved)
    right = tracker.read()
    tracker.save()
    saved.write_bytes(damage(saved.read_bytes()))
    tracker = JobTracker(log.path, checkpoint=saved)
    assert tracker.read().jobs == right.jobs and "is damaged" in tracker.read().warnings[0]
    tracker.save()
    assert JobTracker(log.path, checkpoint=saved).read() == right


def test_a_checkpoint_of_other_logs_is_not_believed(log, tmp_path):
    tracker = JobTracker(log.run().path, checkpoint=tmp_path / "saved")
    tracker.read()
    tracker.save()
    report = JobTracker(Story(tmp_path / "other").submit(4).path, checkpoint=tmp_path / "saved").read()
    assert list(report.jobs) == ["7.4"] and "not among these" in report.warnings[0]


def test_naming_the_wrong_file_as_the_checkpoint_loses_nothing(log, tmp_path):
    (tmp_path / "old.gz").write_bytes(gzip.compress(log.run().path.read_bytes()))
    for path in (log.path, tmp_path / "old.gz"):
        with pytest.raises(HtmedicError, match="is an event log"):
            JobTracker(log.path, checkpoint=path)
    (tmp_path / "notes").write_text("precious")
    tracker = JobTracker(log.path, checkpoint=tmp_path / "notes")
    assert "notes.damaged" in tracker.read().warnings[0]
    tracker.save()
    assert (tmp_path / "notes.damaged").read_text() == "precious"


def test_an_interrupted_read_is_neither_saved_nor_built_on(log, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    tracker = JobTracker(log.of_every_kind().path, checkpoint=tmp_path / "saved")
    with pytest.raises(KeyboardInterrupt):
        tracker.read(interrupt)
    tracker.save()
    assert not (tmp_path / "saved").exists()
    assert tracker.read() == JobTracker(log.path).read()

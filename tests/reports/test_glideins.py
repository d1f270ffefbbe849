import os
import time

import pytest

from htmedic import GlideinLogs, read_pilot_output
from htmedic_protocol.eventlog.events import Code
from tests.eventlog.writing import START
from tests.reports.story import Story

DAY_S = 86400


def stats(prefix, jobs, secs, good_secs):
    return (
        f"{prefix}Total jobs {jobs} utilization {secs}\n"
        f"{prefix}Total goodZ jobs {jobs - 1}  (50%) utilization {good_secs} (75%)\n"
        f"{prefix}Total badSignal jobs 1  (50%) utilization {secs - good_secs} (25%)\n"
    )


def pilot_output(slots, code=0):
    blocks = "".join(f"=== Stats of {name} ===\n{text}=== End Stats of {name} ===\n" for name, text in slots.items())
    return (
        "=== Last script starting Tue Nov 14 22:13:20 UTC 2023 (1700000000) after validating for 40 ===\n"
        "=== Condor starting Tue Nov 14 22:13:20 UTC 2023 (1700000000) ===\n"
        f"=== Condor ended Tue Nov 14 22:29:10 UTC 2023 (1700000950) after 950 ===\n{blocks}"
        "Total number of activations/claims: 8\n"
        f"=== Glidein ending Tue Nov 14 22:29:20 UTC 2023 (1700000960) with code {code} after 1000 ===\n"
    )


CURRENT = pilot_output({"main": "(Real) Total jobs 8 utilization 3200\n" + stats("(Normalized) ", 2, 800, 600)})
FAILED = "validation failed\n=== Glidein ending Tue Nov 14 22:29:20 UTC 2023 (1700000960) with code 1 after 600 ===\n"


@pytest.fixture
def log(tmp_path):
    return Story(tmp_path / "condor_activity_20231114_fe.main.log")


def put(path, text, modified):
    path.write_text(text)
    os.utime(path, (modified, modified))


def jobs(lists):
    return {category: [each.job for each in found] for category, found in lists.items() if found}


@pytest.mark.parametrize(
    ("codes", "category"),
    [
        ([], "Wait"),
        *(([27, 1, code], "Wait") for code in (4, 7, 24)),
        *(([code], "Idle") for code in (17, 27, 77)),
        ([12, 13], "Idle"),
        ([27, 1, 3, 6, 8, 28, 40, 10, 11, 19, 20, 22, 23, 25, 26, 29, 30], "Running"),
        ([27, 25], "Idle"),
        ([1, 12, 4], "Held"),
        ([1, 5, 28, 16], "Completed"),
        ([12, 9], "Removed"),
    ],
)
def test_the_last_significant_event_gives_the_category(log, tmp_path, codes, category):
    log.submit()
    for code in codes:
        log.add(code, reason="so far... so good" if code == Code.HELD else None)
    assert jobs(GlideinLogs(tmp_path).read().categories) == {category: ["7.0"]}


def test_a_record_has_its_times_and_its_path(log, tmp_path):
    log.submit().start().add(Code.EVICTED).start().add(Code.IMAGE_SIZE, usage_mb=1)
    (pilot,) = GlideinLogs(tmp_path).read().categories["Running"]
    assert pilot == ("7.0", "Running", START + 10, START + 40, START + 50, str(tmp_path / "job.7.0"), None)


@pytest.mark.parametrize(
    ("text", "written_s", "now_s", "category"),
    [
        (None, 0, 3599, "CompletedNoOut"),
        (None, 0, 3600, "Completed"),
        ("", 0, 60, "CompletedNoOut"),
        (CURRENT, -301, 60, "CompletedNoOut"),
        (CURRENT, -299, 60, "Completed"),
        (CURRENT, 56, 60, "CompletedNoOut"),
        (CURRENT, 54, 60, "Completed"),
    ],
    ids=lambda value: "output" if value == CURRENT else None,
)
def test_a_pilot_is_completed_once_its_output_has_settled_or_is_given_up(
    log, tmp_path, text, written_s, now_s, category
):
    log.run()
    if text is not None:
        put(tmp_path / "job.7.0.out", text, log.time + written_s)
    assert jobs(GlideinLogs(tmp_path).read(now=log.time + now_s).categories) == {category: ["7.0"]}


def test_output_that_arrives_with_no_event_is_noticed_and_outlives_its_file(log, tmp_path):
    logs = GlideinLogs(log.run().path.parent)
    assert jobs(logs.read(now=log.time + 10).entered) == {"CompletedNoOut": ["7.0"]}
    put(tmp_path / "job.7.0.out", CURRENT, log.time + 20)
    report = logs.read(now=log.time + 30)
    assert (jobs(report.entered), jobs(report.exited)) == ({"Completed": ["7.0"]}, {"CompletedNoOut": ["7.0"]})
    (tmp_path / "job.7.0.out").unlink()
    assert logs.read(now=log.time + 40).categories["Completed"][0].output["glidein_duration"] == 1000


def test_changes_are_since_the_last_run_of_the_command(htmedic, log):
    def changes(*words):
        found = htmedic("glideins", ".", "--json", *words).json["categories"]
        return {
            name: (each["entered"], each["exited"]) for name, each in found.items() if each["entered"] or each["exited"]
        }

    log.submit(0).submit(1)
    assert (changes(), changes()) == ({"Wait": (["7.0", "7.1"], [])}, {})
    log.start(1)
    assert changes("--no-cache") == {"Wait": (["7.0"], []), "Running": (["7.1"], [])}
    assert changes() == {"Wait": ([], ["7.1"]), "Running": (["7.1"], [])}
    log.path.unlink()
    assert changes() == {"Wait": ([], ["7.0"]), "Running": ([], ["7.1"])}


def test_logs_are_chosen_by_client_and_reports_merge(log, tmp_path):
    log.submit(0)
    Story(tmp_path / "condor_activity_20231114_other.log").submit(1)
    (tmp_path / "condor_activity_20231115_other.log").touch()
    Story(tmp_path / "submit_20231114_other.log").submit(2)
    mine, theirs, everyone = (GlideinLogs(tmp_path, client).read() for client in ("fe.main", "other", None))
    assert (mine.merge(theirs), jobs(everyone.categories), everyone.warnings) == (
        everyone,
        {"Wait": ["7.0", "7.1"]},
        [],
    )
    assert (jobs(mine.categories), jobs(theirs.categories)) == ({"Wait": ["7.0"]}, {"Wait": ["7.1"]})
    assert "no file named condor_activity_*_nobody.log" in GlideinLogs(tmp_path, "nobody").read().warnings[0]


def test_an_inactive_log_is_skipped_until_it_changes(log, tmp_path):
    def read(everything=False):
        logs = GlideinLogs(tmp_path, cache=tmp_path / "cache")
        report = logs.read(everything, now=time.time() + DAY_S + 60)
        logs.save()
        return report

    log.run(0)
    Story(tmp_path / "condor_activity_20231113_fe.main.log").submit(1)
    assert jobs(read().categories) == jobs(read(everything=True).categories) == {"Wait": ["7.1"], "Completed": ["7.0"]}
    report = read()
    assert (jobs(report.categories), jobs(report.exited), report.inactive) == ({"Wait": ["7.1"]}, {}, [log.path.name])
    log.submit(2)
    report = read()
    assert (jobs(report.entered), jobs(report.categories)["Completed"], report.inactive) == (
        {"Wait": ["7.2"]},
        ["7.0"],
        [],
    )


def test_only_new_bytes_are_read_and_a_damaged_cache_is_rebuilt(log, tmp_path):
    def read():
        logs, sizes = GlideinLogs(tmp_path, cache=tmp_path / "cache"), [0]
        report = logs.read(progress=lambda done, _: sizes.append(done))
        logs.save()
        return sizes[-1], report

    size = log.run(0).path.stat().st_size
    assert (read()[0], read()[0]) == (size, 0)
    whole = log.submit(1).path.stat().st_size
    assert read()[0] == whole - size
    (tmp_path / "cache").write_bytes((tmp_path / "cache").read_bytes()[:-5])
    count, report = read()
    assert (count, report.entered) == (whole, report.categories) and "is damaged" in report.warnings[0]


def test_a_replaced_log_and_a_file_that_is_no_log_are_warned_about(log, tmp_path):
    logs = GlideinLogs(log.run(0).path.parent)
    logs.read()
    log.path.write_bytes(b"")
    log.submit(1)
    (tmp_path / "condor_activity_1_x.log").write_text("hello\n")
    report = logs.read()
    assert (jobs(report.entered), jobs(report.exited)) == ({"Wait": ["7.1"]}, {"Completed": ["7.0"]})
    assert "not an HTCondor event log" in report.warnings[0] and "truncated or replaced" in report.warnings[1]


@pytest.mark.parametrize(
    "change", [bytes, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n\xff\r\n")[:-7]]
)
def test_a_current_pilots_real_and_normalized_figures_are_kept_apart(tmp_path, change):
    (tmp_path / "out").write_bytes(change(CURRENT.encode()))
    normalized = {
        "Total": {"jobsnr": 2, "secs": 800},
        "goodZ": {"jobsnr": 1, "secs": 600},
        "badSignal": {"jobsnr": 1, "secs": 200},
    }
    assert read_pilot_output(tmp_path / "out") == {
        "validation_duration": 40,
        "condor_started": 1,
        "condor_duration": 950,
        "activations_claims": 8,
        "exit_code": 0,
        "glidein_duration": 1000,
        "stats": normalized,
        "slots": {"main": normalized},
        "real_stats": {"Total": {"jobsnr": 8, "secs": 3200}},
    }


def test_every_slot_but_the_monitoring_one_is_added_up(tmp_path):
    slots = {"slot1": stats("", 9, 9, 9), "slot2": stats("", 2, 100, 50), "slot11": stats("", 3, 200, 50)}
    (tmp_path / "out").write_text(pilot_output(slots, code=17))
    found = read_pilot_output(tmp_path / "out")
    assert (found["stats"]["Total"], [*found["slots"]], found["exit_code"]) == (
        {"jobsnr": 5, "secs": 300},
        [*slots],
        17,
    )


def test_a_pilot_that_never_started_has_only_what_it_printed(tmp_path):
    (tmp_path / "short").write_text("oops\n")
    (tmp_path / "failed").write_text(FAILED)
    for name in ("short", "absent", "."):
        assert read_pilot_output(tmp_path / name) == {"condor_started": 0, "glidein_duration": 0}
    assert read_pilot_output(tmp_path / "failed") == {"condor_started": 0, "exit_code": 1, "glidein_duration": 600}


def test_a_real_pilots_output(samples):
    found = read_pilot_output(samples / "public" / "glidein-out" / "job.1.0.out")
    names = "validation_duration condor_duration glidein_duration activations_claims exit_code stats".split()
    assert [found[name] for name in names] == [63, 8307, 8376, 34, 0, {}]


def test_efficiency_counts_failed_pilots_and_leaves_out_those_with_no_figures(htmedic, log, tmp_path):
    for proc, text in enumerate((CURRENT, FAILED, pilot_output({"main": ""}))):
        put(tmp_path / f"job.7.{proc}.out", text, log.run(proc).time)
    lines = htmedic("glideins", tmp_path, "--pilots").stdout.splitlines()
    assert lines[1].split()[4:] == "16m 40s 40s 13m 20s 2 0".split() and "Completed 3 3 0".split() in map(
        str.split, lines
    )
    assert lines[-3:] == [
        "3 completed pilots: 2 started HTCondor, 1 exited with an error",
        "They lived 43m 20s, validated for 1m 20s and ran 2 jobs for 13m 20s",
        "Efficiency 50.0%, goodput 37.5%, over 2 pilots",
    ]


def test_a_missing_folder_is_named(htmedic):
    assert "absent: No such file or directory" in htmedic("glideins", "absent", status=1).stderr

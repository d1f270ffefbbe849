"""`htmedic logs`, and files as people have them."""

import codecs
import csv
import gzip
import io
import os
import sys
from datetime import UTC, datetime

import pytest

from htmedic import JobTracker
from htmedic.cli import output
from htmedic.reports.tracking import Stop
from tests.eventlog.writing import FORMS
from tests.reports.story import Story
from tests.support.programs import run

FILES = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "blank lines": lambda data: b"\n\n" + data.replace(b"...\n", b"...\n\n") + b"\n",
    "no final newline": bytes.rstrip,
    "crlf and no final newline": lambda data: data.replace(b"\n", b"\r\n").rstrip(),
    "trailing spaces": lambda data: data.replace(b"\n", b" \n"),
    "not utf-8": lambda data: data.replace(b"alice", b"al\xefce"),
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "gzip": gzip.compress,
    "gzip with no final newline": lambda data: gzip.compress(data.rstrip()),
    "gzips joined": lambda data: gzip.compress(data[:500]) + gzip.compress(data[500:]),
}


@pytest.fixture
def log(tmp_path):
    return Story(tmp_path / "jobs.log")


def test_the_table_has_a_row_for_each_job_and_the_totals(htmedic, log):
    assert htmedic("logs", "summary", log.of_every_kind().path).stdout.splitlines() == [
        "JOB  STATE      MEMORY  CPU  WALL  ATTEMPTS  HOST          DETAIL",
        "7.0  completed  110 MB  12s   40s         2  b.example +1",
        "7.1  failed          -   4s   10s         1  a.example     exit 3",
        "7.2  held            -    -   10s         1  a.example     [34] Error from slot1_1@a.example: Job has gone over "
        "cgroup memory limit of 128 megabytes.",
        "7.3  removed         -    -     -         0  -",
        "7.4  running         -    -     -         1  a.example",
        "7.5  idle            -    -     -         0  -",
        "",
        "6 jobs: 1 held, 1 failed, 1 idle, 1 running, 1 completed, 1 removed; from 18 events",
        "Most memory 110 MB; CPU 16s in all, 12s at most; wall 1m in all, 40s at most",
    ]


def test_json_has_every_field_of_every_record(htmedic, log):
    log.of_every_kind().submit(6, notes=1).hold(6, 3, 'a "quoted" \\ größe', 42).add(5, 7, normal=False, signal=9)
    for proc in range(8, 600):
        log.submit(proc)
    found, report = (
        htmedic("logs", "summary", log.path, "--components", 2, "--json").json,
        JobTracker(log.path, components=2).read(),
    )

    def shown(record):
        return record._asdict() | {"hosts": [*record.hosts]} | report.stops.get(record.job, Stop(None))._asdict()

    for name, records in (("jobs", report.jobs), ("components", report.components)):
        assert found[name] == {str(key): shown(each) for key, each in records.items()}
    assert (found["events"], found["counts"], found["totals"]["cpu_s"]) == (report.events, report.counts(), 16)


def test_states_are_chosen_in_any_case(htmedic, log):
    assert [*htmedic("logs", "summary", log.of_every_kind().path, "--state", "HELD, Idle", "--json").json["jobs"]] == [
        "7.2",
        "7.5",
    ]
    assert '"hold" is not a state' in htmedic("logs", "summary", log.path, "--state", "hold", status=2).stderr


@pytest.mark.parametrize("command", ["summary", "holds"])
def test_a_reason_stays_text_in_a_spreadsheet_and_on_a_terminal(htmedic, log, command):
    reasons = ["=1+1", "+1", "-1", "@SUM(A1)", 'a, "b"', "\x1b[2Jgone"]
    for proc, reason in enumerate(reasons):
        log.hold(proc, 1, reason)
    rows = csv.DictReader(io.StringIO(htmedic("logs", command, log.path, "--csv").stdout))
    assert [row["hold_reason"] for row in rows] == ["'=1+1", "'+1", "'-1", "'@SUM(A1)", 'a, "b"', "\ufffd[2Jgone"]
    assert "\ufffd[2Jgone" in htmedic("logs", command, log.path).stdout


def test_holds_lists_only_what_is_held_now(htmedic, log):
    assert htmedic("logs", "holds", log.submit(0, notes=0).hold(0).remove(0).path)[:2] == (b"", "No job is held.\n")
    log.submit(1, notes=1).hold(1, 1, "via condor_hold")
    assert htmedic("logs", "holds", log.path).stdout.split()[6:] == "1 7.1 1 0 user via condor_hold".split()


def test_a_component_without_its_output_is_errored(htmedic, log, tmp_path):
    log.run(0, notes=0).run(1, notes=1).run(2, notes=2)
    (tmp_path / "0.out").write_text("result")
    (tmp_path / "1.out").touch()
    done = htmedic("logs", "summary", log.path, "--expect-output", "{}.out", "--json")
    assert [each["state"] for each in done.json["components"].values()] == ["completed", "errored", "errored"]
    assert "2.out" in done.stderr


def test_folders_and_globs_find_each_log_once_and_name_what_they_pass_over(htmedic, tmp_path):
    (tmp_path / "runs" / "deeper").mkdir(parents=True)
    Story(tmp_path / "runs" / "a[1].log").run(0)
    (tmp_path / "runs" / "deeper" / "b.gz").write_bytes(gzip.compress(Story(tmp_path / "b").run(1).path.read_bytes()))
    (tmp_path / "runs" / "job.out").write_text("hello\n")
    for paths in (["runs"], ["runs/**/*"], ["runs/a[1].log", "runs", "runs/*"]):
        done = htmedic("logs", "summary", *paths, "--json")
        assert (done.json["events"], done.json["counts"]) == (6, {"completed": 2})
        assert done.stderr == "passed over 1 file with no events: runs/job.out\n"


@pytest.mark.parametrize("change", FILES.values(), ids=FILES)
def test_a_file_as_people_have_it_gives_the_clean_files_result(htmedic, log, change):
    clean = htmedic("logs", "summary", log.of_every_kind().path, "--json")
    log.path.write_bytes(change(log.path.read_bytes()))
    assert htmedic("logs", "summary", log.path, "--json") == clean == htmedic("logs", "summary", ".", "--json")
    assert clean.stderr == ""


@pytest.mark.parametrize("forms", [*([form] for form in FORMS), FORMS], ids="+".join)
def test_each_form_of_date_gives_the_same_times_across_a_years_end(htmedic, tmp_path, forms, utc):
    class Mixed(Story):
        def append(self, data):
            self.form = forms[int(self.time) // 10 % len(forms)]
            return super().append(data)

    eve = datetime(2023, 12, 31, 23, 59, 25, tzinfo=UTC).timestamp()
    os.utime(Mixed(tmp_path / "mixed", forms[0], eve).of_every_kind().path, (eve + 999, eve + 999))
    clean = Story(tmp_path / "clean").of_every_kind().path
    assert htmedic("logs", "summary", "mixed", "--json").json == htmedic("logs", "summary", clean, "--json").json


def test_missing_submit_events_change_no_job(htmedic, log):
    clean = htmedic("logs", "summary", log.of_every_kind().remove(5).path, "--csv")
    events = log.path.read_bytes().split(b"...\n")
    log.path.write_bytes(b"...\n".join(event for event in events if not event.startswith(b"000")))
    assert htmedic("logs", "summary", log.path, "--csv") == clean


@pytest.mark.parametrize(
    "content", [b"executable = x\nqueue\n", b"\x7fELF\x02\x01" + bytes(range(256)), b'{"a": 1}\n', b"\x1f\x8bno"]
)
def test_a_file_that_is_no_log_is_named_and_the_others_are_still_shown(htmedic, log, tmp_path, content):
    (tmp_path / "wrong").write_bytes(content)
    alone, both = (htmedic("logs", "summary", "wrong", *more, "--json", status=1) for more in ((), [log.run().path]))
    assert alone.raw == b"" and "wrong is not an HTCondor event log" in alone.stderr
    assert (both.stderr, both.json["counts"]) == (alone.stderr, {"completed": 1})


@pytest.mark.parametrize(
    ("path", "said"),
    [("absent", "absent: No such file"), ("*.none", "no file matches"), (".", "found no HTCondor event log")],
)
def test_a_path_with_no_log_is_an_error(htmedic, path, said):
    assert said in htmedic("logs", "summary", path, status=1).stderr


def test_an_empty_log_has_no_jobs(htmedic, log):
    assert htmedic("logs", "summary", log.append(b"").path, "--json").json["jobs"] == {}


def test_nothing_is_dropped_without_a_warning(htmedic, log, tmp_path):
    done = htmedic("logs", "summary", log.run(0).append(b"garbage\n").run(1).append(b"005 (7.2.000) 20").path, "--json")
    assert (done.json["counts"], done.json["skipped"]) == ({"completed": 2}, 1)
    assert "skipped 1 piece" in done.stderr and "`garbage`" in done.stderr and "no whole event" in done.stderr
    (tmp_path / "cut.gz").write_bytes(gzip.compress(log.path.read_bytes(), 0)[:-200])
    assert "gzip data is damaged" in htmedic("logs", "summary", "cut.gz").stderr


def test_a_log_can_come_through_a_pipe(log):
    assert "6 jobs" in run("logs", "summary", "-", input=log.of_every_kind().path.read_text()).stdout


def test_a_long_read_shows_progress_only_on_a_terminal(htmedic, log, monkeypatch):
    monkeypatch.setattr(output, "_PROGRESS_EVERY_S", 0)
    assert htmedic("logs", "summary", log.run().path).stderr == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "(100%)" in htmedic("logs", "summary", log.path).stderr


def test_watch_prints_each_change_and_waits_for_the_log(htmedic, log, monkeypatch):
    steps = iter([lambda: log.submit(0).submit(1), lambda: None, lambda: log.hold(1), lambda: log.remove(1).exit(0)])
    monkeypatch.setattr("time.sleep", lambda _: next(steps)())
    monkeypatch.setattr("signal.signal", lambda *_: None)
    done = htmedic("logs", "watch", log.path, "--until-done", "--csv", "--checkpoint", "saved")
    changes = [(row["job"], row["state"]) for row in csv.DictReader(io.StringIO(done.stdout))]
    assert changes == [("7.0", "idle"), ("7.1", "idle"), ("7.1", "held"), ("7.0", "completed"), ("7.1", "removed")]
    assert done.stderr.count("No such file") == 1 and os.path.getsize("saved")


def test_every_real_log_is_read_without_a_warning(htmedic, samples):
    logs = list((samples / "htcondor" / "userlogs").iterdir())
    assert logs and [path.name for path in logs if htmedic("logs", "summary", path).stderr] == []

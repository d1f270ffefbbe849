"""Autopsy of an HTCondor cluster from its log. tests/real_pool/test_autopsy.py has the endings that are easy to provoke."""

from pathlib import Path
from types import SimpleNamespace

import classad2
import pytest

from htmedic.reports.autopsy.condor import from_schedd
from htmedic.schedd import cluster
from htmedic_protocol.eventlog.events import Code
from tests.reports.story import Story

PERIODIC = "Job removed by SYSTEM_PERIODIC_REMOVE due to "


@pytest.fixture
def log(tmp_path):
    return Story(tmp_path / "jobs.log")


@pytest.fixture
def autopsy(htmedic, log):
    return lambda *words, **options: htmedic("autopsy", "-j", 7, "--log", log.path, *words, **options)


ENDINGS = [
    ("COMPLETED", {}, lambda log: log.exit().remove()),
    ("FAILED", {}, lambda log: log.exit(0, 3).remove()),
    ("COMPLETED", {}, lambda log: log.hold().add(Code.RELEASED).start().exit()),
    ("CANCELLED", {}, lambda log: log.hold().add(Code.RELEASED).remove()),
    ("CANCELLED", {}, lambda log: log.hold(0, 1, "via condor_hold").remove()),
    ("CANCELLED", {}, lambda log: log.add(Code.EVICTED).remove(after_s=0)),
    ("CANCELLED", {}, lambda log: log.remove(0, "used too much memory (by user alice)")),
    ("PREEMPTED", {}, lambda log: log.add(Code.EVICTED).remove()),
    ("NODE_FAIL", {}, lambda log: log.add(Code.SHADOW_EXCEPTION, reason="it died").remove()),
    ("NODE_FAIL", {}, lambda log: log.hold(0, 13, "Connection timed out", 110).remove()),
    ("REQUEUED", {}, lambda log: log.add(Code.RECONNECT_FAILED)),
    ("REQUEUED", {}, lambda log: log.hold().remove(0, "htmedic 9.0 takes its place")),
    ("SUSPENDED", {}, lambda log: log.add(Code.SUSPENDED)),
    ("OUT_OF_MEMORY", {"request_memory": 256}, lambda log: log.remove(0, PERIODIC + "memory usage")),
    (
        "OUT_OF_MEMORY",
        {"request_memory": 990},
        lambda log: log.hold(0, 34, "over memory limit. Peak usage: 900 megabytes"),
    ),
    ("TIMEOUT", {}, lambda log: log.remove(0, PERIODIC + "wall time exceeded")),
    (
        "TIMEOUT",
        {"allowed_job_duration": 7200},
        lambda log: log.hold(0, 46, "exceeded allowed job duration of 1:00:00"),
    ),
    ("FAILED", {}, lambda log: log.hold(0, 12, "(errno 2) No such file or directory", 2).remove()),
    ("DEADLINE", {}, lambda log: log.hold(0, 20, "Job missed deferred execution time")),
]


@pytest.mark.parametrize(("state", "suggested", "ending"), ENDINGS)
def test_an_ending_has_slurms_name(autopsy, log, state, suggested, ending):
    ending(log.submit().start())
    assert {name: group["suggested"] for name, group in autopsy("--json").json["states"].items()} == {state: suggested}


def test_an_ad_that_was_removed_after_it_exited_keeps_its_ending(monkeypatch):
    endings = [{"ExitCode": 0}, {"ExitCode": 3}, {"ExitCode": 0, "ExitBySignal": True, "ExitSignal": 11}]
    endings.append({"ExitCode": 0, "LastJobStatus": 2})
    removed = {"ClusterId": 7, "JobStatus": 3, "LastJobStatus": 4, "RemoveReason": "via condor_rm"}
    ads = [classad2.ClassAd(removed | ending | {"ProcId": proc}) for proc, ending in enumerate(endings)]
    monkeypatch.setattr(cluster, "_factories", lambda *_: [])
    queue = SimpleNamespace(query=lambda *_: [], history=lambda *_: ads)
    assert [task[:2] for task in from_schedd(7, cluster.read_cluster(queue, 7), "ap").tasks.values()] == [
        ("COMPLETED", None),
        ("FAILED", "exit code 3"),
        ("FAILED", "signal 11"),
        ("CANCELLED", "via condor_rm"),
    ]


def test_the_line_of_a_job_that_a_copy_replaced_is_never_printed(autopsy, log):
    log.submit(0).hold(0).remove(0, "htmedic 9.0 takes its place").run("9.0").submit(1).start(1).add(Code.EVICTED, 1)
    Path("jobs").write_text("replaced\nevicted\n")
    done = autopsy("-f", "jobs", "-s", "REQUEUED")
    assert done.stdout == "evicted\n"
    assert "queued or have run: 0\n" in done.stderr and "still in the queue: 1;" in done.stderr


def test_the_commonest_cause_ignores_hosts_and_tells_exit_codes_apart(autopsy, log):
    log.run(0, 1).run(1, 2).run(2, 2).hold(3, 34, "Job has gone over memory limit of 64 megabytes on 192.0.2.1")
    log.hold(4, 34, "Job has gone over memory limit of 4096 megabytes on 192.0.2.2").run("8.0", 5)
    told = autopsy().stderr
    assert "FAILED: the commonest cause (2 of 3) is: exit code 2\n" in told
    assert "OUT_OF_MEMORY: the commonest cause (2 of 2)" in told and "request_memory = 8192MB" in told


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_blank_and_comment_lines_are_counted_warned_about_and_never_printed(autopsy, log, encoding):
    for proc in range(5):
        log.submit(proc).remove(proc)
    Path("jobs").write_text("größe\n\n# note\n  # indented\nlast\n\n", encoding, newline="\r\n")
    done = autopsy("-f", "jobs")
    assert done.stdout == "größe\nlast\n" and "3 blank or comment lines" in done.stderr


@pytest.mark.parametrize("lines", ["a\n", "a\nb\nc\n"])
def test_a_file_of_the_wrong_length_is_refused(autopsy, log, lines):
    log.submit(0).remove(0).submit(1).remove(1)
    Path("jobs").write_text(lines)
    done = autopsy("-f", "jobs", status=1)
    assert done.raw == b"" and "cluster 7 has 2 jobs, so it is not the file that was run" in done.stderr


def test_a_job_that_the_log_lacks_is_unknown(autopsy, log):
    log.run(0).run(2)
    Path("jobs").write_text("a\nb\nc\n")
    done = autopsy("-f", "jobs", "-s", "UNKNOWN")
    assert done.stdout == "b\n" and "no record of 1 in the log" in done.stderr


def test_an_xml_log_says_whether_the_factory_finished(autopsy, log):
    fields = {"EventTypeNumber": 36, "Cluster": 7, "NextProcId": 2, "Completion": 0}
    ad = "".join(f'<a n="{name}"><i>{value}</i></a>' for name, value in fields.items())
    log.run(0).append(f'<c><a n="EventTime"><s>2023-11-15T00:00:00</s></a>{ad}</c>\n'.encode())
    Path("jobs").write_text("ran\nmissing from the log\nnever made\n")
    assert autopsy("-f", "jobs").stdout == "never made\n"
    log.path.write_bytes(log.path.read_bytes().replace(b"<i>0</i>", b"<i>1</i>"))
    assert "is not the file that was run" in autopsy("-f", "jobs", status=1).stderr


def test_the_wrong_log_or_id_is_named(htmedic, autopsy, log):
    log.run("8.0")
    assert "no job of cluster 7" in autopsy(status=1).stderr
    assert "not the id of one cluster" in htmedic("autopsy", "-j", "8.0", "--log", log.path, status=2).stderr
    log.path.write_text("echo hello\n")
    assert "is not an HTCondor event log" in autopsy(status=1).stderr


def test_a_request_is_a_guess_until_a_job_of_the_cluster_has_completed_with_it(autopsy, log):
    for proc in range(4):
        log.submit(proc).start(proc).hold(proc)
    found = autopsy("--json").json["states"]["OUT_OF_MEMORY"]
    assert (found["suggested"], found["guesses"]) == ({"request_memory": 512}, ["request_memory"])
    assert "512MB (a guess" in autopsy().stderr
    log.add(Code.RELEASED).add(Code.EXECUTE, host="a.example", slot="slot1_1@a.example", slot_memory_mb=384)
    log.exit(usage_mb=290, request_memory_mb=384, slot_memory_mb=384)
    found = autopsy("--json").json["states"]["OUT_OF_MEMORY"]
    assert (found["suggested"], found["guesses"]) == ({"request_memory": 384}, [])


def quoting(expression):
    return f"The job attribute PeriodicRemove expression '{expression}' evaluated to TRUE"


SLOW_OR_LARGE = "(JobStatus == 2 && time() - EnteredCurrentStatus > 60) || MemoryUsage > RequestMemory"


@pytest.mark.parametrize(
    ("expression", "ran_s", "used_mb", "state", "suggested"),
    [
        (SLOW_OR_LARGE, 70, 1, "TIMEOUT", None),
        (SLOW_OR_LARGE, 10, 200, "OUT_OF_MEMORY", ("request_memory", 256)),
        (SLOW_OR_LARGE, 10, 1, "CANCELLED", None),
        ("ResidentSetSize > 50000", 10, 90, "OUT_OF_MEMORY", None),
        ("MemoryUsage > SoftLimit", 10, 90, "OUT_OF_MEMORY", None),
        ("MemoryUsage > MemoryProvisioned", 10, 200, "OUT_OF_MEMORY", ("request_memory", 256)),
        ("DiskUsage > 5000", 10, 1, "FAILED", None),
    ],
)
def test_the_true_clause_of_a_removal_gives_the_state_and_the_suggestion(expression, ran_s, used_mb, state, suggested):
    ad = {"ClusterId": 7, "ProcId": 0, "JobStatus": 3, "LastJobStatus": 2, "RemoveReason": quoting(expression)}
    ad |= {"NumJobStarts": 1, "JobCurrentStartDate": 1_700_000_000, "EnteredCurrentStatus": 1_700_000_000 + ran_s}
    ad |= {"RequestMemory": 128, "MemoryUsage": used_mb, "RequestDisk": 1000}
    queue = SimpleNamespace(query=lambda *_: [], factories=lambda *_: [], history=lambda *_: [classad2.ClassAd(ad)])
    task = from_schedd(7, cluster.read_cluster(queue, 7), "ap").tasks[0]
    assert (task.state, task.request) == (state, suggested)


def test_a_log_gives_no_request_for_a_hold_at_a_fixed_limit(autopsy, log):
    log.submit().start().hold(0, 3, quoting("MemoryUsage > 50").replace("Remove", "Hold"))
    assert autopsy("--json").json["states"]["OUT_OF_MEMORY"]["suggested"] == {}


def test_a_job_that_was_removed_from_a_hold_is_judged_by_that_holds_clause():
    ad = classad2.ClassAd(
        """[ClusterId = 7; ProcId = 0; JobStatus = 3; LastJobStatus = 5; RemoveReason = "via condor_rm (by user a)";
        NumJobStarts = 1; JobCurrentStartDate = 1700000000; LastVacateTime = 1700000070; EnteredCurrentStatus = 1700009000;
        PeriodicHold = JobStatus == 2 && time() - EnteredCurrentStatus > 60; PeriodicHoldReason = "too slow";
        LastHoldReason = "too slow"; LastHoldReasonCode = 3; LastHoldReasonSubCode = 0]"""
    )
    queue = SimpleNamespace(query=lambda *_: [], factories=lambda *_: [], history=lambda *_: [ad])
    assert from_schedd(7, cluster.read_cluster(queue, 7), "ap").tasks[0].state == "TIMEOUT"

import random

import pytest

from htmedic.diagnosis.hold_groups import fold_reason, group_key
from htmedic.diagnosis.holds import classify, stated_duration_s, stated_limit_mb, stated_usage_mb
from htmedic.policy.parsing import parse_policy
from htmedic.pool.holds import Hold
from htmedic.views.wording.holds import because, remedy


def diagnose(*hold):
    return classify(Hold(*hold))


SLOT = "Error from slot1_9@node.example: "
OVER = "Job has gone over cgroup memory limit of 12000 megabytes. Last measured usage: 404 megabytes."
NOT_SENT = "STARTER at 192.0.2.1 failed to send file(s) to <192.0.2.2:9615>"
NO_SUCH_FILE = "(errno 2) No such file or directory"
BY_CODE = {
    "user": [1, 15],
    "spooling": [16],
    "runtime": [46, 47],
    "transient": [11, 12, 13, 18, 19, 35, 36, 45],
    "permanent": [2, *range(4, 11), 14, 17, 20, 22, 23, 24, 25, *range(27, 34), *range(37, 45), 48, 49],
    "unknown": [0, 3, 21, 26, 34],
}


def test_every_code_has_a_cause_and_a_remedy():
    assert sorted(code for codes in BY_CODE.values() for code in codes) == list(range(50))
    for cause, codes in BY_CODE.items():
        for code in codes:
            found = diagnose(code, 0, "some words")
            assert (code, found.cause) == (code, cause)
            assert remedy(found).endswith(".")


@pytest.mark.parametrize("code", [None, -1, 50, 1009])
def test_a_code_from_the_future_is_unknown(code):
    assert diagnose(code, 102, "some words").cause == "unknown"


@pytest.mark.parametrize(
    ("code", "subcode", "reason", "cause"),
    [
        (34, 0, SLOT + "Job has gone over memory limit of 4096 megabytes. Peak usage: 4088 megabytes.", "memory"),
        (34, 102, SLOT + OVER + "  Consider resubmitting with a higher request_memory.", "memory"),
        (None, None, SLOT + OVER, "memory"),
        (34, 102, "Job has encountered an out-of-memory event.  This occurred while it was checkpointing.", "memory"),
        (34, 102, "Docker job has gone over memory limit of 512 Mb", "memory"),
        (34, 102, "", "memory"),
        (21, 102, "memory usage exceeded request_memory", "memory"),
        (21, 102, SLOT + "disk usage exceeded request_disk", "disk"),
        (21, 104, "memory usage exceeded request_memory", "memory"),
        (21, 104, "disk usage exceeded allocated disk", "disk"),
        (34, 104, "Job has exceeded allocated disk (2 GB). Consider increasing the value of request_disk.", "disk"),
        (34, 0, "Job is using 2048 KB of space, over the limit of 1024 KB", "disk"),
        (21, 101, "cpu usage exceeded request_cpus", "unknown"),
        (21, 102, "the node is being drained", "unknown"),
        (21, 102, "memory usage exceeded and disk usage exceeded", "unknown"),
        (21, 0, "Error from slot1@memory-over-01.example: draining", "unknown"),
        (26, 0, "Job in status 2 put on hold by SYSTEM_PERIODIC_HOLD due to memory usage 3000000.", "memory"),
        (26, 0, "Job Is Wasting Memory using less than 20 percent of requested Memory", "unknown"),
        (26, 102, "Excessive CPU usage", "unknown"),
        (26, 0, "Job held by SYSTEM_PERIODIC_HOLD due to wall time exceeded", "runtime"),
        (26, 0, "Job held by SYSTEM_PERIODIC_HOLD due to exceeding max run count", "unknown"),
        (3, 0, "The job attribute PeriodicHold expression 'MemoryUsage > 5' evaluated to TRUE", "memory"),
        (21, 0, "Job failed to complete in 72 hrs", "runtime"),
        (12, 1, f"{NOT_SENT}: FILETRANSFER:1:Multi-file plugin at x did not produce valid response", "permanent"),
        (0, 0, "Remote batch system: job killed: vmem", "memory"),
        (0, 0, "Remote batch system: job killed: wall", "runtime"),
        (26, 0, "The machines took too long to be deployed", "unknown"),
        (13, 256, "file transfer plugin x exited with code 1, unable to open output file", "transient"),
        (13, 256, "Transfer input files failure using protocol osdf. Details: status code 404", "permanent"),
        (13, 256, "failure using protocol osdf. Details: run404.root timed out", "transient"),
        (13, 62, "the plugin timed out", "transient"),
        (13, 2, f"reading from file /tmp/x509up_u1000: {NO_SUCH_FILE}", "permanent"),
        (None, None, f"{NOT_SENT}: error reading from /x: {NO_SUCH_FILE}", "permanent"),
        (12, 13, "", "permanent"),
        (12, 28, "", "permanent"),
        (12, 122, "", "permanent"),
        (14, 116, "Cannot access initial working directory /nfs/x: Stale file handle", "transient"),
        (8, 5, "Input/output error", "transient"),
        (0, 0, "Reason unspecified", "unknown"),
        (0, 0, SLOT + "Failed to execute '/x/condor_exec.exe': (errno=8: 'Exec format error')", "permanent"),
        (34, 0, OVER.replace(" ", "\N{NO-BREAK SPACE}"), "memory"),
        (1, 102, OVER, "user"),
        (16, 0, OVER, "spooling"),
    ],
)
def test_code_subcode_and_text_decide_together(code, subcode, reason, cause):
    assert diagnose(code, subcode, reason).cause == cause


def test_a_missing_output_file_points_to_the_program_and_a_missing_input_to_the_submit_file():
    assert "stderr" in remedy(diagnose(12, 2, f"{NOT_SENT}: {NO_SUCH_FILE}"))
    assert "transfer_input_files" in remedy(diagnose(13, 2, NO_SUCH_FILE))


def test_a_hold_with_no_reason_takes_it_from_the_event_before():
    found = classify(Hold.of(0, 0, "Reason unspecified", "the download failed:\nserver returned 404 Not Found"))
    assert (found.cause, because(found.code)) == ("permanent", "a file that it needs does not exist")


def test_no_site_can_redefine_a_persons_hold():
    assert parse_policy(b'[[hold]]\nreason = "."\ncause = "transient"').classify(Hold(1, 0, "mine")).cause == "user"


def test_figures_are_read_only_where_they_have_a_unit():
    assert (stated_limit_mb(OVER), stated_usage_mb(OVER)) == (12000, 404)
    assert stated_usage_mb("due to memory usage 3000000.") is None
    for text, seconds in (("00:03", 3), ("1:30:00", 5400), ("2+00:00:01", 172801)):
        assert stated_duration_s(f"The job exceeded allowed job duration of {text}") == seconds


def test_ten_thousand_holds_read_as_five_problems():
    pick = random.Random(1).randrange

    def reasons():
        slot = f"slot1_{pick(200)}@n{pick(900)}.site{pick(9)}.example.org"
        address = f"<192.0.{pick(255)}.{pick(255)}:{pick(65535)}?addrs=10.0.0.{pick(9)}&sock=x_{pick(99)}>"
        path = f"/scratch/{['ann', 'bo'][pick(2)]}/dir_{pick(10**6)}/out{pick(99)}.root"
        sender = f"Error from {slot}: STARTER at 10.1.{pick(255)}.{pick(255)} failed to send file(s) to {address}"
        return [
            f"{sender}: error reading from {path}: {NO_SUCH_FILE}",
            f"{sender}: error reading from {path}: (errno 13) Permission denied",
            f"Error from {slot}: Job has gone over memory limit of {pick(9999)} megabytes.",
            f"failure at access point ap{pick(9)} using protocol osdf: osdf://{path} timed out after {pick(99)}.5s",
            f"via condor_hold (by user {['ann', 'bo'][pick(2)]})",
        ]

    assert len({fold_reason(reason) for _ in range(2000) for reason in reasons()}) == 5


def test_a_long_reason_is_cut_for_its_group_and_any_text_has_one():
    assert len(fold_reason("nested: " * 100_000)) <= 2000
    assert len({group_key("unknown", text) for text in (None, "\ud800", "a" * 10**6)}) == 3

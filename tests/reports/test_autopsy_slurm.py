"""Autopsy through sacct. The files in sacct/ are what Slurm 22.05.8 printed."""

import shlex
from pathlib import Path

import pytest

CAPTURED = Path(__file__).parent / "sacct"


@pytest.fixture
def sacct(tmp_path, monkeypatch):
    """Puts on the PATH a sacct that prints the given text, and notes how it was called."""
    monkeypatch.setenv("PATH", f"{tmp_path}:/bin:/usr/bin")
    (tmp_path / "jobs").write_text("".join(f"task {index}\n" for index in range(12)))

    def install(output, error="", status=0):
        script = f"""#!/bin/sh
            echo "$SLURM_BITSTR_LEN $*" > called
            printf %s {shlex.quote(output)}; printf %s {shlex.quote(error)} >&2; exit {status}
        """
        (tmp_path / "sacct").write_text(script)
        (tmp_path / "sacct").chmod(0o755)

    return install


@pytest.fixture
def autopsy(htmedic):
    return lambda *words, **options: htmedic("autopsy", "--scheduler", "slurm", *words, **options)


def captured(name):
    return (CAPTURED / f"{name}.txt").read_text()


def indices(done):
    return {state: group["indices"] for state, group in done.json["states"].items()}


def test_the_summary_goes_to_stderr_and_only_the_lines_to_stdout(autopsy, sacct):
    sacct(captured("throttled"))
    done = autopsy("-j", 1, "-f", "jobs", "-s", "FAILED")
    assert done.stdout == "task 1\ntask 2\n"
    assert done.stderr.splitlines() == [
        "State Summary for Array 1",
        "State       Num_Jobs Indices",
        "-----       -------- -------",
        "PENDING        7     5-11",
        "FAILED         2     1-2",
        "RUNNING        2     3-4",
        "COMPLETED      1     0",
    ]
    assert Path("called").read_text() == "0 -oJobID,State -nXPj 1\n"
    assert autopsy("-j", 1).stdout == ""


ENDED = {"COMPLETED": "0", "FAILED": "1-2"}
SQUARES = "0-1," + ",".join(str(number**2) for number in range(2, 31))


@pytest.mark.parametrize(
    ("name", "array", "states"),
    [
        ("mixed", 1, ENDED | {"CANCELLED": "3", "RUNNING": "4-5", "PENDING": "6-7,9-11"}),
        ("mixed_steps", 1, ENDED | {"CANCELLED": "3", "RUNNING": "4-5", "PENDING": "6-7,9-11"}),
        ("requeued", 1, ENDED | {"CANCELLED": "3", "RUNNING": "5-6", "PENDING": "4,7,9-11"}),
        ("requeued_duplicates", 1, ENDED | {"CANCELLED": "3", "RUNNING": "5-6", "PENDING": "4,7,9-11"}),
        ("all_cancelled", 1, ENDED | {"CANCELLED": "3-7,9-11"}),
        ("held_step", 9, {"PENDING": "0,4,8,12,16,20"}),
        ("held_cancelled", 9, {"CANCELLED": "0,4,8,12,16,20"}),
        ("held_long_bitstr", 10, {"PENDING": SQUARES}),
    ],
)
def test_what_slurm_printed_is_read_in_any_order_of_ranges(autopsy, sacct, name, array, states):
    lines = captured(name).splitlines()
    for rows in (lines, sorted(lines, key=lambda line: "[" not in line), [f"{line.lower()}\r" for line in lines]):
        sacct("\n".join(rows))
        assert indices(autopsy("-j", array, "--json")) == states


def test_a_task_with_no_row_is_warned_about_and_can_be_chosen(autopsy, sacct):
    sacct(captured("all_cancelled"))
    done = autopsy("-j", 1, "-f", "jobs")
    assert done.stdout.split()[1::2] == "3 4 5 6 7 9 10 11".split() and "sacct has no row for 8:" in done.stderr
    assert autopsy("-j", 1, "-f", "jobs", "-s", "unknown").stdout == "task 8\n"


def test_a_task_that_was_preempted_and_then_completed_is_not_rerun(autopsy, sacct):
    sacct("5_0|PREEMPTED\n5_0|COMPLETED\n5_1|CANCELLED by 7\n5_2|CANCELLED by 8\n6_3|CANCELLED\n")
    done = autopsy("-j", 5, "-f", "jobs")
    assert done.stdout == "task 1\ntask 2\n" and done.stderr.count("CANCELLED") == 1
    assert "6_3, which belongs to array 6" in done.stderr


def test_one_task_can_be_asked_about(autopsy, sacct):
    sacct("1_[6-7,9-11%2]|CANCELLED by 0\n")
    assert autopsy("-j", "1_10", "-f", "jobs").stdout == "task 10\n"


def test_choosing_tasks_that_are_still_queued_is_warned_about(autopsy, sacct):
    sacct(captured("throttled"))
    assert "still in the queue: 3-4; remove them with scancel" in autopsy("-j", 1, "-f", "jobs", "-s", "running").stderr


@pytest.mark.parametrize(
    "content",
    [
        b"a\n# note\n\n  # indented\n\xe9 'x'\n",
        b"\xef\xbb\xbfa\r\n# note\r\n\r\n  # indented\r\n\xe9 'x' \t",
    ],
)
def test_blanks_and_comments_take_an_index_and_lines_come_out_byte_for_byte(autopsy, sacct, content):
    sacct("1_[0-4]|CANCELLED\n")
    Path("jobs").write_bytes(content)
    assert autopsy("-j", 1, "-f", "jobs").raw == b"a\n  # indented\n\xe9 'x'\n"


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("", "sacct has no record of array 10"),
        ("10|COMPLETED\n", "does not look like a job array"),
        (captured("held_long"), "cut short"),
        ("10_[1-5,17|PENDING\n", "cut short"),
        ("10_[0-4000000000]|PENDING\n", "larger than any array"),
        ("10_12|CANCELLED\n", "jobs has 12 lines and array 10 has a task 12"),
    ],
)
def test_an_answer_that_cannot_be_relied_on_prints_no_line(autopsy, sacct, output, said):
    sacct(output)
    done = autopsy("-j", 10, "-f", "jobs", status=1)
    assert done.raw == b"" and said in done.stderr


def test_a_failing_or_missing_sacct_is_explained(autopsy, sacct, monkeypatch):
    sacct("", (CAPTURED / "dbd_down.err").read_text(), 1)
    assert "Problem talking to the database" in autopsy("-j", 1, status=1).stderr
    monkeypatch.setenv("PATH", "absent")
    assert "sacct is not on the PATH" in autopsy("-j", 1, status=1).stderr


def test_exit_statuses_are_dsqs(autopsy, sacct):
    sacct(captured("mixed"))
    assert "Unknown state: BROKEN" in autopsy("-j", 1, "-s", "failed,broken", status=1).stderr
    told = autopsy("-j", 1, "-f", "absent", status=1).stderr
    assert told.startswith("State Summary") and told.endswith("absent: No such file or directory")
    assert "one Slurm array" in autopsy("-j", "1,2", status=2).stderr
    assert autopsy("-v").stdout.startswith("htmedic ")


def test_slurm_is_chosen_where_there_is_no_htcondor(htmedic, sacct, monkeypatch, tmp_path):
    sacct(captured("mixed"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CONDOR_CONFIG", raising=False)
    assert htmedic("autopsy", "-j", 1, "--json").json["scheduler"] == "slurm"


def test_a_real_array_whose_node_went_down(autopsy, sacct):
    sacct(captured("node_down"))
    Path("jobs").write_text("true\n# never submitted\nexit 3\nslow\n\nc5\nn6\nn7\ncancelled while pending\nc9\nc10\n")
    done = autopsy("-j", 1, "-f", "jobs", "--json")
    assert [each["line"] for each in done.json["rerun"]] == ["c5", "n6", "n7", "c9", "c10"]
    assert [indices(done)[state] for state in ("TIMEOUT", "NODE_FAIL", "UNKNOWN")] == ["3", "6-7", "8"]

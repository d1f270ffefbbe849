"""Holds, removals and evictions as the tools that read files tell them."""

from pathlib import Path

from htmedic_protocol.eventlog.events import Code
from tests.reports.story import Story

FILES = Path(__file__).parents[1] / "why/files"


def test_a_summary_gives_a_removals_reason_and_cause(htmedic):
    jobs = htmedic("logs", "summary", FILES / "removed.log", "--json").json["jobs"]
    assert [job["cause"] for job in jobs.values()] == ["runtime", "runtime", "memory", "runtime"]
    assert jobs["1.2"]["remove_reason"] == "Removed due to memory use"
    assert "memory: Removed due to memory use" in htmedic("logs", "summary", FILES / "removed.log").stdout


def test_a_checkpoint_keeps_them(htmedic):
    summary = ("logs", "summary", FILES / "removed.log", "--csv", "--checkpoint", "saved")
    first = htmedic(*summary)
    assert "memory,Removed due to memory use" in first.stdout and htmedic(*summary) == first


def test_a_job_that_was_removed_for_overuse_is_not_printed_for_an_unchanged_rerun(htmedic, tmp_path):
    (tmp_path / "jobs").write_text("a\nb\nc\nd\n")
    autopsy = ("autopsy", "-j", 1, "--log", FILES / "removed.log", "-f", "jobs")
    assert htmedic(*autopsy).stdout == ""
    assert htmedic(*autopsy, "-s", "TIMEOUT").stdout == "a\nb\nd\n"
    assert htmedic(*autopsy, "-s", "OUT_OF_MEMORY").stdout == "c\n"


def test_nor_is_one_that_was_removed_for_disk_or_after_a_lasting_fault(htmedic, tmp_path):
    log = Story(tmp_path / "jobs.log").submit(0).start(0).remove(0, "Removed due to disk usage").submit(1).start(1)
    log.add(Code.SHADOW_EXCEPTION, 1, reason="FATAL: executable file not found in $PATH")
    waiting = htmedic("logs", "summary", log.path, "--json").json["jobs"]["7.1"]
    assert waiting["cause"] == "permanent" and "not found" in waiting["vacate_reason"]
    (tmp_path / "jobs").write_text("a\nb\n")
    assert htmedic("autopsy", "-j", 7, "--log", log.remove(1).path, "-f", "jobs", "-s", "FAILED").stdout == "a\nb\n"


def test_an_exit_and_a_missing_attribute_are_not_for_the_administrator(htmedic):
    shown = " ".join(htmedic("holds", "--ads", FILES / "on-exit-hold.long").stdout.split())
    assert "exited with code 1" in shown and "lacks the attribute GPUs_Capability" in shown
    assert "administrator" not in shown


def test_a_group_names_no_exit_code_that_only_some_of_its_jobs_have(htmedic, tmp_path):
    first = (FILES / "on-exit-hold.long").read_text().partition("\n\n")[0]
    (tmp_path / "ads").write_text(f"{first}\n\n{first.replace('Id = 1', 'Id = 2').replace('Code = 1', 'Code = 7')}\n")
    answer = htmedic("holds", "--ads", "ads", "--json").json
    assert [job["summary"][-6:] for job in answer["jobs"].values()] == ["code 1", "code 7"]
    assert ["code" in group["summary"] for group in answer["groups"]] == [False]

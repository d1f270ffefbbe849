"""A program written against the release goes on working."""

import json
import os
import re

import pytest

from tests.compatibility.versions import PRESENT, lost
from tests.eventlog.writing import START
from tests.reports.story import Story
from tests.reports.test_glideins import CURRENT
from tests.support.real_pool import cluster_of
from tests.support.waiting import wait_for

CORRECTED_HOLD_CODES = {
    35: "the release blamed the image even where the reason does not, though a node's Docker fault has this code too",
    **dict.fromkeys(range(38, 43), "the release's sentence began with a stray 'of'"),
}
MADE_OPTIONAL = (
    "/htmedic/why/required was ['job_id'] and is []",
    "/post /api/v1/previews/body/(required) was ['action', 'selection'] and is ['action']",
)
# The plan for a hold of unknown cause is the release's, and now ends with this advice.
ADVICE_OF_A_TRIAL = re.compile(r'; to find out whether it passes[^"]*')


@pytest.fixture(scope="module")
def interfaces(release):
    then, now = release.script("interfaces.py", "release"), PRESENT.script("interfaces.py", "present")
    assert (then["root"], now["root"]) == (str(release.root), str(PRESENT.root))
    return then, now


@pytest.mark.parametrize("part", ["commands", "routes", "settings", "ansible", "remote write", "exports"])
def test_every_public_name_is_kept(interfaces, part):
    then, now = interfaces
    assert then[part] and [each for each in lost(then[part], now[part]) if each not in MADE_OPTIONAL] == []


def test_the_comparison_notices_a_loss_and_bears_a_gain():
    then = {"kept": 1, "gone": 2, "rows": [{"changed": 3}]}
    now = {"kept": 1, "new": 0, "rows": [{"changed": 4, "new": 0}]}
    assert lost(then, now) == ["/gone is missing", "/rows/0/changed was 3 and is 4"]
    assert lost(then, now, values=False) == ["/gone is missing"]


def test_the_tools_that_read_files_give_the_same_json(release, tmp_path):
    log = Story(tmp_path / "condor_activity_20231114_fe.main.log").of_every_kind().path
    (tmp_path / "job.7.0.out").write_text(CURRENT)
    os.utime(tmp_path / "job.7.0.out", (START, START))
    (tmp_path / "jobs.txt").write_text("".join(f"task {number}\n" for number in range(6)))
    (tmp_path / "policy.toml").write_text('[[hold]]\ncode = 26\ncause = "disk"\n')
    ad = 'ClusterId = 1\nProcId = {0}\nOwner = "a"\nEnteredCurrentStatus = 5\nHoldReason = "x"\nHoldReasonCode = {0}\n'
    codes = [code for code in range(51) if code not in CORRECTED_HOLD_CODES]
    (tmp_path / "ads").write_text("\n".join(ad.format(code) + "MemoryProvisioned = 128\n" for code in codes))
    for words in (
        ["logs", "summary", log],
        ["logs", "holds", log],
        ["autopsy", "-j", 7, "--log", log, "-f", tmp_path / "jobs.txt"],
        ["glideins", tmp_path, "--all", "--no-cache", "--pilots"],
        ["holds", "--ads", tmp_path / "ads"],
        ["holds", "--ads", tmp_path / "ads", "--policy", tmp_path / "policy.toml"],
    ):
        now = json.loads(ADVICE_OF_A_TRIAL.sub("", PRESENT.run(*words, "--json").stdout))
        # A job that is still running has run for longer by the second reading.
        assert lost(release.json(*words), now, values=words[1] != "summary") == [], words
    then, now = (version.json("policy", "check", tmp_path / "policy.toml") for version in (release, PRESENT))
    released = {rule["name"] for rule in then["rule"]}  # built-in rules may be added
    assert lost(then, now | {"rule": [rule for rule in now["rule"] if rule["name"] in released]}) == []


def test_a_checkpoint_of_the_release_is_used(release, tmp_path):
    words = ["logs", "holds", Story(tmp_path / "log").of_every_kind().path, "--checkpoint", tmp_path / "checkpoint"]
    then, now = release.run(*words), PRESENT.run(*words)
    assert (now.stdout, now.stderr) == (then.stdout, "")


def test_the_commands_that_ask_a_real_pool_keep_their_keys(release, pool, tmp_path):
    def answers(version):
        job = pool.submit_held_for_memory()
        env = pool.env() | {"HTMEDIC_STATE_DIR": str(tmp_path / job)}
        commands = (["holds"], ["why", job], ["remediate", "-r", "-n"], ["doctor"], ["release", job, "-y"], ["pause"])
        found = {words[0]: version.json(*words, env=env, status=None) for words in commands}
        found["holds"]["jobs"] = list(found["holds"]["jobs"].values())
        found["why"]["sentences"] = []
        found["doctor"]["findings"] = [each for each in found["doctor"]["findings"] if each["subject"] != "versions"]
        wait_for(lambda: not pool.queue(f"ClusterId == {cluster_of(job)}"), "the job to complete")
        return found

    assert lost(answers(release), answers(PRESENT), values=False) == []

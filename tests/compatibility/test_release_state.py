"""What the release stored reads here as it did there."""

import re
import shutil
from contextlib import closing

import pytest

from htmedic.store.database import open_store
from htmedic.store.journal import Journal
from htmedic_protocol.errors import HtmedicError
from tests.compatibility.versions import PRESENT, lost
from tests.support.policies import rule
from tests.support.waiting import wait_for

CANDIDATE = "".join(
    [rule(name="memory", factor=3), rule(name="stalled", action="hold", after="5m"), rule(name="cores", mode="off")]
)

# The release took a sample for a peak, advised from that, and named a culprit from a tree of any age. Its
# count of a suspect's failures stayed at that which had raised the suspicion.
CORRECTED = re.compile(
    r"/(jobs|nodes|waste|job \S+)/\d+|.*/(why/sentences(/\d+)?|why/submit_line|submit_lines(/\d+)?|memory/.*|diagnosis|culprit)"
    r"|/suspects/\d+|.*/suspects/\d+/reason"
)


# The journal's table has gained an id and what came of each action, and names the job beside the reason.
ACTION_THEN = re.compile(r"(?P<time>\S+ \S+) +(?P<job>\S+) +(?P<deed>.+?)  +(?P<reason>\S+( \S+)*) *")
ACTION_NOW = re.compile(r" *\S+ +(?P<time>\S+ \S+) +(?P<deed>.+?)  +(?P<job>\S+): (?P<reason>.+?)( → [^→]+)?")


def content(answers, action_row):
    """Tables are for people, so what they say is compared, and not their padding."""
    tables = {
        name: [line.rstrip() for line in lines]
        for name, lines in answers.items()
        if isinstance(lines, list) and all(isinstance(line, str) for line in lines)
    }
    rows = (action_row.fullmatch(line) for line in tables["actions --all"][1:])
    tables["actions --all"] = [row and [row["time"], row["job"], row["deed"].split(), row["reason"]] for row in rows]
    assert any(tables["actions --all"])
    return answers | tables


def changed_answers(then, now):
    return changed(content(then, ACTION_THEN), content(now, ACTION_NOW))


def changed(then, now):
    return [each for each in lost(then, now) if not CORRECTED.fullmatch(each.partition(" was ")[0])]


@pytest.fixture(scope="module")
def candidate(tmp_path_factory):
    path = tmp_path_factory.mktemp("candidate") / "policy.toml"
    path.write_text('[notify]\nurl = "http://127.0.0.1:1/"\n' + CANDIDATE)
    return path


@pytest.fixture(scope="module")
def bad_day(release, candidate, tmp_path_factory):
    """A state folder, the time at which it ends, and what the release says about it."""
    folder = tmp_path_factory.mktemp("bad-day")
    now = release.script("bad_day.py", folder)
    return folder, now, release.script("answers.py", folder, now, candidate)


@pytest.fixture(scope="module")
def demo(release, tmp_path_factory):
    """The release's demo, stopped, which has samples and trees. A backup was taken while it ran."""
    folder = tmp_path_factory.mktemp("demo")
    with release.medic(folder, "demo") as medic:
        wait_for(lambda: "repaired: it completed" in medic.log.read_text(), "a repair")
        medic.run("backup", folder / "backup.tar.gz")
        now = medic.get("status")["updated"]
    return medic.state_dir, now + 5


def migrated(folder, copy):
    shutil.copytree(folder, copy)
    with closing(open_store(copy)):
        return copy


def test_the_bad_day_has_every_kind_of_stored_sentence(bad_day):
    journal = str(bad_day[2]["actions?everything=true&limit=10000"])
    for words in (
        "it has stalled", "far more than", "(htmedic is paused)", "over the limit of", "grows without end", "is suspect",
        "levelling off", "growing steadily", "Of its siblings", "ran short of memory", "backing off",
    ):  # fmt: skip
        assert words in journal


def test_its_decisions_read_as_they_did(bad_day, candidate, tmp_path):
    folder, now, then = bad_day
    assert (
        changed_answers(then, PRESENT.script("answers.py", migrated(folder, tmp_path / "state"), now, candidate)) == []
    )


def test_its_samples_read_as_they_did(release, demo, candidate, tmp_path):
    folder, now = demo
    then = release.script("answers.py", folder, now, candidate)
    assert then["job 1.0 --json"]["attempts"][0]["samples"]
    assert (
        changed_answers(then, PRESENT.script("answers.py", migrated(folder, tmp_path / "state"), now, candidate)) == []
    )


def test_its_backup_is_restored_and_served(release, demo, tmp_path):
    backup = demo[0].parent / "backup.tar.gz"
    release.run("restore", backup, "--state-dir", tmp_path / "then")
    then = [release.json(*words, "--state-dir", tmp_path / "then") for words in (["job", "1.0"], ["actions", "--all"])]
    PRESENT.run("restore", backup, "--state-dir", tmp_path / "state")
    with PRESENT.medic(tmp_path, "controller") as medic:
        assert changed(then, [medic.json("job", "1.0"), medic.json("actions", "--all")]) == []


def test_it_is_read_with_no_controller_and_left_as_it_is(release, demo):
    folder, before = demo[0], (demo[0] / "state.db").read_bytes()
    for words in (["job", "1.0"], ["actions", "--all"], ["jobs"]):
        assert changed(release.json(*words, "--state-dir", folder), PRESENT.json(*words, "--state-dir", folder)) == []
    assert (folder / "state.db").read_bytes() == before


def test_no_command_migrates_a_store_under_the_releases_running_controller(release, tmp_path):
    with release.medic(tmp_path, "controller") as medic:
        with pytest.raises(HtmedicError, match="an older controller is running"):
            open_store(medic.state_dir)
        assert PRESENT.json("status", "--state-dir", medic.state_dir)["mode"] == "advising"


def test_commands_can_ask_the_releases_running_controller(release, tmp_path):
    with release.medic(tmp_path, "demo") as medic:
        wait_for(lambda: medic.get("holds")["total"], "a hold")
        for command in ("holds", "jobs", "nodes", "actions", "status"):
            assert PRESENT.run(command, "--state-dir", medic.state_dir).stdout
        assert PRESENT.json("holds", "--state-dir", medic.state_dir)["groups"]


def test_entries_made_since_its_backup_are_carried_into_the_restored_store(release, demo, tmp_path):
    folder = migrated(demo[0], tmp_path / "state")
    with closing(open_store(folder)) as db:
        journal = Journal(db)
        journal.write([journal.order_of(next(journal.entries("kind != 'none'")))], demo[1])

    def entries():
        """Without what became of their jobs, which are as the backup has them."""
        listed = PRESENT.json("actions", "--all", "--state-dir", folder)["actions"]
        return [entry | {"fate": None, "job_now": None} for entry in listed]

    before = entries()
    PRESENT.run("restore", demo[0].parent / "backup.tar.gz", "--state-dir", folder)
    assert entries() == before

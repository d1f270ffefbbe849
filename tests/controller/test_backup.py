import io
import itertools
import json
import os
import shutil
import tarfile
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from htmedic.cli import htmedic
from htmedic.export.outbox import OUTBOX_FILE, Outbox
from htmedic.ingest.enrolment import Enrolment, controller_keys
from htmedic.policy.decisions import Result
from htmedic.store.backup import finish_restore, stage_restore
from htmedic.store.database import connect, open_store, read_meta, transaction, write_meta
from htmedic.store.history import HistoryWriter
from htmedic.store.journal import Journal
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.keys import new_key_pair
from tests.support.needs import need_root
from tests.support.programs import Medic
from tests.support.waiting import wait_for


def command(*words):
    return json.loads(CliRunner().invoke(htmedic, [*map(str, words), "--json"], catch_exceptions=False).stdout)


def set_note(state_dir, text):
    with closing(open_store(state_dir)) as db:
        write_meta(db, "note", text)


def note(state_dir):
    with closing(open_store(state_dir, read_only=True)) as db:
        return read_meta(db, "note")


def add_batch(state_dir, body, hour):
    history = HistoryWriter(state_dir / "history")
    history.add("node1", body, 0, hour * 3600)
    history.commit()
    history.close()


def batches(state_dir):
    found = []
    for path in sorted((state_dir / "history").glob("*.db")):
        with closing(connect(path, read_only=True)) as db:
            found += [body for (body,) in db.execute("SELECT body FROM batches")]
    return found


def add_entry(state_dir, when, **more):
    with closing(open_store(state_dir)) as db:
        needed = [name for _, name, _, required, *_ in db.execute("PRAGMA table_info(journal)") if required]
        row = (
            dict.fromkeys(needed, 0)
            | {"time": when, "reason_codes": "[]", "evidence_codes": "[]", "kind": "raise", "outcome": "done"}
            | more
        )
        db.execute(f"INSERT INTO journal ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()])


def entry_times(state_dir):
    with closing(open_store(state_dir, read_only=True)) as db:
        return [when for (when,) in db.execute("SELECT time FROM journal ORDER BY id")]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.fixture
def state(tmp_path):
    folder = tmp_path / "state"
    set_note(folder, "before")
    controller_keys(folder)
    Enrolment(folder).enrol("node1", new_key_pair().public)
    (folder / "console.token").write_text("first\n")
    add_batch(folder, b"one", hour=1)
    add_entry(folder, 100)
    return folder


@pytest.fixture
def file(state, tmp_path):
    return Path(command("backup", tmp_path / "my backup.tar.gz", "--state-dir", state)["file"])


def test_a_backup_rebuilds_the_controller_in_an_empty_folder(state, file, tmp_path):
    new = tmp_path / "new"
    answer = command("restore", file, "--state-dir", new)
    assert (answer["keys"], answer["replaced"], answer["controller_running"]) == (True, None, False)
    assert (note(new), batches(new), entry_times(new)) == ("before", [b"one"], [100])
    assert controller_keys(new) == controller_keys(state)
    assert Enrolment(new).by_name == Enrolment(state).by_name
    assert (new / "console.token").read_text() == "first\n"
    assert not any(path.stat().st_mode & 0o077 for path in (file, new, new / "keys" / "controller.key"))


def test_a_restore_keeps_what_must_not_be_forgotten(state, file):
    set_note(state, "after")
    add_batch(state, b"two", hour=1)
    add_batch(state, b"three", hour=2)
    add_entry(state, 200)
    command("pause", "--state-dir", state)
    Enrolment(state).revoke("node1")
    (state / "console.token").write_text("second\n")

    replaced = Path(command("restore", file, "--state-dir", state)["replaced"])
    assert (note(state), note(replaced)) == ("before", "after")
    assert (batches(state), entry_times(state)) == ([b"one", b"two", b"three"], [100, 200])
    assert (Enrolment(state).by_name, (state / "console.token").read_text()) == ({}, "second\n")
    with closing(open_store(state)) as db:
        assert Journal(db).paused_by()

    command("restore", file, "--keys", "--state-dir", state)
    assert (list(Enrolment(state).by_name), (state / "console.token").read_text()) == (["node1"], "first\n")
    assert (note(replaced), entry_times(state)) == ("after", [100, 200])


def test_an_order_that_was_under_way_during_the_backup_is_not_taken_up_again(state, tmp_path):
    for proc in (1, 2):
        add_entry(state, 150, schedd="ap", proc=proc, outcome="pending")
    command("backup", tmp_path / "b.tar.gz", "--state-dir", state)
    with closing(open_store(state)) as db:
        Journal(db).settle([Result(Journal(db).unsettled("ap")[0].id, "done", "resubmitted as 9.0", 9)], 151)
    command("restore", tmp_path / "b.tar.gz", "--state-dir", state)
    with closing(open_store(state)) as db:
        rows = db.execute("SELECT proc, outcome, new_cluster, settled FROM journal WHERE schedd = 'ap' ORDER BY id")
        assert rows.fetchall() == [(1, "done", 9, 151), (2, "pending", None, None)]


def test_entries_from_after_the_clock_went_back_are_kept_once(state, file):
    add_entry(state, 100, proc=1)
    add_entry(state, 50)
    for _ in range(2):
        command("restore", file, "--state-dir", state)
        assert entry_times(state) == [100, 100, 50]


@pytest.mark.parametrize(("present", "place"), [("sound", 9000), ("missing", 1000), ("damaged", 1000), ("newer", 1000)])
def test_remote_write_goes_back_to_the_backups_place_only_for_want_of_its_own(state, tmp_path, present, place):
    path = state / OUTBOX_FILE
    Outbox(path, 1000).close()
    command("backup", tmp_path / "b.tar.gz", "--state-dir", state)
    for each in state.glob(f"{OUTBOX_FILE}*"):
        each.unlink()
    if present == "damaged":
        path.write_bytes(b"x" * 5000)
    elif present != "missing":
        Outbox(path, 9000).close()
    if present == "newer":
        with closing(connect(path)) as db:
            db.execute("PRAGMA user_version = 999")
    command("restore", tmp_path / "b.tar.gz", "--state-dir", state)
    with closing(Outbox(path, 0)) as outbox:
        assert outbox.place.received == place


@pytest.mark.parametrize("trouble", ["damaged", "newer"])
def test_a_restore_replaces_files_that_this_version_cannot_read(state, file, trouble):
    for path in (state / "state.db", state / "history" / "raw-3600.db"):
        if trouble == "damaged":
            path.write_bytes(b"x" * 5000)
        else:
            with closing(connect(path)) as db:
                db.execute("PRAGMA user_version = 999")
    command("restore", file, "--state-dir", state)
    add_batch(state, b"two", hour=1)
    assert (note(state), batches(state)) == ("before", [b"one", b"two"])
    with closing(open_store(state)) as db:
        assert bool(read_meta(db, "paused")) == (trouble == "damaged")


def test_a_backup_among_writes_holds_whole_transactions(state, tmp_path):
    stop, written = threading.Event(), []

    def write():
        with closing(open_store(state)) as db:
            while not stop.is_set():
                with transaction(db):
                    write_meta(db, "note", len(written))
                    write_meta(db, "twin", len(written))
                written.append(True)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        wait_for(lambda: len(written) > 3, "some writes")
        command("backup", tmp_path / "busy.tar.gz", "--no-history", "--state-dir", state)
    finally:
        stop.set()
        writer.join()
    command("restore", tmp_path / "busy.tar.gz", "--state-dir", tmp_path / "new")
    with closing(open_store(tmp_path / "new")) as db:
        assert read_meta(db, "note") == read_meta(db, "twin") >= 3
    assert batches(tmp_path / "new") == []


def test_a_restore_that_is_cut_short_at_any_step_is_finished_later(state, file, tmp_path, monkeypatch):
    set_note(state, "after")
    add_entry(state, 200)
    shutil.rmtree(state / "history")
    rename = os.rename
    for allowed in itertools.count():
        copy = shutil.copytree(state, tmp_path / f"cut{allowed}")
        stage_restore(file, copy, keys=True)
        calls = itertools.count()

        def rename_or_die(*paths, calls=calls, allowed=allowed):
            if next(calls) == allowed:
                raise KeyboardInterrupt
            rename(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "rename", rename_or_die)
            try:
                finish_restore(copy)
                break
            except KeyboardInterrupt:
                pass
        finish_restore(copy)
        assert (note(copy), batches(copy), entry_times(copy)) == ("before", [b"one"], [100, 200])
        assert controller_keys(copy) == controller_keys(state)
    assert allowed >= 6


def repacked(file, changes):
    with tarfile.open(file) as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive} | changes
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in members.items():
            if content is not None:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


BAD_FILES = {
    "empty": (lambda file: b"", "is damaged, or is not from htmedic backup"),
    "text": (lambda file: b"hello\n" * 200, "Not a gzipped file"),
    "cut in the middle": (lambda file: file.read_bytes()[:2000], "is damaged"),
    "cut at the end": (lambda file: file.read_bytes()[:-2], "is damaged"),
    "wrong sum": (lambda file: file.read_bytes()[:-8] + bytes(8), "CRC check failed"),
    "no store": (lambda file: repacked(file, {"state.db": None}), "it lacks state.db"),
    "bad store": (lambda file: repacked(file, {"state.db": b"x" * 5000}), "not a database"),
    "no manifest": (lambda file: repacked(file, {"htmedic-backup.json": None}), "it lacks htmedic-backup.json"),
    "a path outside": (lambda file: repacked(file, {"../../outside.db": b"x"}), r"it holds \.\./"),
    "newer": (
        lambda file: repacked(file, {"htmedic-backup.json": b'{"format": 2, "version": "9.0"}'}),
        "a newer htmedic, 9.0",
    ),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_refused_and_changes_nothing(state, file, kind):
    spoil, message = BAD_FILES[kind]
    file.write_bytes(spoil(file))
    before = contents(state.parent)
    with pytest.raises(HtmedicError, match=message):
        command("restore", file, "--state-dir", state)
    assert contents(state.parent) == before


def test_a_good_backup_is_never_lost_to_a_bad_one(state, file):
    before = file.read_bytes()
    with pytest.raises(HtmedicError, match="exists; choose another name"):
        command("backup", file, "--state-dir", state)
    with pytest.raises(HtmedicError, match=r"has no state\.db"):
        command("backup", file, "--force", "--state-dir", state / "keys")
    (state / "state.db").write_bytes(b"x" * 5000)
    with pytest.raises(HtmedicError, match=r"cannot copy .*state\.db"):
        command("backup", file, "--force", "--state-dir", state)
    assert (file.read_bytes(), sorted(file.parent.iterdir())) == (before, [file, state])


def test_a_damaged_history_file_costs_only_itself(state, tmp_path):
    (state / "history" / "minutes-0.db").write_bytes(b"x" * 5000)
    answer = command("backup", tmp_path / "b.tar.gz", "--state-dir", state)
    assert (answer["damaged"], answer["history_files"]) == (["history/minutes-0.db"], 1)


def test_what_root_restores_belongs_to_the_folders_owner(file, tmp_path):
    need_root("to give files away")
    new = tmp_path / "new"
    new.mkdir()
    os.chown(new, 4321, 4321)
    command("restore", file, "--state-dir", new)
    assert {path.stat().st_uid for path in new.rglob("*")} == {4321}


def test_a_running_controller_switches_to_a_backup_and_hears_its_agent_again(tmp_path):
    with Medic(tmp_path, "up", "--interval", 0.2) as medic:

        def heard_since(moment):
            return [node for node in medic.get("nodes")["nodes"] if (node["seen"] or 0) > moment]

        wait_for(lambda: heard_since(0), "the agent")
        set_note(medic.state_dir, "before")
        command("backup", tmp_path / "live.tar.gz", "--state-dir", medic.state_dir)
        set_note(medic.state_dir, "after")
        assert medic.json("restore", tmp_path / "live.tar.gz")["controller_running"]
        restored = time.time()
        assert note(medic.state_dir) == "before"
        wait_for(lambda: heard_since(restored), "the agent, after the restore")
    assert medic.process.returncode == 0

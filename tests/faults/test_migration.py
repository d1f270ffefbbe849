"""The migration of a release's store is cut off by a kill or a full disk. It is then as it was, or wholly new."""

import json
import random
import shutil
import signal
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

from htmedic.store import database
from htmedic_protocol.errors import HtmedicError
from tests.compatibility.reading import everything_in
from tests.compatibility.test_formats import FORMATS, without_new_keys
from tests.faults.fleet import EVERYTHING, SEED, Controller, slow
from tests.faults.isolation import SmallDisk, isolated
from tests.faults.migrating import tracing
from tests.support.programs import Medic

RELEASED = FORMATS / "1"
KILLS = 30 if EVERYTHING else 1


def content(folder):
    with closing(database.connect(folder / "state" / database.STATE_FILE)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def assert_it_reads_whole(folder, scratch):
    expected = json.loads((RELEASED / "expected.json").read_text())
    assert without_new_keys(everything_in(folder, scratch), expected) == expected
    shutil.rmtree(scratch)


def assert_it_is_served(folder):
    with Controller(folder) as medic:
        assert medic.job("1.0")["attempts"]


def test_the_controller_is_killed_in_it(tmp_path):
    clean, statements = shutil.copytree(RELEASED, tmp_path / "clean"), []
    before = content(clean)
    with mock.patch.object(database, "migrate", tracing(statements.append)):
        database.open_store(clean / "state").close()
    commit = len(statements) - 2
    for step in [*random.Random(SEED).sample(range(commit), KILLS), *[commit, commit + 1] * EVERYTHING]:
        folder = shutil.copytree(RELEASED, tmp_path / str(step))
        medic = Medic(folder, "controller", program=[sys.executable, Path(__file__).with_name("migrating.py"), step])
        assert medic.start().stop() == -signal.SIGKILL, medic.log.read_text()
        looked_at = shutil.copytree(folder, tmp_path / f"{step}-copy")  # looking recovers the log
        assert step > commit or content(looked_at) == before, statements[step]
        assert_it_reads_whole(folder, tmp_path / "scratch")
    assert_it_is_served(folder)


@isolated
def test_the_disk_fills_at_any_point_of_it(tmp_path):
    disk, before = SmallDisk(tmp_path / "disk", 4), content(shutil.copytree(RELEASED, tmp_path / "clean"))
    refusals = []
    for room in range(0, 2 << 20, (16 if EVERYTHING else 128) << 10):
        folder = shutil.copytree(RELEASED, disk.folder / "released")
        (filler := disk.folder / "filler").write_bytes(bytes(shutil.disk_usage(disk.folder).free - room))
        try:
            database.open_store(folder / "state").close()
            refused = False
        except HtmedicError as error:
            refusals.append(refused := str(error))
        filler.unlink()
        assert not refused or content(folder) == before
        assert_it_reads_whole(folder, tmp_path / "scratch")
        shutil.rmtree(folder)
        if not refused:
            break
    assert len(refusals) > 1 and not refused
    assert [each for each in refusals if "is full" not in each] == []


@slow
@isolated
def test_a_controller_with_no_room_for_it_says_so_and_starts_once_there_is(tmp_path):
    disk, medic = SmallDisk(tmp_path / "state", 16), Medic(tmp_path, "controller")
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    (filler := disk.folder / "filler").write_bytes(bytes(shutil.disk_usage(disk.folder).free - (100 << 10)))
    assert medic.start().stop() == 1
    assert "is full" in medic.log.read_text() and "Traceback" not in medic.log.read_text()
    filler.unlink()
    assert_it_reads_whole(tmp_path, tmp_path.with_name(f"{tmp_path.name}-scratch"))
    assert_it_is_served(tmp_path)

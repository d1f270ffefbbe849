import random
import sqlite3
from contextlib import closing

import pytest

from htmedic_agent import spool as spool_module
from htmedic_agent.spool import Spool
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.eventlog.follow import Position
from htmedic_protocol.messages import MessageKind


@pytest.fixture
def path(tmp_path):
    return tmp_path / "spool.db"


def held(spool):
    return [(batch.number, batch.body) for batch in spool.after(0, 1000)[1]]


def test_a_restart_keeps_the_identity_the_batches_and_the_logs_position(path):
    with closing(Spool(path, 1000)) as first:
        first.add(MessageKind.SAMPLES, b"one")
        first.add(MessageKind.EVENTS, b"two", ("log", Position(7, 99)))
        first.acknowledge(1)
    with closing(Spool(path, 1000)) as second:
        assert (second.id, held(second), second.position("log")) == (first.id, [(2, b"two")], Position(7, 99))
        second.acknowledge(2)
    with closing(Spool(path, 1000)) as third:
        third.add(MessageKind.SAMPLES, b"three")
        assert held(third) == [(3, b"three")], "a number is never used again"


def test_a_full_spool_drops_the_oldest_samples_and_only_then_events(path):
    spool = Spool(path, 300)
    for kind in (MessageKind.EVENTS, MessageKind.SAMPLES, MessageKind.SAMPLES, MessageKind.SAMPLES, MessageKind.EVENTS):
        spool.add(kind, bytes(100))
    assert ([number for number, _ in held(spool)], spool.size_bytes) == ([1, 4, 5], 300)
    assert spool.after(3, 1)[0] == 1, "the controller is not told to wait for a batch that was dropped"
    for _ in range(2):
        spool.add(MessageKind.EVENTS, bytes(100))
    assert [number for number, _ in held(spool)] == [5, 6, 7]


def test_the_file_stays_near_its_limit_and_shrinks_when_emptied(path):
    with closing(Spool(path, 2 << 20)) as spool:
        for _ in range(150):
            spool.add(MessageKind.SAMPLES, bytes(50_000))
    assert 2e6 < path.stat().st_size < 2.4e6
    with closing(Spool(path, 2 << 20)) as spool:
        spool.acknowledge(150)
    assert path.stat().st_size < 100_000


def test_a_spool_restored_from_an_image_takes_a_new_identity_and_loses_nothing(path):
    spool = Spool(path, 1000)
    for body in (b"old", b"new", b"newer"):
        spool.add(MessageKind.SAMPLES, body)
    spool.acknowledge(1)
    old_id = spool.id
    spool.take_new_identity()
    assert spool.id != old_id and (held(spool), spool.last_number) == ([(1, b"new"), (2, b"newer")], 2)


def test_a_batch_keeps_the_clock_that_stamped_it_until_the_node_reboots(path, monkeypatch):
    booted_ms = spool_module.BOOTED_MS
    with closing(Spool(path, 1000)) as spool:
        spool.add(MessageKind.SAMPLES, b"before the clock was set")
    monkeypatch.setattr(spool_module, "BOOTED_MS", booted_ms - 7_200_000)
    with closing(Spool(path, 1000)) as spool:
        assert spool.after(0, 1)[1][0].clock == booted_ms
    monkeypatch.setattr(spool_module.Procfs, "boot_id", lambda _: b"another boot")
    with closing(Spool(path, 1000)) as spool:
        assert spool.after(0, 1)[1][0].clock == booted_ms - 7_200_000


def test_a_write_torn_by_a_power_cut_costs_only_itself(path, tmp_path):
    spool, sizes = Spool(path, 1 << 20), []
    for number in range(5):
        spool.add(MessageKind.SAMPLES, bytes([number]) * 3000)
        sizes.append((tmp_path / "spool.db-wal").stat().st_size)
    for whole, size in enumerate(sizes[1:], 1):
        copy = tmp_path / f"copy{whole}.db"
        copy.write_bytes(path.read_bytes())
        copy.with_suffix(".db-wal").write_bytes((tmp_path / "spool.db-wal").read_bytes()[: size - 100])
        with closing(Spool(copy, 1 << 20)) as torn:
            assert (torn.id, held(torn), torn.problem) == (spool.id, held(spool)[:whole], None)


def test_a_ruined_spool_is_set_aside_and_reported(path):
    path.write_bytes(b"ruined" * 1000)
    spool = Spool(path, 1000)
    assert spool.add(MessageKind.SAMPLES, b"one") and held(spool) == [(1, b"one")]
    assert "was damaged" in spool.problem and path.with_suffix(".damaged").read_bytes() == b"ruined" * 1000


def test_after_any_damage_the_spool_goes_on(path, tmp_path):
    with closing(Spool(path, 1 << 20)) as spool:
        for _ in range(8):
            spool.add(MessageKind.EVENTS, bytes(300), ("log", Position(7, 99)))
    sound, chance = path.read_bytes(), random.Random(1)
    used = [offset for offset, byte in enumerate(sound) if byte and not 60 <= offset < 64]  # not its version
    for attempt in range(150):
        data = bytearray(sound)
        for offset in chance.sample(used, 3):
            data[offset] = chance.randrange(256)
        copy = tmp_path / f"{attempt}.db"
        copy.write_bytes(data[: chance.choice([len(data), len(data), chance.randrange(len(data))])])
        with closing(Spool(copy, 1 << 20)) as spool:
            spool.position("log")
            held(spool)
            spool.acknowledge(spool.last_number)
            assert spool.add(MessageKind.SAMPLES, b"new") or spool.add(MessageKind.SAMPLES, b"new"), spool.problem
            assert held(spool)[-1:] == [(spool.last_number, b"new")], attempt


def test_a_newer_spool_is_refused_and_left_untouched(path):
    Spool(path, 1000).close()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(HtmedicError, match="written by a newer htmedic"):
        Spool(path, 1000)
    assert path.read_bytes() == before


def test_a_spool_that_cannot_be_opened_says_why(path):
    path.mkdir()
    with pytest.raises(HtmedicError, match=r"cannot open the spool .*spool\.db"):
        Spool(path, 1000)

"""The store's versions, and the sample history."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htmedic.store.database import STATE_FILE, large_transaction, open_store, read_meta, write_meta
from htmedic.store.history import SEGMENT_S, HistoryWriter, read_series, segments
from htmedic.store.minutes import few_trees
from htmedic.store.rollup import Retention, tend
from htmedic.store.schema import MIGRATIONS
from htmedic.store.series import pack_series, unpack_series
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.messages import Process, Sweep, Tree
from htmedic_protocol.metrics import Sample
from htmedic_protocol.wire import encode_sweep, pack_processes

START = 1_800_000_000
ROLL_UP = Retention(raw_s=0, samples_s=1e6, quota_bytes=1 << 30)


def test_a_migration_keeps_the_data_and_one_that_fails_changes_nothing(tmp_path):
    with closing(open_store(tmp_path)) as db:
        write_meta(db, "kept", 7)
    step = "CREATE TABLE later (x);"
    with pytest.raises(HtmedicError, match="cannot open"):
        open_store(tmp_path, migrations=[*MIGRATIONS, step, "NONSENSE;"])
    with closing(open_store(tmp_path, migrations=[*MIGRATIONS, step])) as db:
        assert (read_meta(db, "kept"), db.execute("SELECT * FROM later").fetchall()) == (7, [])


def test_only_a_large_transaction_keeps_its_copies_of_pages_in_a_file(tmp_path):
    in_a_file, in_memory = (1,), (2,)
    with closing(open_store(tmp_path)) as db:
        with pytest.raises(sqlite3.OperationalError), large_transaction(db):
            assert db.execute("PRAGMA temp_store").fetchone() == in_a_file
            db.execute("DELETE FROM nothing_at_all")
        assert db.execute("PRAGMA temp_store").fetchone() == in_memory


def test_a_newer_store_is_refused_and_left_untouched(tmp_path):
    open_store(tmp_path, migrations=[*MIGRATIONS, "CREATE TABLE later (x);"]).close()
    before = (tmp_path / STATE_FILE).read_bytes()
    with pytest.raises(HtmedicError, match="upgrade htmedic"):
        open_store(tmp_path)
    assert (tmp_path / STATE_FILE).read_bytes() == before


def test_a_file_that_is_no_store_is_named(tmp_path):
    (tmp_path / STATE_FILE).write_text("not a database" * 100)
    with pytest.raises(HtmedicError, match="restore a backup"):
        open_store(tmp_path)


@pytest.fixture
def history(tmp_path):
    """Three hours of one run, every 10 s, with a spike in the first minute. Each batch is stored twice."""
    with closing(HistoryWriter(tmp_path)) as writer:
        for time in range(START, START + 3 * SEGMENT_S, 10):
            sample = Sample(7, time * 1000, cpu_user_ms=time - START, demand_kib=9999 if time == START + 20 else 100)
            (body,) = encode_sweep(Sweep([sample, Sample(8, time * 1000)], trees=[Tree(7, time * 1000, 1, b"\x90")]))
            writer.add("a", body, 0, time)
            writer.add("a", body, 0, time)
        writer.commit()
    return tmp_path


def read(folder):
    return read_series(folder, "a", 7, START, START + 3 * SEGMENT_S)


def test_roll_up_keeps_a_point_a_minute_with_its_maximum(history):
    assert len(read(history).samples) == 1080
    tend(history, ROLL_UP, START + 4 * SEGMENT_S)
    assert {kind for _, kind in segments(history)} == {"minutes"}
    points = sorted(read(history).samples.values())
    assert (len(points), len(read(history).trees)) == (180, 6)
    assert [(each.demand_kib, each.cpu_user_ms) for each in points[:2]] == [(9999, 50), (100, 110)]


def test_roll_up_keeps_a_tree_every_ten_minutes_only_while_its_processes_change():
    def tree(minute, command):
        process = Process(10, 1, 0, "R", 0, cpu_ms=minute, rss_kib=minute, threads=1, flags=0, command=command)
        return Tree(7, (START + 60 * minute) * 1000, 1, pack_processes([process]))

    trees = [tree(minute, ("fetch", "unpack", "work")[min(minute // 10, 2)]) for minute in range(90)]
    damaged = Tree(7, (START + 60 * 95) * 1000, 1, pack_processes([[{}] + [0] * 9]))
    assert [each.time_ms // 60_000 - START // 60 for each in few_trees([*trees, damaged])] == [9, 19, 29, 59, 89, 95]


@pytest.mark.parametrize("kind", ["raw", "minutes"])
def test_a_damaged_file_costs_only_its_own_hour(history, kind):
    if kind == "minutes":
        tend(history, ROLL_UP, START + 4 * SEGMENT_S)
    (history / f"{kind}-{START + SEGMENT_S}.db").write_bytes(b"\xff" * 8192)
    HistoryWriter(history).close()
    tend(history, ROLL_UP, START + 4 * SEGMENT_S)
    assert (len(read(history).samples), len(read(history).unreadable)) == (120, 1)


@pytest.mark.parametrize("limit", [{"samples_s": 1}, {"quota_bytes": 1}])
def test_age_and_the_quota_delete_all_but_the_hour_being_written(history, limit):
    tend(history, ROLL_UP._replace(**limit), START + 2.5 * SEGMENT_S)
    assert segments(history) == [(START + 2 * SEGMENT_S, "raw")]


def test_a_newer_history_file_is_refused(history):
    with closing(sqlite3.connect(history / f"raw-{START}.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(HtmedicError, match="newer htmedic"):
        HistoryWriter(history)


@given(st.lists(st.tuples(st.integers(0, 1 << 61), st.none() | st.integers(0, 1 << 61)), min_size=1))
def test_a_packed_series_comes_back_as_it_went(values):
    points = [Sample(7, time_ms, demand_kib=demand_kib) for time_ms, demand_kib in values]
    assert unpack_series(7, pack_series(points)) == points

"""A large pool's sums and orders, which are taken in the background."""

import re
from unittest.mock import Mock, call

import pytest

from htmedic.console import surveying
from htmedic.views.census import census
from htmedic.views.reading import open_reader


@pytest.fixture
def pool(stored):
    for proc in range(6):
        stored.job(1, proc, "running", f"n{proc % 3}", 100 + 50 * proc, owner="zelda" if proc % 2 else "alice")
    stored.job(2, 0, "completed", "n1", 900)
    return stored


def make_large(monkeypatch):
    monkeypatch.setattr("htmedic.views.census.MANY_RUNNING", 1)
    monkeypatch.setattr("htmedic.views.census._NODES_AT_ONCE", 2)
    monkeypatch.setattr("htmedic.views.jobs._MANY", 1)


def sums(pool, owner=None):
    with open_reader(pool.state_dir, owner) as reader:
        taken = census(reader)
    return taken.usage(), taken.slots()


def test_a_census_by_nodes_has_the_sums_of_one_query_and_shows_an_owner_only_theirs(pool, monkeypatch):
    expected, waste = [sums(pool), sums(pool, "alice")], pool.get("waste")["total"]
    assert [usage.measured_jobs for usage, _ in expected] == [6, 3]
    make_large(monkeypatch)
    assert [sums(pool), sums(pool, "alice")] == expected
    surveying.take_census(pool.state_dir, lambda _: None)
    pool.job(3, 0, "running", "n1", 100, owner="alice")
    assert [sums(pool), sums(pool, "alice")] == expected
    assert pool.get("waste")["total"] == pytest.approx(waste)


def test_a_census_lets_the_log_be_emptied_whenever_it_rests(pool, monkeypatch):
    make_large(monkeypatch)
    blocked = []

    def write_and_empty_the_log(_):
        pool.db.execute("UPDATE nodes SET seen = seen + 1")
        blocked.append(pool.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])

    surveying.take_census(pool.state_dir, write_and_empty_the_log)
    assert len(blocked) > 1 and not any(blocked)


def test_an_attempt_that_ends_after_a_census_is_not_counted_twice(pool, monkeypatch):
    make_large(monkeypatch)
    add = f"REPLACE INTO usage VALUES (?, 'ap', 'alice', 'b', 1, 1, ?{', 0' * 13})"
    pool.db.execute(add, (pool.now // 3600, 10))
    surveying.take_census(pool.state_dir, lambda _: None)
    before = pool.get("waste")["total"]["attempts"]
    pool.db.execute(add, (pool.now // 3600, 11))
    assert pool.get("waste")["total"]["attempts"] == before >= 16


def test_a_row_that_waits_for_its_turn_to_be_saved_counts_while_its_node_reports(pool, monkeypatch):
    pool.db.execute("UPDATE runs SET sampled = sampled - 450")
    pool.db.executemany(
        "REPLACE INTO nodes (name, seen, missing_batches, clock_offset_s, running) VALUES (?, ?, 0, 0, 2)",
        [("n0", pool.now), ("n1", pool.now), ("n2", pool.now - 450)],
    )
    assert sums(pool)[0].measured_jobs == 4  # a steady job's summary can be that old before it is saved
    pool.db.execute("UPDATE runs SET sampled = sampled - 100")
    assert sums(pool)[0].measured_jobs == 0
    monkeypatch.setattr("htmedic.views.census.running_in_the_pool", lambda _: 1_000_000)
    assert sums(pool)[0].measured_jobs == 4


@pytest.mark.parametrize("equal_peaks", [False, True])
@pytest.mark.parametrize("sort", ["memory", "-memory", "attempts", "-attempts", "request", "-request"])
def test_a_kept_order_is_the_true_one_and_says_its_age(pool, monkeypatch, sort, equal_peaks):
    monkeypatch.setattr("htmedic.console.pages._ROWS", 3)
    monkeypatch.setattr("htmedic.views.census._EXTREMES", 4)
    if equal_peaks:
        pool.db.execute("UPDATE runs SET known_kib = 102400")
    address, rows = f"/jobs?state=running&sort={sort}", re.compile('<tr id="job-[^"]*')
    fresh = pool.web.get(address).text
    make_large(monkeypatch)
    surveying.take_census(pool.state_dir, lambda _: None)
    kept = pool.web.get(address).text
    assert rows.findall(kept) == rows.findall(fresh) != []
    assert "Ranked" in kept and "Ranked" not in fresh


def test_a_job_that_moves_to_another_node_during_a_census_is_ranked_once(pool, monkeypatch):
    def move_from_the_first_node_to_the_last(_):
        pool.db.execute("UPDATE runs SET node = 'n2' WHERE key = (SELECT run FROM jobs WHERE proc = 3)")
        pool.db.execute("UPDATE jobs SET node = 'n2' WHERE proc = 3")

    monkeypatch.setattr("htmedic.console.pages._ROWS", 5)
    address, rows = "/jobs?state=running&sort=-memory", re.compile('<tr id="job-[^"]*')
    fresh = pool.web.get(address).text
    make_large(monkeypatch)
    surveying.take_census(pool.state_dir, move_from_the_first_node_to_the_last)
    kept = pool.web.get(address).text
    assert rows.findall(kept) == rows.findall(fresh) and "Ranked" in kept


@pytest.mark.parametrize("query", ["sort=-memory", "sort=owner&state=running", "sort=id&search=zel"])
def test_an_export_in_parts_is_that_of_one_query(pool, monkeypatch, query):
    clients = pool.web, pool.client_for("zelda", owner="zelda")
    whole = [each.get(f"/api/v1/jobs.csv?{query}").text for each in clients]
    make_large(monkeypatch)
    monkeypatch.setattr("htmedic.views.jobs._ROWS_AT_ONCE", 2)
    assert [each.get(f"/api/v1/jobs.csv?{query}").text for each in clients] == whole
    assert all(text.count("zelda") >= 3 for text in whole)


def test_work_in_the_background_goes_on_after_any_fault(monkeypatch, tmp_path):
    work = Mock(side_effect=[ValueError("a row that no answer can hold"), 5, SystemExit])
    monkeypatch.setattr(surveying, "time", clock := Mock())
    with pytest.raises(SystemExit):
        surveying._for_ever(work, tmp_path)
    assert clock.sleep.call_args_list == [call(60), call(5)]

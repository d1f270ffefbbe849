"""What keeps a controller that is behind from staying behind."""

import asyncio
import itertools
import shutil
import time
from contextlib import closing

from structlog.testing import capture_logs

from htmedic.control import listings
from htmedic.ingest import inbox as inbox_module
from htmedic.ingest.inbox import Inbox, Letter
from htmedic.ingest.overflow import Overflow
from htmedic.pool import run_saves
from htmedic.pool.changes import Changes
from htmedic.pool.nodes import Node
from htmedic.pool.run_saves import SAVE_USAGE_EVERY_S
from htmedic.pool.runs import Run
from htmedic.pool.state import Pool
from htmedic.store.checkpoints import Checkpoints
from htmedic.store.database import connect
from htmedic_agent.summing_up import RunningSummary
from htmedic_protocol.messages import Batch, MessageKind, NodeStatus, Sweep
from htmedic_protocol.metrics import Sample
from tests.support.waiting import wait_for

START = 1_800_000_000


def letter(node, number, kind=MessageKind.SAMPLES, size_bytes=50_000):
    return Letter(node, "key", b"peer", float(number), Batch(kind, bytes(16), number, number - 1, 0, bytes(size_bytes)))


def emptied(inbox):
    taken = []
    while inbox:
        taken += [(each.node, each.batch.number) for each in inbox.take()]
    return taken


def test_an_access_point_does_not_wait_for_the_fleet_and_keeps_its_own_order():
    inbox = Inbox()
    for node in "abcd":
        inbox.put(letter(node, 1), 0)
    for number, kind in enumerate((MessageKind.SAMPLES, MessageKind.EVENTS, MessageKind.EVENTS), 1):
        inbox.put(letter("ap", number, kind), 0)
    assert emptied(inbox) == [("ap", 1), ("a", 1), ("ap", 2), ("b", 1), ("ap", 3), ("c", 1), ("d", 1)]


def test_a_node_with_many_batches_waiting_delays_another_by_one_turn():
    inbox = Inbox()
    for number in range(1, 101):
        inbox.put(letter("many", number, size_bytes=12_000), 0)
    inbox.put(letter("one", 1), 0)
    assert emptied(inbox).index(("one", 1)) == 4


def test_the_inbox_is_full_at_its_limit_and_has_room_again(monkeypatch):
    monkeypatch.setattr(inbox_module, "MOST_WAITING_BYTES", 120_000)
    inbox, fullness = Inbox(), []
    for node in "abc":
        inbox.put(letter(node, 1), 0)
        fullness.append(inbox.is_full)
    inbox.take()
    assert (fullness, inbox.is_full) == ([False, False, True], False)


def test_batches_that_the_disk_refuses_stay_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(inbox_module, "_OVERFLOW_AT_BYTES", 0)
    inbox = Inbox(tmp_path / "gone")
    inbox.put(letter("a", 1), 0)
    assert inbox.take() == [letter("a", 1)]


def test_a_batch_that_the_disk_returns_cut_short_is_left_for_its_node_to_send_again(monkeypatch, tmp_path):
    monkeypatch.setattr(inbox_module, "_OVERFLOW_AT_BYTES", 0)
    inbox = Inbox(tmp_path)
    inbox.put(letter("a", 1), 0)
    monkeypatch.setattr("os.pread", lambda descriptor, size_bytes, offset: bytes(4096))
    assert inbox.take() == []


def test_a_busy_store_is_copied_from_its_log_while_it_is_written(tmp_path):
    path = tmp_path / "busy.db"
    with closing(connect(path)) as db, closing(Checkpoints(db, path, every_rows=10)) as checkpoints:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (body)")

        def has_outgrown_its_log():
            db.executemany("INSERT INTO t VALUES (zeroblob(4000))", [()] * 10)
            checkpoints.after_commit()
            return path.stat().st_size > 2 * (tmp_path / "busy.db-wal").stat().st_size

        wait_for(has_outgrown_its_log, "the log to be used again")


def test_a_log_that_a_reader_made_long_is_cut_back(tmp_path, monkeypatch):
    monkeypatch.setattr("htmedic.store.checkpoints._KEPT_BYTES", 500_000)
    path, log = tmp_path / "busy.db", tmp_path / "busy.db-wal"
    with closing(connect(path)) as db, closing(Checkpoints(db, path, every_rows=1)) as checkpoints:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (body)")

        def size_after_a_commit(row_bytes=10):
            db.execute("INSERT INTO t VALUES (zeroblob(?))", (row_bytes,))
            checkpoints.after_commit()
            return log.stat().st_size

        with closing(connect(path)) as reader:
            reader.executescript("BEGIN; SELECT * FROM t")
            assert size_after_a_commit(5_000_000) > 5_000_000
        wait_for(lambda: size_after_a_commit() <= 500_000, "the log to be cut back")


def test_a_log_that_cannot_be_copied_is_reported_once(tmp_path):
    (damaged := tmp_path / "damaged.db").write_bytes(b"no database" * 1000)
    with (
        closing(connect(None)) as db,
        closing(Checkpoints(db, damaged, every_rows=0)) as checkpoints,
        capture_logs() as lines,
    ):
        for _ in range(3):
            checkpoints.after_commit()
            wait_for(checkpoints._copying.done, "the copy to fail")
            checkpoints.after_commit()
    assert [(line["path"], line["error"]) for line in lines] == [(str(damaged), "file is not a database")]


def test_a_restart_keeps_the_runs_of_a_node_that_reports_though_their_rows_are_old():
    pool, now = Pool(), START + 1000
    nodes = [Node("reporting", seen=now - 30), Node("silent", seen=START)]
    pool.restore((), nodes, [Run(node.name, 1, START, START, START, saved=START) for node in nodes])
    pool.tidy(now, nodes)
    assert [len(node.runs) for node in nodes] == [1, 0]
    nodes[0].seen = now = START + 4000
    pool.tidy(now, nodes)
    assert not nodes[0].runs


def test_every_node_of_a_large_pool_has_its_turn_and_few_at_once():
    pool = Pool()
    pool.restore((), [Node(f"n{number}") for number in range(1000)])
    turns = [pool.nodes_in_turn(second, at_once=4) for second in range(START, START + 250)]
    assert {len(turn) for turn in turns} == {4} and set(itertools.chain(*turns)) == set(pool.nodes.values())


def summed_up(summing_up, time_s, demand_kib):
    summing_up.take(Sample(1, time_s * 1000, 0, time_s, 0, demand_kib, processes=1, disk_kib=demand_kib), 0, False)
    return summing_up.tell(1)


def test_what_a_run_reached_before_its_agent_restarted_outlasts_every_later_summary():
    run, before, after = Run("a", 1, 0, 0, 0), RunningSummary(10), RunningSummary(10)
    for time_s, demand_kib in ((100, 500), (200, 900), (300, 400)):
        run.adopt(summed_up(before, time_s, demand_kib), 0)
    assert run.mirrors_its_agent
    for time_s in (400, 500, 600):
        run.adopt(summed_up(after, time_s, 300), 0)
        assert (run.latest.demand_kib, run.latest.max_demand_kib, run.slot_use.max_disk_kib) == (300, 900, 900)


def test_a_large_pool_saves_a_nodes_runs_together_and_leaves_none_out(monkeypatch):
    monkeypatch.setattr(run_saves, "_SAVES_A_SECOND", 0.02)
    pool, saves, agents = Pool(), [], [RunningSummary(10) for _ in range(6)]
    for turn, now in enumerate(range(START, START + 1500, 10)):
        summary = summed_up(agents[turn % 6], now, 100)._replace(run=turn % 6)
        status = NodeStatus(now * 1000, "1", 10_000, "v2", runs=6)
        pool.take_sweep(pool.node("a"), Sweep(status=status, summaries=[summary]), now)
        for run in pool.changes.runs:
            run.saved = now
        saves += [(now, len(pool.changes.runs))] if pool.changes.runs else []
        pool.changes = Changes()
    assert [(later - earlier, runs) for (earlier, _), (later, runs) in itertools.pairwise(saves[-3:])] == [(300, 6)] * 2


def test_a_waiting_node_is_overdue_after_a_second_and_then_within_an_agents_patience():
    inbox = Inbox()
    for each in (letter("served", 1), letter("waiting", 1), letter("waiting", 2)):
        inbox.put(each, 0)
    inbox.take()
    told = [(now, each.node) for now in range(40) for each in inbox.overdue(now)]
    assert told == [(1, "waiting"), (16, "waiting"), (31, "waiting")]


def minutes_between_saves(behind):
    pool, saves = Pool(), []
    pool.behind = behind
    for now in range(START, START + 20 * SAVE_USAGE_EVERY_S, 10):
        sweep = Sweep([Sample(1, now * 1000, processes=1)], status=NodeStatus(now * 1000, "1", 10_000, "v2"))
        pool.take_sweep(pool.node("a"), sweep, now)
        for run in pool.changes.runs:
            run.saved = now
            saves.append(now)
        pool.changes = Changes()
    return {(later - earlier) / 60 for earlier, later in itertools.pairwise(saves[-4:])}


def test_usage_is_saved_less_often_while_batches_queue_but_is_still_saved():
    assert (minutes_between_saves(behind=False), minutes_between_saves(behind=True)) == ({1}, {4})


def test_listings_that_hang_give_up_their_turns_and_those_that_work_do_so_only_late(monkeypatch):
    monkeypatch.setattr(listings, "_PATIENCE_S", 0)
    monkeypatch.setattr(listings, "_LONGEST_TURN", 200)

    async def listings_begun(progress, turns_of_the_loop=100, routine=False):
        turns, begun = listings.Listings(), []

        async def listing():
            async with turns.turn(progress, routine):
                begun.append(1)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(listing()) for _ in range(10)]
        for _ in range(turns_of_the_loop):
            await asyncio.sleep(0)
        return len(begun), len(tasks)

    assert asyncio.run(listings_begun(lambda: 7)) == (10, 10)
    assert asyncio.run(listings_begun(time.perf_counter_ns)) == (3, 10)
    assert asyncio.run(listings_begun(time.perf_counter_ns, routine=True)) == (1, 10)
    assert asyncio.run(listings_begun(time.perf_counter_ns, 1000)) == (10, 10)


def test_waiting_batches_leave_room_on_the_disk_for_the_store(tmp_path, monkeypatch):
    with closing(Overflow(tmp_path)) as overflow:
        place = overflow.put(b"first")
        monkeypatch.setattr("htmedic.ingest.overflow._LEFT_FREE_BYTES", shutil.disk_usage(tmp_path).total)
        assert overflow.put(b"second") is None
        assert overflow.take(place) == b"first"

"""Full disks, a full or torn spool, and damaged history."""

import base64
import os
import random
import signal
import time
from contextlib import closing

import pytest

from htmedic.store.history import RAW, SEGMENT_S, HistoryWriter, read_series, segment_path, segment_start
from htmedic_protocol.messages import Sweep
from htmedic_protocol.metrics import Sample
from htmedic_protocol.sockets import WINDOW
from htmedic_protocol.wire import encode_sweep
from tests.faults.fleet import SEED, Controller, Node, slow
from tests.faults.isolation import SmallDisk, isolated
from tests.support.waiting import wait_for


def test_an_outage_that_fills_the_spool_is_counted(tmp_path, medic):
    chance = random.Random(SEED)
    with Node(tmp_path, "n1", medic, spool_size=1) as node:
        node.wait_for_more()
        medic.stop()
        node.wait_for_backlog(2 * WINDOW)  # what the socket already holds may still arrive
        node.log_events(1500, lambda: base64.b64encode(chance.randbytes(1000)).decode())
        node.wait_until_spooled()
        medic.start()
        lost = node.audit(missing=True)
        assert f"{lost} messages lost" in medic.run("nodes").stdout
        assert "Samples were lost on 1 node" in medic.attention()


@isolated
def test_the_controllers_disk_is_full(tmp_path):
    disk = SmallDisk(tmp_path / "state", 16)
    with Controller(tmp_path) as medic, Node(tmp_path, "n1", medic) as node:
        node.wait_for_more()
        with disk.full():
            medic.wait_for_problem("is full")
            node.wait_for_backlog(30)
            assert "is full" in medic.run("status").stdout
        node.audit(stored_twice=True)
        medic.wait_for_status(lambda status: "is full" not in str(status["problems"]))


@slow
@isolated
def test_the_controller_is_killed_while_its_disk_is_full(tmp_path):
    disk = SmallDisk(tmp_path / "state", 16)
    with Controller(tmp_path) as medic, Node(tmp_path, "n1", medic) as node:
        node.wait_for_more()
        with disk.full():
            medic.wait_for_problem("is full")
            node.wait_for_backlog(30)
            medic.stop(signal.SIGKILL)
        medic.start()
        node.audit(stored_twice=True)


@slow
@isolated
def test_the_nodes_disk_is_full(tmp_path, medic):
    disk = SmallDisk(tmp_path / "disk", 4)
    with Node(tmp_path, "n1", medic, state_dir=disk.folder) as node:
        node.wait_for_more()
        with disk.full():
            medic.wait_for_node("n1", lambda found: "disk is full" in str(found["problems"]))
            node.log_events()
            node.wait_for_more(20)  # from memory
            node.stop()
            node.start()
            node.log_events()
            node.wait_for_more(20)
        medic.wait_for_node("n1", lambda found: not found["problems"])
        node.audit()


@slow
@pytest.mark.parametrize("seed", range(3))
def test_a_spool_torn_in_its_last_write(medic, node, seed):
    medic.stop()
    node.wait_for_backlog(20)
    node.stop(signal.SIGKILL)
    log = node.state_dir / "spool.db-wal"
    os.truncate(log, log.stat().st_size - random.Random(SEED + seed).randrange(1, 4000))
    medic.start()
    node.start()
    node.audit()


@slow
def test_a_ruined_spool_costs_what_waited_in_it_and_says_so(medic, node):
    medic.stop()
    node.wait_for_backlog()
    node.stop()
    with open(node.state_dir / "spool.db", "r+b") as spool:
        spool.write(bytes(2000))
    medic.start()
    node.start()
    medic.wait_for_node("n1", lambda found: "was damaged" in str(found["problems"]))
    node.audit()


@slow
def test_a_damaged_history_file_costs_only_itself(tmp_path):
    medic, now = Controller(tmp_path), segment_start(time.time())
    folder, hours = medic.state_dir / "history", [now - back * SEGMENT_S for back in (5, 4, 3, 0)]
    medic.state_dir.mkdir()
    with closing(HistoryWriter(folder)) as history:
        for start in hours:
            history.add("old", next(encode_sweep(Sweep([Sample(1, start * 1000)]))), 0, start)
        history.commit()
    for start in hours[1::2]:  # one that is to be rolled up, and the one being written
        with open(segment_path(folder, RAW, start), "r+b") as file:
            file.seek(4096)
            file.write(random.Random(SEED).randbytes(8192))
    with medic, Node(tmp_path, "n1", medic) as node:
        wait_for(lambda: medic.attention().count("A history file was damaged") == 2, medic.attention)
        wait_for(lambda: not segment_path(folder, RAW, hours[2]).exists(), "the roll-up")
        node.audit()
        series = read_series(folder, "old", 1, hours[0], now)
        assert (sorted(series.samples), len(series.unreadable)) == ([hours[0] * 1000, hours[2] * 1000], 2)

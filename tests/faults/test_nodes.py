"""Nodes with a wrong clock, a new disk, a bad key or bad manners."""

import shutil
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
import zmq

from htmedic.ingest.enrolment import controller_keys
from htmedic.store.history import read_series
from htmedic_protocol.keys import ensure_key_pair, new_key_pair
from htmedic_protocol.messages import Batch, MessageKind, Sweep
from htmedic_protocol.metrics import Sample
from htmedic_protocol.sockets import agent_socket
from htmedic_protocol.wire import encode_batch, encode_sweep
from tests.faults.fleet import Node, slow
from tests.support.needs import unavailable

HOUR_S = 3600


def wrong_clock(path, offset_s):
    """The environment for one process whose wall clock is off by what `path` says."""
    library = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None) or unavailable("needs libfaketime")
    set_clock(path, offset_s)
    faked = {"FAKETIME_TIMESTAMP_FILE": str(path), "FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    return faked | {"LD_PRELOAD": str(library)}


def set_clock(path, offset_s):
    path.with_suffix(".new").write_text(f"{offset_s:+}\n")
    path.with_suffix(".new").replace(path)


def assert_dated_truly(medic, node, began):
    run = node.sweeps()[-1].samples[0].run
    series = read_series(medic.state_dir / "history", node.name, run, began, time.time())
    times = [sample.time_ms / 1000 for sample in series.samples.values()]
    assert began - 60 < min(times) and max(times) < time.time() + 60


@slow
@pytest.mark.parametrize("offset_s", [5 * HOUR_S, -5 * HOUR_S])
def test_a_clock_that_is_hours_off_and_then_steps_back(tmp_path, medic, offset_s):
    began, clock = time.time(), tmp_path / "clock"
    with Node(tmp_path, "n1", medic, env=wrong_clock(clock, offset_s)) as node:
        medic.wait_for_node("n1", lambda found: abs((found["clock_offset_s"] or 0) + offset_s) < 60)
        assert f"{'ahead' if offset_s > 0 else 'behind'}" in medic.run("nodes").stdout
        set_clock(clock, offset_s - 2 * HOUR_S)
        node.wait_for_more(10)
        medic.stop()
        node.wait_for_backlog()  # stamped by the old clock, and sent by an agent that has only known the new one
        node.stop()
        medic.start()
        node.start()
        node.audit()
        medic.wait_for_node("n1", lambda found: abs(found["clock_offset_s"] + offset_s - 2 * HOUR_S) < 60)
        assert_dated_truly(medic, node, began)


@slow
@pytest.mark.parametrize("key", ["kept", "new"])
def test_a_node_is_rebuilt_with_the_same_name_and_an_empty_spool(medic, node, key):
    node.wait_for_more(20)
    node.stop(signal.SIGKILL)
    old_key = (node.state_dir / "node.key").read_text()
    shutil.rmtree(node.state_dir)
    public = ensure_key_pair(node.state_dir / "node.key").public
    if key == "kept":
        (node.state_dir / "node.key").write_text(old_key)
    else:
        medic.run("keys", "enrol", "n1", public, "--replace")
    node.start()  # and ships its event log from the start again
    node.audit()
    assert [each["name"] for each in medic.get("nodes")["nodes"]] == ["n1"]


@slow
def test_a_node_is_restored_from_an_image_with_an_old_spool(tmp_path, medic, node):
    node.stop()
    shutil.copytree(node.state_dir, tmp_path / "image")
    node.start()
    node.log_events()
    node.wait_for_more(30)
    node.stop()
    known = len(node.batches)
    shutil.copytree(tmp_path / "image", node.state_dir, dirs_exist_ok=True)
    medic.stop()
    node.start()
    node.wait_for_backlog(10)  # beyond the numbers that the controller has seen
    spooled = [body for kind, body in node.batches.values() if kind == MessageKind.SAMPLES]
    assert len(node.batches) > known
    medic.start()
    node.audit(stored_twice=True, also=spooled)


@slow
def test_an_unknown_key_is_refused_until_it_is_enrolled(tmp_path, medic):
    node = Node(tmp_path, "n1", medic)
    medic.run("keys", "revoke", "n1")
    with node:
        assert node.key in medic.wait_for_notice("unauthenticated")
        node.wait_for_backlog()
        assert (node.acknowledged(), medic.get("nodes")["nodes"]) == ([], [])
        node.enrol()
        node.audit()


@slow
def test_a_key_is_revoked_on_a_live_connection(medic, node):
    medic.run("keys", "revoke", "n1")
    medic.wait_for_notice("unauthenticated")
    taken = medic.get("status")["messages"]["accepted"]
    node.wait_for_backlog(30)
    assert (medic.node("n1")["state"], medic.get("status")["messages"]["accepted"]) == ("revoked", taken)
    node.enrol()
    node.audit()


@slow
def test_one_node_floods_and_the_others_lose_nothing(medic, node):
    keys, done = new_key_pair(), threading.Event()
    medic.run("keys", "enrol", "flooder", keys.public)
    body = next(encode_sweep(Sweep([Sample(run, 1) for run in range(5000)])))

    def flood():
        server_key, number = controller_keys(medic.state_dir).public, 0
        with zmq.Context() as context, agent_socket(context, keys, server_key, medic.address) as socket:
            socket.sndtimeo = 100
            while not done.is_set():
                with suppress(zmq.Again):
                    socket.send(encode_batch(Batch(MessageKind.SAMPLES, bytes(16), number + 1, 0, 0, body)))
                    number += 1

    (thread := threading.Thread(target=flood)).start()
    try:
        assert "flooder" in medic.wait_for_notice("too_fast")
        node.wait_for_more(50)
        node.audit()
        assert medic.node("n1")["state"] == "reporting"
        assert medic.memory_mb() < 300
    finally:
        done.set()
        thread.join()

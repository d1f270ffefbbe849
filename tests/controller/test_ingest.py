"""The controller's end of the link, over real CURVE sockets."""

import time

import pytest
import zmq

from htmedic.ingest import inbox
from htmedic.ingest.enrolment import Enrolment, controller_keys
from htmedic.ingest.inbox import Inbox
from htmedic.ingest.server import Server
from htmedic_agent.config import AgentConfig
from htmedic_agent.loop import Loop
from htmedic_agent.spool import Spool
from htmedic_agent.uplink import Uplink
from htmedic_protocol import wire
from htmedic_protocol.keys import ensure_key_pair, new_key_pair
from htmedic_protocol.messages import KEEP_WAITING, Batch, LogChunk, MessageKind, Sweep
from htmedic_protocol.metrics import Sample
from htmedic_protocol.sockets import agent_socket
from tests.support.waiting import wait_for

SPOOL = b"s" * 16
BODY = next(wire.encode_sweep(Sweep([Sample(1, 2)])))


def batch(number, previous=None, body=BODY, kind=MessageKind.SAMPLES, spool=SPOOL):
    return wire.encode_batch(Batch(kind, spool, number, number - 1 if previous is None else previous, 0, body))


class Link:
    def __init__(self, folder):
        self.keys, self.enrolment, self.context = controller_keys(folder), Enrolment(folder), zmq.Context()
        self.server = Server(self.keys, Enrolment(folder), "127.0.0.1:0", {}, folder)
        self.delivered, self.sockets = [], []

    def node(self, name=None, schedds=()):
        keys = new_key_pair()
        if name:
            self.enrolment.enrol(name, keys.public, schedds)
        self.sockets.append(agent_socket(self.context, keys, self.keys.public, self.server.address))
        return self.sockets[-1]

    def until(self, **counts):
        def reached():
            self.server.receive(self.delivered.append, 0.05)
            return all(self.server.counts[name] >= count for name, count in counts.items())

        wait_for(reached, lambda: f"{counts}; there are {self.server.counts}")

    def taken(self):
        return [(each.node, each.batch.number) for each in self.delivered if each.content]


@pytest.fixture
def link(tmp_path):
    link = Link(tmp_path)
    yield link
    link.context.destroy(0)
    link.server.close()


def test_a_batch_is_acknowledged_only_when_the_caller_says_that_it_is_kept(link):
    node = link.node("a")
    node.send(batch(1))
    link.until(accepted=1)
    assert link.server.marks == {("a", SPOOL): 1}
    assert not node.poll(0)
    link.server.acknowledge()
    assert node.poll(30_000) and wire.decode_ack(node.recv()) == (SPOOL, 1)


def test_a_repeat_is_dropped_and_a_batch_that_overtook_another_waits_for_it(link):
    node = link.node("a")
    for number in (1, 1, 3, 2, 3):
        node.send(batch(number))
    link.until(accepted=3, replayed=1, out_of_order=1)
    assert link.taken() == [("a", 1), ("a", 2), ("a", 3)]


def test_a_batch_that_must_be_sent_again_is_not_answered_as_if_it_were_waiting(link):
    node = link.node("a")
    node.send(batch(5))
    link.until(out_of_order=1)
    link.server.acknowledge()
    node.send(batch(1))
    link.until(accepted=1)
    link.server.acknowledge()
    assert node.poll(30_000) and wire.decode_ack(node.recv()) == (SPOOL, 1)


def test_what_a_full_spool_dropped_is_counted_and_a_rebuilt_node_starts_afresh(link):
    node = link.node("a")
    for message in (batch(1), batch(7, previous=0), batch(1, spool=b"n" * 16)):
        node.send(message)
    link.until(accepted=3)
    assert [each.missing for each in link.delivered] == [0, 5, 0]


def test_bad_messages_are_counted_and_hold_up_nothing(link):
    node = link.node("a")
    node.send(b"\xc1 nonsense")
    node.send_multipart([batch(1), b"more"])
    for message in (b"\x91\x63", batch(1, body=b"not zlib"), batch(2, kind=9), batch(3)):
        node.send(message)
    link.until(malformed=3, unknown_version=1, unknown_kind=1, accepted=1)
    assert link.taken() == [("a", 3)]


def test_an_oversize_message_costs_its_sender_the_connection_and_nobody_else_anything(link):
    large, other = link.node("a"), link.node("b")
    closed = large.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    large.send(batch(1, body=bytes(wire.MAX_MESSAGE_BYTES)))
    wait_for(lambda: link.until() or closed.poll(0), "the connection to close")
    other.send(batch(1))
    link.until(accepted=1)
    assert link.taken() == [("b", 1)]
    wait_for(lambda: link.until() or link.server.ended_connections == 1, "it to be counted")


def test_batches_beyond_the_room_in_memory_are_told_to_wait_and_then_taken_whole(link, monkeypatch):
    monkeypatch.setattr(inbox, "_OVERFLOW_AT_BYTES", 1)
    monkeypatch.setattr(inbox, "MOST_WAITING_BYTES", 20_000)
    bodies = {name: BODY + name.encode() * 50_000 for name in "abc"}
    nodes = [link.node(name) for name in bodies]
    link.node("first").send(batch(1))
    with monkeypatch.context() as busy:
        busy.setattr(Inbox, "take", lambda _: [])
        wait_for(lambda: link.until() or link.server.nodes_waiting, "one to wait in memory")
        for node, body in zip(nodes, bodies.values(), strict=True):
            node.send(batch(1, body=body))
        wait_for(lambda: link.until() or all(node.poll(0) for node in nodes), "each to be told")
    assert {wire.decode_ack(node.recv()).number for node in nodes} == {KEEP_WAITING}
    link.until(accepted=4)
    assert {each.node: each.batch.body for each in link.delivered} == bodies | {"first": BODY}


def test_an_unknown_key_is_refused(link):
    link.node().send(batch(1))
    link.until(unauthenticated=1)
    assert link.delivered == []


def test_a_revoked_key_stops_working_on_its_open_connection(link):
    node = link.node("a")
    node.send(batch(1))
    link.until(accepted=1)
    link.enrolment.revoke("a")
    node.send(batch(2))
    link.until(unauthenticated=1)
    assert link.taken() == [("a", 1)]


def test_only_an_access_point_may_send_its_schedds_events(link):
    body = wire.encode_chunk(LogChunk("second@ap.example", "f", 0, 0, None, 0, False, b""))
    for node in (link.node("ap.example"), link.node("worker"), link.node("alias", ("second@ap.example",))):
        node.send(batch(1, body=body, kind=MessageKind.EVENTS))
    link.until(accepted=2, forbidden=1)
    assert sorted(link.taken()) == [("alias", 1), ("ap.example", 1)]


def test_a_node_that_floods_is_refused_and_another_is_served(link):
    flooder, other = link.node("a"), link.node("b")
    for _ in range(30):
        flooder.send(batch(1, body=bytes(wire.MAX_BODY_BYTES)))
    link.until(too_fast=1)
    other.send(batch(1))
    link.until(accepted=1)
    assert link.taken() == [("b", 1)]


def test_a_restarted_agent_sends_one_batch_first_and_doubles_none_that_had_arrived(link, tmp_path):
    config = AgentConfig(tmp_path / "agent", link.server.address, link.keys.public)
    link.enrolment.enrol("a", ensure_key_pair(config.key_path).public)
    spool, loop = Spool(None, 1 << 20), Loop()
    for _ in range(30):
        spool.add(MessageKind.SAMPLES, BODY)
    earlier = link.node("a")
    for number in range(1, 11):
        earlier.send(batch(number, spool=spool.id))
    link.until(accepted=10)

    uplink = Uplink(loop, [spool], config)
    uplink.send()
    link.until(replayed=1)
    link.until()
    assert link.server.counts["accepted"] == 10

    def drained():
        link.until()
        link.server.acknowledge()
        loop.turn(0.01)
        return uplink.idle

    wait_for(drained, "the spool to empty")
    uplink.close()
    assert link.taken() == [("a", number) for number in range(1, 31)]


def test_an_agent_keeps_its_connection_while_a_busy_controller_says_to_wait(link, tmp_path, monkeypatch):
    config = AgentConfig(tmp_path / "agent", link.server.address, link.keys.public)
    link.enrolment.enrol("a", ensure_key_pair(config.key_path).public)
    spool, loop = Spool(None, 1 << 20), Loop()
    spool.add(MessageKind.SAMPLES, BODY)
    uplink = Uplink(loop, [spool], config)
    with monkeypatch.context() as busy:
        busy.setattr(Inbox, "take", lambda _: [])
        uplink.send()

        def told():
            link.until()
            loop.turn(0.01)
            return uplink._deadline > time.monotonic() + 25

        wait_for(told, "the agent to be told")
    assert not uplink.idle and not link.delivered
    link.until(accepted=1)
    link.server.acknowledge()
    wait_for(lambda: loop.turn(0.01) or uplink.idle, "the acknowledgement")
    uplink.close()
    assert link.taken() == [("a", 1)]

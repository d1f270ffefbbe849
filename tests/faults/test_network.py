"""An agent and its controller in two network namespaces."""

from contextlib import ExitStack, contextmanager

from tests.faults.fleet import EVERYTHING, Controller, Node, slow
from tests.faults.isolation import Network, call, isolated
from tests.support.waiting import wait_for

OLD, NEW, NODE = "192.0.2.1", "192.0.2.3", "192.0.2.2"


@contextmanager
def two_hosts(folder):
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{OLD} medic.test\n")
    call("mount", "--bind", folder / "hosts", "/etc/hosts")
    with Network(OLD, NODE) as network, Controller(folder, "*:9631") as medic, ExitStack() as stack:
        with network.on_the_node():
            node = stack.enter_context(Node(folder, "n1", medic, address="medic.test:9631"))
        node.wait_for_more()
        yield network, medic, node


@slow
@isolated
def test_a_partition(tmp_path):
    with two_hosts(tmp_path) as (network, medic, node):
        network.loss = 1
        node.wait_for_backlog()
        medic.wait_for_node("n1", "silent")
        assert "No word from 1 node" in medic.attention()
        network.loss = 0
        node.audit()
        medic.wait_for_node("n1", "reporting")


@isolated
def test_packet_loss_and_then_a_connection_that_dies_without_a_word(tmp_path):
    with two_hosts(tmp_path) as (network, medic, node):
        network.loss = 0.25 if EVERYTHING else 0.1
        while network.dropped < (100 if EVERYTHING else 5):
            node.log_events()
            node.wait_for_more(1)
        network.loss, network.dead = 0, set(network.connections)
        node.wait_for_backlog()
        node.audit()
        assert "no answer from the controller" in node.log.read_text()
        medic.wait_for_node("n1", "reporting")


@slow
@isolated
def test_the_controllers_address_changes(tmp_path):
    with two_hosts(tmp_path) as (_, medic, node):
        call("ip", "address", "del", f"{OLD}/24", "dev", "wire")
        call("ip", "address", "add", f"{NEW}/24", "dev", "wire")
        node.wait_for_backlog()
        wait_for(lambda: "no answer from the controller" in node.log.read_text(), "the agent to give up")
        medic.wait_for_node("n1", "silent")
        (tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n{NEW} medic.test\n")
        node.audit()
        medic.wait_for_node("n1", "reporting")

import pytest

from tests.faults.fleet import Controller, Node


@pytest.fixture
def medic(tmp_path):
    with Controller(tmp_path) as medic:
        yield medic


@pytest.fixture
def node(tmp_path, medic):
    with Node(tmp_path, "n1", medic) as node:
        node.log_events()
        node.wait_for_more()
        yield node

"""How the two ends of the link read an address. The fleet's tests connect by names with one kind of address or both."""

import socket

import pytest
import zmq

from htmedic_protocol import sockets
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.keys import new_key_pair


@pytest.fixture
def context():
    with zmq.Context() as context:
        yield context
        context.destroy(0)


@pytest.mark.parametrize(
    ("host", "uses_ipv6"),
    [("localhost", [True, False]), ("127.0.0.1", [False, False]), ("[::1]", [True, True])],
)
def test_only_for_a_name_has_an_agent_a_choice_of_ip(context, host, uses_ipv6):
    keys = new_key_pair()
    with socket.create_server(("127.0.0.1", 0)) as ours:
        address = f"{host}:{ours.getsockname()[1]}"
        made = [sockets.agent_socket(context, keys, keys.public, address, ipv6) for ipv6 in (True, False)]
        assert [bool(each.ipv6) for each in made] == uses_ipv6


@pytest.mark.parametrize(("found", "bound"), [(["::1"], "tcp://[::1]:"), (["::1", "127.0.0.1"], "tcp://127.0.0.1:")])
def test_a_controller_listens_on_the_address_of_a_name(context, monkeypatch, found, bound):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6 on loopback")
    answers = [socket.getaddrinfo(each, None, type=socket.SOCK_STREAM)[0] for each in found]
    monkeypatch.setattr(sockets, "getaddrinfo", lambda *_, **__: answers)
    listening = sockets.controller_socket(context, new_key_pair(), "medic.test:0")
    assert listening.last_endpoint.decode().startswith(bound)


def test_an_ipv6_address_without_brackets_is_shown_how():
    with pytest.raises(HtmedicError, match=r"such as \[2001:db8::1\]:9631"):
        sockets.endpoint("fd00::1")

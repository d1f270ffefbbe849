"""Both ends of the link. There is no way to make either without CURVE."""

import re
from contextlib import suppress
from socket import AF_INET, SOCK_STREAM, getaddrinfo, if_nameindex

import zmq

from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.keys import KeyPair
from htmedic_protocol.wire import MAX_MESSAGE_BYTES

DEFAULT_PORT = 9631
WINDOW = 16  # the most batches that an agent sends before it waits for an acknowledgement
Socket = zmq.Socket[bytes]
Context = zmq.Context[Socket]

_ZAP_ENFORCE_DOMAIN = 93  # refuse every client, where the default accepts them all, if no ZAP handler answers
_CURVE_OVERHEAD_BYTES = 33
_MAX_ACK_BYTES = 4096
_HOST = re.compile(r"[\w.-]+|\*|\[[\w:.%-]+\]", re.ASCII)
_PORT = re.compile(r"\d{1,5}", re.ASCII)


def next_window(window: int, waited_s: float) -> int:
    """It starts at 1, and opens beyond 4 only while answers are quick.

    What is sent waits in the controller's memory, also after its connection has been given up. A fleet that sent all it
    had to a controller that is behind would add gigabytes with each attempt.
    """
    return min(2 * window, WINDOW) if waited_s < 1 else max(window // 2, 4)


def endpoint(address: str) -> str:
    """`host`, `host:port` or `tcp://host:port` as a ZeroMQ endpoint. An IPv6 address is written in brackets."""
    host = address.strip().removeprefix("tcp://")
    port = str(DEFAULT_PORT)
    if ":" in host and not host.endswith("]"):
        host, _, port = host.rpartition(":")
    if not _HOST.fullmatch(host) or not _PORT.fullmatch(port) or int(port) > 65535:
        example = "[2001:db8::1]" if ":" in host else "medic.example.org"
        raise HtmedicError(f'"{address}" is not an address; write host:port, such as {example}:{DEFAULT_PORT}')
    return f"tcp://{host}:{port}"


def is_name(address: str) -> bool:
    """Whether its host is looked up, and so may be reached by either version of IP."""
    host, _ = _host_and_port(address)
    return not host.startswith("[") and not host.replace(".", "").isdigit()


def _host_and_port(address: str) -> tuple[str, str]:
    host, _, port = endpoint(address).removeprefix("tcp://").rpartition(":")
    return host, port


def _bindable(address: str) -> tuple[str, str]:
    """ZeroMQ binds to an address or an interface, but looks up no name. A name with both kinds of address gets IPv4."""
    host, port = _host_and_port(address)
    if host != "*" and is_name(address):
        with suppress(OSError, UnicodeError):  # the bind will fail, and say so
            if host not in dict(if_nameindex()).values():
                family, *_, found = min(getaddrinfo(host, None, type=SOCK_STREAM), key=lambda each: each[0] != AF_INET)
                host = str(found[0]) if family == AF_INET else f"[{found[0]!s}]"
    return host, port


def controller_socket(context: Context, keys: KeyPair, address: str) -> Socket:
    host, port = _bindable(address)
    socket = context.socket(zmq.ROUTER)
    socket.curve_server = True
    socket.curve_secretkey = bytes.fromhex(keys.secret)
    socket.zap_domain = b"htmedic"
    socket.setsockopt(_ZAP_ENFORCE_DOMAIN, 1)
    socket.maxmsgsize = MAX_MESSAGE_BYTES + _CURVE_OVERHEAD_BYTES
    socket.rcvhwm = 2 * WINDOW  # for each peer, so one that floods waits and the others do not
    socket.sndhwm = 2 * WINDOW
    socket.backlog = 4096
    socket.linger = 200
    socket.ipv6 = host == "*" or host.startswith("[")  # `*` takes IPv4 too, and only that where the kernel has no IPv6
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = 120
    try:
        socket.bind(f"tcp://{host}:{port}")
    except zmq.ZMQError as error:
        socket.close()
        raise HtmedicError(f"cannot listen for agents on {address}: {error.strerror}; change --listen") from None
    return socket


def agent_socket(context: Context, keys: KeyPair, controller_key: str, address: str, ipv6: bool = True) -> Socket:
    """ZeroMQ tries one address of a name. With `ipv6` that is its IPv6 address if it has one; without, its IPv4 address."""
    socket = context.socket(zmq.DEALER)
    socket.curve_serverkey = bytes.fromhex(controller_key)
    socket.curve_publickey = bytes.fromhex(keys.public)
    socket.curve_secretkey = bytes.fromhex(keys.secret)
    socket.maxmsgsize = _MAX_ACK_BYTES
    socket.linger = 0
    socket.ipv6 = ipv6 if is_name(address) else "[" in address
    socket.reconnect_ivl = 500
    socket.reconnect_ivl_max = 8000
    try:
        socket.connect(endpoint(address))
    except zmq.ZMQError as error:
        socket.close()
        raise HtmedicError(f'cannot use "{address}" as the controller\'s address: {error.strerror}') from None
    return socket

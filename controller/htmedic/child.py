"""Child processes that run one function, talk over a socket pair, and never outlive the controller."""

import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from htmedic_protocol.lifetime import die_with_parent


class Child:
    """Runs `function(connection, *arguments)`. Start it from a thread that lives as long as the child should."""

    def __init__(
        self, function: Callable[..., object], *arguments: object, descriptors: Sequence[int] = (), logs: bool = True
    ) -> None:
        """A child that never logs is spared the 10 MB that logging loads."""
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), function.__name__],  # the name is for `ps`
                pass_fds=[theirs.fileno(), *descriptors],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
        self.connection: Connection[Any, Any] = Connection(ours.detach())
        with suppress(BrokenPipeError, ConnectionResetError):  # whoever reads from it next will see that it has gone
            self.connection.send(sys.path)
            self.connection.send((function, arguments, logs))

    def stop(self, grace_s: float = 0.0) -> None:
        if grace_s:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(grace_s)
        self.process.kill()
        self.process.wait()
        self.connection.close()


def _main() -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends these to the whole group; the parent decides
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    connection: Connection[Any, Any] = Connection(int(sys.argv[1]))
    with suppress(EOFError, BrokenPipeError, ConnectionResetError):
        sys.path[:] = connection.recv()
        function, arguments, logs = connection.recv()
        if logs:
            import_module("htmedic_protocol.daemon").configure_logging()
        function(connection, *arguments)


if __name__ == "__main__":
    _main()

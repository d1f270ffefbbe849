"""One call in a process of its own, which is looked in on and never waited for. Unlike a thread, it can be ended."""

import os
import pickle
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from htmedic.child import Child

_TO_START_S = 30  # on a busy host


class ErrandFailure(NamedTuple):
    """It never holds an address, which is often a secret."""

    problem: str  # completes "The receiver ..."
    is_final: bool = False  # another try would end the same


def refusal(http_status: int) -> ErrandFailure:
    return ErrandFailure(f"answered {http_status}", is_final=http_status < 500 and http_status not in (408, 429))


class Errand:
    def __init__(self, allowed_s: float, function: Callable[..., ErrandFailure | None], *arguments: object) -> None:
        self.failure: ErrandFailure | None = None
        self._child: Child | None = None
        self._deadline = time.monotonic() + _TO_START_S + allowed_s
        try:
            # As a file in memory: a long message would fill a socket, and then this thread would wait for the child.
            with open(os.memfd_create("errand"), "w+b") as call:
                pickle.dump((function, arguments), call)
                call.seek(0)
                self._child = Child(run_errand, call.fileno(), descriptors=[call.fileno()], logs=False)
        except OSError as error:
            self.failure = ErrandFailure(f"was not tried, as no process could be started: {error.strerror}")

    def has_ended(self, wait_s: float = 0) -> bool:
        if self._child is None:
            return True
        if self._child.connection.poll(wait_s):
            try:
                self.failure = self._child.connection.recv()
            except (EOFError, OSError):
                self.failure = ErrandFailure("could not be tried, as the process for it died")
        elif time.monotonic() > self._deadline:
            self.failure = ErrandFailure("did not answer in time")
        else:
            return False
        self.stop()
        return True

    def wait(self) -> ErrandFailure | None:
        while not self.has_ended(wait_s=1):
            pass
        return self.failure

    def stop(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None


def run_errand(connection: "Connection[Any, Any]", descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # a library's warning or traceback may quote the address
    with open(descriptor, "rb") as call:
        function, arguments = pickle.load(call)
    try:
        connection.send(function(*arguments))
    except Exception as error:
        connection.send(ErrandFailure(f"could not be tried: {type(error).__name__}"))

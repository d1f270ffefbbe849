"""Notice of the exit of processes that are not the agent's children."""

import os
from contextlib import suppress
from functools import partial

from htmedic_agent.loop import Callback, Loop

_CLOSED = -1


class Exits:
    """`real_pids` is false for a simulated machine, whose pids would name strangers."""

    def __init__(self, loop: Loop, real_pids: bool) -> None:
        self._loop = loop
        self._real_pids = real_pids
        self._pidfds: dict[int, list[int]] = {}  # by run key

    def count(self, key: int) -> int:
        """Of the run's processes that were asked for, whether or not they have exited."""
        return len(self._pidfds.get(key, ()))

    def watch(self, key: int, pid: int, on_exit: Callback) -> None:
        pidfds = self._pidfds.setdefault(key, [])
        pidfds.append(_CLOSED)
        if self._real_pids:
            with suppress(OSError, AttributeError):  # gone already, or Linux before 5.3
                pidfds[-1] = os.pidfd_open(pid)
                self._loop.watch(pidfds[-1], partial(self._exited, pidfds, len(pidfds) - 1, on_exit))

    def forget(self, key: int) -> None:
        pidfds = self._pidfds.pop(key, [])
        for index in range(len(pidfds)):
            self._close(pidfds, index)

    def _exited(self, pidfds: list[int], index: int, on_exit: Callback) -> None:
        on_exit()
        self._close(pidfds, index)

    def _close(self, pidfds: list[int], index: int) -> None:
        if pidfds[index] != _CLOSED:
            self._loop.forget(pidfds[index])
            os.close(pidfds[index])
            pidfds[index] = _CLOSED

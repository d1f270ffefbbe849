"""Keeps the controller's helper processes running, and answers the commands that they send."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import structlog

from htmedic.child import Child
from htmedic_protocol.errors import HtmedicError

Commands = Mapping[str, Callable[..., Awaitable[Any]]]
_RESTART_S = 1.0
_GRACE_S = 3.0

log = structlog.get_logger()


class Supervised:
    """The child may send `(number, command, arguments)`, and gets back `(number, error, answer)`.

    Beside an error, a true answer means that the command broke off, and was not refused.
    """

    def __init__(
        self,
        function: Callable[..., object],
        *arguments: object,
        descriptors: Sequence[int] = (),
        commands: Commands | None = None,
    ) -> None:
        self._start = partial(Child, function, *arguments, descriptors=descriptors)
        self._name = function.__name__
        self._commands = commands or {}
        self._sender = ThreadPoolExecutor(1)  # a child that has stopped reading must not block the controller
        self._answering: set[asyncio.Task[None]] = set()
        self.child: Child | None = None
        self._restart: asyncio.TimerHandle | None = None
        self._spawn()

    def stop(self) -> None:
        if self._restart:
            self._restart.cancel()
        self._end_child(_GRACE_S)
        self._sender.shutdown(wait=False, cancel_futures=True)

    def _spawn(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            self.child = self._start()
        except OSError as error:
            log.error("a process could not be started", process=self._name, error=error.strerror)
            self._restart = loop.call_later(_RESTART_S, self._spawn)
            return
        loop.add_reader(self.child.connection.fileno(), self._read, self.child)

    def _end_child(self, grace_s: float = 0.0) -> None:
        if self.child:
            asyncio.get_running_loop().remove_reader(self.child.connection.fileno())
            self.child.stop(grace_s)
            self.child = None

    def _read(self, child: Child) -> None:
        try:
            request = child.connection.recv()
        except (EOFError, OSError):
            self._end_child()
            log.warning("a process ended and will be restarted", process=self._name, status=child.process.returncode)
            self._restart = asyncio.get_running_loop().call_later(_RESTART_S, self._spawn)
            return
        task = asyncio.create_task(self._answer(child, *request))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    async def _answer(self, child: Child, number: int, command: str, arguments: dict[str, object]) -> None:
        reply: tuple[int, str | None, Any]
        try:
            reply = (number, None, await self._commands[command](**arguments))
        except HtmedicError as error:
            reply = (number, str(error), None)
        except Exception as error:
            log.exception("a command failed", command=command)
            reply = (number, f"the controller could not do that: {error}", True)
        with suppress(OSError, RuntimeError):
            await asyncio.wrap_future(self._sender.submit(child.connection.send, reply))

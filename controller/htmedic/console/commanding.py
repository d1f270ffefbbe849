"""Sends commands to the process that owns the engine, from any thread."""

import itertools
import threading
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from htmedic_protocol.errors import HtmedicError

_PATIENCE_S = 600


class OutcomeUnknown(HtmedicError):
    """Unlike after a refusal, some of what was asked may have been done."""


class CommandSender:
    def __init__(self, connection: "Connection[Any, Any]") -> None:
        self._connection = connection
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._sending = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, command: str, **arguments: Any) -> Any:
        with self._sending:
            number = next(self._numbers)
            answer = self._waiting[number] = Future()
            self._connection.send((number, command, arguments))
        try:
            return answer.result(_PATIENCE_S)
        except TimeoutError:
            raise OutcomeUnknown("the controller has not answered yet; htmedic actions shows what it did") from None

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                number, error, answer = self._connection.recv()
                waiting = self._waiting.pop(number)
                if error is None:
                    waiting.set_result(answer)
                else:
                    waiting.set_exception((OutcomeUnknown if answer else HtmedicError)(error))

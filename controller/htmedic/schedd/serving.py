"""The inside of a worker process. A pool has one or two for each schedd, so it imports little, and leaves logging to the owner."""

import ctypes
import time
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from htmedic.schedd.queue import ScheddError

_LARGE_CALL_S = 0.1


class Reply(NamedTuple):
    answer: Any = None
    error: str | None = None
    trace: str | None = None  # if the error was not expected
    took_s: float = 0.0


def warm_up(_target: object) -> None:
    import_module("htmedic.schedd.acting")


def schedd_worker(connection: "Connection[Any, Any]", target: object) -> None:
    while True:
        request = connection.recv()
        began = time.monotonic()
        connection.send(_reply(target, *request)._replace(took_s=time.monotonic() - began))
        if time.monotonic() - began > _LARGE_CALL_S:
            _give_memory_back()


def _give_memory_back() -> None:
    """glibc would keep what thousands of ClassAds took."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def _reply(target: object, function: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> Reply:
    try:
        return Reply(function(target, *args, **kwargs))
    except ScheddError as error:
        return Reply(error=str(error))
    except Exception as error:  # one odd ad must not cost the caller more than this call
        return Reply(error=f"{type(error).__name__}: {error}", trace=traceback.format_exc())

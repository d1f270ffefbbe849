"""The inside of a worker process. A pool has one or two for each schedd, so it imports little and logs nothing.

The bindings never free an expression that Python has looked at. A worker that has grown therefore hands over to a new one.
"""

import pickle
import resource
import time
import traceback
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from htmedic.schedd import watchdog
from htmedic.schedd.queue import ScheddError

_MOST_GROWTH_KIB = 8 << 10
_SHORTEST_LIFE_S = 15  # or each of a run of large calls would wait for a new process


class Reply(NamedTuple):
    answer: Any = None
    error: str | None = None
    trace: str | None = None  # if the error was not expected
    took_s: float = 0.0
    handover: bytes | None = None  # for the process that should now take this one's place


def schedd_worker(connection: "Connection[Any, Any]", target: object, handover: bytes | None, marks: int) -> None:
    """Its first message says that it is ready."""
    watchdog.start(marks)
    import_module("htmedic.schedd.acting")
    import_module("htmedic.schedd.guarding")
    slot_finder = import_module("htmedic.schedd.reading").slot_finder
    if handover:
        target, known = pickle.loads(handover)
        vars(slot_finder).update(known)
    connection.send(Reply())
    born, most_kib = time.monotonic(), _own_kib() + _MOST_GROWTH_KIB
    while True:
        request = connection.recv()
        began = time.monotonic()
        reply = _reply(target, *request)._replace(took_s=time.monotonic() - began)
        if began - born > _SHORTEST_LIFE_S and _own_kib() > most_kib:
            reply = reply._replace(handover=pickle.dumps((target, vars(slot_finder))))
        connection.send(reply)
        del request, reply


def _own_kib() -> int:
    """Resident, without the libraries' pages, which all workers share."""
    with open("/proc/self/statm") as file:
        _, resident, of_files, *_ = map(int, file.read().split())
    return (resident - of_files) * resource.getpagesize() >> 10


def _reply(target: object, function: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> Reply:
    try:
        return Reply(function(target, *args, **kwargs))
    except ScheddError as error:
        return Reply(error=str(error))
    except Exception as error:  # one odd ad must not cost the caller more than this call
        return Reply(error=f"{type(error).__name__}: {error}", trace=traceback.format_exc())

"""Lets worker processes reach simulated schedds that live in another process."""

import os
import secrets
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

import classad2

from htmedic.pool.jobs import LocalId
from htmedic.schedd.queue import AdKind, ClassAd, ScheddError, Verb
from htmedic.simulator.schedd import USER_DOMAIN, SimulatedSchedd


class SimulatedSite:
    """Implements `Site`."""

    simulated = True

    def __init__(self, names: Sequence[str]) -> None:
        self._names = list(names)
        self.address = f"\0htmedic-simulator-{secrets.token_hex(8)}"
        self.secret = os.urandom(32)

    def schedds(self) -> list[str]:
        return self._names

    def local_schedd(self) -> str:
        return self._names[0]

    def queue(self, name: str) -> "RemoteQueue":
        return RemoteQueue(name, self)

    def serve(self, schedds: Mapping[str, SimulatedSchedd], lock: threading.Lock) -> None:
        """In background threads, each holding `lock` while it answers."""
        listener = Listener(self.address, "AF_UNIX", backlog=64, authkey=self.secret)

        def answer(connection: "Connection[Any, Any]") -> None:
            with connection, suppress(EOFError, OSError):
                while True:
                    name, method, arguments = connection.recv()
                    try:
                        with lock:
                            result = getattr(schedds[name], method)(*arguments)
                    except ScheddError as error:
                        result = error
                    connection.send([repr(ad) for ad in result] if isinstance(result, list) else result)

        def accept() -> None:
            while True:
                with suppress(EOFError, OSError, AuthenticationError):
                    threading.Thread(target=answer, args=(listener.accept(),), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()


class RemoteQueue:
    """Implements `Queue`."""

    def __init__(self, name: str, site: SimulatedSite) -> None:
        self.name = name
        self._site = site
        self._connection: Connection[Any, Any] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_connection": None}

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            self._connection = self._connection or Client(self._site.address, "AF_UNIX", self._site.secret)
            self._connection.send((self.name, method, arguments))
            result = self._connection.recv()
        except (EOFError, OSError):
            self._connection = None
            raise ScheddError(f"the simulated schedd {self.name} does not answer") from None
        if isinstance(result, ScheddError):
            raise result
        return [classad2.ClassAd(text) for text in result] if isinstance(result, list) else result

    def query(self, constraint: str, projection: Sequence[str] = ()) -> list[ClassAd]:
        return list(self._call("query", constraint, projection))

    def history(self, constraint: str, projection: Sequence[str], limit: int) -> list[ClassAd]:
        return list(self._call("history", constraint, projection, limit))

    def edit(self, constraint: str, attribute: str, value: str) -> int:
        return int(self._call("edit", constraint, attribute, value))

    def annotate(self, jobs: Sequence[LocalId], attribute: str, value: str) -> None:
        self._call("annotate", jobs, attribute, value)

    def factories(self, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        return list(self._call("factories", constraint, projection))

    def edit_factories(self, constraint: str, attribute: str, value: str) -> int:
        return int(self._call("edit_factories", constraint, attribute, value))

    def act(self, verb: Verb, constraint: str, reason: str, subcode: int | None = None) -> int:
        return int(self._call("act", verb, constraint, reason, subcode))

    def submit_held(self, *jobs: dict[str, str]) -> int:
        return int(self._call("submit_held", *jobs))

    def slots(self, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        return list(self._call("slots", constraint, projection))

    def pool_ads(self, kind: AdKind, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        return list(self._call("pool_ads", kind, constraint, projection))

    def settings(self, daemon: AdKind, names: Sequence[str]) -> dict[str, str]:
        return dict(self._call("settings", daemon, names))

    def capped_owners(self) -> list[ClassAd]:
        return list(self._call("capped_owners"))

    def memory_rounding(self) -> str:
        return str(self._call("memory_rounding"))

    def user_domain(self) -> str:
        return USER_DOMAIN

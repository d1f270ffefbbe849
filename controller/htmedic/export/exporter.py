"""The process that sends. One request is under way at a time, and nothing more is read until it is settled.

2xx                     delivered
429, 5xx, 3xx, none     sent again, for ever, after a pause that doubles
any other 4xx           dropped and counted, as the protocol forbids sending it again

A wrong password or path would so drop everything. Data therefore goes out only after an empty request has got past the
door: at the start, and again after 401, 403, 404 or 405.
"""

import importlib.util
import os
import random
import sqlite3
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import structlog

from htmedic.export.jobs import job_labels
from htmedic.export.outbox import OUTBOX_FILE, Outbox
from htmedic.export.reading import Place, arrivals
from htmedic.export.receiver import Receipt, Receiver
from htmedic.export.series import SAMPLES_A_REQUEST, NodeTracks, NotPlacedYet, Page, Request
from htmedic.export.settings import RemoteWriteSettings
from htmedic.store.database import open_store
from htmedic.store.history import is_damage, remove_segment, segment_start
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 30.0
_LONGEST_RETRY_AFTER_S = 600.0
_IDLE_S = 1.0
_ARRIVALS_A_PAGE = 500
_SAMPLES_A_PAGE = 4 * SAMPLES_A_REQUEST
_SHOW_REFUSAL_S = 600
_BEHIND_WORTH_TELLING_S = 600
_SHUT_OUT = (401, 403, 404, 405)
_COUNTS = ("sent", "refused", "unplaced", "mistimed")

log = structlog.get_logger()


def check_remote_write(settings: RemoteWriteSettings) -> None:
    """So that a mistake stops the controller's start, with a message."""
    if settings.remote_write_url:
        if importlib.util.find_spec("cramjam") is None:
            raise HtmedicError("remote_write_url needs Snappy compression; run: pip install 'htmedic[remote-write]'")
        Receiver(settings)


def _compress(data: bytes) -> bytes:
    import cramjam

    return bytes(cramjam.snappy.compress_raw(data))


class Exporter:
    def __init__(self, state_dir: Path, settings: RemoteWriteSettings) -> None:
        self._state_dir, self._settings = state_dir, settings
        self._receiver = Receiver(settings)
        self._outbox: Outbox | None = None
        self._cleanup = ExitStack()
        self._admitted = self._caught_up = False
        self._pause_s = FIRST_PAUSE_S
        self._failure: str | None = None
        self._refusal: tuple[float, str] | None = None

    def step(self, now: float) -> float:
        """Sends a request or reads a page. Returns how long to wait before the next step."""
        try:
            outbox = self._outbox or self._open(now)
            if not self._admitted:
                return self._knock()
            if request := outbox.first():
                return self._send(outbox, request, now)
            self._fill(outbox, now)
            self._failure = None
            return _IDLE_S if self._caught_up and not outbox.first() else 0.0
        except (sqlite3.Error, OSError, HtmedicError, ValueError, TypeError) as error:
            self.close()
            self._discard_outbox_if_damaged(error)
            return self._back_off(Receipt(0, f"it cannot use the state folder: {error}"))

    def status(self, now: float) -> dict[str, object]:
        outbox, name = self._outbox, self._receiver.name
        behind_s = max(0.0, now - outbox.place.received) if outbox and (self._failure or not self._caught_up) else 0.0
        problem = None
        if self._failure:
            problem = f"remote write to {name} is waiting, and will catch up: {self._failure}"
        elif self._refusal and now - self._refusal[0] < _SHOW_REFUSAL_S:
            problem = f"remote write to {name}: {self._refusal[1]}"
        elif behind_s > _BEHIND_WORTH_TELLING_S:
            problem = f"remote write to {name} is {format_duration(behind_s)} behind"
        counts = {key: outbox and outbox.counts[key] for key in _COUNTS}
        return {"store": name, "behind_s": round(behind_s, 1), **counts, "problem": problem}

    def close(self) -> None:
        self._cleanup.close()
        self._receiver.close()
        self._outbox = None

    def _open(self, now: float) -> Outbox:
        self._db = self._cleanup.enter_context(closing(open_store(self._state_dir, read_only=True)))
        self._outbox = self._cleanup.enter_context(closing(Outbox(self._state_dir / OUTBOX_FILE, now)))
        return self._outbox

    def _discard_outbox_if_damaged(self, error: Exception) -> None:
        """Damage to `state.db` must not cost the place, so the file is asked itself."""
        path = self._state_dir / OUTBOX_FILE
        damaged = isinstance(error, ValueError | TypeError)
        if isinstance(error, sqlite3.DatabaseError) and is_damage(error):
            damaged = True
            with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as db:
                damaged = db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",)
        if damaged:
            log.error("remote write has lost its place, and starts again from now", path=str(path), error=str(error))
            with suppress(OSError):
                remove_segment(path)

    def _knock(self) -> float:
        answer = self._receiver.post(_compress(b""))
        if _is_passing(answer.status) or answer.status in _SHUT_OUT:
            return self._back_off(answer)
        self._admitted = True
        return self._answered()

    def _send(self, outbox: Outbox, request: Request, now: float) -> float:
        answer = self._receiver.post(request.body)
        if _is_passing(answer.status):
            return self._back_off(answer)
        if answer.status >= 400:
            if self._refusal is None or now - self._refusal[0] > 60:
                log.warning(
                    "the store refused a request, which is dropped", answer=answer.text, samples=request.samples
                )
                self._refusal = (now, f"a request of {counted(request.samples, 'sample')} is dropped, as {answer.text}")
            self._admitted = answer.status not in _SHUT_OUT
        outbox.remove_first(Counter({"refused" if answer.status >= 400 else "sent": request.samples}))
        return self._answered()

    def _answered(self) -> float:
        if self._failure:
            log.info("remote write goes on", store=self._receiver.name)
        self._failure, self._pause_s = None, FIRST_PAUSE_S
        return 0.0

    def _back_off(self, answer: Receipt) -> float:
        if not self._failure:
            log.warning("remote write is waiting, and will catch up", store=self._receiver.name, error=answer.text)
        pause_s, self._pause_s = self._pause_s, min(2 * self._pause_s, LONGEST_PAUSE_S)
        self._failure = answer.text
        return max(pause_s * random.uniform(0.75, 1), min(answer.retry_after_s, _LONGEST_RETRY_AFTER_S))

    def _fill(self, outbox: Outbox, now: float) -> None:
        settings, place, nodes = self._settings, outbox.place, dict[str, NodeTracks]()
        page = Page(settings.remote_write_interval, settings.remote_write_labels, partial(job_labels, self._db), now)
        if place.start > segment_start(now + 60):  # this host's clock has gone back
            place = Place.at(now)
        self._caught_up, read_to = True, now
        with closing(arrivals(self._state_dir / "history", place)) as waiting:
            for count, arrival in enumerate(waiting, 1):
                node = nodes.get(arrival.node) or outbox.node(arrival.node)
                try:
                    page.take(arrival, node)
                except NotPlacedYet:
                    read_to = place.received
                    break
                place, nodes[arrival.node] = arrival.place, node
                if count >= _ARRIVALS_A_PAGE or page.samples >= _SAMPLES_A_PAGE:
                    self._caught_up, read_to = False, place.received
                    break
        for name in outbox.silent_nodes(read_to):
            if name not in nodes and page.samples < _SAMPLES_A_PAGE:
                page.fall_silent(nodes.setdefault(name, outbox.node(name)))
        if nodes or place != outbox.place:
            requests = [Request(samples, _compress(body)) for samples, body in page.requests()]
            outbox.fill(place, nodes, requests, page.left_out)


def _is_passing(status: int) -> bool:
    return status == 429 or status // 100 not in (2, 4)


def remote_write(connection: "Connection[Any, Any]", state_dir: Path, settings: RemoteWriteSettings) -> None:
    os.nice(10)
    exporter, next_report = Exporter(state_dir, settings), 0.0
    while True:
        pause_s = exporter.step(time.time())
        if pause_s or time.monotonic() >= next_report:
            next_report = time.monotonic() + 1
            connection.send((0, "report", {"status": exporter.status(time.time())}))
            connection.recv()
        if connection.poll(pause_s):
            return

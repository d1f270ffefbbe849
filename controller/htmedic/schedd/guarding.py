"""What surrounds every procedure that a worker runs on a queue: odd jobs are read around, and each call is timed."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from typing import Any, NamedTuple

from htmedic.pool.jobs import LocalId
from htmedic.schedd.odd_jobs import OddJobs, read_around
from htmedic.schedd.queue import AdKind, ClassAd, Queue, ScheddError, Verb
from htmedic.schedd.site_policy import PolicyReading, readings


class CallKind(StrEnum):
    QUERY = "query"
    HISTORY = "history"
    CHANGE = "change"  # by constraint
    RELEASE = "release"
    BY_ID = "by id"  # or a submit
    SETTINGS = "settings"
    SIGN_IN = "sign-in"


class Report(NamedTuple):
    answer: Any
    error: ScheddError | None
    timings: list[tuple[CallKind, float]]
    odd: OddJobs
    site: PolicyReading | None


def run_guarded(
    queue: Queue, odd: OddJobs, site: PolicyReading | None, function: Callable[..., Any], *arguments: object
) -> Report:
    if site:
        readings[queue.name] = site
    guarded = GuardedQueue(queue, odd)
    try:
        return Report(function(guarded, *arguments), None, guarded.timings, odd, readings.get(queue.name))
    except ScheddError as error:
        # A schedd that does not answer has spent nothing on us.
        return Report(None, error, [], odd, readings.get(queue.name))


class GuardedQueue:
    """Implements `Queue`."""

    def __init__(self, queue: Queue, odd: OddJobs) -> None:
        self.name = queue.name
        self.timings: list[tuple[CallKind, float]] = []
        self._queue, self._odd = queue, odd

    @contextmanager
    def _timed(self, kind: CallKind) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.timings.append((kind, time.monotonic() - began))

    def query(self, constraint: str, projection: Sequence[str] = ()) -> list[ClassAd]:
        def fetch(constraint: str, projection: Sequence[str]) -> list[ClassAd]:
            with self._timed(CallKind.QUERY):
                return self._queue.query(constraint, projection)

        return read_around(fetch, self._odd, constraint, projection)

    def history(self, constraint: str, projection: Sequence[str], limit: int) -> list[ClassAd]:
        def fetch(constraint: str, projection: Sequence[str]) -> list[ClassAd]:
            with self._timed(CallKind.HISTORY):
                return self._queue.history(constraint, projection, limit)

        return read_around(fetch, self._odd, constraint, projection)

    def edit(self, constraint: str, attribute: str, value: str) -> int:
        with self._timed(CallKind.CHANGE):
            return self._queue.edit(constraint, attribute, value)

    def annotate(self, jobs: Sequence[LocalId], attribute: str, value: str) -> None:
        with self._timed(CallKind.BY_ID):
            self._queue.annotate(jobs, attribute, value)

    def factories(self, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        with self._timed(CallKind.QUERY):
            return self._queue.factories(constraint, projection)

    def edit_factories(self, constraint: str, attribute: str, value: str) -> int:
        with self._timed(CallKind.CHANGE):
            return self._queue.edit_factories(constraint, attribute, value)

    def act(self, verb: Verb, constraint: str, reason: str, subcode: int | None = None) -> int:
        with self._timed(CallKind.RELEASE if verb is Verb.RELEASE else CallKind.CHANGE):
            return self._queue.act(verb, constraint, reason, subcode)

    def submit_held(self, *jobs: dict[str, str]) -> int:
        with self._timed(CallKind.BY_ID):
            return self._queue.submit_held(*jobs)

    def slots(self, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        return self._queue.slots(constraint, projection)

    def pool_ads(self, kind: AdKind, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        return self._queue.pool_ads(kind, constraint, projection)

    def settings(self, daemon: AdKind, names: Sequence[str]) -> dict[str, str]:
        with self._timed(CallKind.SETTINGS) if daemon is AdKind.SCHEDD else nullcontext():
            return self._queue.settings(daemon, names)

    def capped_owners(self) -> list[ClassAd]:
        with self._timed(CallKind.BY_ID):
            return self._queue.capped_owners()

    def memory_rounding(self) -> str:
        return self._queue.memory_rounding()

    def user_domain(self) -> str:
        return self._queue.user_domain()

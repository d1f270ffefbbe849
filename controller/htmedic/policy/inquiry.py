"""What the engine needs to be told about some jobs, as plain values: a worker that was sent the policy would load pydantic."""

from typing import NamedTuple

from htmedic.pool.jobs import LocalId


class Inquiry(NamedTuple):
    jobs: dict[LocalId, str | None]  # each with the request, if any, to compare with the pool's slots
    conditions: tuple[str, ...] = ()  # to be evaluated for each
    whole: bool = False  # every attribute, as the journal keeps the ad of a job that is removed
    history: bool = False  # look there for those that have left the queue
    dags: frozenset[int] = frozenset()  # those that the jobs are known to be in, so that one query does for both
    attributes: tuple[str, ...] = ()  # the site's own, which rules raise
    fit_attributes: bool = False  # find how far the slots let those go, for each held job
    hurried: bool = False  # jobs that take long to read, or to compare with the slots, may be left for the next inquiry

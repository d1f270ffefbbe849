"""When a job was held, from all that its events and the queue have said.

Logs repeat events, lose them and bring them late, and both sources tell of the same hold. So the spans are worked out
afresh from the whole account, and not added to as news comes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from htmedic.pool.holds import Hold
from htmedic.pool.jobs import Job, State

SAME_MOMENT_S = 2  # in the log and in the ad
_SAME_HOLD_S = 5


class Sighting(NamedTuple):
    """That the job was held at this time, or with no `hold` that it was not."""

    time: float
    logged: bool
    hold: Hold | None
    number: int | None = None  # of its holds so far, if the queue said


@dataclass(slots=True)
class HoldSpan:
    began: float
    hold: Hold
    ended: float | None = None
    end_is_known: bool = True  # or else nothing told of its release, and `ended` is the latest that it can have been
    rewritten: bool = False  # it came to have another code, with no release between


def hold_spans(job: Job, sightings: Sequence[Sighting]) -> list[HoldSpan]:
    """`sightings` are in the order in which they came. The job's present state has the last word."""
    spans: list[HoldSpan] = []
    held: Sighting | None = None
    for sighting in sorted(_without_repeats(sightings), key=lambda each: each.time):
        if held and (ended := _end_of(held, sighting, job)) is not None:
            spans[-1].end_is_known = sighting.hold is None and not _next_start(job, held.time, sighting.time)
            spans[-1].ended, held = ended, None
        if sighting.hold:
            if held is None:
                spans.append(HoldSpan(sighting.time, sighting.hold))
            spans[-1].rewritten |= sighting.hold.code != spans[-1].hold.code
            held = sighting
    if job.state is not State.HELD:
        if held:
            started = _next_start(job, held.time, job.since)
            spans[-1].ended, spans[-1].end_is_known = max(started or job.since, spans[-1].began), not started
    elif not held:
        if spans and spans[-1].began >= job.since - 1:
            spans[-1].ended = None
        else:
            spans.append(HoldSpan(job.since, job.hold or Hold(None, None, None)))
    if job.state is State.HELD:
        spans[-1].rewritten |= job.hold_code != spans[-1].hold.code
    return spans


def _without_repeats(sightings: Sequence[Sighting]) -> Iterable[Sighting]:
    """Where both sources tell of one change, the log knows better in which order things happened."""
    logged = {(int(each.time), each.hold is None) for each in sightings if each.logged}
    near = range(-SAME_MOMENT_S, SAME_MOMENT_S + 1)
    return (
        each
        for each in sightings
        if each.logged or not any((int(each.time) + apart, each.hold is None) in logged for apart in near)
    )


def _end_of(held: Sighting, later: Sighting, job: Job) -> float | None:
    """None if it is still the same hold. A release that nobody reported came before the job's next start."""
    if started := _next_start(job, held.time, later.time):
        return started
    if later.hold is None:
        return later.time
    if held.number and later.number:
        return later.time if later.number != held.number else None
    return later.time if held.logged and later.logged and later.time - held.time > _SAME_HOLD_S else None


def _next_start(job: Job, after: float, until: float) -> float | None:
    return next((each.started for each in job.attempts if after + SAME_MOMENT_S < each.started <= until), None)

"""Why each idle job does not start.

`shapes` groups the jobs, `slots` and `table` compare each group with every slot, and `judging` gives its finding.
"""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest
from typing import NamedTuple

from htmedic.diagnosis.expressions.syntax import literal, references
from htmedic.diagnosis.findings import Finding, finding
from htmedic.diagnosis.idle import IdleCode, wanted_limits
from htmedic.pool.jobs import LocalId
from htmedic.schedd.condor import bindings
from htmedic.schedd.idle.judging import ShapeJudge
from htmedic.schedd.idle.seen import Seen, packed_slots
from htmedic.schedd.idle.shapes import IdleQueue, Shape
from htmedic.schedd.idle.slots import ALWAYS_ASKED, Offers, asked_of_jobs, emptied, list_slots, nearest_names
from htmedic.schedd.idle.surroundings import Surroundings
from htmedic.schedd.queue import Queue, ScheddError
from htmedic.schedd.values import BINDINGS_FAULTS
from htmedic.schedd.watchdog import watched

__all__ = ["Analysis", "Seen", "analyse"]

_CPU_S_A_LOOK = 25  # well within a worker's deadline
_CPU_S_A_SHAPE = 10
_MOST_NAMES_A_JOB = 100
_MOST_NAMES_AN_OWNER = 300
_MOST_SPELLINGS = 500
_MOST_LISTINGS = 3
_LONGEST_FIGURES = 6000  # they are stored for each job


class Analysis(NamedTuple):
    shapes: list[tuple[Finding, list[LocalId]]]
    seen: Seen  # for the next look


def analyse(queue: Queue, constraint: str = "true", seen: Seen | None = None, counts: bool = False) -> Analysis:
    """Of the idle jobs that match the constraint. `counts` adds the figures that change from one look to the next."""
    seen, deadline = seen or Seen(), time.process_time() + _CPU_S_A_LOOK
    idle = IdleQueue(queue, constraint, seen.job_names)
    if not idle.shapes:
        return Analysis([], seen)
    bindings()  # without them, classad2 lacks HTCondor's functions and seeks no bare name in the other ad
    offers, seen = _look_at_slots(queue, idle, seen)
    shapes = _in_turns(idle.shapes)
    limits = (name for shape in shapes for name in wanted_limits(shape.job.concurrency_limits))
    around = Surroundings(queue, seen, idle.now, limits)
    around.collector_answers = offers is not None
    judge = ShapeJudge(offers, around, replace(seen, time=idle.now), counts)
    found = [(_unsettled("unreadable"), shape.jobs) for shape in idle.shapes if not shape.readable]
    for _, shape in zip(watched((shape.ad for shape in shapes), _CPU_S_A_SHAPE), shapes, strict=True):
        in_time = time.process_time() < deadline
        found.append((_finding_of(judge, shape) if in_time else _unsettled("not_reached"), shape.jobs))
    return Analysis(found, replace(seen, settings=around.settings))


def _finding_of(judge: ShapeJudge, shape: Shape) -> Finding:
    try:
        found = judge.finding(shape)
    except (*BINDINGS_FAULTS, LookupError, TypeError):
        return _unsettled("unreadable")
    return found if len(repr(found.figures)) <= _LONGEST_FIGURES else _unsettled("unreadable")


def _unsettled(reason: str) -> Finding:
    return finding(IdleCode.UNSETTLED.value, reason=reason)


def _in_turns(shapes: list[Shape]) -> list[Shape]:
    """The readable ones, one of each user's at a time, so that a user with very many does not use up the look."""
    by_user = defaultdict(list)
    for _, shape in zip(watched(shape.ad for shape in shapes), shapes, strict=True):
        if shape.readable:
            by_user[shape.job.user].append(shape)
    return [shape for shape in chain.from_iterable(zip_longest(*by_user.values())) if shape]


def _look_at_slots(queue: Queue, idle: IdleQueue, seen: Seen) -> tuple[Offers | None, Seen]:
    """Jobs name the slots' attributes and slots name the jobs', so either may have to be read again."""
    spellings, asked, job_names = dict(seen.spellings), dict[str, int](), set[str]()
    for _ in range(_MOST_LISTINGS):
        wanted = _asked_of_slots(idle.shapes)
        names = {*ALWAYS_ASKED, *wanted, *(spellings[name].lower() for name in wanted if spellings.get(name))}
        if names <= asked.keys():
            break
        asked = seen.watched_since(names, idle.now)
        try:
            slots = list_slots(queue, asked, seen.gpus(asked, idle.now))
        except ScheddError:
            return None, seen
        if unknown := wanted - spellings.keys() - set[str]().union(*slots):
            with suppress(ScheddError):
                spellings |= nearest_names(queue, unknown, slots) if slots else {}
        empty = [emptied(slot) for slot in slots]
        away = seen.away(slots, idle.now) + seen.former(empty, frozenset(asked), idle.now)
        job_names = asked_of_jobs([*slots, *(each.row for each in away)])
        idle.read_also(job_names)
    kept = dict(list(spellings.items())[-_MOST_SPELLINGS:])
    after = Seen(idle.now, asked, frozenset(job_names), kept, seen.settings, packed_slots(empty, away))
    return Offers(slots, empty, away), after


def _asked_of_slots(shapes: list[Shape]) -> set[str]:
    """A job that would make the listing of slots too large for everyone is not judged."""
    by_user: dict[str, set[str]] = defaultdict(set)
    for _, shape in zip(watched(shape.ad for shape in shapes), shapes, strict=True):
        try:
            sources = shape.applicant.sources if shape.readable else {}
        except BINDINGS_FAULTS:
            sources, shape.readable = {}, False
        named = (each for source in sources.values() if literal(source) is None for each in references(source))
        names = {each.name for each in named if each.scope == "target" or not (each.scope or each.name in sources)}
        own = by_user[sources.get("user", "")]
        if len(names) > _MOST_NAMES_A_JOB or len(own | names) > _MOST_NAMES_AN_OWNER:
            shape.readable = False
        else:
            own |= names
    return set[str]().union(*by_user.values()) - {"currenttime"}

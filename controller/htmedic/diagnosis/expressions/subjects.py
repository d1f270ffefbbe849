"""What a clause of a policy is about, and which attribute of the job sets its limit. From its text alone."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from htmedic.diagnosis.expressions.alternatives import Alternative
from htmedic.diagnosis.expressions.job_attributes import is_htcondors
from htmedic.diagnosis.expressions.syntax import comparison, readable, reference, references, tokens, unscoped
from htmedic.pool.ads import HELD, IDLE, RUNNING
from htmedic.pool.clauses import Subject
from htmedic.pool.inspections import DISK, MEMORY


def _names(text: str) -> frozenset[str]:
    return frozenset(text.lower().split())


CLOCKS = _names("CurrentTime ServerTime")
_MEMORY = _names("MemoryUsage ResidentSetSize ResidentSetSize_RAW ImageSize ImageSize_RAW ProportionalSetSizeKb")
_DISK = _names("DiskUsage DiskUsage_RAW")
_WALL_TIME = _names("RemoteWallClockTime CumulativeSlotTime CommittedTime TotalJobRunTime LastRemoteWallClockTime")
_CPU_TIME = _names("RemoteUserCpu RemoteSysCpu CumulativeRemoteUserCpu CumulativeRemoteSysCpu")
_BEGINNINGS = _names(
    "JobCurrentStartDate JobCurrentStartExecutingDate JobStartDate ShadowBday JobStart EnteredCurrentActivity"
)
_STARTS = _names("NumJobStarts JobRunCount NumShadowStarts NumShadowExceptions NumHolds NumSystemHolds NumVacates")
_EXIT = _names("ExitCode ExitBySignal ExitSignal ExitStatus")
_OTHER_USE = _names(
    "CpusUsage GPUsUsage GPUsAverageUsage GPUsMemoryUsage BytesSent BytesRecvd BlockReadKbytes BlockWriteKbytes"
)
MEASURES = CLOCKS | _MEMORY | _DISK | _WALL_TIME | _CPU_TIME | _STARTS | _EXIT | _OTHER_USE
_REQUESTS = {
    **dict.fromkeys(_names("RequestMemory MemoryProvisioned Memory MachineAttrMemory0 MATCH_Memory"), MEMORY),
    **dict.fromkeys(_names("RequestDisk DiskProvisioned Disk MachineAttrDisk0 MATCH_Disk"), DISK),
}
_READ_HERE = MEASURES | _BEGINNINGS | frozenset(_REQUESTS)
_ARITHMETIC = _names("ifThenElse min max int real floor ceiling round quantize pow")
_TESTS = frozenset({"==", "!=", "=?=", "=!=", "<", "<=", ">", ">=", "&&", "||"})
_RESOURCES = ((Subject.MEMORY, _MEMORY, MEMORY), (Subject.DISK, _DISK, DISK))


class ClauseTopic(NamedTuple):
    subject: Subject
    attribute: str | None = None  # which sets the limit
    excess: str | None = None  # an expression: by how much the job is over that limit


class _Excess(NamedTuple):
    """A comparison, as a quantity that is above zero."""

    source: str
    more: frozenset[str]  # the attributes that add to it
    less: dict[str, str]  # those that take from it, with their spelling


@lru_cache(4096)
def is_sites_own(name: str) -> bool:
    """Not one that HTCondor or htmedic keeps."""
    return not (name.lower() in _READ_HERE or is_htcondors(name) or name.lower().startswith("htmedic"))


def use_of(subject: Subject, amount: int) -> dict[str, int]:
    """The attributes of a job that has used so many MB, or run for so many seconds."""
    if subject is Subject.RUNTIME:
        zero = _BEGINNINGS | _names("EnteredCurrentStatus CumulativeSuspensionTime CommittedSuspensionTime")
        return dict.fromkeys(zero, 0) | dict.fromkeys(CLOCKS | _WALL_TIME, amount)
    return dict.fromkeys(_MEMORY | _DISK, amount * 1024) | {"memoryusage": amount}


@lru_cache(4096)
def topic_of(terms: Alternative, status: int | None = None) -> ClauseTopic:
    """`status` is the job's when the clause was true, if that is known.

    A test of time beside one of use is a period of grace, and a count beside either is a bound on retries.
    """
    excesses = [excess for term in terms if (excess := _excess(term))]
    named = {each.name for term in terms for each in references(term)}
    used = _MEMORY | _DISK | _CPU_TIME | _OTHER_USE
    if any(used & each.less.keys() and not used & each.more for each in excesses):
        return ClauseTopic(Subject.UNDERUSE)
    over = [
        (subject, found, request)
        for subject, names, request in _RESOURCES
        if (found := [each for each in excesses if names & each.more])
    ]
    if len(over) == 1:
        topic = _limited(*over[0][:2])
        by_request = topic.attribute is None and any(_REQUESTS.get(name) == over[0][2] for name in named)
        return topic._replace(attribute=over[0][2]) if by_request else topic
    if over or named & (_OTHER_USE | _CPU_TIME):
        return ClauseTopic(Subject.OTHER)
    if named & _EXIT:
        return ClauseTopic(Subject.EXIT)
    return _time_or_count(excesses, _status_in(terms), status)


def _time_or_count(excesses: list[_Excess], required: int | None, status: int | None) -> ClauseTopic:
    counts = [each for each in excesses if _STARTS & each.more]
    timed = [each for each in excesses if CLOCKS & each.more]
    runs = [each for each in excesses if _WALL_TIME & each.more] + [e for e in timed if _BEGINNINGS & e.less.keys()]
    stays = [each for each in timed if "enteredcurrentstatus" in each.less]
    if required == RUNNING or (required is None and status == RUNNING and not counts):
        runs += stays
    if runs and required not in (IDLE, HELD):
        return _limited(Subject.RUNTIME, runs)
    if counts:
        return _limited(Subject.STARTS, counts)
    waited = (required or status) in (IDLE, HELD) and (stays or any("qdate" in each.less for each in timed))
    return ClauseTopic(Subject.WAITING if waited else Subject.OTHER)


def _limited(subject: Subject, excesses: list[_Excess]) -> ClauseTopic:
    """By the job's request if that is a limit, and otherwise by the first of the site's attributes."""
    request = {Subject.MEMORY: MEMORY, Subject.DISK: DISK}.get(subject)
    limits = [(request, each) for each in excesses for name in each.less if request and _REQUESTS.get(name) == request]
    limits += [(spelt, each) for each in excesses for spelt in each.less.values() if is_sites_own(spelt)]
    attribute, excess = limits[0] if limits else (None, excesses[0])
    return ClauseTopic(subject, attribute, excess.source)


def _status_in(terms: Alternative) -> int | None:
    """The one that the clause requires."""
    for test in filter(None, map(comparison, terms)):
        for left, operator, right in (test, test.mirrored()):
            name = reference(left)
            if name and name.name == "jobstatus" and operator in ("==", "=?=") and re.fullmatch(r"[0-9]", right):
                return int(right)
    return None


@lru_cache(4096)
def _excess(term: str) -> _Excess | None:
    test = comparison(term)
    if test is None or test.operator[0] not in "<>":
        return None
    test = test if test.operator[0] == ">" else test.mirrored()
    source = unscoped(readable(f"({test.left}) - ({test.right})"))
    signs = list(_signs(source))
    more = frozenset(name.lower() for name, sign in signs if sign > 0)
    return _Excess(source, more, {name.lower(): name for name, sign in signs if sign < 0})


def _signs(source: str) -> Iterator[tuple[str, int]]:
    """Each attribute, with 1 if it adds to the value, -1 if it takes from it, and 0 if it is only tested."""
    words, outer = ["", *tokens(source), "", ""], list[tuple[int, int, int]]()
    bracket = term = factor = 1
    for before, word, after, later in zip(words, words[1:], words[2:], words[3:], strict=False):
        if word in ("(", "{", "["):
            outer.append((bracket, term, factor))
            opaque = before.isidentifier() and before.lower() not in _ARITHMETIC
            bracket, term, factor = 0 if opaque else bracket * term * factor, int(before.lower() != "ifthenelse"), 1
        elif word in (")", "}", "]") and outer:
            bracket, term, factor = outer.pop()
        elif word in ("+", "-", ",", ":"):
            term, factor = -1 if word == "-" else 1, 1
        elif word in ("*", "/"):
            factor = -1 if word == "/" else 1
        elif after != "(" and reference(word):
            tested = before in _TESTS or after in _TESTS or (after == "?" and later != ":")
            yield word, 0 if tested else bracket * term * factor

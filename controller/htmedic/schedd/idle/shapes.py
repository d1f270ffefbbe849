"""Reads the idle jobs, and groups those that are alike in everything that bears on a match.

The schedd's autoclusters would not do: a job has none until it is first negotiated for, nor after an edit, nor in the
local and scheduler universes.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from htmedic.diagnosis.expressions.syntax import ad_of, evaluated, operands, sources_of
from htmedic.diagnosis.idle import IdleJob
from htmedic.pool.jobs import LocalId
from htmedic.schedd.ads import UNREADABLE
from htmedic.schedd.queue import ClassAd, Queue
from htmedic.schedd.values import BINDINGS_FAULTS, as_integer, has, integer, moment, text
from htmedic.schedd.watchdog import watched

_IDLE = "(JobStatus == 1 || JobStatus == 9 || JobStatus == 10)"
_OF_PAST_MATCHES = ("LastRejMatchReason", "LastRejMatchTime", "LastMatchTime", "LastRemoteHost")
_OF_ONE_JOB = ("ClusterId", "ProcId", "ServerTime", *_OF_PAST_MATCHES)
_OF_A_SHAPE = """JobStatus JobUniverse Owner User AccountingGroup ProjectName Requirements RequestCpus RequestMemory
    RequestDisk RequestGPUs RequireGPUs ConcurrencyLimits JobCoolDownExpiration DeferralTime DeferralPrepTime
    ScheddInterval CronMinute CronHour CronDayOfMonth CronMonth CronDayOfWeek RoutedToJobId FlockTo Scheduler""".split()
_NAMES_ONE_JOB = re.compile("|".join(_OF_ONE_JOB), re.IGNORECASE)
_LONGEST_AD = 64_000
NOT_SHARED = frozenset(name.lower() for name in _OF_ONE_JOB)
ALWAYS_READ = NOT_SHARED | {name.lower() for name in _OF_A_SHAPE}


class Applicant:
    """A job's ad as a slot sees it, with each attribute's text by its name in lower case."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    @cached_property
    def ad(self) -> ClassAd:
        return ad_of(self.sources)

    @property
    def clauses(self) -> list[str]:
        return list(operands(self.sources.get("requirements", "true"), "&&"))

    def edited(self, edits: dict[str, str]) -> "Applicant":
        return Applicant(self.sources | {name.lower(): source for name, source in edits.items()})


@dataclass
class Shape:
    ad: ClassAd  # of its first job
    readable: bool
    jobs: list[LocalId] = field(default_factory=list)
    rejection: tuple[int, str] = (0, "")  # the newest, as the negotiator tells only one job
    last_nodes: set[str] = field(default_factory=set)

    @cached_property
    def applicant(self) -> Applicant:
        return Applicant(sources_of(self.ad))

    @cached_property
    def job(self) -> IdleJob:
        ad = self.ad
        user = text(ad, "User") or text(ad, "Owner") or ""
        group = text(ad, "AccountingGroup")
        return IdleJob(
            status=integer(ad, "JobStatus") or 1,
            universe=integer(ad, "JobUniverse") or 5,
            user=user,
            submitter=f"{group}@{user.rpartition('@')[2]}" if group else user,
            project=text(ad, "ProjectName"),
            concurrency_limits=text(ad, "ConcurrencyLimits") or "",
            cool_down_until=moment(ad, "JobCoolDownExpiration"),
            deferred_until=integer(ad, "DeferralTime"),
            deferred_by_s=_deferred_by_s(self.applicant),
            deferral_lead_s=(integer(ad, "DeferralPrepTime") or 0) + (integer(ad, "ScheddInterval") or 0),
            cron=any(name.lower().startswith("cron") for name in ad),
            routed_to=text(ad, "RoutedToJobId"),
            rejection=self.rejection[1].strip(),
        )


class IdleQueue:
    """`names` are the attributes that slots are known to ask about. The schedd adds those that they refer to."""

    def __init__(self, queue: Queue, constraint: str, names: Iterable[str]) -> None:
        self._queue, self._constraint = queue, f"{_IDLE} && ({constraint})"
        self._names = set(names) - ALWAYS_READ
        self.now = 0  # by the schedd's clock
        self.shapes = self._read(self._constraint)

    def read_also(self, names: set[str]) -> bool:
        """Reads again the jobs that have any of these attributes, and says whether there were any."""
        if not (new := names - self._names - ALWAYS_READ):
            return False
        self._names |= new
        has_one = " || ".join(f'unparse({name}) =!= ""' for name in sorted(new))
        again = self._read(f"{self._constraint} && ({has_one})")
        moved = {job for shape in again for job in shape.jobs}
        for shape in self.shapes if moved else ():
            shape.jobs = [job for job in shape.jobs if job not in moved]
        self.shapes = [shape for shape in self.shapes if shape.jobs] + again
        return bool(again)

    def _read(self, constraint: str) -> list[Shape]:
        ads = self._queue.query(constraint, [*_OF_ONE_JOB, *_OF_A_SHAPE, *sorted(self._names)])
        if ads:
            self.now = integer(ads[0], "ServerTime") or 0
        shapes: dict[str, Shape] = {}
        shared: set[str] = set()  # the texts that do not depend on which job has them
        for ad in watched(ad for ad in ads if "ProcId" in ad):
            own = _take(ad, _OF_ONE_JOB[:3])
            key = _text_of(ad)
            if "Last" in key:
                own |= _take(ad, _OF_PAST_MATCHES)
                key = _text_of(ad)
            if key not in shared:
                if _NAMES_ONE_JOB.search(key):
                    key += repr(own)
                else:
                    shared.add(key)
            if (shape := shapes.get(key)) is None:
                ad.update(own)
                shape = shapes[key] = Shape(ad, 0 < len(key) < _LONGEST_AD and not has(ad, UNREADABLE))
            shape.jobs.append((int(own["ClusterId"]), int(own["ProcId"])))
            if len(own) > 3:
                _note_past_matches(shape, own)
        return list(shapes.values())


def _deferred_by_s(job: Applicant) -> int | None:
    source = job.sources.get("deferraltime", "")
    moving = re.fullmatch(r"\(*(?:time\(\)|CurrentTime) \+ [\d()+* ]+", source, re.IGNORECASE)
    return as_integer(evaluated("DeferralTime - time()", job.ad)) if moving else None


def _text_of(ad: ClassAd) -> str:
    try:
        return repr(ad)
    except BINDINGS_FAULTS:
        return ""


def _take(ad: ClassAd, names: tuple[str, ...]) -> dict[str, int | str]:
    """Removes those that are plain values."""
    taken: dict[str, int | str] = {}
    for name in names:
        try:
            found = ad[name]
        except (KeyError, *BINDINGS_FAULTS):
            continue
        if type(found) is int or type(found) is str:
            taken[name] = found
            del ad[name]
    return taken


def _note_past_matches(shape: Shape, own: dict[str, int | str]) -> None:
    reason, rejected, matched, slot = (own.get(name, 0) for name in _OF_PAST_MATCHES)
    if isinstance(reason, str) and isinstance(rejected, int) and isinstance(matched, int) and rejected > matched:
        shape.rejection = max(shape.rejection, (rejected, reason))
    if isinstance(slot, str):
        shape.last_nodes.add(slot.rpartition("@")[2].lower())

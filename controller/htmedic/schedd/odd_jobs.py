"""Reads around jobs whose ads cannot be read.

One attribute that the bindings cannot parse, such as an expression nested 500 deep, fails the whole query. The job and the
attribute are then found by halving, and the job is read without it. Its ad says what is missing, in `UNREADABLE`.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import classad2

from htmedic.pool.inspections import Flaw
from htmedic.pool.jobs import LocalId
from htmedic.schedd.ads import INSPECTED, UNREADABLE, local_id
from htmedic.schedd.constraints import jobs_between, these_jobs
from htmedic.schedd.queue import ClassAd, ScheddError
from htmedic.schedd.values import text

Fetch = Callable[[str, Sequence[str]], list[ClassAd]]

_ID = ("ClusterId", "ProcId")
_LEAST = (*_ID, "QDate", "JobStatus", "Owner", "User")
_PLAIN = (
    *_LEAST,
    *"""EnteredCurrentStatus NumHolds HoldReasonCode HoldReasonSubCode HoldReason LastHoldReason ReleaseReason
    LastReleaseReason RemoveReason JobBatchName Cmd DAGManJobId ServerTime""".split(),
)
_CRASHES_A_CLUSTER = 3  # then the fault is taken to be in what its jobs share
_SAMPLED_CLUSTER = 16  # of more jobs than this, three stand for all
_SEARCH_S = 3


@dataclass
class OddJobs:
    """What has been found out, so that no search is repeated. The controller keeps it, as it outlives a worker."""

    unparsed: dict[LocalId, tuple[str, ...]] = field(default_factory=dict)  # each with the attributes at fault
    fatal: dict[int, set[int]] = field(default_factory=dict)  # procs by cluster: reading them has ended a worker

    def copy(self) -> "OddJobs":
        return OddJobs(dict(self.unparsed), {cluster: set(procs) for cluster, procs in self.fatal.items()})

    def is_fatal(self, job: LocalId) -> bool:
        procs = self.fatal.get(job[0], ())
        return job[1] in procs or len(procs) >= _CRASHES_A_CLUSTER


def read_around(fetch: Fetch, odd: OddJobs, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
    try:
        ads = fetch(constraint, projection)
    except ScheddError:
        ads = _Search(fetch, odd, constraint, projection).read()
    if not odd.fatal:
        return ads
    return [_defused(ad) if "ProcId" in ad and odd.is_fatal(local_id(ad)) else ad for ad in ads]


def _defused(ad: ClassAd) -> ClassAd:
    """Only plain values, which need no evaluation."""
    copy = classad2.ClassAd({UNREADABLE: Flaw.FATAL.value})
    for name in _PLAIN:
        try:
            found = ad.get(name)
        except (ValueError, SystemError):
            continue
        if type(found) in (int, str):
            copy[name] = found
    return copy


class _Search:
    def __init__(self, fetch: Fetch, odd: OddJobs, constraint: str, projection: Sequence[str]) -> None:
        self._fetch, self._odd, self._constraint, self._projection = fetch, odd, constraint, projection
        self._deadline = time.monotonic() + _SEARCH_S
        self._owners: dict[LocalId, str] = {}
        self._odd_owners: set[str] = set()  # of the jobs that this search has found
        self._set_aside: set[str] = set()
        self._last_names = next(reversed(odd.unparsed.values()), ())

    def read(self) -> list[ClassAd]:
        """Raises if the fault is the schedd's, and not a job's."""
        listed = self._fetch(self._constraint, (*_ID, "Owner"))
        self._owners = {local_id(ad): text(ad, "Owner") or "" for ad in listed if "ProcId" in ad}
        alike: dict[tuple[str, ...], list[LocalId]] = defaultdict(list)
        for job in self._owners.keys() & self._odd.unparsed.keys():
            alike[self._odd.unparsed[job]].append(job)
        ads, done = [], []
        for names, group in alike.items():
            if (found := self._without(these_jobs(group), names)) is not None:
                ads += found
                done += group
        if done:
            self._constraint = f"({self._constraint}) && !{these_jobs(done)}"
        return ads + self._halving(sorted(self._owners.keys() - done))

    def _try(self, jobs: str, projection: Sequence[str]) -> list[ClassAd] | None:
        try:
            return self._fetch(f"{jobs} && ({self._constraint})", projection)
        except ScheddError:
            return None

    def _halving(self, jobs: list[LocalId]) -> list[ClassAd]:
        """They come in order, and all before them have been read."""
        aside = self._set_owners_aside(jobs[0]) if jobs and time.monotonic() > self._deadline else []
        jobs = [job for job in jobs if self._owners[job] not in self._set_aside]
        if not jobs:
            return aside
        span = jobs_between(jobs[0], jobs[-1])
        if (ads := self._try(span, self._projection)) is not None:
            return aside + ads
        if len(jobs) == 1 or self._are_all_odd(jobs):
            return aside + self._read_odd(jobs, span)
        return aside + self._halving(jobs[: len(jobs) // 2]) + self._halving(jobs[len(jobs) // 2 :])

    def _set_owners_aside(self, first: LocalId) -> list[ClassAd]:
        """So that one owner's many odd jobs keep nobody else waiting. The next query that needs them searches on."""
        owners = self._odd_owners - self._set_aside - {""}
        if not owners:
            return []
        theirs = "(" + " || ".join(f"Owner =?= {classad2.quote(owner)}" for owner in sorted(owners)) + ")"
        unread = f"{jobs_between(first, max(self._owners))} && {theirs}"
        ads = self._without(unread, self._last_names) or self._try(unread, _LEAST)
        if ads is None:  # one of them is odd in what names a job, and has to be found first
            return []
        for ad in ads:
            ad[UNREADABLE] = Flaw.UNSEARCHED.value
        self._set_aside |= owners
        self._constraint = f"({self._constraint}) && !{theirs}"
        return ads

    def _read_odd(self, jobs: list[LocalId], span: str) -> list[ClassAd]:
        """Odd jobs tend to be odd in the same way. One whose fault cannot be found again had a passing error."""
        names, first = self._last_names, these_jobs(jobs[:1])
        if (ads := self._try(span, self._projection)) is not None:
            return ads
        if not names or (ads := self._without(span, names)) is None:
            names = tuple(self._unparsed(first, list(self._projection or INSPECTED)))
            ads = self._without(span, names) or self._marked(self._least(span), ())
        self._last_names = names
        self._odd.unparsed |= dict.fromkeys(jobs, names)
        self._odd_owners.add(self._owners[jobs[0]])
        return ads

    def _least(self, jobs: str) -> list[ClassAd]:
        return self._fetch(f"{jobs} && ({self._constraint})", _LEAST)

    def _are_all_odd(self, jobs: list[LocalId]) -> bool:
        if len(jobs) <= _SAMPLED_CLUSTER or jobs[0][0] != jobs[-1][0]:
            return False
        sample = (jobs[0], jobs[len(jobs) // 2], jobs[-1])
        return all(self._try(these_jobs([job]), self._projection) is None for job in sample)

    def _unparsed(self, job: str, names: list[str]) -> list[str]:
        if self._try(job, names) is not None:
            return []
        if len(names) == 1:
            self._fetch(job, _ID)  # raises if the schedd has gone meanwhile
            return names
        return self._unparsed(job, names[: len(names) // 2]) + self._unparsed(job, names[len(names) // 2 :])

    def _without(self, jobs: str, names: tuple[str, ...]) -> list[ClassAd] | None:
        ads = self._try(jobs, [name for name in self._projection or (*INSPECTED, *_PLAIN) if name not in names])
        return ads and self._marked(ads, names)

    def _marked(self, ads: list[ClassAd], names: tuple[str, ...]) -> list[ClassAd]:
        for ad in ads:
            ad[UNREADABLE] = " ".join([Flaw.UNPARSED, *names])
        return ads

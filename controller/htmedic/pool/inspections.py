"""A job as its schedd describes it just before a decision."""

import re
from enum import StrEnum
from typing import NamedTuple

from htmedic.pool.ads import JobAd
from htmedic.pool.clauses import HoldClause, Release

MEMORY, DISK = "RequestMemory", "RequestDisk"
JOB_DURATION, EXECUTE_DURATION = "AllowedJobDuration", "AllowedExecuteDuration"
MAX_RETRIES = "JobMaxRetries"
AVOID = "HTMedicAvoid"
UNSTARTED_COPY = "unstarted_copy"  # a kind of job that is never cloned
UNMATCHED_UNIVERSES = (7, 9, 12)  # scheduler, grid and local

NODE_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,252}")  # it goes into an expression, and comes from a job's ad
Avoid = tuple[tuple[str, int], ...]  # nodes, each with the time until which it is avoided


class Flaw(StrEnum):
    """What keeps an ad from being read. It is stored."""

    UNPARSED = "unparsed"
    UNSEARCHED = "unsearched"  # it may be sound, but stands among its owner's jobs that cannot be parsed
    FATAL = "fatal"  # it crashes the bindings, or they never finish
    TANGLED = "tangled"  # it refers to itself, or has too many terms
    NOT_UTF8 = "not_utf8"
    NOT_A_NUMBER = "not_a_number"


class Unreadable(NamedTuple):
    flaw: Flaw
    attributes: tuple[str, ...] = ()  # where they are known


class Inspection(NamedTuple):
    ad: JobAd
    text: str = "[]"  # the ClassAd: whole if the job may be removed, otherwise the attributes that were asked for
    in_queue: bool = True
    universe: int | None = 5
    resident_mb: int | None = None  # exact, where MemoryUsage is rounded up
    slot_disk_kb: int | None = None
    disk_usage_kb: int | None = None
    job_duration_s: int | None = None
    execute_duration_s: int | None = None
    opted_out: bool = False
    releases_itself: bool = False  # it has a periodic_release. For a held job, `release` says what that will do
    uncloneable: str | None = None  # the kind of job, if it is one that must never be cloned
    dag_held: bool = False
    fitted: str | None = None  # the request, MEMORY or DISK, that was compared with the pool's slots
    largest_slot: int | None = None  # what the largest that it can match offers: 0 if none matches, None if not known
    transferring: bool = False
    max_retries: int | None = None
    avoids: Avoid = ()
    dag_submitted: int | None = None  # which tells its DAG from an earlier one with that id
    unreadable: Unreadable | None = None
    conditions: tuple[tuple[str, bool | None], ...] = ()  # each rule's `when`, and whether it holds; None if it fails
    own_steps: tuple[str, ...] = ()  # the requests, MEMORY or DISK, that its own ladder can still raise
    rounded_disk_usage_kb: int | None = None
    common_files: bool = False  # they count in its request for disk, and are kept outside its slot
    release: Release | None = None
    site_values: tuple[tuple[str, int], ...] = ()  # of the site's own attributes that rules raise, those that it has
    site_raised: tuple[str, ...] = ()  # those that some controller has raised during this hold
    site_largest: tuple[tuple[str, int | None], ...] = ()  # for those compared with the slots, as `largest_slot`
    unfinished: bool = False  # a hurried inquiry had no time for all of it, so it is not to be judged yet

    @property
    def occasion(self) -> str:
        """Names one hold, or one stay in another state. NumHolds alone would not do, as the owner can reset it."""
        return f"{self.ad.status}/{self.ad.holds}/{self.ad.entered}"

    @property
    def needs_a_slot(self) -> bool:
        return self.universe not in UNMATCHED_UNIVERSES

    @property
    def clause(self) -> HoldClause | None:
        return self.ad.clues.clause if self.ad.clues else None

    def value_of(self, attribute: str) -> int | None:
        return {
            MEMORY: self.ad.request_memory_mb,
            DISK: self.ad.request_disk_kb,
            JOB_DURATION: self.job_duration_s,
            EXECUTE_DURATION: self.execute_duration_s,
            **dict(self.site_values),
        }.get(attribute)

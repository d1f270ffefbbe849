"""What the pool's other daemons say. Each is asked only when a job needs it, once a look, and may fail to answer."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import classad2

from htmedic.diagnosis.expressions.syntax import literal, number
from htmedic.diagnosis.idle import Account, LimitUse, wanted_limits
from htmedic.schedd.idle.seen import Seen
from htmedic.schedd.queue import AdKind, ClassAd, Queue, ScheddError
from htmedic.schedd.values import integer, text, value

_SETTINGS_KEPT_S = 600
_MOST_SETTINGS = 600
_SCHEDD_SETTINGS = """FLOCK_TO FLOCK_COLLECTOR_HOSTS UPDATE_INTERVAL MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER
    ARCH OPSYS OPSYSVER OPSYSANDVER MEMORY DETECTED_MEMORY DETECTED_CPUS JOB_ROUTER_ROUTE_NAMES JOB_ROUTER_ENTRIES""".split()
_OF_AN_ACCOUNT = """Name WeightedResourcesUsed Priority Ceiling AccountingGroup IsAccountingGroup EffectiveQuota
    SubtreeQuota SurplusPolicy""".split()


class Surroundings:
    """`limits` are the concurrency limits that idle jobs name."""

    def __init__(self, queue: Queue, seen: Seen, now: int, limits: Iterable[str]) -> None:
        self._queue, self._now, self._limits = queue, now, sorted(set(limits))[: _MOST_SETTINGS // 3]
        self.settings = {name: each for name, each in seen.settings.items() if 0 <= now - each[0] < _SETTINGS_KEPT_S}
        self.collector_answers = True

    def _ads(self, kind: AdKind, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        try:
            return self._queue.pool_ads(kind, constraint, projection) if self.collector_answers else []
        except ScheddError:
            self.collector_answers = False
            return []

    def _settings(self, daemon: AdKind, names: list[str]) -> dict[str, str] | None:
        """None if the daemon does not say. That is remembered too, as a negotiator in mid-cycle keeps one waiting."""
        if not self.settings.keys() >= set(names):
            try:
                found = self._queue.settings(daemon, names) if self.collector_answers else None
            except ScheddError:
                found = None
            self.settings |= {name: (self._now, None if found is None else found.get(name, "")) for name in names}
        known = {name: each for name in names if (each := self.settings[name][1]) is not None}
        return known if len(known) == len(set(names)) else None

    @cached_property
    def schedd_settings(self) -> dict[str, str] | None:
        return self._settings(AdKind.SCHEDD, _SCHEDD_SETTINGS)

    def schedd_number(self, name: str) -> float | None:
        return number(literal((self.schedd_settings or {}).get(name, "")))

    @cached_property
    def schedd(self) -> ClassAd:
        found = self._ads(AdKind.SCHEDD, f"Name == {classad2.quote(self._queue.name)}", ())
        return found[0] if found else classad2.ClassAd()

    @cached_property
    def has_negotiator(self) -> bool:
        return bool(self._ads(AdKind.NEGOTIATOR, "true", ["Name"]))

    @cached_property
    def negotiator_interval_s(self) -> float | None:
        settings = self._settings(AdKind.NEGOTIATOR, ["NEGOTIATOR_INTERVAL"]) or {}
        return number(literal(settings.get("NEGOTIATOR_INTERVAL", "")))

    @cached_property
    def collector_started(self) -> int | None:
        found = self._ads(AdKind.COLLECTOR, "true", ["DaemonStartTime"])
        return min(filter(None, (integer(ad, "DaemonStartTime") for ad in found)), default=None)

    @cached_property
    def accounts(self) -> dict[str, Account]:
        found = map(_account, self._ads(AdKind.ACCOUNTING, "true", _OF_AN_ACCOUNT))
        return {each.name.lower(): each for each in found if each.name != "<none>"}

    @cached_property
    def with_idle_jobs(self) -> set[str]:
        return {(text(ad, "Name") or "").lower() for ad in self._ads(AdKind.SUBMITTER, "IdleJobs > 0", ["Name"])}

    @cached_property
    def concurrency_limits(self) -> dict[str, LimitUse]:
        """A limit's size is its own setting, or else that of its family, or else the default."""
        if not self._limits:
            return {}
        default = "CONCURRENCY_LIMIT_DEFAULT"
        sought = {name: [f"{name}_LIMIT", f"{default}_{name.rpartition('.')[0]}", default] for name in self._limits}
        settings = self._settings(AdKind.NEGOTIATOR, [each for names in sought.values() for each in names]) or {}
        used: dict[str, float] = dict.fromkeys(self._limits, 0)
        for ad in self._ads(
            AdKind.SLOT, 'ConcurrencyLimits isnt undefined && State != "Unclaimed"', ["ConcurrencyLimits"]
        ):
            for name, units in wanted_limits(text(ad, "ConcurrencyLimits") or "").items():
                used[name] = used.get(name, 0) + units
        sources = {name: next(filter(None, map(settings.get, names)), "") for name, names in sought.items()}
        sizes = {name: number(literal(source)) for name, source in sources.items()}
        return {name: LimitUse(size, used[name]) for name, size in sizes.items() if size is not None}

    @cached_property
    def owners_limits(self) -> dict[str, LimitUse]:
        """By user, and by project."""
        try:
            records = self._queue.capped_owners()
        except ScheddError:
            return {}
        return {
            (text(ad, "User") or text(ad, "Name") or "").lower(): LimitUse(size, integer(ad, "NumRunning") or 0)
            for ad in records
            if (size := integer(ad, "MaxJobsRunning")) is not None
        }

    @cached_property
    def running_dags(self) -> Counter[str]:
        """Of the scheduler universe, by user."""
        return Counter(
            text(ad, "User") or "" for ad in self._queue.query("JobUniverse == 7 && JobStatus == 2", ["User"])
        )


def _account(ad: ClassAd) -> Account:
    ceiling, is_group = number(value(ad, "Ceiling")), value(ad, "IsAccountingGroup") is True
    return Account(
        name=text(ad, "Name") or "",
        used=number(value(ad, "WeightedResourcesUsed")) or 0,
        priority=number(value(ad, "Priority")) or 0,
        ceiling=ceiling if ceiling is not None and ceiling >= 0 else None,
        group=text(ad, "AccountingGroup"),
        quota=number(value(ad, "EffectiveQuota")) if is_group else None,
        subtree_quota=number(value(ad, "SubtreeQuota")),
        takes_surplus=text(ad, "SurplusPolicy") != "no",
    )

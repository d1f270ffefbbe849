"""How many of some like holds may be released now, and which.

    trying    one job is out at a time. If it is held again, the next waits for a back-off that doubles
    in waves  a job has got past. Each that does makes room for more, and each that is held again for fewer
    lasting   `max_attempts` trials in a row have failed. Cheap ones go on; costly ones stop, but for two late ones

Where a try costs a rerun, each cluster has to show that the fault has passed for it too, with one job at a time.
A lone hold is left to its rule, unless releases have long been futile.
"""

import heapq
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakSet

from htmedic.diagnosis.findings import Finding, finding
from htmedic.diagnosis.like_holds import last_attempt_s
from htmedic.pool.jobs import Job
from htmedic.pool.retries import Remedy, Retry, SharedFault

WAITS_FOR_A_TRIAL = ("awaits_trial", "awaits_wave", "seems_lasting", "futile")
_FUTILE_AFTER = 10  # trials in a row
_CHEAP_DOUBLINGS, _MOST_DOUBLINGS = 4, 30
_MORE_FOR_A_PASS, _FEWER_FOR_A_FAILURE = 3, 2
_PATIENCE_S = 1800  # with a job that neither passes nor fails. It doubles with each that is out
_VERDICT_COVERS_S = 3600
_DAY_S = 86400
_LATE_TRIALS_AFTER_S = (3 * 3600, _DAY_S)  # an outage can outlast the trials that made it seem lasting
_CHOSEN_FROM = 2000  # of the waiting jobs
_CLUSTERS_KEPT = 20


def is_lasting(fault: SharedFault) -> bool:
    return fault.failures >= max(1, fault.pace.max_attempts)


def is_futile(fault: SharedFault) -> bool:
    return fault.earlier_failures >= _FUTILE_AFTER


def next_trial(fault: SharedFault) -> float:
    """The earliest time for it."""
    if fault.hinted or not fault.failed:
        return 0.0
    backoff_s, longest_s = fault.pace.backoff_s, max(fault.pace.max_backoff_s, fault.pace.backoff_s)
    wait_s = longest_s if is_futile(fault) else min((backoff_s or 1) * 2**fault.doublings, longest_s)
    return float(fault.failed + wait_s + fault.delay_s)


def late_trial(fault: SharedFault) -> float | None:
    """When a costly fault that is lasting gets another, if it does."""
    made = fault.failures - fault.pace.max_attempts
    return fault.failed + _LATE_TRIALS_AFTER_S[made] if 0 <= made < len(_LATE_TRIALS_AFTER_S) else None


@dataclass(eq=False)
class Trial:
    fault: SharedFault
    at_its_server: WeakSet["Trial"]  # every owner's
    held: set[Job] = field(default_factory=set)  # but for those that the rules leave for reasons of their own
    waiting: set[Job] = field(default_factory=set)  # those that a rule would release now
    out: dict[int, Retry] = field(default_factory=dict)  # released, and not yet past; by serial

    @property
    def is_lone(self) -> bool:
        return len(self.held) + len(self.out) <= 1 and not is_futile(self.fault)

    def room(self, now: float) -> int:
        fault, out = self.fault, self.out
        if self.is_lone:
            return 1 - len(out)
        if fault.wave > len(out):
            return fault.wave - len(out)
        if fault.key.is_costly and not fault.wave:
            reruns = sum(each.running or each.remedy is not Remedy.BY_OTHERS for each in out.values())
            if reruns and fault.failures + reruns >= fault.pace.max_attempts:
                return 0
        return int(not self.is_awaited(now) and (bool(fault.wave) or now >= next_trial(fault)))

    def is_awaited(self, now: float) -> bool:
        """Whether a job that is out may yet be expected to show something."""
        patience_s = min(_PATIENCE_S * 2 ** min(len(self.out) - 1, 10), _DAY_S)
        return any(now < each.moved + patience_s + 2 * each.took_s * each.running for each in self.out.values())

    def may_go(self, job: Job, now: float) -> bool:
        if not self.room(now) or job.cluster in self._clusters_on_trial(now):
            return False
        place = self._place(job)
        return bool(self.fault.wave) or not any(self._place(other) < place for other in self._candidates(now))

    def next_jobs(self, now: float) -> list[Job]:
        room = self.room(now) if self.waiting else 0
        return heapq.nsmallest(room, self._candidates(now), key=self._place) if room else []

    def _candidates(self, now: float) -> Iterator[Job]:
        on_trial = self._clusters_on_trial(now)
        return (job for job in islice(self.waiting, _CHOSEN_FROM) if job.cluster not in on_trial)

    def _clusters_on_trial(self, now: float) -> set[int]:
        if not (self.fault.wave and self.fault.key.is_costly):
            return set()
        latest = islice(reversed(self.out.values()), _CHOSEN_FROM)
        awaited = {each.cluster for each in latest if each.running or now < each.moved + _DAY_S}
        return awaited.difference(self.fault.passed_clusters)

    def keeps_failing(self, cluster: int) -> bool:
        """While jobs of other clusters have got past."""
        fault = self.fault
        unproven = fault.key.is_costly and bool(fault.passed_clusters) and cluster not in fault.passed_clusters
        return unproven and fault.failed_clusters.count(cluster) >= max(1, fault.pace.max_attempts)

    def _place(self, job: Job) -> tuple[int, ...]:
        """The least tried first, then the cheapest, and otherwise scattered: neighbours often share a mistake."""
        cost = int(math.log2(1 + last_attempt_s(job) / 60)) if self.fault.key.is_costly else 0
        scatter = zlib.crc32(b"%d.%d" % job.local_id)
        return job.holds or 0, self.fault.failed_clusters.count(job.cluster), cost, scatter, *job.local_id

    def why_wait(self) -> Finding:
        """It seldom changes, as each change is journalled for every job."""
        fault = self.fault
        if fault.wave:
            return finding("awaits_wave")
        if is_futile(fault):
            return finding(
                "futile", trials=fault.earlier_failures, every_s=max(fault.pace.max_backoff_s, fault.pace.backoff_s)
            )
        if is_lasting(fault) and not fault.key.is_costly:
            return finding("seems_lasting", trials=fault.pace.max_attempts)
        return finding("awaits_trial")

    def failed_reruns(self, job: Job, now: float) -> tuple[int, float | None]:
        """Those that speak against this job's, and until when. They say less of a job that was held well after them."""
        fault, until = self.fault, late_trial(self.fault)
        if job.since > fault.failed + _VERDICT_COVERS_S:
            until = now if (job.submitted or 0) > fault.failed else until or fault.failed + _DAY_S
        if not fault.key.is_costly or fault.hinted or self.is_lone or (until is not None and now >= until):
            return 0, None
        return max(fault.failures, fault.pace.max_attempts * self.keeps_failing(job.cluster)), until

    def note_pass(self, retry: Retry, now: float) -> None:
        """No wave is wider than the jobs that there are, or holds that come later would all go at once."""
        before = self.fault
        wave = min(max(before.wave, 1) + _MORE_FOR_A_PASS, len(self.held) + len(self.out))
        # Failures from before the first pass may all have been the outage's, so each cluster keeps only one.
        failed = before.failed_clusters if before.wave else list(dict.fromkeys(before.failed_clusters))
        passed = [*(each for each in before.passed_clusters if each != retry.cluster), retry.cluster]
        self.fault = SharedFault(before.key, before.pace, wave, failed_clusters=failed)
        self.fault.passed_clusters = passed[-_CLUSTERS_KEPT:]
        self.fault.mended = now if is_lasting(before) else before.mended
        self._end_hopeless_waves(now)

    def _end_hopeless_waves(self, now: float) -> None:
        fault = self.fault
        if (
            not is_lasting(fault)
            and self.held
            and not self.out
            and all(self.keeps_failing(job.cluster) for job in self.held)
        ):
            fault.wave, fault.failures, fault.failed = 0, fault.pace.max_attempts, now

    def note_failure(self, retry: Retry, now: float) -> None:
        fault = self.fault
        if fault.wave:
            fault.wave = max(0, fault.wave - _FEWER_FOR_A_FAILURE)
        elif retry.is_trial:
            fault.failures += 1
            # A cheap trial by a job that has had none costs less than a late return to work does.
            if fault.doublings < _CHEAP_DOUBLINGS or fault.key.is_costly or fault.failures >= len(self.held):
                fault.doublings = min(fault.doublings + 1, _MOST_DOUBLINGS)
        fault.failed_clusters = [*fault.failed_clusters, retry.cluster][-_CLUSTERS_KEPT:]
        if not fault.wave:
            fault.failed, fault.delay_s = now, 0.0
        self._end_hopeless_waves(now)

    def others(self) -> list["Trial"]:
        return [other for other in self.at_its_server if other is not self]

    def keep_clear_of_others(self) -> None:
        """A server that is down is tried at most once in a back-off, whoever's jobs wait for it."""
        gap_s = self.fault.pace.backoff_s
        for theirs in sorted(next_trial(each.fault) for each in self.others() if each.waiting and not each.is_lone):
            if abs(theirs - (ours := next_trial(self.fault))) < gap_s:
                self.fault.delay_s += theirs + gap_s - ours

    def end(self) -> None:
        """No job is left. All that later holds inherit is how long releases have been futile."""
        fault = self.fault
        self.fault = SharedFault(fault.key, fault.pace, earlier_failures=fault.earlier_failures + fault.failures)
        self.fault.failed = fault.failed if is_futile(self.fault) else 0.0

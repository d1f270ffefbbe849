"""Shows each running job to the detectors in turn, a few jobs at each step, so that a large pool makes no long pause."""

from collections.abc import Iterator
from itertools import islice

from htmedic.diagnosis.criteria import Criteria
from htmedic.diagnosis.detectors.stalled import Stalled
from htmedic.diagnosis.evidence import live_run
from htmedic.diagnosis.reviews import Attention
from htmedic.diagnosis.suspects import Suspects
from htmedic.pool.families import Family
from htmedic.pool.jobs import ON_A_NODE, Job, State
from htmedic.pool.state import Pool

_SCANS_A_FINDING = 4
_SCAN_AT_LEAST_EVERY_S = 300.0
_SCANNED_A_STEP = (500, 2000)  # between these, as few as will finish a scan in time
_LONGEST_STEP_S = 0.4
_IDLE_TIDIED_A_SCAN = 2000
_SLOWER_WHEN_BEHIND = 10
_KEEP_EMPTY_FAMILY_S = 1800


class Scan:
    def __init__(self, pool: Pool, suspects: Suspects) -> None:
        self._pool, self._suspects = pool, suspects
        self._rest: Iterator[tuple[Family, Job | None]] | None = None
        self._next_start = self._jobs_a_step = 0.0

    def start_soon(self) -> None:
        """One that is under way is finished first, or the jobs at its end might never be reached."""
        self._next_start = 0.0

    def step(self, criteria: Criteria, now: float) -> Attention:
        attention = Attention()
        shortest_s = min(
            (each.after_s for each in (*criteria.detectors, *criteria.gpu_detectors)),
            default=_SCANS_A_FINDING * _SCAN_AT_LEAST_EVERY_S,
        )
        period_s = min(shortest_s / _SCANS_A_FINDING, _SCAN_AT_LEAST_EVERY_S)
        if self._rest is None:
            if now < self._next_start:
                return attention
            families, (fewest, most) = list(self._pool.families.values()), _SCANNED_A_STEP
            running = sum(len(family.running) for family in families)
            self._jobs_a_step = min(max(fewest, running * _LONGEST_STEP_S / period_s), most)
            self._rest = ((family, job) for family in families for job in [*family.running, None])
            self._next_start = now + period_s
        wanted = int(self._jobs_a_step / (_SLOWER_WHEN_BEHIND if self._pool.behind else 1))
        some = list(islice(self._rest, wanted))
        for family, job in some:
            if job is None:
                self._tidy(family, attention, now)
            elif job in family.running:
                if is_young := now - job.since < shortest_s / 2:
                    self._pool.quiet.pop(job, None)
                found = not is_young and self._has_finding(criteria, family, job, now)
                if found or job.problem:
                    attention.diagnosed.append(job)
                if found and now - family.running[job] >= _SCANS_A_FINDING * period_s:
                    family.running[job] = now
                    attention.jobs.append(job)
        if len(some) < wanted:
            self._rest = None
            self._suspects.tidy(criteria.thresholds, now)
        return attention

    def _has_finding(self, criteria: Criteria, family: Family, job: Job, now: float) -> bool:
        quiet, detectors = self._pool.quiet, criteria.detectors_for(job)
        was_quiet, was_stalled = job in quiet, quiet.pop(job, False)
        run, fresh_until = live_run(self._pool, job)
        if run is None or now > fresh_until or not detectors:
            return False
        stalls_s = min((each.after_s for each in detectors if isinstance(each, Stalled)), default=None)
        if stalls_s and not job.request_gpus and (quiet_s := run.quiet_s()) >= stalls_s / 2:
            # A stall waits for a second scan. By then the breaker knows whether the whole pool has hung with it.
            quiet[job] = was_quiet and quiet_s >= stalls_s
            if not was_quiet:
                return False
            if quiet[job] and not was_stalled:
                family.running[job] = 0.0
                if criteria.blames_nodes:
                    self._suspects.failed(family, job, run.node, job.attempts[-1].started, now)
                    self._suspects.harmed(job, job.attempts[-1], run.node, now)
        return any(each.look(job, run, now) for each in detectors)

    def _tidy(self, family: Family, attention: Attention, now: float) -> None:
        """A job whose batch was renamed has moved to another family without telling this one."""
        for job in [job for job in family.running if job.state not in ON_A_NODE]:
            del family.running[job]
        for job in [job for job in islice(family.idle, _IDLE_TIDIED_A_SCAN) if job.state is not State.IDLE]:
            del family.idle[job]
        if family.idle or family.running:
            if family.idle and family.lesson and family.lesson.kills:  # what they mean depends on how many are running
                attention.families.add(family)
        elif family.active < now - _KEEP_EMPTY_FAMILY_S and family not in self._pool.changes.families:
            self._pool.families.pop(family.key, None)

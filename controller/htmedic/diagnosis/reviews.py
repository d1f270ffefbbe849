"""Puts jobs into their families, and reviews each ended attempt once.

A review gives the attempt its verdict, teaches its family, counts for or against its node, and adds to the usage totals.
Its mark is stored with the attempt, so a restart neither repeats a lesson nor loses one.
"""

from collections import deque
from dataclasses import dataclass, field

from htmedic.diagnosis.criteria import Criteria
from htmedic.diagnosis.evictions import FAULTS, eviction_of
from htmedic.diagnosis.harms import went_wrong
from htmedic.diagnosis.kills import Verdict, growth_mb_s, hold_of, is_leak, verdict_on
from htmedic.diagnosis.learning import Learning
from htmedic.diagnosis.suspects import Suspects
from htmedic.diagnosis.teaching import teaches
from htmedic.pool.families import Factory, Family, Success, TrackRecord, family_key
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import ACTIVE, FINISHED, ON_A_NODE, Attempt, Ending, Job, Reviewed, State
from htmedic.pool.nodes import Run
from htmedic.pool.state import Pool
from htmedic.pool.usage import Spent, usage_of

LAST_SAMPLE_WAIT_S = 5.0
_SAME_ENDING_S = 6.0  # an eviction may yet turn out to be a hold
_VAGUE = (Ending.EVICTED, Ending.LOST, Ending.UNKNOWN)


@dataclass
class Attention:
    """What the rules should look at, though no job's state has changed."""

    jobs: list[Job] = field(default_factory=list)
    families: set[Family] = field(default_factory=set)  # whose idle jobs may need another size
    diagnosed: list[Job] = field(default_factory=list)  # whose problem may be another now


def failed_fast(criteria: Criteria, job: Job, attempt: Attempt) -> bool:
    if attempt.ended is None or attempt.ended - attempt.started > criteria.thresholds.fast_failure or attempt.verdict:
        return False
    if hold := hold_of(job, attempt):
        return criteria.classify(hold).cause in (Cause.TRANSIENT, Cause.PERMANENT)
    if attempt.ending is Ending.EVICTED and attempt.hold_code:
        return eviction_of(attempt.hold_code, attempt.reason, criteria.classify) in FAULTS
    return attempt.ending in (Ending.FAILED, Ending.LOST)


class Reviews:
    def __init__(self, pool: Pool, suspects: Suspects, learning: Learning) -> None:
        self._pool, self._suspects, self._learning = pool, suspects, learning
        self._changed: dict[Job, bool] = {}
        self._unreviewed: dict[Job, float] = {}  # each with when its attempt was seen to have ended
        self._waiting: deque[tuple[float, Job]] = deque()
        self._attention = Attention()

    def note(self, changed: dict[Job, bool]) -> None:
        self._changed |= changed

    def step(self, criteria: Criteria, now: float, steady: float) -> Attention:
        """Takes in the jobs that have been noted. Cheap when there are none."""
        jobs, self._changed, self._attention = self._changed, {}, Attention()
        while self._waiting and self._waiting[0][0] <= steady:
            jobs[self._waiting.popleft()[1]] = False
        for job in jobs:
            if family := self._place(job, now):
                self._review_attempts(criteria, family, job, now, steady)
            else:
                self._unreviewed.pop(job, None)
        self._attention.families.update(self._learning.heirs_with_news(steady))
        return self._attention

    def awaits_verdict(self, job: Job) -> bool:
        """For a few seconds at most, while an agent's last sample is on its way."""
        return job in self._unreviewed

    def _place(self, job: Job, now: float) -> Family | None:
        key = family_key(job)
        if key is None:
            return None
        family = self._pool.family(key)
        family.active = now
        if family.kind is None:
            self._learning.adopt(family, job)
        if job.from_factory or family.factories:
            self._note_factory(family, job)
        if job.state is State.IDLE:
            if job not in family.idle:
                family.idle[job] = None
                if self._learning.has_job_to_size(family):
                    self._attention.families.add(family)
                if (self._pool.suspects and self._pool.avoided_by(key, now)) or self._pool.avoids_by_hand(now):
                    self._attention.jobs.append(job)
        else:
            family.idle.pop(job, None)
        if job.state in ON_A_NODE:
            if job not in family.running:
                family.running[job] = 0.0
            if job.attempts and (node := job.attempts[-1].node):
                self._suspects.ran_on(node, now)
        else:
            family.running.pop(job, None)
            self._pool.quiet.pop(job, None)
        return family

    def _note_factory(self, family: Family, job: Job) -> None:
        factory = family.factories.get(job.cluster)
        if job.state not in ACTIVE or not job.from_factory:
            if factory and factory.delegate is job:
                del family.factories[job.cluster]
        elif factory is None:
            family.factories[job.cluster] = Factory(job)
            if self._learning.has_job_to_size(family):
                self._attention.families.add(family)

    def _review_attempts(self, criteria: Criteria, family: Family, job: Job, now: float, steady: float) -> None:
        for attempt in job.attempts:
            if attempt.ended is None or attempt.review == Reviewed.MEASURED:
                continue
            run = self._pool.run_of(attempt)
            measured = run is not None and (run.closed is not None or run.ended is not None)
            if attempt.review == Reviewed.NOT_YET:
                if wait_s := self._wait_s(job, attempt, measured, now):
                    if job not in self._unreviewed:
                        self._unreviewed[job] = steady
                        self._waiting.append((steady + _SAME_ENDING_S, job))
                    if steady < self._unreviewed[job] + wait_s:
                        return
                self._unreviewed.pop(job, None)
                self._give_verdict(criteria, family, job, attempt, run)
                self._learn(criteria, family, job, attempt, run, now)
                self._count(criteria, family, job, attempt, run, now)
            elif measured:  # its agent was cut off
                outgrew = attempt.verdict in (Verdict.OWN_LIMIT, Verdict.UNKNOWN)
                self._give_verdict(criteria, family, job, attempt, run)
                if not outgrew:
                    self._learn(criteria, family, job, attempt, run, now)
                if job.state is State.HELD:
                    self._attention.jobs.append(job)
            else:
                continue
            attempt.review = Reviewed.MEASURED if measured else Reviewed.UNMEASURED
            self._pool.changes.jobs.add(job)
            self._attention.diagnosed.append(job)
        self._unreviewed.pop(job, None)

    def _wait_s(self, job: Job, attempt: Attempt, measured: bool, now: float) -> float:
        if attempt.ending in _VAGUE and attempt is job.attempts[-1] and job.state is not State.HELD:
            return _SAME_ENDING_S
        node = self._pool.nodes.get(attempt.node or "")
        return LAST_SAMPLE_WAIT_S if not measured and node and node.is_reporting(now) else 0.0

    def _give_verdict(self, criteria: Criteria, family: Family, job: Job, attempt: Attempt, run: Run | None) -> None:
        verdict = verdict_on(criteria, job, attempt, run)
        if verdict is Verdict.OWN_LIMIT and run and attempt.slot_memory_mb:
            attempt.growth_mb_s = growth_mb_s(run, attempt.slot_memory_mb)
            verdict = Verdict.LEAK if is_leak(criteria.thresholds, job, attempt, family) else verdict
        attempt.verdict = verdict or attempt.verdict

    def _learn(
        self, criteria: Criteria, family: Family, job: Job, attempt: Attempt, run: Run | None, now: float
    ) -> None:
        hold = hold_of(job, attempt)
        if teaches(attempt, cause := criteria.classify(hold).cause if hold else None):
            self._learning.learn(family, job, attempt, run, cause, now)
            self._attention.families.add(family)

    def _count(
        self, criteria: Criteria, family: Family, job: Job, attempt: Attempt, run: Run | None, now: float
    ) -> None:
        ended, node = attempt.ended or now, attempt.node
        if node is None:
            return
        self._suspects.ran_on(node, now)
        killed = attempt.verdict is not None and attempt.ending is not Ending.COMPLETED
        if attempt.ending is not Ending.UNKNOWN:
            self._pool.changes.usage.append(usage := usage_of(job, attempt, run, ended, killed))
            self._pool.changes.spent.append(Spent(ended, job.user or "", usage))
        if went_wrong(attempt) and criteria.blames_nodes:
            self._suspects.harmed(job, attempt, node, now)
        if attempt.ending is Ending.COMPLETED:
            self._suspects.completed_on(node, attempt.started)
            if family.record or family.idle or family.running or not family.key.group.isdigit():
                family.record = family.record or TrackRecord()
                family.record.succeeded(Success(attempt.started, node))
        elif not criteria.blames_nodes:
            return
        elif attempt.verdict == Verdict.VICTIM:
            self._suspects.victim(family, job, node, ended, now)
        elif failed_fast(criteria, job, attempt):
            self._suspects.failed(family, job, node, attempt.started, now)
            self._suspects.harmed(job, attempt, node, now)
            if node in self._pool.suspects and job.state not in FINISHED:  # it may be running again already
                self._attention.jobs.append(job)

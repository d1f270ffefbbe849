"""Watches over all jobs, for what no hold brings to notice, and flags those that the rules should look at.

Each ended attempt is reviewed once: it gets its verdict, teaches its family, counts for or against its node, and is added
to the usage totals. The mark of that is stored with the attempt, and so a restart neither repeats a lesson nor loses one.
Nothing here decides anything. The rules judge a flagged job afresh, from its ad.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from htmedic.diagnosis.holds import Cause
from htmedic.diagnosis.kills import Verdict, growth_mb_s, hold_of, is_leak, outgrown_before, verdict_on
from htmedic.diagnosis.suspects import Suspects
from htmedic.policy.findings import activity, finding_of
from htmedic.policy.model import Action, Finding, Policy, Rule
from htmedic.policy.siblings import lesson_size, size_to_ask
from htmedic.pool.families import Family, Success, Suspect, TrackRecord, family_key
from htmedic.pool.jobs import FINISHED, ON_A_NODE, Attempt, Ending, Job, Review, State
from htmedic.pool.lesson import Lesson
from htmedic.pool.nodes import Run
from htmedic.pool.state import Pool
from htmedic.pool.usage import peak_mb, usage_of

LAST_SAMPLE_WAIT_S = 5.0
_SAME_ENDING_S = 6.0  # an eviction may yet turn out to be a hold
_VAGUE = (Ending.EVICTED, Ending.LOST, Ending.UNKNOWN)
_SCANS_A_FINDING = 4
_SCAN_AT_LEAST_EVERY_S = 300.0
_SCANNED_A_STEP = (500, 2000)  # between these, as few as will finish a scan in time
_LONGEST_STEP_S = 0.4
_IDLE_TIDIED_A_SCAN = 2000
_SLOWER_WHEN_BEHIND = 10
_SIZED_A_SECOND = 10_000  # idle jobs of one family
_NEXT_TO_START = 50  # or as many as are running. Those behind them are edited only for a large change
_LARGE_CHANGE = 1.25
_KEEP_EMPTY_FAMILY_S = 1800


def failed_fast(policy: Policy, job: Job, attempt: Attempt) -> bool:
    if attempt.ended is None or attempt.ended - attempt.started > policy.detect.fast_failure or attempt.verdict:
        return False
    if hold := hold_of(job, attempt):
        return policy.diagnose(*hold).cause in (Cause.TRANSIENT, Cause.PERMANENT)
    return attempt.ending in (Ending.FAILED, Ending.LOST)


class Watch:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._suspects = Suspects(pool)
        self._unreviewed: dict[Job, float] = {}  # each with when its attempt was seen to have ended
        self._waiting: deque[tuple[float, Job]] = deque()
        self._to_size: set[Family] = set()
        self._scan: Iterator[None] | None = None
        self._now = self._next_scan = 0.0

    def step(self, policy: Policy, now: float) -> None:
        """Cheap when nothing has happened."""
        self.review(policy, now)
        for family in [family for family in self._to_size if family.next_sizing <= now]:
            self._to_size.discard(family)
            self._size(policy, family, now)

    def patrol(self, policy: Policy, now: float) -> list[Suspect]:
        """Scans some of the running jobs, and weighs the nodes. Returns those that have just become suspect."""
        self.step(policy, now)
        if self._scan is None and now >= self._next_scan:
            self._scan = self._scanning(policy)
            self._next_scan = now + _scan_period_s(policy)
        self._now = now
        if self._scan and next(self._scan, False) is False:
            self._scan = None
        news = dict.fromkeys(self._suspects.weigh(policy.detect, now))
        for suspect in news:
            self._flag_those_who_avoid(suspect)
        return [suspect for suspect in news if suspect.since == now]

    def review(self, policy: Policy, now: float) -> None:
        """Takes in the jobs that have had news."""
        jobs, self._pool.stirred = self._pool.stirred, {}
        while self._waiting and self._waiting[0][0] <= now:
            jobs[self._waiting.popleft()[1]] = None
        for job in jobs:
            if family := self._place(job, now):
                self._review_attempts(policy, family, job, now)
            else:
                self._unreviewed.pop(job, None)

    def awaits_verdict(self, job: Job) -> bool:
        """For a few seconds at most, while an agent's last sample is on its way."""
        return job in self._unreviewed

    def start_afresh(self, schedd: str, now: float) -> None:
        """After a change of policy or of mode, or a time out of sync."""
        self._scan, self._next_scan = None, 0.0
        for family in self._pool.families.values():
            if family.key.schedd == schedd:
                family.running = dict.fromkeys(family.running, 0.0)
                if family.lesson:
                    family.idle, family.next_sizing = dict.fromkeys(family.idle), 0.0
                    self._to_size.add(family)
        for suspect in self._pool.suspects.values():
            if suspect.until > now:
                self._flag_those_who_avoid(suspect)

    def _flag(self, job: Job) -> None:
        self._pool.queues[job.schedd].flagged.add((job.cluster, job.proc))

    def _flag_those_who_avoid(self, suspect: Suspect) -> None:
        keys = set(suspect.families) if suspect.avoided else set()
        for key in keys & self._pool.families.keys():
            family = self._pool.families[key]
            there = (job for job in family.running if job.attempts and job.attempts[-1].node == suspect.node)
            for job in (*family.idle, *there):
                self._flag(job)
        for schedd in {key.schedd for key in keys}:
            for job in self._pool.queues[schedd].held:
                if family_key(job) in keys:
                    self._flag(job)

    def _place(self, job: Job, now: float) -> Family | None:
        key = family_key(job)
        if key is None:
            return None
        family = self._pool.family(key)
        family.active = now
        if job.state is State.IDLE:
            if job not in family.idle:
                family.idle[job] = None
                if family.lesson:
                    self._to_size.add(family)
                if self._pool.suspects and self._pool.avoided_by(key, now):
                    self._flag(job)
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

    def _review_attempts(self, policy: Policy, family: Family, job: Job, now: float) -> None:
        for attempt in job.attempts:
            if attempt.ended is None or attempt.review == Review.MEASURED:
                continue
            run = self._pool.run_of(attempt)
            measured = run is not None and (run.closed is not None or run.ended is not None)
            if attempt.review == Review.NOT_YET:
                if wait_s := self._wait_s(job, attempt, measured, now):
                    if job not in self._unreviewed:
                        self._unreviewed[job] = now
                        self._waiting.append((now + _SAME_ENDING_S, job))
                    if now < self._unreviewed[job] + wait_s:
                        return
                self._unreviewed.pop(job, None)
                self._judge(policy, family, job, attempt, run)
                self._learn(family, job, attempt, run)
                self._count(policy, family, job, attempt, run, now)
            elif measured:  # its agent was cut off
                outgrew = attempt.verdict in (Verdict.OWN_LIMIT, Verdict.UNKNOWN)
                self._judge(policy, family, job, attempt, run)
                if not outgrew:
                    self._learn(family, job, attempt, run)
                if job.state is State.HELD:
                    self._flag(job)
            else:
                continue
            attempt.review = Review.MEASURED if measured else Review.UNMEASURED
            self._pool.changes.jobs.add(job)
        self._unreviewed.pop(job, None)

    def _wait_s(self, job: Job, attempt: Attempt, measured: bool, now: float) -> float:
        if attempt.ending in _VAGUE and attempt is job.attempts[-1] and job.state is not State.HELD:
            return _SAME_ENDING_S
        node = self._pool.nodes.get(attempt.node or "")
        return LAST_SAMPLE_WAIT_S if not measured and node and node.is_reporting(now) else 0.0

    def _judge(self, policy: Policy, family: Family, job: Job, attempt: Attempt, run: Run | None) -> None:
        verdict = verdict_on(policy, job, attempt, run)
        if verdict is Verdict.OWN_LIMIT and run and attempt.slot_memory_mb:
            attempt.growth_mb_s = growth_mb_s(run, attempt.slot_memory_mb)
            verdict = Verdict.LEAK if is_leak(policy.detect, job, attempt, family) else verdict
        attempt.verdict = verdict or attempt.verdict

    def _learn(self, family: Family, job: Job, attempt: Attempt, run: Run | None) -> None:
        lesson = family.lesson or Lesson()
        earlier = [each for each in outgrown_before(job, attempt)[-1:] if each.verdict != Verdict.LEAK]
        killed_at_mb = earlier[0].slot_memory_mb if earlier else None
        if attempt.verdict in (Verdict.OWN_LIMIT, Verdict.UNKNOWN) and attempt.slot_memory_mb:
            lesson.killed(attempt.slot_memory_mb, killed_at_mb)
        elif attempt.verdict == Verdict.LEAK and killed_at_mb:
            lesson.take_back(killed_at_mb)  # no size would have been right
        elif attempt.verdict or attempt.ending is not Ending.COMPLETED:
            return
        elif (run and (run.closed or run.ended)) and (measured_mb := peak_mb(run)):
            lesson.finished(measured_mb, killed_at_mb)
        elif attempt.slot_memory_mb and attempt.review == Review.NOT_YET:
            lesson.finished_unmeasured(attempt.slot_memory_mb)
        else:
            return
        family.lesson, family.sizes = lesson, None
        self._to_size.add(family)
        if family.idle or family.running or lesson.kills or not family.key.group.isdigit():  # else nobody is left
            self._pool.changes.families.add(family)

    def _count(self, policy: Policy, family: Family, job: Job, attempt: Attempt, run: Run | None, now: float) -> None:
        ended, node = attempt.ended or now, attempt.node
        if node is None:
            return
        self._suspects.ran_on(node, now)
        killed = attempt.verdict is not None and attempt.ending is not Ending.COMPLETED
        outgrew = attempt.verdict in (Verdict.OWN_LIMIT, Verdict.UNKNOWN)
        if attempt.ending is not Ending.UNKNOWN:
            self._pool.changes.usage.append(usage_of(job, attempt, run, ended, killed, outgrew))
        if attempt.ending is Ending.COMPLETED:
            if family.record or family.idle or family.running or not family.key.group.isdigit():
                family.record = family.record or TrackRecord()
                family.record.succeeded(Success(attempt.started, node, ended - attempt.started))
        elif not policy.rules_that(Action.AVOID):
            return
        elif attempt.verdict == Verdict.VICTIM:
            self._suspects.victim(family, job, node, ended, now)
        elif failed_fast(policy, job, attempt):
            self._suspects.failed(family, job, node, attempt.started, now)
            if node in self._pool.suspects and job.state not in FINISHED:  # it may be running again already
                self._flag(job)

    def _size(self, policy: Policy, family: Family, now: float) -> None:
        family.next_sizing, family.sizes = now + len(family.idle) / _SIZED_A_SECOND, None
        rules = policy.rules_that(Action.SIZE)
        if not rules:
            return
        lower, front = any(rule.lower for rule in rules), max(_NEXT_TO_START, len(family.running))
        sizes: dict[tuple[int, int], int | None] = {}  # a large batch has few different requests
        for place, (job, offered) in enumerate(family.idle.items()):
            asked, current = job.first_request_mb, offered or job.request_memory_mb
            if not asked or not current:
                continue
            if (asked, current) not in sizes:
                sizes[asked, current] = size_to_ask(current, asked, lesson_size(self._pool, family, asked), lower)
            if (wanted := sizes[asked, current]) is None:
                continue
            untouched = current == asked and wanted > asked
            if place < front or untouched or max(wanted, current) >= _LARGE_CHANGE * min(wanted, current):
                family.idle[job] = wanted
                self._flag(job)

    def _scanning(self, policy: Policy) -> Iterator[None]:
        """Pauses now and then, so that a large pool is scanned over many steps."""
        rules = [rule for rule in policy.rules_by_state[State.RUNNING] if rule.finding]
        stalls_s = min((rule.after for rule in rules if Finding.STALLED in rule.finding), default=None)
        fewest, most = _SCANNED_A_STEP
        running = sum(len(family.running) for family in self._pool.families.values())
        budget = a_step = min(max(fewest, running * _LONGEST_STEP_S / _scan_period_s(policy)), most)
        for family in list(self._pool.families.values()):
            for job in [*family.running, None]:
                if job is None:
                    self._tidy(family)
                elif job in family.running and rules:
                    self._look_at(policy, rules, stalls_s, family, job)
                if (budget := budget - (_SLOWER_WHEN_BEHIND if self._pool.behind else 1)) <= 0:
                    budget = a_step
                    yield
        self._suspects.tidy(policy.detect, self._now)

    def _tidy(self, family: Family) -> None:
        """A job whose batch was renamed has moved to another family without telling this one."""
        for job in [job for job in family.running if job.state not in ON_A_NODE]:
            del family.running[job]
        for job in [job for job in islice(family.idle, _IDLE_TIDIED_A_SCAN) if job.state is not State.IDLE]:
            del family.idle[job]
        if family.idle or family.running:
            if family.idle and family.lesson and family.lesson.kills:  # what they mean depends on how many are running
                self._to_size.add(family)
        elif family.active < self._now - _KEEP_EMPTY_FAMILY_S and family not in self._pool.changes.families:
            self._pool.families.pop(family.key, None)

    def _look_at(self, policy: Policy, rules: list[Rule], stalls_s: float | None, family: Family, job: Job) -> None:
        pool, now = self._pool, self._now
        attempt = job.attempts[-1] if job.attempts and job.state is State.RUNNING else None
        if attempt is None or attempt.node is None or now - job.since < min(rule.after for rule in rules) / 2:
            pool.quiet.pop(job, None)
            return
        seen = activity(pool.run_of(attempt), pool.nodes.get(attempt.node), job.since)
        was_quiet, was_stalled = job in pool.quiet, pool.quiet.pop(job, False)
        found = {finding_of(rule, policy.detect, seen, job.request_cpus, job.request_gpus, now) for rule in rules}
        if stalls_s and seen.quiet_s >= stalls_s / 2 and now <= seen.fresh_until and not job.request_gpus:
            # A stall waits for a second scan. By then the breaker knows whether the whole pool has hung with it.
            pool.quiet[job] = was_quiet and Finding.STALLED in found
            if not was_quiet:
                return
            if pool.quiet[job] and not was_stalled:
                family.running[job] = 0.0
                if policy.rules_that(Action.AVOID):
                    self._suspects.failed(family, job, attempt.node, attempt.started, now)
        if found != {None} and now - family.running[job] >= _SCANS_A_FINDING * _scan_period_s(policy):
            family.running[job] = now
            self._flag(job)


def _scan_period_s(policy: Policy) -> float:
    afters_s = (rule.after / _SCANS_A_FINDING for rule in policy.rules_by_state[State.RUNNING] if rule.finding)
    return min([_SCAN_AT_LEAST_EVERY_S, *afters_s])

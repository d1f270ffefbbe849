"""Follows each held job that is released, by whomever, to what comes of it. That is tallied, and moves the trials on.

Events and ads say that a job has left its hold or got past. Only the queue's own answer, when the job is judged, says that
it is held again, as a late event can look like a new hold. A hold that is over before then is tallied when the job ends.
"""

from dataclasses import dataclass, replace
from weakref import WeakSet, WeakValueDictionary

from htmedic.diagnosis.hold_groups import group_key
from htmedic.diagnosis.like_holds import fault_of, has_got_past, has_outlived, last_attempt_s
from htmedic.policy.trial import Trial, is_lasting
from htmedic.pool.fates import FATE_IN, ConfirmedHold, Fate
from htmedic.pool.holds import PEOPLES_CODES, Cause, Stage
from htmedic.pool.jobs import ACTIVE, ON_A_NODE, Attempt, Ending, Job, State
from htmedic.pool.retries import FaultKey, Remedy, Retry, SharedFault, Tally
from htmedic.pool.state import Pool

_BY_CHOICE = (Cause.USER, Cause.SPOOLING)
_OUTGROWN = (Cause.MEMORY, Cause.DISK, Cause.RUNTIME)


@dataclass(slots=True)
class _Held:
    """What a job forgets when it leaves its hold."""

    group: str
    trial: Trial | None
    took_s: float
    occasion: str | None = None


def _held_since(retry: Retry, job: Job) -> Attempt | None:
    """The first attempt after the release that ended in a hold, which was then over before it could be judged."""
    entered = (retry.occasion or "").rpartition("/")[2]
    later = (each for each in job.attempts if entered.isdigit() and each.started >= int(entered) + 1)
    return next((each for each in later if each.ending is Ending.HELD and each.hold_code not in PEOPLES_CODES), None)


class Retrying:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._held: dict[Job, _Held] = {}
        self._trials: WeakValueDictionary[FaultKey, Trial] = WeakValueDictionary()  # while a job is held or out
        self.active: set[Trial] = set()  # those that have a job out or waiting, and some that had
        self._at_server: WeakValueDictionary[str, WeakSet[Trial]] = WeakValueDictionary()
        self._stirred: set[Job] = set()
        for retry in pool.retries.values():
            if retry.fault and not retry.passed:
                self.active.add(trial := self._trial(retry.fault))
                trial.out[retry.serial] = retry

    def trial_of(self, job: Job) -> Trial | None:
        return held.trial if (held := self._held.get(job)) else None

    def collect_stirred(self) -> list[Job]:
        """The held jobs that the rules may now see otherwise."""
        jobs, self._stirred = self._stirred, set()
        return sorted((job for job in jobs if job.state is State.HELD), key=lambda job: job.local_id)

    def note(self, job: Job, now: float) -> None:
        """After any news of the job."""
        if job.state is State.HELD:
            self._note_held(job)
        elif job in self._held or job.serial in self._pool.retries:
            if job.serial not in self._pool.retries and job.state not in (State.REMOVED, State.UNKNOWN):
                self.begin(job, Remedy.BY_OTHERS, now)
            self._forget_hold(job)
            if retry := self._pool.retries.get(job.serial):
                self._follow(retry, job, now)

    def note_judged(self, job: Job, occasion: str, now: float) -> None:
        """The queue says that it is in this hold."""
        if job.state is not State.HELD:  # news has overtaken that answer
            return
        if (retry := self._pool.retries.get(job.serial)) and retry.occasion != occasion:
            self._held_again(retry, job, now)
        if held := self._held.get(job):
            if held.occasion != occasion:
                self._pool.changes.confirmed_holds.append(ConfirmedHold(job.serial, occasion, now))
            held.occasion = occasion
            if held.trial:
                held.trial.waiting.discard(job)

    def note_time(self, trial: Trial, now: float) -> None:
        trial.fault.failed = min(trial.fault.failed, now)  # here and below, as the clock can be set back
        for retry in list(trial.out.values()):
            retry.moved = min(retry.moved, now)
            if has_outlived(retry, now):
                self._passed(retry, now)

    def begin(self, job: Job, remedy: Remedy, now: float) -> None:
        if (held := self._held.get(job)) is None:
            return
        trial = held.trial
        is_trial = trial is not None and not trial.fault.wave and (remedy is not Remedy.BY_OTHERS or not trial.out)
        retry = Retry(
            job.serial, job.cluster, job.proc, held.occasion, job.person, held.group, remedy,
            trial.fault.key if trial else None, is_trial, held.took_s, now,
        )  # fmt: skip
        self._pool.retries[job.serial] = self._pool.changes.retries[job.serial] = retry
        if trial:
            trial.held.discard(job)
            trial.out[job.serial], trial.fault.hinted = retry, False
            self.active.add(trial)
            self.keep(trial)
            self._pool.changes.jobs.add(job)  # which is saved before any call is made for it

    def withdraw(self, job: Job) -> None:
        """For a job that is still in the hold from which it was to be released."""
        if job in self._held and job.state is State.HELD and (retry := self._pool.retries.get(job.serial)):
            if trial := self.trial_of(job):
                trial.held.add(job)
            self._end(retry)

    def keep(self, trial: Trial) -> None:
        """After a change to it."""
        key = trial.fault.key
        if not trial.held and not trial.out:
            trial.end()
        if trial.held or trial.out or trial.fault.earlier_failures:
            self._pool.faults[key] = self._pool.changes.faults[key] = trial.fault
        elif self._pool.faults.pop(key, None):
            self._pool.changes.faults[key] = None

    def _trial(self, key: FaultKey) -> Trial:
        if (trial := self._trials.get(key)) is None:
            at_its_server = self._at_server.setdefault(key.server, WeakSet()) if key.server else WeakSet[Trial]()
            trial = self._trials[key] = Trial(self._pool.faults.get(key) or SharedFault(key), at_its_server)
            at_its_server.add(trial)
        return trial

    def _note_held(self, job: Job) -> None:
        hold, diagnosis = job.hold, job.diagnosis
        if hold is None or diagnosis is None or diagnosis.cause in _BY_CHOICE:
            self._forget_hold(job)
            return
        key = fault_of(job, hold, diagnosis) if job.queue_time else None  # no event says whose job it is
        trial, before = self._trial(key) if key else None, self._held.get(job)
        if before and before.trial is not trial:
            self._forget_hold(job)
        if trial and not (before and before.trial is trial) and job.serial not in trial.out:
            trial.held.add(job)
        group = group_key(diagnosis.cause, hold.reason)
        self._held[job] = _Held(group, trial, last_attempt_s(job), before.occasion if before else None)

    def _forget_hold(self, job: Job) -> None:
        if (held := self._held.pop(job, None)) and (trial := held.trial):
            trial.held.discard(job)
            trial.waiting.discard(job)
            if not trial.held and not trial.out:
                self.keep(trial)

    def _follow(self, retry: Retry, job: Job, now: float) -> None:
        if job.state not in (State.REMOVED, State.UNKNOWN):
            self._count(retry)
        if retry.running != (job.state in ON_A_NODE):
            retry.running, retry.moved = not retry.running, now
            self._pool.changes.retries[retry.serial] = retry
        if has_got_past(retry, job):
            self._passed(retry, now)
        if job.state not in ACTIVE:
            if held := _held_since(retry, job):
                self._tally(retry, held_again=1, lost_s=(held.ended or held.started) - held.started)
            else:
                fate = FATE_IN[job.state]
                self._tally(retry, completed=fate is Fate.COMPLETED, failed=fate is Fate.FAILED)
            self._end(retry)

    def _passed(self, retry: Retry, now: float) -> None:
        if retry.passed or retry.fault is None:
            return
        retry.passed, trial = True, self._trial(retry.fault)
        self._pool.changes.retries[retry.serial] = retry
        trial.out.pop(retry.serial, None)
        if not trial.fault.wave or trial.keeps_failing(retry.cluster):
            self._stirred |= trial.held - trial.waiting
        if not trial.fault.wave:
            for other in trial.others():
                if other.fault.failures and not other.fault.hint_used:
                    other.fault.hinted = other.fault.hint_used = True
                    self._stirred |= other.held - other.waiting
                    self.keep(other)
        trial.note_pass(retry, now)
        self.keep(trial)

    def _held_again(self, retry: Retry, job: Job, now: float) -> None:
        """A hold for something else is a failure too, unless a person placed it or the job got further."""
        self._count(retry)
        cause, now_in = job.diagnosis.cause if job.diagnosis else Cause.USER, self.trial_of(job)
        if now_in:
            now_in.held.add(job)
        if cause not in _BY_CHOICE:
            self._tally(retry, held_again=1, lost_s=last_attempt_s(job))
        if retry.fault and cause not in _BY_CHOICE:
            trial, ran = self._trial(retry.fault), cause in _OUTGROWN
            ran |= job.diagnosis is not None and job.diagnosis.stage is Stage.OUTPUT
            if ran and not retry.fault.is_costly:
                self._passed(retry, now)
            elif now_in is trial or not (retry.passed or cause in _OUTGROWN):
                self._failed(retry, trial, now)
        self._end(retry)
        if cause in _BY_CHOICE:  # it leaves its trial, and what comes of it is still this release's
            followed = replace(retry, fault=None, is_trial=False)
            self._pool.retries[job.serial] = self._pool.changes.retries[job.serial] = followed

    def _failed(self, retry: Retry, trial: Trial, now: float) -> None:
        trial.out.pop(retry.serial, None)
        said = trial.why_wait()
        trial.note_failure(retry, now)
        trial.keep_clear_of_others()
        if trial.why_wait() != said or (trial.fault.key.is_costly and is_lasting(trial.fault)):
            self._stirred |= trial.waiting

    def _end(self, retry: Retry) -> None:
        del self._pool.retries[retry.serial]
        self._pool.changes.retries[retry.serial] = None
        if retry.fault:
            trial = self._trial(retry.fault)
            trial.out.pop(retry.serial, None)
            self.keep(trial)

    def _count(self, retry: Retry) -> None:
        if not retry.counted:
            retry.counted, self._pool.changes.retries[retry.serial] = True, retry
            self._tally(retry, releases=1)

    def _tally(
        self,
        retry: Retry,
        releases: int = 0,
        completed: int = 0,
        failed: int = 0,
        held_again: int = 0,
        lost_s: float = 0,
    ) -> None:
        if releases or completed or failed or held_again:
            figures = (releases, completed, failed, held_again, lost_s)
            self._pool.changes.tallies.append(Tally(retry.group, retry.owner, retry.remedy, *figures))

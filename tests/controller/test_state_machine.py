"""Holds, users, two controllers, time-outs, late commits, crashes and unreliable events, in any order.

No job may come to harm, and whatever is due and allowed must be done within a bound.
"""

from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from htmedic.pool.ads import HELD, IDLE, RUNNING
from htmedic.pool.jobs import ACTIVE
from htmedic.schedd import reading
from htmedic.schedd.queue import ScheddError, Verb
from tests.support.policies import rule as policy_rule
from tests.support.virtual_controller import Crash
from tests.support.virtual_pool import VirtualPool

CEILING_MB, ATTEMPTS, OWNERS_MB = 5000, 3, 9000
PICK = st.integers(0, 5)
CONTROLLER = st.integers(0, 1)
STEP = st.integers(0, 6)
OWNERS_DEEDS = [Verb.HOLD, Verb.RELEASE, Verb.REMOVE, "edit"]


class Pandemonium(RuleBasedStateMachine):
    """Each piece of work has a `Work` number, which its clones inherit."""

    @initialize(action=st.sampled_from(["raise", "resubmit"]), jobs=st.integers(1, 3))
    def begin(self, action, jobs):
        policy = policy_rule(name="memory", action=action, factor=1.5, max_memory=CEILING_MB, max_attempts=ATTEMPTS)
        self.pool = VirtualPool(policy).__enter__()
        self.schedd = self.pool.schedd
        self.controllers = [self.pool.controller, self.pool.another_controller(policy=policy, poll_interval=0.1)]
        self.works = [self.pool.held_for_memory(1000, f"Work = {number}")["Work"] for number in range(jobs)]
        self.late_calls = []
        self.ended, self.held_by_owner, self.edited_by_owner = set(), set(), set()
        self.killed_at = dict.fromkeys(self.works, 1000)

    def may_run(self):
        """A clone that waits on hold for its turn is not a job yet."""
        jobs = self.schedd.jobs.values()
        return [job for job in jobs if job["JobStatus"] in (IDLE, RUNNING, HELD) and job.get("HoldReasonCode") != 15]

    def pick(self, index, *statuses):
        jobs = [job for job in self.may_run() if job["JobStatus"] in statuses]
        return jobs[index % len(jobs)] if jobs else None

    @rule(index=PICK, killed=st.sampled_from([True, True, True, False]))
    def a_job_runs(self, index, killed):
        if job := self.pick(index, IDLE):
            if killed:
                self.killed_at[job["Work"]] = max(self.killed_at[job["Work"]], job["RequestMemory"])
                self.pool.kill_for_memory(job)
            else:
                self.ended.add(job["Work"])
                self.schedd.finish(self.pool.start(job))

    @rule(index=PICK, deed=st.sampled_from(OWNERS_DEEDS))
    def an_owner_acts(self, index, deed):
        job = self.pick(index, IDLE, HELD)
        if job and deed == "edit":
            job["RequestMemory"] = OWNERS_MB
            self.edited_by_owner.add(job["Work"])
        elif job:
            self.schedd.act(deed, f"ClusterId == {job['ClusterId']}", "via a condor tool")
            (self.held_by_owner.add if deed is Verb.HOLD else self.held_by_owner.discard)(job["ClusterId"])
            if deed is Verb.REMOVE:
                self.ended.add(job["Work"])

    @rule(which=CONTROLLER, after_s=st.sampled_from([1, 40, 1000]))
    def a_controller_works(self, which, after_s):
        self.pool.tend(after_s, self.controllers[which])

    @rule(which=CONTROLLER)
    def a_controller_decides_and_is_slow_to_act(self, which):
        self.controllers[which].may_act.clear()
        self.a_controller_works(which, 1)

    @rule(which=CONTROLLER)
    def an_old_decision_is_carried_out(self, which):
        self.controllers[which].may_act.set()
        self.controllers[which].work()

    @rule(
        which=CONTROLLER,
        step=STEP,
        fault=st.sampled_from([Crash, ScheddError]),
        commits=st.sampled_from(["never", "at once", "late"]),
    )
    def a_call_goes_wrong(self, which, step, fault, commits):
        def fail(call):
            if commits == "at once":
                call()
            elif commits == "late":
                self.late_calls.append(call)
            raise fault("no answer")

        self.tend_with(which, step, fail)

    @rule(which=CONTROLLER, step=STEP, index=PICK, deed=st.sampled_from([None, *OWNERS_DEEDS]))
    def someone_gets_in_between_two_calls(self, which, step, index, deed):
        def interrupt(call):
            if deed:
                self.an_owner_acts(index, deed)
            else:
                self.a_controller_works(1 - which, 1)
            return call()

        self.tend_with(which, step, interrupt)

    def tend_with(self, which, step, instead):
        controller, calls = self.controllers[which], iter(range(10**6))
        controller.hook = lambda _method, call: instead(call) if next(calls) == step else call()
        self.pool.clock.now += 1
        controller.work()
        controller.hook = lambda _method, call: call()

    @rule(which=CONTROLLER)
    def a_controller_restarts(self, which):
        self.controllers[which].restart()

    @rule(which=CONTROLLER, paused=st.booleans())
    def a_controller_is_paused_or_resumed(self, which, paused):
        self.controllers[which].pause(paused)

    @precondition(lambda self: self.late_calls)
    @rule()
    def a_call_commits_after_its_caller_gave_up(self):
        self.late_calls.pop(0)()

    @rule(copies=st.lists(st.integers(0, 2), min_size=1, max_size=5))
    def events_arrive_lost_or_repeated(self, copies):
        log = self.schedd.log
        log[:] = [text for index, text in enumerate(log) for _ in range(copies[index % len(copies)])]
        self.pool.tend()

    @invariant()
    def no_job_is_doubled_or_brought_back(self):
        copies = Counter(job["Work"] for job in self.may_run())
        assert all(count == 1 and work not in self.ended for work, count in copies.items())

    @invariant()
    def an_owners_hold_and_request_stay(self):
        assert self.held_by_owner == {job["ClusterId"] for job in self.may_run() if job.get("HoldReasonCode") == 1}
        for job in self.may_run():
            assert (job["RequestMemory"] == OWNERS_MB) == (job["Work"] in self.edited_by_owner)

    @invariant()
    def a_kill_gives_one_raise_within_the_ceiling(self):
        for job in self.may_run():
            most = min(CEILING_MB, int(self.killed_at[job["Work"]] * 1.5))
            assert job["RequestMemory"] <= most or job["Work"] in self.edited_by_owner

    @invariant()
    def attempts_are_bounded(self):
        for controller in self.controllers:
            done = Counter(entry.lineage for entry in controller.journal() if entry.decision.outcome == "done")
            assert max(done.values(), default=0) <= ATTEMPTS

    def teardown(self):
        if hasattr(self, "pool"):
            try:
                self.everything_settles()
            finally:
                self.pool.__exit__(None)

    def everything_settles(self):
        while self.late_calls:
            self.a_call_commits_after_its_caller_gave_up()
        for which in (0, 1, 0, 1, 0, 1):
            self.controllers[which].pause(False)
            self.controllers[which].may_act.set()
            self.a_controller_works(which, 1000)
        self.no_job_is_doubled_or_brought_back()
        self.an_owners_hold_and_request_stay()
        self.a_kill_gives_one_raise_within_the_ceiling()
        assert {job["Work"] for job in self.may_run()} == set(self.works) - self.ended, "no job is lost"
        assert len(self.may_run()) == len(self.schedd.jobs), "no spare clone or pinned original is left"
        assert not [each for each in self.controllers if each.drivers.journal.unsettled(self.schedd.name)]
        left = [job for job in self.may_run() if job.get("HoldReasonCode") == 34]
        assert all(job["MemoryProvisioned"] >= 1000 * 1.5**ATTEMPTS for job in left), "no repair is left undone"
        jobs = self.controllers[1].engine.pool.queues[self.schedd.name].jobs
        known = {key: job.state for key, job in jobs.items() if job.state in ACTIVE}
        assert known == {ad.local_id: ad.state for ad in reading.snapshot(self.schedd).ads}, (
            "the queue has the last word"
        )


TestPandemonium = Pandemonium.TestCase
TestPandemonium.settings = settings(max_examples=150, stateful_step_count=25)


@pytest.mark.parametrize("action", ["raise", "resubmit"])
@pytest.mark.parametrize("commits", [None, "never", "at once", "late"])
@pytest.mark.parametrize("deed", [None, *OWNERS_DEEDS])
def test_each_deed_at_each_step(action, commits, deed):
    """With `commits`, the controller crashes at that step first. Chance seldom lines these up."""
    for step in range(10):
        world = Pandemonium()
        world.begin(action=action, jobs=1)
        if commits:
            world.a_call_goes_wrong(which=0, step=step, fault=Crash, commits=commits)
        world.someone_gets_in_between_two_calls(which=0, step=0 if commits else step, index=0, deed=deed)
        world.teardown()

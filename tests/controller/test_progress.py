"""Whatever is due and allowed is done within a bound, under any order of listings, restarts, pauses and failures."""

import math

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from htmedic.pool.ads import HELD
from htmedic.schedd.queue import ScheddError
from htmedic.views.wording.waits import stalls
from tests.support.virtual_controller import Crash
from tests.support.virtual_pool import MINUTE, VirtualPool

PER_OWNER, PER_SCHEDD = 4, 6
STEP_S = 5
RECOVERY_S = 3 * MINUTE  # the longest pause between tries at a schedd, and the back-off after a failed call


class Obstacles(RuleBasedStateMachine):
    @initialize(events=st.booleans())
    def begin(self, events):
        policy = f"[limits]\nper_minute_per_owner = {PER_OWNER}\nper_minute_per_schedd = {PER_SCHEDD}\n"
        self.pool = VirtualPool(policy, reconcile_interval=10**6).__enter__()
        self.schedd, self.controller = self.pool.schedd, self.pool.controller
        self.slots, self.query, self.events = self.schedd.slot_ads, self.schedd.query, events
        self.jobs = []

    def work(self, seconds):
        for _ in range(math.ceil(seconds / STEP_S)):
            if not self.events:
                self.schedd.log.clear()
            self.pool.tend(STEP_S)

    def held(self):
        return [job for job in self.jobs if job["JobStatus"] == HELD]

    @rule(owner=st.sampled_from(["alice", "bob", "carol"]), count=st.sampled_from([1, 7]))
    def jobs_are_held(self, owner, count):
        self.jobs += [self.pool.held_for_memory(attributes=f'Owner = "{owner}"') for _ in range(count)]

    @rule(seconds=st.sampled_from([STEP_S, 70]))
    def time_passes(self, seconds):
        self.work(seconds)

    @rule()
    def the_queue_is_listed(self):
        for loop in self.controller.drivers.loops.values() if self.controller.drivers else ():
            loop.reconcile_soon()
        self.work(STEP_S)

    @rule()
    def the_controller_restarts(self):
        self.controller.restart()

    @rule(ahead_s=st.sampled_from([-3600, 0, 15 * 86400]))
    def its_clock_is_set(self, ahead_s):
        self.pool.clock.controller_ahead_s = ahead_s

    @rule(paused=st.booleans())
    def a_pause_begins_or_ends(self, paused):
        self.controller.pause(paused)

    @rule(up=st.booleans())
    def the_collector_goes_or_returns(self, up):
        self.schedd.slot_ads = self.slots if up else []

    @rule(up=st.booleans())
    def the_schedd_goes_or_returns(self, up):
        def no_answer(*_):
            raise ScheddError("no answer")

        self.schedd.query = self.query if up else no_answer

    @rule(fault=st.sampled_from([Crash, ScheddError]), commits=st.booleans())
    def the_next_call_goes_wrong(self, fault, commits):
        def fail(_method, call):
            self.controller.hook = lambda _method, call: call()
            if commits:
                call()
            raise fault("no answer")

        self.controller.hook = fail

    @invariant()
    def every_wait_is_explained(self):
        for loop in self.controller.drivers.loops.values() if self.controller.drivers else ():
            assert not stalls(loop.status())

    @rule()
    def all_is_well_again_and_the_holds_go(self):
        self.a_pause_begins_or_ends(False)
        self.the_collector_goes_or_returns(up=True)
        self.the_schedd_goes_or_returns(up=True)
        deadline = self.pool.clock.now + RECOVERY_S + math.ceil(len(self.held()) / PER_OWNER) * (MINUTE + STEP_S)
        while self.held():
            assert self.pool.clock.now < deadline, [self.pool.why(job) for job in self.held()]
            self.work(STEP_S)
        assert all(job["RequestMemory"] == 2048 for job in self.jobs)

    def teardown(self):
        if hasattr(self, "pool"):
            try:
                self.all_is_well_again_and_the_holds_go()
            finally:
                self.pool.__exit__(None)


TestObstacles = Obstacles.TestCase
TestObstacles.settings = settings(max_examples=60, stateful_step_count=20)

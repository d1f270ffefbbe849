"""A simulated schedd and a controller, in virtual time. The test plays the jobs."""

import itertools
import re
from contextlib import ExitStack
from unittest import mock

import classad2
import structlog

from htmedic.pool.ads import IDLE, RUNNING, SUSPENDED
from htmedic.simulator.schedd import SimulatedSchedd, slot_ad
from htmedic.views.job import job as job_view
from htmedic.views.why import why as why_view
from htmedic.views.wording.findings import reason_text
from htmedic_protocol.eventlog.parser import EventParser
from tests.support.virtual_controller import VirtualController

MINUTE, HOUR = 60, 3600
_names = (f"ap{number}.example" for number in itertools.count())  # the slots known for a name are kept for a minute


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0
        self.controller_ahead_s = 0.0  # its time of day. The schedd's, and the steady clock, are `now`

    def time_of_day(self):
        return self.now + self.controller_ahead_s

    def __call__(self):
        return self.now


def local_id(ad):
    return ad["ClusterId"], ad["ProcId"]


class VirtualSchedd(SimulatedSchedd):
    """Constraints see the virtual time. For speed, the usual ones are tried only on the jobs that could match."""

    def __init__(self, slots, clock):
        self.log, self._parser, self._last_events = [], EventParser(), {}
        super().__init__(next(_names), slots, self.log.append, clock)

    def new_events(self):
        text = "".join(self.log)
        self.log.clear()
        return self._parser.parse(text.encode()) if text else []

    def query(self, constraint, projection=()):
        now, everything = int(self._clock()), self.jobs
        if poll := re.fullmatch(r"EnteredCurrentStatus >= time\(\) - (\d+)", constraint):
            self._last_events = {key: time for key, time in self._last_events.items() if time >= now - int(poll[1])}
            self.jobs = {key: everything[key] for key in self._last_events if key in everything}
        elif constraint.startswith("(ClusterId == "):
            clusters = set(map(int, re.findall(r"ClusterId == (\d+)", constraint)))
            self.jobs = {key: ad for key, ad in everything.items() if key[0] in clusters}
        try:
            return super().query(constraint.replace("time()", str(now)), projection)
        finally:
            self.jobs = everything

    def _event(self, code, ad, text):
        self._last_events[local_id(ad)] = self._clock()
        super()._event(code, ad, text)

    def evict(self, ad, reason="", exit_code=None):
        ending = "" if exit_code is None else f"\n\t(1) Normal termination (return value {exit_code})"
        self._event(4, ad, f"Job was evicted.\n\t(0) CPU times\n\t0  -  Run Bytes Received By Job{ending}\n\t{reason}")
        self._enter(ad, IDLE)

    def suspend(self, ad, suspended):
        self._event(*((10, ad, "Job was suspended.") if suspended else (11, ad, "Job was unsuspended.")))
        ad.update({"JobStatus": SUSPENDED if suspended else RUNNING, "EnteredCurrentStatus": int(self._clock())})


class VirtualPool:
    """A context manager, in which the time of day is the pool's."""

    def __init__(self, policy="", act=True, slots=None, state_dir=None, **settings):
        self.clock = Clock()
        self.schedd = VirtualSchedd([slot_ad("node.example", 64 * 1024)] if slots is None else slots, self.clock)
        self._options = {"policy": policy, "act": act, "state_dir": state_dir, "poll_interval": 0.1} | settings

    def __enter__(self):
        with ExitStack() as self._cleanup:
            self._cleanup.enter_context(mock.patch("time.time", self.clock.time_of_day))
            self._cleanup.enter_context(mock.patch("time.monotonic", self.clock))
            self._cleanup.enter_context(mock.patch("random.uniform", max))
            self.logged = self._cleanup.enter_context(structlog.testing.capture_logs())
            self.controller = self.another_controller(**self._options)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, failure, *_):
        self._cleanup.close()
        assert failure or not [line for line in self.logged if line["log_level"] == "error"]

    def another_controller(self, **options):
        """With a store of its own."""
        controller = VirtualController([self.schedd], self.clock, **options)
        self._cleanup.callback(controller.close)
        return controller

    def restart(self, policy=None):
        self.controller.restart(policy)

    def tend(self, after_s=1, controller=None):
        """Lets so much time pass, and the controller work through the last second of it."""
        self.clock.now += after_s - 1
        for _ in range(4):
            self.clock.now += 0.25
            (controller or self.controller).work({self.schedd.name: self.schedd.new_events()})

    def submit(self, attributes="", count=1):
        return self.schedd.submit(classad2.ClassAd(f"[{attributes}]"), count=count)

    def start(self, job):
        self.clock.now += 1
        self.schedd.start(job, "slot1_1@node.example", job.eval("RequestMemory"))
        return job

    def kill_for_memory(self, job):
        self.schedd.hold_for_memory(self.start(job))
        return job

    def held_for_memory(self, slot_mb=1024, attributes=""):
        return self.kill_for_memory(*self.submit(f"RequestMemory = {slot_mb}; {attributes}"))

    def held(self, code, subcode=0, reason="", attributes=""):
        job = self.start(*self.submit(attributes))
        self.schedd.hold(job, code, subcode, reason)
        return job

    def by_hand(self, action, job, **options):
        """The preview, and the results of applying it."""
        preview = self.controller.preview(action, ids=["{}.{}".format(*local_id(job))], **options)
        return preview, self.controller.apply(preview)

    def journal(self, job=None):
        return [each for each in self.controller.journal() if job is None or (each.cluster, each.proc) == local_id(job)]

    def actions(self, job=None, rule=None):
        decisions = [entry.decision for entry in self.journal(job) if rule in (None, entry.decision.rule)]
        return [(each.kind, each.outcome) for each in decisions if each.kind != "none"]

    def requests(self, job=None):
        decisions = [entry.decision for entry in self.journal(job)]
        return [each.change.after for each in decisions if each.outcome == "done" and each.change]

    def last_reason(self, job):
        return reason_text(self.journal(job)[-1].decision.reason)

    def job(self, ad):
        return job_view(self.controller.reader, "{}.{}".format(*local_id(ad)))

    def why(self, ad):
        return " ".join(why_view(self.controller.reader, "{}.{}".format(*local_id(ad))).sentences)

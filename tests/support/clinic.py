"""The rules, the gate, the journal and the calls, against a simulated schedd, in one process and in virtual time."""

import asyncio
import contextlib
import itertools

import classad2

from htmedic.control.repairs import Repairs
from htmedic.operations.by_hand import Manual
from htmedic.policy.parsing import parse_policy
from htmedic.pool.ads import HELD
from htmedic.schedd import reading
from htmedic.schedd.cloning import finish_resubmits
from htmedic.simulator.schedd import SimulatedSchedd, slot_ad
from htmedic.store.database import scratch_store, select
from htmedic.store.journal import Journal

_names = (f"ap{number}.example" for number in itertools.count())  # the slots known for a name are kept for a minute
CHANGING_CALLS = ("edit", "act", "submit_held")


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now


class Intercepted:
    """A queue that calls `hook(method, make_the_call)` in place of each call that changes it."""

    def __init__(self, queue, hook):
        self._queue, self._hook = queue, hook

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._queue, name)
        if name not in CHANGING_CALLS:
            return found
        return lambda *arguments: self._hook(name, lambda: found(*arguments))


class InlineWorker:
    last_call_s = 0.0

    def __init__(self, queue):
        self.queue = queue

    async def call(self, function, *arguments, **options):
        return function(self.queue, *arguments, **options)


def _finish(coroutine):
    """With an inline worker nothing waits, and with no loop one controller can run in the middle of another's call."""
    with contextlib.suppress(StopIteration):
        coroutine.send(None)
        raise AssertionError("it waited")


class Clinic:
    """With `beside`, a second controller with a journal of its own on that one's schedd."""

    def __init__(self, policy="", act=True, slots=None, beside=None):
        self.clock = beside.clock if beside else Clock()
        slots = [slot_ad("node.example", 64 * 1024)] if slots is None else slots
        self.events = []
        self.schedd = beside.schedd if beside else SimulatedSchedd(next(_names), slots, self.events.append, self.clock)
        self.db = scratch_store()
        self.hook = lambda _method, call: call()
        self.worker = InlineWorker(Intercepted(self.schedd, lambda *call: self.hook(*call)))
        self.restart(policy, act)

    def restart(self, policy=None, act=True):
        policy = self.repairs.policy if policy is None else parse_policy(policy.encode(), act=act)
        self.repairs = Repairs(Journal(self.db), policy, self.clock)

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

    def judge(self, wanted=f"JobStatus == {HELD}"):
        found = reading.inspect(self.schedd, wanted, self.repairs.policy.inquiry(), history=True)
        return [verdict for job in found.jobs for verdict in self.repairs.consider(self.schedd.name, job)]

    def carry_out(self, verdicts):
        self.repairs.admit(self.schedd.name, verdicts)
        _finish(self.repairs.carry_out(self.schedd.name, self.worker, verdicts))

    def tend(self, wanted=f"JobStatus == {HELD}", after_s=0):
        """One round of what a controller does for a schedd."""
        self.clock.now += after_s
        _finish(self.repairs.settle(self.schedd.name, self.worker))
        self.carry_out(self.judge(wanted))
        if self.repairs.journal.has_resubmitted(self.schedd.name):
            finish_resubmits(self.worker.queue)

    def by_hand(self, action, job, **options):
        """The preview, with the results of applying it."""
        manual = Manual(self.repairs, lambda: {self.schedd.name: self.worker})
        ids = [f"{job['ClusterId']}.{job['ProcId']}"]
        preview = asyncio.run(manual.preview(action, {"ids": ids}, "operator", **options))
        return preview | asyncio.run(manual.apply(preview["preview"], "operator"))

    def journal(self, job=None):
        rows = select(self.db, "SELECT * FROM journal ORDER BY id")
        return [
            row for row in rows if job is None or (row["cluster"], row["proc"]) == (job["ClusterId"], job["ProcId"])
        ]

    def actions(self, job=None):
        return [(row["kind"], row["outcome"]) for row in self.journal(job) if row["kind"] != "none"]

    def requests(self, job=None):
        return [row["after"] for row in self.journal(job) if row["outcome"] == "done" and row["after"]]

    def why(self, job):
        return self.journal(job)[-1]["reason"]


def rule(**keys):
    """A rule as TOML; it acts unless told otherwise."""
    keys = {"name": "ours", "mode": "act"} | keys
    values = {key: str(value).lower() if isinstance(value, bool) else repr(value) for key, value in keys.items()}
    return "[[rule]]\n" + "".join(f"{key} = {value}\n" for key, value in values.items())

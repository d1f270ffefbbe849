"""The controller's own engine, drivers and store, in this process and in virtual time.

Only the edges are replaced: calls to a schedd are made here and not in a worker, and facts from agents skip the link.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from htmedic.control.calling import Caller
from htmedic.control.clock import read_clock
from htmedic.control.drivers import Drivers
from htmedic.control.saving import Saver
from htmedic.control.schedd_driver import ScheddDriver
from htmedic.control.settings import DriverSettings
from htmedic.operations.by_hand import ByHand
from htmedic.operations.connecting import Connection, engine_on, watched_schedds
from htmedic.operations.undoing import Undoing
from htmedic.policy.by_hand import Wish
from htmedic.policy.engine import Engine
from htmedic.policy.facts import EventsLogged
from htmedic.policy.parsing import parse_policy
from htmedic.schedd.acting import perform
from htmedic.store.database import open_store, scratch_store, write_meta
from htmedic.store.journal import Journal
from htmedic.store.state import StateStore
from htmedic.views.actions import action_to_undo
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection
from tests.support.intercepting import Intercepted


class Crash(BaseException):
    """Raised by a hook, it ends the controller there and then. Another starts on its store."""


class InlineWorker:
    last_call_s = 0.0

    def __init__(self, target, may_act):
        self._target, self._may_act = target, may_act

    async def call(self, function, *arguments):
        if perform in arguments:
            await self._may_act.wait()
        return function(self._target, *arguments)

    def rest(self):
        pass

    close = progress = rest


class VirtualController:
    """It is also its own `Site`. `hook(method, make_the_call)` stands in for each call that changes a queue."""

    simulated = True

    def __init__(self, queues, clock, policy="", act=True, state_dir=None, **settings):
        self.queues, self.clock, self.state_dir = {queue.name: queue for queue in queues}, clock, state_dir
        self.policy, self._settings = parse_policy(policy.encode(), act=act), DriverSettings(**settings)
        self.db = open_store(state_dir, locked=True) if state_dir else scratch_store()
        self.db.execute("PRAGMA synchronous = OFF")
        self.hook = lambda _method, call: call()
        self.may_act = asyncio.Event()  # while it is clear, what has been decided and journalled waits for its call
        self._loop, self.drivers, self._crashed = asyncio.new_event_loop(), None, False
        self.restart()

    def schedds(self):
        return list(self.queues)

    def queue(self, name):
        return Intercepted(self.queues[name], self._changing_call)

    def _changing_call(self, method, call):
        try:
            if self._crashed:
                raise Crash
            return self.hook(method, call)
        except Crash:
            self._crashed = True
            raise asyncio.CancelledError from None

    def restart(self, policy=None):
        """Only what is in the store survives. It does nothing until `work`."""
        if self.drivers:
            self.drivers.close()
        if policy is not None:
            self.policy = parse_policy(policy.encode(), act=self.policy.act)
        self.drivers, self._crashed = None, False
        self.may_act.set()

    def _start(self):
        store, journal, now = StateStore(self.db), Journal(self.db), read_clock()
        self.engine = Engine(self.policy, store.load(now.wall), journal.gate(now), journal)
        self._saver = Saver(store, self.engine.pool)
        self.drivers = Drivers(
            self, self.engine, self._saver, self._settings, lambda target, *_: InlineWorker(target, self.may_act)
        )
        self.by_hand = ByHand(self.engine, journal, self.drivers.schedds)

    def work(self, events=None, save=True):
        """Takes these events by schedd, and runs until everything waits for a later time."""

        async def until_idle():
            if self.drivers is None:
                self._start()
            for name, some in (events or {}).items():
                self.engine.take(EventsLogged(name, some), read_clock())
                if loop := self.drivers.loops.get(name):
                    loop.events_until = read_clock().steady + 60
                    loop.wake_if_due()
            await asyncio.sleep(0)
            while self._loop._ready and not self._crashed:
                await asyncio.sleep(0)

        self.run(until_idle())
        if self._crashed:
            self.restart()
        elif save:
            self._saver.save()

    def run(self, coroutine):
        if asyncio._get_running_loop() is None:
            return self._loop.run_until_complete(coroutine)
        with ThreadPoolExecutor(1) as thread:  # this is in the middle of another controller's call
            return thread.submit(self._loop.run_until_complete, coroutine).result()

    def preview(self, action, who="operator", memory_mb=None, **selection):
        return self.run(self.by_hand.preview(Wish(action, who, memory_mb=memory_mb), Selection(**selection)))

    def preview_undo(self, action=None, who="operator", owner=None):
        undoing = Undoing(self.by_hand, Journal(self.db), self.drivers.schedds)
        return self.run(undoing.preview(action_to_undo(self.reader, action, who).token, who, owner))

    def apply(self, preview, who="operator"):
        return self.run(self.by_hand.apply(preview.preview, who)).results

    def command(self, policy=None, who="htmedic"):
        """What a command with no controller gets from `connect`, on this controller's store."""
        engine, journal = engine_on(self.db, policy or self.policy, who), Journal(self.db)
        always = asyncio.Event()
        always.set()
        workers = {name: InlineWorker(self.queue(name), always) for name in self.queues}
        drivers = {name: ScheddDriver(Caller(name, each, each, 1), engine, journal) for name, each in workers.items()}
        return Connection(engine, journal, drivers, watched_schedds(self.db), [])

    def note_status(self):
        answering = {"in_sync": True, "error": None, "answered": None, "reconciled": None, "events": True}
        schedds = [{"name": name, **answering} for name in self.queues]
        status = {"updated": self.clock(), "breaker_open": self.engine.gate.breaker_open, "schedds": schedds}
        write_meta(self.db, "controller", status)

    def pause(self, paused=True):
        Journal(self.db).set_paused("operator", self.clock(), paused)

    @property
    def reader(self):
        return Reader(self.db)

    def journal(self):
        return list(Journal(self.db).entries("1 ORDER BY id"))

    def close(self):
        self.restart()
        self.run(asyncio.sleep(0))
        self.run(self._loop.shutdown_default_executor())
        self._loop.close()

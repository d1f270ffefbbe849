"""The controller's process: receive, fold, commit, acknowledge, and keep the other parts running."""

import asyncio
import gc
import os
import signal
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import structlog

from htmedic.console.listeners import Listeners, console_server
from htmedic.control.incidents import Incidents, notices
from htmedic.control.log_marks import LogMarks
from htmedic.control.receiving import Intake
from htmedic.control.repairs import Repairs
from htmedic.control.schedds import Schedds
from htmedic.control.settings import load_policy
from htmedic.control.supervising import Supervised
from htmedic.diagnosis.holds import Cause
from htmedic.export.exporter import check_remote_write, remote_write
from htmedic.ingest.enrolment import Enrolment, controller_keys
from htmedic.ingest.server import Server
from htmedic.operations.commands import Desk
from htmedic.policy.model import Action, Mode, Policy
from htmedic.pool.jobs import State
from htmedic.pool.state import Changes, Pool
from htmedic.schedd.queue import Site
from htmedic.settings import Settings
from htmedic.store.backup import finish_restore, restore_is_waiting
from htmedic.store.database import open_store, read_meta
from htmedic.store.history import HistoryWriter
from htmedic.store.journal import Journal
from htmedic.store.rollup import Retention, roll_up_for_ever
from htmedic.store.state import StateStore
from htmedic_protocol import __version__
from htmedic_protocol.daemon import Systemd, lock_folder, raise_descriptor_limit
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration, format_size

_RECEIVE_BUDGET_S = 0.05
_GATHER_S = 0.015  # waking for each message of a large fleet would cost more than the messages
_COMMIT_PAUSE_S = (0.05, 0.3)  # the least and the most between commits
_COMMIT_PAUSE_BEHIND_S = (0.3, 0.5)
_BEHIND_AT_NODES = 500
_LONG_OPEN_S = 600
_TIDY_ROUNDS = 60  # each node is tidied once in this many seconds

log = structlog.get_logger()


class Controller:
    """Claims the state folder and the ports when it is made, so that a clash is an error and not a crash later."""

    def __init__(self, settings: Settings, site: Site) -> None:
        self.settings, self._site, self._systemd = settings, site, Systemd()
        self._open()

    def _open(self) -> None:
        settings = self.settings
        policy = load_policy(settings.policy, settings.act)
        check_remote_write(settings)
        raise_descriptor_limit()
        with ExitStack() as self._cleanup:
            self._cleanup.callback(os.close, lock_folder(settings.state_dir, "controller"))
            finish_restore(settings.state_dir)
            db = open_store(settings.state_dir)
            self._cleanup.callback(db.close)
            self._store = StateStore(db)
            self.keys, self.enrolment = controller_keys(settings.state_dir), Enrolment(settings.state_dir)
            self._listeners = Listeners(settings)
            self._cleanup.callback(self._listeners.close)
            self.url = self._listeners.url
            self._history = HistoryWriter(settings.state_dir / "history")
            self._cleanup.callback(self._history.close)
            self.pool = _load(self._store)
            # Last: agents that were let in earlier would give up waiting, and each would cost another handshake.
            self.server = Server(self.keys, self.enrolment, settings.listen, self._store.marks())
            self._cleanup.callback(self.server.close)
            self._cleanup = self._cleanup.pop_all()
        self.repairs = Repairs(Journal(db), policy)
        self._meta: dict[str, object] = {"running": True}
        self._log_marks = LogMarks(db)
        self._incidents: Incidents = {}
        if read_meta(db, "running"):
            detail = "it was killed, lost power or was restored; it has taken up its work where its store left off"
            self._incidents["unclean_stop"] = (time.time(), detail)
        self._problems: dict[str, str] = {}
        self._remote_write: dict[str, Any] | None = None
        self._started = time.time()
        self._stopping = self._restoring = False
        self._rounds = 0

    def run(self, on_start: Callable[[], list[Supervised]] = list, duration_s: float | None = None) -> None:
        """Until SIGTERM or SIGINT. `on_start` may start more processes, which are stopped first."""
        while True:
            with self._cleanup:
                asyncio.run(self._run(on_start, duration_s))
            if not self._restoring:
                break
            log.warning("switching to a restored backup")
            self._open()
        log.info("controller stopped")

    async def _run(self, on_start: Callable[[], list[Supervised]], duration_s: float | None) -> None:
        settings, loop, systemd = self.settings, asyncio.get_running_loop(), self._systemd
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop)
        loop.add_signal_handler(signal.SIGHUP, self._reload_policy)
        if duration_s is not None:
            loop.call_later(duration_s, self._stop)
        self._schedds = Schedds(self._site, self.pool, self.repairs, settings, self._store.db)
        trackers = self._schedds.trackers
        self._intake = Intake(
            self.pool, self._history, self.enrolment, trackers, self._schedds.look_soon, self._log_marks
        )
        self._desk = Desk(self.pool, self.repairs, trackers)
        self._adopt(self.repairs.policy)
        self._housekeep()
        self._commit()
        retention = Retention(settings.keep_raw_samples, settings.keep_samples, settings.history_quota << 20)
        listeners = self._listeners.descriptors
        children = [
            Supervised(console_server, settings, listeners, descriptors=listeners, commands=self._desk.commands()),
            Supervised(roll_up_for_ever, settings.state_dir / "history", retention),
        ]
        if settings.remote_write_url:
            commands = {"report": self._note_remote_write}
            children.append(Supervised(remote_write, settings.state_dir, settings, commands=commands))
        try:
            children = on_start() + children
            log.info("controller started", version=__version__, console=self.url, agents=self.server.address)
            systemd.notify("READY=1")
            await self._serve(systemd)
        finally:
            systemd.notify("RELOADING=1" if self._restoring else "STOPPING=1")
            for child in children:
                child.stop()
            self._schedds.close()
            self.server.receive(self._intake.take, _RECEIVE_BUDGET_S)
            self._meta["running"] = not self._stopping
            self._commit()

    async def _serve(self, systemd: Systemd) -> None:
        next_commit = next_housekeeping = 0.0
        while not self._stopping:
            stuck = "store" in self._problems  # take no more than can be kept; the agents' spools hold the rest
            busy = not stuck and self.server.receive(self._intake.take, _RECEIVE_BUDGET_S)
            self.pool.behind = self.server.nodes_waiting >= _BEHIND_AT_NODES
            if time.monotonic() >= next_housekeeping:
                next_housekeeping = time.monotonic() + 1
                self._housekeep()
                systemd.ping()
                if restore_is_waiting(self.settings.state_dir):
                    self._stopping = self._restoring = True
            if (began := time.monotonic()) >= next_commit and self._has_changes():
                self._commit()
                least_s, most_s = _COMMIT_PAUSE_BEHIND_S if self.pool.behind else _COMMIT_PAUSE_S
                took_s = time.monotonic() - began
                # From its end: after a long commit, another at once would leave no time to receive.
                next_commit = began + took_s + (1.0 if stuck else min(max(least_s, 4 * took_s), most_s))
            if stuck or busy or self.server.has_input():
                await asyncio.sleep(0.25 if stuck else _GATHER_S if busy and not self.server.nodes_waiting else 0)
            else:
                await self._wait_for_input(0.05 if self._has_changes() else 0.1)

    async def _wait_for_input(self, timeout_s: float) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        for descriptor in self.server.descriptors:
            loop.add_reader(descriptor, ready.set)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await ready.wait()
        finally:
            for descriptor in self.server.descriptors:
                loop.remove_reader(descriptor)

    def _stop(self) -> None:
        self._stopping, self._restoring = True, False

    async def _note_remote_write(self, status: dict[str, Any]) -> None:
        self._remote_write = status
        self._problems.pop("remote_write", None)
        if status["problem"]:
            self._problems["remote_write"] = status["problem"]

    def _has_changes(self) -> bool:
        return bool(self._meta or self.pool.changes.jobs or self.server.owes_acknowledgements)

    def _commit(self) -> None:
        """If the disk refuses, everything stays in memory for the next try, and nothing is acknowledged."""
        changes, policy = self.pool.changes, self.repairs.policy
        for job in changes.jobs:
            if job.state is State.HELD:
                job.cause = policy.diagnose(job.hold_code, job.hold_subcode, job.reason, job.last_error).cause
        try:
            self._history.commit()
            self._store.save(changes, self.server.marks, self._meta | self._log_marks.unsaved, time.time())
        except (sqlite3.Error, OSError) as error:
            if "store" not in self._problems:
                log.error("cannot write to the state folder; agents keep their data meanwhile", error=str(error))
            self._problems["store"] = f"cannot write to {self.settings.state_dir}: {error}"
            return
        if self._problems.pop("store", None):
            log.info("the state folder can be written again")
        self.pool.changes, self._meta, self._log_marks.unsaved = Changes(), {}, {}
        self.server.acknowledge()

    def _housekeep(self) -> None:
        now, self._rounds = time.time(), self._rounds + 1
        nodes = list(self.pool.nodes.values())[self._rounds % _TIDY_ROUNDS :: _TIDY_ROUNDS]
        self.pool.tidy(now, nodes, jobs=self._rounds % _TIDY_ROUNDS == 0)
        try:
            self._desk.notice_pause()
            self._schedds.watch_breaker()
            self._problems.pop("journal", None)
            if count := self.repairs.journal.open_since(now - _LONG_OPEN_S):
                self._problems["journal"] = (
                    f"the outcome of {counted(count, 'action')} is still not known; see htmedic actions --outcome unknown"
                )
            self._store.expire(now - self.settings.keep_jobs, [node.name for node in nodes])
        except sqlite3.Error as error:
            log.debug("housekeeping failed", error=str(error))  # the commit will report it
        self._meta["controller"] = self._status(now)

    def _status(self, now: float) -> dict[str, Any]:
        return {
            "version": __version__,
            "started": self._started,
            "updated": now,
            "simulated": self._site.simulated,
            "listen": self.server.address,
            "policy_file": self.settings.policy and str(self.settings.policy),
            "breaker_open": self.repairs.gate.breaker_open,
            "problems": [*self._problems.values(), *filter(None, [self._schedds.error])],
            "notices": notices(now, self._incidents, self.server.last_dropped, self._intake.incidents),
            "schedds": [tracker.status() for tracker in self._schedds.trackers.values()],
            "enrolled": len(self.enrolment.by_name),
            "messages": dict(self.server.counts),
            "received": dict(self._intake.counts),
            "remote_write": self._remote_write,
        }

    def _reload_policy(self) -> None:
        try:
            policy = load_policy(self.settings.policy, self.settings.act)
        except HtmedicError as error:
            self._problems["policy"] = f"the policy file was refused, and the old policy stays: {error}"
            log.error("the policy file was refused, and the old policy stays", error=str(error))
            return
        self._problems.pop("policy", None)
        self._adopt(policy)

    def _adopt(self, policy: Policy) -> None:
        self.repairs.policy = policy
        self.repairs.gate.forget_turns()
        self._meta["policy"] = policy.model_dump(mode="json")
        for queue in self.pool.queues.values():
            self.pool.changes.jobs |= queue.held  # their causes may change
        for tracker in self._schedds.trackers.values():
            tracker.judge_again()
        raising = [rule for rule in policy.rules_by_state[State.HELD] if rule.action in (Action.RAISE, Action.RESUBMIT)]
        ceilings = {
            f"{rule.name}: {cause}": shown
            for rule in raising
            for cause, shown in (
                (Cause.MEMORY, format_size(rule.max_memory)),
                (Cause.DISK, format_size(rule.max_disk)),
                (Cause.RUNTIME, format_duration(rule.max_runtime)),
            )
            if not rule.cause or cause in rule.cause
        }
        acting = [rule.name for rule in policy.rule if policy.mode_of(rule) is Mode.ACT]
        log.info("policy in force", acting=acting or "none; only advising", ceilings=ceilings)


def _load(store: StateStore) -> Pool:
    """A large pool is millions of objects with no cycles, which a full collection takes seconds to pass over."""
    gc.disable()
    try:
        return store.load(time.time())
    finally:
        gc.freeze()
        gc.set_threshold(20_000, 2, 5000)
        gc.enable()

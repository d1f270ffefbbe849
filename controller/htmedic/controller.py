"""The controller's process: receive, fold, commit, acknowledge, and keep the other parts running."""

import asyncio
import gc
import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import structlog

from htmedic.console.listeners import Listeners, console_server
from htmedic.control.clock import read_clock
from htmedic.control.drivers import Drivers
from htmedic.control.incidents import Incidents, notices
from htmedic.control.log_marks import LogMarks
from htmedic.control.receivers import UrlCheck
from htmedic.control.receiving import Intake
from htmedic.control.saving import Saver
from htmedic.control.settings import load_policy
from htmedic.control.supervising import Supervised
from htmedic.export.exporter import check_remote_write, remote_write
from htmedic.ingest.enrolment import Enrolment, controller_keys
from htmedic.ingest.server import Server
from htmedic.mail.watching import MailWatch, mail_meta, send_digests
from htmedic.operations.commands import commands_for
from htmedic.policy.engine import Engine
from htmedic.policy.model import Action, Mode, Policy
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import State
from htmedic.pool.state import Pool
from htmedic.schedd.queue import Site
from htmedic.settings import Settings
from htmedic.store.backup import finish_restore, restore_is_waiting
from htmedic.store.checkpoints import Checkpoints
from htmedic.store.database import STATE_FILE, open_store, read_meta
from htmedic.store.history import HistoryWriter
from htmedic.store.journal import Journal
from htmedic.store.rollup import Retention, roll_up_for_ever
from htmedic.store.state import StateStore
from htmedic.views.answers.pool import ControllerStatus, RemoteWriteStatus
from htmedic_protocol import __version__
from htmedic_protocol.daemon import Systemd, lock_folder, raise_descriptor_limit
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.units import format_duration, format_size

_RECEIVE_BUDGET_S = 0.05
_ROWS_A_CHECKPOINT = 25_000
_GATHER_S = 0.015  # waking for each message of a large fleet would cost more than the messages

log = structlog.get_logger()


class Controller:
    """Claims the state folder and the ports when it is made, so that a clash is an error and not a crash later."""

    def __init__(self, settings: Settings, site: Site) -> None:
        self.settings, self._site, self._systemd = settings, site, Systemd()
        self._open()

    def _open(self) -> None:
        settings = self.settings
        policy = load_policy(settings.policy, settings.act)
        UrlCheck(policy.notify, settings.policy).wait()
        check_remote_write(settings)
        raise_descriptor_limit()
        with ExitStack() as self._cleanup:
            self._cleanup.callback(os.close, lock_folder(settings.state_dir, "controller"))
            finish_restore(settings.state_dir)
            db = open_store(settings.state_dir, locked=True)
            self._cleanup.callback(db.close)
            checkpoints = Checkpoints(db, settings.state_dir / STATE_FILE, _ROWS_A_CHECKPOINT)
            self._cleanup.callback(checkpoints.close)
            store, journal = StateStore(db), Journal(db)
            self.keys, self.enrolment = controller_keys(settings.state_dir), Enrolment(settings.state_dir)
            self._listeners = Listeners(settings)
            self._cleanup.callback(self._listeners.close)
            self.url = self._listeners.url
            self._history = HistoryWriter(settings.state_dir / "history")
            self._cleanup.callback(self._history.close)
            self._engine = Engine(policy, _load(store), journal.gate(read_clock()), journal)
            # Last: agents that were let in earlier would give up waiting, and each would cost another handshake.
            self.server = Server(self.keys, self.enrolment, settings.listen, store.marks(), settings.state_dir)
            self._cleanup.callback(self.server.close)
            self._cleanup = self._cleanup.pop_all()
        self._saver = Saver(store, self._engine.pool, self._history, self.server, checkpoints)
        self._saver.meta |= {"running": True, "pid": os.getpid()}
        self._saver.meta["console_url"] = self.url  # for the links in notices
        self._reloading: asyncio.Task[None] | None = None
        self._saver.meta |= mail_meta(db, settings.mail)
        self._mail = MailWatch() if settings.mail.server else None
        self._policy_error: str | None = None
        self._incidents: Incidents = {}
        if read_meta(db, "running"):
            detail = "it was killed, lost power or was restored; it has taken up its work where its store left off"
            self._incidents["unclean_stop"] = (time.time(), detail)
        self._remote_write: RemoteWriteStatus | None = None
        self._started = time.time()
        self._stopping = self._restoring = False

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
        self._drivers = Drivers(self._site, self._engine, self._saver, settings)
        log_marks = LogMarks(self._saver.store.db, self._saver.meta)
        self._intake = Intake(self._drivers, self._history, self.enrolment, log_marks)
        _log_policy(self._engine.policy)
        self._note_status()
        self._saver.save()
        retention = Retention(settings.keep_raw_samples, settings.keep_samples, settings.history_quota << 20)
        listeners = self._listeners.descriptors
        for_console = commands_for(self._drivers)
        children = [
            Supervised(console_server, settings, listeners, descriptors=listeners, commands=for_console),
            Supervised(roll_up_for_ever, settings.state_dir / "history", retention),
        ]
        if settings.remote_write_url:
            commands = {"report": self._note_remote_write}
            children.append(Supervised(remote_write, settings.state_dir, settings, commands=commands))
        if self._mail:
            for_mail = {"report": self._mail.report, "email_domain": for_console["email_domain"]}
            arguments = settings.state_dir, settings.mail, settings.console_url
            children.append(Supervised(send_digests, *arguments, commands=for_mail))
        try:
            children = on_start() + children
            log.info("controller started", version=__version__, console=self.url, agents=self.server.address)
            systemd.notify("READY=1")
            await self._serve(systemd)
        finally:
            systemd.notify("RELOADING=1" if self._restoring else "STOPPING=1")
            for child in children:
                child.stop()
            self._drivers.close()
            self.server.receive(self._intake.take, _RECEIVE_BUDGET_S)
            self._saver.meta["running"] = not self._stopping
            self._saver.save()

    async def _serve(self, systemd: Systemd) -> None:
        saver, next_second = self._saver, 0.0
        while not self._stopping:
            stuck = saver.error is not None  # take no more than can be kept; the agents' spools hold the rest
            busy = not stuck and self.server.receive(self._intake.take, _RECEIVE_BUDGET_S)
            if time.monotonic() >= next_second:
                next_second = time.monotonic() + 1
                self._note_status()
                systemd.ping()
                if restore_is_waiting(self.settings.state_dir):
                    self._stopping = self._restoring = True
            saver.save_if_due()
            if stuck or busy or self.server.has_input():
                await asyncio.sleep(0.25 if stuck else _GATHER_S if busy and not self.server.nodes_waiting else 0)
            else:
                await self._wait_for_input(0.05 if saver.has_changes else 0.1)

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

    async def _note_remote_write(self, status: object) -> None:
        self._remote_write = RemoteWriteStatus.model_validate(status)
        self._drivers.problems["remote_write"] = self._remote_write.problem

    def _note_status(self) -> None:
        now, error = time.time(), self._saver.error
        problems = [error and f"cannot write to {self.settings.state_dir}: {error}", *self._drivers.problems.values()]
        problems += [problem for loop in self._drivers.loops.values() for problem in loop.problems]
        incidents = self._incidents, self.server.last_dropped, self._intake.incidents
        problems.append(self._mail.problem() if self._mail else None)
        self._saver.meta["controller"] = ControllerStatus(
            version=__version__,
            started=self._started,
            updated=now,
            simulated=self._site.simulated,
            listen=self.server.address,
            policy_file=str(self.settings.policy) if self.settings.policy else None,
            policy_error=self._policy_error,
            breaker_open=self._engine.gate.breaker_open,
            problems=list(filter(None, problems)),
            notices=notices(now, *incidents, self._drivers.notifier.incidents),
            notice_counts=self._drivers.notifier.counts(),
            schedds=[loop.status() for loop in self._drivers.loops.values()],
            enrolled=len(self.enrolment.by_name),
            messages=self.server.counts,
            received={**self._intake.counts, "ended_connections": self.server.ended_connections},
            remote_write=self._remote_write,
        ).model_dump(mode="json")

    def _reload_policy(self) -> None:
        if self._reloading:
            self._reloading.cancel()
        self._reloading = asyncio.create_task(self._reload())

    async def _reload(self) -> None:
        try:
            policy = load_policy(self.settings.policy, self.settings.act)
            if policy.notify.apprise != self._engine.policy.notify.apprise:
                with closing(UrlCheck(policy.notify, self.settings.policy)) as check:
                    while not check.has_passed():
                        await asyncio.sleep(0.1)
        except HtmedicError as error:
            self._policy_error = str(error)
            self._drivers.problems["policy"] = f"the policy file was refused, and the old policy stays: {error}"
            log.error("the policy file was refused, and the old policy stays", error=str(error))
            return
        self._drivers.problems["policy"] = self._policy_error = None
        self._drivers.adopt(policy)
        _log_policy(policy)


def _log_policy(policy: Policy) -> None:
    raising = [rule for rule in policy.rules_by_state[State.HELD] if rule.action in (Action.RAISE, Action.RESUBMIT)]
    ceilings = {
        f"{rule.name}: {cause}": shown
        for rule in raising
        for cause, shown in (
            (Cause.MEMORY, format_size(rule.max_memory)),
            (Cause.DISK, format_size(rule.max_disk)),
            (Cause.RUNTIME, format_duration(rule.max_runtime)),
        )
        if not rule.attribute and (not rule.cause or cause in rule.cause)
    }
    ceilings |= {f"{rule.name}: {rule.attribute}": str(rule.ceiling) for rule in raising if rule.attribute}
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

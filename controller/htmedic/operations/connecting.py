"""An engine, and drivers for it, in a command that has no controller to ask."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from htmedic.control.calling import Caller
from htmedic.control.clock import read_clock
from htmedic.control.notifying import Notifier
from htmedic.control.schedd_driver import ScheddDriver
from htmedic.control.settings import USUAL_BUDGET, load_policy
from htmedic.policy.engine import Engine
from htmedic.policy.model import Policy
from htmedic.policy.orders import CONTROLLER
from htmedic.schedd.queue import ScheddError, Site, list_schedds, local_schedd
from htmedic.schedd.worker import Worker
from htmedic.store.database import STATE_FILE, Database, open_store, read_meta, scratch_store
from htmedic.store.journal import Journal
from htmedic.store.state import StateStore
from htmedic.views.answers.pool import ControllerStatus
from htmedic.views.silence import STALE_S
from htmedic_protocol.errors import HtmedicError


class Connection(NamedTuple):
    engine: Engine
    journal: Journal
    drivers: dict[str, ScheddDriver]
    watched: set[str]  # schedds whose open orders a running controller takes up
    warnings: list[str]


def readable_store(state_dir: Path) -> Database | None:
    """Anyone may ask why a job is held; few may read the controller's folder."""
    with suppress(HtmedicError, OSError, sqlite3.Error):
        if (state_dir / STATE_FILE).exists():
            return open_store(state_dir, read_only=True)
    return None


def chosen_policy(path: Path | None, db: Database | None) -> Policy:
    """The one in the file; or the one that the last controller here ran with; or the built-in one."""
    stored = read_meta(db, "policy") if db and path is None else None
    return Policy.model_validate(stored) if stored else load_policy(path)


def engine_on(db: Database, policy: Policy, who: str = CONTROLLER) -> Engine:
    """It knows what the controller has stored: verdicts, lessons, suspect nodes, the journal, the pause and the breaker."""
    journal = Journal(db)
    gate = journal.gate(read_clock(), open_elsewhere=_running_controller(db).breaker_open)
    return Engine(policy, StateStore(db).load_lazily(), gate, journal, who)


def watched_schedds(db: Database) -> set[str]:
    return {schedd.name for schedd in _running_controller(db).schedds}


def _running_controller(db: Database) -> ControllerStatus:
    """Blank if none is running."""
    status = ControllerStatus(**read_meta(db, "controller", {}))
    has_ended = not psutil.pid_exists(read_meta(db, "pid", os.getpid()))
    return ControllerStatus() if has_ended or time.time() - status.updated >= STALE_S else status


@contextmanager
def connect(
    site: Site,
    db: Database | None,
    policy: Policy,
    who: str = CONTROLLER,
    schedd: str | None = None,
    local: bool = False,
) -> Iterator[Connection]:
    """To each of the pool's schedds, or to just this host's if the collector does not answer. It closes `db`."""
    with ExitStack() as cleanup:
        db, warnings = cleanup.enter_context(closing(db or scratch_store())), []
        with Worker(site, "the collector") as collector:
            names = [schedd] if schedd else [collector.call_and_wait(local_schedd)] if local else []
            try:
                names = names or collector.call_and_wait(list_schedds)
            except ScheddError as error:
                names = [collector.call_and_wait(local_schedd)]
                warnings.append(f"{error}; asking only this host's schedd")
        engine, journal = engine_on(db, policy, who), Journal(db)
        workers = {name: cleanup.enter_context(Worker(site.queue(name), name)) for name in names}
        share = read_meta(db, "schedd_budget", USUAL_BUDGET)
        callers = (Caller(name, worker, worker, share) for name, worker in workers.items())
        notifier = cleanup.enter_context(closing(Notifier(engine, journal)))
        drivers = {caller.schedd: ScheddDriver(caller, engine, journal, notifier=notifier) for caller in callers}
        try:
            yield Connection(engine, journal, drivers, watched_schedds(db), warnings)
        except KeyboardInterrupt:
            raise
        except BaseException:  # such as the exit status of an action that failed for some jobs
            notifier.finish()
            raise
        notifier.finish()


async def settle(connection: Connection) -> list[str]:
    """Takes up whatever an earlier command or controller left unfinished, and says what that was."""
    told = []
    for name, driver in connection.drivers.items():
        with suppress(ScheddError):
            if name not in connection.watched and connection.journal.unsettled(name):
                await driver.reconcile(only_held=True)
                told += [f"{order.job_id} ({order.decision.kind})" for order in await driver.settle()]
    return told

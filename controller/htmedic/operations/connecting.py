"""The controller's machinery, driven once by a command that has no controller to ask."""

import asyncio
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self

from htmedic.control.repairs import Repairs
from htmedic.control.settings import load_policy
from htmedic.operations.selecting import Found, Selection, find, refuse_ambiguous
from htmedic.policy.decisions import Inspection
from htmedic.policy.model import Mode, Policy
from htmedic.pool.ads import Snapshot
from htmedic.pool.jobs import State
from htmedic.pool.state import Pool
from htmedic.schedd import reading
from htmedic.schedd.orders import Judged
from htmedic.schedd.queue import Queue, ScheddError, Site, list_schedds, local_schedd
from htmedic.schedd.worker import Worker
from htmedic.store.database import STATE_FILE, Database, open_store, placeholders, read_meta, scratch_store
from htmedic.store.journal import AUTOMATIC, Entry, Journal
from htmedic.store.state import StateStore
from htmedic_protocol.errors import HtmedicError

_DEEPEST_DAG = 16


class Connection:
    """A worker for each of the pool's schedds, or for just this host's if the collector does not answer."""

    def __init__(self, site: Site, schedd: str | None = None, local: bool = False) -> None:
        self._cleanup = ExitStack()
        self.warnings: list[str] = []
        with Worker(site, "the collector") as collector:
            names = [schedd] if schedd else [collector.call_and_wait(local_schedd)] if local else []
            try:
                names = names or collector.call_and_wait(list_schedds)
            except ScheddError as error:
                names = [collector.call_and_wait(local_schedd)]
                self.warnings.append(f"{error}; asking only this host's schedd")
        self.workers: dict[str, Worker[Queue]] = {
            name: self._cleanup.enter_context(Worker(site.queue(name), name)) for name in names
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    async def settle(self, repairs: Repairs) -> list[str]:
        """Takes up whatever an earlier command or controller left unfinished, and says what that was."""
        told = []
        for name, worker in self.workers.items():
            with suppress(ScheddError):
                orders = await repairs.settle(name, worker)
                told += [f"{name}#{order.job.cluster}.{order.job.proc} ({order.kind})" for order in orders]
        return told

    def held_jobs(self, policy: Policy) -> Found:
        return self._checked(asyncio.run(find(self.workers, Selection(state=State.HELD), policy, only_held=True)))

    def job_and_its_nodes(self, job_id: str, policy: Policy) -> Found:
        """The job from the queue or history and, if it is a DAG, every node beneath it."""

        async def look() -> Found:
            selection = Selection(ids=(job_id,))
            found = self._checked(await find(self.workers, selection, policy, history=True))
            queued = Found([pair for pair in found.jobs if pair[1].in_queue] or found.jobs, found.unreachable)
            refuse_ambiguous(selection, queued, lambda *_: False)
            found.jobs = level = queued.jobs
            for _ in range(_DEEPEST_DAG):
                dags = [(schedd, job.ad.cluster) for schedd, job in level if job.universe == 7]
                level = []
                for schedd, dag in dags:
                    worker, nodes = self.workers[schedd], f"DAGManJobId =?= {dag}"
                    ids = await worker.call(reading.local_ids, nodes) | await worker.call(reading.former_ids, nodes)
                    inspected = await worker.call(reading.inspect, sorted(ids), policy.inquiry(), history=True)
                    level += [(schedd, job) for job in inspected.jobs]
                found.jobs = found.jobs + level
            return found

        return asyncio.run(look())

    def _checked(self, found: Found) -> Found:
        if found.unreachable and not found.jobs and len(found.unreachable) == len(self.workers):
            raise HtmedicError("; ".join([*self.warnings[:1], *found.unreachable.values()]))
        self.warnings += [f"{schedd} was left out: {error}" for schedd, error in found.unreachable.items()]
        return found


def chosen_policy(path: Path | None, state_dir: Path) -> Policy:
    """The one in the file; or the one that the last controller here ran with; or the built-in one."""
    with suppress(HtmedicError, OSError, sqlite3.Error):
        if path is None and (state_dir / STATE_FILE).exists():
            with closing(open_store(state_dir, read_only=True)) as db:
                if stored := read_meta(db, "policy"):
                    return Policy.model_validate(stored)
    return load_policy(path)


def rehearse(jobs: Sequence[tuple[str, Inspection]], policy: Policy, state_dir: Path | None = None) -> Database:
    """A store in memory that holds these jobs and what the rules would do about them, for the usual views to read."""
    db, now, pool = scratch_store(), time.time(), Pool()
    for schedd, job in jobs:
        pool.take_snapshot(schedd, Snapshot([job.ad], int(now)))
    for held in (job for queue in pool.queues.values() for job in queue.held):
        held.cause = policy.diagnose(held.hold_code, held.hold_subcode, held.reason).cause
    rules = [
        rule.model_copy(update={"mode": Mode.ADVISE}) for rule in policy.rule if policy.mode_of(rule) is not Mode.OFF
    ]
    advising = policy.changed(rule=rules)
    StateStore(db).save(pool.changes, {}, {"policy": policy.model_dump(mode="json")}, now)
    if state_dir:
        _copy_journal(state_dir, db, jobs)
    repairs = Repairs(Journal(db), advising)
    verdicts = [(schedd, verdict) for schedd, job in jobs for verdict in repairs.consider(schedd, job)]
    repairs.journal.write(
        (
            Entry(s, v.job, v.lineage, v.decision, AUTOMATIC, v.evidence, Judged.of(v.job.ad), "", "")
            for s, v in verdicts
        ),
        now,
    )
    return db


def _copy_journal(state_dir: Path, scratch: Database, jobs: Iterable[tuple[str, Inspection]]) -> None:
    """Anyone may ask why a job is held; few may read the controller's folder."""
    with suppress(HtmedicError, OSError, sqlite3.Error):
        if (state_dir / STATE_FILE).exists():
            with closing(open_store(state_dir, read_only=True)) as db:
                for lineage in {Journal(db).lineage_of(schedd, job.ad) for schedd, job in jobs}:
                    for row in db.execute("SELECT * FROM journal WHERE lineage = ?", (lineage,)):
                        scratch.execute(f"INSERT INTO journal VALUES ({placeholders(row)})", row)

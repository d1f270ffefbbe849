"""Answers to "why?" with no controller: from the queue, its history and the jobs' own logs, by way of a scratch store."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

from htmedic.control.schedd_driver import ScheddDriver
from htmedic.operations.connecting import Connection, engine_on
from htmedic.operations.dry_run import dry_run, take_ads
from htmedic.operations.fetching_jobs import found_or_refused, job_and_its_nodes
from htmedic.operations.naming_owners import with_owner_in_the_pool
from htmedic.operations.own_logs import logged_events
from htmedic.operations.recorded_repairs import recorded_repairs
from htmedic.operations.selecting import list_ads
from htmedic.policy.facts import EventsLogged
from htmedic.pool.ads import JobAd
from htmedic.pool.counters import is_dagman
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import State
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.queue import ScheddError
from htmedic.views import NotFound
from htmedic.views.answers.problems import Problems
from htmedic.views.answers.why import Told, Topic
from htmedic.views.job import job as job_view
from htmedic.views.problems import problems
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, literal
from htmedic.views.why import why
from htmedic.views.wording.why import with_explanation
from htmedic_protocol.jobid import parse_job_id

_Jobs = Sequence[tuple[str, Inspection]]


class QueueAsker:
    """A job that was read along with another, as a DAG's nodes are, is not asked for again."""

    def __init__(self, connection: Connection, assumed_policy: bool, owner: str | None = None) -> None:
        """With `owner`, it knows of no other jobs than theirs."""
        self._connection, self._assumed_policy, self._owner = connection, assumed_policy, owner
        self._read: dict[str, tuple[Reader, Inspection]] = {}

    def told(self, job_id: str) -> Told:
        if job_id not in self._read:
            jobs = asyncio.run(job_and_its_nodes(self._connection, job_id, self._owner))
            if not jobs:
                raise NotFound(f"no job {job_id}{' of yours' * bool(self._owner)} is in the queue or its history")
            job_id = self._keep(jobs)[0]
        reader, inspected = self._read[job_id]
        answer, job = why(reader, job_id), job_view(reader, job_id, points=0)
        if Topic.ACTIONS not in answer.details and (repairs := recorded_repairs(job, inspected)):
            answer.details[Topic.ACTIONS] = repairs
            answer = with_explanation(answer, answer.explanation)
        return Told(answer, job, from_controller=False)

    def problems(self, selection: Selection, since: float | None) -> Problems:
        if self._owner is None:
            selection = asyncio.run(with_owner_in_the_pool(self._connection, selection))
        sought = selection.but(owner=literal(self._owner)) if self._owner else selection
        listed = asyncio.run(list_ads(self._connection.drivers, sought, since))
        found_or_refused(self._connection, listed.unreachable, any(listed.ads.values()))
        self._connection.warnings.extend(listed.warnings)
        return problems(asyncio.run(self._judge([], listed.ads)), selection, since)

    def read_ahead(self, job_ids: Iterable[str]) -> None:
        """One query of each schedd does for all. A DAG waits to be read with its nodes."""
        wanted = list(map(parse_job_id, job_ids))
        for schedd, driver in self._connection.drivers.items():
            own = sorted((each.cluster, each.proc or 0) for each in wanted if each.schedd == schedd)
            try:
                jobs = asyncio.run(driver.inspect(own, whole=True, history=True))
            except ScheddError:  # asking for each in turn meets the fault again, and reports it
                continue
            self._keep([(schedd, job) for job in jobs if not is_dagman(job.ad.command)])

    def _keep(self, jobs: _Jobs) -> list[str]:
        ids = [f"{schedd}#{job.ad.cluster}.{job.ad.proc}" for schedd, job in jobs]
        if jobs:
            reader = asyncio.run(self._judge(jobs, {}))
            self._read |= {job_id: (reader, job) for job_id, (_, job) in zip(ids, jobs, strict=True)}
        return ids

    async def _judge(self, jobs: _Jobs, listed: Mapping[str, Sequence[JobAd]]) -> Reader:
        """In an engine of their own, which meets their events before their ads, as a controller does."""
        journal = self._connection.journal
        engine = engine_on(journal.db, self._connection.engine.policy)
        for schedd in dict.fromkeys([*dict(jobs), *listed]):
            driver = ScheddDriver(self._connection.drivers[schedd].caller, engine, journal)
            own = [job for name, job in jobs if name == schedd]
            ads = [*(job.ad for job in own), *listed.get(schedd, ())]
            driver.tell(EventsLogged(schedd, logged_events(own)))
            take_ads(engine, schedd, ads)
            await self._analyse_idle(driver, ads)
        reader = dry_run(engine, journal.db, list(jobs), listed)
        reader.assumed_policy = self._assumed_policy
        return reader.limit_to(self._owner)

    async def _analyse_idle(self, driver: ScheddDriver, ads: Sequence[JobAd]) -> None:
        if idle := [ad.local_id for ad in ads if ad.state is State.IDLE]:
            try:
                await driver.analyse_idle(these_jobs(idle))
            except ScheddError as error:
                self._connection.warnings.append(f"Idle jobs were not compared with the pool's slots: {error}")

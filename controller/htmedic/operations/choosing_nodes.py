"""Avoiding and clearing a node by hand.

The choice is stored before any job is touched. The jobs in the queues are then edited at once, up to a round's worth on
each schedd. The controller's own rounds find the others, and those that come later, within the schedds' budgets.
"""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from htmedic.control.clock import read_clock
from htmedic.control.schedd_driver import ScheddDriver
from htmedic.policy.decisions import Outcome
from htmedic.policy.engine import Engine
from htmedic.policy.facts import NodeChoicesRead
from htmedic.policy.model import any_glob, any_owner
from htmedic.policy.rounds import JOBS_A_ROUND
from htmedic.policy.steering_by_hand import OPTED_OUT, Steering
from htmedic.pool.inspections import NODE_NAME
from htmedic.pool.jobs import LocalId
from htmedic.pool.node_choices import NodeChoice, avoided_by_hand
from htmedic.schedd import reading, stranding
from htmedic.schedd.queue import ScheddError
from htmedic.store.journal import Journal
from htmedic.store.node_choices import read_choices, write_choice
from htmedic.views.answers.nodes import NodeChange
from htmedic.views.wording import nodes as wording
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import counted, listed, printable, shorten

_MOST_AVOIDED = 50  # each is a term in every waiting job's ad
_CLUSTERS_TRIED = 200


class NodeWish(NamedTuple):
    node: str  # its whole name
    who: str
    reason: str | None = None
    for_s: float | None = None  # None to clear it


@dataclass
class _Work:
    """On one schedd."""

    driver: ScheddDriver
    jobs: list[LocalId] = field(default_factory=list)
    opted_out: int = 0
    stranded: list[LocalId] = field(default_factory=list)
    done: int = 0
    failures: list[str] = field(default_factory=list)
    error: str | None = None


class NodeChooser:
    def __init__(
        self,
        engine: Engine,
        journal: Journal,
        drivers: Callable[[], Mapping[str, ScheddDriver]],
        controller: bool = True,
    ) -> None:
        """Without a `controller` to go on with it, all the work is done at once."""
        self._engine, self._journal, self._drivers, self._controller = engine, journal, drivers, controller

    async def machines(self) -> set[str]:
        """Those that the collector lists, or none if it does not answer."""
        if driver := next((each for each in self._drivers().values() if not each.unavailable), None):
            with suppress(ScheddError):
                return await driver.caller.call_aside(stranding.machines)
        return set()

    async def choose(self, wish: NodeWish, dry_run: bool) -> NodeChange:
        choice = self._choice(wish)
        works = await asyncio.gather(*(self._survey(driver, choice) for driver in self._drivers().values()))
        warnings = await self._warnings(choice, works) if choice.until else []
        summary = self._plan(wish, works)
        if not dry_run:
            choice = self._choice(wish)  # as of now: the schedds may have been slow
            write_choice(self._journal.db, choice)
            self._engine.take(NodeChoicesRead(read_choices(self._journal.db)), read_clock())
            await asyncio.gather(*map(self._edit, works))
        change = NodeChange(
            node=wish.node, action="avoid" if choice.until else "clear", dry_run=dry_run, until=choice.until,
            count=sum(len(work.jobs) for work in works), done=sum(work.done for work in works),
            failed=sum(len(work.failures) for work in works), summary=summary, warnings=[*warnings, *_troubles(works)],
            unreachable=[work.driver.name for work in works if work.error],
        )  # fmt: skip
        if not dry_run:
            change.summary = wording.what_was_done(change, wish.for_s, self._controller)
        return change

    def _choice(self, wish: NodeWish) -> NodeChoice:
        pool, now = self._engine.pool, time.time()
        if not NODE_NAME.fullmatch(wish.node):
            raise HtmedicError(f'"{wish.node}" is not a host\'s name, so no job can be steered by it')
        if wish.for_s and len(dict(avoided_by_hand(pool.node_choices, now)).keys() - {wish.node}) >= _MOST_AVOIDED:
            raise HtmedicError(
                f"{_MOST_AVOIDED} nodes are avoided already; clear one, or use condor_drain or condor_off"
            )
        reason = shorten(printable(wish.reason or "").strip(), 300) or None
        choice = NodeChoice(wish.node, now, wish.who, reason, math.ceil(now + wish.for_s) if wish.for_s else None)
        return choice.after(pool.node_choices.get(wish.node), pool.suspects.get(wish.node))

    def _avoided_with(self, choice: NodeChoice) -> list[str]:
        return [choice.node, *dict(avoided_by_hand(self._engine.pool.node_choices, choice.time))]

    async def _survey(self, driver: ScheddDriver, choice: NodeChoice) -> _Work:
        work, scope, ask = _Work(driver), self._engine.policy.scope, driver.caller.call_aside
        steering = Steering({choice.node: choice}, self._engine.pool.suspects if choice.until else {}, choice.time)
        if choice.until and not any_glob(scope.schedds, driver.name):
            return work
        try:
            if driver.unavailable:
                raise ScheddError(driver.unavailable)
            if choice.until and scope.owners:
                ads = (await ask(reading.snapshot, steering.search())).ads
                work.jobs = sorted(ad.local_id for ad in ads if any_owner(scope.owners, ad))
            else:
                work.jobs = sorted(await ask(reading.local_ids, steering.search()))
            if choice.until:
                work.opted_out = len(await ask(reading.local_ids, f"{OPTED_OUT} && {steering.lacking()}"))
                if examples := sorted(dict(reversed(work.jobs)).items())[:_CLUSTERS_TRIED]:
                    work.stranded = await ask(stranding.stranded, examples, choice.node, self._avoided_with(choice))
        except ScheddError as error:
            work.error = str(error)
        return work

    async def _warnings(self, choice: NodeChoice, works: list[_Work]) -> list[str]:
        machines, warnings = await self.machines(), []
        stranded = [f"{work.driver.name}#{cluster}.{proc}" for work in works for cluster, proc in sorted(work.stranded)]
        if not machines:
            warnings.append("The collector lists no node, so it is not known whether jobs will have another.")
        elif machines <= set(self._avoided_with(choice)):
            warnings.append("This leaves jobs no other node: they will wait until the end, or until one is cleared.")
        elif choice.node not in machines:
            warnings.append(f"The collector lists no machine {choice.node} now.")
        elif stranded:
            warnings.append(f"Jobs such as {listed(stranded)} fit no other node, and will wait until the end.")
        if opted_out := sum(work.opted_out for work in works):
            warnings.append(f"{counted(opted_out, 'job')} with +HTMedic = false may still start there.")
        if self._engine.policy.scope.owners or self._engine.policy.scope.schedds:
            warnings.append("Jobs outside the policy's scope may still start there.")
        return warnings if self._controller else [*warnings, wording.NO_CONTROLLER]

    def _plan(self, wish: NodeWish, works: list[_Work]) -> list[str]:
        pool, now, count = self._engine.pool, time.time(), sum(len(work.jobs) for work in works)
        until, suspect = dict(avoided_by_hand(pool.node_choices, now)).get(wish.node), pool.suspects.get(wish.node)
        if wish.for_s:
            return wording.would_avoid(wish.node, wish.for_s, count, until and until - now)
        return wording.would_clear(wish.node, count, bool(until), bool(suspect and suspect.until > now))

    async def _edit(self, work: _Work) -> None:
        driver, jobs = work.driver, work.jobs[:JOBS_A_ROUND] if self._controller else work.jobs
        for start in range(0, 0 if work.error else len(jobs), JOBS_A_ROUND):
            orders = []
            try:
                inspected = await driver.inspect(jobs[start : start + JOBS_A_ROUND])
                await driver.carry_out(orders := self._engine.steer_by_hand(driver.name, inspected, read_clock()))
            except ScheddError as error:
                work.error = str(error)
            results = [order.result for order in orders if order.result]
            work.done += sum(each.outcome is Outcome.DONE for each in results)
            work.failures += [
                each.detail or "" for each in results if each.outcome in (Outcome.FAILED, Outcome.UNKNOWN)
            ]
            if work.error:
                return


def _troubles(works: list[_Work]) -> list[str]:
    told = []
    for work in works:
        if work.error:
            told.append(f"The jobs of {work.driver.name} have to wait until it answers a controller: {work.error}.")
        elif work.failures:
            told.append(f"{counted(len(work.failures), 'job')} of {work.driver.name} not edited: {work.failures[0]}.")
    return told

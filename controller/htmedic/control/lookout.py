"""Keeps the watch going, and tells the operator of each node that it comes to suspect."""

import asyncio
import time

import structlog

from htmedic.control import webhook
from htmedic.control.repairs import Repairs
from htmedic.policy.model import Action, Mode
from htmedic.policy.seen import NODE_NAME
from htmedic.policy.watch import Watch
from htmedic.pool.families import Suspect

_EVERY_S = 0.25

log = structlog.get_logger()


class Lookout:
    def __init__(self, watch: Watch, repairs: Repairs) -> None:
        self._watch, self._repairs = watch, repairs
        self._tasks = {asyncio.create_task(self._patrol())}

    def close(self) -> None:
        for task in list(self._tasks):
            task.cancel()

    async def _patrol(self) -> None:
        while True:
            try:
                for suspect in self._watch.patrol(self._repairs.policy, time.time()):
                    self._report(suspect)
            except Exception:  # the next round must go on
                log.exception("unexpected fault in the watch")
            await asyncio.sleep(_EVERY_S)

    def _report(self, suspect: Suspect) -> None:
        policy = self._repairs.policy
        rules = policy.rules_that(Action.AVOID)
        acting = [rule for rule in rules if policy.mode_of(rule) is Mode.ACT]
        steered = bool(acting) and suspect.avoided and not self._repairs.gate.paused
        log.warning("a node is suspect", node=suspect.node, why=suspect.reason, jobs_are_steered_away=steered)
        if acting:
            self._repairs.journal.excuse(suspect.node, suspect.first_failure)
        if policy.notify.url and (telling := acting or [rule for rule in rules if rule.notify]):
            task = asyncio.create_task(self._post(telling[0].name, suspect, steered))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _post(self, rule: str, suspect: Suspect, steered: bool) -> None:
        about = {"time": suspect.since, "rule": rule, "kind": suspect.kind, "node": suspect.node}
        about |= {"reason": suspect.reason, "avoided_until": suspect.until if steered else None}
        notices = [about | {"job": job} for job in suspect.examples]
        node = f"node {suspect.node}" if NODE_NAME.fullmatch(suspect.node) else "a node"  # a chat reads markup
        text = f"htmedic rule {rule}: {node} is suspect{', and is avoided' * steered}: {suspect.reason}"
        if problem := await asyncio.to_thread(webhook.post, self._repairs.policy.notify, rule, notices, text):
            log.warning("a notice was not delivered", rule=rule, problem=problem)

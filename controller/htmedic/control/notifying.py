"""Tells the policy's webhook of actions and of suspect nodes. In the background: a slow one must not hold up repairs."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Sequence

import structlog

from htmedic.control import webhook
from htmedic.policy.decisions import Kind, Outcome, Result
from htmedic.policy.engine import Engine
from htmedic.policy.orders import Alert, Order
from htmedic.pool.inspections import NODE_NAME
from htmedic.store.journal import Entry, Journal
from htmedic.views.wording.findings import reason_text, suspicion

log = structlog.get_logger()


class Notifier:
    def __init__(self, engine: Engine, journal: Journal) -> None:
        self.posting: set[int] = set()  # entries whose whole action is a post that is under way
        self._engine, self._journal = engine, journal
        self._tasks: set[asyncio.Task[None]] = set()

    def post(self, orders: Sequence[Order]) -> None:
        by_rule: dict[str, list[Entry]] = defaultdict(list)
        ids = json.dumps([order.entry for order in orders])
        for entry in self._journal.entries("id IN (SELECT value FROM json_each(?))", [ids]) if orders else ():
            by_rule[entry.decision.rule or ""].append(entry)
        for rule, entries in by_rule.items():
            to_settle = [entry.id for entry in entries if entry.decision.kind is Kind.NOTIFY]
            self._begin(rule, [_notice(entry) for entry in entries], None, to_settle)

    def alert(self, alert: Alert) -> None:
        suspect, steered, _, rule = alert
        reason = suspicion(suspect.kind, suspect.streak, suspect.successes)
        log.warning("a node is suspect", node=suspect.node, why=reason, jobs_are_steered_away=steered)
        if rule:
            about: webhook.Notice = {"time": suspect.since, "rule": rule, "kind": suspect.kind, "node": suspect.node}
            about |= {"reason": reason, "avoided_until": suspect.until if steered else None}
            node = f"node {suspect.node}" if NODE_NAME.fullmatch(suspect.node) else "a node"  # a chat reads markup
            text = f"htmedic rule {rule}: {node} is suspect{', and is avoided' * steered}: {reason}"
            self._begin(rule, [about | {"job": job} for job in suspect.examples], text, [])

    def _begin(self, rule: str, notices: list[webhook.Notice], text: str | None, to_settle: list[int]) -> None:
        async def post() -> None:
            if problem := await asyncio.to_thread(webhook.post, self._engine.policy.notify, rule, notices, text):
                log.warning("a notice was not delivered", rule=rule, problem=problem)
            self.posting.difference_update(to_settle)
            outcome = Outcome.FAILED if problem else Outcome.DONE
            self._journal.settle([Result(entry, outcome, problem) for entry in to_settle], time.time())

        self.posting.update(to_settle)
        task = asyncio.create_task(post())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _notice(entry: Entry) -> webhook.Notice:
    decision = entry.decision
    about: webhook.Notice = {"id": entry.id, "time": entry.time, "job": entry.job, "owner": entry.owner}
    return about | {
        "rule": decision.rule,
        "kind": decision.kind,
        "reason": reason_text(decision.reason),
        "detail": entry.detail,
    }

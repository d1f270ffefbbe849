"""Tells the policy's receivers of actions and of suspect nodes. Each has its own queue, and nothing waits for any.

A `notify` rule's entry is pending until one receiver has it, and fails once none will. After a restart the executor
takes up those that are pending. Whatever else was waiting is kept in the store.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import structlog

from htmedic.control.errands import Errand, ErrandFailure
from htmedic.control.gathering import MOST_WAITING, Gathering
from htmedic.control.incidents import Incidents
from htmedic.control.receivers import NoticeReceiver, receivers_of
from htmedic.policy.decisions import Kind, Outcome, Result
from htmedic.policy.engine import Engine
from htmedic.policy.model import Notify
from htmedic.policy.orders import Alert, Order
from htmedic.store.database import read_meta, write_meta
from htmedic.store.journal import Journal
from htmedic.views import notices as views
from htmedic.views.answers.pool import NoticeCounts
from htmedic.views.notices import OperatorNotice
from htmedic.views.wording.findings import suspicion
from htmedic_protocol.text import counted

_TRIES_OF_A_COMMAND = 3

log = structlog.get_logger()


@dataclass
class _Outbox:
    receiver: NoticeReceiver
    waiting: Gathering = field(default_factory=Gathering)
    errand: Errand | None = None
    under_way: list[OperatorNotice] = field(default_factory=list)
    problem: str | None = None  # with the last try


class _Kept(msgspec.Struct):
    """Across a restart. Each is by the key of a receiver."""

    entries: dict[str, list[int]] = {}
    nodes: dict[str, list[OperatorNotice]] = {}
    sent: int = 0
    lost: int = 0


class Notifier:
    """Nothing is sent but by `step` or `finish`."""

    def __init__(self, engine: Engine, journal: Journal) -> None:
        self.posting = Counter[int]()  # pending entries, and how many receivers may yet take each
        self.incidents: Incidents = {}
        self._engine, self._journal = engine, journal
        self._outboxes: dict[str, _Outbox] = {}
        self._settings = Notify()
        self._results: list[Result] = []  # until the store has taken them
        self._sent = self._lost = 0
        self._changed = False

    def post(self, orders: Sequence[Order]) -> None:
        if orders:
            self._follow_the_policy()
            self.posting.update({order.entry: 1 for order in orders if order.decision.kind is Kind.NOTIFY})
            notices = views.of_entries(self._journal, [order.entry for order in orders])
            for outbox in self._outboxes.values():
                self._add(outbox, notices)
            self._let_go(notices, "no receiver had room" if self._outboxes else "the policy names no receiver")
            self._settle()

    def alert(self, alert: Alert) -> None:
        suspect = alert.suspect
        why = suspicion(suspect.kind, suspect.streak, suspect.successes)
        log.warning("a node is suspect", node=suspect.node, why=why, jobs_are_steered_away=alert.steered)
        if alert.rule:
            self._follow_the_policy()
            for outbox in self._outboxes.values():
                self._add(outbox, [views.of_alert(alert)])

    def step(self) -> None:
        self._follow_the_policy()
        for outbox in self._outboxes.values():
            self._tend(outbox)
        self._settle()

    def finish(self) -> None:
        """For a command, before it exits. Blocks until everything has gone, or has had its tries."""
        while busy := [
            each for each in self._outboxes.values() if each.waiting and each.waiting.failures < _TRIES_OF_A_COMMAND
        ]:
            for outbox in busy:
                self._tend(outbox, hurry=True)
            self._settle()
            time.sleep(0.05)
        self._settle()
        for problem in self.problems():
            log.warning("notices were not delivered", problem=problem)

    def close(self) -> None:
        for outbox in self._outboxes.values():
            if outbox.errand and outbox.errand.has_ended():
                self._take_answer(outbox, outbox.errand.failure)
            elif outbox.errand:
                outbox.errand.stop()

    def counts(self) -> NoticeCounts:
        waiting = sum(len(each.waiting) for each in self._outboxes.values())
        return NoticeCounts(sent=self._sent, waiting=waiting, lost=self._lost)

    def problems(self) -> list[str]:
        failing = (each for each in self._outboxes.values() if each.problem and each.waiting)
        return [f"{each.problem}, with {counted(len(each.waiting), 'notice')} still to send" for each in failing]

    def save(self) -> None:
        self._settle()
        if self._changed:
            kept = _Kept(sent=self._sent, lost=self._lost)
            for key, outbox in self._outboxes.items():
                kept.entries[key] = [each.entry for each in outbox.waiting if each.entry and not self._is_pending(each)]
                kept.nodes[key] = [each for each in outbox.waiting if not each.entry]
            write_meta(self._journal.db, "notices", msgspec.to_builtins(kept))
            self._changed = False

    def restore(self) -> None:
        kept = msgspec.convert(read_meta(self._journal.db, "notices", {}), _Kept)
        self._sent, self._lost = kept.sent, kept.lost
        self._hand_over(
            {key: views.of_entries(self._journal, ids) + kept.nodes[key] for key, ids in kept.entries.items()}
        )

    def _follow_the_policy(self) -> None:
        if self._engine.policy.notify != self._settings:
            self._hand_over({key: list(each.waiting) for key, each in self._outboxes.items()})

    def _hand_over(self, before: dict[str, list[OperatorNotice]]) -> None:
        """What waited for a receiver that has gone goes to the new ones, as its address was probably mended."""
        self._settings, self._changed = self._engine.policy.notify, bool(before) or self._changed
        receivers = {each.key: each for each in receivers_of(self._settings)}
        orphans = [notice for key in before.keys() - receivers for notice in before[key]]
        for key in self._outboxes.keys() - receivers:
            if errand := self._outboxes.pop(key).errand:
                errand.stop()
        distinct = list({notice.entry or notice.like: notice for notice in orphans}.values())
        for key, receiver in receivers.items():
            if key not in self._outboxes:
                self._outboxes[key] = _Outbox(receiver)
                self._add(self._outboxes[key], before.get(key, distinct))
            self._outboxes[key].receiver = receiver
        if receivers.keys() - before:
            self._let_go(orphans, "no receiver had room")
        else:
            self._lose(orphans, "its receiver was taken out of the policy")

    def _add(self, outbox: _Outbox, notices: Sequence[OperatorNotice]) -> None:
        self.posting.update(notice.entry for notice in notices if notice.entry and self._is_pending(notice))
        now, self._changed = time.monotonic(), self._changed or bool(notices)
        too_many = [notice for notice in notices if not outbox.waiting.add(notice, now)]
        self._lose(too_many, f"{MOST_WAITING:,} notices were waiting for {outbox.receiver.name} already")

    def _tend(self, outbox: _Outbox, hurry: bool = False) -> None:
        if outbox.errand:
            if outbox.errand.has_ended():
                self._take_answer(outbox, outbox.errand.failure)
        elif due := outbox.waiting.due(time.monotonic(), self._settings.gather, hurry):
            message = views.message(due, read_meta(self._journal.db, "console_url"))
            outbox.errand, outbox.under_way = outbox.receiver.send(message), due

    def _take_answer(self, outbox: _Outbox, failure: ErrandFailure | None) -> None:
        notices, now, before = outbox.under_way, time.monotonic(), outbox.problem
        outbox.errand, outbox.under_way = None, []
        outbox.problem = problem = f"{outbox.receiver.name} {failure.problem}" if failure else ""
        if failure and not failure.is_final:
            if problem != before:
                log.warning("a notice was not delivered, and will be tried again", problem=problem)
            self._lose(outbox.waiting.note_failed(now), problem)
            return
        outbox.waiting.note_answered(notices, now, self._settings.gather)
        if failure:
            self._lose(notices, problem)
            return
        self._sent, self._changed = self._sent + len(notices), True
        for notice in notices:
            if notice.entry and self.posting.pop(notice.entry, None):
                self._results.append(Result(notice.entry, Outcome.DONE))

    def _lose(self, notices: Sequence[OperatorNotice], problem: str) -> None:
        if notices:
            log.warning("a notice was not delivered", count=len(notices), problem=problem)
            self._lost, self._changed = self._lost + len(notices), True
            self.incidents["lost_notices"] = (time.time(), f"{self._lost:,} in all; the last because {problem}")
            self._let_go(notices, problem)

    def _let_go(self, notices: Sequence[OperatorNotice], problem: str) -> None:
        for notice in notices:
            if notice.entry and self._is_pending(notice):
                self.posting[notice.entry] -= 1
                if not self.posting[notice.entry]:
                    del self.posting[notice.entry]
                    self._results.append(Result(notice.entry, Outcome.FAILED, problem))

    def _is_pending(self, notice: OperatorNotice) -> bool:
        return notice.entry in self.posting

    def _settle(self) -> None:
        if self._results:
            self._journal.settle(self._results, time.time())
            self._results = []

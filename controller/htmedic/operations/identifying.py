"""Finds out whose an HTCondor token is, from the schedds that the controller follows, and within their budgets.

Each question has a new process, which shares neither a queue with repairs nor a security session with another caller.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

from htmedic.control.budget import Budget
from htmedic.control.rates import Rate
from htmedic.control.schedd_driver import ScheddDriver
from htmedic.schedd.condor import CondorQueue
from htmedic.schedd.guarding import CallKind
from htmedic.schedd.names import schedds_named
from htmedic.schedd.queue import ScheddError
from htmedic.schedd.vouching import Voucher, find_voucher, whose_token
from htmedic.schedd.worker import Worker
from htmedic_protocol.jobid import host_of

Answer = TypeVar("Answer")

COST_S = 0.005  # of a schedd's main thread: it makes the token, and then checks it, in under 2 ms each
_PART_OF_BUDGET, _SAVED_FOR_S = 0.25, 60
_AT_ONCE, _MOST_WAITING = 2, 16  # for each schedd
_MOST_SCHEDDS = 4
_DEADLINE_S, _NEXT_SCHEDD_AFTER_S = 15, 2
_VOUCHER_KEPT_S = 60
_NICE = 5


class Testimony(NamedTuple):
    """What one schedd made of a token."""

    schedd: str
    outcome: Literal["vouched", "refused", "silent", "busy"]
    text: str  # the user, if it vouched; otherwise the rest of a sentence that begins with its name
    own_domain: str = ""


def likely_issuers(names: Sequence[str], hint: str) -> list[str]:
    """The caller's `hint` only chooses among the pool's own schedds."""
    host = host_of(hint)
    named = schedds_named(names, hint)
    on_host = [name for name in names if host in (host_of(name), host_of(name).partition(".")[0])]
    return (named or on_host or list(names))[:_MOST_SCHEDDS]


class ScheddDesk:
    """Where the questions for one schedd wait."""

    def __init__(self, name: str, budget: Budget) -> None:
        self._name, self._budget = name, budget
        every_s = COST_S / (budget.share * _PART_OF_BUDGET)
        self._rate = Rate(max(int(_SAVED_FOR_S / every_s), 1), every_s)
        self._turn, self._waiting = asyncio.Semaphore(_AT_ONCE), 0
        self._voucher: Voucher | None = None
        self._found_at = 0.0
        self._failure = (0.0, "")  # when it last gave no answer, and why

    async def ask(self, token: str) -> Testimony:
        if self._waiting >= _MOST_WAITING or self._rate.wait_s() or not self._budget.allowance():
            return Testimony(self._name, "busy", "has been asked as much as its budget allows for now")
        self._rate.spend()
        self._waiting, arrived = self._waiting + 1, time.monotonic()
        try:
            async with self._turn:
                if self._failure[0] < arrived:  # those who waited behind a failure share it
                    return await self._ask(token)
        except ScheddError as error:
            self._voucher, self._failure = None, (time.monotonic(), str(error).removeprefix(f"{self._name}: "))
        finally:
            self._waiting -= 1
        return Testimony(self._name, "silent", f"could not be asked: {self._failure[1]}")

    async def _ask(self, token: str) -> Testimony:
        voucher = self._voucher
        if voucher is None or time.monotonic() - self._found_at > _VOUCHER_KEPT_S:
            voucher = self._voucher = await self._in_new_process(find_voucher, CondorQueue(self._name))
            self._found_at = time.monotonic()
        vouched = await self._in_new_process(whose_token, voucher.address, token)
        self._budget.charge([(CallKind.SIGN_IN, COST_S)], 0)
        if vouched.user is None:
            return Testimony(self._name, "refused", vouched.refusal)
        return Testimony(self._name, "vouched", vouched.user, voucher.user_domain)

    async def _in_new_process(self, function: Callable[..., Answer], target: object, *arguments: object) -> Answer:
        worker = Worker(target, self._name, _DEADLINE_S, _NICE)
        try:
            return await worker.call(function, *arguments)
        finally:
            await asyncio.to_thread(worker.close)  # it waits for the process to end


class Identifier:
    def __init__(self, schedds: Callable[[], Mapping[str, ScheddDriver]]) -> None:
        self._schedds = schedds
        self._desks: dict[Budget, ScheddDesk] = {}
        self._asking: set[asyncio.Task[Testimony]] = set()

    async def identify(self, token: str, hint: str) -> list[Testimony]:
        """It ends with the first schedd that vouches. One that is slow to answer does not keep the next waiting."""
        drivers = self._schedds()
        answering_first = sorted(drivers, key=lambda name: (bool(drivers[name].unavailable), name))
        names = likely_issuers(answering_first, hint)
        heard: list[Testimony] = []
        pending: set[asyncio.Task[Testimony]] = set()
        while names or pending:
            if names:
                pending.add(self._begin(drivers[names.pop(0)], token))
            patience_s = _NEXT_SCHEDD_AFTER_S if names else None
            done, pending = await asyncio.wait(pending, timeout=patience_s, return_when=asyncio.FIRST_COMPLETED)
            heard += [task.result() for task in done]
            if vouching := [each for each in heard if each.outcome == "vouched"]:
                return vouching[:1]
        return heard

    def _begin(self, driver: ScheddDriver, token: str) -> asyncio.Task[Testimony]:
        budget = driver.caller.budget
        if budget not in self._desks:
            self._desks[budget] = ScheddDesk(driver.name, budget)
        task = asyncio.create_task(self._desks[budget].ask(token))
        self._asking.add(task)
        task.add_done_callback(self._asking.discard)
        return task

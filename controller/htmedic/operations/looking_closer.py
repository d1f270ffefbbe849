"""Takes an answer from a store and looks closer, in the user's own command. What cannot be reached leaves it as it was."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar

from htmedic.control.calling import Caller
from htmedic.control.settings import USUAL_BUDGET
from htmedic.operations.closer import CloserLook, dag, failed, idle, removed, restarting, slow, unstarted_copy
from htmedic.pool.jobs import State
from htmedic.schedd import reading
from htmedic.schedd.checkup import callers_name
from htmedic.schedd.constraints import these_jobs
from htmedic.schedd.queue import ScheddError, Site
from htmedic.schedd.worker import Worker
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.answers.why import Explanation, Told, Why
from htmedic.views.wording.why import with_explanation
from htmedic_protocol.errors import HtmedicError

Result = TypeVar("Result")

# A later one has the last word: `dag` on DAGMan, and it adds to what was found of a node.
_REFINERS = (restarting, removed, idle, failed, slow, dag, unstarted_copy)
_FIRST_ANSWER_S = 10.0  # a schedd behind a firewall must not keep back what the controller has said
_DEEPEST = 16


class Looker(ExitStack):
    """`ask` gives a store's answer about a job. A schedd's worker starts when it is first needed."""

    def __init__(self, site: Site, ask: Callable[[str], Told], for_an_owner: bool = False) -> None:
        super().__init__()
        self.unreachable: dict[str, str] = {}  # by schedd, why
        self._site, self._ask, self._for_an_owner = site, ask, for_an_owner
        self._callers: dict[str, Caller] = {}

    def closer(self, told: Told, depth: int = 0) -> Why:
        call, explain = partial(self._call, told.job.schedd), partial(self._explain, depth + 1)
        look = CloserLook(told.job, call, told.from_controller, explain, told.why.advice, self._for_an_owner)
        found = told.why.explanation
        for refiner in _REFINERS if depth < _DEEPEST else ():
            try:
                found = refiner.refine(look, found) or found
            except ScheddError as error:
                self.unreachable.setdefault(told.job.schedd, str(error))
        return with_explanation(told.why, found)

    def has_moved_on(self, job: JobDetail) -> bool:
        """Whether the queue has it held, or no longer has it, while a controller that is behind has it idle."""
        if job.state is State.IDLE:
            with suppress(ScheddError):
                ads = self._call(job.schedd, reading.snapshot, these_jobs([(job.cluster, job.proc)])).ads
                return not ads or ads[0].state is State.HELD
        return False

    def local_schedd(self) -> str | None:
        with suppress(HtmedicError):
            return self._site.local_schedd()
        return None

    def pool_user(self) -> str | None:
        """The name by which this host's schedd knows the caller."""
        with suppress(HtmedicError), Worker(self._site, "this host's schedd") as worker:
            return worker.call_and_wait(callers_name)
        return None

    def _explain(self, depth: int, job_id: str) -> Explanation:
        answer = self.closer(self._ask(job_id), depth)
        return answer.explanation or Explanation(problem=None, cause=answer.sentences[0])

    def _call(self, schedd: str, function: Callable[..., Result], /, *arguments: Any) -> Result:
        if schedd in self.unreachable:
            raise ScheddError(self.unreachable[schedd])
        try:
            return asyncio.run(self._caller(schedd).call(function, *arguments))
        except ScheddError as error:
            self.unreachable[schedd] = str(error)
            raise

    def _caller(self, schedd: str) -> Caller:
        if schedd not in self._callers:
            worker = self.enter_context(Worker(self._site.queue(schedd), schedd))
            caller = Caller(schedd, worker, worker, USUAL_BUDGET)
            try:
                asyncio.run(asyncio.wait_for(caller.call(reading.local_ids, "ClusterId == 0"), _FIRST_ANSWER_S))
            except TimeoutError:
                raise ScheddError(f"{schedd}: no answer within {_FIRST_ANSWER_S:g} s") from None
            self._callers[schedd] = caller
        return self._callers[schedd]

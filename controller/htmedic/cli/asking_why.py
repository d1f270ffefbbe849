"""Where `why` gets its answers: from the controller or, failing that, from the queue; and then from a closer look."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from htmedic.cli.client import Client, NoAnswer, NoController, job_path, user_name
from htmedic.cli.output import say
from htmedic.cli.own_jobs import only_owner, presumed_owner
from htmedic.operations.regrouping import look_at_each, regrouped, worth_a_look
from htmedic.views import NotFound
from htmedic.views.answers.jobs import JobDetail
from htmedic.views.answers.pool import Me, Status
from htmedic.views.answers.problems import Problems
from htmedic.views.answers.why import Told, Why
from htmedic.views.selection import Selection
from htmedic_protocol.errors import HtmedicError

if TYPE_CHECKING:  # the bindings are slow to load, and may be missing
    from htmedic.operations.asking_the_queue import QueueAsker
    from htmedic.operations.looking_closer import Looker

_Found = TypeVar("_Found")

_NOT_READ = "The job's ad and files were not read, so this may say less than it could"


class Asker(ExitStack):
    def __init__(self, policy: Path | None, state_dir: Path) -> None:
        super().__init__()
        self._policy, self._state_dir = policy, state_dir
        self._client: Client | None = None
        self._said: set[str] = set()
        self._is_prepared = False
        self.owner: str | None = None  # set where the caller sees only their own jobs
        if policy:
            self.owner = only_owner(state_dir)
            return
        with suppress(NoController):
            self._client = Client(state_dir)
        if me := self._from_controller(lambda client: client.get(Me, "me")):
            self.owner = me.owner

    def one(self, job_id: str) -> Told:
        told = self._ask(job_id)
        if not told.from_controller:
            self._say_once("This is from the queue and its history, not from a controller.")
        if self._looker:
            told = told._replace(why=self._looker.closer(told))
            for reason in self._looker.unreachable.values():
                self._say_not_read(reason)
        return told

    def many(self, selection: Selection, since: float | None = None) -> Problems:
        """As they are stored. Jobs of which the controller knows nothing are sought in the queue."""
        found = self._from_controller(lambda client: client.get(Problems, "problems", since=since, **selection.given()))
        if found and found.total:
            return found
        try:
            queued = self._queue.problems(selection, since)
        except (HtmedicError, ImportError):
            if found is None:
                raise
            return found
        if queued.total:
            self._client = None
        return queued

    def closer(self, stored: Problems) -> tuple[Problems, dict[str, Told]]:
        """Also gives the answers for the jobs that had a look."""
        job_ids = worth_a_look(stored)
        if self._client is None:
            self._queue.read_ahead(job_ids)
        seen = look_at_each(job_ids, self.one)
        return regrouped(stored, seen), seen

    def callers_names(self) -> Iterator[str]:
        """Their account here and then, as a token may make them another, the user that the pool takes them for."""
        name = self.owner or user_name()
        yield name
        if not self.owner and self._looker and (in_pool := self._looker.pool_user()) not in (None, name):
            yield str(in_pool)

    def local_schedd(self) -> str | None:
        return self._looker.local_schedd() if self._looker else None

    def _ask(self, job_id: str) -> Told:
        def ask(client: Client) -> Told:
            answer = client.get(Why, job_path(job_id, "/why"))
            return Told(answer, client.get(JobDetail, job_path(answer.id), points=0), from_controller=True)

        told = self._from_controller(ask)
        is_described = told and told.job.owner is not None  # or else the controller has only events of it so far
        if told and is_described and not (self._looker and self._looker.has_moved_on(told.job)):
            return told
        try:
            return self._queue.told(told.job.id if told else job_id)
        except (HtmedicError, ImportError):
            if told:
                return told
            if self._client:
                whose = " of yours" * bool(self.owner)
                raise NotFound(f"no job {job_id}{whose} is known; htmedic jobs lists those that are") from None
            raise

    def _from_controller(self, ask: Callable[[Client], _Found]) -> _Found | None:
        if not (client := self._client):
            return None
        try:
            return ask(client)
        except NoController:
            self._client = None
        except NoAnswer as error:
            self._say_once(f"Asking the schedd instead, as there is {error}")
            self._client, self.owner = None, self.owner or presumed_owner(client)
        except NotFound:
            pass
        return None

    @cached_property
    def _queue(self) -> "QueueAsker":
        from htmedic.cli.without_controller import asking_here

        self._prepare_to_read()
        return self.enter_context(asking_here(self._policy, self._state_dir, self.owner))

    @cached_property
    def _looker(self) -> "Looker | None":
        try:
            from htmedic.operations.looking_closer import Looker
            from htmedic.schedd.condor import CondorSite
        except (ImportError, HtmedicError) as error:
            self._say_not_read(str(error))
            return None
        self._prepare_to_read()
        return self.enter_context(Looker(CondorSite(), self._ask, for_an_owner=bool(self.owner)))

    def _prepare_to_read(self) -> None:
        from htmedic.cli.instead_of_fs import token_instead_of_fs

        if self.owner and not self._is_prepared:
            self._is_prepared = True
            self.enter_context(token_instead_of_fs())

    @cached_property
    def _is_simulated(self) -> bool:
        with suppress(HtmedicError):
            return bool(self._client and self._client.get(Status, "status").simulated)
        return False

    def _say_not_read(self, reason: str) -> None:
        if not self._is_simulated:  # its jobs have no files, and no HTCondor is needed
            self._say_once(f"{_NOT_READ}: {reason}")

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)

"""What htmedic needs from a pool and from a schedd. The simulator implements the same, under the same contract tests."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol

from htmedic.diagnosis.expressions.syntax import ClassAd as ClassAd
from htmedic.pool.jobs import LocalId
from htmedic_protocol.errors import HtmedicError


class ScheddError(HtmedicError):
    """A daemon could not be reached, or refused. If the call was a change, it may still have been made."""


class Unfinished(ScheddError):
    """The schedd answers, but there was too much to do for one call. The next gets further."""


class WorkerDied(ScheddError):
    def __init__(self, message: str, culprit: LocalId | None = None) -> None:
        super().__init__(message)
        self.culprit = culprit  # the job whose ad it was reading


class Verb(StrEnum):
    HOLD = "Hold"
    RELEASE = "Release"
    REMOVE = "Remove"
    VACATE = "Vacate"


class AdKind(StrEnum):
    """Of the collector's ads."""

    SLOT = "Startd"  # dynamic ones too
    SCHEDD = "Schedd"
    SUBMITTER = "Submitter"
    ACCOUNTING = "Accounting"
    NEGOTIATOR = "Negotiator"
    COLLECTOR = "Collector"


class Queue(Protocol):
    """Picklable, and connects only when first used. An empty projection means every attribute."""

    name: str

    def query(self, constraint: str, projection: Sequence[str] = ()) -> list[ClassAd]: ...

    def history(self, constraint: str, projection: Sequence[str], limit: int) -> list[ClassAd]:
        """Newest first."""

    def edit(self, constraint: str, attribute: str, value: str) -> int:
        """How many jobs were edited; 0 also if permission was denied. `value` is in old ClassAd syntax."""

    def annotate(self, jobs: Sequence[LocalId], attribute: str, value: str) -> None:
        """An edit by id. It costs a large queue far less, but compares nothing and may fail in silence."""

    def factories(self, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        """The clusters' own ads, of those that materialize their jobs late. They have no ProcId."""

    def edit_factories(self, constraint: str, attribute: str, value: str) -> int:
        """As `edit`, but clusters' own ads match too. The schedd adds the attribute to their EditedClusterAttrs."""

    def act(self, verb: Verb, constraint: str, reason: str, subcode: int | None = None) -> int:
        """How many jobs it took effect on."""

    def submit_held(self, *jobs: dict[str, str]) -> int:
        """The one cluster of the new jobs. Values are in old ClassAd syntax, with no dollar sign or control character."""

    def slots(self, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        """The pool's static and partitionable slots."""

    def pool_ads(self, kind: AdKind, constraint: str, projection: Sequence[str]) -> list[ClassAd]: ...

    def settings(self, daemon: AdKind, names: Sequence[str]) -> dict[str, str]:
        """Those that this schedd, or the negotiator, has set, with macros expanded."""

    def capped_owners(self) -> list[ClassAd]:
        """The schedd's records of users and projects that have a MaxJobsRunning of their own."""

    def memory_rounding(self) -> str:
        """The schedd's MODIFY_REQUEST_EXPR_REQUESTMEMORY, which as a rule its pool's startds share."""

    def user_domain(self) -> str:
        """The schedd's UID_DOMAIN: that of the `User` of a job which is submitted on the access point."""


class Site(Protocol):
    """A pool. Picklable."""

    simulated: bool

    def schedds(self) -> list[str]: ...

    def local_schedd(self) -> str:
        """The one that condor_q would ask on this host."""

    def queue(self, name: str) -> Queue: ...


def list_schedds(site: Site) -> list[str]:
    return site.schedds()


def local_schedd(site: Site) -> str:
    return site.local_schedd()

"""What the engine asks of the store, as it is too old to be in memory."""

from typing import Protocol

from htmedic.policy.decisions import Past
from htmedic.pool.ads import JobAd
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import LocalId
from htmedic.pool.kinds import JobKind, KindKey


class Records(Protocol):
    """What has been decided and learned before."""

    def lineage_of(self, schedd: str, job: Inspection) -> str: ...

    def past(self, lineage: str, ad: JobAd) -> list[Past]: ...

    def clone_of(self, schedd: str, ad: JobAd) -> LocalId | None: ...

    def raised_dag_nodes(self, schedd: str) -> set[str]: ...

    def kind(self, key: KindKey) -> JobKind: ...

"""A cluster that makes its jobs a few at a time: HTCondor's late materialization."""

import re
from typing import NamedTuple

from htmedic.pool.inspections import Inspection

FACTORY = -1  # the proc of an order or a journal entry that is about a cluster's factory, as in HTCondor's event log


class JobFactory(NamedTuple):
    cluster: Inspection  # the cluster's own ad, with FACTORY as its proc
    unmade: int | None  # None until the schedd has counted them
    held: bool
    hold_reason: str | None

    @property
    def is_removed(self) -> bool:
        """By htmedic. Its cluster stays in the queue until its last job has left, and it looks held until then."""
        return self.held and re.match(r"htmedic\[\w+\]: removed ", self.hold_reason or "") is not None


def id_text(schedd: str, cluster: int, proc: int) -> str:
    return f"{schedd}#{cluster}" if proc == FACTORY else f"{schedd}#{cluster}.{proc}"

"""A schedd's policy expressions, as its worker last read them."""

import math
import time
from contextlib import suppress

from htmedic.diagnosis.expressions.site import NO_POLICY, SitePolicy, read_site_policy
from htmedic.schedd.queue import AdKind, Queue, ScheddError

_KEPT_S = 60
_known: dict[str, tuple[float, SitePolicy]] = {}


def site_policy(queue: Queue) -> SitePolicy:
    """While the schedd does not say, the last answer stands."""
    asked, policy = _known.get(queue.name, (-math.inf, NO_POLICY))
    if not 0 <= time.monotonic() - asked < _KEPT_S:
        with suppress(ScheddError):
            policy = read_site_policy(lambda names: queue.settings(AdKind.SCHEDD, names))
            asked = time.monotonic()
        _known[queue.name] = asked, policy
    return policy

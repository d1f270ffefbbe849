"""A schedd's policy expressions, as its worker last read them."""

import time

from htmedic.diagnosis.expressions.site import SitePolicy, read_site_policy
from htmedic.schedd.queue import AdKind, Queue

_KEPT_S = 60
_known: dict[str, tuple[float, SitePolicy]] = {}


def site_policy(queue: Queue) -> SitePolicy:
    """It fails with the schedd, so no hold is judged without knowing what the site will do about it."""
    now, known = time.monotonic(), _known.get(queue.name)
    if known is None or not 0 <= now - known[0] < _KEPT_S:
        known = _known[queue.name] = now, read_site_policy(lambda names: queue.settings(AdKind.SCHEDD, names))
    return known[1]

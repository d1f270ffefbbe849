"""A schedd's policy expressions and domain, as they were last read. The controller keeps each reading, as it outlives a worker."""

import math
import time
from typing import NamedTuple

from htmedic.diagnosis.expressions.site import NO_POLICY, SitePolicy, read_site_policy
from htmedic.schedd.queue import AdKind, Queue, ScheddError
from htmedic.schedd.values import BINDINGS_FAULTS

_KEPT_S = 60
_FAULTS = (ScheddError, LookupError, TypeError, *BINDINGS_FAULTS)


class PolicyReading(NamedTuple):
    time: float = -math.inf  # by the steady clock, which all processes share
    policy: SitePolicy = NO_POLICY
    domain: str | None = None
    error: str | None = None  # then what could not be read is as it was before


_UNREAD = PolicyReading()
readings: dict[str, PolicyReading] = {}  # by schedd


def current_reading(queue: Queue) -> PolicyReading:
    """A schedd that shows its queue and not its configuration is asked again only after the usual time."""
    last = readings.get(queue.name, _UNREAD)
    if not 0 <= time.monotonic() - last.time < _KEPT_S:
        last = read_policy(queue, last)
        if last.error:
            # This raises if the schedd is down, so that an outage does not leave its holds judged without its policy.
            queue.query("false", ["ClusterId"])
            last = read_policy(queue, last)
        readings[queue.name] = last
    return last


def read_policy(queue: Queue, last: PolicyReading = _UNREAD) -> PolicyReading:
    policy, domain, why = last.policy, last.domain, None
    try:
        domain = domain or queue.user_domain()
        policy = read_site_policy(lambda names: queue.settings(AdKind.SCHEDD, names))
    except _FAULTS as error:
        why = str(error) or type(error).__name__
    return PolicyReading(time.monotonic(), policy, domain, why)

"""What samples, siblings and nodes add to a job's ad. The journal keeps it, so that a decision can be made again."""

import re
from typing import NamedTuple

NODE_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,252}")  # it goes into an expression, and comes from a job's ad
Avoid = tuple[tuple[str, int], ...]  # nodes, each with the time until which it is avoided


class Seen(NamedTuple):
    # A held job's kill.
    verdict: str | None = None
    levelled_off: bool = False
    projected_mb: int | None = None  # at its rate of growth, by the time at which its siblings finish
    # The request that its siblings' lesson gives, and the one that its owner made.
    siblings_mb: int | None = None
    asked_mb: int | None = None
    # A running job's activity, which says nothing after `fresh_until`.
    fresh_until: float = 0.0
    quiet_s: float = 0.0
    cores: tuple[tuple[float, float], ...] = ()  # seconds looked back, and the mean since; the shortest first
    # Nodes.
    failed_on: str | None = None  # where it has just failed fast, or stalled
    avoid: Avoid = ()
    exits_there: int = 0  # its failed exits on those nodes

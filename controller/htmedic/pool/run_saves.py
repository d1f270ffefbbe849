"""When a running job's figures are saved. A run's start and end are always saved at once.

A large pool saves each node's runs together, as they share the store's pages, and at a rate that does not grow with it.
"""

import math
from zlib import crc32

from htmedic.pool.nodes import Node
from htmedic_protocol.summary import STEADY_LASTS, SUMMARY_AT_LEAST_EVERY_S

SAVE_USAGE_EVERY_S = 60
_SAVES_A_SECOND = 2500
_SAVES_PUT_OFF = 3  # at most, while the controller is behind


def is_large(running: int) -> bool:
    return running > SAVE_USAGE_EVERY_S * _SAVES_A_SECOND


def further_delay_s(running: int) -> float:
    """By how much a healthy run's row can be older than a young job's is in a small pool."""
    unsent_s = (STEADY_LASTS - 1) * SUMMARY_AT_LEAST_EVERY_S
    return unsent_s + ((_SAVES_PUT_OFF + 1) * running / _SAVES_A_SECOND if is_large(running) else 0)


def stale_before(node: Node, running: int, behind: bool, now: float) -> float | None:
    """Asked at each of the node's sweeps. If it is the node's turn, its runs that were saved before this time are due."""
    period_s = max(SAVE_USAGE_EVERY_S, running / _SAVES_A_SECOND)
    # Each node has a phase of its own, or a fleet that came back together would be saved together for ever.
    node.usage_saved = node.usage_saved or now - crc32(node.name.encode()) % period_s
    if abs(now - node.usage_saved) < period_s:
        return None
    node.usage_saved = now
    return now - _SAVES_PUT_OFF * period_s if behind else math.inf

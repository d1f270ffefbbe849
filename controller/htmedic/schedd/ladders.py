"""A job's own ladder of requests, as `retry_request_memory` and `retry_request_disk` write it into the ad.

Each time that the job outgrows its slot, the schedd sets the request to the ladder's next step. It holds the job only if
that changes nothing. So a request that was raised above the ladder is put back, unless the ladder is turned off.
"""

import re

import classad2

from htmedic.pool.inspections import DISK, MEMORY
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import BINDINGS_FAULTS, as_integer, has, integer, text

ON_EVICT = "TransformOnEvict"  # names the transforms that are turned on. A ladder's is named for its request
LADDER_ATTRIBUTES = [
    ON_EVICT,
    *(f"{prefix}{request}" for prefix in ("TransformBody_", "Retry", "Next", "Max") for request in (MEMORY, DISK)),
]
_NAME = re.compile(r"\w+", re.ASCII)


def with_steps_left(ad: ClassAd) -> tuple[str, ...]:
    """The requests that the job can still raise by itself."""
    held_for = integer(ad, "HoldReasonCode")
    if held_for is not None and held_for == integer(ad, "VacateReasonCode"):
        return ()  # the schedd has tried the ladder, and has held the job all the same
    tops = {request: _top(ad, request) for request in (MEMORY, DISK) if _has_ladder(ad, request)}
    return tuple(request for request, top in tops.items() if top is None or top > (integer(ad, request) or 0))


def turning_off(ad: ClassAd, request: str) -> str | None:
    """The value for `ON_EVICT` that lets a raise stand, as a ClassAd string. None if it needs no change.

    Steps above the raise go too. The next one may be lower, and only running the owner's transform would tell.
    """
    if not _has_ladder(ad, request):
        return None
    return '"' + " ".join(name for name in _transforms(ad) if name.lower() != request.lower()) + '"'


def _transforms(ad: ClassAd) -> list[str]:
    return _NAME.findall(text(ad, ON_EVICT) or "")


def _has_ladder(ad: ClassAd, request: str) -> bool:
    return request.lower() in map(str.lower, _transforms(ad))


def _top(ad: ClassAd, request: str) -> int | None:
    """The last step of a list, or else the next step. None if that cannot be worked out."""
    if has(ad, f"Retry{request}"):
        source = f"max(Retry{request})"
    elif setting := re.search(rf"SET {request} ([^\x1e]+)", text(ad, f"TransformBody_{request}") or ""):
        source = setting[1]
    else:
        return None
    try:
        return as_integer(classad2.ExprTree(source).eval(ad))
    except BINDINGS_FAULTS:
        return None

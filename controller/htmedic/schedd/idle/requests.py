"""For a request that no slot can meet: the most that one can, or what was meant in another unit."""

from bisect import bisect_left
from functools import reduce
from operator import or_

from htmedic.diagnosis.expressions.syntax import (
    all_of,
    evaluated,
    number,
    readable,
    references,
)
from htmedic.diagnosis.findings import Figure
from htmedic.schedd.idle.mends import (
    Fault,
    brief,
    request_command,
)
from htmedic.schedd.idle.shapes import Applicant
from htmedic.schedd.idle.slots import Offers
from htmedic.schedd.idle.table import Rows

_MB_A_TB = 1 << 20


def fault(offers: Offers, job: Applicant, request: str, rows: Rows, willing: Rows) -> Fault:
    """`rows` meet its other demands, and `willing` are those of them whose policy takes it."""
    resource = request.removeprefix("request")
    asked = number(evaluated(request, job.ad))
    largest, offered = (steady(resource, offers.table.largest(resource, each) or 0) for each in (rows, willing))
    subject = f"request_{resource}"
    figures: dict[str, Figure] = {"reason": "request", "subject": subject, "asked": asked, "largest": largest}
    most = min(offered, int(asked or 0))
    if 0 < (usable := _most_usable(offers, job, request, willing, most)) < most:
        figures["rounded"] = True
        figures["largest"] = largest = offered = steady(resource, usable)
    if asked is None or asked <= largest:
        return Fault(figures | {"reason": "odd_request", "clause": brief(job.sources[request])})
    nearest = offered or largest
    if meant := _meant(resource, asked, nearest):
        figures["meant"] = nearest = meant
    elif nearest != largest:
        figures["offered"] = nearest
    if not nearest and resource in ("cpus", "memory", "disk"):
        return Fault(figures)
    edits = {_spelt(job, request): str(nearest)}
    if not nearest:  # condor_submit writes no clause for a request of 0, and the one that stands would be undefined
        rest = [each for each in job.clauses if request not in {named.name for named in references(each)}]
        edits["Requirements"] = readable(all_of(rest))
    return Fault(figures, edits, {subject: request_command(request, nearest).partition(" = ")[2]}, {resource: nearest})


def _most_usable(offers: Offers, job: Applicant, request: str, rows: Rows, most: int) -> int:
    """A startd gives up its own rounding where that would not fit, but a consumption policy's rounding is binding."""
    limits = {each: some for each, some in offers.limits.items() if request in offers.table.reach(each, job).job}

    def is_too_much(amount: int) -> bool:
        failed = offers.failing(limits, job.edited({request: str(amount)}), rows)
        return reduce(or_, failed.values(), 0) == rows

    return bisect_left(range(1, most), True, key=is_too_much) if most > 0 and is_too_much(most) else most


def _spelt(job: Applicant, request: str) -> str:
    found = (each.spelt for each in references(job.sources.get("requirements", "")) if each.name == request)
    return next(found, "Request" + request.removeprefix("request").capitalize())


def steady(resource: str, amount: float) -> int:
    """A node's disk changes from look to look, so it is cut to two figures, in MB or GB."""
    if resource != "disk" or amount < 1024:
        return int(amount)
    unit = 1 << 20 if amount >= 10 << 20 else 1 << 10
    whole = int(amount // unit)
    return (whole - whole % int(10 ** max(0, len(str(whole)) - 2))) * unit


def _meant(resource: str, asked: float, largest: int) -> int | None:
    """What a request beyond all reason comes to, if it was written in KB or in bytes."""
    absurd = asked >= _MB_A_TB if resource == "memory" else resource == "disk" and asked >= max(100 * largest, 1 << 30)
    factors = (1 << 10, 1 << 20) if resource == "memory" else (1 << 10,)
    smaller = (-(-int(asked) // factor) for factor in factors if absurd)
    return next((each for each in smaller if 64 <= each <= largest), None)

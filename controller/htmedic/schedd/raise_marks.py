"""The mark that a raise of a site's attribute leaves in the ad, where no other attribute keeps the limit that held the job.

It names the hold by its number, and not by its time, so that like jobs share one edit.
"""

from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import integer, moment, text

RAISED_FROM = "HTMedicRaisedFrom"


def raise_mark(attribute: str, holds: int | None, entered: int | None, before: int | None) -> str:
    return f"{attribute.lower()} hold {holds or entered} was {'undefined' if before is None else before}"


def was_raised_in_this_hold(ad: ClassAd, attribute: str) -> bool:
    """The mark is written first, so the raise has been made only if the value is no longer the one in the mark."""
    mark = text(ad, RAISED_FROM) or ""
    unraised = raise_mark(
        attribute, integer(ad, "NumHolds"), moment(ad, "EnteredCurrentStatus"), integer(ad, attribute)
    )
    return mark != unraised and mark.split()[:-1] == unraised.split()[:-1]

"""A copy that htmedic has not finished making cannot start, and whoever mended that by hand could double its work."""

from htmedic.operations.closer import CloserLook
from htmedic.schedd.ads import INERT
from htmedic.schedd.values import value
from htmedic.views.answers.why import Explanation
from htmedic.views.wording.findings import COPY_BEING_MADE


def refine(look: CloserLook, found: Explanation | None) -> Explanation | None:
    """Releasing one that is held does no harm, but it then looks like a job with wrong requirements."""
    if found is None or found.problem != "never_matches":
        return None
    if look.ad is None or value(look.ad, INERT) is not True:
        return None
    return Explanation(problem=found.problem, cause=f"Leave it as it is: {COPY_BEING_MADE}.")

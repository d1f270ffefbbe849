"""What a filter does only to jobs that a person has named, as it would do harm to many that they never looked at."""

from htmedic.policy.by_hand import Wish
from htmedic.policy.decisions import Kind
from htmedic.policy.orders import Order
from htmedic.pool.jobs import State
from htmedic.views.selection import Selection
from htmedic_protocol.units import format_size


def why_beyond_the_filter(wish: Wish, selection: Selection, order: Order) -> str | None:
    """None if the order may go ahead."""
    job, change = order.job, order.decision.change
    if selection.ids:
        return None
    means_holds = selection.cause or selection.group or State.HELD in selection.state
    if wish.action == "hold" and order.decision.kind is Kind.HOLD and job.ad.state is State.HELD and not means_holds:
        return "it is held already; to take that hold over, give its id, a cause or the state held"
    if wish.action not in ("release", "resubmit") or not change or not change.before or change.after >= change.before:
        return None
    if job.needs_a_slot and job.largest_slot and change.before > job.largest_slot:
        return None
    way_out = "use htmedic edit, or give its id" if job.in_queue else "give its id"
    return f"it asks for {format_size(change.before)} already, and a filter does not lower a request; {way_out}"

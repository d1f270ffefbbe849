"""From the orders that a person's wish leads to, to what they are shown before they confirm it."""

import math
from collections.abc import Sequence

import classad2

from htmedic.diagnosis.holds import stated_limit_mb
from htmedic.diagnosis.teaching import OUTGREW
from htmedic.policy.by_hand import REFUSALS
from htmedic.policy.decisions import OF_FACTORIES, Kind
from htmedic.policy.engine import Engine
from htmedic.policy.orders import Order
from htmedic.pool.factories import FACTORY, id_text
from htmedic.pool.holds import HELD_BY_RULE, Cause
from htmedic.pool.inspections import MEMORY, Inspection
from htmedic.pool.jobs import State
from htmedic.pool.peaks import peak_of
from htmedic.schedd.former_holds import persons_hold
from htmedic.views.answers.acting import PlannedJob, Preview, SkippedJob
from htmedic.views.wording import by_hand as wording
from htmedic.views.wording.findings import UNCLONEABLE, reason_text
from htmedic_protocol.units import format_size


def preview_of(
    key: str, action: str, orders: Sequence[Order], cautions: dict[Order, str], left: Sequence[SkippedJob]
) -> Preview:
    """`orders` includes the refusals. `left` are the jobs that have no order."""
    planned = [order for order in orders if order.decision.kind is not Kind.NONE]
    skipped = [*(_skipped(order) for order in orders if order.decision.kind is Kind.NONE), *left]
    factories = [order for order in planned if order.decision.kind in OF_FACTORIES]
    unmade = sum(wording.unmade_jobs(order) or 1 for order in factories)
    return Preview(
        preview=key,
        action=action,
        count=len(planned) - len(factories) + unmade,
        unmade=unmade,
        jobs=[_planned(order, cautions.get(order)) for order in planned],
        skipped=skipped,
        warnings=[],
        summary=[
            *wording.what_will_happen(planned),
            *wording.what_factories_go_on_with(action, planned),
            *wording.what_is_left(skipped),
        ],
        irreversible=wording.what_cannot_be_taken_back(planned),
    )


def skipped_job(schedd: str, job: Inspection, why: str) -> SkippedJob:
    return SkippedJob(id=id_text(schedd, *job.ad.local_id), owner=job.ad.owner, state=job.ad.state, why=why)


def _state(order: Order) -> str:
    return "factory" if order.job.ad.proc == FACTORY else order.job.ad.state


def _skipped(order: Order) -> SkippedJob:
    why, refused = reason_text(order.decision.reason), order.decision.reason[0].code in REFUSALS
    return SkippedJob(id=order.job_id, owner=order.job.ad.owner, state=_state(order), why=why, refused=refused)


def _planned(order: Order, caution: str | None) -> PlannedJob:
    return PlannedJob(
        id=order.job_id,
        owner=order.job.ad.owner,
        state=_state(order),
        kind=order.decision.kind,
        reason=reason_text(order.decision.reason),
        warning="; ".join(filter(None, (_warning(order), caution))) or None,
    )


def _warning(order: Order) -> str | None:
    kind, job = order.decision.kind, order.job
    if kind is Kind.REMOVE and job.ad.dag_id is not None:
        return "a DAG node: removing it fails the node, and it cannot be brought back"
    if kind is Kind.REMOVE and job.uncloneable:
        return f"{UNCLONEABLE[job.uncloneable]}: it cannot be brought back"
    if kind is Kind.RESUBMIT and job.ad.state is State.COMPLETED:
        return "it completed; this runs it again"
    if kind is Kind.RESUBMIT and job.ad.state is State.REMOVED and persons_hold(classad2.ClassAd(job.text)):
        return "a person had held it, so its copy is held too"
    if wording.ends_a_persons_hold(order):
        held = "a person held it" if job.ad.hold_code == 1 else "it was submitted on hold"
        return f"{held}, and its copy will not be held" if kind is Kind.RESUBMIT else held
    if kind in (Kind.RELEASE, Kind.RAISE_AND_RELEASE) and job.ad.hold_subcode == HELD_BY_RULE:
        return "a rule held it"
    return None


def caution_about_request(order: Order, engine: Engine) -> str | None:
    """For a request that a person has chosen, and that is not refused."""
    job, change = order.job, order.decision.change
    if change is None or change.attribute != MEMORY:
        return None
    cautions = []
    if engine.policy.limits.check_slots and job.needs_a_slot and not job.largest_slot:
        cautions.append("the pool's slots cannot be seen, so the request may be more than any of them has")
    killed_at_mb, used_mb = _known_need(order, engine)
    if change.after <= killed_at_mb:
        cautions.append(f"it is known to need more than {format_size(killed_at_mb)}, at which it was killed")
    elif change.after < used_mb:
        cautions.append(f"it is known to need {format_size(used_mb)}, which it has used")
    return "; ".join(cautions) or None


def _known_need(order: Order, engine: Engine) -> tuple[int, int]:
    """The largest limit that it has outgrown, and the most that it was seen to use."""
    job, ad = order.job, order.job.ad
    known = engine.pool.find(order.schedd, ad.local_id)
    attempts = known.attempts if known and known.submitted == ad.submitted else []
    limits = [each.slot_memory_mb or 0 for each in attempts if each.verdict in OUTGREW]
    hold = engine.hold_of(order.schedd, ad)
    if hold and engine.policy.classify(hold).cause is Cause.MEMORY and order.evidence.verdict in (None, *OUTGREW):
        limits.append(max(ad.slot_memory_mb or 0, stated_limit_mb(hold.reason) or 0))
    peaks = (peak_of(engine.pool.run_of(each), over=each.ended is not None) for each in attempts)
    return max(limits, default=0), max([job.resident_mb or 0, *(math.ceil(peak.known_mb) for peak in peaks if peak)])

"""Holding, releasing or removing a whole cluster does the same to its factory, which would otherwise make more jobs.

That is an order of its own, of a kind in `OF_FACTORIES`, with `FACTORY` as its proc. `taking_back` reverses one.
"""

import re

import classad2

from htmedic.control.schedd_driver import ScheddDriver
from htmedic.diagnosis.evidence import Evidence
from htmedic.diagnosis.findings import Finding, finding
from htmedic.policy.decisions import Decision, Kind, Outcome, leave
from htmedic.policy.orders import Order
from htmedic.pool.factories import JobFactory
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import ACTIVE, State
from htmedic.schedd import reading, stopping_factories
from htmedic.views.selection import Selection

NAMES = frozenset(
    {"ids", "owner", "batch", "schedd", "cluster", "dag"}
)  # the filters that all of a cluster's jobs share
_SHARED_ATTRIBUTES = frozenset({"clusterid", "owner", "user", "jobbatchname", "dagmanjobid"})
# What tells jobs apart without naming an attribute: a subscript, or one of these functions.
_OPAQUE = re.compile(r"\[|\b(eval\w*|random)\s*\(", re.IGNORECASE)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_KINDS = {"hold": Kind.HOLD_FACTORY, "release": Kind.RELEASE_FACTORY, "remove": Kind.REMOVE_FACTORY}
_REACHED = {
    "hold": {State.IDLE, State.RUNNING},
    "release": {State.HELD},
    "remove": {State.IDLE, State.RUNNING, State.HELD},
}


def means_whole_clusters(action: str, selection: Selection) -> bool:
    """Whether the action is one for factories too, and no filter tells a cluster's jobs apart."""
    if action not in _KINDS or not selection.given().keys() <= NAMES | {"state", "constraint"}:
        return False
    every_state = not selection.state or _REACHED[action] <= set(selection.state)
    return every_state and _attributes_in(selection) <= _SHARED_ATTRIBUTES


def goes_by_batch(selection: Selection) -> bool:
    return selection.batch is not None or "jobbatchname" in _attributes_in(selection)


def _attributes_in(selection: Selection) -> set[str]:
    try:
        expression = classad2.ExprTree(selection.constraint or "true")
        names = classad2.ClassAd().externalRefs(expression)
    except (classad2.ClassAdException, ValueError):
        return {selection.constraint or ""}
    if _OPAQUE.search(_STRING.sub("", repr(expression))):
        return {selection.constraint or ""}
    return {name.rpartition(".")[2].lower() for name in names if name}


def factory_order(action: str, schedd: str, factory: JobFactory, who: str, why: Finding) -> Order:
    """Its kind is NONE if the factory is as it should be."""
    if action != "remove" and factory.is_removed:
        decision = leave(finding("factory_gone"))
    elif action == "hold" and factory.held:
        decision = leave(finding("factory_held_already"))
    elif action == "release" and not factory.held:
        decision = leave(finding("factory_not_held"))
    else:
        decision = Decision(_KINDS[action], Outcome.PENDING, (why, finding("unmade", jobs=factory.unmade)))
    return _order(schedd, factory, decision, who)


def _order(schedd: str, factory: JobFactory, decision: Decision, who: str) -> Order:
    ad = factory.cluster.ad
    lineage = f"{schedd}#{ad.cluster}#{ad.submitted}"
    return Order(schedd, factory.cluster, lineage, decision, Evidence(), who, automatic=False)


async def made_between(driver: ScheddDriver, earlier: Order, later: Order) -> list[Inspection]:
    """The jobs that a factory made between the previews of two orders, and that wait or run."""
    first, end = (stopping_factories.next_proc(order.job.text) for order in (earlier, later))
    made = f"ClusterId == {later.job.ad.cluster:d} && ProcId >= {first:d} && ProcId < {end:d}"
    jobs = await driver.inspect(sorted(await driver.caller.call(reading.local_ids, made)))
    return [job for job in jobs if job.ad.state in ACTIVE and job.ad.state is not State.HELD]


async def taking_back(driver: ScheddDriver, done: Order, who: str, why: Finding) -> Order:
    """The order that reverses a journalled one for a factory. Where none can, its kind is NONE and its reason says why.

    The release of a hold also reaches the jobs that were held with the factory, which have no entries of their own.
    """
    ad, kind = done.job.ad, done.decision.kind
    this = f"ClusterId == {ad.cluster:d} && QDate =?= {ad.submitted:d}"
    found = [] if kind is Kind.REMOVE_FACTORY else await driver.caller.call(stopping_factories.factories, this)
    if not found:
        return _order(done.schedd, JobFactory(done.job, None, False, None), leave(finding("factory_gone")), who)
    if kind is Kind.RELEASE_FACTORY:
        return factory_order("hold", done.schedd, found[0], who, why)
    factory = stopping_factories.as_if_made_until(found[0], done.job.text)
    if factory.held and not (factory.hold_reason or "").startswith(f"htmedic[{done.token}]"):
        return _order(done.schedd, factory, leave(finding("factory_held_anew")), who)
    return factory_order("release", done.schedd, factory, who, why)

"""Holding or removing DAGMan's own job bears on jobs that nobody named, so a preview counts them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from htmedic.control.schedd_driver import ScheddDriver
from htmedic.policy.decisions import Kind
from htmedic.policy.orders import Order
from htmedic.pool.ads import JobAd
from htmedic.pool.counters import is_dagman
from htmedic.pool.jobs import ACTIVE
from htmedic.schedd import reading
from htmedic.views.wording.by_hand import what_becomes_of_dags


async def about_dags(drivers: Mapping[str, ScheddDriver], orders: Sequence[Order], kind: Kind) -> list[str]:
    """For the DAGs that these orders hold, or remove. It may raise ScheddError."""
    dags: dict[str, list[int]] = defaultdict(list)
    for order in orders:
        if order.decision.kind is kind and is_dagman(order.job.ad.command):
            dags[order.schedd].append(order.job.ad.cluster)
    named = {(order.schedd, order.job.ad.local_id) for order in orders} if dags else set()
    people = {order.job.ad.person for order in orders} if dags else set()  # any job can claim to be a DAG's node
    nodes: list[JobAd] = []
    for schedd, clusters in dags.items():
        of_these = f"ProcId >= 0 && member(DAGManJobId, {{{','.join(map(str, clusters))}}}) =?= true"
        ads, _ = await drivers[schedd].caller.call(reading.snapshot, of_these)
        nodes += [ad for ad in ads if ad.state in ACTIVE and ad.person in people and (schedd, ad.local_id) not in named]
    return [what_becomes_of_dags(kind, sum(map(len, dags.values())), nodes)] if dags else []

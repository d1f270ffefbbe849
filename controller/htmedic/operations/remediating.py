"""One pass over one schedd's memory holds, with the engine and the journal but no controller."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from htmedic.control.clock import read_clock
from htmedic.control.schedd_driver import ScheddDriver
from htmedic.operations.connecting import Connection
from htmedic.policy.engine import Engine
from htmedic.policy.gate import IN_LINE
from htmedic.policy.model import Action, Mode, Policy, Rule
from htmedic.policy.orders import Order
from htmedic.pool.ads import HELD
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import LocalId, State
from htmedic.schedd.queue import ScheddError

SITE_POLICY_HOLD = 26
_TELL_EVERY_S, _LOOK_EVERY_S = 60, 0.25


@dataclass(frozen=True)
class RemediateFlags:
    batch: str | None
    factor: float
    max_memory_mb: int
    memory_mb: int | None = None
    clone: bool = False
    repair: bool = False
    kill: bool = False
    dry_run: bool = False

    @property
    def acts(self) -> bool:
        return (self.repair or self.kill) and not self.dry_run


@dataclass
class Remediated:
    total: int = 0
    near_batches: set[str] = field(default_factory=set)  # they end in the name, and are not that batch
    orders: dict[LocalId, Order] = field(default_factory=dict)  # one for each held job
    taken_up: list[Order] = field(default_factory=list)  # those that were left open earlier
    error: str | None = None


def in_batch(wanted: str | None, name: str | None) -> bool:
    """A production system puts its branch before the name, as in `main.NAME`."""
    return wanted is None or name == wanted or (name or "").endswith(f".{wanted}")


def remediation_policy(site: Policy, flags: RemediateFlags) -> Policy:
    """The site's policy gives the scope, the limits, its own holds, its `leave` rules, the oldest hold and
    whether to notify; the flags give the rest."""
    wanted = {Action.RESUBMIT: flags.repair} if flags.clone else {}
    wanted[Action.RAISE] = flags.repair  # also for the jobs that cannot be cloned
    wanted |= {Action.REMOVE: True} if flags.kill else {}
    site_rule = site.rules_by_name.get("memory")
    rules = [rule for rule in site.rules_by_state[State.HELD] if rule.action is Action.LEAVE]
    rules += [
        Rule(
            name="remediate" if action is Action.RAISE else f"remediate-{action}",
            action=action,
            mode=Mode.ACT if acts else Mode.ADVISE,
            cause=(Cause.MEMORY,),
            code=code,
            over_ceiling=action is Action.REMOVE,
            factor=flags.factor,
            memory=flags.memory_mb,
            max_memory=flags.max_memory_mb,
            follow_growth=False,
            try_ceiling=False,
            raise_leaks=any(rule.raise_leaks for rule in site.rules_by_state[State.HELD]),
            notify=site_rule is not None and site_rule.notify,
            max_attempts=site.limits.max_attempts,
            max_age=site_rule.reach_s if site_rule and math.isfinite(site_rule.reach_s) else None,
        )
        for action, acts in wanted.items()
        for code in ((), (SITE_POLICY_HOLD,))  # which a rule must name; the job's own policy is never overruled
    ]
    return site.changed(rule=rules)


async def remediate(connection: Connection, flags: RemediateFlags, on_wait: Callable[[int], None]) -> Remediated:
    """`on_wait` is told how many jobs wait for the rate limits or the budget. Raises if nothing can be read."""
    (driver,), batch = connection.drivers.values(), flags.batch
    everything = await driver.reconcile(only_held=True)
    ours = [ad for ad in everything if in_batch(batch, ad.batch)]
    others = {ad.batch for ad in everything if ad.batch and not in_batch(batch, ad.batch)}
    report = Remediated(len(ours), {name for name in others if batch and name.endswith(batch)})
    if flags.acts and driver.name not in connection.watched:
        report.taken_up = await driver.settle(
            spared={ad.local_id for ad in everything if not in_batch(batch, ad.batch)}
        )
    held = {ad.local_id for ad in ours if ad.status == HELD}
    try:
        if flags.acts:
            await _repair(connection.engine, driver, held, report, on_wait)
        else:
            jobs = [job for job in await driver.inspect(sorted(held)) if job.ad.status == HELD]
            orders = connection.engine.dry_run(driver.name, jobs, read_clock())
            report.orders = {order.job.ad.local_id: order for order in orders}
    except ScheddError as error:
        report.error = str(error)
    report.orders = dict(sorted(report.orders.items()))
    return report


async def _repair(
    engine: Engine, driver: ScheddDriver, left: set[LocalId], report: Remediated, on_wait: Callable[[int], None]
) -> None:
    """Until each job has had its turn."""
    told = -math.inf
    while left := {job for job in left if engine.is_due(driver.name, job)}:
        allowance = driver.caller.budget.allowance()
        orders = await driver.judge(allowance, left.__contains__) if allowance else None
        if orders is None:
            if time.monotonic() - told > _TELL_EVERY_S and report.orders:
                told = time.monotonic()
                on_wait(len(left))
            await asyncio.sleep(_LOOK_EVERY_S)
            continue
        orders = [order for order in orders if order.job.ad.status == HELD]
        report.orders |= {order.job.ad.local_id: order for order in orders}
        await driver.carry_out(orders)
        left -= {order.job.ad.local_id for order in orders if order.decision.reason[0].code not in IN_LINE}

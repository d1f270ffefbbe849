"""One pass over one schedd's memory holds, with the engine and the journal but no controller."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from htmedic.operations.connecting import Connection
from htmedic.policy.engine import JOBS_A_ROUND
from htmedic.policy.model import Action, Mode, Policy, Rule
from htmedic.policy.orders import Order
from htmedic.pool.ads import HELD
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import LocalId, State
from htmedic.schedd.queue import ScheddError

SITE_POLICY_HOLD = 26
_LONGEST_PAUSE_S = 60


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
    """The site's policy gives the scope, the limits, its own holds and its `leave` rules; the flags give the rest."""
    wanted = {Action.RESUBMIT: flags.repair} if flags.clone else {}
    wanted[Action.RAISE] = flags.repair  # also for the jobs that cannot be cloned
    wanted |= {Action.REMOVE: True} if flags.kill else {}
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
            max_attempts=site.limits.max_attempts,
        )
        for action, acts in wanted.items()
        for code in ((), (SITE_POLICY_HOLD,))  # which a rule must name; the job's own policy is never overruled
    ]
    return site.changed(rule=rules)


async def remediate(connection: Connection, flags: RemediateFlags, on_wait: Callable[[int, float], None]) -> Remediated:
    """`on_wait` is told how many jobs wait for the rate limit, and for how long. Raises if nothing can be read."""
    (driver,), batch = connection.drivers.values(), flags.batch
    everything = await driver.reconcile(only_held=True)
    ours = [ad for ad in everything if in_batch(batch, ad.batch)]
    others = {ad.batch for ad in everything if ad.batch and not in_batch(batch, ad.batch)}
    report = Remediated(len(ours), {name for name in others if batch and name.endswith(batch)})
    if flags.acts and driver.name not in connection.watched:
        report.taken_up = await driver.settle(
            spared={ad.local_id for ad in everything if not in_batch(batch, ad.batch)}
        )
    waiting = sorted(ad.local_id for ad in ours if ad.status == HELD)
    try:
        while waiting:
            jobs = [job for job in await driver.inspect(waiting[:JOBS_A_ROUND]) if job.ad.status == HELD]
            judge = connection.engine.judge if flags.acts else connection.engine.dry_run
            orders = {order.job.ad.local_id: order for order in judge(driver.name, jobs, time.time())}
            report.orders |= orders
            if flags.acts:
                await driver.carry_out(list(orders.values()))
            turns = {key: order.decision.look_again or 0 for key, order in orders.items() if _waits_its_turn(order)}
            unready = [job.ad.local_id for job in jobs if job.ad.local_id not in orders]
            waiting = [*turns, *waiting[JOBS_A_ROUND:], *unready]
            pause_s = min(max(turns.values()) - time.time(), _LONGEST_PAUSE_S) if turns else 0.5 * bool(unready)
            if turns:
                on_wait(len(waiting), pause_s)
            await asyncio.sleep(pause_s)
    except ScheddError as error:
        report.error = str(error)
    return report


def _waits_its_turn(order: Order) -> bool:
    return order.decision.reason[0].code == "rate_limit"

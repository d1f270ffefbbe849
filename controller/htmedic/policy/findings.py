"""What a running job's samples show: a stall, or a use of cores far from its request."""

from htmedic.policy.model import Detect, Finding, Rule
from htmedic.policy.seen import Seen
from htmedic.pool.curve import cores_until
from htmedic.pool.nodes import Node, Run, silence_allowed_s
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration

HAS_STALLED = "it has stalled"
_STARTING_S = 5  # a cgroup is a moment older than the news that its job runs


def activity(run: Run | None, node: Node | None, running_since: float) -> Seen:
    """Nothing, unless a cgroup counts all of the job's processes: otherwise a container's or an orphan's work is unseen."""
    if (
        run is None
        or node is None
        or (last := run.latest).sampled is None
        or last.cpu_ms is None
        or run.ended is not None
    ):
        return Seen()
    if run.source == "processes":
        return Seen()
    # A long run's points are hours apart, so a mean could reach back into a suspension.
    longest_s = last.sampled - running_since + _STARTING_S
    cores = cores_until(run.curve, last.sampled - run.started, last.cpu_ms / 1000, longest_s)
    fresh_s = silence_allowed_s(node.status.interval_ms / 1000 if node.status else 10)
    return Seen(fresh_until=last.sampled + fresh_s, quiet_s=run.quiet_s(), cores=cores)


def mean_cores(seen: Seen, over_s: float) -> float | None:
    return next((cores for span_s, cores in seen.cores if span_s >= over_s), None)


def finding_of(
    rule: Rule, detect: Detect, seen: Seen, cpus: int | None, gpus: int | None, now: float
) -> Finding | None:
    if now > seen.fresh_until or (gpus and not rule.gpus):
        return None
    found = None
    if seen.quiet_s >= rule.after:
        found = Finding.STALLED
    elif cpus and (cores := mean_cores(seen, rule.after)) is not None:
        working = 1 - seen.quiet_s / rule.after  # or a job that has just hung would pass for one with idle cores
        if cores >= cpus * detect.extra_cores:
            found = Finding.EXTRA_CORES
        elif cpus > 1 and cores <= cpus * detect.idle_cores * working and working > 0.5:
            found = Finding.IDLE_CORES
    return found if found in rule.finding else None


def described(finding: Finding, rule: Rule, cpus: int | None) -> str:
    """The same for as long as the finding lasts, so that the journal has it once. The figures are in the evidence."""
    lasting = f"for over {format_duration(rule.after)}"
    if finding is Finding.STALLED:
        return f"{HAS_STALLED}, with no CPU time and no I/O {lasting}"
    amount = "far more than" if finding is Finding.EXTRA_CORES else "far fewer than"
    return f"it has used {amount} the {counted(cpus or 1, 'core')} that it asked for, {lasting}"

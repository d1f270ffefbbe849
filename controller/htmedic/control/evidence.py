"""What the samples and events say about the attempt that a decision concerns."""

from htmedic.control.repairs import Witness
from htmedic.pool.ads import JobAd
from htmedic.pool.jobs import Job
from htmedic.pool.state import Pool
from htmedic_protocol.units import format_size


def witness(pool: Pool, job: Job | None, ad: JobAd) -> Witness:
    if job is None:
        return Witness()
    run = pool.last_run(job)
    if run is None or run.sampled is None or job.attempts[-1].claimed != ad.claimed:
        return Witness(job.last_error)
    figures = []
    if run.max_demand_kib:
        figures.append(f"{'about ' * run.approximate}{format_size(run.max_demand_kib / 1024)} in use at most")
    if run.peak_kib:
        figures.append(f"a kernel peak of {format_size(run.peak_kib / 1024)}")
    if run.limit_kib:
        figures.append(f"a limit of {format_size(run.limit_kib / 1024)}")
    if run.oom_kills:
        figures.append("a kill by the kernel for want of memory")
    return Witness(job.last_error, [f"The agent on {run.node} saw {', '.join(figures)}."] if figures else [])

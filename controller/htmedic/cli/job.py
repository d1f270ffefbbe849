import time
from collections.abc import Iterator
from pathlib import Path

import click
from rich.text import Text

from htmedic.cli.actions import actions_table
from htmedic.cli.client import job_path, read
from htmedic.cli.options import json_option, state_dir_option
from htmedic.cli.output import Cell, age, clock, coloured, console, labelled, plain, print_json, size, table
from htmedic.views import job as view
from htmedic.views.answers.jobs import AttemptDetail, JobDetail, SamplePoint, TreeProcess
from htmedic.views.timeline import nested
from htmedic.views.wording.evictions import eviction_text
from htmedic.views.wording.peaks import NOT_WATCHED, peak_text
from htmedic.views.wording.slot_use import disk_text, gpu_text
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration

_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 48
_MARGIN = Text("  ")


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("--points", type=click.IntRange(0, 100_000), default=1000, help="At most this many samples an attempt.")
@state_dir_option
@json_option
def job(job_id: str, points: int, state_dir: Path, as_json: bool) -> None:
    """Show a job's attempts, with memory curves and process trees, and what was done about it.

    ID is 12.0, or schedd#12.0 where two schedds have that id.
    """
    answer = read(
        state_dir, JobDetail, job_path(job_id), lambda reader: view.job(reader, job_id, points), points=points
    )
    if as_json:
        print_json(answer)
        return
    out = console()
    out.print(
        Text.assemble(plain(f"Job {answer.id}", "bold"), "  ", coloured(answer.state), f" for {age(answer.since)}")
    )
    for line in _facts(answer):
        out.print(labelled(_MARGIN, line))
    if len(answer.lineage) > 1:
        out.print(labelled(_MARGIN + "lineage: ", " → ".join(answer.lineage)))
    for attempt in answer.attempts:
        out.print()
        out.print(_title(attempt))
        for line in _figures(attempt):
            out.print(labelled(_MARGIN, line))
        if attempt.diagnosis:
            out.print(labelled(_MARGIN, plain("verdict: " * bool(attempt.verdict) + attempt.diagnosis, "bold")))
        if attempt.processes:
            rows = _forest(attempt.processes)
            out.print(table((">PID", "S", ">MEMORY", ">CPU", "COMMAND"), rows, indent=len(_MARGIN)))
    if entries := sorted([*answer.actions, *answer.decisions], key=lambda entry: entry.id):
        out.print()
        out.print(actions_table(entries, with_job=len(answer.lineage) > 1, with_evidence=True))


def _facts(job: JobDetail) -> Iterator[str]:
    names = {"owner": job.owner, "batch": job.batch, "command": job.command}
    yield "  ".join(f"{name} {value}" for name, value in names.items() if value) or "not yet described"
    if job.request_memory_mb is not None:
        gpus = f", with {counted(job.request_gpus, 'GPU')}" if job.request_gpus else ""
        yield f"asks for {size(job.request_memory_mb)} and {counted(job.request_cpus or 1, 'core')}{gpus}"
    if job.memory_mb is not None:
        yield f"uses {size(job.memory_mb)} (agent, {age(job.sampled)} ago)"
    if job.htcondor_memory_mb is not None:
        yield f"HTCondor's own figure for its memory is {size(job.htcondor_memory_mb)} ({age(job.htcondor_memory_time)} ago)"
    if job.hold:
        yield f"held because {job.hold.summary}: {job.reason}"
        yield job.hold.remedy
    elif job.reason:
        yield job.reason
    if job.cool_down_until and job.cool_down_until > time.time():
        yield f"cooling down until {clock(job.cool_down_until)}"


def _title(attempt: AttemptDetail) -> Text:
    length = format_duration((attempt.ended or time.time()) - attempt.started)
    result = "" if attempt.exit_code is None else f", exit code {attempt.exit_code}"
    result += "" if attempt.signal is None else f", signal {attempt.signal}"
    where = attempt.slot or attempt.node or "the access point"
    return Text.assemble(
        plain(f"Attempt {attempt.number}", "bold"),
        plain(f"  {where}  {clock(attempt.started)}  {length}  "),
        coloured(attempt.ending or "running"),
        result,
    )


def _figures(attempt: AttemptDetail) -> Iterator[str]:
    if attempt.eviction:
        yield f"{eviction_text(attempt.eviction)} (code {attempt.vacate_code}): {attempt.reason or 'no reason given'}"
    limit = attempt.limit_mb or attempt.slot_memory_mb
    if attempt.source is None and not attempt.samples:
        yield "no agent reported this attempt" + (f"; its slot had {size(limit)}" if limit else "")
        return
    figures = {"peak": peak_text(attempt), "with page cache": size(attempt.kernel_peak_mb), "limit": size(limit)}
    told = "; ".join(f"{label} {figure}" for label, figure in figures.items() if figure)
    yield f"memory {_curve(attempt.samples, limit)}  {told}"
    if attempt.watched is False:
        yield f"incomplete: it {NOT_WATCHED}"
    if attempt.oom_kills:
        yield "the kernel killed it for want of memory"
    if attempt.escaped_memory_mb:
        yield f"up to {size(attempt.escaped_memory_mb)} was in processes that escaped its cgroup, and is counted too"
    if attempt.approximate:
        yield "these figures are approximate: they are sums over processes, as the job had no memory cgroup"
    if attempt.cpu_s is not None:
        yield f"CPU time {attempt.cpu_s:.1f} s"
    now = time.time()
    yield from filter(None, [gpu_text(attempt, attempt.ended is None, now), disk_text(attempt, attempt.ended, now)])
    for name in attempt.unreadable_history:
        yield f"samples are missing: {name} cannot be read"
    if (attempt.processes_total or 0) > len(attempt.processes):
        yield f"the {len(attempt.processes)} largest of {attempt.processes_total:,} processes:"


def _curve(samples: list[SamplePoint], limit: float | None) -> str:
    """Evenly in time; a full bar is the limit. The sample after a kill stands for the peak that caused it."""
    points, kills = [], 0
    for sample in samples:
        killed, kills = (sample.oom_kills or 0) > kills, sample.oom_kills or kills
        mb = sample.kernel_peak_mb or limit if killed else sample.memory_mb
        if mb is not None and (killed or sample.processes):
            points.append((sample.time, mb))
    if not points:
        return "(no samples)"
    width, start, span = min(_CURVE_WIDTH, 2 * len(points)), points[0][0], (points[-1][0] - points[0][0]) or 1
    columns: dict[int, float] = {}
    for moment, mb in points:
        column = round((moment - start) / span * (width - 1))
        columns[column] = max(columns.get(column, 0), mb)
    top, level, bars = max(limit or 0, *columns.values()) or 1, 0.0, ""
    for column in range(width):
        level = columns.get(column, level)
        bars += _BARS[min(len(_BARS) - 1, int(level / top * len(_BARS)))]
    return bars


def _forest(processes: list[TreeProcess]) -> Iterator[tuple[Cell, ...]]:
    for process in nested(processes):
        marks = " [orphan]" * process.orphan + " [escaped]" * process.escaped
        branch = "   " * (process.depth - 1) + "└─ " if process.depth else ""
        yield (
            process.pid,
            process.state,
            size(process.memory_mb),
            f"{process.cpu_s:.1f}s",
            branch + process.command + marks,
        )

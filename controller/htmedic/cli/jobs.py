import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Group
from rich.live import Live

from htmedic.cli.client import read
from htmedic.cli.filters import selection_from
from htmedic.cli.options import DURATION, STATES, filter_options, json_option, paging_options, state_dir_option
from htmedic.cli.output import age, coloured, console, paging_note, plain, print_json, size, table
from htmedic.views import jobs as view
from htmedic.views.answers.jobs import Jobs, ListedJob
from htmedic.views.wording.peaks import peak_text

_HEADINGS = ("JOB", "OWNER", "STATE", ">FOR", ">TRIES", ">ASKED", ">MEMORY", ">PEAK", ">CORES", "NODE OR REASON")


@click.command()
@filter_options
@click.option("--state", multiple=True, type=click.Choice(STATES, case_sensitive=False), help="May be repeated.")
@click.option("--node", help="Only jobs that have run there. With --state, that run or last ran there.")
@click.option("--ran-on", metavar="NODE", help="Only jobs with any attempt on this node, whatever their state.")
@click.option("--failed-on", metavar="NODE", help="Only jobs with an attempt that went wrong on this node.")
@click.option("--group", help="Only the holds in this group of `htmedic holds`.")
@click.option("--range", metavar="IDS", help="Only these ids, such as 12.0-12.9.")
@click.option("--since", type=DURATION, help="Only jobs that entered their state within this time.")
@click.option("--problem", metavar="CODE", help="Only jobs with this problem, such as never_matches or crash.")
@paging_options(100)
@click.option("--watch", is_flag=True, help="Refresh until interrupted.")
@click.option("--every", type=DURATION, default=2, help="Between refreshes. Default: 2 s.")
@state_dir_option
@json_option
def jobs(
    state_dir: Path,
    as_json: bool,
    watch: bool,
    every: float,
    limit: int,
    offset: int,
    since: float | None,
    **filters: object,
) -> None:
    """List jobs, newest first.

    MEMORY is what a running job uses now, and PEAK the most that its last attempt needed, both by its node's agent.
    """

    def fetch() -> Jobs:
        selection = selection_from(filters | {"since": None if since is None else max(0, time.time() - since)})
        return read(
            state_dir,
            Jobs,
            "jobs",
            partial(view.jobs, selection=selection.for_a_list(), limit=limit, offset=offset),
            limit=limit,
            offset=offset or None,
            **selection.given(),
        )

    if not watch:
        print_json(fetch()) if as_json else console().print(_render(fetch(), offset))
        return
    with suppress(KeyboardInterrupt):
        if sys.stdout.isatty() and not as_json:
            with Live(console=console(), auto_refresh=False) as live:
                while True:
                    live.update(_render(fetch(), offset), refresh=True)
                    time.sleep(max(every, 0.1))
        while True:
            click.echo(fetch().model_dump_json()) if as_json else console().print(_render(fetch(), offset), "")
            time.sleep(max(every, 0.1))


def _render(answer: Jobs, offset: int) -> Group:
    if not answer.total:
        return Group(plain("No jobs match."))
    note = paging_note("jobs", offset, len(answer.jobs), answer.total)
    return Group(*[table(_HEADINGS, map(_row, answer.jobs))] * bool(answer.jobs), *[plain(note)] * bool(note))


def _row(job: ListedJob) -> tuple[Any, ...]:
    memory, peak = size(job.memory_mb), peak_text(job)
    if job.state == "held":
        note = f"{job.cause}: {job.reason}"
    elif job.state == "failed":
        note = f"exit code {job.exit_code}" if job.signal is None else f"signal {job.signal}"
    else:
        note = job.reason or (job.node if job.state != "idle" else None) or ""
    if job.problem and job.state != "held":
        note = f"{job.problem}: {note}" if note else job.problem
    return (
        job.id, job.owner, coloured(job.state), age(job.since), job.attempts, size(job.request_memory_mb),
        memory and "~" * job.approximate + memory, peak and peak + " (incomplete)" * (not job.watched), job.cores, note,
    )  # fmt: skip

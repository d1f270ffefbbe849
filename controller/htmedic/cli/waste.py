import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from htmedic.cli.client import read
from htmedic.cli.options import DURATION, json_option, paging_options, state_dir_option
from htmedic.cli.output import Cell, console, paging_note, print_json, table
from htmedic.views import waste as view
from htmedic.views.answers.batches import BatchWaste, Reserved, Waste
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration

_HEADINGS = {"memory": "GB-H", "cores": "CORE-H", "disk": "DISK GB-H", "gpus": "GPU-H"}


@click.command()
@click.option("--since", type=DURATION, default="7d", show_default=True, help="How far to look back.")
@click.option("--owner", help="Only this owner's jobs. Names may hold * and ?.")
@click.option("--schedd", help="Only this schedd's jobs.")
@click.option("--order", type=click.Choice([*view.UNITS]), default="memory", show_default=True, help="What to rank by.")
@paging_options(20)
@state_dir_option
@json_option
def waste(since: float, state_dir: Path, as_json: bool, **filters: Any) -> None:
    """Rank owners and batches by what they reserved and did not use, or lost to memory kills."""
    filters["since"] = max(0.0, time.time() - since)
    offset = filters.pop("offset")
    answer = read(
        state_dir, Waste, "waste", partial(view.waste, offset=offset, **filters), offset=offset or None, **filters
    )
    if as_json:
        print_json(answer)
        return
    out, total = console(), answer.total
    if not (answer.batches or answer.batch_count):
        out.print(
            f"No job {'that matches ' * bool(filters['owner'] or filters['schedd'])}has run in the last {format_duration(since)}."
        )
        return
    gpus = f", with {_hours(total.gpu_hours)} GPU-hours" if total.gpu_hours else ""
    out.print(
        f"In the last {format_duration(since)}, {counted(total.attempts, 'attempt')} reserved "
        f"{_hours(total.gb_hours)} GB-hours of memory, {_hours(total.disk_gb_hours)} of disk and "
        f"{_hours(total.core_hours)} core-hours{gpus}.\n"
    )
    columns = _columns(filters["order"], total)
    headings = [*(f">{heading}" for heading in columns.values()), ">KILLS"]
    owners = [(row.owner, *_figures(row, columns), row.batch) for row in answer.owners]
    if owners:
        out.print(table(("OWNER", *headings, "WORST BATCH"), owners))
        if note := paging_note("owners", offset, len(owners), answer.owner_count):
            out.print(note)
        out.print()
    batches = [(row.owner, row.batch, *_figures(row, columns), _advice(row)) for row in answer.batches]
    if batches:
        out.print(table(("OWNER", "BATCH", *headings, "IN THE SUBMIT FILE"), batches, wrap_last=True))
    if note := paging_note("batches", offset, len(batches), answer.batch_count):
        out.print(note)


def _columns(order: str, total: Reserved) -> dict[str, str]:
    """Headings by key: what is unused of each resource, and what is lost of the one that ranks them."""
    columns = {}
    for resource, (_, key, _) in view.UNITS.items():
        if resource == order or getattr(total, key):
            columns[f"unused_{key}"] = f"UNUSED {_HEADINGS[resource]}"
        if resource == order:
            columns[f"lost_{key}"] = f"LOST {_HEADINGS[resource]}"
    return columns


def _advice(row: BatchWaste) -> str:
    return "; ".join([*row.submit_lines, *filter(None, [row.remark])])


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 or not hours else f"{hours:.1f}" if hours >= 1 else f"{hours:.3f}"


def _figures(row: Reserved, keys: Iterable[str]) -> list[Cell]:
    return [*(_hours(getattr(row, key)) for key in keys), row.kills]

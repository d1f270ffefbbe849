import time
from pathlib import Path
from typing import Any

import click

from htmedic.cli.client import read
from htmedic.cli.options import DURATION, json_option, state_dir_option
from htmedic.cli.output import Cell, console, print_json, table
from htmedic.views import waste as view
from htmedic.views.answers.batches import Reserved, Waste
from htmedic_protocol.text import counted, shorten
from htmedic_protocol.units import format_duration

_FIGURES = (">UNUSED GB-H", ">LOST GB-H", ">UNUSED CORE-H", ">LOST CORE-H", ">KILLS")


@click.command()
@click.option("--since", type=DURATION, default="7d", show_default=True, help="How far to look back.")
@click.option("--owner", help="Only this owner's jobs. Names may hold * and ?.")
@click.option("--schedd", help="Only this schedd's jobs.")
@click.option(
    "--order", type=click.Choice(("memory", "cores")), default="memory", show_default=True, help="What to rank by."
)
@click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True, help="Rows in each table.")
@state_dir_option
@json_option
def waste(since: float, state_dir: Path, as_json: bool, **filters: Any) -> None:
    """Rank owners and batches by what they reserved and did not use, or lost to memory kills."""
    filters["since"] = max(0.0, time.time() - since)
    answer = read(state_dir, Waste, "waste", lambda reader: view.waste(reader, **filters), **filters)
    if as_json:
        print_json(answer)
        return
    out, total = console(), answer.total
    if not answer.batches:
        out.print(
            f"No job {'that matches ' * bool(filters['owner'] or filters['schedd'])}has run in the last {format_duration(since)}."
        )
        return
    out.print(
        f"In the last {format_duration(since)}, {counted(total.attempts, 'attempt')} reserved "
        f"{_hours(total.gb_hours)} GB-hours and {_hours(total.core_hours)} core-hours.\n"
    )
    owners = [(row.owner, *_figures(row), _short(row.batch)) for row in answer.owners]
    out.print(table(("OWNER", *_FIGURES, "WORST BATCH"), owners))
    out.print()
    batches = [
        (row.owner, _short(row.batch), *_figures(row), "; ".join(row.submit_lines) or None) for row in answer.batches
    ]
    out.print(table(("OWNER", "BATCH", *_FIGURES, "IN THE SUBMIT FILE"), batches, wrap_last=True))


def _short(batch: str) -> str:
    return shorten(batch, 32)


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 or not hours else f"{hours:.1f}" if hours >= 1 else f"{hours:.3f}"


def _figures(row: Reserved) -> list[Cell]:
    hours = (row.unused_gb_hours, row.lost_gb_hours, row.unused_core_hours, row.lost_core_hours)
    return [*map(_hours, hours), row.kills]

from typing import Any

import click

from htmedic.cli.options import Parsed
from htmedic_agent import record as recording


@click.command(epilog=f"SLOT is {recording.SLOT_HELP}.")
@click.argument("slot")
@click.option(
    "--interval", type=Parsed("duration", recording.parse_interval), default=recording.DEFAULT_INTERVAL_S, metavar="S",
    help="Seconds between samples (300).",
)  # fmt: skip
@click.option("--ps-tree", is_flag=True, help=f"Add {recording.SECTIONS['--ps-tree']}.")
@click.option("--cgroup-usage", is_flag=True, help=f"Add {recording.SECTIONS['--cgroup-usage']}.")
@click.option("--gpus-and-disk", is_flag=True, help=f"Add {recording.SECTIONS['--gpus-and-disk']}.")
@click.option("--classad", is_flag=True, help=f"Add {recording.SECTIONS['--classad']}.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each sample.")
def record(**options: Any) -> None:
    """Sample one job on this execute node until it ends. Needs no controller."""
    recording.record(recording.Options(**options))

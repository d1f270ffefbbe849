import time
from pathlib import Path

import click

from htmedic.cli.client import read
from htmedic.cli.options import json_option, state_dir_option
from htmedic.cli.output import age, coloured, console, print_json, table
from htmedic.views import suspects as view
from htmedic.views.answers.nodes import SuspectNodes
from htmedic_protocol.units import format_duration


@click.command()
@state_dir_option
@json_option
def suspects(state_dir: Path, as_json: bool) -> None:
    """List the nodes that fail jobs which do well elsewhere, or that run out of memory under them."""
    answer = read(state_dir, SuspectNodes, "suspects", view.suspects)
    if as_json:
        print_json(answer)
        return
    out = console()
    rows = [
        (
            each.node, coloured(each.state.replace("_", " ")), age(each.since),
            None if each.state == "expired" else format_duration(each.until - time.time()), each.reason,
        )
        for each in answer.suspects
    ]  # fmt: skip
    out.print(
        table(("NODE", "STATE", ">SINCE", ">LEFT", "WHY"), rows, wrap_last=True) if rows else "No node is suspect."
    )
    if answer.avoided:
        out.print("\nAvoided by hand:")
        avoided = [
            (each.node, each.who, format_duration((each.until or 0) - time.time()), each.reason)
            for each in answer.avoided
        ]
        out.print(table(("NODE", "BY", ">LEFT", "WHY"), avoided, wrap_last=True))
    if answer.victims:
        out.print("\nJobs that were killed or evicted in the last day because their node ran short of memory:")
        victims = [(each.node, each.victims, age(each.last)) for each in answer.victims]
        out.print(table(("NODE", ">VICTIMS", ">LAST"), victims))

import time
from pathlib import Path

import click

from htmedic.cli.client import read
from htmedic.cli.options import DURATION, json_option, state_dir_option
from htmedic.cli.output import console, print_json, say, table
from htmedic.pool.fates import Fate
from htmedic.views import repairs as view
from htmedic.views.answers.repairs import Repairs

_ALWAYS_SHOWN = (Fate.COMPLETED, Fate.HELD_AGAIN, Fate.RUNNING)


@click.command()
@click.option("--since", type=DURATION, help="Only this far back, such as 2h. Default: all in the journal.")
@state_dir_option
@json_option
def repairs(since: float | None, state_dir: Path, as_json: bool) -> None:
    """Count what came of each rule's repairs, and of those by hand."""
    after = None if since is None else max(0.0, time.time() - since)
    answer = read(state_dir, Repairs, "repairs", lambda reader: view.repairs(reader, after), since=after)
    if as_json:
        print_json(answer)
    elif not answer.total:
        console().print(f"No job has been repaired{' in that time' * (since is not None)}.")
    else:
        fates = [fate for fate in Fate if fate in _ALWAYS_SHOWN or fate in answer.fates]
        headings = ("RULE", ">REPAIRS", *(f">{fate.replace('_', ' ').upper()}" for fate in fates))
        rows = (
            (each.rule or "by hand", f"{each.total:,}", *(f"{each.fates.get(fate, 0):,}" for fate in fates))
            for each in answer.rules
        )
        console().print(table(headings, rows))
        say("To list them: htmedic actions --fate FATE, with --rule NAME or --by-hand")

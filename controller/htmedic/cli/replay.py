import os
import time
from contextlib import closing
from pathlib import Path

import click

from htmedic.cli.options import DURATION, FILE, json_option, state_dir_option
from htmedic.cli.output import clock, console, plain, print_json, table
from htmedic.control.settings import load_policy
from htmedic.operations import replay as view
from htmedic.store.database import STATE_FILE, open_store
from htmedic.views.reading import Reader
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration


@click.command()
@click.option(
    "--policy", type=FILE, metavar="FILE", required=True, help="The candidate, laid over the built-in policy."
)
@click.option("--since", type=DURATION, default="7d", show_default=True, help="How far to look back.")
@click.option("--act", is_flag=True, help="Replay it as it would be under --act.")
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="List at most this many jobs.")
@state_dir_option
@json_option
def replay(policy: Path, since: float, act: bool, limit: int, state_dir: Path, as_json: bool) -> None:
    """Run a candidate policy over the stored history, and list where it decides otherwise.

    It changes nothing, and it cannot know what the jobs would then have done. Run it on the controller's host.
    """
    candidate = load_policy(policy, act)
    if not os.access(state_dir / STATE_FILE, os.R_OK):
        raise HtmedicError(f"cannot read any history in {state_dir}; run this on the controller's host, as its user")
    with closing(open_store(state_dir, read_only=True)) as db:
        answer = view.replay(Reader(db, state_dir), candidate, time.time() - since, limit)
    if as_json:
        print_json(answer)
        return
    out = console()
    out.print(
        plain(
            f"Of {counted(answer.occasions, 'occasion')} in the last {format_duration(since)}, "
            f"{policy} decides {answer.different or 'none'} otherwise."
        )
    )
    if answer.groups:
        out.print()
        rows = [(group.count, group.taken, group.candidate) for group in answer.groups]
        out.print(table((">COUNT", "TAKEN", "CANDIDATE"), rows, wrap_last=True))
    for each in answer.differences:
        out.print()
        out.print(plain(f"{each.job} of {each.owner}, {each.state} at {clock(each.time)}", "bold"))
        for side, choice in (("taken:", each.taken), ("candidate:", each.candidate)):
            out.print(plain(f"  {side:11}{choice.summary}: {choice.reason}"))
    if unlisted := answer.different - len(answer.differences):
        out.print(f"\n{unlisted:,} more {'is' if unlisted == 1 else 'are'} not listed; see --limit.")
    out.print()
    for caveat in answer.caveats:
        out.print(plain(caveat))

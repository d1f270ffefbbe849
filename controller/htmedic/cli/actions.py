import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from htmedic.cli.client import read
from htmedic.cli.options import DURATION, json_option, state_dir_option
from htmedic.cli.output import Table, clock, coloured, console, plain, print_json, table
from htmedic.policy.decisions import Outcome
from htmedic.views import actions as view
from htmedic.views.answers.acting import Actions, JournalEntry


@click.command()
@click.option("--job", metavar="ID", help="Only this job and its resubmissions.")
@click.option("--owner")
@click.option("--rule")
@click.option("--outcome", type=click.Choice([outcome.value for outcome in Outcome], case_sensitive=False))
@click.option("--since", type=DURATION, help="Only this far back, such as 2h.")
@click.option("--all", "everything", is_flag=True, help="Include the decisions to do nothing.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=100, show_default=True)
@state_dir_option
@json_option
def actions(state_dir: Path, as_json: bool, since: float | None, **filters: Any) -> None:
    """List what htmedic did or advised, and why, newest first."""
    filters["since"] = None if since is None else time.time() - since
    answer = read(state_dir, Actions, "actions", lambda reader: view.actions(reader, **filters), **filters)
    if as_json:
        print_json(answer)
    else:
        console().print(actions_table(answer.actions) if answer.actions else "No actions match.")


def actions_table(entries: Iterable[JournalEntry], with_job: bool = True, with_evidence: bool = False) -> Table:
    def row(entry: JournalEntry) -> tuple[Any, ...]:
        lines = [plain(entry.reason + (f" — {entry.detail}" if entry.detail else ""))]
        lines += [plain(fact, "dim") for fact in entry.evidence] * with_evidence
        by = entry.who if entry.who != "htmedic" else entry.rule and f"rule {entry.rule}"
        job = [entry.job] * with_job
        return clock(entry.time), *job, entry.kind, coloured(entry.outcome), by, Text("\n").join(lines)

    return table(("TIME", *["JOB"] * with_job, "ACTION", "OUTCOME", "BY", "REASON"), map(row, entries), wrap_last=True)

from pathlib import Path

import click
from rich.text import Text

from htmedic.cli.client import Client
from htmedic.cli.options import json_option, state_dir_option
from htmedic.cli.output import age, coloured, console, plain, print_json, table
from htmedic.views.answers.pool import Status
from htmedic.views.wording.waits import waiting


@click.command()
@state_dir_option
@json_option
def status(state_dir: Path, as_json: bool) -> None:
    """Show the controller's mode, the pool's jobs, and the health of schedds and agents."""
    answer = Client(state_dir).get(Status, "status")
    if as_json:
        print_json(answer)
        return
    out = console()
    pool = "a simulated pool" if answer.simulated else "the pool"
    out.print(
        Text.assemble(f"htmedic {answer.version} has watched {pool} for {age(answer.started)}. Mode: ", _mode(answer))
    )
    for problem in answer.problems:
        out.print(plain(f"Problem: {problem}", "red"))
    for notice in answer.notices:
        out.print(plain(f"{notice.title}, {age(notice.time)} ago: {notice.detail}", "yellow"))
    nodes = answer.nodes
    dropped = {name: count for name, count in answer.messages.items() if name != "accepted"}
    out.print(plain(f"Jobs:     {_tally(answer.jobs)}"))
    out.print(plain(f"Holds:    {_tally(answer.holds)}"))
    out.print(plain(f"Actions:  {_tally(answer.actions_last_day)} in the last day"))
    out.print(plain(f"Agents:   {nodes.reporting} of {nodes.enrolled} reporting; messages dropped: {_tally(dropped)}"))
    if any((notices := answer.notice_counts.model_dump()).values()):
        out.print(plain(f"Notices:  {_tally(notices)}"))
    rows = [
        (
            schedd.name,
            coloured("in sync" if schedd.in_sync else "out of sync"),
            "event log" if schedd.events else "queries only",
            *(schedd.jobs.get(state, 0) for state in ("idle", "running", "held")),
            schedd.error or "",
        )
        for schedd in answer.schedds
    ]
    out.print()
    out.print(table(("SCHEDD", "STATE", "NEWS FROM", ">IDLE", ">RUNNING", ">HELD", ""), rows, wrap_last=True))
    for schedd in answer.schedds:
        if schedd.due:
            out.print(plain(f"Waiting on {schedd.name}: {'; '.join(map(waiting, schedd.due))}."))


def _mode(answer: Status) -> Text:
    if answer.silent_s is not None:
        return plain(f"not answering (it was {answer.mode})", "red")
    detail = ""
    if answer.paused:
        detail = f" by {answer.paused.who}, {age(answer.paused.since)} ago"
    elif answer.acting_rules:
        detail = f" ({', '.join(answer.acting_rules)})"
    return Text.assemble(coloured(answer.mode), plain(detail), ("; the breaker is open" * answer.breaker_open, "red"))


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count) or "none"

from pathlib import Path

import click

from htmedic.cli.options import FILE, json_option
from htmedic.cli.output import coloured, console, print_json, say, table
from htmedic.reports.log_summary import LogSummary


@click.group()
def logs() -> None:
    """Read HTCondor event logs. Needs no controller."""


@logs.command()
@click.argument("files", nargs=-1, required=True, type=FILE)
@json_option
def summary(files: tuple[Path, ...], as_json: bool) -> None:
    """Show the state in which each job is left."""
    result = LogSummary()
    for path in files:
        result.read(path)
    for warning in result.warnings:
        say(warning)
    answer = result.as_json()
    if as_json:
        print_json(answer)
        return
    rows = [
        (name, coloured(job["state"]), job["exit_code"], job["signal"], job["hold_code"])
        for name, job in answer["jobs"].items()
    ]
    console().print(table(("JOB", "STATE", ">EXIT", ">SIGNAL", ">HOLD"), rows))

import sys
from pathlib import Path

import click
from rich.text import Text

from htmedic.cli.client import Client, NoController
from htmedic.cli.options import json_option, state_dir_option
from htmedic.cli.output import coloured, console, plain, print_json, table
from htmedic.operations.doctor import examine
from htmedic.views.answers.nodes import Nodes
from htmedic_agent.mounts import Mounts


@click.command()
@state_dir_option
@json_option
def doctor(state_dir: Path, as_json: bool) -> None:
    """Check cgroups, event logs, keys, and rights on each schedd, and print the fix for each finding.

    Run it as the controller's user. It changes nothing, and exits with 1 if it finds an error.
    """
    try:
        nodes = Client(state_dir).get(Nodes, "nodes").nodes
    except NoController:
        nodes = None
    findings = examine(state_dir, Mounts().describe(), nodes)
    if as_json:
        print_json({"findings": [finding._asdict() for finding in findings]})
    else:
        rows = [
            (coloured(level), subject, Text("\n").join([plain(text), *[plain(f"Fix: {fix}", "bold")] * bool(fix)]))
            for level, subject, text, fix in findings
        ]
        console().print(table(("", "SUBJECT", "FINDING"), rows, wrap_last=True))
    sys.exit(any(finding.level == "error" for finding in findings))

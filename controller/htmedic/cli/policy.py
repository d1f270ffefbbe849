from pathlib import Path

import click

from htmedic.cli.client import Client
from htmedic.cli.options import FILE, json_option, state_dir_option
from htmedic.cli.output import coloured, console, print_json, say, table
from htmedic.control.receivers import UrlCheck
from htmedic.control.settings import load_policy
from htmedic.policy.default import DEFAULT_POLICY
from htmedic.policy.model import Policy
from htmedic_protocol.units import format_duration


@click.group()
def policy() -> None:
    """Show and check policies."""


@policy.command()
@click.option("--running", is_flag=True, help="Show the rules that the controller has in force instead.")
@state_dir_option
@json_option
def show(running: bool, state_dir: Path, as_json: bool) -> None:
    """Print the built-in policy, with comments. It is a valid policy file."""
    if running:
        _print_rules(Client(state_dir).get(Policy, "policy"), as_json)
    elif as_json:
        _print_rules(load_policy(None), as_json)
    else:
        click.echo(DEFAULT_POLICY, nl=False)


@policy.command()
@click.argument("file", type=FILE)
@click.option("--act", is_flag=True, help="Show the modes as they would be under --act.")
@json_option
def check(file: Path, act: bool, as_json: bool) -> None:
    """Check a policy file, and list its rules in the order in which they are tried."""
    checked = load_policy(file, act)
    UrlCheck(checked.notify, file).wait()
    _print_rules(checked, as_json)
    say(f"{file} is valid.")


def _print_rules(checked: Policy, as_json: bool) -> None:
    if as_json:
        print_json(checked.model_dump(mode="json", exclude={"notify"}))
        return
    selectors = set(
        "problem finding cause code subcode reason schedd owner batch when after exhausted over_ceiling".split()
    )
    rows = []
    for rule in checked.rule:
        given = rule.model_dump(mode="json", include=selectors, exclude_defaults=True)
        if "after" in given:
            given["after"] = format_duration(given["after"])
        selects = "; ".join(
            f"{key} {', '.join(map(str, value)) if isinstance(value, list) else value}" for key, value in given.items()
        )
        rows.append((rule.name, coloured(checked.mode_of(rule)), rule.action, ", ".join(rule.job_states), selects))
    console().print(table(("RULE", "MODE", "ACTION", "JOBS", "SELECTS"), rows, wrap_last=True))

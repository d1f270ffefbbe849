from pathlib import Path

import click

from htmedic.cli.options import json_option, state_dir_option
from htmedic.cli.output import console, print_json, say, table
from htmedic.ingest.enrolment import Enrolment, controller_keys


@click.group()
def keys() -> None:
    """Create, enrol, list and revoke the keys of the link. A running controller sees changes at once."""


@keys.command()
@state_dir_option
@json_option
def create(state_dir: Path, as_json: bool) -> None:
    """Print the controller's public key, making one if need be. Nodes make theirs with `htmedic-agent key`."""
    public = controller_keys(state_dir).public
    print_json({"public_key": public}) if as_json else click.echo(public)


@keys.command()
@click.argument("name")
@click.argument("key")
@click.option("--schedd", "schedds", multiple=True, help="A schedd that it may send events for, if not named after it.")
@click.option("--replace", is_flag=True, help="Revoke the node's other keys.")
@state_dir_option
@json_option
def enrol(name: str, key: str, schedds: tuple[str, ...], replace: bool, state_dir: Path, as_json: bool) -> None:
    """Let a node report. NAME is its Machine in HTCondor; KEY is what `htmedic-agent key` prints there."""
    changed = Enrolment(state_dir).enrol(name, key, schedds, replace)
    if as_json:
        print_json({"name": name.lower(), "changed": changed})
    else:
        say(f"Enrolled {name}." if changed else f"{name} was enrolled with that key already.")


keys.add_command(click.Command("enroll", params=enrol.params, callback=enrol.callback, hidden=True))


@keys.command("list")
@state_dir_option
@json_option
def list_keys(state_dir: Path, as_json: bool) -> None:
    """List the enrolled nodes."""
    nodes = Enrolment(state_dir).by_name.values()
    if as_json:
        print_json({"nodes": [{"name": node.name, "keys": node.keys, "schedds": node.schedds} for node in nodes]})
    elif nodes:
        rows = [(node.name, key, ", ".join(node.schedds)) for node in nodes for key in node.keys]
        console().print(table(("NODE", "KEY", "OTHER SCHEDDS"), rows))
    else:
        say(f"No node is enrolled in {state_dir}.")


@keys.command()
@click.argument("name")
@click.option("--key", help="Only this one of the node's keys.")
@state_dir_option
@json_option
def revoke(name: str, key: str | None, state_dir: Path, as_json: bool) -> None:
    """Stop a node from reporting, also over a connection that is open."""
    Enrolment(state_dir).revoke(name, key)
    print_json({"name": name.lower(), "changed": True}) if as_json else say(f"Revoked {key or name}.")

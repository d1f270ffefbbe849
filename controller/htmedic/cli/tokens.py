from pathlib import Path

import click

from htmedic.cli.client import user_name
from htmedic.cli.options import json_option, state_dir_option
from htmedic.cli.output import clock, console, print_json, say, table
from htmedic.console.token_warnings import token_warnings
from htmedic.console.tokens import Role, Tokens, local_operator
from htmedic_protocol.errors import HtmedicError


@click.group()
def tokens() -> None:
    """Create, list and revoke tokens for the console and the API. A running controller sees changes at once."""


@tokens.command()
@click.argument("name")
@click.option(
    "--role", type=click.Choice(("viewer", "operator"), case_sensitive=False), default="viewer", show_default=True
)
@click.option("--owner", help="Limit it to this owner's jobs.")
@state_dir_option
@json_option
def create(name: str, role: Role, owner: str | None, state_dir: Path, as_json: bool) -> None:
    """Make a token and print it, once. The journal records NAME for whatever is done with it."""
    secret = Tokens(state_dir).create(name, role, owner)
    warnings = token_warnings(state_dir, owner)
    if as_json:
        print_json({"name": name, "role": role, "owner": owner, "token": secret, "warnings": warnings})
    else:
        click.echo(secret)
        say(f"Keep it now: {state_dir} holds only its hash.")
    for warning in warnings:
        say(f"Warning: {warning}.")


@tokens.command("list")
@state_dir_option
@json_option
def list_tokens(state_dir: Path, as_json: bool) -> None:
    """List the tokens."""
    found = Tokens(state_dir).named().values()
    if as_json:
        keys = ("name", "role", "owner", "created")
        print_json({"tokens": [{key: getattr(token, key) for key in keys} for token in found]})
    elif found:
        rows = [(token.name, token.role, token.owner or "everyone", clock(token.created)) for token in found]
        console().print(table(("NAME", "ROLE", "JOBS OF", "CREATED"), rows))
    else:
        say(f"There is no token in {state_dir}; make one with htmedic tokens create NAME.")


@tokens.command()
@click.argument("name")
@state_dir_option
@json_option
def revoke(name: str, state_dir: Path, as_json: bool) -> None:
    """End a token, with its links and the browser sessions that it opened."""
    Tokens(state_dir).revoke(name)
    print_json({"name": name, "changed": True}) if as_json else say(f"Revoked {name}.")


@tokens.command()
@click.argument("name", required=False)
@state_dir_option
@json_option
def link(name: str | None, state_dir: Path, as_json: bool) -> None:
    """Print a link that signs in to the console for the next hour: with the token NAME, or as yourself."""
    store = Tokens(state_dir)
    token = store.named().get(name) if name else local_operator(user_name())
    if token is None:
        raise HtmedicError(f"no token is named {name}; make it with htmedic tokens create {name}")
    print_json({"link": store.link(token)}) if as_json else click.echo(store.link(token))

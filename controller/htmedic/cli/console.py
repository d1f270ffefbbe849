from pathlib import Path

import click

from htmedic.cli.client import Client
from htmedic.cli.options import json_option, state_dir_option
from htmedic.cli.output import print_json, say
from htmedic.console.tokens import ONE_TIME_LINK_LIFE_S
from htmedic.views import NotFound
from htmedic.views.answers.signing_in import OneTimeLink
from htmedic_protocol.errors import HtmedicError


@click.command()
@state_dir_option
@json_option
def console(state_dir: Path, as_json: bool) -> None:
    """Print a link that signs your browser in to the console, once."""
    try:
        made = Client(state_dir).post(OneTimeLink, "links")
    except NotFound:
        raise HtmedicError("this controller is too old to make one-time links; use htmedic tokens link there") from None
    if as_json:
        print_json(made.model_dump())
    else:
        click.echo(made.link)
        say(f"It signs one browser in as {made.name}, within {ONE_TIME_LINK_LIFE_S // 60} minutes.")

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from htmedic.cli.client import Client, NoController, user_name
from htmedic.cli.options import json_option, state_dir_option
from htmedic.cli.output import print_json, print_sentences, say
from htmedic.views.answers.mail import MailPreview, MailStatus
from htmedic_protocol.text import printable

if TYPE_CHECKING:
    from htmedic.mail.stored import StoredMail

_owner_argument = click.argument("owner", required=False)


@click.group()
def mail() -> None:
    """Turn an owner's digests off or on, see how they stand, or preview one.

    A researcher gives no OWNER. An administrator can name anyone.
    """


@mail.command()
@_owner_argument
@state_dir_option
@json_option
def off(owner: str | None, state_dir: Path, as_json: bool) -> None:
    """Stop the digests. +HTMedicMail = false in a submit file leaves out just those jobs."""
    _switch("off", owner, state_dir, as_json)


@mail.command()
@_owner_argument
@state_dir_option
@json_option
def on(owner: str | None, state_dir: Path, as_json: bool) -> None:
    """Start them again, with what happens from now on."""
    _switch("on", owner, state_dir, as_json)


@mail.command()
@_owner_argument
@state_dir_option
@json_option
def status(owner: str | None, state_dir: Path, as_json: bool) -> None:
    """Show whether they are on, and what became of the last ones. An administrator with no OWNER sees the pool's."""
    try:
        answer = Client(state_dir).get(MailStatus, "mail", owner=owner)
    except NoController as absent:
        answer = _stored(state_dir, absent).status(owner)
    _show(answer, as_json)


@mail.command()
@_owner_argument
@state_dir_option
@json_option
def preview(owner: str | None, state_dir: Path, as_json: bool) -> None:
    """Show a digest without sending it, even with no server named."""
    try:
        answer = Client(state_dir).get(MailPreview, "mail/preview", owner=owner)
    except NoController as absent:
        answer = _stored(state_dir, absent).preview(owner)
    if as_json:
        return print_json(answer)
    for digest in answer.digests:
        for line in (f"To: {digest.to or 'nobody'}", f"Subject: {digest.subject}", "", *digest.body.split("\n")):
            click.echo(printable(line))
    for note in answer.notes:
        say(note)
    return None


def _switch(way: str, owner: str | None, state_dir: Path, as_json: bool) -> None:
    try:
        answer = Client(state_dir).post(MailStatus, f"mail/{way}", owner=owner)
    except NoController as absent:
        answer = _stored(state_dir, absent).choose(owner, way == "off", f"{user_name()}@local")
    _show(answer, as_json)


def _stored(state_dir: Path, absent: NoController) -> "StoredMail":
    from htmedic.mail.stored import StoredMail
    from htmedic.store.database import STATE_FILE

    if not os.access(state_dir / STATE_FILE, os.R_OK):
        raise absent
    say(f"No controller is running; this goes by what is stored in {state_dir}.")
    return StoredMail(state_dir)


def _show(answer: MailStatus, as_json: bool) -> None:
    print_json(answer) if as_json else print_sentences(answer.sentences)

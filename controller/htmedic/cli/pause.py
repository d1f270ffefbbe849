import time
from contextlib import closing
from pathlib import Path

import click

from htmedic.cli.client import Client, NoController, user_name
from htmedic.cli.options import json_option, state_dir_option
from htmedic.cli.output import print_json, say
from htmedic.store.database import STATE_FILE, open_store
from htmedic.store.journal import Journal
from htmedic.views.answers.acting import PauseState


@click.command()
@state_dir_option
@json_option
def pause(state_dir: Path, as_json: bool) -> None:
    """Stop all automatic actions until `htmedic resume`, across restarts too. Watching and advising go on."""
    _switch("pause", state_dir, as_json, "Paused. Rules only advise until htmedic resume.")


@click.command()
@state_dir_option
@json_option
def resume(state_dir: Path, as_json: bool) -> None:
    """Let the rules act again."""
    _switch("resume", state_dir, as_json, "Resumed.")


def _switch(route: str, state_dir: Path, as_json: bool, message: str) -> None:
    try:
        answer = Client(state_dir).post(PauseState, route)
    except NoController:
        if not (state_dir / STATE_FILE).exists():
            raise
        with closing(open_store(state_dir)) as db:
            Journal(db).set_paused(f"{user_name()}@local", time.time(), route == "pause")
            answer = PauseState(paused=Journal(db).paused_by())
    print_json(answer) if as_json else say(message)

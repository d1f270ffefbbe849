import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import click

from htmedic.cli.actions import ACTION_ID
from htmedic.cli.by_hand import fell_short, preview_then_apply
from htmedic.cli.client import Client, NoController
from htmedic.cli.options import json_option, state_dir_option
from htmedic.views.answers.acting import Applied, Preview


@click.command()
@click.argument("action_id", type=ACTION_ID, required=False, metavar="[ID]")
@click.option("--reason", help="For the journal and the job's own log.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("-n", "--dry-run", is_flag=True, help="Only show what would be done.")
@state_dir_option
@json_option
def undo(state_dir: Path, as_json: bool, yes: bool, dry_run: bool, action_id: int | None, reason: str | None) -> None:
    """Take back a hold, release, edit or removal that was made by hand.

    ID is the action's, from `htmedic actions`, and not a job's. Without one, it is your own last action. Shows what it
    would do and asks first. A job that has changed since is left.
    """
    if fell_short(*preview_then_apply(_previewed(state_dir, action_id, reason, dry_run), as_json, yes, dry_run)):
        sys.exit(1)


def _previewed(
    state_dir: Path, action_id: int | None, reason: str | None, dry_run: bool
) -> AbstractContextManager[tuple[Preview, Callable[[], Applied]]]:
    with suppress(NoController):
        client = Client(state_dir)
        preview = client.post(Preview, "previews", action="undo", undo=action_id, reason=reason)
        return nullcontext((preview, lambda: client.post(Applied, f"previews/{preview.preview}/apply")))
    from htmedic.cli.without_controller import undo_previewed_here

    return undo_previewed_here(state_dir, action_id, reason, dry_run)

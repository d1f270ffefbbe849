import os
import time
from contextlib import closing, suppress
from pathlib import Path

import click

from htmedic.cli.options import FILE, json_option, state_dir_option
from htmedic.cli.output import clock, print_json, say
from htmedic.console.launch import ADDRESS_FILE
from htmedic.store.backup import finish_restore, restore_is_waiting, stage_restore, write_backup
from htmedic.store.database import open_store, read_meta
from htmedic_protocol.daemon import FolderInUse, lock_folder
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import counted

_PATIENCE_S = 300


@click.command()
@click.argument("file", type=FILE)
@click.option("--no-history", is_flag=True, help="Leave out the samples, which are most of the size.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists, once the new one is complete.")
@state_dir_option
@json_option
def backup(file: Path, no_history: bool, force: bool, state_dir: Path, as_json: bool) -> None:
    """Copy the controller's state into FILE, a .tar.gz. The controller may be running.

    FILE holds the controller's secret key, so only its owner may read it.
    """
    if file.exists() and not file.is_file():
        raise HtmedicError(f"{file} is not a file; name one, such as htmedic.tar.gz")
    if file.exists() and not force:
        raise HtmedicError(f"{file} exists; choose another name, or replace it with --force")
    made = write_backup(state_dir, file, history=not no_history)
    for name in made.damaged:
        say(f"{state_dir / name} is damaged, and was left out.")
    if as_json:
        print_json({"file": str(file.absolute()), "bytes": file.stat().st_size, **made._asdict()})
    else:
        say(f"Wrote {file}, with {counted(made.history_files, 'history file')}.")


@click.command()
@click.argument("file", type=FILE)
@click.option("--keys", is_flag=True, help="Put back keys and tokens too, even those revoked since.")
@state_dir_option
@json_option
def restore(file: Path, keys: bool, state_dir: Path, as_json: bool) -> None:
    """Put back the state in FILE, from htmedic backup. A running controller switches to it and goes on.

    Samples, journal entries and a pause from after the backup are kept, and what is replaced is set aside.
    """
    with suppress(FolderInUse):
        if restore_is_waiting(state_dir):  # from one that was cut short
            _finish(state_dir)
    staged = stage_restore(file, state_dir, keys)
    running = False
    try:
        _finish(state_dir)
    except FolderInUse:
        running = True
        _wait_for_controller(state_dir)
    with suppress(HtmedicError), closing(open_store(state_dir, read_only=True)) as db:
        if paused := read_meta(db, "paused"):
            say(f"htmedic is paused, by {paused['who']}. htmedic resume lets it act again.")
    if as_json:
        replaced = staged.replaced and str(staged.replaced)
        print_json(staged._asdict() | {"replaced": replaced, "controller_running": running})
        return
    say(f"Restored the state of {clock(staged.created)} in {state_dir}.")
    if not staged.keys:
        say("Its keys and tokens are unchanged; --keys restores those too.")
    if staged.replaced:
        say(f"What was there is in {staged.replaced}; delete that when all is well.")


def _finish(state_dir: Path) -> None:
    lock = lock_folder(state_dir, "controller")
    try:
        if os.geteuid() == 0:  # or the service could never take it
            os.fchown(lock, state_dir.stat().st_uid, state_dir.stat().st_gid)
        finish_restore(state_dir)
    finally:
        os.close(lock)


def _wait_for_controller(state_dir: Path) -> None:
    give_up = time.monotonic() + _PATIENCE_S
    while restore_is_waiting(state_dir) or not (state_dir / ADDRESS_FILE).exists():
        if time.monotonic() > give_up:
            raise HtmedicError("the controller has not come back with the backup; read its log, and restart it")
        time.sleep(0.1)

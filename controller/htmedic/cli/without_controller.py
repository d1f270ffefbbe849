"""For commands that ask the schedds themselves. It is imported only when needed, as the bindings are slow to load."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from htmedic.cli.client import user_name
from htmedic.cli.client_config import remote_controller
from htmedic.cli.output import say
from htmedic.cli.own_jobs import only_owner
from htmedic.operations.asking_the_queue import QueueAsker
from htmedic.operations.by_hand import ByHand
from htmedic.operations.connecting import Connection, chosen_policy, connect, readable_store, settle
from htmedic.operations.dry_run import dry_run
from htmedic.operations.fetching_jobs import held_jobs
from htmedic.operations.naming_owners import with_owner_in_the_pool
from htmedic.operations.undoing import Undoing
from htmedic.policy.by_hand import Wish
from htmedic.policy.decisions import UNSETTLED
from htmedic.schedd.condor import CondorSite
from htmedic.store.database import STATE_FILE, Database, open_store, read_meta
from htmedic.views.actions import action_to_undo
from htmedic.views.answers.acting import Applied, Preview
from htmedic.views.answers.holds import Holds
from htmedic.views.holds import holds
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection
from htmedic_protocol.daemon import configure_logging
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import listed


def holds_here(policy_file: Path | None, state_dir: Path, selection: Selection) -> Holds:
    return holds(_judge_the_holds(policy_file, state_dir).limit_to(only_owner(state_dir)), selection)


@contextmanager
def asking_here(policy_file: Path | None, state_dir: Path, owner: str | None) -> Iterator[QueueAsker]:
    db = readable_store(state_dir) if owner else _controllers_store(state_dir)  # a researcher never has it
    assumed_policy = policy_file is None and not (db and read_meta(db, "policy"))
    with connect(CondorSite(), db, chosen_policy(policy_file, db)) as connection:
        try:
            yield QueueAsker(connection, assumed_policy, owner)
        finally:
            for warning in dict.fromkeys(connection.warnings):
                say(warning)


@contextmanager
def previewed_here(
    state_dir: Path, selection: Selection, only_show: bool, **request: Any
) -> Iterator[tuple[Preview, Callable[[], Applied]]]:
    wish = Wish(who=_who(), **request)
    with _acting_here(state_dir, only_show) as (connection, by_hand):
        selection = asyncio.run(with_owner_in_the_pool(connection, selection))
        preview = asyncio.run(by_hand.preview(wish, selection))
        yield preview, lambda: _apply(by_hand, preview)


@contextmanager
def undo_previewed_here(
    state_dir: Path, action_id: int | None, reason: str | None, only_show: bool
) -> Iterator[tuple[Preview, Callable[[], Applied]]]:
    if not (state_dir / STATE_FILE).exists():
        raise HtmedicError(f"there is no journal in {state_dir}, so nothing to undo; name another with --state-dir")
    with _acting_here(state_dir, only_show) as (connection, by_hand):
        action = action_to_undo(Reader(connection.journal.db), action_id, _who())
        undoing = Undoing(by_hand, connection.journal, lambda: connection.drivers)
        preview = asyncio.run(undoing.preview(action.token, _who(), reason=reason))
        yield preview, lambda: _apply(by_hand, preview)


def _apply(by_hand: ByHand, preview: Preview) -> Applied:
    applied = asyncio.run(by_hand.apply(preview.preview, _who()))
    if any(result.outcome in UNSETTLED for result in applied.results):
        applied.summary.append("As no controller is running, that waits for one, or for the next command that acts.")
    return applied


def _who() -> str:
    return f"{user_name()}@local"


@contextmanager
def _acting_here(state_dir: Path, only_show: bool) -> Iterator[tuple[Connection, ByHand]]:
    configure_logging("warning")
    db = readable_store(state_dir) if only_show else open_store(state_dir)
    with connect(CondorSite(), db, chosen_policy(None, db)) as connection:
        journal = f", with the journal in {state_dir}" if db else ""
        say(f"No controller is running; asking the schedds directly{journal}.")
        if not only_show and (unfinished := asyncio.run(settle(connection))):
            say(f"Took up what was begun earlier and left unfinished: {listed(unfinished, 10)}.")
        yield connection, ByHand(connection.engine, connection.journal, lambda: connection.drivers)


def _controllers_store(state_dir: Path) -> Database | None:
    db = readable_store(state_dir)
    if db is None and (
        remote_controller(state_dir) or (os.path.isdir(state_dir) and not os.access(state_dir, os.R_OK))
    ):
        say("The controller's store cannot be read here, so this knows nothing of its verdicts and earlier attempts.")
    return db


def _judge_the_holds(policy_file: Path | None, state_dir: Path) -> Reader:
    db = _controllers_store(state_dir)
    with connect(CondorSite(), db, chosen_policy(policy_file, db)) as connection:
        jobs = asyncio.run(held_jobs(connection))
        for warning in connection.warnings:
            say(warning)
        return dry_run(connection.engine, connection.journal.db, jobs)

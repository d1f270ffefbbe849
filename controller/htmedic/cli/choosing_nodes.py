"""`htmedic nodes avoid` and `htmedic nodes clear`."""

import asyncio
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from htmedic.cli.client import Client, NoController, user_name
from htmedic.cli.one_node import node_path
from htmedic.cli.output import print_json, say
from htmedic.store.database import STATE_FILE, open_store
from htmedic.views.answers.nodes import NodeChange
from htmedic.views.node_names import node_named
from htmedic.views.reading import Reader
from htmedic_protocol.daemon import configure_logging

_Ask = Callable[[str, bool], NodeChange]  # about this node, and whether as a dry run


def choose(
    state_dir: Path,
    as_json: bool,
    action: str,
    node: str,
    yes: bool,
    dry_run: bool,
    reason: str | None,
    for_s: float | None = None,
) -> bool:
    """False if some jobs could not be edited."""

    def ask_the_controller(name: str, only_show: bool) -> NodeChange:
        end = {"for_s": for_s} if for_s else {}
        return Client(state_dir).post(
            NodeChange, node_path(name, f"/{action}"), reason=reason, dry_run=only_show, **end
        )

    with ExitStack() as cleanup:
        ask: _Ask = ask_the_controller
        try:
            change = ask(node, dry_run or not yes)
        except NoController:
            if not (state_dir / STATE_FILE).exists():
                raise
            ask = cleanup.enter_context(_asking_here(state_dir, dry_run, reason, for_s))
            change = ask(node, dry_run or not yes)
        told = []
        if not (yes or dry_run):
            _tell(told := [*change.summary, *change.warnings])
            if sys.stdin is None or not sys.stdin.isatty():
                raise click.UsageError("there is no terminal to ask on, so nothing was done; add --yes or --dry-run")
            click.confirm(f"{action.capitalize()} {change.node}?", abort=True, err=True)
            change = ask(change.node, False)
    if as_json:
        print_json(change)
    else:
        _tell([each for each in (*change.summary, *change.warnings) if each not in told])
    return not (change.failed or change.unreachable)


def _tell(sentences: list[str]) -> None:
    width = shutil.get_terminal_size().columns if sys.stderr.isatty() else sys.maxsize
    for sentence in sentences:
        for line in textwrap.wrap(sentence, width, break_long_words=False, break_on_hyphens=False):
            say(line)


@contextmanager
def _asking_here(state_dir: Path, only_show: bool, reason: str | None, for_s: float | None) -> Iterator[_Ask]:
    """The controller's own code, on its store. The bindings are slow to load, and so are imported only now."""
    from htmedic.operations.choosing_nodes import NodeChooser, NodeWish
    from htmedic.operations.connecting import chosen_policy, connect
    from htmedic.schedd.condor import CondorSite

    configure_logging("warning")
    db = open_store(state_dir, read_only=only_show)
    with connect(CondorSite(), db, chosen_policy(None, db)) as connection:
        say(f"No controller is running; asking the schedds directly, with the journal in {state_dir}.")
        _tell(connection.warnings)
        chooser = NodeChooser(connection.engine, connection.journal, lambda: connection.drivers, controller=False)

        def ask(name: str, dry_run: bool) -> NodeChange:
            node = node_named(Reader(db, state_dir), name, lambda: asyncio.run(chooser.machines()))
            return asyncio.run(chooser.choose(NodeWish(node, f"{user_name()}@local", reason, for_s), dry_run))

        yield ask

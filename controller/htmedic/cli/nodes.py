import sys
import time
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from htmedic.cli import choosing_nodes, one_node
from htmedic.cli.client import read
from htmedic.cli.options import Parsed, json_option, paging_options, state_dir_option
from htmedic.cli.output import age, coloured, console, paging_note, print_json, say, size, table
from htmedic.cli.own_jobs import only_owner
from htmedic.pool.node_choices import USUAL_AVOIDANCE_S, avoidance_s
from htmedic.views import nodes as view
from htmedic.views.answers.nodes import KnownNodes, Nodes, NodeSummary
from htmedic.views.known_nodes import known_nodes
from htmedic.views.wording.gaps import gap_texts
from htmedic_protocol.units import format_duration

_HEADINGS = ("NODE", "STATE", ">HEARD", "CGROUPS", ">JOBS", ">LOAD", ">FREE", ">MEMORY", "NOTES")
_LISTING, _CHOOSING = ("every", "search", "limit", "offset"), ("reason", "yes", "dry_run")
_OPTIONS_OF = {"avoid": (*_CHOOSING, "for_s"), "clear": _CHOOSING}


@click.command()
@click.argument("words", nargs=-1, metavar="[[avoid|clear] NODE]")
@click.option("--all", "every", is_flag=True, help="Also list those that have run a job and have no agent.")
@click.option("--search", metavar="TEXT", help="Of all those, list the ones with this in their name.")
@paging_options(100)
@click.option("--reason", help="Why it is avoided or cleared, for the journal and the jobs' owners.")
@click.option(
    "--for", "for_s", type=Parsed("duration", avoidance_s), default=USUAL_AVOIDANCE_S,
    help="How long to avoid it, such as 2h. Default: 1d.",
)  # fmt: skip
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("-n", "--dry-run", is_flag=True, help="Only show what would be done.")
@state_dir_option
@json_option
def nodes(state_dir: Path, as_json: bool, words: tuple[str, ...], **options: Any) -> None:
    """List the nodes that have an agent; or show, avoid or clear one.

    \b
    htmedic nodes NODE        what runs there, and what failed there
    htmedic nodes avoid NODE  steer jobs away from it for a time
    htmedic nodes clear NODE  take that back, and end its suspicion
    """
    match words:
        case ("avoid" | "clear" as action, node) if node.strip():
            _given(options, _OPTIONS_OF[action], f"nodes {action}")
            chosen = {name: options[name] for name in _OPTIONS_OF[action]}
            if not choosing_nodes.choose(state_dir, as_json, action, node, **chosen):
                sys.exit(1)
        case (node,) if node.strip() and node not in _OPTIONS_OF:
            _given(options, (), "nodes NODE")
            one_node.show(state_dir, as_json, node)
        case ():
            if _given(options, _LISTING, "a list of nodes"):
                _list_all(state_dir, as_json, **{name: options[name] for name in ("search", "limit", "offset")})
            else:
                _list_agents(state_dir, as_json)
        case _:
            raise click.UsageError("name one node: htmedic nodes NODE, htmedic nodes avoid NODE or clear NODE")


def _given(options: dict[str, object], allowed: tuple[str, ...], usage: str) -> bool:
    """Whether any of the options was given. One that has no meaning here is an error."""
    context = click.get_current_context()
    given = [name for name in options if context.get_parameter_source(name) is ParameterSource.COMMANDLINE]
    for option in context.command.params:
        if option.name in given and option.name not in allowed:
            raise click.UsageError(f"{option.opts[-1]} does not go with {usage}")
    return bool(given)


def _list_agents(state_dir: Path, as_json: bool) -> None:
    answer = read(state_dir, Nodes, "nodes", view.nodes)
    if as_json:
        print_json(answer)
    elif answer.nodes:
        console().print(table(_HEADINGS, map(_row, answer.nodes), wrap_last=True))
    else:
        console().print(
            "No node is enrolled." if only_owner(state_dir) else "No node is enrolled; see htmedic keys enrol."
        )
        say("htmedic nodes --all lists those that have run jobs without an agent.")


def _list_all(state_dir: Path, as_json: bool, **query: Any) -> None:
    answer = read(state_dir, KnownNodes, "known-nodes", lambda reader: known_nodes(reader, **query), **query)
    if as_json:
        print_json(answer)
        return
    rows = [
        (
            node.name, coloured(node.state), node.running_jobs, node.failed_jobs,
            ", ".join(flaw for flaw in node.flaws if flaw != node.state),
        )
        for node in answer.nodes
    ]  # fmt: skip
    if rows:
        console().print(table(("NODE", "STATE", ">RUNNING", ">FAILED IN 1D", "NOTES"), rows, wrap_last=True))
    if note := paging_note("nodes", query["offset"], len(rows), answer.total) or (not rows and "No node matches."):
        say(note)


def _row(node: NodeSummary) -> tuple[Any, ...]:
    notes = [*node.problems, *gap_texts(node, time.time())]
    if offset_s := node.clock_offset_s:
        notes.append(f"its clock is {format_duration(abs(offset_s))} {'behind' if offset_s > 0 else 'ahead'}")
    if node.schedds:
        notes.append("sends the events of " + ", ".join(node.schedds))
    load = None if node.load is None else f"{node.load:.1f}/{node.cpus}"
    return (
        node.name, coloured(node.state), age(node.seen), node.cgroups, node.running, load,
        size(node.available_mb), size(node.memory_mb), "; ".join(notes),
    )  # fmt: skip

"""`htmedic nodes NODE`."""

import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from rich.text import Text

from htmedic.cli.client import read
from htmedic.cli.output import age, coloured, console, plain, print_json, size, table
from htmedic.views import nodes as view
from htmedic.views.answers import Counts
from htmedic.views.answers.nodes import NodeDetail
from htmedic.views.wording.gaps import gap_texts
from htmedic.views.wording.nodes import avoidance_text
from htmedic_protocol.text import counted

_LISTED = 10


def node_path(name: str, rest: str = "") -> str:
    """No node has a slash in its name, and no route would take one."""
    return f"nodes/{quote(name.replace('/', ' '), safe='', errors='replace')}{rest}"


def show(state_dir: Path, as_json: bool, name: str) -> None:
    node = read(state_dir, NodeDetail, node_path(name), lambda reader: view.node(reader, name))
    if as_json:
        print_json(node)
        return
    out, quoted = console(), shlex.quote(node.name)
    out.print(Text.assemble(plain(node.name, "bold"), ": ", coloured(node.state)))
    for line in _facts(node):
        out.print(plain(line))
    if node.slots:
        out.print(f"\nRunning there: {counted(len(node.slots), 'job')}.")
        rows = [
            (job.id, job.slot and job.slot.partition("@")[0], age(job.since), size(job.memory_mb), job.owner)
            for job in node.slots[:_LISTED]
        ]
        out.print(table(("JOB", "SLOT", ">FOR", ">MEMORY", "OWNER"), rows))
    if node.failures:
        out.print("\nThe latest failures there:")
        failed = [(each.id, age(each.ended), coloured(each.state), each.what) for each in node.failures[:_LISTED]]
        out.print(table(("JOB", ">AGO", "IS NOW", "WHAT HAPPENED"), failed))
    hints = [f"jobs --node {quoted}"] * bool(node.ran) + [f"jobs --failed-on {quoted}"] * bool(node.harmed)
    suspect = any(each.state != "expired" for each in node.suspects)
    hints += [f"nodes avoid {quoted}"] * (suspect and not node.avoided)
    hints += [f"nodes clear {quoted}"] * bool(suspect or node.avoided)
    if hints:
        out.print("\nNext:", *(plain(f"  htmedic {hint}") for hint in hints), sep="\n", soft_wrap=True)


def _facts(node: NodeDetail) -> Iterator[str]:
    now = time.time()
    if node.seen:
        yield f"Its agent was heard {age(node.seen)} ago." + (
            f" {size(node.used_mb)} of its {size(node.memory_mb)} are in use." if node.used_mb is not None else ""
        )
    yield from (f"{each[:1].upper()}{each[1:]}." for each in (*node.problems, *gap_texts(node, now)))
    for suspect in node.suspects:
        yield f"{'It was suspect' if suspect.state == 'expired' else 'It is suspect'}: {suspect.reason}."
    if node.avoided:
        yield avoidance_text(node.avoided, now)
    elif node.choices and (last := node.choices[0]).until is None:
        yield f"Cleared by {last.who}, {age(last.time)} ago" + (f": {last.reason}" if last.reason else ".")
    if node.victim_jobs:
        yield f"It has lately run short of memory under {counted(node.victim_jobs, 'job')}."
    yield f"Ran there: {_by_state(node.ran)}."
    yield f"Failed there: {_by_state(node.harmed)}."


def _by_state(counts: Counts) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    return f"{counted(sum(counts.values()), 'job')}, now {states}" if counts else "no job"

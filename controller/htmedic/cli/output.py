"""Tables for people and JSON for scripts. Every cell is plain text: nothing a user wrote is read as markup."""

import json
import sys
import time
from collections.abc import Iterable, Sequence

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from htmedic_protocol.text import printable
from htmedic_protocol.units import format_duration, format_size

# States have condor_watch_q's colours.
_STYLES = {
    **dict.fromkeys(("held", "failed", "silent", "revoked", "error", "out of sync"), "red"),
    **dict.fromkeys(("idle", "advised", "advising", "paused", "waiting", "never seen", "warning"), "yellow"),
    **dict.fromkeys(("completed", "done", "acting", "reporting", "in sync", "ok"), "green"),
    "running": "cyan",
    "suspended": "magenta",
    "removed": "magenta",
}
_UNLIMITED_WIDTH = 10_000
Cell = str | int | float | Text | None


def console() -> Console:
    """A pipe gets whole lines, however long."""
    return Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH, highlight=False, markup=False, emoji=False)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def plain(value: Cell, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text("-" if value is None else printable(str(value)), style)


def coloured(word: str) -> Text:
    return plain(word, _STYLES.get(word, ""))


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], wrap_last: bool = False) -> Table:
    """A heading that starts with > is for a column of figures. The last column gives way on a narrow terminal."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    cells = [[plain(cell) for cell in row] for row in rows]
    for heading in headings[:-1]:
        grid.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", no_wrap=True)
    room = console().width - sum(
        max(len(heading), *(len(row[index]) for row in cells), 0) + 2 for index, heading in enumerate(headings[:-1])
    )
    last = headings[-1]
    grid.add_column(
        last.lstrip(">"), justify="right" if last.startswith(">") else "left", no_wrap=not wrap_last, max_width=max(room, 24),
        overflow="fold" if wrap_last else "ellipsis",
    )  # fmt: skip
    for row in cells:
        grid.add_row(*row)
    return grid


def size(mb: float | None) -> str | None:
    return None if mb is None else format_size(mb)


def age(moment: float | None) -> str | None:
    return None if moment is None else format_duration(time.time() - moment)


def clock(moment: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
    except (OverflowError, OSError, ValueError):
        return "-"

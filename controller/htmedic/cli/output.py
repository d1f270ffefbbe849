"""Tables for people and JSON for scripts. Every cell is plain text: nothing a user wrote is read as markup."""

import csv
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import click
from rich.console import Console, ConsoleOptions
from rich.text import Text

from htmedic.cli.tables import LEAST_ROOM, hanging, laid_out
from htmedic_protocol.text import for_spreadsheet, printable, shorten
from htmedic_protocol.units import format_duration, format_size

# States have condor_watch_q's colours.
_STYLES = {
    **dict.fromkeys(("held", "failed", "errored", "silent", "revoked", "error", "out of sync"), "red"),
    **dict.fromkeys(("idle", "advised", "advising", "paused", "waiting", "never seen", "warning"), "yellow"),
    **dict.fromkeys(("completed", "done", "acting", "reporting", "in sync", "ok"), "green"),
    "running": "cyan",
    "suspended": "magenta",
    "removed": "magenta",
}
_UNLIMITED_WIDTH = 10_000
_PROGRESS_EVERY_S = 0.3
Cell = str | int | float | Text | None


def console() -> Console:
    """A pipe gets whole lines, however long."""
    return Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH, highlight=False, markup=False, emoji=False)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=_json_value))


def _json_value(answer: Any) -> object:
    return answer.model_dump(mode="json")


def say(message: str) -> None:
    """On a terminal it is wrapped at spaces, unless it is indented, as a command to paste is."""
    lines = [printable(message)]
    if sys.stderr.isatty() and not message.startswith(" "):
        lines = [line.plain for line in hanging(Text(), plain(message), shutil.get_terminal_size().columns)]
    click.echo("\n".join(lines), err=True)


def plain(value: Cell, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text("-" if value is None else printable(str(value)), style)


def coloured(word: str) -> Text:
    return plain(word, _STYLES.get(word, ""))


@dataclass
class Table:
    """Rich lays it out once it knows the width."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Text]]
    wrap_last: bool
    indent: int = 0

    def __rich_console__(self, _console: Console, options: ConsoleOptions) -> Iterator[Text]:
        lines = laid_out(self.headings, self.rows, options.max_width - self.indent, self.wrap_last)
        return (Text.assemble(" " * self.indent, line) for line in lines)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], wrap_last: bool = False, indent: int = 0) -> Table:
    """A heading that starts with > is for a column of figures. With `wrap_last`, a long last cell is shown in full."""
    return Table(headings, [[plain(cell) for cell in row] for row in rows], wrap_last, indent)


@dataclass
class Labelled:
    label: Text
    text: Text

    def __rich_console__(self, _console: Console, options: ConsoleOptions) -> Iterator[Text]:
        return hanging(self.label, self.text, options.max_width)


def labelled(label: Text, text: Cell) -> Labelled:
    """A text whose further lines stay clear of its label."""
    return Labelled(label, plain(text))


def print_sentences(lines: Iterable[str]) -> None:
    """Wrapped at spaces, but for the lines that are indented under a colon: a wrapped command could not be pasted."""
    out, to_copy_beyond = console(), None
    for line in lines:
        indent = len(line) - len(line.lstrip(" "))
        if to_copy_beyond is not None and indent > to_copy_beyond:
            out.print(plain(line), soft_wrap=True)
        else:
            to_copy_beyond = indent if line.endswith(":") else None
            out.print(labelled(Text(" " * indent), line[indent:]))


def paging_note(things: str, offset: int, shown: int, total: int | None = None, more: bool = False) -> str | None:
    """For a list that is not all there. Give the `total`, or else say whether there are `more`."""
    end, of = offset + shown, "" if total is None else f" of {total:,}"
    if offset and not shown:
        return f"--offset {offset} is past the last{of or ' of the'} {things}."
    rows = f"{offset + 1:,}-{end:,}{of} {things}"
    if total is None:
        rows = (f"Rows {offset + 1:,}-{end:,}" if shown > 1 else f"Row {end:,}") + f" of the {things}"
    if more or end < (total or 0):
        return f"{rows}; --offset {end} or a larger --limit shows more."
    return f"{rows}." if offset else None


def print_long_table(headings: Sequence[str], rows: Iterable[Sequence[object]], cut: bool = True) -> None:
    """Like `table`, for more rows than it lays out in good time. A column headed STATE is coloured."""
    names = [heading.lstrip(">") for heading in headings]
    lines = [names, *(["-" if cell is None else printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    cells = [
        f"{{:{'>' if heading.startswith('>') else '<'}{width}}}"
        for heading, width in zip(headings, widths, strict=True)
    ]
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths)
        if room < (min(widths[-1], LEAST_ROOM) if cut else widths[-1]):
            console().print(table(headings, [list(map(coloured, line)) for line in lines[1:]], wrap_last=not cut))
            return
        cells[-1] = cells[-1] if headings[-1].startswith(">") else "{}"
        state = names.index("STATE") if "STATE" in names else None
        for line in lines:
            line[-1] = shorten(line[-1], room) if cut else line[-1]
            if state is not None and line[state] in _STYLES:
                line[state] = click.style(line[state].ljust(widths[state]), _STYLES[line[state]])
    layout = "  ".join(cells).format
    click.echo("\n".join(layout(*line).rstrip() for line in lines))


def print_csv(rows: Iterable[Sequence[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
    sys.stdout.flush()


def _csv_cell(value: object) -> object:
    if isinstance(value, tuple):
        value = " ".join(value)
    return for_spreadsheet(value) if isinstance(value, str) else value


@contextmanager
def progress() -> Iterator[Callable[[int, int], None] | None]:
    """A line on stderr for a long read, to be called with bytes read and bytes in all. None if stderr is no terminal."""
    due, shown = time.monotonic() + _PROGRESS_EVERY_S, False

    def show(done: int, total: int) -> None:
        nonlocal due, shown
        if time.monotonic() >= due:
            due, shown = time.monotonic() + _PROGRESS_EVERY_S, True
            share = f" of {format_size(total / 2**20)} ({done / total:.0%})" if total >= max(done, 1) else ""
            click.echo(f"\r\x1b[KReading: {format_size(done / 2**20)}{share}", nl=False, err=True)

    try:
        yield show if sys.stderr.isatty() else None
    finally:
        if shown:
            click.echo("\r\x1b[K", nl=False, err=True)


def size(mb: float | None) -> str | None:
    return None if mb is None else format_size(mb)


def age(moment: float | None) -> str | None:
    return None if moment is None else format_duration(time.time() - moment)


def clock(moment: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
    except (OverflowError, OSError, ValueError):
        return "-"

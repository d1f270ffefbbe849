"""Lays rows out in a width. Nothing but the end of a row's last cell is ever cut, and no word is split that could fit."""

import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

_GAP, _INDENT = 2, 4
LEAST_ROOM = 24  # for the last column, beside the others
_BRIEF_LINES = 2
_BETWEEN_WORDS = re.compile(r"\n| (?![KMGT]B\b)")  # a size keeps its unit


def laid_out(headings: Sequence[str], rows: Sequence[Sequence[Text]], width: int, whole: bool) -> Iterator[Text]:
    """As columns, as far as they fit. The cells of the others follow beneath each row."""
    names = [Text(heading.lstrip(">"), "bold") for heading in headings]
    widths = [max(cell.cell_len for cell in column) for column in zip(names, *rows, strict=True)]
    right = [heading.startswith(">") for heading in headings]
    start = sum(widths[:-1]) + _GAP * len(widths[:-1])
    room = width - start
    if widths[-1] <= room and not any("\n" in row[-1].plain for row in rows):
        yield from (_columns(row, widths, right) for row in (names, *rows))
    elif room >= LEAST_ROOM and all(cell_len(word) < room for row in rows for word in row[-1].plain.split()):
        for row in (names, *rows):
            first, *more = _wrapped(row[-1], room, whole) or [Text()]
            yield _columns([*row[:-1], first], widths, [*right[:-1], False])
            yield from (_indented(line, start) for line in more)
    else:
        fitting = max(1, sum(sum(widths[:count]) + _GAP * (count - 1) <= width for count in range(1, len(widths))))
        yield _columns(names[:fitting], widths, right)
        for row in rows:
            yield _columns(row[:fitting], widths, right)
            yield from map(_indented, _fields(names[fitting:], row[fitting:], width - _INDENT, whole))


def hanging(label: Text, text: Text, width: int) -> Iterator[Text]:
    first, *more = _wrapped(text, width - label.cell_len, whole=True) or [Text()]
    yield Text.assemble(label, first)
    yield from (_indented(line, label.cell_len) for line in more)


def _columns(cells: Sequence[Text], widths: Sequence[int], right: Sequence[bool]) -> Text:
    line = Text()
    for cell, width, is_right in zip(cells, widths, right, strict=False):
        padding = " " * (width - cell.cell_len)
        line.append(padding * is_right).append_text(cell).append(padding * (not is_right) + " " * _GAP)
    line.rstrip()
    return line


def _fields(names: Sequence[Text], cells: Sequence[Text], room: int, whole: bool) -> list[Text]:
    """Each cell that has a value, after its heading."""
    lines: list[Text] = []
    for name, cell in zip(names, cells, strict=True):
        if cell.plain not in ("", "-"):
            field = Text.assemble((f"{name.plain.lower()}: " * bool(name.plain), "dim"), cell)
            if lines and "\n" not in cell.plain and lines[-1].cell_len + _GAP + field.cell_len <= room:
                lines[-1].append(" " * _GAP).append_text(field)
            else:
                lines += _wrapped(field, room, whole or cell is not cells[-1])
    return lines


def _wrapped(text: Text, room: int, whole: bool) -> list[Text]:
    """At spaces and line ends. Unless `whole`, only the first lines are kept."""
    breaks, used, offset = [], 0, 0
    for word in _BETWEEN_WORDS.split(text.plain):
        is_too_long = used + cell_len(word) >= room  # which leaves a column for the ellipsis
        if used and (is_too_long or text.plain[offset - 1] == "\n"):
            breaks.append(offset)
            used = 0
        used, offset = used + cell_len(word) + 1, offset + len(word) + 1
    lines = list(text.divide(breaks)) if text.plain else []
    for line in lines:
        line.rstrip()
    if not whole and len(lines) > _BRIEF_LINES:
        return [*lines[: _BRIEF_LINES - 1], lines[_BRIEF_LINES - 1].append("\N{HORIZONTAL ELLIPSIS}")]
    return lines


def _indented(line: Text, columns: int = _INDENT) -> Text:
    return Text.assemble(" " * columns, line)

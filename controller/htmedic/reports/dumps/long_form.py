"""An attribute on each line: `-long`, and `-af:ln`, which looks the same but prints text without its quotes."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import classad2

from htmedic.reports.dumps.dump import Dump
from htmedic.reports.dumps.printed_values import TEXTS, printed_ad
from htmedic.schedd.queue import ClassAd

START = r"[A-Za-z_][\w.]*[^\S\n]*="

_ATTRIBUTE = re.compile(r"\s*([A-Za-z_][\w.]*)\s*=(.*)", re.ASCII)
_TAB_BEFORE_A_LABEL = re.compile(r"\t(?=[A-Za-z_]\w* = )")
_ANOTHER_LABEL = re.compile(r"[^\[{].* [A-Za-z_]\w* = ")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?')  # a text with no end is passed once, and not again from each \" in it
# -long sorts its lines. Every whole ad has these two, one near each end, and nobody asks for the first by name.
IN_WHOLE_ADS, _LATE = "committedslottime", "user"


@dataclass
class _Block:
    schedd: str | None
    values: dict[str, tuple[str, str]] = field(default_factory=dict)  # name and value, by the name in lower case
    closed: bool = False  # by a blank line, a banner or a prompt


def read_long(saved: str, dump: Dump) -> None:
    blocks = _blocks(saved, dump)
    if blocks and all(_is_a_row(block) for block in blocks):
        raise dump.refusal("has a whole job on each line, as from -af:l, where text cannot be told from the next label")
    if blocks and not blocks[-1].closed:
        dump.ends_early = _ends_early(blocks, saved)
        if not dump.ends_early and _is_printed(blocks[-1]):
            dump.doubt_the_end(saved)
    dump.ads += [(block.schedd, _ad(block, dump)) for block in blocks]


def _blocks(saved: str, dump: Dump) -> list[_Block]:
    """An ad ends at a blank line, or where an attribute comes again. Blank lines inside one are borne too."""
    pieces = [_Block(None)]
    for number, whole_line in enumerate(saved.removesuffix("\n").split("\n"), 1):
        for line in _split_at_tabs(whole_line):
            if match := _ATTRIBUTE.fullmatch(line):
                if match[1].lower() in pieces[-1].values or pieces[-1].schedd != dump.schedd:
                    pieces.append(_Block(dump.schedd))
                pieces[-1].values[match[1].lower()] = match[1], match[2].strip()
                continue
            strays = len(dump.stray_lines)
            dump.pass_over(line, number)
            if pieces[-1].values and len(dump.stray_lines) == strays:
                pieces[-1].closed = True
                pieces.append(_Block(dump.schedd))
    blocks: list[_Block] = []
    for piece in (piece for piece in pieces if piece.values):
        if blocks and blocks[-1].schedd == piece.schedd and blocks[-1].values.keys().isdisjoint(piece.values):
            blocks[-1].values |= piece.values
            blocks[-1].closed = piece.closed
        else:
            blocks.append(piece)
    return blocks


def _split_at_tabs(line: str) -> list[str]:
    """`-af:lt` puts a tab before each label. A tab in the text of `-long` divides nothing."""
    first = _ATTRIBUTE.fullmatch(line) if "\t" in line else None
    return _TAB_BEFORE_A_LABEL.split(line) if first and not _QUOTED.fullmatch(first[2].strip()) else [line]


def _is_a_row(block: _Block) -> bool:
    (_, value), *others = block.values.values()
    return not others and bool(_ANOTHER_LABEL.match(_QUOTED.sub('""', value)))


def _ends_early(blocks: list[_Block], saved: str) -> bool:
    """Whether the last ad looks cut. It may be whole, as ads differ and an editor may take the last blank line away."""
    *earlier, last = (list(block.values) for block in blocks)
    last_line = saved.rpartition("\n")[2]
    if last_line.count('"') == 1 or last_line.rstrip().endswith("=") or re.fullmatch(r" ?\w+ ?", last_line):
        return True
    if IN_WHOLE_ADS in last:
        return max(last) < _LATE
    if not earlier:
        return False
    if IN_WHOLE_ADS in earlier[-1]:
        return True
    return all(names == earlier[0] for names in earlier) and last != earlier[0] and last == earlier[0][: len(last)]


def _is_printed(block: _Block) -> bool:
    """The bindings would take `Owner = alice` for a reference, and keep only the first word of a reason."""
    if "id" in block.values and "clusterid" not in block.values:
        return True
    texts = (block.values[name][1] for name in TEXTS if name in block.values)
    return not next((text for text in texts if text.lower() != "undefined"), '"').startswith('"')


def _ad(block: _Block, dump: Dump) -> ClassAd:
    if _is_printed(block):
        return printed_ad(dict(block.values.values()), dump)
    lines = [f"{name} = {value}" for name, value in block.values.values()]
    ad = _parse("\n".join(lines))
    if len(ad) != len(lines):
        ad = classad2.ClassAd()
        for line in lines:
            ad.update(parsed := _parse(line))
            dump.broken_values += [line.partition(" ")[0]] * (not len(parsed))
    return ad


def _parse(lines: str) -> ClassAd:
    with suppress(classad2.ClassAdException, ValueError):
        return classad2.parseOne(lines + "\n", classad2.ParserType.Old)
    return classad2.ClassAd()

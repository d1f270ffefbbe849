"""The forms that open and close each ad: `-json`, `-jsonl`, `-xml` and `-long:new`.

Each ad is parsed by itself. So several schedds' lists, banners between them and a missing end all do no harm.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

import classad2

from htmedic.reports.dumps.dump import Dump
from htmedic.schedd.queue import ClassAd

JSON_START = r"""(?: \[\s*\] [^\S\n]* $ | (?:\[\s*)? \{ \s* (?:["}]|\Z) )"""
NEW_START = r"(?:\{\s*)? \[ \s* \w+ \s* ="
XML_START = r"<(?:\?xml|classads>|c>)"

_DEEPEST = 32
_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_JSON_EXPRESSION = re.compile(r"/Expr\((.*)\)/", re.DOTALL)
_NOT_IN_XML = re.compile("[\x01-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*(?:"|\\?\Z)'


class _Syntax(NamedTuple):
    label: str
    between: re.Pattern[str]  # what a list puts around its ads
    start: re.Pattern[str]
    brackets: re.Pattern[str]  # the first group opens, and the second closes
    parse: Callable[[str], ClassAd]
    closing: str  # of a list


def read_json(saved: str, dump: Dump) -> None:
    _read(saved, dump, _JSON)


def read_new(saved: str, dump: Dump) -> None:
    _read(saved, dump, _NEW)


def read_xml(saved: str, dump: Dump) -> None:
    _read(saved, dump, _XML)


def _read(saved: str, dump: Dump, syntax: _Syntax) -> None:
    position, line, in_a_list = 0, 1, False
    while position < len(saved):
        if between := syntax.between.match(saved, position):
            end = between.end()
            in_a_list = between[0] != syntax.closing if between[1] else in_a_list
        elif syntax.start.match(saved, position):
            if (found := _end_of_ad(saved, position, syntax)) is None:
                dump.cut_short = True
                return
            end = found
            try:
                dump.add(syntax.parse(saved[position:end]))
            except (classad2.ClassAdException, ValueError, ElementTree.ParseError, RecursionError) as error:
                raise dump.refusal(f"has an ad at line {line} that is not valid {syntax.label} ({error})") from None
        else:
            end = saved.find("\n", position) % (len(saved) + 1)
            dump.pass_over(saved[position:end], line)
        line += saved.count("\n", position, end)
        position = end
    dump.cut_short |= in_a_list


def _end_of_ad(saved: str, position: int, syntax: _Syntax) -> int | None:
    depth = 0
    for match in syntax.brackets.finditer(saved, position):
        depth += bool(match[1]) - bool(match[2])
        if not depth:
            return match.end()
        if depth > _DEEPEST:
            break
    return None


def _from_json(text: str) -> ClassAd:
    return classad2.ClassAd(_json_value(json.loads(text, strict=False)))


def _json_value(value: object) -> object:
    match value:
        case dict():
            return {name: _json_value(each) for name, each in value.items() if _NAME.fullmatch(name)}
        case list():
            return [_json_value(each) for each in value]
        case str():
            text = value.encode(errors="replace").decode().replace("\0", "")
            return _expression(expression[1]) if (expression := _JSON_EXPRESSION.fullmatch(text)) else text
        case int() | float() if abs(value) < 1e18:
            return value
    return classad2.Value.Undefined


def _from_xml(text: str) -> ClassAd:
    """The bindings' own XML parser fails on some of what condor_q writes. An ad cannot declare entities."""
    return classad2.ClassAd(_xml_value(ElementTree.fromstring(_NOT_IN_XML.sub(" ", text))))


def _xml_value(element: ElementTree.Element) -> object:
    text = element.text or ""
    match element.tag:
        case "c":
            named = (child for child in element if len(child) and _NAME.fullmatch(child.get("n", "")))
            return {child.get("n"): _xml_value(child[0]) for child in named}
        case "l":
            return [_xml_value(child) for child in element]
        case "s":
            return _unescaped(text)
        case "b":
            return element.get("v") == "t"
        case "i" | "r":
            return _json_value(int(text) if element.tag == "i" else float(text))
        case "e":
            return _expression(text)
    return classad2.Value.Undefined


def _unescaped(text: str) -> object:
    """Inside XML, a string still has the backslashes of a ClassAd."""
    if "\\" in text:
        with suppress(classad2.ClassAdException, ValueError):
            return classad2.ExprTree('"' + text.replace('"', r"\"") + '"').eval()
    return text


def _expression(text: str) -> object:
    with suppress(classad2.ClassAdException, ValueError):
        return classad2.ExprTree(text)
    return classad2.Value.Undefined


_JSON = _Syntax(
    "JSON",
    re.compile(r"[\s,]+|(\[(?=\s*(?:[{\]]|\Z))|\])"),
    re.compile(r"\{"),
    re.compile(rf"([\[{{])|([\]}}])|{_STRING}", re.DOTALL),
    _from_json,
    "]",
)
_NEW = _Syntax(
    "ClassAd syntax",
    re.compile(r"[\s,]+|([{}])"),
    re.compile(r"\[\s*\w*\s*(=|\Z)"),
    re.compile(rf"(\[)|(\])|{_STRING}", re.DOTALL),
    classad2.ClassAd,
    "}",
)
_XML = _Syntax(
    "XML",
    re.compile(r"\s+|<[?!][^>]*>|(</?classads>)"),
    re.compile("<c>"),
    re.compile("(<c>)|(</c>)"),
    _from_xml,
    "</classads>",
)

"""The forms that open and close each ad: `-json`, `-jsonl`, `-xml` and `-long:new`.

Each ad is parsed by itself. So several schedds' lists, banners between them and a missing end all do no harm. The
bindings' parsers take none of that, garble JSON's escapes and drop a cut XML ad in silence, so they get only `-long:new`.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

import classad2

from htmedic.reports.dumps.dump import Dump

JSON_START = r"""(?: \[\s*\] [^\S\n]* (?:$|[,\[]) | (?:\[\s*)? \{ \s* (?:["}]|\Z) )"""
NEW_START = r"(?:\{\s*)? \[ \s* \w+ \s* ="
XML_START = r"<(?:\?xml|classads>|c>)"

_DEEPEST = 32  # a value that is nested deeper counts as undefined
_JSON_DECODER = json.JSONDecoder(strict=False)
_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_JSON_EXPRESSION = re.compile(r"/Expr\((.*)\)/", re.DOTALL)
_NOT_IN_XML = re.compile("[\x01-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_XML_BRACKETS = re.compile("(<c>)|(</c>)")
_NEW_BRACKETS = re.compile(r'(\[)|(\])|"(?:[^"\\]|\\.)*+"?', re.DOTALL)


class _Syntax(NamedTuple):
    label: str
    between: re.Pattern[str]  # what a list puts around its ads
    start: re.Pattern[str]
    take: Callable[[str, int], tuple[object, int]]  # the ad at a position, and its end; EOFError if it has none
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
            try:
                values, end = syntax.take(saved, position)
                dump.add(classad2.ClassAd(values))
            except EOFError:
                dump.cut_short = True
                return
            except RecursionError:
                raise dump.refusal(f"has an ad at line {line} that is nested too deeply to be read") from None
            except (classad2.ClassAdException, ValueError, ElementTree.ParseError) as error:
                raise dump.refusal(f"has an ad at line {line} that is not valid {syntax.label} ({error})") from None
        else:
            end = saved.find("\n", position) % (len(saved) + 1)
            dump.pass_over(saved[position:end], line)
        line += saved.count("\n", position, end)
        position = end
    dump.cut_short |= in_a_list


def _take_new(saved: str, position: int) -> tuple[object, int]:
    end = _end_of_ad(saved, position, _NEW_BRACKETS)
    return saved[position:end], end


def _take_xml(saved: str, position: int) -> tuple[object, int]:
    """The parser gets one ad and no DOCTYPE, so a file cannot declare entities."""
    end = _end_of_ad(saved, position, _XML_BRACKETS)
    return _xml_value(ElementTree.fromstring(_NOT_IN_XML.sub(" ", saved[position:end]))), end


def _take_json(saved: str, position: int) -> tuple[object, int]:
    try:
        values, end = _JSON_DECODER.raw_decode(saved, position)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated string") or "}" not in saved[error.pos :]:
            raise EOFError from None
        raise
    return _json_value(values), end


def _end_of_ad(saved: str, position: int, brackets: re.Pattern[str]) -> int:
    """The pattern's first group opens, and its second closes."""
    depth = 0
    for match in brackets.finditer(saved, position):
        depth += bool(match[1]) - bool(match[2])
        if not depth:
            return match.end()
    raise EOFError


def _json_value(value: object, depth: int = 0) -> object:
    match value:
        case dict() if depth < _DEEPEST:
            return {name: _json_value(each, depth + 1) for name, each in value.items() if _NAME.fullmatch(name)}
        case list() if depth < _DEEPEST:
            return [_json_value(each, depth + 1) for each in value]
        case str():
            text = value.encode(errors="replace").decode().replace("\0", "")
            return _expression(expression[1]) if (expression := _JSON_EXPRESSION.fullmatch(text)) else text
        case int() | float() if abs(value) < 1e18:
            return value
    return classad2.Value.Undefined


def _xml_value(element: ElementTree.Element, depth: int = 0) -> object:
    text = element.text or ""
    match element.tag:
        case "c" if depth < _DEEPEST:
            named = (child for child in element if len(child) and _NAME.fullmatch(child.get("n", "")))
            return {child.get("n"): _xml_value(child[0], depth + 1) for child in named}
        case "l" if depth < _DEEPEST:
            return [_xml_value(child, depth + 1) for child in element]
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


_JSON = _Syntax("JSON", re.compile(r"[\s,]+|(\[(?=\s*(?:[{\]]|\Z))|\])"), re.compile(r"\{"), _take_json, "]")
_NEW = _Syntax("ClassAd syntax", re.compile(r"[\s,]+|([{}])"), re.compile(r"\[\s*+\w*\s*(=|\Z)"), _take_new, "}")
_XML = _Syntax("XML", re.compile(r"\s+|<[?!][^<>]*>|(</?classads>)"), re.compile("<c>"), _take_xml, "</classads>")

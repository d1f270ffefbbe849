"""Takes the text of a ClassAd expression apart. The bindings evaluate expressions, but do not show their structure."""

import math
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import classad2

ClassAd = Any  # classad2 ships no types
Plain = str | int | float | bool

BINDINGS_FAULTS = (ValueError, OverflowError, SystemError, RecursionError, classad2.ClassAdException)

_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(rf"{_STRING}|'(?:[^'\\]|\\.)*'|=\?=|=!=|>>>|<<|>>|&&|\|\||[<>=!]=|\w+|\S")
_REFERENCE = re.compile(rf"{_STRING}|(?<![\w.])(?:(my|self|target|other)\.|\.)?([a-z_]\w*)(\(| = )?", re.IGNORECASE)
_ONE_REFERENCE = re.compile(r"(?:(my|self|target|other)\.)?([a-z_]\w*)", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d{1,18}(\.\d+(?:[eE][-+]?\d{1,2})?)?")
_SCOPES = {"": "", "my": "my", "self": "my", "target": "target", "other": "target"}
_KEYWORDS = frozenset({"true", "false", "undefined", "error", "is", "isnt", *_SCOPES})
_UNSTEADY_FUNCTIONS = frozenset({"time", "random", "eval", "formattime", "currenttime", "daytime", "abstime"})
_COMPARISONS = {each: each for each in ("<", "<=", ">", ">=", "==", "!=", "=?=", "=!=")} | {"is": "=?=", "isnt": "=!="}
_LOOSER_THAN_COMPARISON = frozenset({"?", "||", "&&", "|", "^", "&"})
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_KEPT = 16384
_DEEPEST = 60
# Not userMap or userHome, which answer from a daemon's own files, nor any that a site's library adds.
_KNOWN_FUNCTIONS = _UNSTEADY_FUNCTIONS | frozenset(
    """isundefined iserror isstring isinteger isreal islist isclassad isboolean isabstime isreltime member
    identicalmember size sum avg min max anycompare allcompare interval splittime strcat join toupper tolower substr
    strcmp stricmp versioncmp versionle versionlt versionge versiongt versioneq version_in_range regexp regexpmember
    regexps replace replaceall int real string bool reltime unparse unresolved floor ceil ceiling round pow quantize
    ifthenelse debug split splitusername splitslotname stringlistsize stringlistsum stringlistavg stringlistmin
    stringlistmax stringlistmember stringlistimember stringlistsubsetmatch stringlistisubsetmatch stringlistsintersect
    stringlist_regexpmember countmatches evalineachcontext""".split()
)
_CALL_OR_ODD_NAME = re.compile(
    rf"{_STRING}|\b([a-z_]\w*)\(|('|\b(?:my|self|target|other|parent|root|toplevel)\s*\[)", re.IGNORECASE
)


class Reference(NamedTuple):
    scope: str  # "my", "target" or empty
    name: str  # in lower case. A function that may give another value each time counts as `currenttime`
    spelt: str


class Comparison(NamedTuple):
    left: str
    operator: str
    right: str

    def mirrored(self) -> "Comparison":
        return Comparison(self.right, _MIRRORED.get(self.operator, self.operator), self.left)


def _outermost(source: str) -> list[re.Match[str]]:
    """The tokens that are inside no brackets, with the outermost brackets themselves."""
    depth, found = 0, []
    for token in _TOKEN.finditer(source):
        depth -= token[0] in ")]}"
        if depth == 0:
            found.append(token)
        depth += token[0] in "([{"
    return found


@lru_cache(_KEPT)
def bare(source: str) -> str:
    """Without parentheses around the whole."""
    source = source.strip()
    while source.startswith("(") and len(_outermost(source)) == 2:
        source = source[1:-1].strip()
    return source


@lru_cache(_KEPT)
def operands(source: str, operator: str) -> tuple[str, ...]:
    """Of `&&` or `||`, however they are bracketed. An expression of another kind is its own only operand."""
    source = bare(source)
    outer = _outermost(source)
    cuts = [token for token in outer if token[0] == operator]
    if not cuts or any(token[0] in ("?", "||") and token[0] != operator for token in outer):
        return (source,)
    starts, ends = [0, *(cut.end() for cut in cuts)], [*(cut.start() for cut in cuts), len(source)]
    return tuple(
        each for start, end in zip(starts, ends, strict=True) for each in operands(source[start:end], operator)
    )


def branches(source: str) -> tuple[str, str, str] | None:
    """The condition and the two values, if the whole is `ifThenElse(c, a, b)` or `c ? a : b`."""
    outer = _outermost(source)
    if len(outer) == 3 and outer[0][0].lower() == "ifthenelse":
        source = source[outer[1].end() : outer[2].start()]
        cuts = [token for token in _outermost(source) if token[0] == ","]
    else:
        marks = [token for token in outer if token[0] in ("?", ":")]
        depths = accumulate(1 if token[0] == "?" else -1 for token in marks)
        cuts = marks[:1] + [token for token, depth in zip(marks, depths, strict=True) if not depth][:1]
    if len(cuts) != 2:
        return None
    condition, then = source[: cuts[0].start()], source[cuts[0].end() : cuts[1].start()]
    return (bare(condition), bare(then), bare(source[cuts[1].end() :])) if then.strip() else None


def negated(source: str) -> str | None:
    """What follows the `!`, if the whole is a negation."""
    outer = [token[0] for token in _outermost(source)]
    return bare(source[1:]) if outer == ["!", "(", ")"] else None


def tokens(source: str) -> list[str]:
    return _TOKEN.findall(source)


def all_of(clauses: list[str]) -> str:
    return clauses[0] if len(clauses) == 1 else " && ".join(f"({each})" for each in clauses) or "true"


@lru_cache(_KEPT)
def comparison(source: str) -> Comparison | None:
    outer = _outermost(source)
    found = [token for token in outer if token[0].lower() in _COMPARISONS]
    if len(found) != 1 or any(token[0] in _LOOSER_THAN_COMPARISON for token in outer):
        return None
    return Comparison(
        bare(source[: found[0].start()]), _COMPARISONS[found[0][0].lower()], bare(source[found[0].end() :])
    )


@lru_cache(_KEPT)
def references(source: str) -> tuple[Reference, ...]:
    found = []
    for scope, name, follows in _REFERENCE.findall(source):
        if follows == "(" and name.lower() in _UNSTEADY_FUNCTIONS:
            found.append(Reference("", "currenttime", "CurrentTime"))
        elif name and not follows and name.lower() not in _KEYWORDS:
            found.append(Reference(_SCOPES[scope.lower()], name.lower(), name))
    return tuple(dict.fromkeys(found))


@lru_cache(_KEPT)
def is_opaque(source: str) -> bool:
    """Whether HTCondor may get another value than we do: by a function that we lack, or a name that we cannot see."""
    found = _CALL_OR_ODD_NAME.findall(source)
    return any(odd or (function and function.lower() not in _KNOWN_FUNCTIONS) for function, odd in found)


def reference(source: str) -> Reference | None:
    """If the expression is nothing but an attribute's name."""
    return next(iter(references(source)), None) if _ONE_REFERENCE.fullmatch(source) else None


def renamed(source: str, old: str, new: str) -> str:
    return _TOKEN.sub(lambda token: new if token[0].lower() == old.lower() else token[0], source)


def substituted(source: str, replacement: Callable[[str], str]) -> str:
    """Each attribute's name is replaced, with its scope. `time()` counts as the attribute CurrentTime."""

    def replaced(match: re.Match[str]) -> str:
        return replacement(match[2]) if match[2] and not match[3] and match[2].lower() not in _KEYWORDS else match[0]

    clock = re.sub(rf"({_STRING})|\btime\s*\(\s*\)", lambda match: match[1] or "CurrentTime", source, flags=re.I)
    return _REFERENCE.sub(replaced, clock)


@lru_cache(_KEPT)
def unscoped(source: str) -> str:
    """Without `MY.` and the like, and with CurrentTime for `time()`."""
    return substituted(source, str)


def weight(source: str) -> int:
    """The work of taking it apart: each token is read again for every bracket around it, and every choice before it."""
    words = _TOKEN.findall(source.replace("?:", ":"))
    depths = accumulate((word in ("(", "[", "{", "?")) - (word in (")", "]", "}")) for word in words)
    return sum(max(depth, 0) + 1 for depth in depths)


@lru_cache(_KEPT)
def normalised(source: str) -> str | None:
    """As the bindings print it. None if it is not an expression, or is nested too deeply to take apart in good time."""
    depths = accumulate((token in ("(", "[", "{", "?")) - (token in (")", "]", "}", ":")) for token in tokens(source))
    if max(depths, default=0) > _DEEPEST:
        return None
    try:
        return repr(_parsed(source)) if source.strip() else None
    except BINDINGS_FAULTS:
        return None


def literal(source: str) -> Plain | None:
    if number := _NUMBER.fullmatch(source):
        return float(source) if number[1] else int(source)
    if source.startswith('"') and re.fullmatch(_STRING, source):
        return source[1:-1] if "\\" not in source else evaluated(source, classad2.ClassAd())
    return {"true": True, "false": False}.get(source.lower())


def literals(source: str) -> list[Plain]:
    found = (literal(each) for each in re.findall(rf"{_STRING}|(?<![\w.])\d[\d.]*(?:E[-+]\d+)?", source))
    return [each for each in found if each is not None]


def written(value: Plain) -> str:
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return str(value).lower() if isinstance(value, bool) else f"{value:.15g}"


def readable(source: str) -> str:
    """With 7.5 for the bindings' 7.500000000000000E+00, and the operators that submit files use."""

    def plain(match: re.Match[str]) -> str:
        if match[1]:
            return repr(float(match[1]))
        return f" {_COMPARISONS[match[2]]} " if match[2] else match[0]

    return re.sub(rf"{_STRING}|(?<![\w.])(\d\.\d+E[-+]\d+)| (is|isnt) ", plain, source)


def number(value: object) -> float | None:
    return value if (type(value) is int or type(value) is float) and math.isfinite(value) else None


def by_nearness(numbers: Iterable[float], wanted: float) -> list[float]:
    return sorted(numbers, key=lambda each: (abs(each - wanted), each))


@lru_cache(_KEPT)
def _parsed(source: str) -> classad2.ExprTree:
    return classad2.ExprTree(source)


def evaluated(source: str, own: ClassAd, other: ClassAd | None = None) -> Plain | None:
    """None for undefined, an error, a list or an ad."""
    try:
        found = _parsed(source).eval(own, other)
    except BINDINGS_FAULTS:
        return None
    return found if type(found) in (bool, int, float, str) else None


def is_true(source: str, own: ClassAd, other: ClassAd | None = None) -> bool:
    found = evaluated(source, own, other)
    return bool(found) and not isinstance(found, str)


def sources_of(ad: ClassAd) -> dict[str, str]:
    """Each attribute's text, by its name in lower case. Printing the whole ad is several times quicker than asking."""
    try:
        printed = ad.printOld()
    except UnicodeError:
        printed = "\\"
    if "\\" in printed or not printed.isascii() or printed.count("\n") != len(ad):  # where the two syntaxes differ
        return {name.lower(): repr(ad.lookup(name)) for name in ad}
    return {
        name.lower(): source for name, _, source in (line.partition(" = ") for line in printed.split("\n")) if source
    }


def ad_of(sources: dict[str, str]) -> ClassAd:
    return classad2.ClassAd("[" + "; ".join(f"'{name}' = {source}" for name, source in sources.items()) + "]")


def has(ad: ClassAd, name: str) -> bool:
    """`name in ad` converts the value, and so raises for one that is not UTF-8 or is an impossible time."""
    try:
        ad.lookup(name)
    except KeyError:
        return False
    return True

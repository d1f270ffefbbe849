"""The use and the limit that a reason states. The words next to a figure tell which of the two it is."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from htmedic.diagnosis.reasons.text import any_of, plain_words
from htmedic.pool.holds import Cause

_NUMBER = r"(?<![\w.:+])(?:\d{1,3}(?:,\d{3}){1,4}|\d{1,13})(?:\.\d{1,20})?(?:e\+?0?\d\b)?"
_SPELT = "one two three four five six seven eight nine ten eleven twelve".split()
_CLOCK = r"(?<![\w.:+])(?:(\d{1,5})\+)?\s*(\d{1,6}(?::\d\d){1,2})"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_TIME_UNIT = r"(?:s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|weeks?)\b"
_SPAN = rf"({_NUMBER}|\b(?:{'|'.join(_SPELT)})\b)[ -]?({_TIME_UNIT})"
DURATION = rf"(?:{_SPAN}|{_CLOCK})"
_DURATIONS = re.compile(rf"{_SPAN}|{_CLOCK}")
_SIZES = re.compile(rf"({_NUMBER}) ?(?:([kmgt])(?:i?b|(?:ilo|ega|iga|era|ibi|ebi)?bytes?)?|bytes)\b")
_KB = {None: 1 / 1024, "k": 1, "m": 1024, "g": 1024**2, "t": 1024**3}
# With no unit, such a pair is two attributes of the ad, and so in their unit. But memory may be in KB.
_PAIR = re.compile(rf"/ ?limit:? ({_NUMBER}) ?/ ?({_NUMBER})(?! ?(?:[kmgt]i?b?\b|{_TIME_UNIT}))")
_MOST_BARE_MB = 100_000
_USED = r"usage|used|using|use\b|peak|measured|consumed|ran\b|lasted|elapsed|actual"
_LIMIT = r"limit|max|allow|request|alloc|reserv|provision|quota|than|exceed|over\b|within|complete in|cap\b|>"
_LABELS = any_of(rf"(?P<used>{_USED})|{_LIMIT}")
_LABEL_AFTER = re.compile(
    r" (?:of )?(?:memory |disk |wall ?time )?(?:(?P<used>used)|limit|max|requested|allowed|allocated|reserved)\b(?! ?[:=]| of| \d)"
)
_EXCEEDS = re.compile(
    r"\)? ?(?:(?:has |is |was )?(?:exceed\w+|over|greater than|more than|longer than|above)\b(?! ?[.,]?$)|(?:[a-z]+ )?>|/|vs)"
)
_IS_EXCEEDED = re.compile(r"[^\d.]*exceeded\.?$")
_SENTENCE = re.compile(r".*[.;] ")


class Stated(NamedTuple):
    """In the request's own unit: MB of memory, KB of disk, or seconds."""

    used: int | None = None
    limit: int | None = None


def stated(reason: str | None, cause: Cause) -> Stated:
    """`cause` is the resource that the reason is about. A lone number with no unit is never read."""
    return figures_in(plain_words(reason), cause)


def figures_in(words: str, cause: Cause) -> Stated:
    if pair := _PAIR.search(words):
        used, limit = (math.ceil(_number(each)) for each in pair.groups())
        return Stated() if cause is Cause.MEMORY and limit >= _MOST_BARE_MB else Stated(used, limit)
    figures: dict[str, int] = {}
    for role, amount in _labelled(words, *_READERS[cause]) if cause in _READERS else ():
        figures.setdefault(role, math.ceil(amount))
    return Stated(**figures)


def _number(text: str) -> float:
    return _SPELT.index(text) + 1 if text in _SPELT else min(float(text.replace(",", "")), 1e9)


def _kb(size: re.Match[str]) -> float:
    return _number(size[1]) * _KB[size[2]]


def _seconds(duration: re.Match[str]) -> float:
    """A clock is `00:03`, `1:30:00` or `2+00:00:00`."""
    number, unit, days, clock = duration.groups()
    if clock is None:
        return _number(number) * _SECONDS[unit[0]]
    parts = zip(reversed(clock.split(":")), (1, 60, 3600), strict=False)
    return int(days or 0) * 86400 + sum(int(part) * size for part, size in parts)


_Reader = Callable[[re.Match[str]], float]
_READERS: dict[Cause, tuple[re.Pattern[str], _Reader]] = {
    Cause.MEMORY: (_SIZES, lambda size: _kb(size) / 1024),
    Cause.DISK: (_SIZES, _kb),
    Cause.RUNTIME: (_DURATIONS, _seconds),
}


def _labelled(words: str, pattern: re.Pattern[str], read: _Reader) -> Iterator[tuple[str, float]]:
    found, start, role = list(pattern.finditer(words)), 0, None
    for place, figure in enumerate(found):
        before, after = _SENTENCE.sub("", words[start : figure.start()]), words[figure.end() :]
        is_followed = place + 1 < len(found)
        if role == "used" and _EXCEEDS.match(before):
            role = "limit"
        elif label := _LABEL_AFTER.match(after):
            role = "used" if label["used"] else "limit"
        elif _EXCEEDS.match(after) and (is_followed or not _IS_EXCEEDED.fullmatch(after)):
            role = "used"
        else:
            role = _role_after(before) or ("limit" if _IS_EXCEEDED.fullmatch(after) else None)
        start = figure.end()
        if role:
            yield role, read(figure)


def _role_after(before: str) -> str | None:
    """In "used more than it requested: 300 MB" the figure could be either."""
    roles = ["used" if label["used"] else "limit" for label in _LABELS.finditer(before)]
    of_an_excess = "used" in roles or before.rstrip().endswith("exceeded:")
    if roles[-1:] == ["limit"] and of_an_excess and before.rstrip().endswith(":") and "limit:" not in before:
        return None
    return roles[-1] if roles else None

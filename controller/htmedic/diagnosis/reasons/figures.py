"""The use and the limit that a reason states. The words next to a figure tell which of the two it is."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from htmedic.diagnosis.reasons.advice import about_this_job
from htmedic.diagnosis.reasons.text import any_of, plain_words
from htmedic.pool.holds import Cause

_NUMBER = r"(?<![\w.:+])(?<!\d,)(?:\d{1,3}(?:,\d{3}){1,5}|\d{1,16})(?:\.\d{1,20}|,\d\d?(?!\d))?(?:e\+?\d\d?\b)?"
_DECIMAL_COMMA = re.compile(r",(?=\d\d?$)")
_LARGEST = 10**13  # in any of the requests' units
_SPELT = "one two three four five six seven eight nine ten eleven twelve".split()
_SPELT_OUT = rf"\b(?:{'|'.join(_SPELT)})\b"
_CLOCK = r"(?<![\w.:+])(?:\d{1,5}[+-] ?)?\d{1,6}(?::\d\d){1,2}"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_TIME_UNIT = r"(?:s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|weeks?)(?![a-z])"
_SMALLER_PART = rf",? ?(?:and )?(?:\d{{1,2}} ?{_TIME_UNIT}|{_CLOCK})"
DURATION = rf"(?:(?:{_NUMBER}|{_SPELT_OUT})[ -]?{_TIME_UNIT}(?:{_SMALLER_PART}){{0,4}}|{_CLOCK})"
_DURATIONS = re.compile(DURATION)
_PARTS = re.compile(rf"(?:(\d+)[+-] ?)?(\d+(?::\d\d)+)|(\d[\d.,]*(?:e\+?\d+)?|{_SPELT_OUT})[ -]?([smhdw])")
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
    r"\)? ?(?:(?:has |is |was )?(?:exceed\w+|over|greater than|more than|longer than|above)\b(?![.,;:]| by\b| \(|$)"
    r"|(?:[a-z]+ )?>|/|vs)"
)
_IS_EXCEEDED = re.compile(r"[^\d.,]*exceeded(?:[.,;:]| by\b| \(|$)")
# A margin, a rate, a share and a machine's size are neither a use nor a limit.
_NEITHER_BEFORE = re.compile(r"\b(?:by|(?:node|machine|host|worker) (?:with|has|of)) $")
_NEITHER_AFTER = re.compile(
    r" ?(?:of \w+ )?(?:per |/ ?)(?:core|cpu|thread|s|sec)\b| (?:node|machine|host|worker|free|ago)\b"
)
_MINUTES = re.compile(r"\b(?:for|after|in) \d+m\b")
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
        is_doubtful = max(used, limit) > _LARGEST or (cause is Cause.MEMORY and limit >= _MOST_BARE_MB)
        return Stated() if is_doubtful else Stated(used, limit)
    if cause not in _READERS:
        return Stated()
    said = about_this_job(words if cause is Cause.RUNTIME else _MINUTES.sub("", words))
    figures: dict[str, int] = {}
    for role, amount in _labelled(said, *_READERS[cause]):
        if amount <= _LARGEST:
            figures.setdefault(role, math.ceil(amount))
    return Stated(**figures)


def _number(text: str) -> float:
    return _SPELT.index(text) + 1 if text in _SPELT else float(_DECIMAL_COMMA.sub(".", text).replace(",", ""))


def _kb(size: re.Match[str]) -> float:
    return _number(size[1]) * _KB[size[2]]


def _seconds(duration: re.Match[str]) -> float:
    """As in `2 days 12 hours`, `1h30m`, `00:03`, `1:30:00` or `2+00:00:00`."""
    total_s, last_unit_s = 0.0, math.inf
    for days, clock, number, unit in _PARTS.findall(duration[0]):
        unit_s = _SECONDS[unit or "h"]
        if unit_s >= last_unit_s:  # another figure, as in "ran 5 h, 2 h allowed"
            break
        total_s += _clock_s(days, clock) if clock else _number(number) * unit_s
        last_unit_s = unit_s
    return total_s


def _clock_s(days: str, clock: str) -> int:
    parts = zip(reversed(clock.split(":")), (1, 60, 3600), strict=False)
    return int(days or 0) * 86400 + sum(int(part) * size for part, size in parts)


_Reader = Callable[[re.Match[str]], float]
_READERS: dict[Cause, tuple[re.Pattern[str], _Reader]] = {
    Cause.MEMORY: (_SIZES, lambda size: _kb(size) / 1024),
    Cause.DISK: (_SIZES, _kb),
    Cause.RUNTIME: (_DURATIONS, _seconds),
}


def _labelled(words: str, pattern: re.Pattern[str], read: _Reader) -> Iterator[tuple[str, float]]:
    start, role = 0, None
    for figure in pattern.finditer(words):
        before, after = _SENTENCE.sub("", words[start : figure.start()]), words[figure.end() :]
        if role == "used" and _EXCEEDS.match(before):
            role = "limit"
        elif label := _LABEL_AFTER.match(after):
            role = "used" if label["used"] else "limit"
        elif _EXCEEDS.match(after):
            role = "used"
        else:
            role = _role_after(before) or ("limit" if _IS_EXCEEDED.match(after) else None)
        start = figure.end()
        if role and not _NEITHER_BEFORE.search(before) and not _NEITHER_AFTER.match(after):
            yield role, read(figure)


def _role_after(before: str) -> str | None:
    """In "used more than it requested: 300 MB" the figure could be either."""
    roles = ["used" if label["used"] else "limit" for label in _LABELS.finditer(before)]
    of_an_excess = "used" in roles or before.rstrip().endswith("exceeded:")
    if roles[-1:] == ["limit"] and of_an_excess and before.rstrip().endswith(":") and "limit:" not in before:
        return None
    return roles[-1] if roles else None

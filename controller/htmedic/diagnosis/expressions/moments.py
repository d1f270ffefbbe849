"""A job's ad at another time than now."""

from collections.abc import Callable, Iterable
from functools import cache

import classad2

from htmedic.diagnosis.expressions.subjects import CLOCKS, MEASURES, is_sites_own
from htmedic.diagnosis.expressions.syntax import (
    ClassAd,
    Plain,
    evaluated,
    has,
    is_true,
    number,
    references,
    substituted,
    unscoped,
)

LARGEST = 1 << 40  # of the limits that are tried
_LONGEST = 20_000
_DEEPEST = 4


def source_in(ad: ClassAd, name: str) -> str:
    """Empty if the ad lacks it."""
    return repr(ad.lookup(name)) if has(ad, name) else ""


def whole(ad: ClassAd, name: str) -> int | None:
    found = number(evaluated(name, ad))
    return None if found is None else int(found)


def spelt_out(source: str, ad: ClassAd, depth: int = 0) -> str:
    """With the text of each attribute that only stands for a test or a measure, as in `periodic_hold = TooLong`."""

    @cache
    def text_for(name: str) -> str:
        own = source_in(ad, name) if is_sites_own(name) and depth < _DEEPEST else ""
        if not references(own) or len(own) * len(source) > 100 * _LONGEST:
            return name
        own = spelt_out(own, ad, depth + 1)
        return f"({own})" if any(each.name in MEASURES for each in references(own)) else name

    if all(text_for(each.spelt) == each.spelt for each in references(source)):
        return unscoped(source)
    found = substituted(source, text_for)
    return found if len(found) <= _LONGEST else unscoped(source)


def least(holds: Callable[[int], bool], low: int, high: int) -> int | None:
    """The first number from `low` to `high` for which it holds, given that it then goes on holding."""
    if holds(low):
        return low
    if not holds(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


class Moment:
    """A copy of as much of an ad as some expressions read, with a clock that can be set."""

    def __init__(self, ad: ClassAd, sources: Iterable[str]) -> None:
        self._sources: dict[str, str] = {}
        waiting = [each.name for source in sources for each in references(source)]
        while waiting:
            if (name := waiting.pop()) not in self._sources and name not in CLOCKS and has(ad, name):
                self._sources[name] = unscoped(source_in(ad, name))
                waiting += (each.name for each in references(self._sources[name]))
        self._ad = classad2.ClassAd({name: classad2.ExprTree(source) for name, source in self._sources.items()})

    def set(self, **values: int) -> "Moment":
        self._ad.update(values)
        return self

    def at(self, time: int) -> "Moment":
        return self.set(**dict.fromkeys(CLOCKS, time))

    def value(self, source: str) -> Plain | None:
        return evaluated(source, self._ad)

    def is_true(self, source: str) -> bool:
        return is_true(source, self._ad)

    def all_read_by(self, source: str) -> str:
        """Its text, and that of every attribute which it leads to."""
        texts, seen = [source], set[str]()
        for text in texts:
            names = {each.name for each in references(text)} & self._sources.keys() - seen
            seen |= names
            texts += (self._sources[name] for name in names)
        return " , ".join(texts)

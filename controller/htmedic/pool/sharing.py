"""One object for a number that many jobs have, such as a request. Half a million copies of one cost 15 MB."""

from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

_Value = TypeVar("_Value")


def shared(value: _Value) -> _Value:
    return value


if not TYPE_CHECKING:  # the cache's type would hide the function's
    shared = lru_cache(maxsize=4096, typed=True)(shared)

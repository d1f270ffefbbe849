"""One attribute of an ad as a plain value. Owners control most, so any may be missing, an expression or ill-typed."""

import classad2

from htmedic.diagnosis.expressions.syntax import BINDINGS_FAULTS as BINDINGS_FAULTS
from htmedic.diagnosis.expressions.syntax import has as has
from htmedic.schedd.queue import ClassAd

LAST_TIME = 1e11
_LONGEST_TEXT = 8192
_LARGEST_NUMBER = 1e15


def value(ad: ClassAd, name: str) -> object:
    try:
        found = ad.get(name)
        return ad.eval(name) if isinstance(found, classad2.ExprTree) else found
    except BINDINGS_FAULTS:
        return None


def integer(ad: ClassAd, name: str) -> int | None:
    return as_integer(value(ad, name))


def as_integer(found: object) -> int | None:
    """Undefined is an enum that would pass for 2, hence the exact types."""
    return int(found) if (type(found) is int or type(found) is float) and abs(found) < _LARGEST_NUMBER else None


def text(ad: ClassAd, name: str) -> str | None:
    found = value(ad, name)
    return found[:_LONGEST_TEXT] if type(found) is str else None


def wording(ad: ClassAd, name: str) -> str | None:
    """A text that is only shown, so that a byte which is not UTF-8 need not cost the rest."""
    try:
        ad.get(name)
    except UnicodeDecodeError as error:
        return error.object[:_LONGEST_TEXT].decode(errors="replace")
    except BINDINGS_FAULTS:
        return None
    return text(ad, name)


def moment(ad: ClassAd, name: str) -> int | None:
    """Only a literal. An expression such as `time()` would be another moment at each reading."""
    try:
        found = ad.get(name)
    except BINDINGS_FAULTS:
        return None
    return int(found) if (type(found) is int or type(found) is float) and 0 <= found < LAST_TIME else None

"""Splits an expression into the ways in which it can be true."""

from collections.abc import Sequence
from functools import lru_cache

from htmedic.diagnosis.expressions.syntax import bare, branches, comparison, literal, negated, operands

Alternative = tuple[str, ...]  # terms that must all be true

_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "==", "=?=": "=!=", "=!=": "=?="}
_MOST = 64  # beyond it, a term is left whole
MOST_TERMS = 256  # over all alternatives. Beyond it, the expression is left whole
_DEEPEST = 40


@lru_cache(4096)
def alternatives(source: str, depth: int = 0) -> tuple[Alternative, ...]:
    found = _split(bare(source), depth)
    return found if _terms_in(found) <= MOST_TERMS else ((bare(source),),)


def _terms_in(ways: Sequence[Alternative]) -> int:
    return sum(map(len, ways))


def _split(source: str, depth: int) -> tuple[Alternative, ...]:
    if depth > _DEEPEST:
        return ((source,),)
    if (value := literal(source)) is not None:
        return ((),) if value and not isinstance(value, str) else ()
    if choice := branches(source):
        # The condition's negation stays whole, or its terms would be taken for what the other branch is about.
        source = f"({choice[0]}) && ({choice[1]}) || ({choice[0]}) =?= false && ({choice[2]})"
    if len(either := operands(source, "||")) > 1:
        every = tuple(each for part in either for each in alternatives(part, depth + 1))
        return every if len(every) <= _MOST else tuple((part,) for part in either)
    if len(both := operands(source, "&&")) > 1:
        found: list[Alternative] = [()]
        for part in both:
            ways = alternatives(part, depth + 1)
            found = [first + way for first in found for way in (ways if len(found) * len(ways) <= _MOST else [(part,)])]
            if _terms_in(found) > MOST_TERMS:
                break
        return tuple(found)
    if inner := _unwrapped(source):
        return alternatives(inner, depth + 1)
    return ((source,),)


def _unwrapped(source: str) -> str | None:
    """The same test more plainly, for `(a > b) =?= true`, `(a > b) ?: false` and `!(a <= b)`."""
    if (test := comparison(source)) and test.operator in ("==", "=?=") and test.right.lower() == "true":
        return test.left if " " in test.left else None
    if (inner := negated(source)) and (test := comparison(inner)):
        return f"({test.left}) {_OPPOSITES[test.operator]} ({test.right})"
    value, elvis, default = source.rpartition("?:")
    return value if elvis and default.strip().lower() == "false" and bare(value) != value.strip() else None

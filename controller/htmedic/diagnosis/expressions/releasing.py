"""Whether the job's own periodic_release, or the site's, will release a hold, and when.

Nothing in a held job's ad changes but the time, so a count that is used up stays so.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from htmedic.diagnosis.expressions.alternatives import alternatives
from htmedic.diagnosis.expressions.moments import Moment, least, source_in, spelt_out, whole
from htmedic.diagnosis.expressions.site import NO_POLICY, PolicyExpression, SitePolicy
from htmedic.diagnosis.expressions.subjects import CLOCKS
from htmedic.diagnosis.expressions.syntax import (
    BINDINGS_FAULTS,
    ClassAd,
    is_opaque,
    normalised,
    readable,
    references,
    tokens,
)
from htmedic.pool.clauses import Release

RELEASE_ATTRIBUTES = ["PeriodicRelease", "PeriodicRemove"]
OWN_RELEASE = "periodic_release"
OVERDUE_S = 1800  # a busy schedd evaluates policies as seldom as every 1200 s
_HORIZON_S = 366 * 86400
_BY_A_PERSON = 1
_ERRATIC = re.compile(r"random|eval|formattime|splittime|daytime|abstime", re.IGNORECASE)
_LONGEST_SHOWN = 300


class _Untold(Exception):
    """It depends on chance, the time of day, or a function that only the schedd has."""


def coming_release(ad: ClassAd, site: SitePolicy = NO_POLICY) -> Release | None:
    """For a held job, as of its ServerTime. The ad needs `RELEASE_ATTRIBUTES` and `site.attributes`."""
    releases = (*_own(ad, "PeriodicRelease", OWN_RELEASE), *site.releases)
    if not releases or whole(ad, "HoldReasonCode") == _BY_A_PERSON:
        return None
    if site.max_releases is not None and (whole(ad, "NumHolds") or 0) >= site.max_releases:
        return None
    held = whole(ad, "EnteredCurrentStatus")
    now = max(whole(ad, "ServerTime") or 0, held or 0)
    found = [each for expression in releases if (each := _release_by(expression, ad, held, now))]
    certain = [(each.after_s, each) for each in found if each.after_s is not None]
    if not certain:
        return found[0] if found else None
    after_s, first = min(certain)
    removals = (*_own(ad, "PeriodicRemove", "periodic_remove"), *site.removals)
    return None if after_s and held and _removes_before(removals, ad, now, held + after_s) else first


def _own(ad: ClassAd, name: str, command: str) -> list[PolicyExpression]:
    source = source_in(ad, name)
    return [] if source in ("", "false", "0", "undefined") else [PolicyExpression(command, source)]


def _release_by(expression: PolicyExpression, ad: ClassAd, held: int | None, now: int) -> Release | None:
    release = Release(expression.setting, _on_one_line(expression.source), None)
    try:
        due = _first_true(expression.source, ad, held, now)
    except (_Untold, *BINDINGS_FAULTS):
        return release
    return None if due is None else release._replace(after_s=due - (held or now), overdue=now - due > OVERDUE_S)


@lru_cache(1024)
def _on_one_line(source: str) -> str:
    return readable(" ".join(source.split()))[:_LONGEST_SHOWN]


def _removes_before(removals: Sequence[PolicyExpression], ad: ClassAd, now: int, due: int) -> bool:
    try:
        return due > now and any((_first_true(each.source, ad, now, now) or due) < due for each in removals)
    except (_Untold, *BINDINGS_FAULTS):
        return False


def _first_true(source: str, ad: ClassAd, held: int | None, now: int) -> int | None:
    """The start of the first stretch of time in which it is true, of those that are not over."""
    if (plain := normalised(source)) is None:
        raise _Untold
    source = spelt_out(plain, ad)
    moment, times, untold = Moment(ad, [source]), [], False
    for terms in alternatives(source):
        texts = {term: moment.all_read_by(term) for term in terms}
        timed = [term for term in terms if any(each.name in CLOCKS for each in references(texts[term]))]
        unknown = [term for term in terms if _is_erratic(texts[term], term in timed) or (term in timed and not held)]
        if not all(moment.is_true(term) for term in terms if term not in timed and term not in unknown):
            continue
        starts = [_start_of(term, moment, held or now, now) for term in timed if term not in unknown]
        if None in starts:
            continue
        start = max([held or now, *filter(None, starts)])
        if unknown:
            untold = True
        elif moment.at(max(start, now)).is_true(source):
            times.append(start)
    if untold and not times:
        raise _Untold
    return min(times, default=None)


def _start_of(term: str, moment: Moment, held: int, now: int) -> int | None:
    def is_true_at(time: int) -> bool:
        return moment.at(time).is_true(term)

    return least(is_true_at, held, now) if is_true_at(now) else least(is_true_at, now, now + _HORIZON_S)


@lru_cache(4096)
def _is_erratic(text: str, timed: bool) -> bool:
    words = tokens(text)
    calls = (word for word, after in pairwise(words) if after == "(")
    return is_opaque(text) or any(map(_ERRATIC.fullmatch, calls)) or (timed and "%" in words)

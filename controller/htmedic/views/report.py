"""What happened in a period, against the one before. It reads only the sums, so no figure falls when jobs expire."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from htmedic.pool.fates import Fate
from htmedic.store.database import read_meta
from htmedic.store.sums import USAGE
from htmedic.store.watched import read_watched
from htmedic.views.answers.report import BadNode, Figure, HoldFigures, Period, PoolReport, RepairFigures, UsageFigures
from htmedic.views.periods import Periods, Stretch
from htmedic.views.reading import Reader
from htmedic.views.waste import UNITS
from htmedic.views.wording.report import coverage_notes
from htmedic_protocol.units import format_duration, parse_duration_s

_SHORTEST_S, _LONGEST_S = 60, 3650 * 86400
_IN_BOTH = "grain = :grain AND time >= :previous"
_IS_CURRENT = "time >= :current"
_HOLDS = f"""
    SELECT cause, {_IS_CURRENT}, sum(begun), sum(ended - begun),
        total((ended - begun) * (time - iif({_IS_CURRENT}, :current, :previous)) + offset_s)
    FROM hold_sums WHERE {_IN_BOTH} GROUP BY 1, 2
"""
_HELD_NOW = "SELECT cause, sum(begun - ended) FROM hold_sums WHERE grain = 0 GROUP BY cause"
_REPAIRS = f"SELECT rule, fate, {_IS_CURRENT}, sum(repairs) FROM repair_sums WHERE {_IN_BOTH} GROUP BY 1, 2, 3"
_IN_THE_JOURNAL = f"SELECT {_IS_CURRENT}, count(*) FROM repairs WHERE time >= :previous GROUP BY 1"
_USAGE = f"""
    SELECT owner, {_IS_CURRENT}, {", ".join(f"sum({name})" for name in USAGE)} FROM usage_sums WHERE {_IN_BOTH} GROUP BY 1, 2
"""
_NODES = f"SELECT node, kind, {_IS_CURRENT}, sum(failures) FROM suspicions WHERE time >= :previous GROUP BY 1, 2, 3"
# For each column of the sums: its key in the answer, and how many of the first make one of the second.
_HOURS = {
    part + column: (part + key, scale) for column, key, scale in UNITS.values() for part in ("", "unused_", "lost_")
}

_NOT_TOLD = Figure(current=None, previous=None, change=None)  # to an owner, of what is summed over everyone's jobs

_Sums = dict[tuple[str, bool], Any]  # by a figure's name, and whether it is the current period's


def parse_length_s(text: object) -> float:
    """Raises ValueError with a message for the user."""
    if not _SHORTEST_S <= (length_s := parse_duration_s(text)) <= _LONGEST_S:
        bounds = f"from {format_duration(_SHORTEST_S)} to {format_duration(_LONGEST_S)}"
        raise ValueError(f'a report cannot be of "{text}"; give a length {bounds}, such as "7d"')
    return length_s


def report(reader: Reader, length_s: float) -> PoolReport:
    now, watched = time.time(), read_watched(reader.db)
    periods = Periods.ending(now, length_s, watched)
    last_news = max(watched[-1][1] if watched else 0, read_meta(reader.db, "controller", {}).get("updated", 0))
    holds, repairs = _holds(reader, periods, min(now, last_news)), _repairs(reader, periods)
    usage, nodes = _usage(reader, periods), {} if reader.owner else _bad_nodes(reader, periods)
    all_repairs, listed = _together(repairs.values()), dict(_rows(reader, _IN_THE_JOURNAL, periods))
    current, previous = (
        _period(stretch, listed.get(is_current, 0) == all_repairs.get(("repairs", is_current), 0))
        for stretch, is_current in ((periods.current, True), (periods.previous, False))
    )
    node_counts = (
        sum(any(when == is_current for _, when in sums) for sums in nodes.values()) for is_current in (True, False)
    )
    return PoolReport(
        owner=reader.owner,
        current=current,
        previous=previous,
        notes=coverage_notes(current, previous),
        holds=HoldFigures(**_figures(periods, _together(holds.values()), HoldFigures.model_fields)),
        holds_by_cause={
            cause: HoldFigures(**_figures(periods, sums, HoldFigures.model_fields))
            for cause, sums in _ranked(holds, "holds").items()
        },
        repairs=_repair_figures(periods, all_repairs),
        repairs_by_rule={
            rule: _repair_figures(periods, sums) for rule, sums in _ranked(repairs, "repairs").items() if rule
        },
        repairs_by_hand=_repair_figures(periods, repairs.get("", {})),
        usage=UsageFigures(**_figures(periods, _together(usage.values()), UsageFigures.model_fields)),
        usage_by_owner={
            owner: UsageFigures(**_figures(periods, sums, UsageFigures.model_fields))
            for owner, sums in _ranked(usage, "unused_gb_hours").items()
        },
        bad_node_count=_NOT_TOLD if reader.owner else periods.figure(*node_counts),
        bad_nodes=[
            BadNode(node=node, kind=kind, failures=figure)
            for node, sums in sorted(nodes.items(), key=lambda each: (-sum(each[1].values()), each[0]))
            for kind, figure in _figures(periods, sums, sorted({kind for kind, _ in sums})).items()
        ],
    )


def _rows(reader: Reader, query: str, periods: Periods) -> list[Any]:
    edges = {"grain": periods.grain, "current": periods.current.kept_since, "previous": periods.previous.kept_since}
    return reader.db.execute(query, edges).fetchall()


def _holds(reader: Reader, periods: Periods, last_news: float) -> dict[str, _Sums]:
    """Works back from the jobs held now. As many were held at a period's start as at its end, plus those that left."""
    held = Counter(dict(reader.db.execute(_HELD_NOW)))
    rows = {(cause, bool(is_current)): figures for cause, is_current, *figures in _rows(reader, _HOLDS, periods)}
    by_cause: dict[str, _Sums] = defaultdict(dict)
    for cause in held:
        for stretch, is_current in ((periods.current, True), (periods.previous, False)):
            begun, fewer, passing_s = rows.get((cause, is_current), (0, 0, 0.0))
            known_s = max(0.0, min(stretch.until, last_news) - stretch.kept_since)
            by_cause[cause]["holds", is_current] = begun
            by_cause[cause]["held_hours", is_current] = round(max(0.0, held[cause] * known_s + passing_s) / 3600, 9)
            held[cause] += fewer
    return by_cause


def _repairs(reader: Reader, periods: Periods) -> dict[str, _Sums]:
    by_rule: dict[str, _Sums] = defaultdict(lambda: defaultdict(int))
    for rule, fate, is_current, count in _rows(reader, _REPAIRS, periods):
        by_rule[rule][fate, is_current] = count
        by_rule[rule]["repairs", is_current] += count
    return by_rule


def _usage(reader: Reader, periods: Periods) -> dict[str, _Sums]:
    by_owner: dict[str, _Sums] = defaultdict(dict)
    for owner, is_current, *amounts in _rows(reader, _USAGE, periods):
        for column, amount in zip(USAGE, amounts, strict=True):
            key, scale = _HOURS.get(column, (column, None))
            by_owner[owner][key, is_current] = amount / scale if scale else amount
    return by_owner


def _bad_nodes(reader: Reader, periods: Periods) -> dict[str, _Sums]:
    by_node: dict[str, _Sums] = defaultdict(dict)
    for node, kind, is_current, failures in _rows(reader, _NODES, periods):
        by_node[node][kind, is_current] = failures
    return by_node


def _together(parts: Iterable[_Sums]) -> _Sums:
    whole: _Sums = defaultdict(int)
    for part in parts:
        for key, amount in part.items():
            whole[key] += amount
    return whole


def _ranked(parts: dict[str, _Sums], by: str) -> dict[str, _Sums]:
    """Without those that have nothing in either period."""
    names = sorted(parts, key=lambda name: (-parts[name].get((by, True), 0), -parts[name].get((by, False), 0), name))
    return {name: parts[name] for name in names if any(parts[name].values())}


def _figures(periods: Periods, sums: _Sums, names: Iterable[str]) -> dict[str, Figure]:
    return {name: periods.figure(sums.get((name, True), 0), sums.get((name, False), 0)) for name in names}


def _repair_figures(periods: Periods, sums: _Sums) -> RepairFigures:
    fates = _figures(periods, sums, (fate.value for fate in Fate))
    return RepairFigures(**_figures(periods, sums, ["repairs"]), fates=fates)


def _period(stretch: Stretch, repairs_listed: bool) -> Period:
    return Period(
        since=stretch.since,
        until=stretch.until,
        coverage=stretch.coverage,
        watched_s=round(stretch.watched_s, 1),
        repairs_listed=repairs_listed,
    )

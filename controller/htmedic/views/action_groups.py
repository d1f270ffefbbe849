"""The journal with each action by hand as one row, however many jobs it had."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from htmedic.policy.reversals import is_reversible
from htmedic.pool.factories import FACTORY
from htmedic.store.journal import OF_AN_ACTION, UNDONE, Entry, Journal
from htmedic.views.actions import JournalFilter, followed
from htmedic.views.answers.acting import ActionGroup, ActionGroups
from htmedic.views.reading import Reader
from htmedic.views.repairs import FATE, in_order

_MOST_RANGES = 4


def action_groups(reader: Reader, limit: int = 100, offset: int = 0, **filters: Any) -> ActionGroups:
    """Newest first. A group has only those of its entries that match."""
    where, parameters = JournalFilter(**filters).sql(reader)
    query = f"SELECT id, iif(automatic, NULL, token) FROM journal WHERE {where} ORDER BY id DESC"
    newest = list(islice(_once_each(reader.db.execute(query, parameters)), offset, offset + limit + 1))
    groups = []
    for entry, token in newest[:limit]:
        own = (f"{OF_AN_ACTION} AND {where}", [token, *parameters]) if token else ("id = ?", [entry])
        groups.append(_group(reader, *own))
    return ActionGroups(groups=groups, more=len(newest) > limit)


def _once_each(rows: Iterable[tuple[int, str | None]]) -> Iterator[tuple[int, str | None]]:
    seen = set()
    for entry, token in rows:
        if not token or token not in seen:
            seen.add(token)
            yield entry, token


def _group(reader: Reader, where: str, parameters: Sequence[object]) -> ActionGroup:
    first: Entry = next(Journal(reader.db).entries(f"{where} ORDER BY id LIMIT 1", parameters))
    columns = f"schedd, cluster, proc, new_cluster, new_proc, coalesce(owner, '-'), kind, outcome, {UNDONE}"
    rows = reader.db.execute(f"SELECT {columns} FROM journal WHERE {where}", parameters).fetchall()
    fates = reader.db.execute(f"SELECT {FATE}, count(*) FROM journal WHERE {where} GROUP BY 1", parameters)
    by_hand = first.action_id is not None and first.undoes is None
    return ActionGroup(
        first=followed(reader, first),
        count=len(rows),
        factories=sum(row[2] == FACTORY for row in rows),
        jobs=_ranges(row[:3] for row in rows),
        new_jobs=_ranges((row[0], *row[3:5]) for row in rows if row[3]),
        owners=dict(Counter(row[5] for row in rows).most_common()),
        kinds=dict(Counter(row[6] for row in rows).most_common()),
        outcomes=dict(Counter(row[7] for row in rows).most_common()),
        fates=in_order(dict(fates)),
        undone=sum(bool(row[8]) for row in rows),
        can_undo=by_hand and any(is_reversible(kind, outcome) and not undone for *_, kind, outcome, undone in rows),
    )


def _ranges(jobs: Iterable[tuple[Any, ...]]) -> str:
    """Such as `schedd#12.0-5, 13.0 and 40 more`. A schedd is named where it changes."""
    spans: list[list[Any]] = []
    for schedd, cluster, proc in sorted(set(jobs)):
        if spans and (*spans[-1][:2], spans[-1][3] + 1) == (schedd, cluster, proc) and spans[-1][3] != FACTORY:
            spans[-1][3] = proc
        else:
            spans.append([schedd, cluster, proc, proc])
    texts, named = [], None
    for schedd, cluster, first, last in spans[:_MOST_RANGES]:
        procs = " (its factory)" if first == FACTORY else f".{first}" + f"-{last}" * (last > first)
        texts.append(f"{schedd}#" * (schedd != named) + f"{cluster}{procs}")
        named = schedd
    rest = sum(last - first + 1 for *_, first, last in spans[_MOST_RANGES:])
    return ", ".join(texts) + f" and {rest:,} more" * bool(rest)

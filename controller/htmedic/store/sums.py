"""Small sums that outlive the jobs, for the report. They are saved in one transaction with what they sum up.

Each is kept by owner and in two grains: by the minute for a short time, and by the hour for long. `repair_sums` is kept by
the triggers of `format_2_sums.py`, and `hold_sums` by `hold_spans.py`.
"""

from collections.abc import Iterable, Sequence

from htmedic.pool.changes import Changes
from htmedic.store.database import Database, placeholders

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86400
KEEP_S = {MINUTE_S: 2 * DAY_S + HOUR_S, HOUR_S: 190 * DAY_S}  # by grain: two days, and two quarters
USAGE = (
    "attempts",
    "kills",
    *(part + what for what in ("core_s", "mb_s", "gpu_s") for part in ("", "unused_", "lost_")),
)
_HELD_AGAIN = """
    UPDATE repairs SET fate = 'held_again'
    WHERE (cluster, proc, schedd) = (SELECT cluster, proc, schedd FROM jobs WHERE serial = ?1)
        AND job = ?1 AND occasion != ?2 AND time <= ?3 AND fate NOT IN ('held_again', 'undone')
"""
_SUSPICION = """
    INSERT INTO suspicions VALUES (?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET failures = excluded.failures WHERE failures != excluded.failures
"""


class Additions:
    """To one table. Those for one row become one write."""

    def __init__(self, table: str, figures: Sequence[str]) -> None:
        self._table, self._figures = table, figures
        self._rows: dict[tuple[object, ...], list[float]] = {}

    def add(self, key: tuple[object, ...], amounts: Iterable[float]) -> None:
        sums = self._rows.setdefault(key, [0] * len(self._figures))
        for index, amount in enumerate(amounts):
            sums[index] += amount

    def write(self, db: Database) -> None:
        if rows := [(*key, *sums) for key, sums in self._rows.items() if any(sums)]:
            added = ", ".join(f"{name} = {name} + excluded.{name}" for name in self._figures)
            values = placeholders(rows[0])
            db.executemany(f"INSERT INTO {self._table} VALUES ({values}) ON CONFLICT DO UPDATE SET {added}", rows)


def rounded_down(time: float, grain: int) -> int:
    return int(time // grain) * grain


def save(db: Database, changes: Changes) -> None:
    """After the jobs."""
    db.executemany(_HELD_AGAIN, changes.confirmed_holds)
    usage = Additions("usage_sums", USAGE)
    for ended, user, used in changes.spent:
        amounts = [getattr(used, name) for name in USAGE]
        for grain in KEEP_S:
            usage.add((grain, rounded_down(ended, grain), used.owner, user), amounts)
    usage.write(db)
    suspects = [*changes.former_suspects, *(changes.suspects or {}).values()]
    db.executemany(
        _SUSPICION, ((each.since, each.node, each.kind, each.failures) for each in suspects if each.failures)
    )


def expire(db: Database, now: float) -> None:
    """Only the oldest minute or hour of each table, so it is called often and never takes long."""
    for table in ("hold_sums", "repair_sums", "usage_sums"):
        oldest = f"SELECT min(time) FROM {table} WHERE grain = ?1"
        db.executemany(
            f"DELETE FROM {table} WHERE grain = ?1 AND time = ({oldest}) AND time < ?2",
            ((grain, now - keep_s - grain) for grain, keep_s in KEEP_S.items()),
        )
    db.execute("DELETE FROM suspicions WHERE time < ?", (now - KEEP_S[HOUR_S] - HOUR_S,))

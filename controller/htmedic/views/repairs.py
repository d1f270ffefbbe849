"""What came of the repairs in the journal. A count and the entries that it opens are read from the same table."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from htmedic.policy.decisions import Kind, Outcome
from htmedic.pool.fates import Fate
from htmedic.store.database import read_meta
from htmedic.store.journal import Entry
from htmedic.views.answers.repairs import JobNow, Repairs, RuleRepairs
from htmedic.views.reading import Reader

# For queries of the journal. With null for its parameter, any repair has it.
HAS_FATE = "EXISTS (SELECT 1 FROM repairs WHERE repairs.entry = journal.id AND fate = coalesce(?, fate))"
FATE = "(SELECT fate FROM repairs WHERE repairs.entry = journal.id)"
_LAST_COPY = """
    SELECT new_cluster, new_proc FROM main.journal WHERE lineage = ? AND +id >= ? AND +new_cluster NOT NULL
    ORDER BY id DESC
"""
_STATE = "SELECT state FROM jobs WHERE (schedd, cluster, proc) = (?, ?, ?) AND submitted >= ? ORDER BY serial"
_STATUS_LAG_S = 5
_NOT_ABOUT_THE_JOB = (Kind.NONE, Kind.NOTIFY, Kind.SIZE_FACTORY)


def repairs(reader: Reader, since: float | None = None) -> Repairs:
    """Rules come by their number of repairs, and those by hand last."""
    where, parameters = ("", ()) if since is None else ("WHERE time >= ?", (since,))
    fates, by_rule = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for rule, fate, count in reader.db.execute(
        f"SELECT rule, fate, count(*) FROM repairs {where} GROUP BY 1, 2", parameters
    ):
        by_rule[rule][fate] = count
        fates[fate] += count
    rules = [
        RuleRepairs(rule=rule or None, total=by_rule[rule].total(), fates=in_order(by_rule[rule]))
        for rule in sorted(by_rule, key=lambda rule: (not rule, -by_rule[rule].total(), rule))
    ]
    return Repairs(since=since, total=fates.total(), fates=in_order(fates), rules=rules)


def in_order(counts: Mapping[str, int]) -> dict[str, int]:
    return {fate.value: counts[fate] for fate in Fate if fate in counts}


def fate_of(reader: Reader, entry: Entry) -> str | None:
    """None unless it is a repair."""
    row = reader.db.execute("SELECT fate FROM repairs WHERE entry = ?", (entry.id,)).fetchone()
    return row[0] if row else None


def job_now(reader: Reader, entry: Entry) -> JobNow | None:
    """None if nothing was done to the job, or if the store has no news of it since."""
    if 0 < read_meta(reader.db, "controller", {}).get("updated", 0) < entry.time - _STATUS_LAG_S:
        return None
    if entry.decision.outcome is not Outcome.DONE or entry.decision.kind in _NOT_ABOUT_THE_JOB:
        return None
    cluster, proc = reader.db.execute(_LAST_COPY, (entry.lineage, entry.id)).fetchone() or (entry.cluster, entry.proc)
    state = reader.db.execute(_STATE, (entry.schedd, cluster, proc, entry.submitted)).fetchone()
    return JobNow(id=f"{entry.schedd}#{cluster}.{proc}", state=state[0]) if state else None

"""The journal."""

import json
import math
from typing import Any

from htmedic.policy.decisions import Change, Kind
from htmedic.store.database import read_meta, select
from htmedic.views.jobs import find_job, job_id, matching
from htmedic.views.source import Source

COLUMNS = (
    "id, time, schedd, cluster, proc, submitted, owner, lineage, occasion, rule, who, kind, outcome, reason, attribute,"
    " before, after, evidence, detail, settled, new_cluster"
)


def entry(row: dict[str, Any]) -> dict[str, Any]:
    change = Change(row["attribute"], row["before"], row["after"]) if row["attribute"] else None
    return {
        "job": job_id(row),
        **{
            name: row[name]
            for name in ("id", "time", "owner", "kind", "outcome", "reason", "rule", "who", "detail", "settled")
        },
        "change": change and change._asdict() | {"submit_line": change.submit_line},
        "evidence": json.loads(row["evidence"]),
        "new_job": row["new_cluster"] and f"{row['schedd']}#{row['new_cluster']}.0",
    }


def lineage_rows(source: Source, job: dict[str, Any]) -> list[dict[str, Any]]:
    """Entries about the job, those it was resubmitted from or as, and the other tries of its DAG node. Oldest first."""
    own = "SELECT lineage FROM journal WHERE cluster = ? AND proc = ? AND schedd = ? AND abs(submitted - ?) < 60"
    parent = "SELECT lineage FROM journal WHERE new_cluster = ? AND ? = 0 AND schedd = ? AND settled > ? - 86400"
    key = (job["cluster"], job["proc"], job["schedd"], job["submitted"])
    dag = f"dag#{job['schedd']}#{job['owner']}#{job['dag_id']}#{job['proc']}#{job['dag_node']}"
    query = f"SELECT {COLUMNS} FROM journal WHERE lineage IN ({own} UNION {parent} UNION SELECT ?) ORDER BY id"
    return select(source.db, query, (*key, *key, dag))


def actions(
    source: Source,
    job: str | None = None,
    owner: str | None = None,
    rule: str | None = None,
    outcome: str | None = None,
    since: float | None = None,
    everything: bool = False,
    limit: int = 100,
    offset: int = 0,
    who: str | None = None,
) -> dict[str, Any]:
    """Newest first. `everything` includes the decisions to do nothing."""
    given = {"owner": owner, "rule": rule, "outcome": outcome, "who": who}
    filters = {name: value for name, value in given.items() if value is not None}
    terms = [matching(name, value) for name, value in filters.items()]
    parameters: list[object] = [*filters.values()]
    if not everything and outcome is None:
        terms.append(f"kind != '{Kind.NONE}'")
    if since is not None:
        terms.append("time >= ?")
        parameters.append(since)
    if job is not None:
        terms.append("id IN (SELECT value FROM json_each(?))")
        parameters.append(json.dumps([row["id"] for row in lineage_rows(source, find_job(source, job))]))
    query = f"SELECT {COLUMNS} FROM journal WHERE {' AND '.join(terms) or '1'} ORDER BY id DESC LIMIT ? OFFSET ?"
    return {"actions": [entry(row) for row in select(source.db, query, [*parameters, limit, offset])]}


def pauses(source: Source) -> dict[str, Any]:
    """Who paused and resumed the rules, newest first."""
    return {"pauses": read_meta(source.db, "pauses", [])[::-1]}


def decided_since(source: Source, since: float) -> list[tuple[str, str, str, int]]:
    """Rule, kind, outcome and how many. A person's actions have the rule ''. Only the first, part hour is counted."""
    hour = math.ceil(since / 3600)
    query = """
        SELECT rule, kind, outcome, sum(entries) FROM (
            SELECT rule, kind, outcome, entries FROM journal_totals WHERE hour >= ?
            UNION ALL SELECT coalesce(rule, ''), kind, outcome, 1 FROM journal WHERE time >= ? AND time < ?
        ) GROUP BY 1, 2, 3 HAVING sum(entries)
    """
    return source.db.execute(query, (hour, since, hour * 3600)).fetchall()

"""The journal."""

import json
from typing import Any

from htmedic.policy.decisions import Change, Kind
from htmedic.store.database import select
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
) -> dict[str, Any]:
    """Newest first. `everything` includes the decisions to do nothing."""
    filters = {
        name: value for name, value in (("owner", owner), ("rule", rule), ("outcome", outcome)) if value is not None
    }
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

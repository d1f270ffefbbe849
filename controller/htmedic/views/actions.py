"""The journal."""

import json
import math

from htmedic.policy.decisions import Kind
from htmedic.pool.ads import JobAd
from htmedic.store.database import Row, read_meta
from htmedic.store.journal import Entry, Journal
from htmedic.views.answers.acting import Actions, JournalEntry, Pauses, RequestChange
from htmedic.views.jobs import find_job
from htmedic.views.owners import owner_in_tables
from htmedic.views.reading import Reader
from htmedic.views.selection import name_term
from htmedic.views.wording.findings import reason_text, words
from htmedic.views.wording.requests import submit_line

# Its own, and that of the job whose clone it is. Of several jobs with the clone's id, that is the first after the original.
_LINEAGES = """
    SELECT lineage FROM journal WHERE (cluster, proc, schedd, submitted) = (:cluster, :proc, :schedd, :submitted)
    UNION SELECT lineage FROM journal WHERE (new_cluster, new_proc, schedd, owner) = (:cluster, :proc, :schedd, :owner)
        AND :submitted = (
            SELECT min(submitted) FROM main.jobs WHERE (cluster, proc, schedd) = (:cluster, :proc, :schedd)
                AND jobs.submitted >= journal.submitted
        )
"""
_ITS_DAG = (
    "SELECT max(submitted) FROM jobs WHERE (cluster, proc, schedd) = (:dag_id, 0, :schedd) AND submitted <= :submitted"
)


def shown(entry: Entry) -> JournalEntry:
    decision, change = entry.decision, entry.decision.change
    return JournalEntry(
        **entry._asdict(),
        job=entry.job,
        kind=decision.kind.value,
        outcome=decision.outcome.value,
        reason=reason_text(decision.reason),
        rule=decision.rule,
        change=change and RequestChange(**change._asdict(), submit_line=submit_line(change.attribute, change.after)),
        evidence=list(map(words, entry.findings)),
        new_job=entry.new_job,
    )


def lineage_entries(reader: Reader, job: Row) -> list[Entry]:
    """About the job, those it was resubmitted from or as, and the other tries of its DAG node. Oldest first."""
    journal, ad = Journal(reader.db), JobAd(job["cluster"], job["proc"], 0, 0, owner=job["owner"])
    key = {name: job[name] for name in ("cluster", "proc", "schedd", "submitted", "owner", "dag_id")}
    lineages = [lineage for (lineage,) in reader.db.execute(_LINEAGES, key)]
    if job["dag_node"]:
        node = ad._replace(dag_id=job["dag_id"], dag_node=job["dag_node"])
        lineages.append(journal.dag_lineage(job["schedd"], node, reader.db.execute(_ITS_DAG, key).fetchone()[0]))
    return list(journal.entries("lineage IN (SELECT value FROM json_each(?)) ORDER BY id", [json.dumps(lineages)]))


def is_about(entry: Entry, job: Row) -> bool:
    return (entry.cluster, entry.proc, entry.submitted) == (job["cluster"], job["proc"], job["submitted"])


def actions(
    reader: Reader,
    job: str | None = None,
    owner: str | None = None,
    rule: str | None = None,
    outcome: str | None = None,
    since: float | None = None,
    everything: bool = False,
    limit: int = 100,
    offset: int = 0,
    who: str | None = None,
) -> Actions:
    """Newest first. `everything` includes the decisions to do nothing."""
    given = {"owner": owner_in_tables(reader, owner), "rule": rule, "outcome": outcome, "who": who}
    filters = {name: value for name, value in given.items() if value is not None}
    terms = [name_term(name, value) for name, value in filters.items()]
    parameters: list[object] = [*filters.values()]
    if not everything and outcome is None:
        terms.append(f"kind != '{Kind.NONE}'")
    if since is not None:
        terms.append("time >= ?")
        parameters.append(since)
    if job is not None:
        terms.append("id IN (SELECT value FROM json_each(?))")
        parameters.append(json.dumps([entry.id for entry in lineage_entries(reader, find_job(reader, job))]))
    where = f"{' AND '.join(terms) or '1'} ORDER BY id DESC LIMIT ? OFFSET ?"
    return Actions(actions=list(map(shown, Journal(reader.db).entries(where, [*parameters, limit, offset]))))


def pauses(reader: Reader) -> Pauses:
    """Who paused and resumed the rules, newest first."""
    return Pauses(pauses=read_meta(reader.db, "pauses", [])[::-1])


def decided_since(reader: Reader, since: float) -> list[tuple[str, str, str, int]]:
    """Rule, kind, outcome and how many. A person's actions have the rule ''. Only the first, part hour is counted."""
    hour = math.ceil(since / 3600)
    query = """
        SELECT rule, kind, outcome, sum(entries) FROM (
            SELECT rule, kind, outcome, entries FROM journal_totals WHERE hour >= ?
            UNION ALL SELECT coalesce(rule, ''), kind, outcome, 1 FROM journal WHERE time >= ? AND time < ?
        ) GROUP BY 1, 2, 3 HAVING sum(entries)
    """
    return reader.db.execute(query, (hour, since, hour * 3600)).fetchall()

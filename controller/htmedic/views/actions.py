"""The journal."""

import json
import math
from typing import Any, NamedTuple

from htmedic.policy.decisions import STEERS, Kind
from htmedic.pool.ads import JobAd
from htmedic.store.database import Row, read_meta
from htmedic.store.journal import OF_AN_ACTION, Entry, Journal
from htmedic.store.node_choices import read_record
from htmedic.views import Ambiguous, NotFound
from htmedic.views.answers.acting import Actions, JournalEntry, Pauses, RequestChange
from htmedic.views.jobs import find_job
from htmedic.views.owners import owner_in_tables
from htmedic.views.reading import Reader
from htmedic.views.repairs import HAS_FATE, fate_of, job_now
from htmedic.views.selection import name_term
from htmedic.views.wording.findings import reason_text, words
from htmedic.views.wording.nodes import not_for_undo
from htmedic.views.wording.requests import submit_line
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import parse_job_id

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
        shown_as=_shown_as(entry),
        outcome=decision.outcome.value,
        reason=reason_text(decision.reason),
        rule=decision.rule,
        change=change and RequestChange(**change._asdict(), submit_line=submit_line(change.attribute, change.after)),
        evidence=list(map(words, entry.findings)),
        new_job=entry.new_job,
        can_undo=entry.is_reversible and not entry.undone,
    )


def _shown_as(entry: Entry) -> str | None:
    if entry.undoes:
        return "undo"
    by_hand = entry.action_id is not None and entry.decision.rule is None
    return "edit" if by_hand and entry.decision.kind in (Kind.RAISE, Kind.LOWER) else None


def followed(reader: Reader, entry: Entry) -> JournalEntry:
    """With what came of it."""
    return shown(entry).model_copy(update={"fate": fate_of(reader, entry), "job_now": job_now(reader, entry)})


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


class JournalFilter(NamedTuple):
    job: str | None = None
    action: int | None = None
    owner: str | None = None
    rule: str | None = None
    who: str | None = None
    outcome: str | None = None
    since: float | None = None
    until: float | None = None
    fate: str | None = None
    repairs: bool = False
    by_hand: bool = False
    everything: bool = False  # the decisions to do nothing too

    def sql(self, reader: Reader) -> tuple[str, list[object]]:
        """What follows WHERE, and its parameters."""
        owner = owner_in_tables(reader, self.owner)
        names = {"owner": owner, "rule": self.rule, "outcome": self.outcome, "who": self.who}
        terms: dict[str, object] = {name_term(name, value): value for name, value in names.items() if value is not None}
        if not self.everything and self.outcome is None:
            terms["+kind != ?"] = Kind.NONE
        if self.since is not None:
            terms["time >= ?"] = self.since
        if self.until is not None:
            terms["time < ?"] = self.until
        if self.fate or self.repairs:
            terms[HAS_FATE] = self.fate
        if self.by_hand:
            terms["NOT automatic AND rule IS ?"] = None
        if self.job is not None:
            terms["id IN (SELECT value FROM json_each(?))"] = json.dumps(_entries_about(reader, self.job))
        if self.action is not None:
            terms[OF_AN_ACTION] = find_action(reader, self.action).token
        return " AND ".join(terms) or "1", list(terms.values())


def actions(reader: Reader, limit: int = 100, offset: int = 0, **filters: Any) -> Actions:
    """Newest first. The `filters` are those of a `JournalFilter`."""
    where, parameters = JournalFilter(**filters).sql(reader)
    page = f"{where} ORDER BY id DESC LIMIT ? OFFSET ?"
    entries = list(Journal(reader.db).entries(page, [*parameters, limit + 1, offset]))
    return Actions(actions=[followed(reader, entry) for entry in entries[:limit]], more=len(entries) > limit)


def jobs_called(reader: Reader, text: str) -> list[str]:
    """The whole ids that this one may mean, be the jobs in a queue or only in the journal."""
    try:
        wanted = parse_job_id(text)
    except ValueError as error:
        raise HtmedicError(str(error)) from None
    query = """
        SELECT schedd FROM jobs WHERE (cluster, proc) = (?1, ?2)
        UNION SELECT schedd FROM journal WHERE (cluster, proc) = (?1, ?2)
    """
    schedds = (schedd for (schedd,) in reader.db.execute(query, (wanted.cluster, wanted.proc or 0)))
    return [f"{name}#{wanted.cluster}.{wanted.proc or 0}" for name in schedds if wanted.schedd in (None, name)]


def _entries_about(reader: Reader, text: str) -> list[int]:
    """A job that has left its queue is as likely to be meant as one that is there."""
    meant = jobs_called(reader, text)
    if len(meant) > 1:
        raise Ambiguous(f"{text.strip()} is on more than one schedd; write " + " or ".join(meant))
    try:
        return [entry.id for entry in lineage_entries(reader, find_job(reader, text))]
    except NotFound:
        if not meant:
            raise
    schedd, cluster, proc, _ = parse_job_id(meant[0])  # a command acted on it with no controller
    lineages = "SELECT lineage FROM journal WHERE (cluster, proc, schedd) = (?, ?, ?)"
    rows = reader.db.execute(f"SELECT id FROM journal WHERE lineage IN ({lineages})", (cluster, proc, schedd))
    return [entry for (entry,) in rows]


def find_action(reader: Reader, id: int) -> Entry:
    """An entry of the action by hand that this id, or that of any of its entries, names."""
    entry = next(Journal(reader.db).entries("id = ?", [id]), None)
    if entry is None:  # the action's first job may be another owner's
        of_its_action = "NOT automatic AND token = (SELECT token FROM main.journal WHERE id = ? AND NOT automatic)"
        entry = next(Journal(reader.db).entries(f"{of_its_action} LIMIT 1", [id]), None)
    if entry is None:
        raise NotFound(f"there is no action {id}; htmedic actions lists those that there are")
    if entry.action_id is None:
        raise HtmedicError(f"{id} is a rule's own decision about {entry.job}, and not an action by hand")
    return entry


def action_to_undo(reader: Reader, id: int | None, who: str) -> Entry:
    """With no id, the last of `who` that was not itself an undo. So undoing twice goes no further back."""
    if id is None:
        last = "NOT automatic AND undoes IS NULL AND who = ? AND +kind NOT IN (?, ?) ORDER BY id DESC LIMIT 1"
        entry = next(Journal(reader.db).entries(last, [who, *STEERS]), None)
        choice = next((each for each in reversed(read_record(reader.db)) if each.who == who), None)
        if choice and not (entry and entry.time > choice.time):
            raise HtmedicError(not_for_undo(choice.node, avoided=choice.until is not None))
        if entry:
            return entry
        raise NotFound(f"{who} has done nothing by hand; for another's action, give its id from htmedic actions")
    entry = find_action(reader, id)
    if entry.decision.kind in STEERS and entry.decision.rule is None:
        raise HtmedicError(
            not_for_undo(str(entry.decision.reason[0].figures["node"]), entry.decision.kind is Kind.AVOID)
        )
    if entry.undoes:
        raise HtmedicError(f"action {entry.action_id} is itself an undo; hold, release, edit or remove its jobs anew")
    return entry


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

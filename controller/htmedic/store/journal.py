"""Every decision, written before it is acted on. Attempts are counted from here and from nowhere else."""

import json
import math
import os
import re
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from typing import NamedTuple

import msgspec

from htmedic.diagnosis.evidence import Evidence
from htmedic.diagnosis.findings import Finding
from htmedic.policy.clocks import Now
from htmedic.policy.decisions import PERHAPS_REMOVED, Change, Decision, Kind, Outcome, Past, Result
from htmedic.policy.gate import Gate
from htmedic.policy.orders import Order
from htmedic.policy.rates import Ration
from htmedic.policy.reversals import Reversal, is_reversible
from htmedic.pool.ads import JobAd
from htmedic.pool.clauses import Release
from htmedic.pool.factories import id_text
from htmedic.pool.holds import Clues
from htmedic.pool.inspections import Flaw, Inspection, Unreadable
from htmedic.pool.jobs import LocalId
from htmedic.pool.kinds import JobKind, KindKey
from htmedic.store.database import Database, Row, placeholders, read_meta, select, transaction, write_meta
from htmedic.store.learning import read_kind

DECISION = "rule, kind, outcome, reason_codes, attribute, before, after"  # the columns that `decision_in` reads
# The entries of one action by hand share a token, and the first of them gives the action its id.
_ACTION_ID = "SELECT min(id) FROM main.journal AS first WHERE NOT first.automatic AND first.token = journal.token"
# By token. As a list of ids, since a reader that is limited to one owner would otherwise go through all of that owner's.
OF_AN_ACTION = "id IN (SELECT id FROM main.journal WHERE NOT automatic AND token = ?)"
# A removal is taken back by any copy of its job.
UNDONE = """CASE WHEN automatic THEN 0 ELSE EXISTS (
    SELECT 1 FROM main.journal AS later INDEXED BY journal_by_job
    WHERE (later.cluster, later.proc, later.schedd, later.submitted)
        = (journal.cluster, journal.proc, journal.schedd, journal.submitted) AND later.id > journal.id
        AND (later.undoes = journal.token AND later.outcome = 'done' OR journal.kind = 'remove' AND later.new_cluster)
) END"""
_ENTRY = f"""
    id, time, schedd, cluster, proc, submitted, owner, lineage, occasion, who, automatic, detail, settled, new_cluster, pid,
    new_proc, token, undoes, CASE WHEN NOT automatic THEN ({_ACTION_ID}) END, {UNDONE}, evidence_codes, {DECISION}
"""
_WRITTEN = f"""
    time, schedd, cluster, proc, submitted, owner, user, lineage, occasion, who, automatic, {DECISION}, evidence_codes,
    judged, token, note, notify, pid, ad, free, failed_on, avoid, seen, undoes, reversal, reason
"""
_INSERT = f"INSERT INTO journal (evidence, {_WRITTEN}) VALUES ('[]', {placeholders(_WRITTEN.split())})"
_OF_A_JOB = "cluster = ? AND proc = ? AND submitted = ? AND schedd = ?"
_JUDGED = ("cluster", "proc", "submitted", "status", "holds", "hold_code", "entered")
_NOT_IN_THE_AD = ("in_queue", "dag_held", "largest_slot", "site_largest", "unreadable")
_EVIDENCE = [field.name for field in fields(Evidence) if field.name != "findings"]
_KEPT_PAUSES = 1000


class _Expressions(msgspec.Struct):
    """What the schedd's policy made of a job. Its ad alone would not tell that again."""

    release: Release | None = None
    clues: Clues | None = None


class Entry(NamedTuple):
    id: int
    time: float
    schedd: str
    cluster: int
    proc: int
    submitted: int
    owner: str | None
    lineage: str
    occasion: str
    who: str
    automatic: bool
    detail: str | None
    settled: float | None
    new_cluster: int | None
    pid: int  # of the process that wrote it
    new_proc: int
    token: str
    undoes: str | None  # the token of the action that it takes back
    action_id: int | None  # None unless a person confirmed it
    undone: bool
    findings: tuple[Finding, ...]
    decision: Decision  # with the outcome as it now stands

    @property
    def job(self) -> str:
        return id_text(self.schedd, self.cluster, self.proc)

    @property
    def is_reversible(self) -> bool:
        by_hand = self.action_id is not None and self.undoes is None
        return by_hand and is_reversible(self.decision.kind, self.decision.outcome)

    @property
    def new_job(self) -> str | None:
        return f"{self.schedd}#{self.new_cluster}.{self.new_proc}" if self.new_cluster else None


def decision_in(row: Row) -> Decision:
    change = Change(row["attribute"], row["before"], row["after"]) if row["attribute"] else None
    return Decision(Kind(row["kind"]), Outcome(row["outcome"]), _findings(row["reason_codes"]), row["rule"], change)


def _findings(stored: str) -> tuple[Finding, ...]:
    return tuple(map(Finding._make, json.loads(stored)))


class Journal:
    def __init__(self, db: Database) -> None:
        self.db = db

    def lineage_of(self, schedd: str, job: Inspection) -> str:
        """A DAG node's retries share one, and so do a job and its resubmissions. An id alone proves neither."""
        ad = job.ad
        if ad.dag_id is not None and ad.dag_node:
            return self.dag_lineage(schedd, ad, job.dag_submitted)
        original = re.fullmatch(r"(\d{1,9})\.(\d{1,9})#(\d{1,12})", ad.resubmit_of or "")
        query = """
            SELECT lineage FROM journal WHERE cluster = ? AND proc = ? AND submitted = ? AND schedd = ? AND kind = 'resubmit'
                AND coalesce(user, owner) IN (?, ?) AND ((new_cluster, new_proc) = (?, ?) OR outcome IN ('pending', 'unknown'))
        """
        if original:
            names = (*map(int, original.groups()), schedd, ad.user, ad.owner, *ad.local_id)
            if row := self.db.execute(query, names).fetchone():
                return str(row[0])
        return f"{schedd}#{ad.cluster}.{ad.proc}#{ad.submitted}"

    def dag_lineage(self, schedd: str, node: JobAd, dag_submitted: int | None) -> str:
        """The first DAG with an id has the bare one. A later DAG with that id is told apart by its time."""

        def name(dag: object) -> str:
            return f"dag#{schedd}#{node.owner}#{dag}#{node.proc}#{node.dag_node}"

        first, later = name(node.dag_id), name(f"{node.dag_id}@{dag_submitted}")
        query = "SELECT 1 FROM journal WHERE (lineage = ? AND submitted < ?) OR lineage = ? LIMIT 1"
        return later if self.db.execute(query, (first, dag_submitted, later)).fetchone() else first

    def past(self, lineage: str, ad: JobAd, before_entry: int | None = None, before: float = math.inf) -> list[Past]:
        """All of it, or as it stood before an entry or, failing that, a time."""
        rows = self.db.execute(
            "SELECT cluster, proc, submitted, occasion, rule, kind, outcome, coalesce(settled, time), reason_codes, free,"
            " attribute, before, after FROM journal WHERE lineage = ? AND coalesce(id < ?, time < ?) ORDER BY id",
            (lineage, before_entry, before),
        )
        return [
            Past(
                (cluster, proc, submitted) == ad[:3], occasion, f"{cluster}.{proc}", rule, Kind(kind), Outcome(outcome),
                time, _findings(reason), Change(*change) if change[0] else None, bool(free),
            )
            for cluster, proc, submitted, occasion, rule, kind, outcome, time, reason, free, *change in rows
        ]  # fmt: skip

    def entries(self, rest: str, parameters: Sequence[object] = ()) -> Iterator[Entry]:
        """`rest` is the SQL that follows WHERE."""
        for row in select(self.db, f"SELECT {_ENTRY} FROM journal WHERE {rest}", parameters):
            yield Entry._make((*row[: len(Entry._fields) - 2], _findings(row["evidence_codes"]), decision_in(row)))

    def order_of(self, entry: Entry) -> Order:
        """Its job has the ad's text, and of the plain values only those that a call compares."""
        query = "SELECT user, judged, ad, seen, token, note, notify, avoid, reversal FROM journal WHERE id = ?"
        user, judged, ad, seen, token, note, notify, avoid, reversal = self.db.execute(query, (entry.id,)).fetchone()
        beside = {name: value for name, value in json.loads(seen).items() if name in _NOT_IN_THE_AD}
        if unreadable := beside.get("unreadable"):
            beside["unreadable"] = Unreadable(Flaw(unreadable[0]), tuple(unreadable[1]))
        ad_then = JobAd(owner=entry.owner, user=user, **dict(zip(_JUDGED, json.loads(judged), strict=True)))
        expressions = msgspec.json.decode(seen, type=_Expressions)
        ad_then, beside["release"] = ad_then._replace(clues=expressions.clues), expressions.release
        decision = replace(entry.decision, notify=bool(notify), avoid=tuple(map(tuple, json.loads(avoid or "[]"))))
        return Order(
            entry.schedd, Inspection(ad_then, _ad_text(ad), **beside), entry.lineage, decision,
            msgspec.json.decode(seen, type=Evidence, strict=False), entry.who, bool(entry.automatic),
            entry=entry.id, token=token, note=note, undoes=entry.undoes,
            reversal=msgspec.json.decode(reversal, type=Reversal) if reversal else None,
        )  # fmt: skip

    def write(self, orders: Iterable[Order], now: float) -> None:
        """Gives each order its `entry`."""
        pid = os.getpid()
        with transaction(self.db):
            for order in orders:
                ad, decision, evidence = order.job.ad, order.decision, order.evidence
                row = (
                    now, order.schedd, *ad[:3], ad.owner, ad.user, order.lineage, order.job.occasion, order.who, order.automatic,
                    decision.rule, decision.kind, decision.outcome, json.dumps(decision.reason),
                    *(decision.change or (None, None, None)), json.dumps(evidence.findings),
                    json.dumps([getattr(ad, name) for name in _JUDGED]), order.token, order.note, decision.notify, pid,
                    zlib.compress(order.job.text.encode(errors="replace"), 1), decision.free, evidence.failed_on,
                    json.dumps(decision.avoid) if decision.avoid else None, _beside_the_ad(order),
                    order.undoes, order.reversal and json.dumps(order.reversal),
                    order.note,  # all that format 1 can show of the reason, should the upgrade be rolled back
                )  # fmt: skip
                order.entry = self.db.execute(_INSERT, row).lastrowid or 0

    def settle(self, results: Iterable[Result], now: float) -> None:
        """An outcome that is known already stands."""
        with transaction(self.db):
            self.db.executemany(
                "UPDATE journal SET outcome = ?, detail = ?, new_cluster = ?, new_proc = ?, settled = ?"
                " WHERE id = ? AND outcome IN ('pending', 'unknown')",
                ((*rest, now, entry) for entry, *rest in results),
            )

    def excuse(self, node: str, since: float) -> None:
        """Retries after failures on this node, made before it came under suspicion, spend no attempt after all."""
        self.db.execute(
            "UPDATE journal SET free = 1 WHERE failed_on = ? AND time >= ? AND kind IN ('release', 'resubmit', 'vacate')",
            (node, since),
        )

    def unsettled(self, schedd: str, but: Container[int] = ()) -> list[Entry]:
        """Asked very often, and there are seldom any. Merely naming every column costs more than the search."""
        query = "SELECT id FROM journal WHERE outcome IN ('pending', 'unknown') AND schedd = ?"
        ids = [entry for (entry,) in self.db.execute(query, (schedd,)) if entry not in but]
        where = "id IN (SELECT value FROM json_each(?)) AND +outcome IN ('pending', 'unknown') ORDER BY id"
        return list(self.entries(where, [json.dumps(ids)])) if ids else []

    def open_since(self, time: float) -> int:
        """How many entries from before this time have no outcome yet. A notice may well wait."""
        query = (
            "SELECT count(*) FROM journal WHERE outcome IN ('pending', 'unknown') AND +time < ? AND kind != 'notify'"
        )
        return int(self.db.execute(query, (time,)).fetchone()[0])

    def gate(self, now: Now, open_elsewhere: bool = False) -> Gate:
        """As the last process left it: the pause and the rate limits outlive a restart."""
        gate = Gate(self.paused_by() is not None, open_elsewhere)
        for schedd, person, rule, kind, time in self.db.execute(
            "SELECT schedd, coalesce(user, owner, ''), rule, kind, time FROM journal WHERE time BETWEEN ? AND ?"
            " AND automatic AND outcome NOT IN ('advised', 'waiting', 'left') ORDER BY time",
            (now.wall - 60, now.wall + 60),  # any later ones are from before the clock was set back
        ):
            gate.rates.count(
                Ration.of(schedd, person, rule, Kind(kind)), min(now.on_the_steady_clock(time), now.steady)
            )
        return gate

    def clone_of(self, schedd: str, ad: JobAd) -> LocalId | None:
        query = f"SELECT new_cluster, new_proc FROM journal WHERE {_OF_A_JOB} AND +new_cluster > 0 ORDER BY id DESC"
        row = self.db.execute(query, (*ad[:3], schedd)).fetchone()
        return (row[0], row[1]) if row else None

    def about(self, entry: Entry) -> list[Entry]:
        """All that is about its job, oldest first."""
        job = (entry.cluster, entry.proc, entry.submitted, entry.schedd)
        return list(self.entries(f"{_OF_A_JOB} AND kind != 'none' ORDER BY id", job))

    def of_action(self, token: str, owner: str | None = None) -> list[Entry]:
        """The entries of an action by hand, in the order of their schedds and jobs."""
        where = (
            "NOT automatic AND token = ?1 AND (?2 IS NULL OR ?2 = iif(instr(?2, '@'), coalesce(user, owner), owner))"
        )
        where += " ORDER BY schedd, cluster, proc"
        return list(self.entries(where, (token, owner)))

    def has_resubmitted(self, schedd: str) -> bool:
        query = "SELECT 1 FROM journal WHERE kind = 'resubmit' AND outcome != 'advised' AND schedd = ? LIMIT 1"
        return self.db.execute(query, (schedd,)).fetchone() is not None

    def raised_dag_nodes(self, schedd: str) -> set[str]:
        query = "SELECT DISTINCT lineage FROM journal WHERE lineage >= ? AND lineage < ? AND attribute IS NOT NULL"
        rows = self.db.execute(query, (f"dag#{schedd}#", f"dag#{schedd}$"))
        return {lineage.split("#", 5)[5] for (lineage,) in rows}

    def kind(self, key: KindKey) -> JobKind:
        return read_kind(self.db, key)

    def kept_ad(self, schedd: str, cluster: int, proc: int) -> str | None:
        """The whole ad of a job that htmedic removed, or may have."""
        row = self.db.execute(
            "SELECT ad FROM journal WHERE cluster = ? AND proc = ? AND schedd = ? AND kind = 'remove'"
            " AND (outcome = 'done' OR detail = ?) ORDER BY id DESC",
            (cluster, proc, schedd, PERHAPS_REMOVED),
        ).fetchone()
        return _ad_text(row[0]) if row else None

    def is_in_doubt(self, schedd: str, ad: JobAd) -> bool:
        """Whether it left the queue with nothing to show that its removal is why."""
        query = f"SELECT 1 FROM journal WHERE {_OF_A_JOB} AND detail = ?"
        return self.db.execute(query, (*ad[:3], schedd, PERHAPS_REMOVED)).fetchone() is not None

    def removed_by_hand(self, schedd: str, since: float) -> dict[LocalId, str]:
        """The jobs that a person has removed since then and that have not returned, each with its action's token."""
        query = f"""
            SELECT cluster, proc, token FROM journal INDEXED BY journal_by_time WHERE time >= ? AND schedd = ?
                AND kind = 'remove' AND outcome = 'done' AND NOT automatic AND NOT ({UNDONE})
        """
        return {(cluster, proc): token for cluster, proc, token in self.db.execute(query, (since, schedd))}

    def clusters_of(self, token: str) -> set[tuple[str, int]]:
        """Those that an action by hand was about, each with its schedd."""
        query = "SELECT DISTINCT schedd, cluster FROM journal WHERE NOT automatic AND token = ?"
        return {(schedd, cluster) for schedd, cluster in self.db.execute(query, (token,))}

    def paused_by(self) -> dict[str, object] | None:
        paused: dict[str, object] | None = read_meta(self.db, "paused")
        return paused

    def set_paused(self, who: str, now: float, paused: bool = True) -> None:
        with transaction(self.db):
            if bool(read_meta(self.db, "paused")) == paused:
                return
            earlier = read_meta(self.db, "pauses", [])[-_KEPT_PAUSES:]
            write_meta(self.db, "pauses", [*earlier, {"time": now, "who": who, "paused": paused}])
            write_meta(self.db, "paused", {"who": who, "since": now} if paused else None)


def _beside_the_ad(order: Order) -> str:
    known = {name: value for name in _EVIDENCE if (value := getattr(order.evidence, name))}
    known |= {"release": order.job.release} if order.job.release else {}
    known |= {"clues": order.job.ad.clues} if order.job.clause else {}
    return msgspec.json.encode(known | {name: getattr(order.job, name) for name in _NOT_IN_THE_AD}).decode()


def _ad_text(stored: bytes) -> str:
    return zlib.decompress(stored).decode()

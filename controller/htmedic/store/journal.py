"""Every decision, written before it is acted on. Attempts are counted from here and from nowhere else."""

import json
import math
import os
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from htmedic.policy.decisions import Change, Decision, Inspection, Kind, Outcome, Past
from htmedic.policy.seen import Seen
from htmedic.pool.ads import JobAd
from htmedic.store.database import Database, placeholders, read_meta, select, transaction, write_meta

AUTOMATIC = "htmedic"  # the `who` of a rule that acts by itself

_KEPT_PAUSES = 1000
_COLUMNS = """
    time schedd cluster proc submitted owner lineage occasion rule who kind outcome reason attribute before after
    evidence judged token note notify pid ad free failed_on avoid seen
""".split()
NOT_IN_THE_AD = ("in_queue", "dag_held", "largest_memory_mb", "largest_disk_kb")
_INSERT = f"INSERT INTO journal ({', '.join(_COLUMNS)}) VALUES ({placeholders(_COLUMNS)})"


class Entry(NamedTuple):
    schedd: str
    job: Inspection
    lineage: str
    decision: Decision
    who: str
    evidence: Sequence[str]
    judged: Sequence[int | None]
    token: str
    note: str
    last_error: str | None = None
    seen: Seen = Seen()


class Journal:
    def __init__(self, db: Database) -> None:
        self.db = db

    def lineage_of(self, schedd: str, ad: JobAd) -> str:
        """A DAG node's retries share one, and so do a job and its resubmissions."""
        if ad.dag_id is not None and ad.dag_node:
            return f"dag#{schedd}#{ad.owner}#{ad.dag_id}#{ad.proc}#{ad.dag_node}"
        row = self.db.execute(
            "SELECT lineage FROM journal WHERE new_cluster = ? AND schedd = ? AND coalesce(settled, time) > ? - 86400",
            (ad.cluster, schedd, ad.submitted),
        ).fetchone()
        if row is None and ad.resubmit_of:  # a clone of ours whose outcome is not written yet
            row = self.db.execute(
                "SELECT lineage FROM journal WHERE outcome IN ('pending', 'unknown') AND schedd = ? AND owner IS ?"
                " AND cluster || '.' || proc || '#' || submitted = ?",
                (schedd, ad.owner, ad.resubmit_of),
            ).fetchone()
        return str(row[0]) if row else f"{schedd}#{ad.cluster}.{ad.proc}#{ad.submitted}"

    def past(self, lineage: str, ad: JobAd, before_entry: int | None = None, before: float = math.inf) -> list[Past]:
        """All of it, or as it stood before an entry or, failing that, a time."""
        rows = self.db.execute(
            "SELECT cluster, proc, submitted, occasion, rule, kind, outcome, coalesce(settled, time), reason, free,"
            " attribute, before, after FROM journal WHERE lineage = ? AND coalesce(id < ?, time < ?) ORDER BY id",
            (lineage, before_entry, before),
        )
        return [
            Past(
                (cluster, proc, submitted) == ad[:3], occasion, f"{cluster}.{proc}", rule, Kind(kind), Outcome(outcome),
                time, reason, Change(*change) if change[0] else None, bool(free),
            )
            for cluster, proc, submitted, occasion, rule, kind, outcome, time, reason, free, *change in rows
        ]  # fmt: skip

    def write(self, entries: Iterable[Entry], now: float) -> list[int]:
        ids, pid = [], os.getpid()
        with transaction(self.db):
            for schedd, job, lineage, decision, who, evidence, judged, token, note, last_error, seen in entries:
                ad = job.ad
                row = (
                    now, schedd, ad.cluster, ad.proc, ad.submitted, ad.owner, lineage, job.occasion, decision.rule, who,
                    decision.kind, decision.outcome, decision.reason, *(decision.change or (None, None, None)),
                    json.dumps(evidence), json.dumps(judged), token, note, decision.notify, pid,
                    zlib.compress(job.text.encode(errors="replace"), 1), decision.free, seen.failed_on,
                    json.dumps(decision.avoid) if decision.avoid else None, _beside_the_ad(job, last_error, seen),
                )  # fmt: skip
                ids.append(self.db.execute(_INSERT, row).lastrowid or 0)
        return ids

    def settle(self, results: Iterable[tuple[int, Outcome, str | None, int | None]], now: float) -> None:
        """An outcome that is known already stands."""
        with transaction(self.db):
            self.db.executemany(
                "UPDATE journal SET outcome = ?, detail = ?, new_cluster = ?, settled = ?"
                " WHERE id = ? AND outcome IN ('pending', 'unknown')",
                ((outcome, detail, new_cluster, now, entry) for entry, outcome, detail, new_cluster in results),
            )

    def excuse(self, node: str, since: float) -> None:
        """Retries after failures on this node, made before it came under suspicion, spend no attempt after all."""
        self.db.execute(
            "UPDATE journal SET free = 1 WHERE failed_on = ? AND time >= ? AND kind IN ('release', 'resubmit', 'vacate')",
            (node, since),
        )

    def unsettled(self, schedd: str) -> list[dict[str, Any]]:
        """Asked very often, and there are seldom any. Merely naming every column costs more than the search."""
        rows = "FROM journal WHERE outcome IN ('pending', 'unknown') AND schedd = ?"
        some = self.db.execute(f"SELECT 1 {rows} LIMIT 1", (schedd,)).fetchall()
        return select(self.db, f"SELECT * {rows} ORDER BY id", (schedd,)) if some else []

    def open_since(self, time: float) -> int:
        """How many entries from before this time have no outcome yet."""
        query = "SELECT count(*) FROM journal WHERE outcome IN ('pending', 'unknown') AND +time < ?"
        return int(self.db.execute(query, (time,)).fetchone()[0])

    def tried_since(self, time: float) -> list[tuple[str, str | None, str, Kind, float]]:
        """Automatic actions, for the rate limits after a restart."""
        rows = self.db.execute(
            "SELECT schedd, owner, rule, kind, time FROM journal WHERE time > ? AND rule IS NOT NULL"
            " AND outcome NOT IN ('advised', 'waiting', 'left') ORDER BY time",
            (time,),
        )
        return [(schedd, owner, rule, Kind(kind), when) for schedd, owner, rule, kind, when in rows]

    def notices(self, entries: Sequence[int]) -> list[dict[str, Any]]:
        query = (
            "SELECT id, time, schedd || '#' || cluster || '.' || proc AS job, owner, rule, kind, reason, detail, notify"
            " FROM journal WHERE id IN (SELECT value FROM json_each(?))"
        )
        return select(self.db, query, (json.dumps(entries),))

    def clone_of(self, schedd: str, ad: JobAd) -> int | None:
        query = "SELECT max(new_cluster) FROM journal WHERE cluster = ? AND proc = ? AND submitted = ? AND schedd = ?"
        cluster: int | None = self.db.execute(query, (*ad[:3], schedd)).fetchone()[0]
        return cluster

    def has_resubmitted(self, schedd: str) -> bool:
        query = "SELECT 1 FROM journal WHERE kind = 'resubmit' AND outcome != 'advised' AND schedd = ? LIMIT 1"
        return self.db.execute(query, (schedd,)).fetchone() is not None

    def raised_dag_nodes(self, schedd: str) -> set[str]:
        query = "SELECT DISTINCT lineage FROM journal WHERE lineage >= ? AND lineage < ? AND attribute IS NOT NULL"
        rows = self.db.execute(query, (f"dag#{schedd}#", f"dag#{schedd}$"))
        return {lineage.split("#", 5)[5] for (lineage,) in rows}

    def kept_ad(self, schedd: str, cluster: int, proc: int) -> tuple[str, float] | None:
        """The whole ad of a job that htmedic removed, and when."""
        row = self.db.execute(
            "SELECT ad, time FROM journal WHERE cluster = ? AND proc = ? AND schedd = ? AND kind = 'remove'"
            " AND outcome = 'done' ORDER BY id DESC",
            (cluster, proc, schedd),
        ).fetchone()
        return (ad_text(row[0]), row[1]) if row else None

    def paused_by(self) -> dict[str, Any] | None:
        paused: dict[str, Any] | None = read_meta(self.db, "paused")
        return paused

    def set_paused(self, who: str, now: float, paused: bool = True) -> None:
        with transaction(self.db):
            earlier = read_meta(self.db, "pauses", [])[-_KEPT_PAUSES:]
            write_meta(self.db, "pauses", [*earlier, {"time": now, "who": who, "paused": paused}])
            write_meta(self.db, "paused", {"who": who, "since": now} if paused else None)


def _beside_the_ad(job: Inspection, last_error: str | None, seen: Seen) -> str:
    known = {name: value for name, value in seen._asdict().items() if value}
    known |= {name: getattr(job, name) for name in NOT_IN_THE_AD} | {"last_error": last_error}
    return json.dumps({name: value for name, value in known.items() if value is not None}, separators=(",", ":"))


def ad_text(stored: bytes) -> str:
    return zlib.decompress(stored).decode()

"""Occasions that left nothing in the journal, rebuilt from the stored jobs for a policy that has rules about them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import classad2

from htmedic.policy.decisions import Inspection
from htmedic.policy.model import Action, Policy
from htmedic.policy.seen import Seen
from htmedic.pool.ads import COMPLETED, RUNNING
from htmedic.pool.curve import cores_until
from htmedic.pool.jobs import State
from htmedic.schedd.ads import inspection
from htmedic.store.database import Database

_ATTRIBUTES = {
    "cluster": "ClusterId", "proc": "ProcId", "submitted": "QDate", "owner": "Owner", "batch": "JobBatchName",
    "command": "Cmd", "request_memory_mb": "RequestMemory", "request_disk_kb": "RequestDisk",
    "request_cpus": "RequestCpus", "request_gpus": "RequestGPUs", "usage_mb": "MemoryUsage", "dag_id": "DAGManJobId",
    "dag_node": "DAGNodeName",
}  # fmt: skip
_COLUMNS = ", ".join(f"jobs.{name}" for name in ("schedd", *_ATTRIBUTES))
_NOT_JOURNALLED = """NOT EXISTS (
    SELECT 1 FROM journal WHERE (cluster, proc, schedd) = (jobs.cluster, jobs.proc, jobs.schedd) AND who = 'htmedic'
        AND occasion GLOB '{}/*' AND journal.time BETWEEN {}
)"""
_FAILED = f"""
    SELECT {_COLUMNS}, since, exit_code, signal FROM jobs
    WHERE state = 'failed' AND since >= :since AND {_NOT_JOURNALLED.format(COMPLETED, "since - 60 AND :now")}
"""
_RAN = f"""
    SELECT {_COLUMNS}, attempts.started, coalesce(attempts.ended, :now) AS until, attempts.slot, runs.curve,
        runs.sampled - runs.started AS age_s, runs.cpu_ms, runs.longest_quiet_s,
        runs.source = 'processes' AS partly_seen
    FROM attempts JOIN jobs ON jobs.serial = job LEFT JOIN runs ON (runs.node, key) = (attempts.node, attempts.run)
    WHERE until >= :since AND until - attempts.started >= :shortest AND attempts.node NOT NULL
        AND {_NOT_JOURNALLED.format(RUNNING, "attempts.started AND coalesce(attempts.ended, :now) + 1")}
"""


class Occasion(NamedTuple):
    schedd: str
    job: Inspection
    time: float
    seen: Seen = Seen()
    last_error: str | None = None
    lineage: str | None = None
    entry: int | None = None  # its place in the journal


def unjudged(db: Database, policy: Policy, since: float, now: float) -> Iterator[Occasion]:
    """Failed jobs, and attempts. An attempt is judged once, at its end, with the longest stall that it had."""
    if policy.rules_by_state[State.FAILED]:
        for row in _rows(db, _FAILED, {"since": since, "now": now}):
            ending = {
                "ExitCode": row["exit_code"],
                "ExitSignal": row["signal"],
                "ExitBySignal": row["signal"] is not None,
            }
            if job := _job(row, {"JobStatus": COMPLETED, "EnteredCurrentStatus": int(row["since"]), **ending}):
                yield Occasion(row["schedd"], job._replace(in_queue=False), row["since"])
    afters_s = [rule.after for rule in policy.rules_by_state[State.RUNNING] if rule.action is not Action.AVOID]
    for row in _rows(db, _RAN, {"since": since, "now": now, "shortest": min(afters_s)}) if afters_s else ():
        started, seen = int(row["started"]), Seen()
        if row["cpu_ms"] is not None and row["age_s"] and not row["partly_seen"]:
            cores = cores_until(row["curve"], row["age_s"], row["cpu_ms"] / 1000)
            seen = Seen(fresh_until=row["until"], quiet_s=row["longest_quiet_s"], cores=cores)
        running = {"JobStatus": RUNNING, "EnteredCurrentStatus": started, "JobCurrentStartDate": started}
        if job := _job(row, running | {"RemoteHost": row["slot"]}):
            yield Occasion(row["schedd"], job, row["until"], seen)


def _rows(db: Database, query: str, parameters: dict[str, float]) -> Iterator[dict[str, Any]]:
    cursor = db.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return (dict(zip(names, row, strict=True)) for row in cursor)


def _job(row: dict[str, Any], more: dict[str, Any]) -> Inspection | None:
    values = {attribute: row[column] for column, attribute in _ATTRIBUTES.items()} | more
    return inspection(classad2.ClassAd({name: value for name, value in values.items() if value is not None}))

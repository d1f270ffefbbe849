"""Which job a run is. As everywhere, that takes the schedd's word; the node's only says where to look."""

from htmedic.store.database import Database
from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.text import printable, shorten

_LONGEST_LABEL = 200  # characters; at four bytes each, still within what stores accept by default
_COLUMNS = "jobs.schedd, jobs.cluster, jobs.proc, jobs.owner, jobs.batch"
_BY_LAST_ATTEMPT = f"SELECT {_COLUMNS}, attempts FROM jobs WHERE node = ? AND run = ?"
_BY_CLAIM = f"""
    SELECT {_COLUMNS}, (SELECT count(*) FROM attempts AS other WHERE other.job = it.job AND other.started <= it.started)
    FROM jobs JOIN attempts AS it ON it.job = jobs.serial
    WHERE (jobs.schedd, jobs.cluster, jobs.proc, it.node, it.run) = (?, ?, ?, ?, ?)
"""


def job_labels(db: Database, node: str, run: int) -> dict[str, str | None] | None:
    row = db.execute(_BY_LAST_ATTEMPT, (node, run)).fetchone()
    if row is None:
        claim = db.execute("SELECT claimed_job FROM runs WHERE node = ? AND key = ?", (node, run)).fetchone()
        try:
            claimed = parse_job_id((claim and claim[0]) or "")
        except ValueError:
            return None
        if (row := db.execute(_BY_CLAIM, (*claimed[:3], node, run)).fetchone()) is None:
            return None
    schedd, cluster, proc, owner, batch, attempt = row
    texts = {"schedd": schedd, "job_id": f"{cluster}.{proc}", "owner": owner, "batch": batch, "attempt": str(attempt)}
    return {name: text and shorten(printable(text), _LONGEST_LABEL) for name, text in texts.items()}

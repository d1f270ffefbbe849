"""Nodes that fail jobs which do well elsewhere, or that run out of memory under them."""

import time

from htmedic.diagnosis.kills import Verdict
from htmedic.policy.model import Action
from htmedic.pool.families import Suspect
from htmedic.store.database import read_meta, select
from htmedic.store.learning import read_suspects
from htmedic.views.answers.nodes import NodeVictims, SuspectNode, SuspectNodes
from htmedic.views.reading import Reader
from htmedic.views.wording.findings import suspicion
from htmedic_protocol.jobid import parse_job_id

_VICTIMS = """
    SELECT node, count(*) AS victims, max(ended) AS last FROM attempts WHERE verdict = ? AND ended > ? AND node NOT NULL
    GROUP BY node ORDER BY victims DESC, node LIMIT 1000
"""


def suspects(reader: Reader) -> SuspectNodes:
    """Those of the last day, newest first, and each node's victims of the last day."""
    now = time.time()
    acts = reader.policy.acts_by(Action.AVOID) and not read_meta(reader.db, "paused")
    listed = sorted(read_suspects(reader.db).values(), key=lambda suspect: -suspect.since)
    return SuspectNodes(
        suspects=[_suspect(reader, suspect, acts, now) for suspect in listed],
        victims=[NodeVictims.of(row) for row in select(reader.db, _VICTIMS, (Verdict.VICTIM, now - 86400))],
    )


def _suspect(reader: Reader, suspect: Suspect, acts: bool, now: float) -> SuspectNode:
    """A reader that is limited to one owner learns that a node is suspect, but not who else failed there."""
    steering = "over_cap" if not suspect.avoided else "avoided" if acts else "advised"
    own = "SELECT 1 FROM jobs WHERE schedd = ? AND cluster = ? AND proc = ?"
    return SuspectNode(
        node=suspect.node,
        kind=suspect.kind,
        since=suspect.since,
        until=suspect.until,
        failures=suspect.failures,
        reason=suspicion(suspect.kind, suspect.streak, suspect.successes),
        examples=[
            job
            for job in suspect.examples
            if not reader.owner or reader.db.execute(own, parse_job_id(job)[:3]).fetchone()
        ],
        state=steering if suspect.until > now else "expired",
        owners=sorted({family.owner for family in suspect.families if reader.owner in (None, family.owner)}),
    )

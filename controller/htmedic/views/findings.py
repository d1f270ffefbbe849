"""What the detectors have found, summed up for the overview and cut down to what a token may see."""

import time
from collections import Counter
from typing import Any

from htmedic.policy.findings import HAS_STALLED
from htmedic.store.database import select
from htmedic.views.jobs import OWN_RUN, job_id
from htmedic.views.source import Source
from htmedic.views.suspects import suspects

_EXAMPLES, _OWNERS = 3, 5
# A stall is over once the job has moved again.
_FLAGGED = f"""
    SELECT DISTINCT jobs.schedd, jobs.cluster, jobs.proc, jobs.owner
    FROM journal CROSS JOIN jobs USING (cluster, proc, schedd) LEFT JOIN runs ON {OWN_RUN}
    WHERE rule = ? AND +state = 'running' AND journal.time >= since
        AND NOT (journal.reason GLOB '{HAS_STALLED}*' AND coalesce(progressed, 0) > journal.time)
"""
_VERDICTS = """
    SELECT verdict, count(*) FROM attempts WHERE verdict IS NOT NULL AND ended > ? GROUP BY verdict ORDER BY 2 DESC
"""


def flagged_jobs(source: Source) -> list[dict[str, Any]]:
    """For each rule that looks at samples, the running jobs that it has flagged in their current attempt."""
    return [
        {
            "rule": rule.name,
            "findings": list(rule.finding),
            "count": len(rows),
            "owners": dict(Counter(row["owner"] or "?" for row in rows).most_common(_OWNERS)),
            "examples": [job_id(row) for row in rows[:_EXAMPLES]],
        }
        for rule in source.policy.rule
        if rule.finding and (rows := select(source.db, _FLAGGED, (rule.name,)))
    ]


def verdicts(source: Source) -> dict[str, int]:
    """The last day's memory kills."""
    return dict(source.db.execute(_VERDICTS, (time.time() - 86400,)))


def suspect_nodes(source: Source) -> dict[str, Any]:
    """A source that is limited to one owner learns that a node is suspect, but not who else failed there."""
    answer = suspects(source)
    own = "SELECT 1 FROM jobs WHERE cluster = ? AND proc = ? AND schedd = ?"
    for suspect in answer["suspects"] if source.owner else ():
        suspect["owners"] = [owner for owner in suspect["owners"] if owner == source.owner]
        suspect["examples"] = [
            example
            for example in suspect["examples"]
            for schedd, _, local_id in [example.rpartition("#")]
            if source.db.execute(own, (*local_id.split("."), schedd)).fetchone()
        ]
    return answer

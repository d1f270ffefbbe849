"""Held jobs, grouped so that ten thousand holds read as five problems."""

from collections import Counter
from typing import Any

from htmedic.policy.causes import has_no_reason
from htmedic.policy.decisions import Change, Outcome
from htmedic.policy.reasons import fold_reason, group_key
from htmedic.store.database import select
from htmedic.views.jobs import job_id, matching
from htmedic.views.source import Source
from htmedic.views.wording import plan

_HELD = """
    SELECT jobs.schedd, jobs.cluster, jobs.proc, jobs.owner, since, hold_code, hold_subcode, last_error,
        jobs.reason AS hold_reason, kind, outcome, rule, journal.reason, detail, attribute, before, after
    FROM jobs LEFT JOIN journal ON journal.id = (
        SELECT max(id) FROM journal
        WHERE (cluster, proc, schedd) = (jobs.cluster, jobs.proc, jobs.schedd) AND kind != 'notify'
            AND occasion GLOB '5/' || coalesce(jobs.holds, 'None') || '/*' AND outcome != 'done'
    )
    WHERE state = 'held'
"""
_EXAMPLES = 5


def holds(
    source: Source,
    owner: str | None = None,
    batch: str | None = None,
    schedd: str | None = None,
    cause: str | None = None,
) -> dict[str, Any]:
    """`jobs` is keyed by `12.0`, or by `schedd#12.0` where two schedds have that id."""
    given = {"owner": owner, "batch": batch, "schedd": schedd, "cause": cause}
    filters = {name: value for name, value in given.items() if value is not None}
    where = "".join(f" AND {matching(f'jobs.{name}', value)}" for name, value in filters.items())
    rows = select(source.db, f"{_HELD}{where} ORDER BY jobs.schedd, jobs.cluster, jobs.proc", [*filters.values()])
    shared_ids = Counter((row["cluster"], row["proc"]) for row in rows)
    groups: dict[str, dict[str, Any]] = {}
    jobs = {}
    for row in rows:
        diagnosis = source.policy.diagnose(row["hold_code"], row["hold_subcode"], row["hold_reason"], row["last_error"])
        key, planned = group_key(diagnosis.cause, row["hold_reason"]), plan(row if row["kind"] else None)
        reason = row["last_error"] if has_no_reason(row["hold_reason"]) and row["last_error"] else row["hold_reason"]
        common = {"cause": diagnosis.cause, "summary": diagnosis.summary, "remedy": diagnosis.remedy}
        local_id = f"{row['cluster']}.{row['proc']}"
        jobs[local_id if shared_ids[row["cluster"], row["proc"]] == 1 else job_id(row)] = common | {
            "id": job_id(row),
            "group": key,
            "plan": planned,
            "reason": reason,
            "submit_line": row["attribute"] and Change(row["attribute"], row["before"], row["after"]).submit_line,
            **{name: row[name] for name in ("owner", "since", "hold_code", "hold_subcode")},
        }
        if key not in groups:
            groups[key] = common | {"group": key, "reason": fold_reason(reason), "example": reason, "examples": []}
            groups[key] |= {"count": 0, "advised": 0, "oldest": row["since"], "owners": Counter(), "plans": Counter()}
        group = groups[key]
        group["count"] += 1
        group["advised"] += row["outcome"] == Outcome.ADVISED
        group["oldest"] = min(group["oldest"], row["since"])
        group["owners"][row["owner"] or "?"] += 1
        group["plans"][planned] += 1
        group["examples"] += [job_id(row)] if len(group["examples"]) < _EXAMPLES else []
    for group in groups.values():
        group["owners"], group["plans"] = dict(group["owners"].most_common()), dict(group["plans"].most_common())
    return {"total": len(rows), "groups": sorted(groups.values(), key=lambda group: -group["count"]), "jobs": jobs}

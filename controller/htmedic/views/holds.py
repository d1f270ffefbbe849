"""Held jobs, grouped so that ten thousand holds read as five problems."""

from collections import Counter
from typing import Any

from htmedic.diagnosis.hold_groups import fold_reason, group_key
from htmedic.diagnosis.holds import has_no_reason
from htmedic.policy.decisions import Change, Outcome
from htmedic.store.database import select
from htmedic.views.jobs import condition, job_id, matching
from htmedic.views.source import Source
from htmedic.views.wording import plan

_HELD = """
    SELECT jobs.schedd, jobs.cluster, jobs.proc, jobs.owner, since, hold_code, hold_subcode, last_error,
        jobs.reason AS hold_reason, kind, outcome, rule, journal.reason, detail, attribute, before, after
    FROM jobs LEFT JOIN journal ON journal.id = (
        SELECT max(id) FROM journal
        WHERE (cluster, proc, schedd) = (jobs.cluster, jobs.proc, jobs.schedd) AND kind NOT IN ('notify', 'avoid')
            AND occasion GLOB '5/' || coalesce(jobs.holds, 'None') || '/*' AND outcome != 'done'
    )
    WHERE state = 'held'
"""
_EXAMPLES = 5
_READ_OF_A_GROUP = 100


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
        key, planned = group_key(diagnosis.cause, _reason(row)), plan(row if row["kind"] else None)
        reason = _reason(row)
        common = {"cause": diagnosis.cause, "summary": diagnosis.summary, "remedy": diagnosis.remedy}
        local_id = f"{row['cluster']}.{row['proc']}"
        jobs[local_id if shared_ids[row["cluster"], row["proc"]] == 1 else job_id(row)] = common | {
            "id": job_id(row),
            "group": key,
            "plan": planned,
            "reason": reason,
            "submit_line": _submit_line(row),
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


def hold_groups(source: Source, limit: int = 30, offset: int = 0, **filters: Any) -> dict[str, Any]:
    """The groups alone, largest first, at a cost that hardly grows with the number of holds.

    `plans`, `advised` and `submit_lines` count a group's `sampled` oldest jobs. Every other figure is exact.
    """
    cause = filters.pop("cause", None)
    where, parameters = condition(source, **filters)
    groups: dict[str, dict[str, Any]] = {}
    causes = Counter[str]()
    for key, owner, own_cause, count, oldest in source.db.execute(
        f"SELECT hold_group, owner, cause, count(*), min(since) FROM jobs WHERE hold_group IS NOT NULL AND {where}"
        " GROUP BY hold_group, owner",
        parameters,
    ):
        causes[own_cause] += count
        if not cause or own_cause in ([cause] if isinstance(cause, str) else cause):
            group = groups.setdefault(key, {"group": key, "count": 0, "oldest": oldest, "owners": Counter()})
            group["count"], group["oldest"] = group["count"] + count, min(group["oldest"], oldest)
            group["owners"][owner or "?"] += count
    ranked = sorted(groups.values(), key=lambda group: (-group["count"], group["group"]))
    oldest_jobs = f"SELECT serial FROM jobs WHERE hold_group = ? AND {where} ORDER BY since LIMIT {_READ_OF_A_GROUP}"
    sample = f"{_HELD.replace('WHERE state', 'WHERE +state')} AND serial IN ({oldest_jobs}) ORDER BY since"
    return {
        "total": sum(group["count"] for group in ranked),
        "causes": dict(causes.most_common()),
        "group_count": len(ranked),
        "groups": [
            _described(source, group, select(source.db, sample, [group["group"], *parameters]))
            for group in ranked[offset : offset + limit]
        ],
    }


def _described(source: Source, group: dict[str, Any], rows: list[dict[str, Any]]) -> dict[str, Any]:
    first = rows[0]
    diagnosis = source.policy.diagnose(
        first["hold_code"], first["hold_subcode"], first["hold_reason"], first["last_error"]
    )
    return group | {
        "cause": diagnosis.cause,
        "summary": diagnosis.summary,
        "remedy": diagnosis.remedy,
        "reason": fold_reason(_reason(first)),
        "example": _reason(first),
        "examples": [job_id(row) for row in rows[:_EXAMPLES]],
        "owners": dict(group["owners"].most_common()),
        "sampled": len(rows),
        "advised": sum(row["outcome"] == Outcome.ADVISED for row in rows),
        "plans": dict(Counter(plan(row if row["kind"] else None) for row in rows).most_common()),
        "submit_lines": dict(Counter(filter(None, map(_submit_line, rows))).most_common()),
    }


def _reason(row: dict[str, Any]) -> str | None:
    reason: str | None = row["hold_reason"]
    return row["last_error"] if has_no_reason(reason) and row["last_error"] else reason


def _submit_line(row: dict[str, Any]) -> str | None:
    return Change(row["attribute"], row["before"], row["after"]).submit_line if row["attribute"] else None

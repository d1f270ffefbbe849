"""The first page: what needs attention, and the pool's totals."""

import time
from collections import Counter
from typing import Any

from htmedic.diagnosis.holds import Cause
from htmedic.policy.decisions import Outcome
from htmedic.pool.jobs import ACTIVE, State
from htmedic.store.database import select
from htmedic.store.trends import read_points
from htmedic.views.actions import actions
from htmedic.views.findings import flagged_jobs, suspect_nodes, verdicts
from htmedic.views.holds import hold_groups
from htmedic.views.jobs import OWN_RUN
from htmedic.views.source import Source
from htmedic.views.status import STALE_S, Glance, fleet, status
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration

_FRESH_SAMPLE_S = 300  # a run's row is written once a minute
_SURVEY_LIFE_S = 600
_NAMED = 3
_TROUBLE = [cause for cause in Cause if cause not in (Cause.USER, Cause.SPOOLING)]
_USAGE = f"""
    SELECT count(*) AS measured_jobs,
        round(total(coalesce(limit_kib / 1024.0, request_memory_mb))) AS reserved_mb, round(total(demand_kib) / 1024) AS used_mb,
        total(coalesce(request_cpus, 1)) AS reserved_cores, round(total(cores), 2) AS used_cores
    FROM jobs JOIN runs ON {OWN_RUN} WHERE state = 'running' AND sampled > ? AND demand_kib IS NOT NULL
"""
# The state of each repaired lineage's last job, which after a resubmit is the copy.
_REPAIRED = """
    SELECT coalesce((
        SELECT state FROM jobs WHERE cluster = coalesce(entry.new_cluster, entry.cluster)
            AND proc = iif(entry.new_cluster, 0, entry.proc) AND schedd = entry.schedd ORDER BY serial DESC
    ), 'unknown'), count(*) FROM (
        SELECT max(id), schedd, cluster, proc, new_cluster FROM journal WHERE time > ? AND +outcome = 'done'
            AND +rule IS NOT NULL AND kind IN ('raise_and_release', 'release', 'resubmit') GROUP BY +lineage
    ) AS entry GROUP BY 1
"""


def survey(source: Source) -> dict[str, Any]:
    """The figures that take a pass over the running jobs, and so are gathered in the background.

    `usage` covers only jobs with a fresh sample, so that a node with no agent does not look like waste.
    """
    now = time.time()
    states = dict(source.db.execute("SELECT state, sum(jobs) FROM totals GROUP BY state"))
    return {
        "time": now,
        "jobs": {state: states.get(state, 0) for state in State if state in ACTIVE},
        "usage": select(source.db, _USAGE, (now - _FRESH_SAMPLE_S,))[0],
        "repaired": dict(source.db.execute(_REPAIRED, (now - 86400,))),
        "kills": verdicts(source),
        "flagged": flagged_jobs(source),
    }


def latest_survey(source: Source) -> dict[str, Any]:
    now = time.time()
    points = source.state_dir and not source.owner and read_points(source.state_dir, now - _SURVEY_LIFE_S, now + 1, 1)
    return points[-1] if points else survey(source)


def overview(source: Source, hours: float = 6) -> dict[str, Any]:
    """`trends` are of the whole pool, so a source that is limited to one owner has none."""
    now, pool, nodes = time.time(), status(source), fleet(source)
    trends = read_points(source.state_dir, now - hours * 3600, now + 1) if source.state_dir and not source.owner else []
    return {
        "status": pool,
        "attention": [*_controller_trouble(pool), *_action_trouble(pool), *_node_trouble(nodes)],
        "suspects": [each for each in suspect_nodes(source)["suspects"] if each["state"] != "expired"],
        "holds": hold_groups(source, limit=4, cause=_TROUBLE),
        "agents": dict(Counter(node.state for node in nodes)),
        "survey": latest_survey(source),
        "trends": [{"time": point["time"], **point["jobs"], **point["usage"]} for point in trends],
        "actions": actions(source, limit=5)["actions"],
    }


def _item(kind: str, level: str, title: str, advice: str) -> dict[str, Any]:
    return {"kind": kind, "level": level, "title": title, "advice": advice}


def _controller_trouble(pool: dict[str, Any]) -> list[dict[str, Any]]:
    items = [_item("controller", "error", "The controller has a problem", text) for text in pool.get("problems", [])]
    if (age_s := time.time() - pool.get("updated", 0)) > STALE_S:
        title = f"The controller has stored nothing for {format_duration(age_s)}"
        items.append(_item("controller", "error", title, "These figures are old. Check its log and its disk."))
    items += [_item("notice", "warning", each["title"], each["detail"]) for each in pool["notices"]]
    if pool.get("breaker_open"):
        advice = "Many jobs went on hold at once, so no rule removes, resubmits, holds or vacates until that passes."
        items.append(_item("breaker", "error", "The breaker is open", advice))
    for schedd in pool["schedds"]:
        if not schedd["in_sync"]:
            cause = schedd["error"] or "Its queue is being read"
            queued = sum(count for state, count in schedd["jobs"].items() if state in ACTIVE)
            advice = f"{cause}. Meanwhile nothing is repaired among its {counted(queued, 'job')}."
            items.append(
                _item("schedd", "error" if schedd["error"] else "warning", f"{schedd['name']} is not in sync", advice)
            )
    if not pool["schedds"]:
        items.append(
            _item("schedd", "warning", "No schedd has been found", "Run htmedic doctor on the controller's host.")
        )
    if paused := pool["paused"]:
        title = f"{paused['who']} paused automatic actions {format_duration(time.time() - paused['since'])} ago"
        items.append(_item("paused", "warning", title, "Rules only advise until someone resumes them."))
    return items


def _action_trouble(pool: dict[str, Any]) -> list[dict[str, Any]]:
    items = []
    if failed := pool["actions_last_day"].get(Outcome.FAILED):
        title = f"{counted(failed, 'action')} failed in the last day"
        items.append(_item("failed_actions", "warning", title, "The audit trail says what the schedd answered."))
    if unknown := pool["actions_last_day"].get(Outcome.UNKNOWN):
        title = f"The outcome of {counted(unknown, 'action')} is not known yet"
        items.append(_item("unknown_actions", "warning", title, "htmedic asks the queue once its schedd answers."))
    return items


def _node_trouble(nodes: list[Glance]) -> list[dict[str, Any]]:
    items, flaws = [], {node.name: node.flaws for node in nodes if node.flaws}
    for flaw, title, advice in (
        ("silent", "No word from {}", "Jobs there are not measured. Check htmedic-agent on {}."),
        ("data gap", "Samples were lost on {} in the last hour", "The spool overflowed on {}."),
        ("problem", "A problem is reported on {}", "See {}."),
    ):
        if names := [name for name, found in flaws.items() if flaw in found]:
            listed = ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
            items.append(_item("nodes", "warning", title.format(counted(len(names), "node")), advice.format(listed)))
    return items

"""The first page: what needs attention, and the pool's totals."""

import time
from collections import Counter

from htmedic.policy.decisions import Outcome
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import ACTIVE, State
from htmedic.store.database import select
from htmedic.store.trends import read_points
from htmedic.views.actions import actions
from htmedic.views.answers.pool import Concern, FlaggedJobs, Overview, Status, Survey, Trend
from htmedic.views.answers.problems import ProblemGroup
from htmedic.views.census import census
from htmedic.views.holds import Keep, hold_groups
from htmedic.views.job_ids import job_id
from htmedic.views.jobs import FLAGGED
from htmedic.views.nodes import Glance, fleet
from htmedic.views.problems import problem_groups
from htmedic.views.reading import Reader
from htmedic.views.repairs import repairs
from htmedic.views.status import status
from htmedic.views.suspects import suspects
from htmedic.views.wording.waits import waiting
from htmedic_protocol.text import counted, listed
from htmedic_protocol.units import format_duration

_SURVEY_LIFE_S = 600
_LONG_WAIT_S = 300
_WAITING_ADVICE = {
    "rate_limit": "The policy's [limits] set the pace.",
    "budget": "The setting schedd_budget sets the pace.",
    "collector": "No request is raised until the collector lists the pool's slots.",
}
_EXAMPLES, _OWNERS, _PROBLEMS = 3, 5, 5
_NOT_OF_CONCERN = (State.HELD, "pool_busy", "waiting")  # holds have groups of their own
# The state of each repaired lineage's last job, which after a resubmit is the copy.
_REPAIRED = """
    SELECT coalesce((
        SELECT state FROM jobs WHERE cluster = coalesce(entry.new_cluster, entry.cluster)
            AND proc = iif(entry.new_cluster, entry.new_proc, entry.proc) AND schedd = entry.schedd ORDER BY serial DESC
    ), 'unknown'), count(*) FROM (
        SELECT max(id), schedd, cluster, proc, new_cluster, new_proc FROM journal WHERE time > ? AND +outcome = 'done'
            AND +rule IS NOT NULL AND kind IN ('raise_and_release', 'release', 'resubmit') GROUP BY +lineage
    ) AS entry GROUP BY 1
"""
_FLAGGED = f"SELECT schedd, cluster, proc, owner FROM jobs WHERE serial IN ({FLAGGED})"
_KILLS = (
    "SELECT verdict, count(*) FROM attempts WHERE verdict IS NOT NULL AND ended > ? GROUP BY verdict ORDER BY 2 DESC"
)


def survey(reader: Reader) -> Survey:
    """The figures that take a pass over the running jobs, and so are gathered in the background."""
    now, running = time.time(), census(reader)
    states = dict(reader.db.execute("SELECT state, sum(jobs) FROM totals GROUP BY state"))
    return Survey(
        time=now,
        jobs={state: states.get(state, 0) for state in State if state in ACTIVE},
        usage=running.usage(),
        usage_time=running.time,
        repaired=dict(reader.db.execute(_REPAIRED, (now - 86400,))),
        kills=dict(reader.db.execute(_KILLS, (now - 86400,))),
        flagged=flagged_jobs(reader),
    )


def flagged_jobs(reader: Reader) -> list[FlaggedJobs]:
    return [
        FlaggedJobs(
            rule=rule.name,
            findings=list(rule.finding),
            count=len(rows),
            owners=dict(Counter(row["owner"] or "?" for row in rows).most_common(_OWNERS)),
            examples=[job_id(row) for row in rows[:_EXAMPLES]],
        )
        for rule in reader.policy.rule
        if rule.finding and (rows := list(select(reader.db, _FLAGGED, (rule.name,))))
    ]


def _stored_surveys(reader: Reader, back_s: float, most: int = 360) -> list[Survey]:
    """They are of the whole pool, so a reader that is limited to one owner has none."""
    if reader.state_dir is None or reader.owner:
        return []
    now = time.time()
    return list(map(Survey.model_validate_json, read_points(reader.state_dir, now - back_s, now + 1, most)))


def latest_survey(reader: Reader) -> Survey:
    return (_stored_surveys(reader, _SURVEY_LIFE_S, 1) or [survey(reader)])[-1]


def job_problems(reader: Reader) -> list[ProblemGroup]:
    return problem_groups(reader, since=time.time() - 86400, without=_NOT_OF_CONCERN, most=_PROBLEMS)


def overview(
    reader: Reader, hours: float = 6, problems: list[ProblemGroup] | None = None, keep: Keep | None = None
) -> Overview:
    """`problems` spares working them out afresh. `keep` is as for `hold_groups`."""
    pool, nodes = status(reader), fleet(reader)
    return Overview(
        status=pool,
        attention=[
            *_controller_trouble(pool, for_an_owner=bool(reader.owner)),
            *_action_trouble(pool),
            *_node_trouble([] if reader.owner else nodes),
        ],
        suspects=[each for each in suspects(reader).suspects if each.state != "expired"],
        holds=hold_groups(reader, limit=4, without=(Cause.USER, Cause.SPOOLING), keep=keep),
        agents=Counter(node.state for node in nodes),
        survey=latest_survey(reader),
        trends=[Trend.of(each.usage, time=each.time, **each.jobs) for each in _stored_surveys(reader, hours * 3600)],
        actions=actions(reader, limit=5).actions,
        repairs=repairs(reader, int(time.time()) - 86400),
        job_problems=job_problems(reader) if problems is None else problems,
    )


def _item(kind: str, level: str, title: str, advice: str) -> Concern:
    return Concern(kind=kind, level=level, title=title, advice=advice)


def _controller_trouble(pool: Status, for_an_owner: bool) -> list[Concern]:
    items = [_item("controller", "error", "The controller has a problem", text) for text in pool.problems]
    items += [_item("notice", "warning", each.title, each.detail) for each in pool.notices]
    if pool.breaker_open:
        advice = "Many jobs went on hold at once, so no rule removes, resubmits, holds or vacates until that passes."
        items.append(_item("breaker", "error", "The breaker is open", advice))
    for schedd in pool.schedds:
        if not schedd.in_sync:
            cause = schedd.error or "Its queue is being read"
            queued = sum(count for state, count in schedd.jobs.items() if state in ACTIVE)
            advice = f"{cause}. Meanwhile nothing is repaired among its {counted(queued, 'job')}."
            items.append(
                _item("schedd", "error" if schedd.error else "warning", f"{schedd.name} is not in sync", advice)
            )
        for due in schedd.due:
            if due.oldest_s > _LONG_WAIT_S and due.waits_for in _WAITING_ADVICE:
                title = f"Waiting on {schedd.name}: {waiting(due)}"
                items.append(_item("waiting", "warning", title, _WAITING_ADVICE[due.waits_for]))
    if not pool.schedds:
        advice = "Tell whoever runs htmedic." if for_an_owner else "Run htmedic doctor on the controller's host."
        items.append(_item("schedd", "warning", "No schedd has been found", advice))
    if paused := pool.paused:
        title = f"{paused.who} paused automatic actions {format_duration(time.time() - paused.since)} ago"
        items.append(_item("paused", "warning", title, "Rules only advise until someone resumes them."))
    return items


def _action_trouble(pool: Status) -> list[Concern]:
    items = []
    if failed := pool.actions_last_day.get(Outcome.FAILED):
        title = f"{counted(failed, 'action')} failed in the last day"
        items.append(_item("failed_actions", "warning", title, "The audit trail says what the schedd answered."))
    if unknown := pool.actions_last_day.get(Outcome.UNKNOWN):
        title = f"The outcome of {counted(unknown, 'action')} is not known yet"
        items.append(_item("unknown_actions", "warning", title, "htmedic asks the queue once its schedd answers."))
    return items


def _node_trouble(nodes: list[Glance]) -> list[Concern]:
    items, flaws = [], {node.name: node.flaws for node in nodes if node.flaws}
    for flaw, title, advice in (
        ("silent", "No word from {}", "Jobs there are not measured. Check htmedic-agent on {}."),
        ("data gap", "Samples were lost on {} in the last hour", "The spool overflowed on {}."),
        ("problem", "A problem is reported on {}", "See {}."),
    ):
        if names := [name for name, found in flaws.items() if flaw in found]:
            told = {"title": title.format(counted(len(names), "node")), "advice": advice.format(listed(names))}
            items.append(Concern(kind="nodes", level="warning", flaw=flaw, **told))
    return items

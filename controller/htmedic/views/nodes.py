"""The nodes."""

import json
import time
from collections.abc import Container
from typing import NamedTuple

from htmedic.pool.jobs import ON_A_NODE, State
from htmedic.pool.nodes import silence_allowed_s
from htmedic.store.database import Row, select
from htmedic.store.node_choices import read_choices, read_record
from htmedic.views.answers import Counts
from htmedic.views.answers.nodes import NodeDetail, NodeFailure, Nodes, NodeSummary, SlotJob
from htmedic.views.job_ids import job_id
from htmedic.views.jobs import jobs
from htmedic.views.node_names import enrolled_names, node_named
from htmedic.views.reading import Reader, mb
from htmedic.views.selection import WENT_WRONG, Selection, literal
from htmedic.views.suspects import chosen_node, count_jobs, suspects, victims_since
from htmedic.views.wording.nodes import what_went_wrong

NO_AGENT = "no agent"
_MOST_SLOTS, _RECENT_JOBS = 1000, 20
_RECENT_GAP_S = 3600
_IS_RUNNING = "state IN ('running', 'suspended')"
_GLANCES = """
    SELECT name, seen, interval_s, last_gap, json_array_length(status, '$.problems'),
        1.0 * json_extract(status, '$.available_kib') / json_extract(status, '$.memory_kib') FROM nodes
"""
_FAILURES = f"""
    SELECT schedd, cluster, proc, owner, state, ended, ending, attempts.reason, attempts.exit_code, attempts.signal, verdict
    FROM main.attempts CROSS JOIN jobs ON jobs.serial = job WHERE attempts.node = ? AND ended NOT NULL AND {WENT_WRONG}
    ORDER BY ended DESC LIMIT {_RECENT_JOBS}
"""


class Glance(NamedTuple):
    name: str
    state: str
    flaws: list[str]  # why it needs a look: any of `silent`, `never seen`, `data gap`, `problem` and `suspect`
    used_share: float  # of its memory


def fleet(reader: Reader, suspect: Container[str] = ()) -> list[Glance]:
    """The same nodes as `nodes`, at a fraction of the cost."""
    enrolled, now, glances = enrolled_names(reader), time.time(), []
    rows = {row[0]: row for row in reader.db.execute(_GLANCES)}
    for name in sorted({*rows, *enrolled}):
        _, seen, interval_s, last_gap, problems, free_share = rows.get(name, (None,) * 6)
        state, problems = _state(name in enrolled, seen, interval_s, now), problems and not reader.owner
        flaws = [state] if state in ("silent", "never seen") else []
        if state != "revoked" and (last_gap or problems or name in suspect):
            found = {"data gap": (last_gap or 0) > now - _RECENT_GAP_S, "problem": problems, "suspect": name in suspect}
            flaws += filter(found.get, found)
        glances.append(Glance(name, state, flaws, 0 if free_share is None else max(0, 1 - free_share)))
    return glances


def nodes(reader: Reader, names: list[str] | None = None) -> Nodes:
    """Those that are named, or else every node that is enrolled or has ever reported."""
    enrolled = enrolled_names(reader)
    query = "SELECT * FROM nodes" + " WHERE name IN (SELECT value FROM json_each(?))" * (names is not None)
    rows = {row["name"]: row for row in select(reader.db, query, () if names is None else (json.dumps(names),))}
    names = sorted({*rows, *enrolled}) if names is None else names
    found = [_node(name, rows.get(name), name in enrolled) for name in names]
    return Nodes(nodes=_for_an_owner(reader, found) if reader.owner else found)


def _for_an_owner(reader: Reader, found: list[NodeSummary]) -> list[NodeSummary]:
    """An agent counts everyone's jobs, and its complaints may name them."""
    running = dict(reader.db.execute(f"SELECT node, count(*) FROM jobs WHERE {_IS_RUNNING} GROUP BY +node"))
    for each in found:
        each.running, each.problems = None if each.running is None else running.get(each.name, 0), []
    return found


def _state(enrolled: bool, seen: float | None, interval_s: float | None, now: float) -> str:
    if not enrolled or seen is None:
        return "never seen" if enrolled else "revoked"
    return "reporting" if now - seen <= silence_allowed_s(interval_s or 10) else "silent"


def node(reader: Reader, name: str) -> NodeDetail:
    """Also for a node with no agent, if jobs ran there."""
    name = node_named(reader, name)
    (summary,) = nodes(reader, [name]).nodes
    has_agent = summary.seen is not None or name in enrolled_names(reader)
    states = dict(reader.db.execute("SELECT state, count(*) FROM jobs WHERE node = ? GROUP BY state", (name,)))
    query = """
        SELECT schedd || '#' || cluster || '.' || proc, slot, slot_memory_mb FROM jobs JOIN attempts ON job = jobs.serial
        WHERE jobs.node = ? AND +state IN ('running', 'suspended') AND ended IS NULL
    """
    places = {job: {"slot": slot, "slot_memory_mb": size} for job, slot, size in reader.db.execute(query, (name,))}
    here, gone = (Selection(node=literal(name), state=(*each,)) for each in (ON_A_NODE, {*State} - ON_A_NODE))
    slots = [SlotJob.of(job, **places.get(job.id, {})) for job in jobs(reader, here, limit=_MOST_SLOTS).jobs]
    found, since = suspects(reader), victims_since(read_choices(reader.db).get(name))
    choices = [chosen_node(reader, each) for each in reversed(read_record(reader.db)) if each.node == name]
    return NodeDetail.of(
        summary,
        state=summary.state if has_agent else NO_AGENT,
        jobs=states,
        suspects=[each for each in found.suspects if each.node == name],
        victims=sum(each.victims for each in found.victims if each.node == name),
        slots=sorted(slots, key=lambda job: (len(job.slot or ""), job.slot or "")),
        recent=jobs(reader, gone, sort="-since", limit=_RECENT_JOBS).jobs,
        ran=_by_state(reader, Selection(ran_on=literal(name))),
        harmed=_by_state(reader, Selection(failed_on=literal(name))),
        failures=[
            NodeFailure.of(row, id=job_id(row), what=what_went_wrong(row))
            for row in select(reader.db, _FAILURES, (name,))
        ],
        victim_jobs=count_jobs(reader, Selection(victim_of=literal(name), ended_since=since)),
        victims_since=since,
        avoided=next((each for each in found.avoided if each.node == name), None),
        choices=choices[:_RECENT_JOBS],
    )


def _by_state(reader: Reader, selection: Selection) -> Counts:
    """The most first."""
    where, parameters = selection.sql()
    return dict(
        reader.db.execute(f"SELECT state, count(*) FROM jobs WHERE {where} GROUP BY +state ORDER BY 2 DESC", parameters)
    )


def _node(name: str, row: Row | None, enrolled: bool) -> NodeSummary:
    if row is None:
        return NodeSummary(name=name, state=_state(enrolled, None, None, 0))
    reported = json.loads(row["status"] or "{}")
    total_kib, free_kib = reported.get("memory_kib"), reported.get("available_kib")
    state = _state(enrolled, row["seen"], row["interval_s"], time.time())
    return NodeSummary.of(
        row,
        **reported,
        **{"unwatched_from": row["seen"], "unwatched_until": None} if state == "silent" else {},
        state=state,
        memory_mb=mb(total_kib),
        available_mb=mb(free_kib),
        used_mb=mb(max(0, total_kib - free_kib)) if total_kib and free_kib is not None else None,
        swap_used_mb=mb(reported.get("swap_used_kib")),
    )

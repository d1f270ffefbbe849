"""The pool at a glance, and its nodes."""

import json
import shutil
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Container
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from htmedic.ingest.enrolment import Enrolment
from htmedic.policy.decisions import Kind
from htmedic.policy.model import Mode
from htmedic.pool.jobs import ON_A_NODE, State
from htmedic.pool.nodes import silence_allowed_s
from htmedic.store.database import read_meta, select
from htmedic.views import NotFound
from htmedic.views.actions import decided_since
from htmedic.views.findings import suspect_nodes
from htmedic.views.jobs import jobs, literal
from htmedic.views.source import Source, mb

STALE_S = 60  # the controller stores its status every second
_LATE_S, _FULL_BYTES = 3, 1 << 20
_MOST_SLOTS, _RECENT_JOBS = 1000, 20
_RECENT_GAP_S = 3600
_GLANCES = """
    SELECT name, seen, interval_s, last_gap, json_array_length(status, '$.problems'),
        1.0 * json_extract(status, '$.available_kib') / json_extract(status, '$.memory_kib') FROM nodes
"""
_reading_enrolment = threading.Lock()


def status(source: Source) -> dict[str, Any]:
    controller, policy, now = read_meta(source.db, "controller", {}), source.policy, time.time()
    states, causes = Counter(dict.fromkeys(State, 0)), Counter[str]()
    by_schedd: dict[str, Counter[str]] = defaultdict(Counter)
    for schedd, state, cause, count in source.db.execute("SELECT * FROM totals WHERE jobs > 0"):
        states[state] += count
        by_schedd[schedd][state] += count
        if cause:
            causes[cause] += count
    paused = read_meta(source.db, "paused")
    heard = source.db.execute("SELECT seen, interval_s FROM nodes").fetchall()
    outcomes = Counter[str]()
    for _, kind, outcome, count in decided_since(source, now - 86400):
        if kind != Kind.NONE:
            outcomes[outcome] += count
    return {
        **controller,
        "problems": [*controller.get("problems", []), *_full_disk(source, now - controller.get("updated", 0))],
        "notices": [] if source.owner else [*controller.get("notices", []), *_damaged_history(source)],
        "mode": "paused" if paused else "acting" if policy.acts else "advising",
        "paused": paused,
        "acting_rules": [rule.name for rule in policy.rule if policy.mode_of(rule) is Mode.ACT],
        "jobs": dict(states),
        "holds": dict(causes.most_common()),
        "schedds": [each | {"jobs": dict(by_schedd[each["name"]])} for each in controller.get("schedds", [])],
        "nodes": {
            "enrolled": controller.get("enrolled", 0),
            "reporting": sum(now - seen <= silence_allowed_s(interval_s or 10) for seen, interval_s in heard),
        },
        "actions_last_day": dict(outcomes),
    }


def _full_disk(source: Source, age_s: float) -> list[str]:
    """The one problem that the controller cannot write down."""
    if age_s > _LATE_S and source.state_dir and shutil.disk_usage(source.state_dir).free < _FULL_BYTES:
        return [f"the disk of {source.state_dir} is full; nothing is acted on, and agents keep their data meanwhile"]
    return []


def _damaged_history(source: Source) -> list[dict[str, Any]]:
    found, title = [], "A history file was damaged"
    for path in sorted(source.state_dir.glob("history/*.damaged"))[-5:] if source.state_dir else ():
        with suppress(FileNotFoundError):
            detail = f"its hour of samples is lost; delete {path} when you have seen this"
            found.append({"kind": "damaged_history", "time": path.stat().st_ctime, "title": title, "detail": detail})
    return found


class Glance(NamedTuple):
    name: str
    state: str
    flaws: list[str]  # why it needs a look: any of `silent`, `never seen`, `data gap`, `problem` and `suspect`
    used_share: float  # of its memory


def fleet(source: Source, suspect: Container[str] = ()) -> list[Glance]:
    """The same nodes as `nodes`, at a fraction of the cost."""
    enrolled, now, glances = _enrolled(source), time.time(), []
    rows = {row[0]: row for row in source.db.execute(_GLANCES)}
    for name in sorted({*rows, *enrolled}):
        _, seen, interval_s, last_gap, problems, free_share = rows.get(name, (None,) * 6)
        state = _state(name in enrolled, seen, interval_s, now)
        flaws = [state] if state in ("silent", "never seen") else []
        if state != "revoked" and (last_gap or problems or name in suspect):
            found = {"data gap": (last_gap or 0) > now - _RECENT_GAP_S, "problem": problems, "suspect": name in suspect}
            flaws += filter(found.get, found)
        glances.append(Glance(name, state, flaws, 0 if free_share is None else max(0, 1 - free_share)))
    return glances


def nodes(source: Source, names: list[str] | None = None) -> dict[str, Any]:
    """Those that are named, or else every node that is enrolled or has ever reported."""
    enrolled = _enrolled(source)
    query = "SELECT * FROM nodes" + " WHERE name IN (SELECT value FROM json_each(?))" * (names is not None)
    rows = {row["name"]: row for row in select(source.db, query, () if names is None else (json.dumps(names),))}
    names = sorted({*rows, *enrolled}) if names is None else names
    return {"nodes": [_node(name, rows.get(name, {}), name in enrolled) for name in names]}


def _state(enrolled: bool, seen: float | None, interval_s: float | None, now: float) -> str:
    if not enrolled or seen is None:
        return "never seen" if enrolled else "revoked"
    return "reporting" if now - seen <= silence_allowed_s(interval_s or 10) else "silent"


def node(source: Source, name: str) -> dict[str, Any]:
    """Also for a node with no agent, if jobs ran there. `slots` are its running jobs, and `recent` the last to leave."""
    name = name.lower()
    row, enrolled = next(iter(select(source.db, "SELECT * FROM nodes WHERE name = ?", (name,))), {}), _enrolled(source)
    states = dict(source.db.execute("SELECT state, count(*) FROM jobs WHERE node = ? GROUP BY state", (name,)))
    if not (row or states or name in enrolled):
        raise NotFound(f"no node {name} is known; htmedic nodes lists those that are")
    query = """
        SELECT schedd || '#' || cluster || '.' || proc, slot, slot_memory_mb FROM jobs JOIN attempts ON job = jobs.serial
        WHERE jobs.node = ? AND +state IN ('running', 'suspended') AND ended IS NULL
    """
    places = {job: {"slot": slot, "slot_memory_mb": size} for job, slot, size in source.db.execute(query, (name,))}
    here = jobs(source, _MOST_SLOTS, node=literal(name), state=sorted(ON_A_NODE))["jobs"]
    gone = jobs(source, _RECENT_JOBS, sort="-since", node=literal(name), state=sorted({*State} - ON_A_NODE))["jobs"]
    slots = [job | places.get(job["id"], {"slot": None, "slot_memory_mb": None}) for job in here]
    found = suspect_nodes(source)
    return _node(name, row, name in enrolled) | {
        **({} if row or name in enrolled else {"state": "no agent"}),
        "jobs": states,
        "suspects": [each for each in found["suspects"] if each["node"] == name],
        "victims": sum(each["victims"] for each in found["victims"] if each["node"] == name),
        "slots": sorted(slots, key=lambda job: (len(job["slot"] or ""), job["slot"] or "")),
        "recent": gone,
    }


def _enrolled(source: Source) -> set[str]:
    if source.state_dir is None:
        return set()
    with _reading_enrolment:
        enrolment = _enrolment(source.state_dir)
        enrolment.refresh()
        return set(enrolment.by_name)


@lru_cache(maxsize=1)
def _enrolment(state_dir: Path) -> Enrolment:
    """Kept, as it is a file for each node."""
    return Enrolment(state_dir)


def _node(name: str, row: dict[str, Any], enrolled: bool) -> dict[str, Any]:
    reported = json.loads(row.get("status") or "{}")
    total_kib, free_kib = reported.get("memory_kib") or None, reported.get("available_kib")
    return {
        "name": name,
        "state": _state(enrolled, row.get("seen"), row.get("interval_s"), time.time()),
        **{
            key: row.get(key)
            for key in ("seen", "running", "interval_s", "clock_offset_s", "missing_batches", "last_gap")
        },
        **{key: reported.get(key) for key in ("version", "cgroups", "load", "cpus")},
        "memory_mb": mb(reported.get("memory_kib")),
        "available_mb": mb(reported.get("available_kib")),
        "used_mb": None if total_kib is None or free_kib is None else mb(max(0, total_kib - free_kib)),
        "swap_used_mb": mb(reported.get("swap_used_kib")),
        "schedds": reported.get("schedds", []),
        "problems": reported.get("problems", []),
    }

"""The pool at a glance, and its nodes."""

import json
import time
from collections import Counter, defaultdict
from typing import Any

from htmedic.ingest.enrolment import Enrolment
from htmedic.policy.model import Mode
from htmedic.pool.jobs import State
from htmedic.pool.nodes import silence_allowed_s
from htmedic.store.database import read_meta, select
from htmedic.views.source import Source, mb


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
    outcomes = "SELECT outcome, count(*) FROM journal WHERE time > ? AND kind != 'none' GROUP BY outcome"
    return {
        **controller,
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
        "actions_last_day": dict(source.db.execute(outcomes, (now - 86400,))),
    }


def nodes(source: Source) -> dict[str, Any]:
    """Every node that is enrolled or has ever reported."""
    enrolled = Enrolment(source.state_dir).by_name if source.state_dir else {}
    rows = {row["name"]: row for row in select(source.db, "SELECT * FROM nodes")}
    return {"nodes": [_node(name, rows.get(name, {}), name in enrolled) for name in sorted({*rows, *enrolled})]}


def _node(name: str, row: dict[str, Any], enrolled: bool) -> dict[str, Any]:
    reported = json.loads(row.get("status") or "{}")
    fresh = bool(row) and time.time() - row["seen"] <= silence_allowed_s(row["interval_s"] or 10)
    return {
        "name": name,
        "state": "revoked" if not enrolled else "reporting" if fresh else "silent" if row else "never seen",
        **{
            key: row.get(key)
            for key in ("seen", "running", "interval_s", "clock_offset_s", "missing_batches", "last_gap")
        },
        **{key: reported.get(key) for key in ("version", "cgroups", "load", "cpus")},
        "memory_mb": mb(reported.get("memory_kib")),
        "available_mb": mb(reported.get("available_kib")),
        "swap_used_mb": mb(reported.get("swap_used_kib")),
        "schedds": reported.get("schedds", []),
        "problems": reported.get("problems", []),
    }

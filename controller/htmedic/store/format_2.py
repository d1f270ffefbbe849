"""The migration from format 1, which stored sentences, to format 2, which stores codes with figures.

An old sentence keeps its exact words as the figure `words`, and gets the code by which the views now tell it from others.
The columns `reason` and `evidence` stay, unread, so that an upgrade which is rolled back can carry new entries with it.
"""

import base64
import json
import re
import sqlite3
import struct

import msgpack

from htmedic.diagnosis.failures import Failure, by_its_end
from htmedic.diagnosis.problems import BLOCKED
from htmedic.pool.counters import is_dagman
from htmedic.store import format_2_retries, format_2_runs, format_2_sums, format_2_usage

_COLUMNS = (
    "ALTER TABLE jobs ADD COLUMN diagnosis TEXT",
    "ALTER TABLE jobs ADD COLUMN cool_down_until INTEGER",
    "ALTER TABLE jobs ADD COLUMN user TEXT",
    "ALTER TABLE jobs ADD COLUMN success_code INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE jobs ADD COLUMN origin TEXT",
    "ALTER TABLE jobs ADD COLUMN program TEXT",
    "ALTER TABLE jobs ADD COLUMN arguments_mark INTEGER",
    "ALTER TABLE jobs ADD COLUMN disk_usage_kb INTEGER",
    "ALTER TABLE jobs ADD COLUMN from_factory INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE jobs ADD COLUMN problem TEXT",
    "ALTER TABLE jobs ADD COLUMN problem_since REAL",
    "ALTER TABLE jobs ADD COLUMN waiting TEXT",
    "ALTER TABLE jobs ADD COLUMN dag_parents TEXT",
    "ALTER TABLE jobs ADD COLUMN start_counts TEXT",
    "ALTER TABLE jobs ADD COLUMN node_counts TEXT",
    "ALTER TABLE jobs ADD COLUMN clues TEXT",
    "ALTER TABLE jobs ADD COLUMN mail TEXT",
    "CREATE INDEX jobs_by_problem ON jobs (problem, state, owner, since) WHERE problem IS NOT NULL",
    "DROP INDEX jobs_by_batch",  # many owners may use one name
    "CREATE INDEX jobs_by_batch ON jobs (batch, owner, state) WHERE batch IS NOT NULL",
    "CREATE INDEX attempts_by_node ON attempts (node, ended)",
    "ALTER TABLE lessons ADD COLUMN kind TEXT",
    "CREATE INDEX lessons_by_kind ON lessons (kind, updated) WHERE kind IS NOT NULL",
    "ALTER TABLE journal ADD COLUMN user TEXT",
    "ALTER TABLE journal ADD COLUMN automatic INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE journal ADD COLUMN reason_codes TEXT NOT NULL DEFAULT '[]'",
    "ALTER TABLE journal ADD COLUMN evidence_codes TEXT NOT NULL DEFAULT '[]'",
    "ALTER TABLE journal ADD COLUMN new_proc INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE journal ADD COLUMN undoes TEXT",  # the token of the action that it takes back
    "ALTER TABLE journal ADD COLUMN reversal TEXT",
    "CREATE INDEX journal_by_action ON journal (token) WHERE NOT automatic",
    "CREATE INDEX journal_by_person ON journal (who) WHERE NOT automatic AND undoes IS NULL",
)
_PAUSED = " (htmedic is paused)"
_CODES = {
    "stalled": "it has stalled",
    "extra_cores": "it has used far more",
    "idle_cores": "it has used far fewer",
    "rate_limit": "over the limit of",
    "breaker_open": "the breaker is open",
    "unsettled": "the outcome of an earlier action",
    "will_retry": "the last try failed",
    "held": "Hold ",
    "memory_measured": r"The agent on \S+ saw ",
    "growing": "Its memory was growing [^,]*, by [^,]*$",
    "suspect_node": r"Node (?P<node>\S+) is suspect",
}
_ROWS_AT_ONCE = 5000


def migrate(db: sqlite3.Connection) -> None:
    for statement in _COLUMNS:
        db.execute(statement)
    format_2_runs.migrate(db)
    format_2_usage.migrate(db)
    format_2_retries.migrate(db)
    _code_journal(db)
    _code_suspects(db)
    _list_peaks(db)
    _classify_holds(db)
    _name_failures(db)
    format_2_sums.migrate(db)


def _coded(words: str) -> list[object]:
    for code, beginning in _CODES.items():
        if match := re.match(beginning, words):
            return [code, {"words": words, **match.groupdict()}]
    return ["words", {"words": words}]


def _code_journal(db: sqlite3.Connection) -> None:
    read = "SELECT id, who, rule, reason, evidence, seen FROM journal WHERE id > ? ORDER BY id LIMIT ?"
    write = """
        UPDATE journal SET automatic = ?, reason_codes = ?, evidence_codes = ?, seen = ?, reason = '', evidence = '[]'
        WHERE id = ?
    """
    entry = 0
    while rows := db.execute(read, (entry, _ROWS_AT_ONCE)).fetchall():
        for entry, who, rule, reason, evidence, seen in rows:
            automatic = who == "htmedic" or (rule is not None and who.endswith("@remediate"))
            clauses = [_coded(reason.removesuffix(_PAUSED)), *([["paused", {}]] if reason.endswith(_PAUSED) else [])]
            findings = [_coded(line) for line in json.loads(evidence)]
            db.execute(write, (automatic, json.dumps(clauses), json.dumps(findings), _evidence(seen), entry))


def _evidence(seen: str | None) -> str:
    old = json.loads(seen or "{}")
    old.setdefault("largest_slot", old.pop("largest_memory_mb", old.pop("largest_disk_kb", None)))
    if "fresh_until" in old and "run" not in old:  # an entry that a rollback carried has both already
        old["run"] = _run(old["fresh_until"], old.pop("quiet_s", 0.0), old.pop("cores", []))
    return json.dumps(old)


def _run(sampled: float, quiet_s: float, cores: list[list[float]]) -> dict[str, object]:
    """One that has been quiet for so long, and has these mean cores over these spans up to its last sample."""
    age_s = max((span_s for span_s, _ in cores), default=0.0)
    cpu_ms = round(1000 * max((span_s * mean for span_s, mean in cores), default=0.0))
    points = (struct.pack("<fff", age_s - span_s, 0, cpu_ms / 1000 - span_s * mean) for span_s, mean in cores[::-1])
    latest = msgpack.packb((sampled, None, None, None, None, None, cpu_ms, None, 0.0))
    return {
        **{"node": "", "key": 0, "started": sampled - age_s, "first_received": 0, "last_received": 0},
        **{"looked": sampled, "looked_cpu_ms": cpu_ms, "progressed": sampled - quiet_s},
        "curve": base64.b64encode(b"".join(points)).decode(),
        "packed": base64.b64encode(latest).decode(),
    }


def _code_suspects(db: sqlite3.Connection) -> None:
    for (stored,) in db.execute("SELECT value FROM meta WHERE key = 'suspects'").fetchall():
        suspects = json.loads(stored)
        for suspect in suspects:
            counts = [int(count) for count in re.findall(r"\d+", suspect.pop("reason").replace(",", ""))]
            suspect["streak"], suspect["successes"] = [*counts, 0, 0][:2]
        db.execute("UPDATE meta SET value = ? WHERE key = 'suspects'", (json.dumps(suspects),))


def _list_peaks(db: sqlite3.Connection) -> None:
    """Format 1 had a weight for each size, and no order. Its lessons serve their own families, and no later batch."""
    for family, stored in db.execute("SELECT family, lesson FROM lessons").fetchall():
        lesson = json.loads(stored)
        lesson["peaks"] = _by_weight(lesson.get("peaks", {}))
        lesson["fits"] = [(0, size) for size in _by_weight(lesson.get("fits", {}))]
        lesson["understated"] = bool(lesson["peaks"])
        db.execute("UPDATE lessons SET lesson = ? WHERE family = ?", (json.dumps(lesson), family))


def _by_weight(weights: dict[str, float]) -> list[int]:
    """Each size as often as it weighs, spread evenly through the list so that it shows no trend."""
    counts = {int(size): max(1, round(weight)) for size, weight in weights.items()}
    places = (((number + 0.5) / count, size) for size, count in counts.items() for number in range(count))
    return [size for _, size in sorted(places)]


def _name_failures(db: sqlite3.Connection) -> None:
    """By how they ended, as no engine will meet these jobs again."""

    def failure(command: str | None, exit_code: int | None, signal: int | None) -> str:
        return BLOCKED if is_dagman(command) else by_its_end(exit_code, signal).code

    db.create_function("failure", 3, failure, deterministic=True)
    killed = "SELECT oom_kills FROM runs WHERE runs.node = jobs.node AND runs.key = jobs.run"
    db.execute(
        f"UPDATE jobs SET problem = iif(({killed}), '{Failure.MEMORY}', failure(command, exit_code, signal)),"
        " problem_since = since WHERE state = 'failed'"
    )


def _classify_holds(db: sqlite3.Connection) -> None:
    held = "SELECT serial, hold_code, hold_subcode, reason, last_error FROM jobs WHERE state = 'held'"
    if not (rows := db.execute(held).fetchall()):
        return
    # Here, as every process that opens a store would otherwise load pydantic.
    from htmedic.policy.model import Policy
    from htmedic.pool.holds import Hold

    stored = db.execute("SELECT value FROM meta WHERE key = 'policy'").fetchone()
    policy = Policy.model_validate_json(stored[0] if stored else "{}")
    diagnoses = ((json.dumps(policy.classify(Hold.of(*hold))), serial) for serial, *hold in rows)
    db.executemany("UPDATE jobs SET diagnosis = ? WHERE serial = ?", diagnoses)
    db.execute("UPDATE jobs SET problem = json_extract(diagnosis, '$[0]'), problem_since = since WHERE state = 'held'")

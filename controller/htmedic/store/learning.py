"""Lessons, suspect nodes and usage totals. They are saved in one transaction with the attempts that they come from."""

import json
from dataclasses import asdict

import msgspec

from htmedic.pool.changes import Changes
from htmedic.pool.families import FamilyKey, Suspect, family_name
from htmedic.pool.kinds import BATCHES_KEPT, JobKind, KindKey
from htmedic.pool.lesson import Lesson
from htmedic.pool.node_choices import end_cleared
from htmedic.pool.usage import Usage
from htmedic.store import retries
from htmedic.store.database import Database, placeholders, read_meta, write_meta
from htmedic.store.node_choices import read_choices

_GREATEST = ("request_cpus",)
_ADD_USAGE = f"INSERT INTO usage ({', '.join(Usage._fields)}) VALUES ({placeholders(Usage._fields)})"
_ADD_USAGE += " ON CONFLICT DO UPDATE SET " + ", ".join(
    f"{name} = max({name}, excluded.{name})" if name in _GREATEST else f"{name} = {name} + excluded.{name}"
    for name in Usage._fields[5:]
)


def save(db: Database, changes: Changes, now: float) -> None:
    lessons = (
        (
            family_name(family.key),
            min(family.lesson.taught, now),
            msgspec.json.encode(family.lesson).decode(),
            family.kind and json.dumps(family.kind.key),
        )
        for family in changes.families
        if family.lesson
    )
    db.executemany("REPLACE INTO lessons (family, updated, lesson, kind) VALUES (?, ?, ?, ?)", lessons)
    db.executemany(_ADD_USAGE, changes.usage)
    if changes.suspects is not None:
        write_meta(db, "suspects", [asdict(suspect) for suspect in changes.suspects.values()])


def read_lesson(db: Database, family: FamilyKey) -> Lesson | None:
    """Format 1 did not tell scripts apart, and its lessons have no kind."""
    query = "SELECT lesson FROM lessons WHERE family = ?1 OR (family = ?2 AND kind IS NULL) ORDER BY family != ?1"
    row = db.execute(query, (family_name(family), family_name(family._replace(script="")))).fetchone()
    return msgspec.json.decode(row[0], type=Lesson) if row else None


def read_kind(db: Database, kind: KindKey) -> JobKind:
    latest = f"SELECT family, lesson FROM lessons WHERE kind = ? ORDER BY updated DESC LIMIT {BATCHES_KEPT}"
    rows = reversed(db.execute(latest, (json.dumps(kind),)).fetchall())
    return JobKind(kind, {family: msgspec.json.decode(lesson, type=Lesson) for family, lesson in rows})


def read_suspects(db: Database) -> dict[str, Suspect]:
    suspects = {
        each["node"]: Suspect(**each | {"families": [FamilyKey(*key) for key in each["families"]]})
        for each in read_meta(db, "suspects", [])
    }
    end_cleared(read_choices(db), suspects)
    return suspects


def expire(db: Database, before: float) -> None:
    """Once an hour."""
    hour = int(before // 3600)
    if hour != read_meta(db, "learning_expired_to"):
        db.execute("DELETE FROM usage WHERE hour < ?", (hour,))
        db.execute("DELETE FROM lessons WHERE updated < ?", (before,))
        retries.expire(db, before)
        write_meta(db, "learning_expired_to", hour)

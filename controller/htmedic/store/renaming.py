"""Moves all that is stored about a schedd to its new name."""

import json

from htmedic.store import hold_spans
from htmedic.store.database import Database, large_transaction, read_meta, write_meta

# Jobs that events alone have told of under the new name.
_DOUBLES = """FROM jobs WHERE schedd = :new AND queue_time = 0
    AND (cluster, proc) IN (SELECT cluster, proc FROM jobs WHERE schedd = :old)"""
_STEPS = (
    f"DELETE {_DOUBLES}",
    "UPDATE repairs SET schedd = :new WHERE schedd = :old",
    "UPDATE jobs SET schedd = :new WHERE schedd = :old",
    "DELETE FROM totals WHERE schedd IN (:old, :new)",
    """INSERT INTO totals SELECT schedd, state, coalesce(cause, ''), count(*) FROM jobs WHERE schedd = :new
        GROUP BY state, cause""",
    """UPDATE journal SET schedd = :new, lineage = CASE
        WHEN instr(lineage, :old || '#') = 1 THEN :new || substr(lineage, length(:old) + 1)
        ELSE 'dag#' || :new || substr(lineage, length('dag#' || :old) + 1)
    END WHERE schedd = :old""",
    "UPDATE OR REPLACE usage SET schedd = :new WHERE schedd = :old",
    "UPDATE OR REPLACE lessons SET family = renamed_family(family) WHERE json_extract(family, '$[0]') = :old",
)


def rename_schedd(db: Database, old: str, new: str) -> None:
    db.create_function("renamed_family", 1, lambda family: json.dumps([new, *json.loads(family)[1:]]))
    with large_transaction(db):
        doubles = db.execute(f"SELECT serial {_DOUBLES}", {"old": old, "new": new}).fetchall()
        hold_spans.take_back(db, (serial for (serial,) in doubles))
        for statement in _STEPS:
            db.execute(statement, {"old": old, "new": new})
        former = {name: new if later == old else later for name, later in read_meta(db, "renamed", {}).items()}
        write_meta(db, "renamed", {name: later for name, later in (former | {old: new}).items() if name != new})

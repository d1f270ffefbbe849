"""The part of the migration to format 2 that adds the tables of `store/retries.py`."""

import sqlite3

_STATEMENTS = (
    "CREATE TABLE faults (key TEXT PRIMARY KEY, updated REAL NOT NULL, fault TEXT NOT NULL) WITHOUT ROWID",
    """
    CREATE TABLE retries (
        job INTEGER PRIMARY KEY,
        out_for TEXT,  -- the key of the fault that it has yet to get past
        retry TEXT NOT NULL
    )
    """,
    "CREATE INDEX retries_out ON retries (out_for) WHERE out_for IS NOT NULL",
    """
    CREATE TABLE tallies (  -- what came of releases. `day` counts from 1970
        hold_group TEXT, owner TEXT, remedy TEXT, day INTEGER, releases INTEGER NOT NULL, completed INTEGER NOT NULL,
        failed INTEGER NOT NULL, held_again INTEGER NOT NULL, lost_s REAL NOT NULL,
        PRIMARY KEY (hold_group, owner, remedy, day)
    ) WITHOUT ROWID
    """,
)


def migrate(db: sqlite3.Connection) -> None:
    for statement in _STATEMENTS:
        db.execute(statement)

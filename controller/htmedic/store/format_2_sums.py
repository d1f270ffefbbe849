"""The part of the migration to format 2 that follows repairs to their fate, and adds the tables of `store/sums.py`."""

import sqlite3

from htmedic.pool.ads import HELD
from htmedic.pool.fates import FATE_IN
from htmedic.pool.holds import PEOPLES_CODES

_REPAIR = "outcome = 'done' AND {0}kind IN ('release', 'raise_and_release', 'resubmit', 'vacate', 'raise', 'lower')"
_FATE = (
    "CASE {} " + " ".join(f"WHEN '{state}' THEN '{fate}'" for state, fate in FATE_IN.items()) + " ELSE 'unknown' END"
)
_UNFINISHED = "fate NOT IN ('completed', 'failed', 'held_again', 'undone')"
_SUBMIT_TIMES_DIFFER_S = 5  # in the log and in the ad

_TABLES = (
    """
    CREATE TABLE repairs (  -- each lasts as long as its entry in the journal
        entry INTEGER PRIMARY KEY, time REAL NOT NULL, owner TEXT NOT NULL, user TEXT NOT NULL,
        rule TEXT NOT NULL,  -- '' if it was by hand
        occasion TEXT NOT NULL,
        -- The job that is followed, which after a resubmit is the copy. `job` is its serial, once it has been seen.
        schedd TEXT NOT NULL, cluster INTEGER NOT NULL, proc INTEGER NOT NULL, not_before INTEGER NOT NULL, job INTEGER,
        fate TEXT NOT NULL
    )
    """,
    "CREATE INDEX repairs_by_job ON repairs (cluster, proc, schedd)",
    "CREATE INDEX repairs_by_rule ON repairs (rule, fate, time)",
    "CREATE INDEX repairs_by_time ON repairs (time, rule, fate)",
    "CREATE INDEX repairs_by_owner ON repairs (owner, time)",
    """
    CREATE TABLE holds (  -- each lasts as long as its job
        job INTEGER NOT NULL, began REAL NOT NULL, ended REAL, owner TEXT NOT NULL, user TEXT NOT NULL, cause TEXT NOT NULL
    )
    """,
    "CREATE INDEX holds_by_job ON holds (job, began)",
    """
    CREATE TABLE hold_sums (
        grain INTEGER, time INTEGER, owner TEXT, user TEXT, cause TEXT, begun INTEGER NOT NULL, ended INTEGER NOT NULL,
        offset_s REAL NOT NULL,  -- from `time` to each end, less that to each beginning
        PRIMARY KEY (grain, time, owner, user, cause)
    ) WITHOUT ROWID
    """,
    """
    CREATE TABLE repair_sums (
        grain INTEGER, time INTEGER, owner TEXT, user TEXT, rule TEXT, fate TEXT, repairs INTEGER NOT NULL,
        PRIMARY KEY (grain, time, owner, user, rule, fate)
    ) WITHOUT ROWID
    """,
    """
    CREATE TABLE usage_sums (
        grain INTEGER, time INTEGER, owner TEXT, user TEXT, attempts INTEGER NOT NULL, kills INTEGER NOT NULL,
        core_s REAL NOT NULL, unused_core_s REAL NOT NULL, lost_core_s REAL NOT NULL,
        mb_s REAL NOT NULL, unused_mb_s REAL NOT NULL, lost_mb_s REAL NOT NULL,
        gpu_s REAL NOT NULL, unused_gpu_s REAL NOT NULL, lost_gpu_s REAL NOT NULL,
        PRIMARY KEY (grain, time, owner, user)
    ) WITHOUT ROWID
    """,
    """
    CREATE TABLE suspicions (
        time REAL, node TEXT, kind TEXT NOT NULL, failures INTEGER NOT NULL, PRIMARY KEY (time, node)
    ) WITHOUT ROWID
    """,
)


def _count(row: str, repairs: int) -> str:
    values = ", ".join(
        f"({grain}, CAST({row}.time / {grain} AS INTEGER) * {grain}, {row}.owner, {row}.user, {row}.rule, {row}.fate, {repairs})"
        for grain in (60, 3600)
    )
    return f"INSERT INTO repair_sums VALUES {values} ON CONFLICT DO UPDATE SET repairs = repairs + excluded.repairs;"


def _is_a_confirmed_hold(entry: str) -> str:
    """The engine tells of each as it comes. Only the journal has those from before a repair was known to be done."""
    return (
        f"json_extract({entry}judged, '$[3]') = {HELD} AND json_extract({entry}judged, '$[5]') NOT IN {PEOPLES_CODES}"
    )


def _steps_for_a_repair(entry: str) -> list[str]:
    """`entry` is a prefix that names its columns, as `new.` does in a trigger."""
    earlier = f"""
        (cluster, proc, schedd) = ({entry}cluster, {entry}proc, {entry}schedd) AND {_UNFINISHED}
        AND entry < {entry}id AND (SELECT lineage FROM journal WHERE id = entry) = {entry}lineage
    """
    copy = f"{entry}new_cluster, {entry}new_proc"
    followed = f"coalesce({entry}new_cluster, {entry}cluster), iif({entry}new_cluster, {entry}new_proc, {entry}proc)"
    not_before = f"{entry}submitted - {_SUBMIT_TIMES_DIFFER_S}"
    its_job = f"""
        FROM jobs WHERE (cluster, proc, schedd) = ({followed}, {entry}schedd) AND submitted >= {not_before} ORDER BY serial
    """
    job, fate = f"(SELECT serial {its_job})", f"coalesce((SELECT {_FATE.format('state')} {its_job}), 'unknown')"
    held_since = f"""EXISTS (
        SELECT 1 FROM journal AS later WHERE later.lineage = {entry}lineage AND +later.id > {entry}id
            AND (+later.cluster, later.proc) = ({followed}) AND later.occasion != {entry}occasion
            AND {_is_a_confirmed_hold("later.")}
    )"""
    return [
        f"""UPDATE repairs SET fate = 'held_again' WHERE {earlier} AND occasion != {entry}occasion
            AND {_is_a_confirmed_hold(entry)}""",
        f"""UPDATE repairs SET (cluster, proc, job, fate) = ({copy}, {job}, {fate})
            WHERE {earlier} AND {entry}new_cluster""",
        f"""INSERT INTO repairs SELECT
            {entry}id, {entry}time, coalesce({entry}owner, ''), coalesce({entry}user, ''), coalesce({entry}rule, ''),
            {entry}occasion, {entry}schedd, {followed}, {not_before}, {job}, iif({held_since}, 'held_again', {fate})
        WHERE {entry}undoes IS NULL""",
    ]


_BEGIN = f"new.{_REPAIR.format('new.')} BEGIN {'; '.join(_steps_for_a_repair('new.'))}; END"
_FOLLOW = f"""
    BEGIN
        UPDATE repairs SET job = new.serial, fate = {_FATE.format("new.state")}
        WHERE (cluster, proc, schedd) = (new.cluster, new.proc, new.schedd)
            AND coalesce(job = new.serial, new.submitted >= not_before)
            -- One that has exited may yet be judged by another success code, but leaving the queue is no news.
            AND fate NOT IN ('held_again', 'undone') AND ({_UNFINISHED} OR new.state NOT IN ('removed', 'unknown'));
    END
"""
_TRIGGERS = (
    f"CREATE TRIGGER note_new_repair AFTER INSERT ON journal WHEN {_BEGIN}",
    f"CREATE TRIGGER note_done_repair AFTER UPDATE OF outcome ON journal WHEN old.outcome != 'done' AND {_BEGIN}",
    f"""CREATE TRIGGER note_undone_repair AFTER UPDATE OF outcome ON journal
        WHEN new.kind = 'undo' AND new.outcome = 'done' BEGIN
            UPDATE repairs SET fate = 'undone' WHERE (cluster, proc, schedd) = (new.cluster, new.proc, new.schedd)
                AND {_UNFINISHED} AND (SELECT token FROM journal WHERE id = entry) = new.undoes;
        END""",
    "CREATE TRIGGER forget_repair AFTER DELETE ON journal BEGIN DELETE FROM repairs WHERE entry = old.id; END",
    f"CREATE TRIGGER follow_new_job AFTER INSERT ON jobs {_FOLLOW}",
    f"""CREATE TRIGGER follow_moved_job AFTER UPDATE OF state ON jobs
        WHEN new.state != old.state OR new.submitted IS NOT old.submitted {_FOLLOW}""",
    f"CREATE TRIGGER count_new_repair AFTER INSERT ON repairs BEGIN {_count('new', 1)} END",
    f"""CREATE TRIGGER count_moved_repair AFTER UPDATE OF fate ON repairs WHEN new.fate != old.fate
        BEGIN {_count("old", -1)} {_count("new", 1)} END""",
    "CREATE TRIGGER forget_holds AFTER DELETE ON jobs BEGIN DELETE FROM holds WHERE job = old.serial; END",
)


def migrate(db: sqlite3.Connection) -> None:
    for statement in (*_TABLES, *_TRIGGERS):
        db.execute(statement)
    steps, cursor = (
        _steps_for_a_repair(":"),
        db.execute(f"SELECT * FROM journal WHERE {_REPAIR.format('')} ORDER BY id"),
    )
    names = [column[0] for column in cursor.description]
    for row in cursor:
        for step in steps:
            db.execute(step, dict(zip(names, row, strict=True)))

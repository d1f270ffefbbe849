"""Trials, releases that are being followed, and their tallies. They are saved in one transaction with the jobs."""

import msgspec

from htmedic.pool.changes import Changes
from htmedic.pool.retries import FaultKey, Retry, SharedFault, Tally
from htmedic.store.database import Database, placeholders

_DAY_S = 86400
_ADD_TALLY = f"INSERT INTO tallies (day, {', '.join(Tally._fields)}) VALUES (?, {placeholders(Tally._fields)})"
_ADD_TALLY += " ON CONFLICT DO UPDATE SET " + ", ".join(
    f"{name} = {name} + excluded.{name}" for name in Tally._fields[3:]
)


def save(db: Database, changes: Changes, now: float) -> None:
    db.executemany(
        "REPLACE INTO faults VALUES (?, ?, ?)",
        ((_stored(key), now, _stored(fault)) for key, fault in changes.faults.items() if fault),
    )
    db.executemany(
        "DELETE FROM faults WHERE key = ?", ((_stored(key),) for key, fault in changes.faults.items() if not fault)
    )
    db.executemany(
        "REPLACE INTO retries VALUES (?, ?, ?)",
        (
            (serial, _stored(retry.fault) if retry.fault and not retry.passed else None, _stored(retry))
            for serial, retry in changes.retries.items()
            if retry
        ),
    )
    db.executemany(
        "DELETE FROM retries WHERE job = ?", ((serial,) for serial, retry in changes.retries.items() if not retry)
    )
    db.executemany(_ADD_TALLY, ((int(now // _DAY_S), *tally) for tally in changes.tallies))


def read_faults(db: Database) -> dict[FaultKey, SharedFault]:
    faults = (msgspec.json.decode(stored, type=SharedFault) for (stored,) in db.execute("SELECT fault FROM faults"))
    return {fault.key: fault for fault in faults}


def read_fault(db: Database, key: FaultKey) -> SharedFault | None:
    row = db.execute("SELECT fault FROM faults WHERE key = ?", (_stored(key),)).fetchone()
    return msgspec.json.decode(row[0], type=SharedFault) if row else None


def read_retries(db: Database, only_out: bool = False) -> dict[int, Retry]:
    """`only_out`: those that a trial waits for."""
    rows = db.execute("SELECT job, retry FROM retries" + " WHERE out_for IS NOT NULL" * only_out)
    return {serial: msgspec.json.decode(stored, type=Retry) for serial, stored in rows}


def read_out(db: Database, key: FaultKey) -> list[Retry]:
    rows = db.execute("SELECT retry FROM retries WHERE out_for = ? ORDER BY job", (_stored(key),))
    return [msgspec.json.decode(stored, type=Retry) for (stored,) in rows]


def expire(db: Database, before: float) -> None:
    """A fault is kept while its owner has held jobs, or a restart would try a lasting one afresh."""
    db.execute("DELETE FROM tallies WHERE day < ?", (int(before // _DAY_S),))
    db.execute(
        "DELETE FROM faults WHERE updated < ? AND json_extract(key, '$[1]') NOT IN"
        " (SELECT coalesce(user, owner, '') FROM jobs WHERE state = 'held')",
        (before,),
    )


def _stored(record: object) -> str:
    return msgspec.json.encode(record).decode()

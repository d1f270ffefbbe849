"""Limits a connection to one owner's jobs. Temporary views hide the tables, so no query can forget the limit.

`name@domain` means the jobs with that `User`, whatever their `Owner` says. A job that no queue has described is nobody's.
"""

import json

from htmedic.diagnosis.findings import Finding
from htmedic.store.database import Database

_ABOUT_OTHERS = ("ahead", "users")  # figures of why a job waits
_WITH_A_USER = ("repairs", "holds", "repair_sums", "hold_sums", "usage_sums")
# `usage` has no `user`. A bare name there is theirs only on a schedd where no namesake has jobs under it.
_VIEWS = """
    PRAGMA temp_store = MEMORY;
    CREATE TEMP VIEW jobs AS SELECT {job} FROM main.jobs WHERE {theirs};
    CREATE TEMP VIEW journal AS SELECT {entry} FROM main.journal WHERE {theirs};
    CREATE TEMP VIEW usage AS SELECT * FROM main.usage WHERE owner = {whole} OR (owner = {name} AND schedd IN (
        SELECT schedd FROM main.jobs WHERE owner = {name} GROUP BY schedd HAVING min(user = {whole})
    ));
    CREATE TEMP VIEW tallies AS SELECT * FROM main.tallies WHERE owner = {whole}
        OR ({whole} = {name} AND owner IN (SELECT user FROM temp.jobs));
    CREATE TEMP VIEW attempts AS
        SELECT * FROM main.attempts WHERE (SELECT {theirs} FROM main.jobs WHERE jobs.serial = attempts.job);
    CREATE TEMP VIEW totals AS
        SELECT schedd, state, coalesce(cause, '') AS cause, count(*) AS jobs FROM temp.jobs
        GROUP BY state, schedd, jobs.cause;
    CREATE TEMP VIEW journal_totals AS
        SELECT CAST(time / 3600 AS INTEGER) AS hour, coalesce(rule, '') AS rule, kind, outcome, 1 AS entries FROM temp.journal;
"""


def limit_to(db: Database, owner: str) -> None:
    whole, name = db.execute("SELECT quote(?), quote(?)", (owner, owner.partition("@")[0])).fetchone()
    theirs = f"owner = {whole}"
    if whole != name:
        theirs = f"owner IN ({whole}, {name}) AND coalesce(nullif(user, ''), owner) = {whole}"
    db.create_function("own_finding", 1, _own_finding, deterministic=True)
    db.create_function("own_findings", 1, _own_findings, deterministic=True)
    job = _columns(db, "jobs", waiting="own_finding")
    entry = _columns(db, "journal", reason_codes="own_findings", evidence_codes="own_findings")
    db.executescript(
        _VIEWS.format(whole=whole, name=name, theirs=theirs, job=job, entry=entry)
        + "".join(f"CREATE TEMP VIEW {each} AS SELECT * FROM main.{each} WHERE {theirs};" for each in _WITH_A_USER)
    )


def is_theirs(person: str, owner: str, user: str | None) -> bool:
    """As `limit_to` tests a row."""
    name = person.partition("@")[0]
    return owner == person if name == person else owner in (person, name) and (user or owner) == person


def without_others(found: Finding) -> Finding:
    """Less what it says of other people, and of how many of their jobs a node has failed."""
    if found.code == "suspect_node":
        node = found.figures["node"]
        return Finding(found.code, {"node": node, "words": f"Node {node} is suspect."})
    return Finding(found.code, {name: value for name, value in found.figures.items() if name not in _ABOUT_OTHERS})


def _columns(db: Database, table: str, **functions: str) -> str:
    names = [row[1] for row in db.execute(f"PRAGMA main.table_info({table})")]
    return ", ".join(f"{functions[name]}({name}) AS {name}" if name in functions else name for name in names)


def _own_finding(stored: str | None) -> str | None:
    return stored and json.dumps(without_others(Finding(*json.loads(stored))))


def _own_findings(stored: str) -> str:
    return json.dumps([without_others(Finding(*each)) for each in json.loads(stored)])

"""A store as the views see it."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from htmedic.policy.model import Policy
from htmedic.policy.parsing import parse_policy
from htmedic.store.database import Database, open_store
from htmedic_protocol.metrics import KIB, MS

_ONE_OWNER = """
    PRAGMA temp_store = MEMORY;
    CREATE TEMP VIEW jobs AS SELECT * FROM main.jobs WHERE {theirs};
    CREATE TEMP VIEW journal AS SELECT * FROM main.journal WHERE {theirs};
    CREATE TEMP VIEW usage AS SELECT * FROM main.usage
        WHERE owner = {owner} OR (owner = {name} AND schedd IN (SELECT schedd FROM temp.jobs WHERE jobs.owner = {name}));
    CREATE TEMP VIEW tallies AS SELECT * FROM main.tallies WHERE owner = {owner} OR owner IN (SELECT owner FROM temp.jobs);
    CREATE TEMP VIEW repairs AS SELECT * FROM main.repairs WHERE {theirs};
    CREATE TEMP VIEW holds AS SELECT * FROM main.holds WHERE {theirs};
    CREATE TEMP VIEW repair_sums AS SELECT * FROM main.repair_sums WHERE {theirs};
    CREATE TEMP VIEW hold_sums AS SELECT * FROM main.hold_sums WHERE {theirs};
    CREATE TEMP VIEW usage_sums AS SELECT * FROM main.usage_sums WHERE {theirs};
    CREATE TEMP VIEW attempts AS
        SELECT * FROM main.attempts WHERE (SELECT {theirs} FROM main.jobs WHERE jobs.serial = attempts.job);
    CREATE TEMP VIEW totals AS
        SELECT schedd, state, coalesce(cause, '') AS cause, count(*) AS jobs FROM temp.jobs
        GROUP BY state, schedd, jobs.cause;
    CREATE TEMP VIEW journal_totals AS
        SELECT CAST(time / 3600 AS INTEGER) AS hour, coalesce(rule, '') AS rule, kind, outcome, 1 AS entries FROM temp.journal;
"""


@dataclass
class Reader:
    """Make one for each request."""

    db: Database
    state_dir: Path | None = None  # None for a store that is only in memory, and so has no samples
    owner: str | None = None  # set where `db` shows only this owner's jobs
    assumed_policy: bool = False  # its decisions come from the built-in policy, which the site's may differ from
    # A slow request sees nothing that is stored later. The lambda lets a stopped clock stand in for `time.time`.
    opened: float = field(default_factory=lambda: time.time())

    @cached_property
    def policy(self) -> Policy:
        row = self.db.execute("SELECT value FROM meta WHERE key = 'policy'").fetchone()
        return _policy(row[0] if row else None)


@contextmanager
def open_reader(state_dir: Path, owner: str | None = None) -> Iterator[Reader]:
    """Every query sees the same moment. With `owner`, temporary views hide the tables, so no query can forget the limit."""
    with closing(open_store(state_dir, read_only=True)) as db:
        db.execute("PRAGMA mmap_size = 2000000000")  # a new connection has no cache of its own
        if owner is not None:
            whole, name = db.execute("SELECT quote(?), quote(?)", (owner, owner.partition("@")[0])).fetchone()
            theirs = f"owner = {whole}" if whole == name else f"owner IN ({whole}, {name}) AND {whole} IN (owner, user)"
            db.executescript(_ONE_OWNER.format(owner=whole, name=name, theirs=theirs))
        db.execute("BEGIN")
        yield Reader(db, state_dir, owner)


@lru_cache(maxsize=2)
def _policy(stored: str | None) -> Policy:
    return Policy.model_validate_json(stored) if stored else parse_policy()


mb, seconds = KIB.for_json, MS.for_json

"""A store as the views see it."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

from htmedic.policy.model import Policy
from htmedic.policy.parsing import parse_policy
from htmedic.store.database import Database, open_store
from htmedic.views.one_owner import limit_to
from htmedic_protocol.metrics import KIB, MS


@dataclass
class Reader:
    """Make one for each request."""

    db: Database
    state_dir: Path | None = None  # None for a store that is only in memory, and so has no samples
    owner: str | None = None  # set where `db` shows only this owner's jobs
    assumed_policy: bool = False  # its decisions come from the built-in policy, which the site's may differ from
    # A slow request sees nothing that is stored later. The lambda lets a stopped clock stand in for `time.time`.
    opened: float = field(default_factory=lambda: time.time())
    has_snapshot: bool = False

    @cached_property
    def policy(self) -> Policy:
        row = self.db.execute("SELECT value FROM meta WHERE key = 'policy'").fetchone()
        return _policy(row[0] if row else None)

    def move_on(self) -> None:
        """Lets go of the snapshot, between the parts of a long answer. The next query sees a later moment."""
        if self.has_snapshot:
            self.db.execute("COMMIT")
            self.db.execute("BEGIN")

    def limit_to(self, owner: str | None) -> Self:
        if owner is not None:
            limit_to(self.db, owner)
            self.owner = owner
        return self


@contextmanager
def open_reader(state_dir: Path, owner: str | None = None) -> Iterator[Reader]:
    """Every query sees the same moment, until `move_on`. With `owner`, it sees only their jobs."""
    with closing(open_store(state_dir, read_only=True)) as db:
        if owner is not None:
            limit_to(db, owner)
        db.execute("BEGIN")
        yield Reader(db, state_dir, owner, has_snapshot=True)


@lru_cache(maxsize=2)
def _policy(stored: str | None) -> Policy:
    return Policy.model_validate_json(stored) if stored else parse_policy()


mb, seconds = KIB.for_json, MS.for_json

"""A store as the views see it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from htmedic.policy.model import Policy
from htmedic.policy.parsing import parse_policy
from htmedic.store.database import Database


@dataclass
class Source:
    """Make one for each request."""

    db: Database
    state_dir: Path | None = None  # None for a store that is only in memory, and so has no samples

    @cached_property
    def policy(self) -> Policy:
        row = self.db.execute("SELECT value FROM meta WHERE key = 'policy'").fetchone()
        return _policy(row[0] if row else None)


@lru_cache(maxsize=2)
def _policy(stored: str | None) -> Policy:
    return Policy.model_validate_json(stored) if stored else parse_policy()


def mb(kib: int | None) -> float | None:
    return None if kib is None else round(kib / 1024, 1)


def seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000

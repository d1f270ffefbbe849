"""`mail.db`: who has turned mail off, what each owner has been told, and the outbox.

A digest enters the outbox in the transaction that marks its news as told, so no news is lost or put in two digests.
"""

import hmac
import os
import secrets
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from htmedic.store.database import connect, migrate, placeholders, read_meta, select, transaction
from htmedic.views.answers.mail import MailDelivery
from htmedic_protocol.errors import HtmedicError

MAIL_FILE = "mail.db"
_KEEP_DELIVERIES_S = 31 * 86400
_MIGRATIONS = [
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE choices (owner TEXT PRIMARY KEY, off INTEGER NOT NULL, time REAL NOT NULL, who TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE told (owner TEXT, key TEXT, mark REAL NOT NULL, time REAL NOT NULL, PRIMARY KEY (owner, key)) WITHOUT ROWID;
    CREATE TABLE gathering (owner TEXT PRIMARY KEY, first REAL NOT NULL, last REAL NOT NULL, news INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE deliveries (
        id INTEGER PRIMARY KEY, owner TEXT NOT NULL, address TEXT, outcome TEXT NOT NULL, detail TEXT,
        time REAL NOT NULL,  -- when it was written or, once it has left the outbox, when it did
        message BLOB, tries INTEGER NOT NULL DEFAULT 0, next_try REAL NOT NULL DEFAULT 0
    );
    CREATE INDEX deliveries_by_owner ON deliveries (owner, time);
    CREATE INDEX deliveries_by_outcome ON deliveries (outcome, time);
    """
]


class Choice(NamedTuple):
    off: bool = False
    time: float = 0.0
    who: str = ""


class WaitingNews(NamedTuple):
    """When an owner's news was first seen, when it last changed, and a sum that shows a change."""

    first: float
    last: float
    news: int


class QueuedDigest(NamedTuple):
    id: int
    owner: str
    address: str
    time: float
    message: bytes
    tries: int


class Ledger:
    def __init__(self, state_dir: Path, create: bool = True) -> None:
        """Unless it may `create` the file, one that is missing reads as empty."""
        path = state_dir / MAIL_FILE
        if create and not path.exists():
            path.touch(0o600)
            if os.geteuid() == 0:  # the service must not be locked out
                os.chown(path, state_dir.stat().st_uid, state_dir.stat().st_gid)
        try:
            with ExitStack() as on_failure:
                self.db = on_failure.enter_context(closing(connect(path if path.exists() else None)))
                if self.db.execute("PRAGMA user_version").fetchone()[0] > len(_MIGRATIONS):
                    raise HtmedicError(f"{MAIL_FILE} was written by a newer htmedic")
                migrate(self.db, _MIGRATIONS)
                on_failure.pop_all()
        except sqlite3.DatabaseError as error:
            raise HtmedicError(f"cannot open {MAIL_FILE}: {error}") from None

    def close(self) -> None:
        self.db.close()

    def signature(self, owner: str) -> str:
        """For the link that turns off the mail of this owner, or to this address, which is all that it can do."""
        if not read_meta(self.db, "key"):
            self.db.execute("INSERT OR IGNORE INTO meta VALUES ('key', json_quote(?))", (secrets.token_hex(32),))
        return hmac.new(read_meta(self.db, "key").encode(), owner.encode(errors="replace"), "sha256").hexdigest()[:32]

    def choice(self, names: Sequence[str]) -> Choice:
        """The latest that was made under any of an owner's names."""
        query = f"SELECT off, time, who FROM choices WHERE owner IN ({placeholders(names)}) ORDER BY time DESC"
        row = self.db.execute(query, names).fetchone()
        return Choice(bool(row[0]), *row[1:]) if row else Choice()

    def choose(self, names: Sequence[str], choice: Choice) -> None:
        with transaction(self.db):
            if self.choice(names).off != choice.off:
                self.db.execute(f"DELETE FROM choices WHERE owner IN ({placeholders(names)})", names)
                self.db.execute("INSERT INTO choices VALUES (?, ?, ?, ?)", (names[0], *choice))

    def turned_off(self) -> list[str]:
        return [owner for (owner,) in self.db.execute("SELECT owner FROM choices WHERE off")]

    def told(self, owner: str) -> dict[str, float]:
        return dict(self.db.execute("SELECT key, mark FROM told WHERE owner = ?", (owner,)))

    def gatherings(self) -> dict[str, WaitingNews]:
        return {owner: WaitingNews(*rest) for owner, *rest in self.db.execute("SELECT * FROM gathering")}

    def gather(self, changes: Mapping[str, WaitingNews | None]) -> None:
        if changes:
            with transaction(self.db):
                self.db.executemany("DELETE FROM gathering WHERE owner = ?", ((owner,) for owner in changes))
                rows = ((owner, *each) for owner, each in changes.items() if each)
                self.db.executemany("INSERT INTO gathering VALUES (?, ?, ?, ?)", rows)

    def post(
        self, owner: str, told: Mapping[str, float], messages: Iterable[tuple[MailDelivery, bytes | None]], now: float
    ) -> None:
        with transaction(self.db):
            self.db.executemany("REPLACE INTO told VALUES (?, ?, ?, ?)", ((owner, *each, now) for each in told.items()))
            self.db.execute("DELETE FROM gathering WHERE owner = ?", (owner,))
            self.db.executemany(
                "INSERT INTO deliveries (owner, address, outcome, detail, time, message) VALUES (?, ?, ?, ?, ?, ?)",
                ((owner, each.address, each.outcome, each.detail, now, message) for each, message in messages),
            )

    def next_letter(self, now: float) -> QueuedDigest | None:
        """Those that have failed least go first, so that none blocks the rest."""
        due = "outcome = 'waiting' AND next_try <= ? ORDER BY tries, id"
        row = self.db.execute(
            f"SELECT {', '.join(QueuedDigest._fields)} FROM deliveries WHERE {due}", (now,)
        ).fetchone()
        return QueuedDigest(*row) if row else None

    def put_off(self, letter: QueuedDigest, detail: str, until: float) -> None:
        change = "UPDATE deliveries SET tries = tries + 1, detail = ?, next_try = ? WHERE id = ?"
        self.db.execute(change, (detail, until, letter.id))

    def settle(self, letter: QueuedDigest, outcome: str, detail: str | None, now: float) -> None:
        change = "UPDATE deliveries SET outcome = ?, detail = ?, time = ?, message = NULL WHERE id = ?"
        self.db.execute(change, (outcome, detail, now, letter.id))

    def count(self, outcomes: Sequence[str], since: float = 0, owner: str | None = None) -> int:
        where = f"outcome IN ({placeholders(outcomes)}) AND time > ? AND coalesce(owner = ?, true)"
        return int(
            self.db.execute(f"SELECT count(*) FROM deliveries WHERE {where}", (*outcomes, since, owner)).fetchone()[0]
        )

    def resting(self, since: float) -> set[str]:
        """The owners who have a digest in the outbox, or have had one since then."""
        query = """
            SELECT owner FROM deliveries WHERE outcome = 'waiting'
            UNION SELECT owner FROM deliveries WHERE outcome IN ('sent', 'refused', 'no_address') AND time > ?
        """
        return {owner for (owner,) in self.db.execute(query, (since,))}

    def latest(self, outcomes: Sequence[str], most: int, owner: str | None = None) -> list[MailDelivery]:
        where = f"outcome IN ({placeholders(outcomes)}) AND coalesce(owner = ?, true)"
        query = f"SELECT {', '.join(MailDelivery.model_fields)} FROM deliveries WHERE {where} ORDER BY time DESC, id DESC LIMIT ?"
        return [MailDelivery.of(row) for row in select(self.db, query, (*outcomes, owner, most))]

    def tidy(self, told_before: float, now: float) -> None:
        """Times ahead of the clock, which has then been set back, would keep mail waiting until it got there."""
        with suppress(sqlite3.OperationalError), transaction(self.db):
            self.db.execute("DELETE FROM told WHERE time < ?", (told_before,))
            self.db.execute(
                "DELETE FROM deliveries WHERE outcome != 'waiting' AND time < ?", (now - _KEEP_DELIVERIES_S,)
            )
            self.db.execute("UPDATE deliveries SET time = ?1, next_try = ?1 WHERE time > ?1", (now,))
            self.db.execute("UPDATE gathering SET first = min(first, ?1), last = ?1 WHERE last > ?1", (now,))

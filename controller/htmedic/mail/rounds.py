"""A round: see whose news has changed, let it gather, and write and send the digests that are due."""

import sqlite3
import time
import zlib
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from htmedic.mail import smtp
from htmedic.mail.choices import choice_of, declines, link_for, untold_news
from htmedic.mail.digest import digest
from htmedic.mail.ledger import Ledger, QueuedDigest, WaitingNews
from htmedic.mail.news import Stirrings
from htmedic.mail.outbox import MailOutbox
from htmedic.mail.routing import NO_ADDRESS, EmailDomains, shares
from htmedic.mail.settings import MailSettings
from htmedic.mail.watching import beginning
from htmedic.store.database import open_store
from htmedic.views.answers.mail import MailDelivery
from htmedic.views.reading import open_reader
from htmedic_protocol.text import counted, listed

_MOST_GATHERS = 6
_LONGEST_ROUND_S = 60
_TIDY_EVERY_S, _AFTER_A_FAULT_S = 3600, 600

log = structlog.get_logger()


class Rounds:
    def __init__(
        self, state_dir: Path, ledger: Ledger, settings: MailSettings, console_url: str | None, ask: Callable[..., Any]
    ) -> None:
        self._state_dir, self._ledger, self._settings, self._console_url = state_dir, ledger, settings, console_url
        self._domains, self._outbox = EmailDomains(settings, ask), MailOutbox(ledger, settings, self._is_wanted)
        self._stirrings, self._stirred = Stirrings(), set[str]()
        self._faults: dict[str, float] = {}  # the owners whose digest could not be written, and when to try again
        self._unknown_domains: set[str] = set()
        self._next_tidying = 0.0

    def run(self) -> None:
        settings, ledger = self._settings, self._ledger
        if time.monotonic() >= self._next_tidying:
            ledger.tidy(time.time() - self._settings.horizon_s - 86400, time.time())
            self._stirrings, self._next_tidying = Stirrings(), time.monotonic() + _TIDY_EVERY_S
        resting = ledger.resting(time.time() - settings.interval)
        resting |= {owner for owner, until in self._faults.items() if time.monotonic() < until}
        self._gather(resting)
        until, self._unknown_domains = time.monotonic() + _LONGEST_ROUND_S, set()
        try:
            self._outbox.send(until)
            for owner, gathering in sorted(ledger.gatherings().items(), key=lambda each: each[1].first):
                now = time.time()
                is_due = now >= min(gathering.last + settings.gather, gathering.first + _MOST_GATHERS * settings.gather)
                if is_due and owner not in resting:
                    if time.monotonic() >= until or not self._outbox.is_ready():
                        break
                    self._write_guarded(owner)
                    self._outbox.send(until)
        finally:
            self._outbox.rest()

    def problem(self) -> str:
        problems = [self._outbox.problem()]
        if unknown := sorted(self._unknown_domains):
            problems.append(f"{listed(unknown)} cannot be asked for EMAIL_DOMAIN; mend that, or set email_domain")
        if self._faults:
            problems.append(f"{counted(len(self._faults), 'digest')} could not be written; see the controller's log")
        return "; ".join(filter(None, problems))

    def _gather(self, resting: set[str]) -> None:
        known, changes = self._ledger.gatherings(), dict[str, WaitingNews | None]()
        with open_reader(self._state_dir) as reader:
            self._stirred |= self._stirrings.owners(reader.db, time.time() - self._settings.horizon_s)
            for owner in self._stirred - resting:
                news, was, now = (
                    untold_news(reader.db, self._ledger, self._settings, owner),
                    known.get(owner),
                    time.time(),
                )
                if not news.incomplete:
                    self._stirred.discard(owner)
                total = sum(zlib.crc32(each.key.encode()) for each in news.fresh())
                if total != (was.news if was else 0):
                    changes[owner] = WaitingNews(was.first if was else now, now, total) if news else None
        self._ledger.gather(changes)

    def _write_guarded(self, owner: str) -> None:
        self._faults.pop(owner, None)
        try:
            self._write(owner)
        except (sqlite3.OperationalError, EOFError, ConnectionError):
            raise
        except Exception:  # one odd job must not cost the other owners their mail
            log.exception("a digest could not be written", owner=owner)
            self._faults[owner] = time.monotonic() + _AFTER_A_FAULT_S

    def _write(self, owner: str) -> None:
        settings, ledger, now = self._settings, self._ledger, time.time()
        messages: list[tuple[MailDelivery, bytes | None]] = []
        with open_reader(self._state_dir, owner) as reader:
            news = untold_news(reader.db, ledger, settings, owner)
            found = shares(
                owner, news, self._domains.of, settings.domains, partial(declines, reader.db, ledger, settings)
            )
            for share in found:
                if share.address:
                    whose = share.addressee(owner)
                    link = self._console_url and link_for(self._console_url, whose, ledger.signature(whose))
                    waiting = MailDelivery(owner=owner, address=share.address, time=now, outcome="waiting", detail=None)
                    messages.append(
                        (waiting, smtp.message(digest(reader, owner, share, settings, link, now), settings, link, now))
                    )
                else:
                    messages.append(
                        (
                            MailDelivery(owner=owner, address=None, time=now, outcome="no_address", detail=NO_ADDRESS),
                            None,
                        )
                    )
        if unknown := {each.origin.schedd for each in news.fresh()} & self._domains.errors.keys():
            self._unknown_domains |= unknown
            self._stirred.add(owner)
        if found or not unknown:
            ledger.post(
                owner, {key: mark for share in found for key, mark in share.news.marks().items()}, messages, now
            )

    def _is_wanted(self, letter: QueuedDigest) -> bool:
        with closing(open_store(self._state_dir, read_only=True)) as db:
            choice = choice_of(db, self._ledger, self._settings, letter.owner)
            theirs = self._ledger.choice([letter.address])
            is_declined = theirs.off and theirs.time >= letter.time
            return not (choice.off or is_declined) and letter.time >= max(choice.time, beginning(db).time)

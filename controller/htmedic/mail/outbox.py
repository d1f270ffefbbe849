"""Hands the digests that wait to the server, no faster than the site allows."""

import time
from collections.abc import Callable

import structlog

from htmedic.mail.addresses import is_allowed
from htmedic.mail.ledger import Ledger, QueuedDigest
from htmedic.mail.settings import MailSettings
from htmedic.mail.smtp import MessageRefused, ServerFault, SmtpServer
from htmedic_protocol.text import counted

_FIRST_WAIT_S, _LONGEST_OUTAGE_WAIT_S, _LONGEST_WAIT_S = 5, 300, 3600
_GIVE_UP_S, _LONG_WAIT_S = 5 * 86400, 3600
_BURST_S, _SMALLEST_BURST = 300, 10
_IN_A_ROW = 5
_ANSWERED = ("sent", "refused")

log = structlog.get_logger()


class MailOutbox:
    def __init__(self, ledger: Ledger, settings: MailSettings, is_wanted: Callable[[QueuedDigest], bool]) -> None:
        self._ledger, self._settings, self._is_wanted = ledger, settings, is_wanted
        self._server = SmtpServer(settings)
        self._fault: str | None = None
        self._checked, self._failures, self._next_try = False, 0, 0.0

    def is_ready(self) -> bool:
        """Until it is, news gathers and no digest is written, so that what goes after an outage is fresh."""
        if not self._has_room():
            return False
        try:
            self._server.connect()
        except ServerFault as fault:
            self._note_fault(fault)
            return False
        return True

    def _has_room(self) -> bool:
        now, per_hour = time.time(), self._settings.per_hour
        return (
            time.monotonic() >= self._next_try
            and self._ledger.count(_ANSWERED, now - 3600) < per_hour
            and self._ledger.count(_ANSWERED, now - _BURST_S) < max(_SMALLEST_BURST, per_hour * _BURST_S / 3600)
        )

    def send(self, until: float) -> None:
        """With nothing to send, it still tries a new or failing server, so that `status` knows how things stand."""
        try:
            while time.monotonic() < until and self._has_room() and (letter := self._ledger.next_letter(time.time())):
                self._send(letter)
            if not self._checked and time.monotonic() >= self._next_try:
                self._server.connect()
                self._note_success()
        except ServerFault as fault:
            self._note_fault(fault)

    def rest(self) -> None:
        self._server.close()

    def problem(self) -> str | None:
        ledger, now = self._ledger, time.time()
        if self._fault:
            return self._fault
        if late := ledger.count(["waiting"]) - ledger.count(["waiting"], now - _LONG_WAIT_S):
            return f"the server has put off {counted(late, 'digest')} for over an hour; see htmedic mail status"
        last = ledger.latest(["sent", "refused", "no_address"], _IN_A_ROW)
        if len(last) == _IN_A_ROW and last[0].time > now - 86400 and all(each.outcome != "sent" for each in last):
            return f"the last {_IN_A_ROW} digests were refused, or had no address; see htmedic mail status"
        return None

    def _send(self, letter: QueuedDigest) -> None:
        ledger = self._ledger
        if not (self._is_wanted(letter) and is_allowed(letter.address, self._settings.domains)):
            return ledger.settle(
                letter, "withdrawn", "mail was turned off, or its domain is no longer allowed", time.time()
            )
        self._server.connect()
        try:
            self._server.send(letter.address, letter.message)
        except ServerFault as fault:  # which this very message may have caused
            ledger.put_off(letter, str(fault), time.time() + _wait_s(letter.tries, _LONGEST_WAIT_S))
            raise
        except MessageRefused as refusal:
            log.warning("a digest was not taken", owner=letter.owner, to=letter.address, answer=str(refusal))
            if refusal.is_final or time.time() - letter.time > _GIVE_UP_S:
                ledger.settle(letter, "refused" if refusal.is_final else "expired", str(refusal), time.time())
            else:
                ledger.put_off(letter, str(refusal), time.time() + _wait_s(letter.tries, _LONGEST_WAIT_S))
        else:
            ledger.settle(letter, "sent", None, time.time())
            log.info("a digest was sent", owner=letter.owner, to=letter.address)
        return self._note_success()

    def _note_fault(self, fault: ServerFault) -> None:
        if str(fault) != self._fault:
            log.warning("mail cannot be sent, and will be tried again", error=str(fault))
        self._next_try = time.monotonic() + _wait_s(self._failures, _LONGEST_OUTAGE_WAIT_S)
        self._fault, self._checked, self._failures = str(fault), False, self._failures + 1

    def _note_success(self) -> None:
        self._fault, self._checked, self._failures = None, True, 0


def _wait_s(failures: int, longest_s: float) -> float:
    return min(_FIRST_WAIT_S << min(failures, 20), longest_s)

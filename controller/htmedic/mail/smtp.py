"""A digest as a message, and the conversation with the server."""

import smtplib
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from htmedic.mail.settings import MailSettings
from htmedic.views.answers.mail import Digest
from htmedic_protocol.text import decode, printable, shorten

_TIMEOUT_S = 60
_LONGEST_LINE = 998  # a header that was folded sooner would have its link broken
_ABOUT_US = (421, 530, 534, 535, 538)  # it is closing, or wants TLS or a password, whoever the mail is for


class ServerFault(Exception):
    """No mail can go until it is mended."""


class MessageRefused(Exception):
    """Of one message."""

    def __init__(self, code: int, words: bytes | str) -> None:
        super().__init__(_reply(code, words))
        self.is_final = code >= 500


def message(digest: Digest, settings: MailSettings, link: str | None, now: float) -> bytes:
    """No header holds a job's text, but for the address, which has been checked."""
    made = EmailMessage(policy.SMTP)
    made["From"], made["To"], made["Subject"] = f"htmedic <{settings.sender}>", digest.to, digest.subject
    made["Date"], made["Message-ID"] = formatdate(now), make_msgid("htmedic", str(settings.sender).partition("@")[2])
    made["Auto-Submitted"], made["X-Auto-Response-Suppress"] = "auto-generated", "All"
    if settings.reply_to:
        made["Reply-To"] = settings.reply_to
    if link or settings.reply_to:
        made["List-Unsubscribe"] = f"<{link or f'mailto:{settings.reply_to}?subject=unsubscribe'}>"
    if link:
        made["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    as_it_is = digest.body.isascii() and max(map(len, digest.body.splitlines())) < _LONGEST_LINE
    made.set_content(digest.body, cte="7bit" if as_it_is else "quoted-printable")
    return made.as_bytes(policy=policy.SMTP.clone(max_line_length=_LONGEST_LINE))


class SmtpServer:
    """It connects when it is first used, and again after `close`."""

    def __init__(self, settings: MailSettings) -> None:
        self._settings = settings
        self._smtp: smtplib.SMTP | None = None

    def connect(self) -> smtplib.SMTP:
        if self._smtp:
            return self._smtp
        settings = self._settings
        host, port, password = str(settings.server), settings.server_port, self._password()
        with self._talking():
            if settings.protection == "tls":
                self._smtp = smtplib.SMTP_SSL(host, port, timeout=_TIMEOUT_S, context=self._tls())
            else:
                self._smtp = smtplib.SMTP(host, port, timeout=_TIMEOUT_S)
            if settings.protection == "starttls":
                self._smtp.starttls(context=self._tls())
            self._smtp.ehlo_or_helo_if_needed()
            if settings.username:
                self._smtp.login(settings.username, password)
        return self._smtp

    def send(self, address: str, content: bytes) -> None:
        smtp = self.connect()
        with self._talking():
            try:
                smtp.sendmail(str(self._settings.sender), [address], content)
                return
            except smtplib.SMTPRecipientsRefused as error:
                code, words = error.recipients[address]
            except smtplib.SMTPDataError as error:
                code, words = (
                    error.smtp_code,
                    str(error.smtp_error).encode() if isinstance(error.smtp_error, str) else error.smtp_error,
                )
            if code in _ABOUT_US or code < 400:
                raise smtplib.SMTPResponseException(code, words)
        self.close()  # servers hang up on a connection that has had several errors
        raise MessageRefused(code, words)

    def close(self) -> None:
        if smtp := self._smtp:
            self._smtp = None
            with suppress(OSError):
                smtp.quit()
            smtp.close()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._smtp:
                self._smtp.close()
            self._smtp = None
            if isinstance(error, smtplib.SMTPResponseException):
                cause = f"it answers {_reply(error.smtp_code, error.smtp_error)}"
            elif isinstance(error, ssl.SSLCertVerificationError):
                cause = f"its certificate is not trusted ({error.verify_message}); check server and ca_file"
            else:
                cause = printable(error.strerror or str(error)).removesuffix(".")
            raise ServerFault(
                f"cannot send through {self._settings.server}:{self._settings.server_port}: {cause}"
            ) from None

    def _tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self._settings.ca_file)
        except OSError as error:
            raise ServerFault(f"cannot use the certificates in {self._settings.ca_file}: {error.strerror}") from None

    def _password(self) -> str:
        if not (path := self._settings.password_file):
            return ""
        try:
            password = decode(path.read_bytes()).strip("\r\n")
        except OSError as error:
            raise ServerFault(f"cannot read the password in {path}: {error.strerror}") from None
        if not (password and password.isascii() and password.isprintable()):
            raise ServerFault(f"{path} must hold just the password, on one line and in plain ASCII")
        return password


def _reply(code: int, words: bytes | str) -> str:
    return shorten(printable(f"{code} {words if isinstance(words, str) else words.decode(errors='replace')}"), 300)

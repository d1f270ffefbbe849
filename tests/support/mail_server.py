"""A real SMTP server on loopback, whose answers the test chooses."""

import email
from email import policy

from aiosmtpd.controller import Controller

from tests.support.real_pool import free_port


class MailServer:
    """`answers` has the reply to RCPT for an address. `attempts` has every message that was offered, taken or not."""

    def __init__(self, **options):
        self.port, self._options, self._controller = free_port(), options, None
        self.received, self.attempts, self.answers, self.data_answer = [], [], {}, None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._controller = Controller(
            self, "127.0.0.1", self.port, ready_timeout=60, server_hostname="mail.test", **self._options
        )
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
            self._controller = None

    def to(self, address):
        return [each for each in self.received if each.recipients == [address]]

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address not in self.answers:
            envelope.rcpt_tos.append(address)
        return self.answers.get(address, "250 OK")

    async def handle_DATA(self, _server, _session, envelope):
        message = email.message_from_bytes(envelope.content, policy=policy.default)
        message.recipients, message.raw = list(envelope.rcpt_tos), envelope.content
        message.text = message.get_content().replace("\r\n", "\n")
        message.words = " ".join(message.text.split())
        self.attempts.append(message)
        if not self.data_answer:
            self.received.append(message)
        return self.data_answer or "250 OK"

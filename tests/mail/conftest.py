from contextlib import closing

import pytest

from htmedic.mail.ledger import Ledger
from htmedic.mail.rounds import Rounds
from htmedic.mail.settings import MailSettings
from htmedic.mail.watching import mail_meta
from htmedic.schedd import mailing
from htmedic.store.database import write_meta
from tests.support.mail_server import MailServer
from tests.support.virtual_pool import VirtualPool

URL = "https://medic.pool.example"


class Mailed:
    """The real rounds, on a virtual pool's store and in its time, with a real server."""

    def __init__(self, pool, server, state_dir):
        self.pool, self.server, self.state_dir, self.ledger = pool, server, state_dir, Ledger(state_dir)

    def turn_on(self, **settings):
        usual = {"server": "127.0.0.1", "port": self.server.port, "sender": "htmedic@pool.example"}
        self.settings = MailSettings(**usual | {"domains": ["pool.example", "*.lab.example"]} | settings)
        self.pool.tend()
        for key, value in mail_meta(self.pool.controller.db, self.settings).items():
            write_meta(self.pool.controller.db, key, value)
        self.restart()
        return self

    def ask(self, _command, schedd):
        return mailing.email_domain(self.pool.controller.queues[schedd])

    def restart(self):
        self.rounds = Rounds(
            self.state_dir, self.ledger, self.settings, URL, lambda *given, **named: self.ask(*given, **named)
        )

    def round(self, after_s=1):
        """The mail that it brought."""
        before = len(self.server.received)
        self.pool.tend(after_s)
        self.rounds.run()
        return self.server.received[before:]

    def gathered(self, after_s=5):
        return self.round(after_s) + self.round(self.settings.gather + 1)

    def held(self, owner="alice", attributes="", reason="Transfer input files failure: No such file or directory"):
        return self.pool.held(13, 2, reason, f'Owner = "{owner}"; {attributes}')

    def close(self):
        self.ledger.close()


@pytest.fixture(scope="module")
def running_server():
    with MailServer() as server:
        yield server


@pytest.fixture
def server(running_server):
    running_server.received, running_server.attempts = [], []
    running_server.answers, running_server.data_answer = {}, None
    return running_server


@pytest.fixture
def mail(request, server, tmp_path):
    """Rules only advise, unless the fixture's parameter is true."""
    with (
        VirtualPool(act=getattr(request, "param", False), state_dir=tmp_path) as pool,
        closing(Mailed(pool, server, tmp_path)) as mailed,
    ):
        yield mailed

"""The outbox: outages, refusals, kills, rates and TLS."""

import re
import ssl
import subprocess
import time
from unittest import mock

import pytest
from aiosmtpd.smtp import AuthResult

from htmedic.mail import rounds
from htmedic.mail.ledger import Ledger
from htmedic.mail.settings import MailSettings
from htmedic.mail.smtp import ServerFault, SmtpServer
from htmedic.mail.watching import MailWatch
from htmedic.settings import load_settings
from htmedic_protocol.errors import HtmedicError
from tests.support.mail_server import MailServer
from tests.support.virtual_controller import Crash
from tests.support.virtual_pool import HOUR, MINUTE


def test_after_an_outage_each_owner_gets_one_digest_at_the_sites_rate(mail):
    mail.turn_on(per_hour=15).round()
    mail.server.stop()
    try:
        for _ in range(2):
            for number in range(18):
                mail.held(f"user{number}")
            mail.gathered(7 * HOUR)
        assert "Connection refused" in mail.rounds.problem()
    finally:
        mail.server.start()
    mail.restart()
    sent = [len(mail.round(after_s)) for after_s in (HOUR, 1, 6 * MINUTE, 6 * MINUTE, HOUR, HOUR)]

    assert sent == [10, 0, 5, 0, 3, 0]
    assert len({each["To"] for each in mail.server.received}) == 18
    assert not mail.rounds.problem()


def test_what_goes_after_an_outage_tells_how_things_stand_then(mail):
    removed, _ = mail.turn_on().held(), mail.held()
    mail.round(5)
    mail.server.stop()
    try:
        assert not mail.gathered()
    finally:
        mail.server.start()
    mail.pool.by_hand("remove", removed)
    (digest,) = mail.gathered(HOUR)
    assert "1 job held" in digest["Subject"]
    assert re.findall(r"condor_release .* (\S+)", digest.text) == ["2.0"]


def test_a_digest_that_was_put_off_says_when_it_was_written(mail):
    mail.turn_on().held()
    mail.server.data_answer = "451 later"
    mail.gathered()
    written = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(mail.pool.clock.now))
    mail.server.data_answer = None
    assert f"It is as of {written};" in mail.round(HOUR)[0].words


def test_a_4xx_is_tried_again_a_5xx_is_not_and_neither_delays_the_others(mail):
    mail.server.answers = {"alice@pool.example": "450 later", "bob@pool.example": "550 no such user"}
    mail.turn_on()
    for owner in ("alice", "bob", "carol"):
        mail.held(owner)
    assert [each["To"] for each in mail.gathered()] == ["carol@pool.example"]
    assert not mail.rounds.problem()
    mail.round(2 * HOUR)
    assert "put off 1 digest" in mail.rounds.problem()

    mail.server.answers = {}
    assert [each["To"] for each in mail.gathered(7 * HOUR)] == ["alice@pool.example"]
    assert [each.detail for each in mail.ledger.latest(["refused"], 5)] == ["550 no such user"]


@pytest.mark.parametrize("answer", ["451 try later", "421 closing", "530 authentication required"])
def test_a_message_that_was_not_taken_is_sent_again_as_it_was(mail, answer):
    mail.turn_on().held()
    mail.server.data_answer = answer
    assert not mail.gathered()
    mail.server.data_answer = None
    assert [each.raw for each in mail.round(MINUTE)] == [mail.server.attempts[0].raw]


def test_a_server_that_refuses_everything_is_a_problem(mail):
    mail.turn_on().server.data_answer = "554 no"
    for number in range(5):
        mail.held(f"user{number}")
    mail.gathered()
    assert "the last 5 digests were refused" in mail.rounds.problem()


@pytest.mark.parametrize(
    ("place", "step", "copies"),
    [(Ledger, "gather", 1), (Ledger, "post", 1), (SmtpServer, "send", 1), (Ledger, "settle", 2)],
)
def test_a_kill_at_any_step_loses_nothing_and_a_repeat_has_the_same_id(mail, place, step, copies):
    mail.turn_on().held()
    with mock.patch.object(place, step, side_effect=Crash), pytest.raises(Crash):
        mail.gathered()
    mail.restart()
    mail.gathered()
    mail.gathered(7 * HOUR)
    assert len(mail.server.received) == copies
    assert len({each["Message-ID"] for each in mail.server.received}) == 1


def test_a_digest_that_cannot_be_written_costs_only_its_owner(mail):
    def failing(reader, owner, *rest, write=rounds.digest):
        return 1 / 0 if owner.startswith("alice") else write(reader, owner, *rest)

    mail.turn_on().held("alice")
    mail.held("bob")
    with mock.patch.object(rounds, "digest", failing), mock.patch.object(rounds, "log"):
        assert [each["To"] for each in mail.gathered()] == ["bob@pool.example"]
    assert "1 digest could not be written" in mail.rounds.problem()
    assert [each["To"] for each in mail.round(HOUR)] == ["alice@pool.example"]


def test_a_process_that_finishes_no_round_is_a_problem(mail):
    watch = MailWatch()
    assert watch.problem() is None
    mail.pool.clock.now += HOUR
    assert watch.problem().startswith("mail is stuck")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    words = "req -x509 -newkey ed25519 -nodes -days 2 -subj /CN=mail -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *words.split(), "-keyout", "key", "-out", "cert"], cwd=folder, check=True, capture_output=True
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert", folder / "key")
    (folder / "password").write_text("the secret\n")
    return folder, context


def send(server, host="127.0.0.1", **settings):
    client = SmtpServer(MailSettings(server=host, port=server.port, sender="a@pool.example", domains="x", **settings))
    try:
        client.send("b@pool.example", b"Subject: hello\r\n\r\nhello\r\n")
    finally:
        client.close()


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize("security", ["starttls", "tls", None])
def test_the_password_goes_only_to_a_server_that_tls_has_verified(certificate, security):
    (folder, context), heard = certificate, []

    def check(_server, _session, _envelope, _mechanism, given):
        heard.append(given.password)
        return AuthResult(success=True)

    options = {"starttls": {"tls_context": context}, "tls": {"ssl_context": context}, None: {}}[security]
    settings = {"security": security, "username": "medic", "password_file": folder / "password"}
    with MailServer(authenticator=check, auth_require_tls=False, **options) as server:
        for wrong in ({}, {"host": "localhost", "ca_file": folder / "cert"}):
            with pytest.raises(ServerFault, match="not trusted" if security else "STARTTLS"):
                send(server, **settings, **wrong)
        assert not heard
        if security:
            send(server, **settings, ca_file=folder / "cert")
            assert (heard, len(server.received)) == ([b"the secret"], 1)


@pytest.mark.parametrize("content", [b"", b"one\ntwo\n", "sécret".encode(), None])
def test_a_bad_password_file_is_named_and_not_shown(server, tmp_path, content):
    if content is not None:
        (tmp_path / "password").write_bytes(content)
    with pytest.raises(ServerFault, match=str(tmp_path / "password")) as fault:
        send(server, username="medic", password_file=tmp_path / "password")
    assert "cret" not in str(fault.value)


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ('server = "localhost"', "mail needs sender"),
        ('server = "localhost"\nsender = "a@b.example"', "mail needs domains"),
        ('server = "smtp://me:secret@host"', "2: server is not a host"),
        ('domains = ["*"]', "is not a domain"),
        ('sender = "A <a@b.example>"', "not one plain address"),
        ('security = "none"\nusername = "me"\npassword_file = "p"', "takes no username"),
        ('sever = "localhost"', 'did you mean "server"'),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, lines, error):
    (tmp_path / "settings.toml").write_text(f"[mail]\n{lines}\n")
    with pytest.raises(HtmedicError, match=error):
        load_settings(tmp_path / "settings.toml", {"state_dir": tmp_path}, {})

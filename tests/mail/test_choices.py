"""Turning mail off and on, its status, and previews."""

import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient

from htmedic.cli import htmedic
from htmedic.console.app import make_app
from htmedic.console.tokens import Tokens
from htmedic.mail.ledger import Ledger
from htmedic.mail.stored import StoredMail
from htmedic.settings import Settings
from htmedic.store.backup import finish_restore, stage_restore, write_backup
from tests.support.virtual_pool import HOUR


def client(mail, role=None, owner=None):
    (mail.state_dir / "console.token").write_text("local")
    secret = role and Tokens(mail.state_dir).create(f"{role}-{len(Tokens(mail.state_dir).named())}", role, owner)
    app = make_app(Settings(state_dir=mail.state_dir, mail=mail.settings), mail.ask)
    return TestClient(app, "http://127.0.0.1:9632", headers={"Authorization": f"Bearer {secret}"} if role else {})


def command(mail, *words):
    return (
        CliRunner().invoke(htmedic, ["mail", *words, "--state-dir", str(mail.state_dir)], catch_exceptions=False).output
    )


def test_an_owner_turns_off_their_own_mail_and_nobody_elses(mail):
    mail.turn_on().held("alice")
    mail.held("bob")
    mail.pool.tend(5)
    alice = client(mail, "viewer", "alice@pool.example")
    for other in ("bob", "alice@other.example"):
        assert alice.post("/api/v1/mail/off", json={"owner": other}).status_code == 403
        assert alice.get("/api/v1/mail/preview", params={"owner": other}).status_code == 403
        assert alice.get("/api/v1/mail", params={"owner": other}).status_code == 403
    assert client(mail, "viewer").post("/api/v1/mail/off", json={"owner": "bob"}).status_code == 403
    assert alice.post("/api/v1/mail/off").json()["on"] is False
    assert [each["To"] for each in mail.gathered()] == ["bob@pool.example"]
    assert "bob" not in alice.get("/api/v1/mail").text

    assert alice.post("/api/v1/mail/on").json()["on"] is True
    assert not mail.gathered()
    mail.held("alice")
    assert [each["Subject"] for each in mail.gathered()] == ["[htmedic] 1 job held"]


def test_the_link_shows_a_button_and_only_a_post_turns_mail_off(mail):
    mail.turn_on().held()
    (digest,) = mail.gathered()
    link, web = digest["List-Unsubscribe"].strip("<>"), client(mail)
    path = "{0.path}?{0.query}".format(urlsplit(link))
    assert f"List-Unsubscribe: <{link}>\r\n".encode() in digest.raw
    assert f"\n{link}\n" in digest.text

    assert "<button" in web.get(path).text
    for damaged in (path[:-1], path.replace("alice", "bob"), path + "é", "/mail/off"):
        assert web.post(damaged).status_code == 403
    assert mail.ledger.turned_off() == []
    assert web.post(path, data={"List-Unsubscribe": "One-Click"}).status_code == 200
    mail.held()
    assert not mail.gathered(7 * HOUR)


@pytest.mark.parametrize("colleague", ["carol@pool.example", "list@x.lab.example"])
def test_a_colleagues_link_stops_only_the_mail_to_their_address(mail, colleague):
    mail.turn_on().held("alice", f'NotifyUser = "{colleague}"')
    (digest,) = mail.gathered()
    link = urlsplit(digest["List-Unsubscribe"].strip("<>"))
    assert client(mail).post(f"{link.path}?{link.query}").status_code == 200
    assert mail.ledger.turned_off() == [colleague]
    mail.held("alice", f'NotifyUser = "{colleague}"')
    assert [each["To"] for each in mail.gathered(7 * HOUR)] == ["alice@pool.example"]


def test_the_owners_link_is_for_the_owner_whatever_the_domain_of_their_address(mail):
    mail.turn_on(email_domain="mail.lab.example").held()
    link = urlsplit(mail.gathered()[0]["List-Unsubscribe"].strip("<>"))
    client(mail).post(f"{link.path}?{link.query}")
    assert mail.ledger.turned_off() == ["alice@pool.example"]


def test_a_job_the_site_and_an_administrator_can_each_turn_it_off(mail):
    mail.turn_on(never=["pilot*"])
    assert "Mail is off for carol" in command(mail, "off", "carol")
    mail.held("alice", "HTMedicMail = false")
    for owner in ("alice", "pilot7", "carol"):
        mail.held(owner)
    mail.held("carol", 'User = "carol@x.lab.example"')
    assert {(each["To"], each["Subject"]) for each in mail.gathered()} == {
        ("alice@pool.example", "[htmedic] 1 job held"),
        ("carol@x.lab.example", "[htmedic] 1 job held"),
    }
    assert "Mail is on for carol@pool.example" in command(mail, "on", "carol@pool.example")
    assert "In the last day: 2 sent" in command(mail, "status")


def test_a_digest_in_the_outbox_is_withdrawn_when_its_owner_turns_mail_off(mail):
    mail.turn_on().held()
    mail.server.data_answer = "451 later"
    mail.gathered()
    command(mail, "off", "alice")
    mail.server.data_answer = None
    assert not mail.round(HOUR)
    assert "was withdrawn" in command(mail, "status", "alice")


def test_a_preview_is_the_digest_that_is_then_sent(mail):
    mail.turn_on().held()
    mail.pool.tend(5)
    (shown,) = client(mail, "viewer").get("/api/v1/mail/preview", params={"owner": "Alice"}).json()["digests"]
    (sent,) = mail.gathered()
    assert (shown["to"], shown["subject"]) == (sent["To"], sent["Subject"])
    assert shown["body"].split("\n\n")[1:-1] == sent.text.split("\n\n")[1:-1]  # but for its time and its link
    assert "Nothing is new" in command(mail, "preview", "alice")


def test_a_preview_needs_no_server(mail):
    mail.held()
    mail.pool.tend(5)
    shown = command(mail, "preview", "alice")
    assert "To: alice@pool.example\nSubject: [htmedic] 1 job held\n" in shown
    assert "name no server" in shown
    assert "nothing to tell nobody" in command(mail, "preview", "nobody")


@pytest.mark.parametrize("in_place", [True, False])
def test_a_restore_keeps_who_has_turned_mail_off(mail, tmp_path_factory, in_place):
    folder = tmp_path_factory.mktemp("restored")
    mail.turn_on()
    command(mail, "off", "alice")
    write_backup(mail.state_dir, folder / "backup")
    for _ in range(1 + in_place):
        stage_restore(folder / "backup", folder / "state")
        finish_restore(folder / "state")
        with closing(Ledger(folder / "state")) as ledger:
            kept = ledger.turned_off()
        StoredMail(folder / "state").choose("bob", True, "root@local")
    assert kept == ["alice", "bob"][: 1 + in_place]


def test_the_controller_loads_nothing_that_sends():
    code = "import sys, htmedic.controller; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"smtplib", "htmedic.mail.rounds", "htmedic.mail.ledger"}.isdisjoint(loaded)


@pytest.mark.parametrize("email_domain", [None, "mail.lab.example"])
@pytest.mark.parametrize("has_jobs", [True, False])
def test_whoever_has_turned_mail_off_gets_none_about_a_colleagues_jobs(mail, email_domain, has_jobs):
    mail.turn_on(email_domain=email_domain)
    if has_jobs:
        mail.held("bob")
    mail.pool.tend(5)
    command(mail, "off", "bob")
    command(mail, "off", "list@x.lab.example")
    for address in ("bob", "Bob+more", "list@x.lab.example", "bob@x.lab.example"):
        mail.held("alice", f'NotifyUser = "{address}"')
    assert {each["To"]: each["Subject"] for each in mail.gathered()} == {
        f"alice@{email_domain or 'pool.example'}": "[htmedic] 3 jobs held",
        "bob@x.lab.example": "[htmedic] 1 job held",
    }


def test_a_preview_changes_nothing(mail):
    mail.turn_on().held()
    mail.round(5)
    before = list(mail.ledger.db.iterdump())
    assert "1 job held" in command(mail, "preview", "alice")
    assert client(mail, "viewer", "alice@pool.example").get("/api/v1/mail/preview").json()["digests"]
    assert (list(mail.ledger.db.iterdump()), mail.server.attempts) == (before, [])

"""Sending for real, to servers on loopback. For services with a host of their own, the HTTP call is stood in for."""

import email.policy
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import requests
from aiosmtpd.controller import Controller as SmtpServer
from click.testing import CliRunner

from htmedic.cli.notify import notify
from htmedic.cli.policy import policy
from htmedic.control import errands, through_apprise, webhook
from htmedic.control.errands import Errand
from htmedic.policy.parsing import parse_policy
from htmedic_protocol.errors import HtmedicError
from tests.support.real_pool import free_port
from tests.support.receivers import HttpReceiver

SECRET = "SECRET123"
LINK = "https://medic.test/jobs?notice=3-14"
TITLE, BODY = "htmedic rule tell: 2 jobs", f"2 jobs of cms_prod (ap#1.0, ap#1.1). Cause: it is idle. {LINK}"
TEAMS = (
    "https://default1.environment.api.powerplatform.com:443/powerautomate/automations/direct/workflows/abc123"
    f"/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig={SECRET}"
)


@pytest.fixture
def posted(monkeypatch):
    calls = []

    def send(_adapter, request, **_):
        calls.append(SimpleNamespace(url=request.url, body=json.loads(request.body)))
        response = requests.Response()
        response.status_code, response._content, response.request = 200, b"ok", request
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send)
    return calls


def test_slack_takes_the_url_of_its_webhook(posted):
    url = f"https://hooks.slack.com/services/T000/B000/{SECRET}"
    assert through_apprise.send(url, TITLE, BODY, 5) is None
    assert posted[0].url == url and posted[0].body["attachments"][0]["text"] == BODY


def test_teams_takes_the_url_of_a_workflow_and_gets_a_card_with_a_link(posted):
    assert through_apprise.send(TEAMS, TITLE, BODY, 5) is None
    texts = [block["text"] for block in posted[0].body["attachments"][0]["content"]["body"]]
    assert texts == [TITLE, BODY.replace(LINK, f"[Open]({LINK})")] and SECRET in posted[0].url


@pytest.mark.parametrize(("scheme", "key"), [("mmost", "text"), ("json", "message")])
def test_mattermost_and_json_get_the_text(scheme, key):
    with HttpReceiver() as server:
        assert through_apprise.send(f"{scheme}://{server.address}/{SECRET}", TITLE, BODY, 60) is None
    assert BODY in server.posts[0][key]


def test_mail_is_plain_text():
    mails = []

    class Mailbox:
        async def handle_DATA(self, _server, _session, envelope):
            mails.append(envelope)
            return "250 OK"

    server = SmtpServer(Mailbox(), "127.0.0.1", free_port(), ready_timeout=60)
    server.start()
    try:
        url = f"mailto://127.0.0.1:{server.port}?from=htmedic@pool.test&to=ops@pool.test"
        assert through_apprise.send(url, TITLE, BODY, 60) is None
    finally:
        server.stop()
    mail = email.message_from_bytes(mails[0].content, policy=email.policy.default)
    assert (mails[0].rcpt_tos, mail["Subject"], mail.get_content().strip()) == (["ops@pool.test"], TITLE, BODY)


@pytest.mark.parametrize(("status", "is_final"), [(503, False), (429, False), (404, True), (302, True)])
def test_a_failure_says_whether_to_try_again_and_never_quotes_the_address(status, is_final):
    with HttpReceiver(status) as server:
        failures = [
            webhook.post(f"http://{server.address}/{SECRET}", {}, 60),
            through_apprise.send(f"mmost://{server.address}/{SECRET}", TITLE, BODY, 60),
        ]
    assert failures == [(f"answered {status}", is_final)] * 2
    gone = [webhook.post(f"http://{server.address}/{each}", {}, 60) for each in (SECRET, f"a {SECRET}")]
    gone.append(through_apprise.send(f"mmost://{server.address}/{SECRET}", TITLE, BODY, 60))
    assert all("could not be reached" in each.problem and SECRET not in each.problem for each in gone)


def test_a_hung_receiver_is_given_up_at_the_deadline(monkeypatch):
    monkeypatch.setattr(errands, "_TO_START_S", 0)
    with HttpReceiver() as server:
        server.awake.clear()
        assert (
            Errand(0.5, webhook.post, f"http://{server.address}/", {}, 600).wait().problem == "did not answer in time"
        )


@pytest.mark.parametrize(
    ("written", "line"),
    [
        (f'url = "https://chat.test:{SECRET}/"', 2),
        (f"url = https://chat.test/{SECRET}", 2),
        (f'url = ["https://chat.test/{SECRET}"]', 2),
        (f'apprise = [\n"json://chat.test",\n"chat.test/{SECRET}",\n]', 4),
        (f'apprise = [\n"slack://{SECRET}\n]', 3),
        (f'apprise = {{slack = "slack://{SECRET}"}}', 2),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_without_the_secret(written, line):
    with pytest.raises(HtmedicError, match=f"^policy:{line}: ") as refusal:
        parse_policy(f"[notify]\n{written}\n".encode())
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        (f"https://site.webhook.office.com/webhookb2/{SECRET}", "Teams workflow"),
        (f"https://chat.test/hooks2/{SECRET}", "goes in url"),
        ("slack://", "not a URL that Apprise can use"),
    ],
)
def test_a_url_that_apprise_cannot_use_is_explained(url, words):
    assert words in through_apprise.check(url).problem


def test_policy_check_refuses_such_a_url_with_its_line(tmp_path):
    (path := tmp_path / "policy.toml").write_text(f'[notify]\napprise = [\n  # ours\n  "slak://{SECRET}",\n]\n')
    refusal = str(CliRunner().invoke(policy, ["check", str(path)]).exception)
    assert refusal.startswith(f"{path}:4: apprise URL 1 (slak) is not") and SECRET not in refusal


def test_the_test_command_says_what_each_receiver_did(tmp_path):
    with HttpReceiver(500) as broken, HttpReceiver() as chat:
        urls = f'url = "http://{broken.address}/{SECRET}"\napprise = "mmost://{chat.address}/{SECRET}"'
        (path := tmp_path / "policy.toml").write_text(f"[notify]\n{urls}\n")
        result = CliRunner().invoke(notify, ["test", "--policy", str(path), "--state-dir", str(tmp_path)])
    assert (result.exit_code, result.output) == (1, "the webhook answered 500\napprise URL 1 (mmost) took it\n")
    assert "this is a test" in chat.posts[0]["text"]


def test_the_controller_does_not_load_apprise():
    subprocess.run(
        [sys.executable, "-c", "import sys, htmedic.controller; assert 'apprise' not in sys.modules"], check=True
    )

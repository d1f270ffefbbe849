"""What every page says about the controller and the sign-in, and what a failed request means."""

import json
import signal
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

from htmedic.cli.status import status as status_command
from htmedic.cli.tokens import tokens as tokens_command
from htmedic.console.app import make_app
from htmedic.console.commanding import OutcomeUnknown
from htmedic.console.settings import ConsoleSettings
from htmedic.console.tokens import local_operator
from tests.console.filled_store import LOCAL_TOKEN
from tests.console.served_pool import ServedPool
from tests.support.waiting import wait_for

PAGES = ["/", "/holds", "/jobs", "/nodes", "/waste", "/actions", "/policy", "/nowhere"]


@pytest.fixture(scope="module")
def acting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("acting")
    (folder / "policy.toml").write_text("")
    with ServedPool(folder, policy=folder / "policy.toml", act=True) as served:
        yield served


def pages(served):
    return [served.api.get(served.url + path).text for path in PAGES]


def status_text(served):
    return " ".join(CliRunner().invoke(status_command, ["--state-dir", served.state_dir]).output.split())


def test_rules_that_are_set_to_act_are_shown_as_paused_and_a_second_pause_changes_nothing(acting):
    rules = acting.get("status")["acting_rules"]
    acting.api.post("pause")
    acting.client_for("latecomer").post("pause")
    status, page = acting.get("status"), acting.api.get(f"{acting.url}/policy").text
    assert rules and (status["acting_rules"], status["paused_rules"]) == (rules, rules)
    told = {(rule["mode"], rule["paused"]) for rule in acting.get("rules")["rules"] if rule["name"] in rules}
    assert told == {("act", True)} and "Mode: paused by local" in status_text(acting)
    assert "badge act" not in page and [each["who"] for each in acting.get("pauses")["pauses"]] == ["local"]
    acting.api.post("resume")
    assert "badge act" in acting.api.get(f"{acting.url}/policy").text


def test_a_refused_policy_file_is_shown_everywhere_until_it_is_mended(acting):
    acting.settings["policy"].write_text("nonsense = 1")
    acting.child.process.send_signal(signal.SIGHUP)
    assert "nonsense" in wait_for(lambda: acting.get("status")["policy_error"], "the refusal")
    assert all("The policy file was refused" in page for page in pages(acting))
    assert "the rules from before" in acting.api.get(f"{acting.url}/policy").text and "refused" in status_text(acting)
    acting.settings["policy"].write_text("")
    acting.child.process.send_signal(signal.SIGHUP)
    wait_for(lambda: not acting.get("status")["policy_error"], "the mended file")


def test_a_frozen_controller_is_shown_everywhere_and_takes_only_a_pause(acting):
    acting.child.process.send_signal(signal.SIGSTOP)
    try:
        assert 10 < wait_for(lambda: acting.get("status")["silent_s"], "the alarm") < 30
        assert all("has stopped answering" in page and "not answering" in page for page in pages(acting))
        assert "Mode: not answering" in status_text(acting)
        assert acting.api.post("pause").json()["paused"]["who"] == "local"
        assert acting.api.post("resume").status_code == 503
    finally:
        woken = time.time()
        acting.child.process.send_signal(signal.SIGCONT)
    wait_for(lambda: acting.get("status")["updated"] > woken, "it to store its status again")
    assert acting.get("status")["silent_s"] is None
    assert acting.get("status")["mode"] == "paused"
    assert acting.api.post("resume").json() == {"paused": None}


def test_a_controller_that_is_hard_at_work_is_given_a_minute(stored):
    with subprocess.Popen([sys.executable, "-S", "-c", "print(flush=True)\nwhile True: pass"], stdout=-1) as busy:
        try:
            busy.stdout.readline()
            stored.save({"pid": busy.pid})
            stored.report(updated=time.time() - 15)
            assert stored.get("status")["silent_s"] is None
            stored.report(updated=time.time() - 61)
            assert stored.get("status")["silent_s"] > 60
        finally:
            busy.kill()


def test_a_command_that_broke_off_is_not_reported_as_a_refusal(stored):
    def ask(command, **given):
        raise OutcomeUnknown("the controller has not answered yet")

    app = make_app(ConsoleSettings(state_dir=stored.state_dir), ask)
    assert stored.client(LOCAL_TOKEN, app).post("/api/v1/previews/key/apply").status_code == 500


def test_signing_out_ends_the_cookie_and_its_link_across_a_restart_and_no_other_sign_in(stored):
    (stored.state_dir / "console.json").write_text(json.dumps({"browser_url": "http://127.0.0.1:9632"}))
    link, other_link = (stored.tokens.link(local_operator("kim")) for _ in range(2))
    leaving, staying = stored.client(), stored.client()
    leaving.get(link)
    staying.get(other_link)
    restarted = stored.client(app=stored.application())
    restarted.cookies.update(dict(leaving.cookies))
    assert restarted.get("/api/v1/me").status_code == 200
    leaving.post("/signout")
    assert restarted.get("/api/v1/me").status_code == restarted.get(link).status_code == 401
    assert staying.get("/api/v1/me").status_code == stored.client().get(other_link).status_code == 200


@pytest.mark.parametrize("again", ["the same link", "another link", "a token"])
def test_signing_in_again_leaves_nothing_that_outlives_signing_out(stored, again):
    (stored.state_dir / "console.json").write_text(json.dumps({"browser_url": "http://127.0.0.1:9632"}))
    link, other_link = (stored.tokens.link(local_operator(name)) for name in ("kim", "lee"))
    browser, with_first_cookie = stored.client(), stored.client()
    browser.get(link)
    with_first_cookie.cookies.update(dict(browser.cookies))
    if again == "a token":
        browser.post("/signin", data={"token": LOCAL_TOKEN})
    else:
        browser.get(link if again == "the same link" else other_link)
    assert browser.get("/api/v1/me").status_code == 200
    assert stored.client().get(link).status_code == (200 if again == "the same link" else 401)
    browser.post("/signout")
    assert with_first_cookie.get("/api/v1/me").status_code == browser.get(link).status_code == 401


@pytest.mark.parametrize("path", ["/nowhere", "/jobs/99.0", "/jobs?state=bogus"])
def test_an_error_page_has_the_navigation_and_the_mode_for_whoever_is_signed_in(stored, path):
    answer = stored.web.get(path)
    assert answer.status_code >= 400 and all(part in answer.text for part in ('id="pages"', "advising", "Sign out"))
    assert "advising" not in stored.client().get(path).text


@pytest.mark.parametrize(
    ("owner", "folder", "warning"),
    [("alice", ".", None), ("Alice", ".", "if you meant alice"), ("alcie", ".", "if you meant alice"),
     ("zelda", ".", "no known job is zelda's"), ("alice", "mistyped", "no controller has run in")],
)  # fmt: skip
def test_a_token_for_an_unknown_owner_or_folder_comes_with_a_warning(stored, owner, folder, warning):
    stored.job(1)
    words = ["create", "new", "--owner", owner, "--state-dir", stored.state_dir / folder]
    result = CliRunner().invoke(tokens_command, words)
    said = " ".join(result.stderr.split())
    assert result.stdout.startswith("htm_") and (warning in said if warning else "Warning" not in said)

"""Signing in as oneself, with stand-ins for HTCondor's tools and for what a schedd says of a token."""

import asyncio
import base64
import json
import os
import sys
import time
from types import SimpleNamespace

import pytest
import structlog
from click.testing import CliRunner
from structlog.testing import capture_logs

from htmedic.cli import htmedic
from htmedic.cli.client_config import remote_controller
from htmedic.console.app import make_app
from htmedic.console.listeners import Listeners
from htmedic.console.settings import ConsoleSettings
from htmedic.console.tokens import researcher
from htmedic.control import rates
from htmedic.control.budget import Budget
from htmedic.operations import identifying
from htmedic.operations.doctor_self_service import recent_domains, schedd_checks, self_service_checks
from htmedic.schedd.guarding import CallKind
from htmedic.schedd.vouching import Vouched, Voucher, find_voucher, judge_session
from htmedic.views.answers.signing_in import SelfService
from htmedic_protocol.daemon import configure_logging
from htmedic_protocol.errors import HtmedicError
from tests.console.filled_store import AP, IN_SYNC, LOCAL_TOKEN
from tests.console.test_own_jobs import serving
from tests.console.test_serving import certificate

ALICE, BOB = "alice@pool.test", "bob@pool.test"


def token_of(user, signature="good", life_s=60):
    claims = json.dumps({"sub": user, "iss": "pool.test", "iat": time.time(), "exp": time.time() + life_s})
    return f"eyJh.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.{signature}"


class Site:
    """A token's signature says what the schedd makes of it."""

    def __init__(self, stored, **settings):
        self.stored, self.asked, self.schedd = stored, [], AP
        (stored.state_dir / "console.json").write_text('{"browser_url": "http://127.0.0.1:9632"}')
        self.app = make_app(ConsoleSettings(state_dir=stored.state_dir, **settings), self._identify)

    def _identify(self, command, token, hint):
        _, claims, signature = token.split(".")
        user = json.loads(base64.urlsafe_b64decode(f"{claims}=="))["sub"]
        self.asked.append(user)
        if signature == "frozen":
            raise HtmedicError("the controller does not answer")
        said = {
            "good": (self.schedd, "vouched", user, "pool.test"),
            "foreign": ("ap.other.test", "vouched", user, "other.test"),
            "bad": (self.schedd, "refused", "does not accept the token"),
            "silent": (self.schedd, "silent", "could not be asked"),
        }
        return [identifying.Testimony(*said[signature])]

    def sign_in(self, user, *how):
        return self.stored.client(token_of(user, *how), self.app).post("/api/v1/sign-ins")

    def statuses(self, times, user, *how):
        return [self.sign_in(user, *how).status_code for _ in range(times)]

    def link(self, bearer):
        return self.stored.client(bearer, self.app).post("/api/v1/links")


@pytest.fixture
def clock(monkeypatch):
    """That of the rates."""
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(rates, "time", clock)
    return clock


@pytest.fixture
def site(stored, clock):
    with capture_logs() as logged:
        yield Site(stored)
    assert "eyJ" not in str(logged)


def test_one_users_sign_ins_are_limited_and_leave_the_others_theirs(site, clock):
    assert site.statuses(31, ALICE) == [200] * 30 + [429] and len(site.asked) == 30
    assert site.sign_in(ALICE).headers["Retry-After"] == "3" and site.statuses(1, BOB) == [200]
    clock.now += 3
    assert site.statuses(2, ALICE) == [200, 429]


def test_failures_are_limited_in_one_name_and_then_from_one_address(site, clock):
    assert site.statuses(11, ALICE, "bad") == [401] * 10 + [429] and site.statuses(1, BOB) == [200]
    assert [site.sign_in(f"u{n}@pool.test", "bad").status_code for n in range(21)] == [401] * 20 + [429]
    assert len(site.asked) == 31
    clock.now += 3
    assert site.statuses(1, ALICE) == [200]


@pytest.mark.parametrize(("signature", "status"), [("silent", 503), ("frozen", 400)])
def test_getting_no_answer_is_not_the_callers_failure(site, signature, status):
    assert site.statuses(11, ALICE, signature) == [status] * 11


def test_a_schedd_that_may_not_vouch_for_a_user_uses_up_none_of_their_sign_ins(site):
    assert site.statuses(11, ALICE, "foreign") == [403] * 10 + [429]
    limits = site.app._app.app.state.sign_in_limits
    limits.failures_by_address = limits.failures_by_claim = rates.Rate(30, 1)  # as from her own access point
    assert site.statuses(30, ALICE) == [200] * 30


def test_a_token_that_is_old_long_lived_or_none_is_put_to_no_schedd(site, stored):
    assert [site.sign_in(ALICE, "good", life_s).status_code for life_s in (-400, 1000)] == [401, 401]
    assert stored.client("a.b.c", site.app).post("/api/v1/sign-ins").status_code == 401 and not site.asked


def test_a_schedd_vouches_for_its_domain_and_its_own_guests_or_else_for_the_domains_it_is_given(site, stored):
    stored.job(1, owner="guest@away.test", user="guest@away.test")
    users = (ALICE, "guest@away.test", "stranger@away.test")
    assert [site.sign_in(user).status_code for user in users] == [200, 200, 403]
    stored.job(2, owner="guest", user="guest@away.test", schedd="ap.away.test")
    assert site.statuses(1, "guest@away.test") == [403]
    named = Site(stored, self_service_domains={"ap.ex*": "away.test"})
    assert [named.sign_in(user).status_code for user in users] == [403, 200, 200]
    assert named.statuses(1, "ann@other.test", "foreign") == [403]


def test_a_name_in_another_case_is_another_person(site, stored):
    stored.job(1, user=ALICE)
    tickets = [site.sign_in(user).json()["token"] for user in (ALICE, "Alice@pool.test")]
    assert [stored.client(each, site.app).get("/api/v1/jobs").json()["total"] for each in tickets] == [1, 0]


def test_without_self_service_nobody_signs_in_or_stays_signed_in(site, stored):
    ticket, closed = site.sign_in(ALICE).json()["token"], Site(stored, self_service=False)
    assert closed.statuses(1, ALICE) == [403] and not closed.asked
    assert stored.client(ticket, closed.app).get("/api/v1/me").status_code == 401


def test_turning_self_service_on_again_revives_no_sign_in(site, stored):
    def start(self_service):
        Listeners(ConsoleSettings(state_dir=stored.state_dir, console_port=0, self_service=self_service)).close()

    start(True)
    alice, statuses = stored.client(site.sign_in(ALICE).json()["token"], site.app), []
    for starts in ([True], [False, True]):
        for self_service in starts:
            start(self_service)
        statuses.append(alice.get("/api/v1/me").status_code)
    assert statuses == [200, 401]


def test_a_refusal_says_if_the_callers_schedd_is_not_of_the_pool(site, stored):
    site.schedd, alice = "ap10.example", stored.client(token_of(ALICE, "bad"), site.app)
    refusals = [alice.post(f"/api/v1/sign-ins?schedd={hint}").text for hint in ("ap1", "ap10")]
    assert ["is not a schedd of this controller's pool" in each for each in refusals] == [True, False]


def test_a_link_signs_in_one_browser_which_cannot_ask_for_another(site, stored):
    link = site.link(site.sign_in(ALICE).json()["token"]).json()["link"]
    assert stored.client(link.partition("=")[2], site.app).get("/api/v1/me").status_code == 401
    first, second = stored.client(app=site.app), stored.client(app=Site(stored).app)  # as after a restart
    assert [each.get(link, follow_redirects=False).status_code for each in (first, second)] == [303, 401]
    assert first.get("/api/v1/me").json() == {"name": ALICE, "role": "viewer", "owner": ALICE}
    assert first.post("/api/v1/links", headers={"Origin": "http://127.0.0.1:9632"}).status_code == 403
    assert site.link(first.cookies["htmedic-9632"]).status_code == 401


def test_a_link_lasts_five_minutes_a_command_ten_and_a_browser_eight_hours(site, stored, monkeypatch):
    began, ticket = time.time(), site.sign_in(ALICE).json()["token"]
    command, browser, late = stored.client(ticket, site.app), stored.client(app=site.app), site.link(ticket).json()
    cookie = browser.get(site.link(ticket).json()["link"], follow_redirects=False).cookies["htmedic-9632"]

    def after(seconds, client, path="/api/v1/me", **how):
        monkeypatch.setattr(time, "time", lambda: began + seconds)
        return client.get(path, follow_redirects=False, **how).status_code

    assert after(360, stored.client(app=site.app), late["link"]) == 401
    assert [after(seconds, command) for seconds in (540, 660)] == [200, 401]
    headers = {"Cookie": f"htmedic-9632={cookie}"}
    assert [after(hours * 3600, browser, headers=headers) for hours in (7.9, 8.1)] == [200, 401]


def test_links_are_limited_for_each_holder(site, stored):
    ticket = stored.tokens.ticket(researcher(ALICE), "session", 600)
    assert [site.link(ticket).status_code for _ in range(21)] == [200] * 20 + [429]
    assert [site.link(each).status_code for each in (LOCAL_TOKEN, stored.tokens.create("kim", "viewer"))] == [200, 200]


def test_sign_ins_are_charged_to_the_schedds_budget_and_stop_with_it(clock, monkeypatch):
    async def answer(self, function, *_):
        return Voucher("", "pool.test") if function is find_voucher else Vouched(ALICE)

    async def outcomes(desk, times):
        return [(await desk.ask("token")).outcome for _ in range(times)]

    monkeypatch.setattr(identifying.ScheddDesk, "_in_new_process", answer)
    budget = Budget(0.05)
    desk = identifying.ScheddDesk(AP, budget)
    assert asyncio.run(outcomes(desk, 1)) == ["vouched"]
    clock.now += 0.01  # so that rounding decides nothing
    assert asyncio.run(outcomes(desk, 150)) == ["vouched"] * 149 + ["busy"]
    assert budget.charged_s == pytest.approx(0.75)
    clock.now += 2.01
    assert asyncio.run(outcomes(desk, 6)) == ["vouched"] * 5 + ["busy"]
    clock.now += 60
    budget.charge([(CallKind.CHANGE, 100)], 0)
    assert asyncio.run(outcomes(desk, 1)) == ["busy"]


@pytest.mark.parametrize(
    ("hint", "asked"),
    [
        ("AP1.example", ["ap1.example"]),
        ("ap1", ["ap1.example"]),
        ("two@ap1.example", ["two@ap1.example"]),
        ("three@ap1.example", ["ap1.example", "two@ap1.example"]),
        ("elsewhere.test", ["ap1.example", "ap10.example", "two@ap1.example", "b"]),
    ],
)
def test_the_callers_word_only_chooses_among_the_pools_schedds(hint, asked):
    assert identifying.likely_issuers(["ap1.example", "ap10.example", "two@ap1.example", "b", "c"], hint) == asked


@pytest.mark.parametrize(
    "changed",
    [{"AuthMethods": "FS"}, {"MyRemoteUserName": "alice@unmapped"}, {"AuthorizationSucceeded": False}],
)
def test_only_a_mapped_user_whom_the_token_authenticated_and_who_may_read_is_vouched_for(changed):
    session = {"AuthMethods": "IDTOKENS", "MyRemoteUserName": ALICE, "AuthorizationSucceeded": True}
    assert [judge_session(each).user for each in (session, session | changed)] == [ALICE, None]


def test_a_traceback_on_a_terminal_shows_no_token(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(os, "environ", {})
    before, token = structlog.get_config(), token_of(ALICE)[:20]
    try:
        configure_logging()
        raise KeyError(len(token))
    except KeyError:
        structlog.get_logger().exception("a command failed")
    finally:
        structlog.configure(**before)
    logged = capsys.readouterr().err
    assert "KeyError" in logged and token not in logged


class AccessPoint:
    def __init__(self, folder, url):
        self.folder = folder
        folder.mkdir()
        (folder / "client.toml").write_text(f'url = "{url}"\n')
        self.env = {"PATH": str(folder), "XDG_RUNTIME_DIR": str(folder), "HTMEDIC_STATE_DIR": str(folder / "none")}
        self.env |= {"HTMEDIC_CLIENT_CONFIG": str(folder / "client.toml"), "LOGNAME": "alice", "SUDO_USER": None}
        self.tool("condor_token_fetch", f"echo {token_of(ALICE)}")
        self.tool("condor_config_val", f"echo {AP}")

    def tool(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def run(self, *words, **env):
        done = CliRunner().invoke(htmedic, words, env=self.env | env)
        return done.output + (str(done.exception) if isinstance(done.exception, HtmedicError) else "")

    def faults(self, **env):
        findings = json.loads(self.run("doctor", "--json", **env))["findings"]
        return [f"{each['level']} {each['subject']}: {each['text']}" for each in findings if each["level"] != "ok"]


@pytest.fixture
def ap(site, tmp_path):
    with serving(site.app) as url:
        yield AccessPoint(tmp_path / "ap", url)


def test_a_sign_in_is_kept_in_private_and_only_while_the_caller_may_be_the_same(site, stored, ap):
    stored.job(1, user=ALICE, batch="hers")
    stored.job(2, owner="bob", user=BOB, batch="mine")
    ap.tool("condor_token_fetch", f'[ "$AS" ] && echo {token_of(BOB)} || echo {token_of(ALICE)}')
    assert ["hers" in ap.run("jobs", "--json", AS=who) for who in ("", "", "bob")] == [True, True, False]
    assert site.asked == [ALICE, BOB]
    (kept,) = (ap.folder / "htmedic").iterdir()
    assert kept.stat().st_mode & 0o077 == 0 and "eyJ" not in kept.read_text()
    kept.chmod(0o644)
    assert "mine" in ap.run("jobs", "--json", AS="bob") and len(site.asked) == 3
    (stored.state_dir / "self-service.key").write_text("another, which ends every sign-in")
    assert "mine" in ap.run("jobs", "--json", AS="bob") and len(site.asked) == 4


def test_a_token_in_the_environment_is_sent_and_nobody_signs_in(site, stored, ap):
    stored.job(2, owner="bob", user=BOB, batch="mine")
    url = (ap.folder / "client.toml").read_text().split('"')[1]
    assert "mine" in ap.run("jobs", "--json", HTMEDIC_TOKEN=LOCAL_TOKEN)
    (ap.folder / "client.toml").write_text("url = damaged")
    assert "mine" in ap.run("jobs", "--json", HTMEDIC_TOKEN=LOCAL_TOKEN, HTMEDIC_URL=url)
    assert "a valid token is needed" in ap.run("jobs", HTMEDIC_TOKEN="wrong", HTMEDIC_URL=url) and not site.asked


def test_no_htcondor_token_is_sent_in_the_clear(ap):
    (ap.folder / "condor_token_fetch").unlink()  # so there is none to send
    assert "never sent in the clear" in ap.run("jobs", HTMEDIC_URL="http://medic.invalid")


def test_doctor_on_an_access_point_names_the_step_that_fails(site, stored, ap):
    assert ap.faults() == []
    ap.tool("condor_q", 'case "$*" in *alice*) echo alice@pool.test;; *) echo kim@pool.test;; esac')
    assert ap.faults(SUDO_USER="kim") == []
    ap.tool("condor_q", "echo alice@trust.test")
    assert ap.faults() == [
        f"error sign-in: your token names {ALICE}, but your jobs' User is alice@trust.test, so htmedic shows none of them"
    ]
    ap.tool("condor_token_fetch", f"echo {token_of(ALICE, 'bad')}")
    assert ap.faults()[0].startswith(f"error sign-in: the HTCondor token was refused: {AP} does not accept")
    ap.tool("condor_token_fetch", f"echo no use: {token_of(ALICE)} >&2; exit 1")
    assert ap.faults() == ["error token: condor_token_fetch failed (no use: (a token))"]
    (ap.folder / "condor_token_fetch").unlink()
    url = (ap.folder / "client.toml").read_text().split('"')[1]
    assert [each.partition(":")[0] for each in ap.faults(HTMEDIC_URL=f"{url}/api")] == [
        "error controller",
        "error token",
    ]


def test_doctor_judges_the_callers_own_schedd_whichever_vouched(site, stored, ap):
    site.schedd = "ap10.example"
    ap.tool("condor_config_val", "echo ap1.example")
    stored.report(schedds=[IN_SYNC | {"name": site.schedd}])
    assert ap.faults()[0].startswith("warning ap1.example: the controller follows no schedd of this name")
    stored.report(schedds=[IN_SYNC | {"name": site.schedd}, IN_SYNC | {"name": "ap1.example", "in_sync": False}])
    assert ap.faults()[0].startswith("warning ap1.example: the controller is not in sync")


def test_over_tls_nothing_is_sent_until_the_certificate_is_trusted_and_doctor_sees_it_run_out(
    site, tmp_path, monkeypatch
):
    cert, key = certificate(tmp_path, "medic")
    with serving(site.app, ssl_certfile=cert, ssl_keyfile=key) as url:
        ap = AccessPoint(tmp_path / "ap", url.replace("http:", "https:"))
        assert "is not trusted" in ap.run("jobs") and "is not trusted" in ap.faults()[0] and not site.asked
        assert ap.faults(HTMEDIC_CA_FILE=str(cert)) == []
        monkeypatch.setattr("htmedic.cli.doctor_sign_in._RENEW_WITHIN_DAYS", 31)
        assert ap.faults(HTMEDIC_CA_FILE=str(cert)) == ["warning certificate: it expires within 31 days"]


@pytest.fixture
def client_file(tmp_path, monkeypatch):
    def write(content):
        (tmp_path / "client.toml").write_bytes(content)
        return remote_controller(tmp_path)

    monkeypatch.setenv("HTMEDIC_CLIENT_CONFIG", str(tmp_path / "client.toml"))
    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_client_file_is_read_as_an_editor_saved_it(client_file, tmp_path, encoding):
    found = client_file('url = "https://medic.example/ "\r\nca_file = "ca.pem"\r\n'.encode(encoding))
    assert found[:2] == ("https://medic.example", tmp_path / "ca.pem")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", '"url" is missing'),
        (b'url = "medic.example"', "must start with https://"),
        (b'url = "https://medic.example:port"', "write an address such as"),
        (b'url = "https://medic.example"\ncafile = "a"', r'client.toml:2: .*did you mean "ca_file"'),
        (b'url = "https://medic.example"\nca_file = ""', "client.toml:2: ca_file names no file"),
        (b'url = "https://medic.example"\nca_file = "client.toml"', "holds no PEM certificate"),
    ],
)
def test_a_mistake_in_the_client_file_is_named(client_file, content, complaint):
    with pytest.raises(HtmedicError, match=complaint):
        client_file(content).tls()


def test_the_variable_goes_before_a_controller_here_and_that_before_the_file(client_file, tmp_path, monkeypatch):
    (tmp_path / "console.json").touch()
    (tmp_path / "console.token").touch()
    assert client_file(b'url = "https://file.example"\nca_file = "ca.pem"') is None
    monkeypatch.setenv("HTMEDIC_URL", "https://variable.example")
    assert remote_controller(tmp_path)[:2] == ("https://variable.example", None)
    cert, _ = certificate(tmp_path, "ca")
    assert remote_controller(tmp_path).ca_file == cert


OPEN = SelfService(enabled=True, owners_may_act=False, url="https://medic.example", domains={})


@pytest.mark.parametrize(
    ("settings", "found"),
    [
        ({}, []),
        ({"SEC_ENABLE_TOKEN_FETCH": "False"}, ["set SEC_ENABLE_TOKEN_FETCH = true"]),
        (
            {"SEC_DEFAULT_AUTHENTICATION_METHODS": "FS, SCITOKENS"},
            ["add IDTOKENS to SEC_DEFAULT_AUTHENTICATION_METHODS"],
        ),
        ({"SEC_DEFAULT_AUTHENTICATION_METHODS": "FS", "SEC_READ_AUTHENTICATION_METHODS": "fs,token"}, []),
        ({"SEC_DEFAULT_AUTHENTICATION": "never"}, ["set SEC_READ_AUTHENTICATION = OPTIONAL"]),
    ],
)
def test_doctor_finds_each_setting_of_a_schedd_that_stops_sign_ins(settings, found):
    checks = list(schedd_checks(AP, settings | {"UID_DOMAIN": "Pool.test"}, OPEN, {"pool.test"}))
    assert [(each.level, each.fix.partition(" there")[0]) for each in checks] == [("error", fix) for fix in found]


def test_doctor_warns_of_users_for_whom_their_schedd_may_not_vouch_and_of_having_no_schedd(stored):
    stored.job(1, user=ALICE)
    stored.job(2, user="guest@Away.test")
    in_use, settings = recent_domains(stored.db)[AP], {"UID_DOMAIN": "pool.test"}
    (check,) = schedd_checks(AP, settings, OPEN, in_use)
    assert "has users in away.test, but vouches for pool.test" in check.text
    given = OPEN.model_copy(update={"domains": {"ap.*": ["pool.test", "away.test"]}})
    assert not list(schedd_checks(AP, settings, given, in_use))
    assert [each.level for each in self_service_checks(OPEN, [], {})] == ["warning"]

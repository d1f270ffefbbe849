"""Who gets in, and what they may see and do."""

import json
import re
import stat
from urllib.parse import quote

import pytest
from click.testing import CliRunner

from htmedic.cli.tokens import tokens as tokens_command
from htmedic.console.tokens import local_operator
from htmedic.pool.families import FamilyKey, Suspect
from htmedic.pool.usage import Usage
from htmedic_protocol.errors import HtmedicError
from tests.console.filled_store import AP, LOCAL_TOKEN

ORIGIN = "http://127.0.0.1:9632"
PAGES = ["/", "/holds", "/jobs", "/nodes", "/waste", "/actions", "/policy"]
PREVIEW = {"action": "remove", "selection": {"ids": ["1.0"]}}


def routes(stored):
    paths = stored.client().get("/api/v1/openapi.json").json()["paths"]
    return [(method, path) for path, methods in paths.items() for method in methods if path.startswith("/api/")]


def signed_in(stored, secret):
    browser = stored.client()
    assert browser.post("/signin", data={"token": secret}).status_code == 200
    return browser


@pytest.mark.parametrize("secret", [None, "htm_wrong"])
def test_every_route_and_page_needs_a_token(stored, secret):
    stranger = stored.client(secret)
    assert len(routes(stored)) > 20
    for method, path in routes(stored):
        assert stranger.request(method, re.sub(r"{\w+}", "1.0", path)).status_code == 401, path
    for path in [*PAGES, "/jobs/1.0", f"/jobs/{AP}/1.0", "/batch?cluster=1", "/nodes/n1"]:
        response = stranger.get(path)
        assert response.status_code == 401 and f'name="then" value="{path}"' in response.text


def test_a_viewer_can_change_nothing_and_is_offered_nothing(stored):
    stored.job(1, state="held", hold_code=34)
    viewer = stored.client_for("guest")
    for method, path in routes(stored):
        if method != "get" and not path.endswith(("/advice", "/sign-ins", "/links")):  # which change nothing
            body = {"owner": "alice"} if "/mail/" in path else PREVIEW
            assert "may only view" in viewer.post(re.sub(r"{\w+}", "key", path), json=body).json()["detail"]
    for path in ("/holds", "/jobs", "/jobs/1.0", "/batch?cluster=1"):
        assert "data-act" in stored.web.get(path).text
        assert not re.search("data-act|data-pause", viewer.get(path).text)


def test_the_command_creates_lists_and_revokes_and_only_a_hash_is_kept(stored):
    def run(*words):
        return (
            CliRunner().invoke(tokens_command, [*words, "--state-dir", stored.state_dir], catch_exceptions=False).stdout
        )

    secret = run("create", "night-shift", "--role", "operator", "--owner", "alice").strip()
    assert stored.client(secret).get("/api/v1/me").json() == {
        "name": "night-shift",
        "role": "operator",
        "owner": "alice",
    }
    assert not any(secret.encode() in path.read_bytes() for path in stored.state_dir.iterdir() if path.is_file())
    assert stat.S_IMODE((stored.state_dir / "tokens.json").stat().st_mode) == 0o600
    assert [each["name"] for each in json.loads(run("list", "--json"))["tokens"]] == ["night-shift"]
    run("revoke", "night-shift")
    assert stored.client(secret).get("/api/v1/me").status_code == 401


@pytest.mark.parametrize(
    ("name", "owner", "complaint"),
    [("taken", None, "already"), ("HTMedic", None, "cannot name"), ("root@local", None, "cannot name"),
     ("", None, "cannot name"), ("ok", "a*", "not an owner"), ("ok", "", "not an owner")],
)  # fmt: skip
def test_a_token_that_could_be_mistaken_for_another_is_refused(stored, name, owner, complaint):
    stored.tokens.create("taken", "viewer")
    with pytest.raises(HtmedicError, match=complaint):
        stored.tokens.create(name, "viewer", owner)


@pytest.mark.parametrize("text", ["", "{", "[]", '{"tokens": [{"name": "x"}]}'])
def test_a_damaged_token_file_admits_nobody_and_is_not_overwritten(stored, text):
    secret = stored.tokens.create("guest", "viewer")
    (stored.state_dir / "tokens.json").write_text(text)
    assert "is damaged" in stored.client(secret).get("/api/v1/me").json()["detail"]
    with pytest.raises(HtmedicError, match="is damaged"):
        stored.tokens.create("other", "viewer")
    assert stored.get("me")["name"] == "local"


def test_a_session_ends_with_its_token_and_a_namesake_does_not_revive_it(stored):
    browser = signed_in(stored, stored.tokens.create("guest", "viewer"))
    assert browser.get("/api/v1/me").json()["name"] == "guest"
    stored.tokens.revoke("guest")
    assert browser.get("/").status_code == 401
    stored.tokens.create("guest", "operator")
    assert browser.get("/").status_code == 401


def test_a_link_signs_in_until_it_expires_and_cannot_be_altered(stored):
    (stored.state_dir / "console.json").write_text(json.dumps({"browser_url": ORIGIN}))
    link, browser = stored.tokens.link(local_operator("kim")), stored.client()
    for bad in (stored.tokens.link(local_operator("kim"), life_s=-1), link.replace("kim", "lee")):
        assert "That link has expired" in browser.get(bad).text
    cookie = browser.get(link, follow_redirects=False).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and LOCAL_TOKEN not in cookie + link
    assert browser.get("/api/v1/me").json()["name"] == "kim@local"
    browser.post("/signout")
    assert browser.get("/").status_code == 401


@pytest.mark.parametrize(
    ("then", "goes_to"),
    [
        ("/jobs?owner=a", "/jobs?owner=a"),
        ("//other.example", "/"),
        ("/\\other.example", "/"),
        ("https://other.example", "/"),
    ],
)
def test_signing_in_leads_to_the_page_that_was_asked_for_and_never_off_the_console(stored, then, goes_to):
    response = stored.client().post(
        "/signin", data={"token": f" {LOCAL_TOKEN}\n", "then": then}, follow_redirects=False
    )
    assert response.headers["location"] == goes_to


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": ORIGIN, "Sec-Fetch-Site": "same-origin"}, 200),
        ({}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:8000"}, 403),
        ({"Origin": ORIGIN, "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://other.example:9632", "Host": "other.example:9632"}, 400),
    ],
)
def test_a_browsers_session_acts_only_from_the_consoles_own_pages(stored, headers, status):
    assert signed_in(stored, LOCAL_TOKEN).post("/api/v1/pause", headers=headers).status_code == status


def test_a_link_from_another_site_opens_a_page_but_reads_no_data(stored):
    followed = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}
    page = stored.web.get("/jobs", headers=followed)
    assert page.status_code == 200 and "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert stored.web.get("/api/v1/jobs", headers=followed).status_code == 403
    assert stored.web.get("/jobs", headers=followed | {"Sec-Fetch-Dest": "iframe"}).status_code == 403


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:8000", 200), ("[::1]:9632", 200), ("other.example", 400), ("127.0.0.1.other.example", 400), ("", 400)],
)
def test_a_foreign_host_is_refused_even_with_a_token(stored, host, status):
    assert stored.web.get("/api/v1/status", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("forwarded_as", ["/medic/jobs", "/jobs"])
def test_behind_a_proxy_every_address_has_its_prefix_and_metrics_need_a_token(stored, forwarded_as):
    stored.job(1)
    app = stored.application(console_url="https://ops.example/medic", console_behind_proxy=True)
    proxy, nobody = (stored.client(secret, app, "http://ops.example") for secret in (LOCAL_TOKEN, None))
    addresses = re.findall(r'(?:href|src|action)="([^#"]+)"', proxy.get(forwarded_as).text)
    assert len(addresses) > 20 and all(each.startswith("/medic/") for each in addresses)
    sent = {"data": {"token": LOCAL_TOKEN}, "headers": {"Origin": "https://ops.example"}, "follow_redirects": False}
    cookie = nobody.post("/medic/signin", **sent).headers["set-cookie"]
    assert "Secure" in cookie and "Path=/medic" in cookie
    limited = stored.client(stored.tokens.create("alice", "viewer", "alice"), app)
    assert [each.get("/metrics").status_code for each in (proxy, nobody, limited)] == [200, 401, 403]


def test_a_token_for_one_owner_learns_nothing_of_anothers_jobs(stored):
    stored.node("n1")
    for cluster, owner in ((1, "alice"), (777, "zelda")):
        names = {"owner": owner, "batch": f"{owner}-batch", "command": f"/{owner}/run", "node": "n1"}
        running = stored.job(cluster, 0, "running", peak_mb=100, **names)
        held = stored.job(
            cluster, 1, "held", killed="victim", hold_code=13, hold_subcode=2, reason=f"{owner} lost", **names
        )
        stored.entry(running, "notify", "advised", "stalled")
        stored.entry(held)
        stored.save(usage=[Usage(int(stored.now // 3600), AP, owner, f"{owner}-old", 128, *[1] * 15)])
    families = [FamilyKey(AP, owner, "", "", 0) for owner in ("alice", "zelda")]
    suspect = Suspect(
        "n1", "black_hole", stored.now, int(stored.now + 99), 0, 5, 5, 9, [f"{AP}#777.1", f"{AP}#1.1"], True, families
    )
    stored.save(suspects={"n1": suspect})
    alice = stored.client_for("alice", owner="alice")
    listings = [path for method, path in routes(stored) if method == "get" and not re.search("{|batch|advice", path)]
    telling = []
    for path in [*PAGES, *listings, "/nodes/n1", "/api/v1/nodes/n1", "/jobs?search=e", "/jobs?sort=-memory"]:
        answer = alice.get(path)
        assert answer.status_code == 200 and not re.search(r"zelda|#777\.|/777\.", answer.text), path
        telling += [path] * ("zelda" in stored.web.get(path).text)
    assert len(telling) >= 18, "the same pages do name her to a token with no limit"
    for path in (
        "jobs/777.0",
        "jobs/777.0/why",
        "jobs/777.0/ad",
        "jobs/777.0/timeline",
        "batch?name=zelda-batch",
        "advice?batch=zelda-batch",
        "advice?job=777",
        "actions?job=777.1",
    ):
        assert alice.get(f"/api/v1/{path}").status_code == 404, path
    assert alice.get(f"/jobs/{quote(AP)}/777.0").status_code == 404
    overview = alice.get("/api/v1/overview").json()
    assert overview["status"]["jobs"]["held"] == overview["survey"]["usage"]["measured_jobs"] == 1
    assert (overview["survey"]["kills"], overview["suspects"][0]["examples"]) == ({"victim": 1}, [f"{AP}#1.1"])
    assert alice.get("/api/v1/jobs?owner=zelda").json()["total"] == 0

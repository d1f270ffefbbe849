"""The user whom a site's proxy names: behind real nginx as the docs set it up, and from everywhere else."""

import re
import socket
import ssl
import subprocess
import threading
import tomllib
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from fastapi.testclient import TestClient

from htmedic.console.listeners import Listeners
from htmedic.console.proxy_settings import SECRET_HEADER
from htmedic.mail.ledger import Ledger
from htmedic.settings import load_settings
from htmedic_protocol.errors import HtmedicError
from tests.console.filled_store import LOCAL_TOKEN
from tests.console.served_pool import ServedPool
from tests.support.needs import need_programs
from tests.support.real_pool import free_port
from tests.support.waiting import wait_for

DOCS = (Path(__file__).parents[2] / "docs/operate/single-sign-on.md").read_text()
USER, SECRET, HOST = "X-Remote-User", "s3cret" * 8, "medic.example.org"
AROUND_THE_SERVER = """
    daemon off; master_process off; pid nginx.pid; events {{}}
    http {{
        access_log off; client_body_temp_path body; proxy_temp_path proxy;
        fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
        {}
    }}
"""


def from_the_docs(language, folder):
    (block,) = re.findall(rf"```{language}\n(.*?)```", DOCS, re.DOTALL)
    return re.sub("/etc/(htmedic|nginx)", str(folder), block)


class SignOnService(BaseHTTPRequestHandler):
    """Takes the cookie `sso` for the user."""

    def do_GET(self):
        user = re.search("sso=([^;]*)", self.headers.get("Cookie", ""))
        self.send_response(302 if self.path == "/oauth2/start" else 202 if user else 401)
        self.send_header("X-Then", self.headers.get("X-Auth-Request-Redirect", ""))
        if user:
            self.send_header("X-Auth-Request-User", user[1])
        self.end_headers()

    def log_message(self, *_):
        pass


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A controller with `site.browser(user)`, which reaches it through nginx."""
    need_programs("nginx", "openssl")
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    subprocess.run(["sh", "-ec", re.sub("chown .*", "", from_the_docs("sh", folder))], check=True)
    certify = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={HOST} -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*certify.split(), "-keyout", "medic.key", "-out", "medic.pem"], cwd=folder, check=True)
    trusting = ssl.create_default_context(cafile=folder / "medic.pem")

    def browser(user=None):
        headers = {"Host": HOST} | ({"Cookie": f"sso={user}"} if user is not None else {})
        return httpx.Client(
            base_url=f"https://127.0.0.1:{port}", headers=headers, verify=trusting, trust_env=False, timeout=60
        )

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), SignOnService) as service,
        ServedPool(folder, **tomllib.loads(from_the_docs("toml", folder))) as served,
    ):
        threading.Thread(target=service.serve_forever, daemon=True).start()
        server = from_the_docs("nginx", folder).replace("listen 443", f"listen 127.0.0.1:{port}")
        ports = {":9632": served.settings["console_port"], ":4180": service.server_port}
        server = re.sub("|".join(ports), lambda found: f":{ports[found[0]]}", server)
        (folder / "nginx.conf").write_text(AROUND_THE_SERVER.format(server))
        with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                wait_for(lambda: nginx.poll() is not None or listens(port), "nginx")
                served.browser = browser
                yield served
            finally:
                nginx.terminate()
                service.shutdown()


def test_behind_nginx_a_researcher_sees_their_own_jobs_and_an_operator_everyones(site):
    own, namesakes = site.held("bob", "lost"), site.held("bob", "lost", User="bob@other.test")
    for user, expected in (
        ("bob", {own}),
        ("bob@other.test", {namesakes}),
        ("kim", {own, namesakes}),
        ("kim@other.test", set()),
    ):
        assert {each["id"] for each in site.browser(user).get("/api/v1/jobs").json()["jobs"]} == expected
    page = site.browser("bob").get("/").text
    assert "<b>bob@pool.example</b>" in page and 'href="/oauth2/sign_out"' in page and "/signout" not in page
    assert site.browser("bob").get("/metrics").status_code == 403


def test_behind_nginx_nobody_names_themselves(site):
    claim = {USER: "kim", "X-Auth-Request-User": "kim"}
    assert site.browser("bob").get("/api/v1/me", headers=claim).json()["name"] == "bob@pool.example"
    assert site.browser().get("/api/v1/me", headers=claim).status_code == 401
    assert site.browser("").get("/api/v1/me", headers=claim).status_code == 401
    sent_away = site.browser().get("/jobs?owner=bob&state=held", headers=claim)
    assert (sent_away.status_code, sent_away.headers["X-Then"]) == (302, "/jobs?owner=bob&state=held")
    assert site.browser().get("/jobs", headers={"Sec-Fetch-Mode": "cors"}).status_code == 401
    assert httpx.get(f"{site.url}/api/v1/me", headers=claim, trust_env=False).status_code == 403


def test_behind_nginx_a_digests_link_needs_only_its_key(site):
    with closing(Ledger(site.state_dir)) as ledger:
        link = {"owner": "dan@pool.example", "key": ledger.signature("dan@pool.example")}
    assert site.browser().post("/mail/off", params=link | {"key": "0"}).status_code == 403
    assert site.browser().get("/mail/off", params=link).status_code == 200
    assert site.browser().post("/mail/off", params=link).status_code == 200
    assert site.browser("dan").get("/api/v1/mail").json()["on"] is False


def test_behind_nginx_a_program_uses_its_token(site):
    bearer = {"Authorization": f"Bearer {site.tokens.create('script', 'operator')}"}
    body = {"action": "hold", "selection": {"ids": ["999.0"]}}
    assert site.browser().post("/api/v1/previews", json=body, headers=bearer).json()["count"] == 0
    assert site.browser().get("/metrics", headers=bearer).status_code == 200


def test_behind_nginx_an_operator_acts_only_from_the_consoles_own_pages(site):
    kim, origin = site.browser("kim"), {"Origin": f"https://{HOST}"}
    for headers in ({}, {"Origin": "https://other.example"}, origin | {"Sec-Fetch-Site": "cross-site"}):
        assert kim.post("/api/v1/pause", headers=headers).status_code == 403
    assert site.browser("bob").post("/api/v1/pause", headers=origin).status_code == 403
    assert kim.post("/api/v1/pause", headers=origin).json()["paused"]["who"] == "kim@pool.example"


def test_a_forwarding_header_does_not_make_a_peer_the_proxy(site):
    secret = Path(site.settings["console_proxy_secret_file"]).read_text().strip()
    headers = {USER: "kim", SECRET_HEADER: secret}

    def status(source, forwarded_for):
        with httpx.Client(transport=httpx.HTTPTransport(local_address=source), timeout=60, trust_env=False) as client:
            return client.get(f"{site.url}/api/v1/me", headers=headers | {"X-Forwarded-For": forwarded_for}).status_code

    assert [status("127.0.0.2", "127.0.0.1"), status("127.0.0.1", "127.0.0.2")] == [403, 200]


@pytest.fixture
def proxy(stored):
    """Makes a client at the proxy's address, with its secret."""
    (stored.state_dir / "proxy.secret").touch(0o600)
    (stored.state_dir / "proxy.secret").write_text(f"{SECRET}\n")
    settings = tomllib.loads(from_the_docs("toml", stored.state_dir)) | {"console_domain_aliases": "uni.example"}

    def client(peer="127.0.0.1", **changed):
        app = stored.application(**settings | changed)
        return TestClient(app, f"https://{HOST}", headers={SECRET_HEADER: SECRET}, client=(peer, 1))

    return client


@pytest.mark.parametrize(
    ("sent", "name", "role"),
    [
        ("bob", "bob@pool.example", "viewer"),
        ("bob@UNI.example", "bob@pool.example", "viewer"),
        ("kim@uni.example", "kim@pool.example", "operator"),
        ("lee", "lee@pool.example", "viewer"),
        ("lee@partner.example", "lee@partner.example", "operator"),
    ],
)
def test_a_name_is_completed_to_a_pool_user_before_it_is_sought_among_the_operators(proxy, sent, name, role):
    me = proxy("::ffff:127.0.0.1").get("/api/v1/me", headers={USER: sent}).json()
    assert (me["name"], me["role"], me["owner"]) == (name, role, name if role == "viewer" else None)


def test_a_header_that_is_repeated_empty_or_odd_is_refused_even_with_a_token(proxy):
    client, token = proxy(), ("Authorization", f"Bearer {LOCAL_TOKEN}")
    odd = [
        b"",
        b"*",
        b"kim, bob",
        b"kim bob",
        b"kim@",
        b"@pool.example",
        b"a@b@c",
        b"k\xc3\xadm",
        b"(null)",
        b"k" * 999,
    ]
    for values in ([b"kim", b"kim"], *([each] for each in odd)):
        assert client.get("/api/v1/me", headers=[token, *((USER, each) for each in values)]).status_code == 403, values
    no_domain = proxy(console_user_domain=None, console_operators=[], console_domain_aliases=[])
    assert "console_user_domain" in no_domain.get("/", headers={USER: "bob"}).json()["detail"]


def test_the_header_needs_both_the_proxys_address_and_its_secret(proxy, stored):
    assert proxy("192.0.2.7").get("/", headers={USER: "kim"}).status_code == 403
    assert proxy("192.0.2.7", console_proxy_addresses="192.0.2.0/29").get("/", headers={USER: "kim"}).status_code == 200
    for wrong in ("", SECRET[:-1], SECRET + "x"):
        refused = proxy().get("/", headers={USER: "kim", SECRET_HEADER: wrong})
        assert refused.status_code == 403 and SECRET[:9] not in refused.text
    assert stored.client().get("/", headers={USER: "kim"}).status_code == 401, "it means nothing unless it is named"
    (stored.state_dir / "proxy.secret").write_text("")
    assert proxy().get("/", headers={USER: "kim", SECRET_HEADER: ""}).status_code == 503


def test_the_proxys_user_goes_before_a_session_and_cannot_act_from_anothers_page(proxy):
    browser, bob = proxy(), {USER: "bob", "Origin": f"https://{HOST}"}
    browser.post("/signin", data={"token": LOCAL_TOKEN})
    assert [browser.get("/api/v1/me", headers=each).json()["name"] for each in ({}, bob)] == [
        "local",
        "bob@pool.example",
    ]
    bobs_page = {"X-HTMedic-Page-Of": re.search('data-holder="(.*?)"', browser.get("/signin", headers=bob).text)[1]}
    assert "reload" in browser.post("/api/v1/pause", headers=bob | bobs_page | {USER: "kim"}).json()["detail"]
    assert browser.post("/signout", headers=bob, follow_redirects=False).headers["location"] == "/oauth2/sign_out"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("console_proxy_secret_file", "needs console_proxy_secret_file"),
        ("console_user_header", "console_user_header is missing"),
        ("console_user_domain", "UID_DOMAIN"),
        ('console_user_header = "Cookie"', "cannot carry the user"),
        ('console_proxy_addresses = "proxy.example"', "not an IP address"),
        ('console_operators = ["*"]', "not one user"),
        ('console_sign_out_url = "javascript:x"', "not an https address"),
    ],
)
def test_settings_that_would_not_be_safe_are_refused(tmp_path, line, complaint):
    text = re.sub(f"{line.split()[0]} = .*", line if "=" in line else "", from_the_docs("toml", tmp_path))
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(HtmedicError, match=complaint):
        load_settings(tmp_path / "settings.toml", {"state_dir": tmp_path}, {})


@pytest.mark.parametrize(("text", "mode", "complaint"), [(SECRET, 0o644, "open to every"), ("short", 0o600, "32 to")])
def test_a_controller_does_not_start_with_a_secret_that_others_could_know(tmp_path, text, mode, complaint):
    (tmp_path / "settings.toml").write_text(from_the_docs("toml", tmp_path))
    (tmp_path / "proxy.secret").write_text(text)
    (tmp_path / "proxy.secret").chmod(mode)
    with pytest.raises(HtmedicError, match=complaint):
        Listeners(load_settings(tmp_path / "settings.toml", {"state_dir": tmp_path}, {"console_port": 0}))

"""The console beyond loopback."""

import shutil
import ssl
import subprocess
from contextlib import suppress

import httpx
import pytest

from htmedic.console.listeners import Listeners
from htmedic.console.server import reload_certificate
from htmedic.settings import load_settings
from htmedic_protocol.errors import HtmedicError
from tests.console.served_pool import ServedPool
from tests.support.needs import need_programs
from tests.support.real_pool import free_port


def certificate(folder, name):
    need_programs("openssl")
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    pair = folder / f"{name}.pem", folder / f"{name}.key"
    subprocess.run(["openssl", *words.split(), "-out", pair[0], "-keyout", pair[1]], check=True, capture_output=True)
    return pair


def settings(folder, text):
    (folder / "settings.toml").write_text(text)
    return load_settings(folder / "settings.toml", {"state_dir": folder, "console_port": 0}, {})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('console_host = "0.0.0.0"', "needs TLS"),
        ('console_url = "https://medic.example"', "needs TLS"),
        ('console_url = "http://medic.example"\nconsole_behind_proxy = true', "not an https address"),
        ("console_behind_proxy = true", "console_url is missing"),
        ('console_tls_cert = "a.pem"', "go together"),
        ('console_host = "medic.example"', "not an IP address"),
    ],
)
def test_settings_that_would_send_tokens_in_the_clear_are_refused(tmp_path, text, complaint):
    with pytest.raises(HtmedicError, match=complaint):
        settings(tmp_path, text)


def test_a_certificate_that_cannot_be_used_stops_the_start(tmp_path):
    (cert, _), (_, other_key) = certificate(tmp_path, "one"), certificate(tmp_path, "other")
    for key, complaint in (
        (other_key, "not that certificate's"),
        (tmp_path / "absent", "cannot read"),
        (cert, "must be PEM"),
    ):
        text = f'console_url = "https://medic.example"\nconsole_tls_cert = "{cert}"\nconsole_tls_key = "{key}"'
        with pytest.raises(HtmedicError, match=complaint):
            Listeners(settings(tmp_path, text))


def test_the_console_serves_tls_and_local_commands_still_reach_it(tmp_path):
    (cert, key), port = certificate(tmp_path, "one"), free_port()
    url = f"https://127.0.0.1:{port}"
    with ServedPool(tmp_path, console_port=port, console_url=url, console_tls_cert=cert, console_tls_key=key) as served:
        served.tokens.create("guest", "viewer")
        with httpx.Client(
            verify=ssl.create_default_context(cafile=cert), trust_env=False, follow_redirects=True
        ) as client:
            page = client.get(served.tokens.link(served.tokens.named()["guest"]))
            assert (str(page.url), page.status_code) == (f"{url}/", 200)
            with pytest.raises(httpx.TransportError):
                client.get(f"http://127.0.0.1:{port}/healthz")


def test_a_renewed_certificate_is_taken_up_and_a_half_written_one_is_not(tmp_path):
    def served():
        pipes = ssl.MemoryBIO(), ssl.MemoryBIO()
        ends = ssl._create_unverified_context().wrap_bio(*pipes), context.wrap_bio(*pipes[::-1], server_side=True)
        for end in ends * 2:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
        return ends[0].getpeercert(binary_form=True)

    live, renewed = certificate(tmp_path, "live"), certificate(tmp_path, "renewed")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*live)
    before = served()
    shutil.copy(renewed[0], live[0])
    reload_certificate(context, *live)
    assert served() == before
    shutil.copy(renewed[1], live[1])
    reload_certificate(context, *live)
    assert served() == ssl.PEM_cert_to_DER_cert(renewed[0].read_text())

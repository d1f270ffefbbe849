"""Remote write's rules on headers, retries and back-off, and the settings for signing in."""

import ssl
import subprocess
from contextlib import closing

import pytest

from htmedic.export.exporter import LONGEST_PAUSE_S, check_remote_write
from htmedic.settings import load_settings
from htmedic_protocol.errors import HtmedicError
from tests.export.state_folder import START, StateFolder
from tests.export.stores import StandIn, decoded
from tests.support.needs import need_programs

URL = 'remote_write_url = "https://127.0.0.1/write"\n'


@pytest.fixture
def due(state, store):
    """With one request due, to a store that has let it in."""
    state.begin(1)
    state.export()
    state.sweep(10, [1])
    store.requests.clear()
    return state


def test_the_headers_are_the_protocols_and_a_token_is_read_afresh(due, store, tmp_path):
    (token := tmp_path / "token").write_text("\ufeffold\r\n")
    due.restart(token_file=token, headers={"X-Scope-OrgID": "pool"})
    token.write_text("new\n")
    due.export()
    path, headers, *_ = store.requests[-1]
    assert path == "/write?tenant=1" and headers["User-Agent"].startswith("htmedic/")
    names = ("Content-Encoding", "Content-Type", "X-Prometheus-Remote-Write-Version", "X-Scope-OrgID", "Authorization")
    assert [headers[name] for name in names] == ["snappy", "application/x-protobuf", "0.1.0", "pool", "Bearer new"]
    due.restart(username="medic", password_file=token)
    due.export()
    assert store.requests[-1][1]["Authorization"] == "Basic bWVkaWM6bmV3"


@pytest.mark.parametrize("status", [500, 503, 429, 307])
def test_a_passing_failure_is_retried_with_growing_pauses_and_nothing_overtakes(due, store, status):
    store.answers = [(status, {"Location": store.url + "elsewhere"})] * 8
    pauses = [due.export()]
    due.sweep(60, [1])
    pauses += [due.export() for _ in range(7)]
    assert pauses[:6] == sorted(pauses[:6]) and pauses[0] <= 0.5 and 20 < pauses[-1] <= LONGEST_PAUSE_S
    assert f"answered {status}: no\ufffd[2J thanks" in due.status["problem"] and "tenant" not in due.status["problem"]
    due.export()
    assert len({(path, body) for path, _, body, _ in store.requests[:9]}) == 1
    assert store.series("htmedic_job_processes") == {"1": [(START + 10, 2), (START + 60, 2)]}
    assert (due.status["problem"], due.status["refused"], due.status["sent"]) == (None, 0, 18)


def test_retry_after_is_obeyed_within_reason(due, store):
    store.answers = [(429, {"Retry-After": after}) for after in ("90", "9" * 400, "soon", "²")]
    assert [due.export(), due.export()] == [90, 600] and due.export() <= 2 and due.export() <= 4


def test_a_refused_request_is_dropped_and_reported_and_the_next_goes_on(due, store):
    store.answers = [400]
    due.export()
    due.sweep(60, [1])
    due.export()
    assert [each[3] for each in store.requests] == [400, 204]
    assert store.series("htmedic_job_processes") == {"1": [(START + 60, 2)]}
    assert due.status["refused"] == 9 and "9 samples is dropped, as it answered 400" in due.status["problem"]


def test_a_wrong_password_costs_one_request_however_long_it_lasts(due, store):
    store.answers = [401] * 4
    for at in (60, 120, 180):
        due.export()
        due.sweep(at, [1])
    assert "answered 401" in due.status["problem"]
    due.export()
    assert [bool(list(decoded(each[2]))) for each in store.requests] == [True, False, False, False, False, True]
    assert [time - START for time, _ in store.series("htmedic_job_processes")["1"]] == [60, 120, 180]


def test_after_a_crash_the_same_request_is_sent_again(due, store):
    store.answers = [503]
    due.export()
    due.sweep(60, [1])
    due.restart()
    due.export()
    failed, _empty, again, later = (each[2] for each in store.requests)
    assert failed == again != later


def test_a_connection_that_the_store_closed_while_idle_is_no_failure(due, store):
    store.hang_up = True
    for at in (60, 120):
        due.sweep(at, [1])
        due.export()
        assert due.status["problem"] is None
    assert len(store.series("htmedic_job_processes")["1"]) == 3


def test_the_stores_certificate_is_checked_and_ours_is_shown(tmp_path):
    need_programs("openssl")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=store -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    tls.load_cert_chain(cert, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    with StandIn(tls) as store, closing(StateFolder(tmp_path / "state", store.url)) as state:
        state.export()
        assert "certificate verify failed" in state.status["problem"] and not store.requests
        state.restart(tls_ca=cert, tls_cert=cert, tls_key=key)
        state.export()
        assert state.status["problem"] is None and store.requests


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('remote_write_url = "metrics.example.org:8428"', "1: remote_write_url is not an address"),
        ('remote_write_url = "http://127.0.0.1:99999/"', "is not an address"),
        ('remote_write_url = "http://127.0.0.1/a b"', "is not an address"),
        ('remote_write_url = "http://me:hunter2@127.0.0.1/"', "give that as remote_write_username"),
        ("remote_write_interval = 10", "does nothing without remote_write_url"),
        (URL + "remote_write_interval = 0", "2: remote_write_interval should be greater"),
        (URL + 'remote_write_labels = { node = "x" }', "which htmedic sets itself"),
        (URL + 'remote_write_labels = { __name__ = "x" }', "starts with a small letter"),
        (URL + 'remote_write_labels = { pool = "" }', "no value"),
        (URL + "remote_write_labels = { pool = 1 }", "pool should be a valid string"),
        (URL + 'remote_write_headers = { content-encoding = "gzip" }', "which htmedic sets itself"),
        (URL + 'remote_write_headers = { X-Key = "hunter2\\r\\nHost: x" }', "no HTTP header"),
        (URL + 'remote_write_username = "me"', "go together"),
        (URL + 'remote_write_token_file = "absent"', "cannot read remote_write_token_file absent: No such file"),
        (URL + 'remote_write_token_file = "settings.toml"', "on one line"),
        (URL + 'remote_write_tls_ca = "settings.toml"', "cannot use remote_write_tls_ca"),
    ],
)
def test_a_mistake_in_the_settings_is_named_without_its_secret(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "settings.toml").write_text(text)
    with pytest.raises(HtmedicError, match=message) as refusal:
        check_remote_write(load_settings(path, {"state_dir": tmp_path}, {}))
    assert "hunter2" not in str(refusal.value)

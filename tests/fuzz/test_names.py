"""Who someone is, and where something goes: it is taken as what it plainly says, or refused. Nothing is sent."""

import base64
import json
import re
import time
from email.headerregistry import Address
from urllib.parse import urlsplit

import classad2

from htmedic.cli.client_config import remote_controller
from htmedic.console.pool_tokens import LONGEST_LIFE_S, short_lived_claims
from htmedic.console.proxy_settings import ProxySettings
from htmedic.control import through_apprise
from htmedic.mail.addresses import is_allowed, plain_address
from htmedic.pool.mail_wishes import wish_from
from htmedic.schedd.mailing import mail_wish
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import decode
from tests.fuzz.mutation import bend_bytes, fuzz, fuzz_bytes


def test_a_bent_client_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HTMEDIC_CLIENT_CONFIG", str(path := tmp_path / "client.toml"))
    for name in ("HTMEDIC_URL", "HTMEDIC_CA_FILE"):
        monkeypatch.delenv(name, raising=False)

    def attempt(data):
        path.write_bytes(data)
        try:
            found = remote_controller(tmp_path)
        except HtmedicError as refusal:
            assert str(path) in str(refusal)
            return False
        assert found.url.isprintable() and urlsplit(found.url).hostname.encode("idna")
        return True

    fuzz_bytes(
        attempt, ['url = "https://medic.example.org:9632/x"\nca_file = "ca.pem"\n', "url = 'http://[::1]:1'"], 500
    )


def test_a_bent_token():
    now = int(time.time())
    claims = json.dumps({"sub": "kim@pool.example", "iss": "pool.example", "iat": now, "exp": now + 600}).encode()

    def make(chance):
        payload = bend_bytes(chance, claims, [claims]) if (inside := chance.random() < 0.7) else claims
        token = b"aGVhZA." + base64.urlsafe_b64encode(payload).rstrip(b"=") + b".c2VjcmV0"
        return (token if inside else bend_bytes(chance, token, [token])).decode("latin-1")

    def attempt(token):
        try:
            found = short_lived_claims(token)
        except HtmedicError as refusal:
            assert "c2VjcmV0" not in str(refusal)
            return False
        assert len(token) <= 5002 and found.expires - (found.issued or time.time()) <= LONGEST_LIFE_S
        return True

    fuzz(attempt, make, 1000)


def test_a_bent_name_from_the_proxy():
    settings = ProxySettings(console_user_domain="example.org", console_domain_aliases="ad.example.org")

    def attempt(data):
        user = settings.pool_user(data.decode("latin-1"))
        assert user is None or re.fullmatch(r"[\w.+'-]{1,128}@[\w.-]{1,253}", user, re.ASCII)
        assert user is None or data.partition(b"@")[0].decode() == user.partition("@")[0]
        return user

    fuzz_bytes(attempt, ["kim", "k.o'neil@AD.example.org", "kim@other.example"], 1000)


def test_a_bent_notify_user():
    def attempt(data):
        ad = classad2.ClassAd({"NotifyUser": (written := decode(data).replace("\0", ""))})
        if (address := plain_address(wish_from(mail_wish(ad)).notify_user or "")) is None:
            return False
        parsed = Address(addr_spec=address)
        assert parsed.addr_spec.lower() == written.strip(" ").lower() and len(parsed.username) <= 64
        assert is_allowed(address, ["example.org"]) == (parsed.domain == "example.org")
        return True

    fuzz_bytes(attempt, ["kim@example.org", " k.o'neil+jobs@Lab.example.org"], 1000)


def test_a_bent_apprise_url():
    def attempt(data):
        failure = through_apprise.check(decode(data)[:4096])
        assert failure is None or (failure.is_final and "SECRET" not in failure.problem)
        return failure is None

    seeds = [
        "mmosts://chat.example.org:8065/SECRET?channel=a&cto=5",
        "mailtos://kim:SECRET@example.org:587?to=b@example.org",
        "slack://T1/B1/SECRET/#jobs",
        "jsons://[::1]:8080/SECRET?+X=1",
    ]
    fuzz_bytes(attempt, seeds, 300)

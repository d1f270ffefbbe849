"""Researchers sign in through the real condor_token_fetch, and a real schedd says who they are."""

import base64
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.needs import need_programs
from tests.support.programs import Medic, run
from tests.support.real_pool import SCHEDD, SCHEDD2, SCRIPT
from tests.support.waiting import wait_for

POOL_CONFIG = "TRUST_DOMAIN = trust.test\nSCHEDD2.SEC_ENABLE_TOKEN_FETCH = false\n"


@pytest.fixture(scope="module")
def medic(module_pool, tmp_path_factory):
    """It runs as root, so it has a token of its own and could also read the pool's signing key."""
    with Medic(tmp_path_factory.mktemp("medic"), "controller", env=module_pool.env()) as medic:
        yield medic.wait_until_in_sync()


@pytest.fixture
def as_user(pool, medic, tmp_path):
    """Runs htmedic with that user's own HTCondor tools on the PATH."""

    def command(user, *words, flags="", **options):
        tools = tmp_path / user
        if not tools.exists():
            tools.mkdir()
            for tool, more in (("condor_token_fetch", flags), ("condor_config_val", ""), ("condor_q", "")):
                (tools / tool).write_text(f'#!/bin/sh\nSTATE={pool.state} exec {SCRIPT} as {user} {tool} {more} "$@"\n')
                (tools / tool).chmod(0o755)
        env = {"HTMEDIC_URL": medic.url, "PATH": f"{tools}:{os.environ['PATH']}", "XDG_RUNTIME_DIR": str(tools)}
        env |= {"LOGNAME": user, "SUDO_USER": ""}
        return run(*words, env=pool.env(user) | env | {"HTMEDIC_STATE_DIR": str(tools / "state")}, **options)

    return command


def fetch(pool, user, life_s=600):
    return pool.run(user, "condor_token_fetch", "-authz", "READ", "-lifetime", life_s).strip()


def create(pool, identity):
    return pool.run("root", "condor_token_create", "-identity", identity, "-lifetime", 600).strip()


def with_claims(token, **changed):
    header, payload, signature = token.split(".")
    claims = json.loads(base64.urlsafe_b64decode(f"{payload}==")) | changed
    return f"{header}.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.{signature}"


def ask(medic, method, path, token, **parameters):
    headers = {"Authorization": f"Bearer {token}"}
    url = f"{medic.url}/api/v1/{path}"
    return httpx.request(method, url, params=parameters, headers=headers, trust_env=False, timeout=120)


def sign_in(medic, token, schedd=SCHEDD):
    return ask(medic, "POST", "sign-ins", token, schedd=schedd)


def test_two_users_with_no_token_each_get_their_own_jobs_and_a_loop_signs_in_once(pool, medic, as_user):
    jobs = {user: pool.submit({"hold": "true"}, user) for user in ("alice", "bob")}
    for job in jobs.values():
        medic.wait_for_job(job, lambda found: found["owner"])
    before = medic.log.read_text().count("a researcher signed in")
    for user, job in jobs.items():
        assert [each["id"] for each in json.loads(as_user(user, "jobs", "--json").stdout)["jobs"]] == [job]
    with httpx.Client(trust_env=False, follow_redirects=True) as browser:
        assert "alice@pool.test" in browser.get(as_user("alice", "console").stdout.strip()).text
    assert medic.log.read_text().count("a researcher signed in") == before + 2


def test_a_caller_is_never_answered_as_the_one_before_or_as_the_controller(pool, medic):
    alice, bob = fetch(pool, "alice"), fetch(pool, "bob")
    assert [sign_in(medic, token).json()["user"] for token in (alice, bob)] == ["alice@pool.test", "bob@pool.test"]
    # HTCondor passes over a token of another issuer, and would go on to the controller's own.
    for token in (bob[:-8] + "A" * 8, with_claims(bob, sub="alice@pool.test"), with_claims(bob, iss="other.test")):
        refusal = sign_in(medic, token)
        assert refusal.status_code == 401 and f"{SCHEDD} does not accept the token" in refusal.text
    kept = [medic.log, *(path for path in medic.state_dir.rglob("*") if path.is_file())]
    assert not [path for path in kept for part in alice.split(".")[1:] if part.encode() in path.read_bytes()]


def test_the_manuals_example_signs_in(pool, medic):
    need_programs("curl")
    manual = (Path(__file__).parents[2] / "docs/operate/self-service.md").read_text()
    example = manual.partition("## The API")[2].split("\n\n")[1]
    example = example.replace("ap1.example.org", SCHEDD).replace("https://medic.example.org:9632", medic.url)
    env = os.environ | {"STATE": str(pool.state), "no_proxy": "*"}
    answer = subprocess.check_output(["sh", "-c", f"{SCRIPT} as alice {example}"], env=env, timeout=120)
    assert json.loads(answer)["user"] == "alice@pool.test"


def test_an_expired_token_is_refused(pool, medic):
    token, fetched = fetch(pool, "alice", life_s=1), time.time()
    wait_for(lambda: time.time() > fetched + 2, "the token to expire")
    refusal = sign_in(medic, token)
    assert refusal.status_code == 401 and "has expired" in refusal.text


def test_the_same_name_in_another_domain_and_a_name_in_none_are_refused(pool, medic):
    refusal = sign_in(medic, create(pool, "alice@other.test"))
    assert refusal.status_code == 403 and "may not vouch for alice@other.test" in refusal.text
    assert sign_in(medic, create(pool, "unauthenticated@unmapped")).status_code == 401


def test_the_pools_own_user_gets_nobody_elses_jobs(pool, medic):
    medic.wait_for_job(pool.submit({"hold": "true"}), lambda found: found["owner"])
    signed_in = sign_in(medic, create(pool, "condor@pool.test")).json()
    assert signed_in["role"] == "viewer" and ask(medic, "GET", "jobs", signed_in["token"]).json()["total"] == 0


def test_a_hung_schedd_delays_no_sign_in_at_another(pool, medic):
    token, hung = fetch(pool, "alice"), pool.daemon("schedd")
    with ThreadPoolExecutor() as threads:
        hung.suspend()
        try:
            stuck = threads.submit(sign_in, medic, token)
            assert sign_in(medic, token, SCHEDD2).json()["schedd"] == SCHEDD2
            assert sign_in(medic, token, "an-unknown-host").json()["schedd"] == SCHEDD2
            assert not stuck.done() or stuck.result().status_code == 503
        finally:
            hung.resume()


def test_a_schedd_that_gives_out_no_tokens_is_named_as_the_cause(as_user):
    assert "SEC_ENABLE_TOKEN_FETCH" in as_user("alice", "jobs", flags=f"-name {SCHEDD2}", status=1).stderr


def test_doctor_checks_the_path_from_an_access_point_and_each_schedd_from_the_controller(pool, medic, as_user):
    medic.wait_for_job(pool.submit({"hold": "true"}), lambda found: found["owner"])
    findings = json.loads(as_user("alice", "doctor", "--json").stdout)["findings"]
    assert [(each["level"], each["subject"]) for each in findings] == [
        ("ok", subject) for subject in ("controller", "token", "sign-in", SCHEDD)
    ]
    findings = [each for each in medic.json("doctor", status=None)["findings"] if each["subject"] == "self-service"]
    assert [each["text"] for each in findings] == [f"{SCHEDD2} gives out no tokens"]

"""What `doctor` says of versions and of SYSTEM_MAX_RELEASES, against whichever daemons and bindings are at hand."""

import json
import re
import sqlite3
from contextlib import closing
from importlib.metadata import version

import pytest

from htmedic.store.database import open_store
from tests.support.programs import Medic, run
from tests.support.real_pool import HELD, SCHEDD, SCHEDD2, SUITE, only_on_25
from tests.support.waiting import wait_for

POOL_CONFIG = "SYSTEM_MAX_RELEASES = 3 - 2\nSCHEDD2.SYSTEM_MAX_RELEASES = -1\n"
BINDINGS = version("htcondor")
# Debian stable's daemons predate the check in FS authentication, as do the oldest bindings.
MISMATCHED = SUITE == "trixie" and BINDINGS.startswith("25.")
only_if_mismatched = pytest.mark.skipif(not MISMATCHED, reason="needs bindings that are too new for the daemons")


@pytest.fixture
def doctor(tmp_path):
    def findings(env, *words, status=0):
        told = run("doctor", "--json", "--state-dir", tmp_path / "state", *words, env=env, status=status)
        return json.loads(told.stdout)["findings"]

    return findings


@pytest.fixture
def daemons(pool):
    return re.search(r"\d+\.\d+\.\d+", pool.run("root", "condor_version"))[0]


@pytest.fixture
def no_token(pool, tmp_path):
    """A local user as pip leaves them. Root could otherwise sign a token with the pool's key."""
    hidden = ("SEC_TOKEN_POOL_SIGNING_KEY_FILE", "SEC_PASSWORD_DIRECTORY", "SEC_TOKEN_DIRECTORY")
    return {"CONDOR_CONFIG": pool.env()["CONDOR_CONFIG"]} | {f"_condor_{name}": f"{tmp_path}/none" for name in hidden}


def about(findings, words):
    return [each for each in findings if words in each["text"]]


def refusal(daemon, daemons):
    return f"the bindings, {BINDINGS}, refuse FS authentication to this host's {daemon}, which is {daemons}"


def test_it_shows_the_versions_and_the_rights(pool, doctor, daemons):
    findings = doctor(pool.env())
    shown = f"bindings {BINDINGS}; collector {daemons}; schedd {daemons} (2); startd {daemons}"
    assert [(each["level"], each["text"]) for each in about(findings, "; collector ")] == [("ok", shown)]
    assert [each["subject"] for each in about(findings, "medic@pool.test may act on every job")] == [SCHEDD, SCHEDD2]


def test_a_user_without_write_access_is_told_so(pool, doctor):
    token = pool.run("root", "condor_token_create", "-identity", "bob@pool.test", "-authz", "READ")
    (folder := pool.state / "tokens.reader").mkdir()
    (folder / "token").touch(0o600)
    (folder / "token").write_text(token)
    assert len(about(doctor(pool.env("reader"), status=1), "refuses this user WRITE access")) == 2


def test_fs_authentication_works_or_the_pair_is_named_with_the_ways_out(doctor, no_token, daemons):
    findings = doctor(no_token, status=int(MISMATCHED))
    named = about(findings, "FS authentication")
    if MISMATCHED:
        assert [(each["level"], each["text"]) for each in named] == [("error", refusal("collector", daemons))]
        assert "condor_token_create" in named[0]["fix"] and "upgrade HTCondor here to 24.0.22" in named[0]["fix"]
    else:
        assert (named, len(about(findings, "may act on every job"))) == ([], 2)


@only_if_mismatched
def test_the_ways_out_that_need_no_upgrade_work(pool, doctor, no_token):
    token = {"_condor_SEC_TOKEN_DIRECTORY": pool.env()["_condor_SEC_TOKEN_DIRECTORY"]}
    for way_out in (token, {"_condor_SEC_FS_ENFORCE_CHANNEL_BINDING": "false"}):
        findings = doctor(no_token | way_out)
        assert (about(findings, "FS authentication"), len(about(findings, "may act on every job"))) == ([], 2)


@only_if_mismatched
def test_up_gives_the_cause_too(no_token, daemons, tmp_path):
    with Medic(tmp_path, "up", env=no_token) as medic:
        cause = f"{refusal('collector', daemons)}; htmedic doctor gives the ways out"
        wait_for(lambda: cause in medic.log.read_text(), medic.log.read_text)
        wait_for(lambda: cause in " ".join(medic.run("status", status=None).stdout.split()), "status to say so")


@only_if_mismatched
def test_a_schedd_and_a_startd_that_take_only_fs_are_each_named_once(start_pool, doctor, daemons):
    only_fs = "".join(f"{daemon}.SEC_DEFAULT_AUTHENTICATION_METHODS = FS\n" for daemon in ("SCHEDD", "STARTD"))
    with start_pool(only_fs) as pool:
        findings = doctor(pool.env() | {"_condor_SEC_CLIENT_AUTHENTICATION_METHODS": "FS IDTOKENS"}, status=1)
    named = [each["text"] for each in about(findings, "refuse FS authentication")]
    assert named == [refusal("startd", daemons), refusal("schedd", daemons)]


def test_a_release_limit_is_reported_only_where_the_schedd_has_one(pool, doctor):
    found = [(each["level"], each["subject"], each["fix"]) for each in about(doctor(pool.env()), "SYSTEM_MAX_RELEASES")]
    warning = ("warning", SCHEDD, "set max_attempts = 1 under [limits] in the policy")
    assert found == ([] if SUITE == "trixie" else [warning])  # 23.9 does not know the setting


@only_on_25
def test_with_doctors_fix_a_job_is_released_no_more_often_than_the_schedd_allows(pool, doctor, tmp_path):
    with Medic(tmp_path, "up", "--act", env=pool.env(), policy="[limits]\nmax_attempts = 1\n") as medic:
        job = pool.submit({"arguments": 400})
        medic.wait_for_job(job, lambda found: any("1 automatic" in each["reason"] for each in found["decisions"]))
        ad = pool.wait_for_status(job, HELD)
        assert (ad["NumHolds"], ad["RequestMemory"]) == (2, 256)
    (finding,) = about(doctor(pool.env()), "SYSTEM_MAX_RELEASES")  # by the policy that was stored
    assert finding["level"] == "ok" and "attempts are within it" in finding["text"]


def test_a_damaged_store_is_one_finding_among_the_others(pool, tmp_path):
    open_store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'meta'").fetchone()
        (size,) = db.execute("PRAGMA page_size").fetchone()
    with open(tmp_path / "state.db", "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    done = run("doctor", "--json", "--state-dir", tmp_path, env=pool.env(), status=1)
    levels = {each["subject"]: each["level"] for each in json.loads(done.stdout)["findings"]}
    assert (levels["store"], levels["versions"]) == ("error", "ok")

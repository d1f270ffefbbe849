"""The rules behind what `doctor` says of versions and of SYSTEM_MAX_RELEASES."""

from collections import Counter

import pytest

from htmedic.control.settings import load_policy
from htmedic.operations.doctor_releases import release_limit
from htmedic.operations.doctor_versions import versions
from htmedic.schedd.checkup import LocalVersions
from htmedic.schedd.versions import parse_version, refuses_fs


def numbered(text):
    return parse_version(f"<127.0.0.1:9618>\n$CondorVersion: {text} 2026-01-01 BuildID: 1 $\n")


@pytest.mark.parametrize(
    ("before", "since"),
    [("23.10.29", "24.0.22"), ("24.0.21", "24.0.22"), ("24.11.2", "24.12.22"), ("24.12.21", "24.12.22"),
     ("25.0.11", "25.0.12"), ("25.10.1", "25.11.1"), ("25.11.0", "26.0.0")],
)  # fmt: skip
def test_only_new_bindings_refuse_fs_and_only_to_an_old_daemon(before, since):
    old, new = numbered(before), numbered(since)
    pairs = [(new, old), (old, new), (old, old), (new, new)]
    assert [refuses_fs(client, daemon) for client, daemon in pairs] == [True, False, False, False]


def test_a_mixed_pool_shows_how_many_have_each_version():
    local = LocalVersions("cm", numbered("25.0.12"), {"COLLECTOR": numbered("24.0.9")}, {})
    pool = {"SCHEDD": Counter(), "STARTD": Counter({numbered("24.0.10"): 40, numbered("24.0.9"): 1})}
    assert versions(local, pool).text == "bindings 25.0.12; startd 24.0.9 (1), 24.0.10 (40)"
    assert versions(local, None).text == "bindings 25.0.12; this host's collector 24.0.9"


@pytest.mark.parametrize(
    ("policy", "limit", "level", "ending"),
    [
        ("", 11, "warning", "allows a job 12 attempts"),
        ("", 12, "ok", "released up to 10 more times"),
        ("", 22, "ok", "are within it"),
        ("[limits]\nmax_attempts = 0", 0, "ok", "released up to 10 more times"),
        ("[scope]\nschedds = ['other*']", 1, "ok", "no rule releases jobs there"),
    ],
)
def test_a_release_limit_is_compared_with_all_that_the_policy_may_do(tmp_path, policy, limit, level, ending):
    (path := tmp_path / "policy.toml").write_text(policy)
    check = release_limit("ap", limit, load_policy(path))
    assert check.level == level and check.text.endswith(ending)

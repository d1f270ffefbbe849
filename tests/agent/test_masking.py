import pytest
from hypothesis import given
from hypothesis import strategies as st

from htmedic_agent.masking import MAX_COMMAND_LENGTH, safe_command


def shown(*words):
    return safe_command("\0".join(words).encode() + b"\0")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["db", "--password", "two words", "-v"], "db --password *** -v"),
        (["db", "--db-password=two words", "-v"], "db --db-password=*** -v"),
        (["get", "-token", "abc"], "get -token ***"),
        (["env", "PGPASSWORD=a b&c", "psql"], "env PGPASSWORD=*** psql"),
        (["env", "AWS_SECRET_ACCESS_KEY=abc", "SECRET_KEY=def"], "env AWS_SECRET_ACCESS_KEY=*** SECRET_KEY=***"),
        (["sh", "-c", "run --api-key 'a b' && next"], "sh -c run --api-key *** && next"),
        (["sh", "-c", "export TOKEN=abc; run"], "sh -c export TOKEN=*** run"),
        (["curl", "-H", "Authorization: Bearer abc", "url"], "curl -H Authorization: Bearer *** url"),
        (["curl", "-u", "alice:abc", "url"], "curl -u alice:*** url"),
        (["curl", "-d", '{"password": "a b", "n": 1}'], 'curl -d {"password": ***, "n": 1}'),
        (["git", "clone", "https://alice:a@b@example.org/r"], "git clone https://alice:***@example.org/r"),
        (["xrdcp", "root://example.org/f?authz=abc&x=1"], "xrdcp root://example.org/f?authz=***&x=1"),
        (["run", "eyJ" + "a" * 12 + ".b.c"], "run ***"),
        (["run", "AKIA" + "A" * 16, "ghp_" + "a" * 30, "hf_" + "a" * 30], "run *** *** ***"),
    ],
)
def test_obvious_secrets_are_masked(words, expected):
    assert shown(*words) == expected


@pytest.mark.parametrize(
    "words",
    [
        ["python", "-u", "train.py", "--tokenizer", "bpe", "--token-file", "/run/t"],
        ["sort", "--key", "2"],
        ["ask", "--password", "--verbose"],
        ["curl", "https://example.org:8443/a@b"],
        ["計算", "données"],
    ],
)
def test_ordinary_arguments_stay(words):
    assert shown(*words) == " ".join(words)


@given(st.integers(0, 300))
def test_the_cut_never_bares_a_secret(padding):
    assert "Z" not in shown("x" * padding, "https://alice:" + "Z" * 40 + "@example.org", "--secret", "Z" * 40)


@given(st.binary(max_size=1024))
def test_any_bytes_give_short_text_that_can_be_sent(cmdline):
    text = safe_command(cmdline)
    assert len(text) <= MAX_COMMAND_LENGTH and b"\0" not in text.encode()


def test_a_cut_is_marked():
    assert shown("x" * 1000) == "x" * (MAX_COMMAND_LENGTH - 1) + "…"

"""What a user can get wrong gets a message and an exit status, and never a traceback."""

import json
import socket

import click
import pytest

from htmedic import cli
from htmedic_protocol.keys import new_key_pair
from tests.support.programs import Medic, run


def test_every_command_has_help_and_json():
    def leaves(command):
        if not isinstance(command, click.Group):
            return [command]
        context = click.Context(command)
        return [leaf for name in command.list_commands(context) for leaf in leaves(command.get_command(context, name))]

    for command in leaves(cli.htmedic):
        assert command.help or command.hidden, command.name
        assert any("--json" in option.opts for option in command.params), command.name


@pytest.mark.parametrize(
    ("words", "status", "told"),
    [
        ("stauts", 2, "No such command"),
        ("status", 1, "no controller is running"),
        ("jobs", 1, "no controller is running"),
        ("job 1.0", 1, "no controller is running"),
        ("pause", 1, "no controller is running"),
        ("jobs --state sleepy", 2, "'held'"),
        ("holds", 1, "names no collector"),
        ("holds --ads nothing.txt", 1, "nothing.txt"),
        ("holds --ads .", 1, "directory"),
        ("policy check nothing.toml", 1, "cannot read the policy nothing.toml"),
        ("controller --config nothing.toml", 1, "nothing.toml"),
        ("controller --listen a:b", 1, "is not an address"),
        ("logs summary --components 10000000 .", 2, "0<=x<=1000000"),
        ("up --interval 0", 2, "out of range"),
        ("release 1.0 --memory lots", 2, "is not a size"),
        ("keys enrol node abc", 1, "64 hexadecimal digits"),
        ("keys enrol ../node " + "a" * 64, 1, "is not a node name"),
        ("keys revoke node", 1, "no node is enrolled as node"),
        ("remediate --scale-memory 1", 2, "must be above 1"),
        ("remediate --scale-memory nan", 2, "must be above 1"),
        ("remediate --memory 20000", 2, "above --max-memory"),
        ("remediate --rulename X", 2, "go together"),
    ],
)
def test_a_mistake_is_named(htmedic, words, status, told):
    done = htmedic(*words.split())
    assert (done.status, done.stdout) == (status, "")
    assert told in done.stderr


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('lisen = "x"', 'settings.toml:1: "lisen" is not a setting; did you mean "listen"?'),
        ('\nkeep_jobs = "for ever"', 'settings.toml:2: keep_jobs "for ever" is not a duration'),
        ('console_host = "0.0.0.0"', "needs TLS"),
    ],
)
def test_bad_settings_name_the_file_the_key_and_the_fix(htmedic, tmp_path, text, told):
    (tmp_path / "settings.toml").write_text(text)
    assert told in htmedic("controller", "--config", "settings.toml").stderr


def test_keys_are_created_enrolled_listed_and_revoked(htmedic):
    assert htmedic("keys", "create").stdout == htmedic("keys", "create").stdout != ""
    old, new = new_key_pair().public, new_key_pair().public

    def enrolled():
        return {node["name"]: node["keys"] for node in json.loads(htmedic("keys", "list", "--json").stdout)["nodes"]}

    htmedic("keys", "enrol", "Node.Example", old)
    htmedic("keys", "enrol", "node.example", new)
    assert "each node needs its own" in htmedic("keys", "enrol", "other", new).stderr
    assert enrolled() == {"node.example": [old, new]}
    htmedic("keys", "revoke", "node.example", "--key", old)
    assert enrolled() == {"node.example": [new]}
    htmedic("keys", "revoke", "node.example")
    assert enrolled() == {}


def test_a_folder_or_a_port_in_use_is_named_and_a_pool_that_is_absent_is_reported(tmp_path):
    with Medic(tmp_path, "controller") as medic, socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another controller is using" in medic.run("controller", status=1).stderr
        other = ["controller", "--state-dir", tmp_path / "other", "--listen", "127.0.0.1:0"]
        assert "--console-port" in run(*other, "--console-port", taken.getsockname()[1], status=1).stderr
        assert "is not a job id" in medic.run("job", "twelve", status=None).stderr
        assert "token" in run("status", env={"HTMEDIC_URL": medic.url, "HTMEDIC_TOKEN": "wrong"}, status=1).stderr
        assert "names no collector" in medic.run("status").stdout

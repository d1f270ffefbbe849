from pathlib import Path

import pytest

from htmedic.settings import load_settings
from htmedic_agent.config import AgentConfig, load_config
from htmedic_protocol.errors import HtmedicError
from tests.support.programs import run

KEY = "ab" * 32
WHOLE = f"""
state_dir = "/srv/agent"
controller = "medic.example.org"
controller_key = "{KEY.upper()}"
interval = "1m"
spool_size = "1 GB"
command_lines = false
event_logs = {{ "ap1.example.org" = "/var/log/condor/EventLog" }}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.toml"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_every_key_is_read_and_a_flag_wins(path, encoding, newline):
    path.write_text(WHOLE, encoding=encoding, newline=newline)
    logs = {"ap1.example.org": Path("/var/log/condor/EventLog")}
    expected = AgentConfig(Path("/srv/agent"), "tcp://medic.example.org:9631", KEY, 5, 1024, False, logs)
    assert load_config(path, {"interval": "5", "controller": None}) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("intervall = 5", 'intervall is not a setting; did you mean "interval"?'),
        ("[agent]", "agent is not a setting; the keys are state_dir, "),
        ("interval = 0", 'interval: "0" is out of range; write between'),
        ("interval = nan", 'interval: "nan" is not a duration'),
        ("interval = true", "interval: .* is not a duration"),
        ('spool_size = "lots"', 'spool_size: "lots" is not a size'),
        ("spool_size = 0", "spool_size: must be at least 1 MB"),
        ('command_lines = "no"', "command_lines: must be true or false"),
        ('controller = "https://medic:9631"', "controller: .* is not an address; write host:port"),
        ('controller = "medic:99999"', "controller: .* is not an address"),
        ('controller = "::1"', "controller: .* is not an address"),
        ("controller = 9631", "controller: must be text in quotes"),
        ('controller_key = "abc"', "controller_key: .* 64 hexadecimal digits"),
        ('event_logs = { ap1.example.org = "/log" }', "event_logs: must map quoted schedd names"),
        ('event_logs = { "" = "/log" }', "event_logs: must name at most 64 schedds"),
        ("interval = = 5", r"is not valid TOML.*line 1"),
        pytest.param("interval = " + "[" * 5000, "is not valid TOML", id="deep"),
        pytest.param("interval = " + "9" * 5000, "is not valid TOML", id="long"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(path, line, message):
    path.write_text(line)
    with pytest.raises(HtmedicError, match=rf"agent\.toml:? {message}"):
        load_config(path, {})


def test_the_command_explains_itself_without_a_traceback(tmp_path):
    def complaint(*words):
        return run(*words, program="htmedic-agent", status=1).stderr

    (tmp_path / "node.key").write_text("cut sho")
    link = ("--controller", "127.0.0.1:1", "--controller-key", KEY)
    assert "none.toml: No such file" in complaint("--config", tmp_path / "none.toml")
    assert "needs --controller and --controller-key" in complaint("--state-dir", tmp_path)
    assert '--interval: "soon" is not a duration' in complaint("--interval", "soon", "--state-dir", tmp_path, *link)
    assert "node.key is not a key" in complaint("--state-dir", tmp_path, *link)
    assert "node.key" in complaint("--state-dir", tmp_path / "node.key", *link)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_both_sides_read_settings_however_they_were_saved(tmp_path, encoding):
    mark = "\ufeff" if "16" in encoding else ""
    path = tmp_path / "settings.toml"
    path.write_bytes(f'{mark}# café\r\nstate_dir = "/srv/café"\r\n'.encode(encoding))
    assert load_config(path, {}).state_dir == load_settings(path, {}, {}).state_dir == Path("/srv/café")

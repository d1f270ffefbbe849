"""Whatever a file or a user's text holds, it is read, or refused with a message."""

import json
from pathlib import Path

import pytest

from htmedic.diagnosis import holds
from htmedic.diagnosis.hold_groups import fold_reason
from htmedic.policy.default import DEFAULT_POLICY
from htmedic.policy.model import Policy
from htmedic.policy.parsing import parse_policy
from htmedic.pool.holds import Hold
from htmedic.reports.autopsy.slurm import read_sacct
from htmedic.reports.pilot_output import read_or_raise, sum_up
from htmedic.reports.production_rules import batch_name
from htmedic.reports.saved_ads import read_saved_ads
from htmedic.reports.tracking import JobTracker
from htmedic.settings import load_settings
from htmedic_agent.config import load_config
from htmedic_agent.masking import MAX_COMMAND_LENGTH, safe_command
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.eventlog.framing import whole_events_end
from htmedic_protocol.eventlog.parser import EventParser
from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.sockets import endpoint
from htmedic_protocol.units import parse_duration_s, parse_size_mb
from tests.cli.test_saved_ads import SAVED
from tests.eventlog.writing import FORMS
from tests.fuzz.mutation import fuzz_bytes
from tests.fuzz.test_messages import REASON, story
from tests.reports.test_glideins import CURRENT, FAILED

LOGS = [story(1, form)[0][1].text + story(1, form)[3][1].text for form in FORMS]
POLICY = """
[limits]
per_minute = 10
breaker_window = "10m"
[notify]
url = "https://chat.example.org/hook"
[[hold]]
code = 26
reason = 'quota (\\d+){1,3}'
cause = "disk"
[[rule]]
name = "ours"
action = "raise"
owner = ["a*", "b[0-9]"]
when = 'RequestMemory > 100 && regexp("x", Cmd)'
factor = 1.5
max_memory = "16 GB"
"""
SETTINGS = """
listen = "[::1]:9631"
console_port = 9632
console_url = "https://medic.example.org:9632/x"
console_behind_proxy = true
schedds = ["ap*"]
keep_jobs = "30d"
history_quota = "20 GB"
remote_write_url = "https://[::1]:9090/write?a=1"
remote_write_labels = { pool = "east" }
remote_write_headers = { X-Scope-OrgID = "1" }
"""
AGENT = f"""
controller = "medic.example.org:9631"
controller_key = "{"0" * 64}"
interval = "10s"
spool_size = 256
event_logs = {{ "ap1" = "/var/log/EventLog" }}
"""
RULES = """
rule: &first
  params: {build: ana.464, dbtag: 2024p011, version: 1, when: 2024-01-01}
  input: {mode: !!str on, count: !!int 5}
  job:
    batch_name: "{mode}_{outtriplet}_{version:03d}"
other: {<<: *first}
"""
SACCT = [path.read_bytes()[:1500] for path in sorted((Path(__file__).parents[1] / "reports/sacct").glob("*.txt"))]


def read_policy(path):
    policy = parse_policy(path.read_bytes())
    assert Policy.model_validate_json(json.dumps(policy.model_dump(mode="json"))) == policy, "as the console reads it"
    return policy.classify(Hold(26, 0, REASON))


def read_log(path):
    data, parser = path.read_bytes(), EventParser()
    assert 0 <= whole_events_end(data) <= len(data)
    parser.parse(data)
    return JobTracker(path).read() and not parser.skipped


def read_pilot(path):
    return sum_up([read_or_raise(path)])["measured"]


def read_sacct_of_its_job(path):
    text = path.read_text(errors="replace")
    return read_sacct(
        text,
        text[:2].partition("_")[0] if text[:1] in tuple("123456789") and text[1:2] in tuple("_0123456789") else "1",
    )


@pytest.mark.parametrize(
    ("read", "seeds", "rounds"),
    [
        (read_log, LOGS, 500),
        (read_policy, [POLICY, POLICY, DEFAULT_POLICY], 200),
        (lambda path: load_settings(path, {"state_dir": "state"}, {}), [SETTINGS], 500),
        (lambda path: load_config(path, {}), [AGENT], 500),
        (lambda path: read_saved_ads(path.read_bytes(), "ads"), list(SAVED.values()), 600),
        (lambda path: batch_name(path, "rule"), [RULES], 200),
        (read_pilot, [CURRENT, FAILED], 300),
        (read_sacct_of_its_job, SACCT, 300),
    ],
    ids=["event log", "policy", "settings", "agent settings", "saved ads", "production rules", "pilot", "sacct"],
)
def test_a_bent_file(tmp_path, read, seeds, rounds):
    def attempt(data):
        (tmp_path / "file").write_bytes(data)
        try:
            return read(tmp_path / "file")
        except HtmedicError:
            return False

    fuzz_bytes(attempt, seeds, rounds)


@pytest.mark.parametrize(
    ("parse", "seeds"),
    [
        (parse_size_mb, ["16 GB", "1.5t", "512"]),
        (parse_duration_s, ["1h30m", "2.5 days", "90"]),
        (parse_job_id, ["12.0", "schedd2@ap.example#12.0#1700000000"]),
        (endpoint, ["tcp://medic.example.org:9631", "[::1]"]),
    ],
    ids=["size", "duration", "job id", "address"],
)
def test_a_bent_word(parse, seeds):
    def attempt(data):
        try:
            return parse(data.decode(errors="surrogateescape")) is not None
        except (ValueError, HtmedicError) as refusal:
            assert "; write " in str(refusal)
            return False

    fuzz_bytes(attempt, seeds, 500)


def test_a_bent_hold_reason():
    def attempt(data):
        reason = data.decode(errors="replace")
        stated = [read(reason) for read in (holds.stated_usage_mb, holds.stated_limit_mb, holds.stated_duration_s)]
        assert all(value is None or 0 <= value < 1 << 62 for value in stated)
        found = {code: holds.classify(Hold(code, 2, reason)) for code in (1, 3, 12, 15, 21, 34)}
        assert found[1].cause == found[15].cause == "user", "no text makes a person's hold into another"
        assert found[3].needs_naming, "nor lets a rule that does not name it overrule the job's own policy"
        assert found[12].cause == "permanent"
        assert {found[21].cause, found[34].cause} <= {"memory", "disk", "runtime", "unknown"}
        assert fold_reason(f" {reason}"[:1000]) == fold_reason(reason[:999]) and "\n" not in fold_reason(reason)
        return any(stated)

    others = [
        "The job exceeded allowed job duration of 2+01:30:00",
        "Transfer failure at <192.0.2.1:9618>: osdf://a/b.c (errno 2)",
    ]
    fuzz_bytes(attempt, [REASON, *others], 500)


def test_a_bent_command_line():
    def attempt(data):
        shown = safe_command(data[:1024])
        assert len(shown) <= MAX_COMMAND_LENGTH and "\0" not in shown and shown.encode() is not None
        return "***" in shown

    fuzz_bytes(
        attempt, ["curl\0--user\0me:secret\0https://a:b@host/?sig=1", "sh\0-c\0run --token x; A_PASSWORD='y'"], 500
    )

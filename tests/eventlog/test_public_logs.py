"""Other people's logs, against what HTCondor's own bindings make of them."""

import json

from click.testing import CliRunner

from htmedic.cli import htmedic


def summary(path):
    result = CliRunner().invoke(htmedic, ["logs", "summary", str(path), "--json"], catch_exceptions=False)
    assert result.exit_code == 0
    return json.loads(result.stdout)


def test_every_public_log_gives_the_bindings_result(samples):
    answers = sorted(samples.glob("public/**/*.expected.json"))
    assert answers
    for answer in answers:
        expected, found = json.loads(answer.read_text()), summary(str(answer).removesuffix(".expected.json"))
        jobs = {name: {key: job[key] for key in expected["jobs"].get(name, ())} for name, job in found["jobs"].items()}
        assert {"events": found["events"], "jobs": jobs} == expected, answer.name


def test_logs_at_which_the_bindings_stop_are_read_to_the_end(samples):
    logs = [
        path for path in samples.glob("public/eventlog-*/*.log") if not path.with_suffix(".log.expected.json").exists()
    ]
    assert logs
    for path in logs:
        assert summary(path)["events"] == path.read_text().split().count("..."), path.name


def test_real_daemons_tell_one_story_in_every_format(samples):
    for form in ("iso", "utc", "subsecond", "legacy", "json", "xml"):
        found = summary(samples / "htcondor" / "eventlogs" / f"EventLog.{form}")
        assert ([job["state"] for job in found["jobs"].values()], found["skipped"]) == (["removed"], 0), form

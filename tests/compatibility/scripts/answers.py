"""Prints all that the API and the reading commands say about a state folder, with the clock stopped at a given time."""

import csv
import json
import sys
from pathlib import Path
from unittest import mock
from urllib.parse import quote

from click.testing import CliRunner
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from htmedic.cli import htmedic
from htmedic.console.app import make_app
from htmedic.console.settings import ConsoleSettings

state_dir, now, candidate = Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3]
(state_dir / "console.token").write_text("token")
app = make_app(ConsoleSettings(state_dir=state_dir), None)
web = TestClient(app, "http://127.0.0.1:9632", headers={"Authorization": "Bearer token"})
answers = {}


def get(path):
    response = web.get(f"/api/v1/{path}")
    assert response.status_code == 200, (path, response.text)
    answers[path] = list(csv.DictReader(response.text.splitlines())) if path.endswith(".csv") else response.json()
    return answers[path]


def command(*words):
    result = CliRunner().invoke(htmedic, [*words, "--state-dir", str(state_dir)], catch_exceptions=False)
    assert result.exit_code == 0, (words, result.output)
    answers[" ".join(words)] = json.loads(result.stdout) if "--json" in words else result.stdout.splitlines()


with mock.patch("time.time", lambda: now):
    for path in "me status overview suspects waste policy rules holds hold-groups pauses jobs.csv".split():
        get(path)
    get("actions?everything=true&limit=10000")
    for node in get("nodes")["nodes"]:
        get(f"nodes/{node['name']}")
    first_jobs = [job for job in get("jobs?limit=10000")["jobs"] if job["proc"] in (0, 1, 19)]
    for job in first_jobs:
        for view in ("", "/timeline", "/why"):
            get(f"jobs/{quote(job['id'])}{view}")
        get(f"batch?cluster={job['cluster']}")
    for words in ("jobs", "nodes", "actions --all", "waste", "suspects", "job 1.0", f"replay --policy {candidate}"):
        command(*words.split())
        command(*words.split(), "--json")
    families = text_string_to_metric_families(web.get("/metrics").text)
    answers["metrics"] = {f"{each.name} {each.labels}": each.value for family in families for each in family.samples}
print(json.dumps(answers))

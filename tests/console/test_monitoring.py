"""/healthz, /readyz, /metrics and the example alert rules."""

import re
import subprocess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.console.filled_store import AP, IN_SYNC
from tests.support.needs import need_programs

ROOT = Path(__file__).parents[2]
RULES = ROOT / "contrib" / "prometheus"


def promtool(*words, **options):
    need_programs("promtool")
    done = subprocess.run(["promtool", *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def series(stored):
    families = text_string_to_metric_families(stored.client().get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_health_needs_a_live_controller_and_readiness_a_schedd_in_sync(stored):
    def statuses():
        return [stored.client().get(path).status_code for path in ("/healthz", "/readyz")]

    sick = IN_SYNC | {"name": "sick", "in_sync": False}
    stored.report(schedds=[IN_SYNC, sick])
    assert statuses() == [200, 200]
    stored.report(schedds=[sick])
    assert statuses() == [200, 503]
    stored.save({"pid": 1})  # a process that is asleep
    stored.report(updated=stored.now - 20, schedds=[IN_SYNC])
    assert statuses() == [200, 200]
    stored.report(updated=stored.now - 100)
    assert statuses() == [503, 503]


def test_metrics_are_right_and_their_number_does_not_grow_with_jobs_owners_or_nodes(stored):
    stored.report(schedds=[IN_SYNC | {"answered": stored.now}])
    before = series(stored)
    for number in range(1, 11):
        stored.node(f"n{number}", silent_s=1000 * (number > 7))
        names = {"owner": f"owner{number}", "batch": f"batch{number}"}
        stored.job(number, 0, "running", f"n{number}", 100, **names)
        stored.entry(
            stored.job(number, 1, "held", hold_code=34, hold_subcode=102, reason=f"memory {'x' * number}", **names),
            rule="memory",
        )
    after = series(stored)
    assert after.keys() == before.keys()
    assert after["htmedic_jobs", AP, "running"] == after["htmedic_held_jobs", "memory"] == 10
    assert (after["htmedic_nodes", "silent"], after[("htmedic_memory_used_bytes",)]) == (3, 1000 << 20)
    assert {value for key, value in after.items() if {"memory", "done"} <= set(key)} == {10}
    promtool("check", "metrics", input=stored.client().get("/metrics").text)


def test_due_work_is_shown_everywhere_and_is_a_problem_only_if_nothing_explains_it(stored):
    for wait, words, problems in (("rate_limit", "a rate limit", 0), ("unexplained", "no known reason", 1)):
        stored.report(schedds=[IN_SYNC | {"due": [{"waits_for": wait, "jobs": 7, "oldest_s": 300}]}])
        found = series(stored)
        assert (found["htmedic_due_jobs", AP, wait], found["htmedic_oldest_due_seconds", AP, wait]) == (7, 300)
        assert (found["htmedic_due_jobs", AP, "budget"], found[("htmedic_problems",)]) == (0, problems)
        assert f"7 jobs for {words}, up to 5m" in stored.web.get("/").text


def test_the_alert_rules_fire_when_they_should():
    promtool("check", "rules", RULES / "alerts.yml")
    promtool("test", "rules", RULES / "alerts_test.yml")


def test_the_alert_rules_and_the_manual_name_the_metrics_that_there_are(stored):
    served = set(re.findall(r"# TYPE (\w+)", stored.client().get("/metrics").text))
    assert set(re.findall(r"htmedic_\w+", (RULES / "alerts.yml").read_text())) <= served
    manual = (ROOT / "docs/operate/monitoring.md").read_text().partition("## Remote write")[0]
    assert set(re.findall(r"`(htmedic_\w+)", manual)) == served


def test_the_manual_lists_every_route(stored):
    paths = stored.client().get("/api/v1/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path[7:]}" for path in paths for method in paths[path] if path.startswith("/api/v1/")}
    assert set(re.findall(r"`((?:GET|POST) /[^`]*)`", (ROOT / "docs/reference/api.md").read_text())) == routes

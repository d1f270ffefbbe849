"""The rules beside a job's and a site's own policy: standing back for a release, and raising a site's attribute."""

import json
from pathlib import Path

import pytest

from htmedic.operations.replay import replay
from htmedic.policy.parsing import parse_policy
from htmedic.pool.ads import HELD, IDLE
from htmedic.views.why import why
from htmedic_protocol.errors import HtmedicError
from tests.support.policies import rule
from tests.support.programs import run
from tests.support.sites import UNIVERSITY, settings_of
from tests.support.virtual_pool import HOUR, MINUTE

WAITED = "time() - EnteredCurrentStatus"
WALL = {"action": "raise", "code": 26, "subcode": 1001, "attribute": "MaxRuntime", "ceiling": 10_000}
WITH_A_DEFAULT = UNIVERSITY + f"SYSTEM_PERIODIC_HOLD_wall = JobStatus == 2 && {WAITED} > (MaxRuntime ?: 600)"


@pytest.fixture
def at_site(virtual_pool):
    def start(config, policy="", **options):
        pool = virtual_pool(policy, **options)
        pool.schedd.configuration = settings_of(config)
        pool.tend(2 * MINUTE)
        return pool

    return start


def overrun(pool, job, run_s):
    pool.start(job)
    pool.tend(run_s)
    pool.schedd.hold(job, 26, 1001, "Job exceeded its wall time limit of so many seconds. Raise +MaxRuntime.")
    return job


def held_for_time(pool, attributes="MaxRuntime = 1000", run_s=1010):
    return overrun(pool, *pool.submit(attributes), run_s)


def answer(pool, job):
    return why(pool.controller.reader, f"{job['ClusterId']}.0").explanation


class TestReleases:
    @pytest.mark.parametrize("expression", ["HoldReasonSubCode == 42", f"NumHolds < 1 && {WAITED} > 60"])
    def test_a_release_for_another_hold_or_one_that_is_used_up_does_not_stop_a_repair(self, at_site, expression):
        pool = at_site(f"SYSTEM_PERIODIC_RELEASE = {expression}")
        pool.held_for_memory(1024, f"PeriodicRelease = {expression}")
        pool.tend()
        assert pool.requests() == [2048]

    def test_the_decision_says_which_expression_will_release_the_job_and_when(self, at_site):
        pool = at_site(f"SYSTEM_PERIODIC_RELEASE_NAMES = rest\nSYSTEM_PERIODIC_RELEASE_rest = {WAITED} >= 600")
        job = pool.held_for_memory()
        pool.tend(5 * MINUTE)
        said = (
            f"the site's SYSTEM_PERIODIC_RELEASE_rest, `{WAITED} >= 600`, will release it once it has been held for 10"
        )
        assert pool.actions() == [] and pool.last_reason(job).startswith(said)

    def test_a_release_that_cannot_be_told_is_waited_for_and_that_is_said(self, virtual_pool):
        pool = virtual_pool()
        job = pool.held_for_memory(1024, f"PeriodicRelease = {WAITED} > random(600)")
        pool.tend()
        pool.tend(2 * HOUR)
        assert pool.actions() == [] and "whether it will cannot be told" in pool.last_reason(job)

    def test_a_release_that_has_not_come_long_after_its_time_is_told_and_the_job_repaired(self, virtual_pool):
        pool = virtual_pool(reconcile_interval=10 * HOUR)
        job = pool.held_for_memory(1024, f"PeriodicRelease = {WAITED} >= 600")
        pool.tend()
        pool.tend(39 * MINUTE)
        assert job["JobStatus"] == HELD
        pool.tend(2 * MINUTE)
        assert pool.requests() == [2048] and "should have released it" in pool.last_reason(job)

    def test_a_hold_that_no_rule_covers_also_tells_of_its_release_and_of_its_not_coming(self, virtual_pool):
        pool = virtual_pool()
        job = pool.held(3, 42, "odd", "PeriodicRelease = HoldReasonSubCode == 42")
        pool.tend()
        assert "will release it at the schedd's next check" in pool.last_reason(job)
        pool.tend(HOUR)
        assert pool.last_reason(job).endswith("and has not")

    def test_a_rule_may_take_such_jobs_all_the_same(self, at_site):
        pool = at_site("SYSTEM_PERIODIC_RELEASE = true", rule(name="memory", self_managed=True))
        pool.held_for_memory()
        pool.tend()
        assert pool.requests() == [2048]


class TestRaising:
    def test_the_attribute_is_raised_by_the_factor_up_to_the_ceiling_and_no_further(self, at_site):
        pool = at_site(UNIVERSITY, rule(**WALL | {"factor": 3, "max_attempts": 9}))
        (job,) = pool.submit("MaxRuntime = 1000")
        for _ in range(4):
            overrun(pool, job, job["MaxRuntime"] + 10)
            pool.tend()
        assert pool.requests() == [3000, 9000, 10_000] and job["JobStatus"] == HELD
        assert "the ceiling for +MaxRuntime is 10000" in pool.last_reason(job)

    def test_attempts_are_bounded(self, at_site):
        pool = at_site(UNIVERSITY, rule(**WALL | {"max_attempts": 1}))
        job = held_for_time(pool)
        pool.tend()
        overrun(pool, job, 2010)
        pool.tend()
        assert pool.requests() == [2000] and "used its 1 attempt" in pool.last_reason(job)

    def test_a_job_that_lacks_it_is_raised_from_the_expressions_default(self, at_site):
        pool = at_site(WITH_A_DEFAULT, rule(**WALL))
        job = held_for_time(pool, "", 610)
        pool.tend()
        assert (job["MaxRuntime"], job["JobStatus"]) == (1200, IDLE)
        assert "(its limit was 600); raise +MaxRuntime from its default to 1200" in pool.last_reason(job)

    @pytest.mark.parametrize(("attributes", "raised"), [("MaxRuntime = 1000", 2000), ("", 1800)])
    def test_a_nodes_hold_is_raised_from_the_jobs_value_or_the_rules_default(self, virtual_pool, attributes, raised):
        pool = virtual_pool(rule(**WALL | {"code": 21, "default": 900}))
        job = pool.start(*pool.submit(attributes))
        pool.tend(1010)
        pool.schedd.hold(job, 21, 1001, "Policy")
        pool.tend()
        assert pool.requests() == [raised]

    @pytest.mark.parametrize("edited", [1500, 50_000])
    def test_a_value_that_was_raised_since_the_hold_is_neither_raised_again_nor_lowered(self, at_site, edited):
        pool = at_site(UNIVERSITY, rule(**WALL))
        job = held_for_time(pool)
        job["MaxRuntime"] = edited
        pool.tend()
        assert (job["MaxRuntime"], job["JobStatus"]) == (edited, IDLE)

    def test_an_edit_between_the_decision_and_the_call_stands(self, at_site, monkeypatch):
        pool = at_site(UNIVERSITY, rule(**WALL))
        job, edit = held_for_time(pool), pool.schedd.edit
        monkeypatch.setattr(pool.schedd, "edit", lambda *call: job.update({"MaxRuntime": 7000}) or edit(*call))
        pool.tend()
        assert job["MaxRuntime"] == 7000 and pool.actions(job)[0] == ("raise_and_release", "superseded")

    def test_a_limit_that_the_site_caps_is_not_raised(self, at_site):
        capped = UNIVERSITY + f"SYSTEM_PERIODIC_HOLD_wall = JobStatus == 2 && {WAITED} > min({{MaxRuntime, 1000}})"
        pool = at_site(capped, rule(**WALL))
        job = held_for_time(pool)
        pool.tend()
        assert pool.actions() == [] and "would hold it with any +MaxRuntime" in pool.last_reason(job)

    def test_a_request_is_not_raised_for_a_limit_that_another_attribute_sets(self, at_site):
        pool = at_site(UNIVERSITY, '[[hold]]\ncode = 26\ncause = "memory"\n' + rule(**WALL | {"subcode": [1001, 1002]}))
        job = pool.start(*pool.submit("SoftMem = 50; MaxRuntime = 1000"))
        job["MemoryUsage"] = 98
        pool.schedd.hold(job, 26, 1002, "Job used more memory than it requested: 98 MB")
        pool.tend()
        assert pool.actions() == [] and "takes its limit from +SoftMem" in pool.last_reason(job)
        assert answer(pool, job).submit_lines == ["+SoftMem = 196"]
        assert pool.job(job).hold.remedy == "Raise +SoftMem, and release it."

    @pytest.mark.parametrize(("policy", "value"), [(rule(**WALL | {"mode": "advise", "factor": 3}), 3000), ("", 2020)])
    def test_why_gives_the_clause_the_commands_and_the_submit_line(self, at_site, policy, value):
        pool = at_site(UNIVERSITY, policy)
        job = held_for_time(pool)
        pool.tend()
        told = answer(pool, job)
        assert told.problem == "runtime" and told.submit_lines == [f"+MaxRuntime = {value}"]
        assert told.commands[0].endswith(f" 1.0 MaxRuntime {value}") and told.commands[1].startswith("condor_release")
        assert "In the site's SYSTEM_PERIODIC_HOLD_wall, this was true" in " ".join(told.evidence)

    def test_a_dag_nodes_retry_gets_the_raised_value_despite_a_release_for_other_holds(self, at_site):
        pool = at_site(WITH_A_DEFAULT, rule(**WALL) + rule(name="dag-retry"))
        node = 'DAGManJobId = 999; DAGNodeName = "A"; PeriodicRelease = HoldReasonSubCode == 42'
        first = held_for_time(pool, node, 610)
        pool.tend()
        pool.schedd.finish(pool.start(first), 1)
        (retry,) = pool.submit(node)
        pool.tend()
        assert retry["MaxRuntime"] == 1200

    def test_a_replay_knows_the_sites_default_as_it_was(self, at_site):
        pool = at_site(WITH_A_DEFAULT, rule(**WALL))
        held_for_time(pool, "", 610)
        pool.tend()
        same, larger = (
            replay(pool.controller.reader, parse_policy(rule(**WALL | {"factor": factor}).encode()), 0)
            for factor in (2, 3)
        )
        assert same.different == 0 and "1800" in larger.differences[0].candidate.reason


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"attribute": "a; b"}, "not the name of an attribute"),
        ({"attribute": "true"}, "not the name of an attribute"),
        ({"attribute": "requestcpus"}, "not a site's own"),
        ({"attribute": "JobStatus"}, "not a site's own"),
        ({"ceiling": None}, "both attribute and ceiling"),
        ({"action": "release"}, 'needs action = "raise"'),
        ({"code": None, "subcode": None}, "a code or cause"),
    ],
)
def test_a_rule_that_could_not_raise_its_attribute_safely_is_refused(keys, said):
    with pytest.raises(HtmedicError, match=said):
        parse_policy(rule(**{key: value for key, value in (WALL | keys).items() if value is not None}).encode())


def test_a_saved_ad_whose_periodic_release_is_for_another_hold_gets_the_advice_to_raise():
    told = run("holds", "--ads", Path(__file__).parents[1] / "cli" / "unrelated-periodic-release.long", "--json")
    assert json.loads(told.stdout)["jobs"]["1.0"]["submit_line"] == "request_memory = 4000 MB"


def test_a_saved_ad_gets_the_advice_to_raise_a_sites_attribute(tmp_path):
    hold = 'JobStatus = 5\nHoldReasonCode = 26\nHoldReasonSubCode = 1001\nHoldReason = "Too long"\n'
    (ads := tmp_path / "ads").write_text(f"ClusterId = 1\nProcId = 0\nMaxRuntime = 600\n{hold}")
    (policy := tmp_path / "policy.toml").write_text(rule(**WALL))
    told = run("holds", "--ads", ads, "--policy", policy, "--json")
    assert json.loads(told.stdout)["jobs"]["1.0"]["submit_line"] == "+MaxRuntime = 1200"

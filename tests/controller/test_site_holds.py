"""The rules beside a job's and a site's own policy: standing back for a release, and raising a site's attribute."""

import itertools
import json
from pathlib import Path
from unittest import mock

import classad2
import pytest

from htmedic.operations.replay import replay
from htmedic.policy.parsing import parse_policy
from htmedic.pool.ads import HELD, IDLE
from htmedic.schedd import time_shares
from htmedic.schedd.guarding import CallKind, run_guarded
from htmedic.schedd.odd_jobs import OddJobs
from htmedic.schedd.queue import ScheddError
from htmedic.schedd.reading import snapshot
from htmedic.schedd.site_policy import readings
from htmedic.simulator.schedd import slot_ad
from htmedic.views.why import why
from htmedic_protocol.errors import HtmedicError
from tests.support.policies import rule
from tests.support.programs import run
from tests.support.sites import UNIVERSITY, settings_of
from tests.support.virtual_controller import Crash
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


def held_by_its_node(pool, job):
    pool.start(job)
    pool.clock.now += 3610
    pool.schedd.hold(job, 21, 1001, "Job exceeded its wall time limit")
    return job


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

    @pytest.mark.parametrize("dies_at", [0, 1, 2], ids=["mark", "edit", "release"])
    @pytest.mark.parametrize("attributes", ["Allowance = 60", ""])
    def test_a_controller_that_takes_over_in_mid_repair_gives_one_raise(self, virtual_pool, dies_at, attributes):
        policy = rule(**WALL | {"code": 21, "attribute": "Allowance", "default": 60})
        pool, calls = virtual_pool(policy), itertools.count()

        def die(_method, call):
            if next(calls) >= dies_at:
                raise Crash
            return call()

        pool.controller.hook = die
        job = held_by_its_node(pool, *pool.submit(attributes))
        pool.tend()
        assert job["JobStatus"] == HELD
        other = pool.another_controller(policy=policy, poll_interval=0.1)
        pool.tend(2, other)
        assert (job["Allowance"], job["JobStatus"]) == (120, IDLE)
        held_by_its_node(pool, job)
        pool.tend(2, other)
        assert (job["Allowance"], job["JobStatus"]) == (240, IDLE)

    @pytest.mark.parametrize(
        ("attribute", "now", "then"), [("MaxWallTimeMins", 60, 120), ("MaxWallTimeMins", 90, 90), ("Hours", 3, 3)]
    )
    def test_an_owners_edit_is_told_from_the_run_time_in_the_names_unit(self, virtual_pool, attribute, now, then):
        pool = virtual_pool(rule(**WALL | {"code": 21, "attribute": attribute}))
        job = held_by_its_node(pool, *pool.submit(f"{attribute} = {now}"))
        pool.tend()
        assert (job[attribute], job["JobStatus"]) == (then, IDLE)

    @pytest.mark.parametrize(
        ("most", "limits", "after"),
        [(1500, "", (1500, IDLE)), (1000, "", (1000, HELD)), (1000, "[limits]\ncheck_slots = false\n", (2000, IDLE))],
    )
    def test_a_raise_is_kept_to_what_some_slot_will_start(self, at_site, most, limits, after):
        starts = (classad2.ExprTree(f"TARGET.MaxRuntime <= {each}") for each in (600, most))
        slots = [slot_ad(f"node{number}.example", 4096, Start=start) for number, start in enumerate(starts)]
        pool = at_site(UNIVERSITY, limits + rule(**WALL), slots=slots)
        job = held_for_time(pool)
        pool.tend()
        assert (job["MaxRuntime"], job["JobStatus"]) == after
        assert after[1] == IDLE or "the largest slot that it can match has 1000" in pool.last_reason(job)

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


class TestDearExpressions:
    @pytest.fixture
    def pool(self, at_site, monkeypatch):
        """Each job's expressions seem to take 0.2 s. One owner has twelve held jobs, and then another has one."""
        monkeypatch.setattr(time_shares, "thread_time", itertools.count(step=0.2).__next__)
        pool = at_site(UNIVERSITY, rule(**WALL | {"mode": "advise"}))
        jobs = [*pool.submit("MaxRuntime = 10", count=12), *pool.submit('MaxRuntime = 10; Owner = "b"; User = "b"')]
        for job in jobs:
            overrun(pool, job, 20)
        return pool

    def test_a_listing_gives_up_on_one_owners_clauses_and_finds_the_others(self, pool):
        found = [bool(ad.clues.clause) for ad in snapshot(pool.schedd).ads]
        assert found == [True] * 3 + [False] * 9 + [True]

    def test_every_job_is_judged_by_its_clause_in_the_end_and_a_listing_does_not_lose_it(self, pool):
        for _ in range(3):
            pool.tend(HOUR)
        jobs = pool.schedd.jobs.values()
        assert all(pool.job(job).hold.clause and "from 10 to 2" in pool.last_reason(job) for job in jobs)

    def test_a_job_is_not_judged_before_its_release_has_been_worked_out(self, at_site, monkeypatch):
        monkeypatch.setattr(time_shares, "thread_time", itertools.count(step=0.2).__next__)
        pool = at_site(f"SYSTEM_PERIODIC_RELEASE = {WAITED} >= 600")
        jobs = [pool.held_for_memory() for _ in range(12)]
        for _ in range(5):
            pool.tend(10)
        assert pool.actions() == [] and all("will release it" in pool.last_reason(job) for job in jobs)


class TestUnreadableConfiguration:
    @staticmethod
    def refuse(pool, methods, error):
        refusal = mock.Mock(side_effect=error)
        vars(pool.schedd).update(dict.fromkeys(methods, refusal))
        return refusal

    @pytest.mark.parametrize("error", [ScheddError("refused"), KeyError("odd"), UnicodeError("odd")])
    @pytest.mark.parametrize("methods", [["settings"], ["settings", "user_domain"]])
    def test_jobs_are_repaired_it_is_logged_once_and_asked_for_once_a_minute(self, virtual_pool, methods, error):
        pool = virtual_pool()
        refused = self.refuse(pool, methods, error)
        for _ in range(10):
            pool.held_for_memory()
            pool.tend(9)
        tries = [call for call in refused.call_args_list if not call.args or "SYSTEM_MAX_RELEASES" in call.args[1]]
        assert pool.requests() == [2048] * 10 and 0 < len(tries) <= 4
        assert sum("hold and release expressions" in line["event"] for line in pool.logged) == 1

    def test_the_last_policy_that_was_read_stands_also_in_a_new_worker(self, at_site):
        pool = at_site(f"SYSTEM_PERIODIC_RELEASE = {WAITED} >= 600")
        self.refuse(pool, ["settings"], ScheddError("refused"))
        readings.clear()
        pool.tend(2 * MINUTE)
        job = pool.held_for_memory()
        pool.tend()
        assert pool.actions() == [] and "will release it" in pool.last_reason(job)

    def test_a_schedd_that_was_down_is_not_taken_to_have_no_policy(self, virtual_pool):
        pool = virtual_pool()
        pool.schedd.configuration = settings_of(f"SYSTEM_PERIODIC_RELEASE = {WAITED} >= 600")
        job, down = pool.held_for_memory(), mock.Mock(side_effect=ScheddError("down"))
        with mock.patch.multiple(pool.schedd, settings=down, user_domain=down, query=down):
            pool.tend()
        pool.tend(40)
        assert pool.actions() == [] and "will release it" in pool.last_reason(job)

    def test_reading_it_is_charged_to_the_budget(self, virtual_pool):
        pool = virtual_pool()
        report = run_guarded(pool.schedd, OddJobs(), None, snapshot)
        assert CallKind.SETTINGS in dict(report.timings)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"attribute": "a; b"}, "not the name of an attribute"),
        ({"attribute": "true"}, "not the name of an attribute"),
        ({"attribute": "requestcpus"}, "not a site's own"),
        ({"attribute": "JobStatus"}, "not a site's own"),
        *(({"attribute": name}, "not a site's own") for name in "Cmd JobMaxRetries DeferralTime DAG_Status".split()),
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


@pytest.mark.parametrize("hours", [0.5, 1.5])
def test_a_limit_that_is_a_fraction_is_raised_past_what_the_job_needed(at_site, hours):
    config = UNIVERSITY + f"SYSTEM_PERIODIC_HOLD_wall = JobStatus == 2 && {WAITED} > WantHours * 3600"
    pool = at_site(config, rule(**WALL | {"attribute": "WantHours"}))
    job = held_for_time(pool, f"WantHours = {hours}", hours * HOUR + 10)
    pool.tend(10)
    assert job["JobStatus"] == IDLE and 2 * hours <= job["WantHours"] <= 4 * hours

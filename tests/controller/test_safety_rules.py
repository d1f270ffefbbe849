"""The eight safety rules. Crashes are in test_state_machine.py, and on a real pool in tests/real_pool."""

import json

import pytest

from htmedic.pool.ads import HELD, IDLE, REMOVED, RUNNING
from htmedic.schedd.queue import ScheddError, Verb
from htmedic.simulator.schedd import slot_ad
from tests.support.clinic import Clinic, rule

RESUBMIT = rule(action="resubmit", cause="memory")
REMOVE_ALL = rule(action="remove", when="true")
DAG_NODE = 'DAGManJobId = 900; DAGNodeName = "A"'
OWN_STEPS = 'TransformOnEvict = "RequestMemory"; RetryRequestMemory = {2048, 4096}'


def forbid_changes(clinic):
    clinic.hook = lambda method, _call: pytest.fail(f"{method} was called")


def time_out():
    raise ScheddError("timed out")


class TestAdviseFirst:
    def test_a_fresh_install_makes_no_call(self):
        clinic = Clinic(act=False)
        job = clinic.held_for_memory()
        forbid_changes(clinic)
        clinic.tend()
        clinic.tend()
        assert clinic.actions(job) == [("raise_and_release", "advised")]

    @pytest.mark.parametrize(
        ("action", "state"),
        [("remove", "held"), ("resubmit", "held"), ("hold", "running"), ("vacate", "running"), ("remove", "running")],
    )
    def test_act_does_not_turn_on_a_destructive_rule(self, action, state):
        clinic = Clinic(f'[[rule]]\nname = "ours"\naction = "{action}"\nstate = "{state}"\nwhen = "true"', act=True)
        job = clinic.held_for_memory() if state == "held" else clinic.start(*clinic.submit())
        forbid_changes(clinic)
        clinic.tend("true")
        assert clinic.actions(job) == [(action, "advised")]

    @pytest.mark.parametrize("scope", ['owners = ["bob"]', 'schedds = ["other*"]'])
    def test_the_scope_bounds_every_rule(self, scope):
        clinic = Clinic(f"[scope]\n{scope}\n{REMOVE_ALL}")
        job = clinic.held_for_memory(attributes='Owner = "alice"')
        forbid_changes(clinic)
        clinic.tend()
        assert "outside the policy's scope" in clinic.why(job)

    def test_a_pause_outlives_a_restart(self):
        clinic = Clinic()
        job = clinic.held_for_memory()
        clinic.repairs.journal.set_paused("operator", clinic.clock())
        clinic.restart()
        clinic.tend()
        assert (job["JobStatus"], clinic.actions(job)) == (HELD, [("raise_and_release", "advised")])


class TestNoJobIsLostOrDoubled:
    def test_the_intent_is_journalled_before_the_call(self):
        clinic, seen = Clinic(), []
        clinic.held_for_memory()
        clinic.hook = lambda _method, call: seen.append(clinic.actions()) or call()
        clinic.tend()
        assert seen[0] == [("raise_and_release", "pending")]

    def test_a_submit_that_commits_and_then_raises_gives_one_new_job(self):
        clinic = Clinic(RESUBMIT)
        clinic.held_for_memory()

        def lose_the_answer(method, call):
            answer = call()
            if method == "submit_held":
                clinic.hook = lambda _method, call: call()
                time_out()
            return answer

        clinic.hook = lose_the_answer
        clinic.tend()
        clinic.tend(after_s=3600)
        assert [job["JobStatus"] for job in clinic.schedd.jobs.values()] == [IDLE]

    def test_a_submit_that_fails_leaves_the_original(self):
        clinic = Clinic(RESUBMIT)
        job = clinic.held_for_memory()
        clinic.hook = lambda method, call: time_out() if method == "submit_held" else call()
        clinic.tend()
        assert (list(clinic.schedd.jobs), job["JobStatus"]) == ([(1, 0)], HELD)
        assert [(row["outcome"], row["detail"]) for row in clinic.journal()] == [("failed", "timed out")]

    @pytest.mark.parametrize("policy", ["", RESUBMIT])
    def test_a_job_removed_between_decision_and_action_stays_removed(self, policy):
        clinic = Clinic(policy)
        clinic.held_for_memory()
        verdicts = clinic.judge()
        clinic.schedd.act(Verb.REMOVE, "true", "its workflow removed it")
        clinic.carry_out(verdicts)
        assert (clinic.schedd.jobs, clinic.actions()[0][1]) == ({}, "superseded")


class TestEditAndReleaseIsTheDefault:
    def test_a_job_keeps_its_id(self):
        clinic = Clinic()
        job = clinic.held_for_memory(1000)
        clinic.tend()
        assert (list(clinic.schedd.jobs), job["JobStatus"], job["RequestMemory"]) == ([(1, 0)], IDLE, 2000)

    @pytest.mark.parametrize(
        "kind", [DAG_NODE, "StageInFinish = 5", "JobUniverse = 11", 'JobMaterializeDigestFile = "digest"']
    )
    def test_these_are_never_cloned(self, kind):
        clinic = Clinic(RESUBMIT)
        job = clinic.held_for_memory(attributes=kind)
        assert "cannot be cloned safely" in clinic.by_hand("resubmit", job)["skipped"][0]["why"]
        clinic.tend()
        assert (list(clinic.schedd.jobs), clinic.actions()) == ([(1, 0)], [("raise_and_release", "done")])

    def test_no_rule_removes_a_dag_node(self):
        clinic = Clinic(REMOVE_ALL)
        job = clinic.held(13, 2, "No such file", DAG_NODE)
        clinic.tend()
        assert (job["JobStatus"], clinic.why(job)) == (HELD, "it is a DAG node, and removing it would fail the DAG")

    @pytest.mark.parametrize("universe", [7, 12])
    def test_jobs_on_the_access_point_are_not_touched(self, universe):
        clinic = Clinic(REMOVE_ALL)
        job = clinic.held_for_memory(attributes=f"JobUniverse = {universe}")
        forbid_changes(clinic)
        clinic.tend()
        assert "-universe job" in clinic.why(job)

    def test_a_node_beneath_a_held_dag_is_not_touched(self):
        clinic = Clinic()
        clinic.held(1, 0, "via condor_hold", "JobUniverse = 7")
        clinic.submit("JobUniverse = 7; DAGManJobId = 1")
        node = clinic.held_for_memory(attributes='DAGManJobId = 2; DAGNodeName = "A"')
        forbid_changes(clinic)
        clinic.tend()
        assert clinic.why(node) == "its DAG is on hold"


class TestCompareAndAct:
    def test_two_controllers_give_one_raise(self):
        first = Clinic()
        second = Clinic(beside=first)
        job = first.held_for_memory(1000)
        late = second.judge()
        first.tend()
        first.kill_for_memory(job)
        second.carry_out(late)
        assert (job["JobStatus"], job["RequestMemory"]) == (HELD, 2000)
        assert second.actions() == [("raise_and_release", "superseded")]

    def test_an_edit_with_no_release_is_not_raised_again(self):
        clinic = Clinic()
        job = clinic.held_for_memory(1000)
        job["RequestMemory"] = 2000
        clinic.tend()
        assert (job["JobStatus"], job["RequestMemory"]) == (IDLE, 2000)

    def test_a_request_that_the_owner_has_just_raised_is_not_lowered(self):
        clinic = Clinic()
        job = clinic.held_for_memory(1000)
        verdicts = clinic.judge()
        job["RequestMemory"] = 9000
        clinic.carry_out(verdicts)
        assert clinic.journal()[0]["detail"] == "its request was edited meanwhile"
        clinic.tend()
        assert (job["JobStatus"], job["RequestMemory"]) == (IDLE, 9000)

    def test_a_hold_by_the_owner_after_the_decision_stays(self):
        clinic = Clinic()
        job = clinic.held_for_memory(1000)
        verdicts = clinic.judge()
        clinic.schedd.act(Verb.HOLD, "true", "via condor_hold")
        clinic.carry_out(verdicts)
        assert (job["JobStatus"], job["RequestMemory"]) == (HELD, 1000)

    @pytest.mark.parametrize("fault", [lambda: 0, time_out])
    def test_an_edit_that_does_not_take_is_followed_by_no_release(self, fault):
        clinic = Clinic()
        job = clinic.held_for_memory(1000)
        clinic.hook = lambda method, call: fault() if method == "edit" else call()
        clinic.tend()
        assert (job["JobStatus"], clinic.actions()) == (HELD, [("raise_and_release", "failed")])


class TestAPersonsChoiceStays:
    @pytest.mark.parametrize("code", [1, 15, 16])
    @pytest.mark.parametrize("action", ["release", "remove", "resubmit"])
    def test_no_rule_or_site_entry_reaches_these_holds(self, code, action):
        clinic = Clinic(f'[[hold]]\ncode = {code}\ncause = "transient"\n' + rule(action=action, code=code))
        job = clinic.held(code, 7701, "memory usage exceeded request_memory")
        forbid_changes(clinic)
        clinic.tend(after_s=86400)
        assert clinic.journal(job)[0]["outcome"] == "left"

    def test_a_hold_that_a_rule_placed_is_shown_as_ours_and_may_be_released(self):
        clinic = Clinic(rule(action="hold", when="NumHolds =?= undefined"))
        job = clinic.start(*clinic.submit())
        clinic.tend("true")
        clinic.tend()
        assert "one of htmedic's rules held it" in clinic.why(job)
        clinic.restart(rule(action="release", cause="user"))
        clinic.tend()
        assert job["JobStatus"] == IDLE

    def test_a_hold_by_hand_is_a_persons(self):
        clinic = Clinic(rule(action="release", cause="user"))
        (job,) = clinic.submit()
        clinic.by_hand("hold", job)
        clinic.tend()
        assert job["JobStatus"] == HELD

    @pytest.mark.parametrize(
        ("attributes", "reason"),
        [
            ("HTMedic = false", "opted out"),
            ('HTMedic = "False"', "opted out"),
            ("PeriodicRelease = NumHolds < 3", "periodic_release"),
            (OWN_STEPS, "retry_request_memory"),
        ],
    )
    def test_jobs_that_opt_out_or_manage_themselves_are_left(self, attributes, reason):
        clinic = Clinic()
        job = clinic.held_for_memory(1024, attributes)
        forbid_changes(clinic)
        clinic.tend()
        assert reason in clinic.why(job)

    def test_a_job_whose_own_steps_have_run_out_is_helped(self):
        clinic = Clinic()
        clinic.held_for_memory(4096, OWN_STEPS)
        clinic.tend()
        assert clinic.requests() == [8192]

    def test_a_catch_all_rule_leaves_an_unknown_hold(self):
        clinic = Clinic(rule(action="release"))
        job = clinic.held(26, 120, "Excessive CPU usage")
        forbid_changes(clinic)
        clinic.tend()
        assert "no rule names this hold" in clinic.why(job)


class TestEverythingIsBounded:
    def test_attempts_are_counted_from_the_journal_whatever_the_owner_resets(self):
        clinic = Clinic(rule(name="memory", max_attempts=2))
        (job,) = clinic.submit("RequestMemory = 1000")
        for _ in range(3):
            job["NumHolds"] = 0
            clinic.kill_for_memory(job)
            clinic.restart()
            clinic.tend()
        assert (job["JobStatus"], clinic.requests()) == (HELD, [2000, 4000])
        assert clinic.why(job) == "this rule has used its 2 attempts"

    def test_attempts_follow_a_job_through_its_resubmissions(self):
        clinic = Clinic(rule(action="resubmit", cause="memory", max_attempts=2) + rule(name="memory", mode="off"))
        clinic.submit("RequestMemory = 1000")
        for _ in range(3):
            clinic.kill_for_memory(*clinic.schedd.jobs.values())
            clinic.tend()
        assert (list(clinic.schedd.jobs), clinic.requests()) == ([(3, 0)], [2000, 4000])

    def test_all_rules_share_one_budget(self):
        clinic = Clinic("[limits]\nmax_attempts = 1")
        job = clinic.held_for_memory()
        clinic.tend()
        clinic.schedd.hold(clinic.start(job), 13, 256, "timed out")
        clinic.tend(after_s=3600)
        assert job["JobStatus"] == HELD
        assert "automatic action" in clinic.why(job)

    def test_the_ceiling_is_tried_once(self):
        clinic = Clinic(rule(name="memory", max_memory="3 GB"))
        job = clinic.held_for_memory(2048)
        clinic.tend()
        clinic.kill_for_memory(job)
        clinic.tend()
        assert (job["JobStatus"], clinic.requests()) == (HELD, [3072])
        assert "the ceiling for request_memory is 3072 MB" in clinic.why(job)

    def test_no_request_goes_beyond_every_slot(self):
        clinic = Clinic(slots=[slot_ad("small", 2816)])
        job = clinic.held_for_memory(2048)
        clinic.tend()
        clinic.kill_for_memory(job)
        clinic.tend()
        assert (job["JobStatus"], clinic.requests()) == (HELD, [2816])
        assert "the largest slot that it can match has 2816 MB" in clinic.why(job)

    @pytest.mark.parametrize("limit", ["per_minute", "per_minute_per_schedd", "per_minute_per_owner"])
    def test_rate_limits_hold_across_a_restart(self, limit):
        clinic = Clinic(f"[limits]\n{limit} = 2")
        for _ in range(5):
            clinic.held_for_memory()
        clinic.tend()
        clinic.restart()
        clinic.tend(after_s=30)
        assert len(clinic.requests()) == 2
        clinic.tend(after_s=31)
        assert len(clinic.requests()) == 4

    def test_one_owners_flood_leaves_room_for_another(self):
        clinic = Clinic("[limits]\nper_minute_per_owner = 2")
        jobs = [clinic.held_for_memory(attributes=f'Owner = "{owner}"') for owner in ["alice"] * 4 + ["bob"]]
        clinic.tend()
        assert [job["JobStatus"] for job in jobs] == [IDLE, IDLE, HELD, HELD, IDLE]

    def test_the_breaker_stops_destructive_rules_only(self):
        clinic = Clinic(rule(action="remove", cause="permanent"))
        hopeless, hungry = clinic.held(13, 2, "No such file"), clinic.held_for_memory()
        clinic.repairs.gate.breaker_open = True
        clinic.tend()
        assert (hopeless["JobStatus"], hungry["JobStatus"]) == (HELD, IDLE)
        clinic.repairs.gate.breaker_open = False
        clinic.tend()
        assert hopeless["JobStatus"] == REMOVED


class TestSilenceIsNotEvidence:
    def test_nothing_is_raised_while_the_collector_lists_no_slot(self):
        clinic = Clinic(slots=[])
        job = clinic.held_for_memory()
        clinic.tend()
        assert (job["JobStatus"], clinic.why(job)) == (HELD, "the collector has not said which slots the pool has")

    def test_a_hold_is_evidence_enough_where_slots_come_and_go(self):
        clinic = Clinic("[limits]\ncheck_slots = false", slots=[])
        clinic.held_for_memory(1000)
        clinic.tend()
        assert clinic.requests() == [2000]

    def test_a_job_that_never_ran_has_no_limit_to_raise_from(self):
        clinic = Clinic()
        (job,) = clinic.submit()
        clinic.schedd.hold(job, 34, 102, "Job has encountered an out-of-memory event.")
        clinic.tend()
        assert (job["JobStatus"], job["RequestMemory"]) == (HELD, 128)

    def test_a_condition_on_a_missing_attribute_selects_nothing(self):
        clinic = Clinic(rule(action="hold", when="NoSuchFigure < 5"))
        job = clinic.start(*clinic.submit())
        clinic.tend("true")
        assert job["JobStatus"] == RUNNING


class TestEveryDecisionIsExplained:
    def test_an_action_has_its_rule_evidence_figures_actor_and_outcome(self):
        clinic = Clinic()
        job = clinic.held_for_memory(1000)
        clinic.tend()
        (entry,) = clinic.journal()
        told = [entry[key] for key in ("rule", "who", "before", "after", "outcome")]
        assert told == ["memory", "htmedic", 1000, 2000, "done"]
        assert "cgroup memory limit of 1000 megabytes" in json.loads(entry["evidence"])[0]
        assert job["HTMedicAction"] == f"released by rule memory: {entry['reason']}"

    def test_every_held_job_has_a_decision_and_it_is_written_once(self):
        clinic = Clinic(act=False)
        jobs = [clinic.held(code, 0, "some text") for code in range(52)]
        clinic.tend(after_s=3600)
        clinic.tend()
        assert all(len(clinic.journal(job)) == 1 and clinic.why(job) for job in jobs)

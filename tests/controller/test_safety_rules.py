"""The safety rules. Crashes are in test_state_machine.py, and on a real pool in tests/real_pool."""

from contextlib import contextmanager

import pytest

from htmedic.pool.ads import HELD, IDLE, REMOVED, RUNNING
from htmedic.schedd.queue import ScheddError, Verb
from htmedic.simulator.schedd import slot_ad
from tests.support.policies import rule

RESUBMIT = rule(action="resubmit", cause="memory")
REMOVE_ALL = rule(action="remove", when="true")
DAG_NODE = 'DAGManJobId = 900; DAGNodeName = "A"'
OWN_STEPS = 'TransformOnEvict = "RequestMemory"; RetryRequestMemory = {2048, 4096}'


def forbid_changes(pool):
    pool.controller.hook = lambda method, _call: pytest.fail(f"{method} was called")


@contextmanager
def decided_and_not_yet_done(pool, controller=None):
    controller = controller or pool.controller
    controller.may_act.clear()
    pool.tend(controller=controller)
    assert controller.journal()[-1].decision.outcome == "pending"
    yield
    controller.may_act.set()
    controller.work()


def time_out():
    raise ScheddError("timed out")


class TestAdviseFirst:
    def test_a_fresh_install_makes_no_call(self, virtual_pool):
        pool = virtual_pool(act=False)
        job = pool.held_for_memory()
        forbid_changes(pool)
        pool.tend()
        pool.tend()
        assert pool.actions(job) == [("raise_and_release", "advised")]

    @pytest.mark.parametrize(
        ("action", "state"),
        [("remove", "held"), ("resubmit", "held"), ("hold", "running"), ("vacate", "running"), ("remove", "running")],
    )
    def test_act_does_not_turn_on_a_destructive_rule(self, virtual_pool, action, state):
        pool = virtual_pool(f'[[rule]]\nname = "ours"\naction = "{action}"\nstate = "{state}"\nwhen = "true"', act=True)
        job = pool.held_for_memory() if state == "held" else pool.start(*pool.submit())
        forbid_changes(pool)
        pool.tend()
        assert pool.actions(job) == [(action, "advised")]

    @pytest.mark.parametrize("scope", ['owners = ["bob"]', 'schedds = ["other*"]'])
    def test_the_scope_bounds_every_rule(self, virtual_pool, scope):
        pool = virtual_pool(f"[scope]\n{scope}\n{REMOVE_ALL}")
        job = pool.held_for_memory(attributes='Owner = "alice"')
        forbid_changes(pool)
        pool.tend()
        assert "outside the policy's scope" in pool.last_reason(job)

    def test_a_pause_outlives_a_restart(self, virtual_pool):
        pool = virtual_pool()
        job = pool.held_for_memory()
        pool.controller.pause()
        pool.restart()
        pool.tend()
        assert (job["JobStatus"], pool.actions(job)) == (HELD, [("raise_and_release", "advised")])


class TestNoJobIsLostOrDoubled:
    def test_the_intent_is_journalled_before_the_call(self, virtual_pool):
        pool, seen = virtual_pool(), []
        pool.held_for_memory()
        pool.controller.hook = lambda _method, call: seen.append(pool.actions()) or call()
        pool.tend()
        assert seen[0] == [("raise_and_release", "pending")]

    def test_a_submit_that_commits_and_then_raises_gives_one_new_job(self, virtual_pool):
        pool = virtual_pool(RESUBMIT)
        pool.held_for_memory()

        def lose_the_answer(method, call):
            answer = call()
            if method == "submit_held":
                pool.controller.hook = lambda _method, call: call()
                time_out()
            return answer

        pool.controller.hook = lose_the_answer
        pool.tend()
        pool.tend(after_s=3600)
        assert [job["JobStatus"] for job in pool.schedd.jobs.values()] == [IDLE]

    def test_a_submit_that_fails_leaves_the_original(self, virtual_pool):
        pool = virtual_pool(RESUBMIT)
        job = pool.held_for_memory()
        pool.controller.hook = lambda method, call: time_out() if method == "submit_held" else call()
        pool.tend()
        assert (list(pool.schedd.jobs), job["JobStatus"]) == ([(1, 0)], HELD)
        assert (pool.actions(), pool.journal()[0].detail) == ([("resubmit", "failed")], "timed out")

    @pytest.mark.parametrize("policy", ["", RESUBMIT])
    def test_a_job_removed_between_decision_and_action_stays_removed(self, virtual_pool, policy):
        pool = virtual_pool(policy)
        pool.held_for_memory()
        with decided_and_not_yet_done(pool):
            pool.schedd.act(Verb.REMOVE, "true", "its workflow removed it")
        assert (pool.schedd.jobs, pool.actions()[0][1]) == ({}, "superseded")


class TestEditAndReleaseIsTheDefault:
    def test_a_job_keeps_its_id(self, virtual_pool):
        pool = virtual_pool()
        job = pool.held_for_memory(1000)
        pool.tend()
        assert (list(pool.schedd.jobs), job["JobStatus"], job["RequestMemory"]) == ([(1, 0)], IDLE, 2000)

    @pytest.mark.parametrize(
        "kind", [DAG_NODE, "StageInFinish = 5", "JobUniverse = 11", 'JobMaterializeDigestFile = "digest"']
    )
    def test_these_are_never_cloned(self, virtual_pool, kind):
        pool = virtual_pool(RESUBMIT)
        job = pool.held_for_memory(attributes=kind)
        pool.controller.pause()
        pool.tend()
        assert "cannot be cloned safely" in pool.by_hand("resubmit", job)[0].skipped[0].why
        pool.controller.pause(False)
        pool.tend()
        assert (list(pool.schedd.jobs), pool.actions()[1:]) == ([(1, 0)], [("raise_and_release", "done")])

    def test_no_rule_removes_a_dag_node(self, virtual_pool):
        pool = virtual_pool(REMOVE_ALL)
        job = pool.held(13, 2, "No such file", DAG_NODE)
        pool.tend()
        assert (job["JobStatus"], pool.last_reason(job)) == (
            HELD,
            "it is a DAG node, and removing it would fail the DAG",
        )

    @pytest.mark.parametrize("universe", [7, 12])
    def test_jobs_on_the_access_point_are_not_touched(self, virtual_pool, universe):
        pool = virtual_pool(REMOVE_ALL)
        job = pool.held_for_memory(attributes=f"JobUniverse = {universe}")
        forbid_changes(pool)
        pool.tend()
        assert "-universe job" in pool.last_reason(job)

    def test_a_node_beneath_a_held_dag_is_not_touched(self, virtual_pool):
        pool = virtual_pool()
        pool.held(1, 0, "via condor_hold", "JobUniverse = 7")
        pool.submit("JobUniverse = 7; DAGManJobId = 1")
        node = pool.held_for_memory(attributes='DAGManJobId = 2; DAGNodeName = "A"')
        forbid_changes(pool)
        pool.tend()
        assert pool.last_reason(node) == "its DAG is on hold"


class TestCompareAndAct:
    def test_two_controllers_give_one_raise(self, virtual_pool):
        pool = virtual_pool()
        second, job = pool.another_controller(), pool.held_for_memory(1000)
        with decided_and_not_yet_done(pool, second):
            pool.tend()
            pool.kill_for_memory(job)
            second.pause()
        assert (job["JobStatus"], job["RequestMemory"]) == (HELD, 2000)
        assert second.journal()[0].decision.outcome == "superseded"

    def test_an_edit_with_no_release_is_not_raised_again(self, virtual_pool):
        pool = virtual_pool()
        job = pool.held_for_memory(1000)
        job["RequestMemory"] = 2000
        pool.tend()
        assert (job["JobStatus"], job["RequestMemory"]) == (IDLE, 2000)

    def test_a_request_that_the_owner_has_just_raised_is_not_lowered(self, virtual_pool):
        pool = virtual_pool()
        job = pool.held_for_memory(1000)
        with decided_and_not_yet_done(pool):
            job["RequestMemory"] = 9000
        assert pool.journal()[0].detail == "its request was edited meanwhile"
        pool.tend()
        assert (job["JobStatus"], job["RequestMemory"]) == (IDLE, 9000)

    def test_a_hold_by_the_owner_after_the_decision_stays(self, virtual_pool):
        pool = virtual_pool()
        job = pool.held_for_memory(1000)
        with decided_and_not_yet_done(pool):
            pool.schedd.act(Verb.HOLD, "true", "via condor_hold")
        assert (job["JobStatus"], job["RequestMemory"]) == (HELD, 1000)

    @pytest.mark.parametrize("fault", [lambda: 0, time_out])
    def test_an_edit_that_does_not_take_is_followed_by_no_release(self, virtual_pool, fault):
        pool = virtual_pool()
        job = pool.held_for_memory(1000)
        pool.controller.hook = lambda method, call: fault() if method == "edit" else call()
        pool.tend()
        assert (job["JobStatus"], pool.actions()) == (HELD, [("raise_and_release", "failed")])


class TestAPersonsChoiceStays:
    @pytest.mark.parametrize("code", [1, 15, 16])
    @pytest.mark.parametrize("action", ["release", "remove", "resubmit"])
    def test_no_rule_or_site_entry_reaches_these_holds(self, virtual_pool, code, action):
        pool = virtual_pool(f'[[hold]]\ncode = {code}\ncause = "transient"\n' + rule(action=action, code=code))
        job = pool.held(code, 7701, "memory usage exceeded request_memory")
        forbid_changes(pool)
        pool.tend(after_s=86400)
        assert pool.journal(job)[0].decision.outcome == "left"

    def test_a_hold_that_a_rule_placed_is_shown_as_ours_and_may_be_released(self, virtual_pool):
        pool = virtual_pool(rule(action="hold", when="NumHolds =?= undefined"))
        job = pool.start(*pool.submit())
        pool.tend()
        pool.tend()
        assert "one of htmedic's rules held it" in pool.last_reason(job)
        pool.restart(rule(action="release", cause="user"))
        pool.tend()
        assert job["JobStatus"] == IDLE

    def test_a_hold_by_hand_is_a_persons(self, virtual_pool):
        pool = virtual_pool(rule(action="release", cause="user"))
        (job,) = pool.submit()
        pool.tend()
        pool.by_hand("hold", job)
        pool.tend()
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
    def test_jobs_that_opt_out_or_manage_themselves_are_left(self, virtual_pool, attributes, reason):
        pool = virtual_pool()
        job = pool.held_for_memory(1024, attributes)
        forbid_changes(pool)
        pool.tend()
        assert reason in pool.last_reason(job)

    def test_a_job_whose_own_steps_have_run_out_is_helped(self, virtual_pool):
        pool = virtual_pool()
        pool.held_for_memory(4096, OWN_STEPS)
        pool.tend()
        assert pool.requests() == [8192]

    def test_a_catch_all_rule_leaves_an_unknown_hold(self, virtual_pool):
        pool = virtual_pool(rule(action="release"))
        job = pool.held(26, 120, "Excessive CPU usage")
        forbid_changes(pool)
        pool.tend()
        assert "no rule names this hold" in pool.last_reason(job)


class TestEverythingIsBounded:
    def test_attempts_are_counted_from_the_journal_whatever_the_owner_resets(self, virtual_pool):
        pool = virtual_pool(rule(name="memory", max_attempts=2))
        (job,) = pool.submit("RequestMemory = 1000")
        for _ in range(3):
            job["NumHolds"] = 0
            pool.kill_for_memory(job)
            pool.restart()
            pool.tend()
        assert (job["JobStatus"], pool.requests()) == (HELD, [2000, 4000])
        assert pool.last_reason(job) == "this rule has used its 2 attempts"

    def test_attempts_follow_a_job_through_its_resubmissions(self, virtual_pool):
        pool = virtual_pool(rule(action="resubmit", cause="memory", max_attempts=2) + rule(name="memory", mode="off"))
        pool.submit("RequestMemory = 1000")
        for _ in range(3):
            pool.kill_for_memory(*pool.schedd.jobs.values())
            pool.tend()
        assert (list(pool.schedd.jobs), pool.requests()) == ([(3, 0)], [2000, 4000])

    def test_all_rules_share_one_budget(self, virtual_pool):
        pool = virtual_pool("[limits]\nmax_attempts = 1")
        job = pool.held_for_memory()
        pool.tend()
        pool.schedd.hold(pool.start(job), 13, 256, "timed out")
        pool.tend(after_s=3600)
        assert job["JobStatus"] == HELD
        assert "automatic action" in pool.last_reason(job)

    def test_the_ceiling_is_tried_once(self, virtual_pool):
        pool = virtual_pool(rule(name="memory", max_memory="3 GB"))
        job = pool.held_for_memory(2048)
        pool.tend()
        pool.kill_for_memory(job)
        pool.tend()
        assert (job["JobStatus"], pool.requests()) == (HELD, [3072])
        assert "the ceiling for request_memory is 3072 MB" in pool.last_reason(job)

    def test_no_request_goes_beyond_every_slot(self, virtual_pool):
        pool = virtual_pool(slots=[slot_ad("small", 2816)])
        job = pool.held_for_memory(2048)
        pool.tend()
        pool.kill_for_memory(job)
        pool.tend()
        assert (job["JobStatus"], pool.requests()) == (HELD, [2816])
        assert "the largest slot that it can match has 2816 MB" in pool.last_reason(job)

    @pytest.mark.parametrize("limit", ["per_minute", "per_minute_per_schedd", "per_minute_per_owner"])
    def test_rate_limits_hold_across_a_restart(self, virtual_pool, limit):
        pool = virtual_pool(f"[limits]\n{limit} = 2")
        for _ in range(5):
            pool.held_for_memory()
        pool.tend()
        pool.restart()
        pool.tend(after_s=30)
        assert len(pool.requests()) == 2
        pool.tend(after_s=61)
        assert len(pool.requests()) == 4

    def test_one_owners_flood_leaves_room_for_another(self, virtual_pool):
        pool = virtual_pool("[limits]\nper_minute_per_owner = 2")
        jobs = [pool.held_for_memory(attributes=f'Owner = "{owner}"') for owner in ["alice"] * 4 + ["bob"]]
        pool.tend()
        assert [job["JobStatus"] for job in jobs] == [IDLE, IDLE, HELD, HELD, IDLE]

    def test_the_breaker_stops_destructive_rules_only(self, virtual_pool):
        pool = virtual_pool("[limits]\nbreaker_jobs = 3\n" + rule(action="remove", cause="permanent"))
        *hopeless, hungry = *(pool.held(13, 2, "No such file") for _ in range(3)), pool.held_for_memory()
        pool.tend()
        assert [job["JobStatus"] for job in (*hopeless, hungry)] == [HELD, HELD, HELD, IDLE]
        assert "the breaker is open" in pool.last_reason(hopeless[0])
        pool.tend(after_s=600)
        assert [job["JobStatus"] for job in hopeless] == [REMOVED] * 3

    def test_holds_that_are_few_beside_the_running_jobs_leave_the_breaker_closed(self, virtual_pool):
        pool = virtual_pool("[limits]\nbreaker_jobs = 3\n" + rule(action="remove", cause="permanent"))
        for job in pool.submit(count=10):
            pool.start(job)
        hopeless = [pool.held(13, 2, "No such file") for _ in range(3)]
        pool.tend()
        assert [job["JobStatus"] for job in hopeless] == [REMOVED] * 3


class TestSilenceIsNotEvidence:
    def test_nothing_is_raised_while_the_collector_lists_no_slot(self, virtual_pool):
        pool = virtual_pool(slots=[])
        job = pool.held_for_memory()
        pool.tend()
        assert (job["JobStatus"], pool.last_reason(job)) == (
            HELD,
            "the collector has not said which slots the pool has",
        )

    def test_a_hold_is_evidence_enough_where_slots_come_and_go(self, virtual_pool):
        pool = virtual_pool("[limits]\ncheck_slots = false", slots=[])
        pool.held_for_memory(1000)
        pool.tend()
        assert pool.requests() == [2000]

    def test_a_job_that_never_ran_has_no_limit_to_raise_from(self, virtual_pool):
        pool = virtual_pool()
        (job,) = pool.submit()
        pool.schedd.hold(job, 34, 102, "Job has encountered an out-of-memory event.")
        pool.tend()
        assert (job["JobStatus"], job["RequestMemory"]) == (HELD, 128)

    def test_a_condition_on_a_missing_attribute_selects_nothing(self, virtual_pool):
        pool = virtual_pool(rule(action="hold", when="NoSuchFigure < 5"))
        job = pool.start(*pool.submit())
        pool.tend()
        assert job["JobStatus"] == RUNNING


class TestEveryDecisionIsExplained:
    def test_an_action_has_its_rule_evidence_figures_actor_and_outcome(self, virtual_pool):
        pool = virtual_pool()
        job = pool.held_for_memory(1000)
        pool.tend()
        entry = pool.job(job).actions[0]
        told = [entry.rule, entry.who, entry.change.before, entry.change.after, entry.outcome]
        assert told == ["memory", "htmedic", 1000, 2000, "done"]
        assert "cgroup memory limit of 1000 megabytes" in entry.evidence[0]
        assert job["HTMedicAction"] == f"released by rule memory: {entry.reason}"

    def test_every_held_job_has_a_decision_and_it_is_written_once(self, virtual_pool):
        pool = virtual_pool(act=False)
        jobs = [pool.held(code, 0, "some text") for code in range(52)]
        pool.tend(after_s=3600)
        pool.tend()
        assert all(len(pool.journal(job)) == 1 and pool.last_reason(job) for job in jobs)

    def test_no_action_is_seen_before_the_hold_that_caused_it(self, virtual_pool):
        """Here the log has told only of the eviction, and the queue is ahead of it."""
        pool, seen = virtual_pool(), []
        job = pool.start(*pool.submit())
        pool.tend()
        pool.schedd.evict(job)
        pool.schedd.hold(job, 34, 102, "Job has gone over cgroup memory limit of 128 megabytes.")
        pool.schedd.log.pop()
        pool.controller.hook = lambda _method, call: seen.append(pool.job(job)) or call()
        pool.tend()
        assert (len(seen[0].actions), seen[0].state, seen[0].attempts[0].hold_code) == (1, "held", 34)

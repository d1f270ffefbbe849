"""Of like holds one is released first, and what comes of it decides about the rest."""

import itertools

import pytest

from htmedic.operations.dry_run import dry_run
from htmedic.operations.fetching_jobs import held_jobs, job_and_its_nodes
from htmedic.operations.replay import replay
from htmedic.pool.ads import COMPLETED, HELD, IDLE, RUNNING
from htmedic.schedd.queue import Verb
from htmedic.views.holds import hold_groups, holds
from htmedic.views.reading import open_reader
from tests.support.policies import rule
from tests.support.virtual_controller import Crash
from tests.support.virtual_pool import HOUR, MINUTE

DAY = 24 * HOUR
NO_INPUT = (13, 256, "Transfer input files failure: connection timed out ( URL file = https://data.example/in )")
NO_OUTPUT = (12, 256, "Transfer output files failure: connection timed out ( URL file = https://data.example/out )")
UNKNOWN = (26, 7, "The frobnicator has objected")


def play(pool, job, hold=None):
    """One start, which ends in that hold or else in success. A job whose input fails never begins to run."""
    if hold and hold[0] == 13:
        job["JobCurrentStartDate"] = int(pool.clock.now)
    else:
        pool.schedd.start(job, "slot1_1@node.example", 128)
    if hold:
        pool.schedd.hold(job, *hold)
    else:
        pool.schedd.finish(job)


def all_held(pool, hold, count=20, attributes=""):
    jobs = pool.submit(attributes, count)
    for job in jobs:
        play(pool, job, hold)
    pool.tend()
    return jobs


def having(status, jobs):
    return [job for job in jobs if job["JobStatus"] == status]


def run(pool, jobs, seconds, hold=None, step_s=5 * MINUTE):
    """Every job that is released is played at once. `hold` may be a function of the job. Returns the starts at each step."""
    starts = []
    for _ in range(int(seconds // step_s)):
        pool.tend(step_s)
        starts.append(len(idle := having(IDLE, jobs)))
        for job in idle:
            play(pool, job, hold(job) if callable(hold) else hold)
        pool.tend()
    return [count for count in starts if count]


def on_trial(pool, jobs):
    pool.tend(5 * MINUTE)
    (job,) = having(IDLE, jobs)
    return job


def by_hand(pool, verb, job):
    pool.schedd.act(verb, f"ClusterId == {job['ClusterId']} && ProcId == {job['ProcId']}", "by its owner")
    pool.tend()


def told(pool):
    (group,) = holds(pool.controller.reader).groups
    return " ".join([*group.plans, *group.experience.sentences])


class TestAFaultThatPasses:
    def test_one_job_goes_first_and_the_rest_in_growing_waves(self, virtual_pool):
        pool = virtual_pool()
        jobs = all_held(pool, NO_OUTPUT, 100)
        assert run(pool, jobs, 30 * MINUTE) == [1, 4, 16, 64, 15]
        assert len(having(COMPLETED, jobs)) == 100

    @pytest.mark.parametrize("down_s", [HOUR, 3 * DAY])
    def test_all_complete_however_long_the_input_server_is_down(self, virtual_pool, down_s):
        pool = virtual_pool()
        jobs = all_held(pool, NO_INPUT)
        assert set(tries := run(pool, jobs, down_s, NO_INPUT, step_s=down_s / 12)) == {1} and len(tries) <= 12
        run(pool, jobs, 12 * HOUR, step_s=HOUR)
        assert len(having(COMPLETED, jobs)) == 20

    def test_trials_back_off_and_take_another_job_each_time(self, virtual_pool):
        pool = virtual_pool(rule(name="transient", max_backoff="30m"))
        jobs = all_held(pool, NO_INPUT)
        for backoff_min in (5, 10, 20, 30, 30):
            pool.tend(backoff_min * MINUTE - 5)
            assert not having(IDLE, jobs)
            pool.tend(6)
            (job,) = having(IDLE, jobs)
            assert job["NumHolds"] == 1
            play(pool, job, NO_INPUT)
            pool.tend()
        assert "seems lasting" in told(pool) and "No other goes for" in told(pool)

    @pytest.mark.parametrize(("count", "tries"), [(30, 10), (3, 6)])
    def test_cheap_trials_stay_frequent_while_there_are_jobs_to_spare(self, virtual_pool, count, tries):
        pool = virtual_pool()
        assert len(run(pool, all_held(pool, NO_INPUT, count), 12 * HOUR, NO_INPUT, step_s=30 * MINUTE)) == tries

    def test_a_start_proves_the_input_and_only_the_end_proves_the_output(self, virtual_pool):
        for hold, released in ((NO_INPUT, 4), (NO_OUTPUT, 0)):
            pool = virtual_pool()
            jobs = all_held(pool, hold)
            pool.start(on_trial(pool, jobs))
            pool.tend(2)
            pool.tend(10 * MINUTE)
            assert len(having(IDLE, jobs)) == released

    def test_with_no_event_log_a_job_has_got_past_once_it_has_run_for_long_enough(self, virtual_pool):
        pool = virtual_pool()
        jobs = all_held(pool, NO_INPUT)
        pool.start(on_trial(pool, jobs))
        pool.schedd.log.clear()
        for after_s, released in ((2, 0), (30, 0), (60, 4)):
            pool.tend(after_s)
            assert len(having(IDLE, jobs)) == released

    def test_the_waves_stop_when_the_fault_returns(self, virtual_pool):
        pool = virtual_pool()
        jobs = all_held(pool, NO_OUTPUT, 100)
        assert run(pool, jobs, 10 * MINUTE) == [1, 4]
        assert run(pool, jobs, 3 * HOUR, NO_OUTPUT) == [16, 1, 1, 1]

    def test_a_server_that_fails_now_and_then_does_not_stop_the_waves(self, virtual_pool):
        pool, luck = virtual_pool(), itertools.cycle([None, None, NO_INPUT, None])
        jobs = all_held(pool, NO_INPUT, 100)
        waves = run(pool, jobs, 2 * HOUR, lambda job: next(luck) if job["NumHolds"] < 3 else None)
        assert len(having(COMPLETED, jobs)) == 100 and max(waves) > 20, waves

    def test_a_later_outage_is_tried_afresh(self, virtual_pool):
        pool = virtual_pool()
        run(pool, all_held(pool, NO_INPUT), 30 * MINUTE)
        assert run(pool, all_held(pool, NO_INPUT), 30 * MINUTE, NO_INPUT) == [1, 1]


class TestAFaultThatLasts:
    def test_an_output_fault_costs_five_reruns_in_all(self, virtual_pool):
        pool = virtual_pool()
        jobs = all_held(pool, NO_OUTPUT, 200)
        assert run(pool, jobs, 2 * HOUR, NO_OUTPUT, step_s=20 * MINUTE) == [1, 1, 1]
        assert "nothing: the fault is lasting" in told(pool) and "released 3 times; 0 completed" in told(pool)
        assert run(pool, jobs, 7 * DAY, NO_OUTPUT, step_s=6 * HOUR) == [1, 1]
        assert "nothing: the fault is lasting" in told(pool) and "No other goes" not in told(pool)
        assert "would only repeat the fault" in holds(pool.controller.reader).groups[0].remedy
        assert "release one job" in pool.why(jobs[0]) and "5 were held again" in pool.why(jobs[0])

    @pytest.mark.parametrize("down_s", [2 * HOUR, 20 * HOUR])
    def test_an_outage_that_outlasts_the_verdict_is_noticed_to_end(self, virtual_pool, down_s):
        pool = virtual_pool()
        jobs = all_held(pool, NO_OUTPUT)
        run(pool, jobs, down_s, NO_OUTPUT, step_s=30 * MINUTE)
        assert "lasting" in told(pool)
        pool.restart()
        run(pool, jobs, 16 * HOUR, step_s=2 * HOUR)
        assert len(having(COMPLETED, jobs)) == 20

    def test_the_verdict_does_not_cover_the_holds_that_a_long_batch_meets_later(self, virtual_pool):
        pool = virtual_pool()
        early, late = pool.submit(count=8), pool.submit(count=3)
        assert run(pool, early, 3 * DAY, NO_OUTPUT, step_s=3 * HOUR) == [8, 1, 1, 1, 1, 1]
        for job in late:
            play(pool, job, NO_OUTPUT)
        run(pool, late, DAY, step_s=3 * HOUR)
        assert len(having(COMPLETED, late)) == 3

    @pytest.mark.parametrize(("every_s", "expected"), [(2 * MINUTE, 3), (HOUR, 4)])
    def test_holds_that_trickle_in_share_the_trials(self, virtual_pool, every_s, expected):
        pool, held, reruns = virtual_pool(), [], 0
        for job in pool.submit(count=25):
            play(pool, job, NO_OUTPUT)
            held.append(job)
            reruns += sum(run(pool, held, every_s, NO_OUTPUT, step_s=every_s / 4))
        assert reruns == expected

    def test_an_outage_in_many_wordings_is_one_fault(self, virtual_pool):
        pool, words = virtual_pool(), iter(f"{a}{b}" for a in "ghijk" for b in "lmnopq")
        jobs = pool.submit(count=20)
        assert run(pool, jobs, 3 * HOUR, lambda _: (12, 256, f"{next(words)}: {NO_OUTPUT[2]}"), 30 * MINUTE) == [
            20,
            1,
            1,
            1,
        ]

    def test_the_cheapest_job_is_tried_and_the_cost_is_told(self, virtual_pool):
        pool = virtual_pool()
        jobs = [pool.start(job) for job in pool.submit(count=5)]
        for some, after_s in ((jobs[3:4], 2 * MINUTE), ([*jobs[:3], jobs[4]], 3 * MINUTE)):
            pool.tend(after_s)
            for job in some:
                pool.schedd.hold(job, *NO_OUTPUT)
        assert pool.start(on_trial(pool, jobs)) is jobs[3]
        pool.tend(2 * MINUTE)
        pool.schedd.hold(jobs[3], *NO_OUTPUT)
        pool.tend()
        assert "1 was held again, at a cost of 2m" in told(pool)

    def test_a_persons_release_that_succeeds_lets_the_rest_go(self, virtual_pool):
        pool = virtual_pool()
        jobs = all_held(pool, NO_OUTPUT)
        run(pool, jobs, 6 * HOUR, NO_OUTPUT, step_s=HOUR)
        pool.restart()
        pool.tend()
        by_hand(pool, Verb.RELEASE, jobs[0])
        assert run(pool, jobs, HOUR, NO_OUTPUT) == [1]
        by_hand(pool, Verb.RELEASE, jobs[0])
        run(pool, jobs, HOUR)
        assert len(having(COMPLETED, jobs)) == 20

    @pytest.mark.parametrize("hold", [NO_INPUT, NO_OUTPUT])
    @pytest.mark.parametrize("count", [2, 4])
    def test_jobs_whose_attempts_an_outage_used_up_follow_the_one_that_gets_past(self, virtual_pool, hold, count):
        pool = virtual_pool()
        jobs = all_held(pool, hold, count)
        run(pool, jobs, 4 * DAY, hold, step_s=3 * HOUR)
        assert "release one job" in told(pool) and "may go now" not in told(pool)
        pool.restart()
        pool.tend()
        by_hand(pool, Verb.RELEASE, jobs[0])
        run(pool, jobs, HOUR)
        assert len(having(COMPLETED, jobs)) == count

    def test_a_batch_that_comes_much_later_gets_a_trial(self, virtual_pool):
        pool = virtual_pool()
        run(pool, all_held(pool, NO_OUTPUT), 3 * DAY, NO_OUTPUT, step_s=3 * HOUR)
        assert run(pool, all_held(pool, NO_OUTPUT), DAY, NO_OUTPUT, step_s=2 * HOUR) == [1]

    def test_other_jobs_failures_are_ground_to_notify_but_not_to_remove(self, virtual_pool):
        telling = rule(name="tell", exhausted=True, action="notify", mode="advise")
        rules = (
            rule(action="release", cause="transient", backoff="5m") + telling + rule(name="beyond-repair", after="1d")
        )
        pool = virtual_pool('[notify]\nurl = "http://127.0.0.1:9/"\n' + rules)
        jobs = all_held(pool, NO_OUTPUT)
        run(pool, jobs, 4 * DAY, NO_OUTPUT, step_s=4 * HOUR)
        assert len(having(HELD, jobs)) == 20 and not pool.actions(rule="beyond-repair")
        assert len(pool.actions(rule="tell")) >= 20

    def test_what_has_never_worked_is_seldom_repeated_until_it_does(self, virtual_pool):
        pool, tries = virtual_pool(), []
        for _ in range(6):
            (job,) = jobs = all_held(pool, NO_INPUT, 1)
            tries.append(sum(run(pool, jobs, 50 * MINUTE, NO_INPUT)))
            reason = pool.last_reason(job)
            by_hand(pool, Verb.REMOVE, job)
            pool.restart()
        assert tries == [3, 3, 3, 3, 0, 0] and "has not worked" in reason
        assert run(pool, all_held(pool, NO_INPUT, 1), 6 * HOUR, step_s=HOUR) == [1]
        assert run(pool, all_held(pool, NO_INPUT, 1), 5 * MINUTE) == [1]


class TestWhichHoldsAreAlike:
    def test_one_owners_bad_path_keeps_back_nobody_elses_jobs(self, virtual_pool):
        pool = virtual_pool()
        hers = all_held(pool, NO_OUTPUT, attributes='Owner = "alice"')
        run(pool, hers, 3 * HOUR, NO_OUTPUT, step_s=30 * MINUTE)
        his = all_held(pool, NO_OUTPUT, attributes='Owner = "bob"')
        assert sum(run(pool, hers + his, HOUR, lambda job: NO_OUTPUT if job["Owner"] == "alice" else None)) == 21
        assert len(having(COMPLETED, his)) == 20

    def test_another_server_has_trials_of_its_own(self, virtual_pool):
        pool = virtual_pool()
        down, up = all_held(pool, NO_INPUT), all_held(pool, (13, 256, NO_INPUT[2].replace("data.", "other.")))
        run(pool, down + up, 30 * MINUTE, lambda job: NO_INPUT if job["ClusterId"] == 1 else None)
        assert (len(having(HELD, down)), len(having(COMPLETED, up))) == (20, 20)

    def test_owners_take_turns_at_a_server_that_is_down_and_all_learn_of_its_return(self, virtual_pool):
        pool = virtual_pool()
        jobs = [job for name in "abcdef" for job in all_held(pool, NO_INPUT, 5, f'Owner = "{name}"')]
        first, *later = run(pool, jobs, 4 * HOUR, NO_INPUT)
        assert first == 6 and set(later) == {1}
        by_hand(pool, Verb.RELEASE, jobs[0])
        run(pool, jobs, 20 * MINUTE)
        assert len(having(COMPLETED, jobs)) >= 24

    def test_one_bad_cluster_does_not_take_all_of_its_owners_trials(self, virtual_pool):
        pool = virtual_pool()
        bad, good = all_held(pool, NO_OUTPUT, 100), all_held(pool, NO_OUTPUT, 3)
        reruns = run(pool, bad + good, 4 * HOUR, lambda job: NO_OUTPUT if job["ClusterId"] == 1 else None, 10 * MINUTE)
        assert len(having(COMPLETED, good)) == 3 and sum(reruns) < 20

    def test_a_cluster_that_keeps_failing_does_not_ride_on_anothers_waves(self, virtual_pool):
        pool = virtual_pool()
        bad, good = all_held(pool, NO_OUTPUT), all_held(pool, NO_OUTPUT)
        run(pool, bad + good, 2 * HOUR, lambda job: NO_OUTPUT if job["ClusterId"] == 1 else None)
        assert len(having(COMPLETED, good)) == 20 and sum(job["NumHolds"] - 1 for job in bad) == 3
        assert "The fault is lasting" in told(pool)
        run(pool, bad, 6 * HOUR, step_s=30 * MINUTE)
        assert len(having(COMPLETED, bad)) == 20

    def test_all_clusters_follow_when_an_outage_that_failed_them_all_is_over(self, virtual_pool):
        pool = virtual_pool()
        jobs = [*all_held(pool, NO_OUTPUT, 10), *all_held(pool, NO_OUTPUT, 10)]
        assert sum(run(pool, jobs, 2 * DAY, NO_OUTPUT, step_s=2 * HOUR)) == 5
        by_hand(pool, Verb.RELEASE, jobs[-1])
        run(pool, jobs, HOUR)
        assert len(having(COMPLETED, jobs)) == 20

    def test_a_fault_of_a_node_before_the_start_needs_no_trial(self, virtual_pool):
        pool = virtual_pool()
        assert run(pool, all_held(pool, (19, 0, "PREPARE_JOB hook failed")), 5 * MINUTE) == [20]


class TestTheJobOnTrial:
    @pytest.mark.parametrize("verb", [Verb.REMOVE, Verb.HOLD])
    def test_if_a_person_stops_it_another_takes_its_place(self, virtual_pool, verb):
        pool = virtual_pool()
        jobs = all_held(pool, NO_OUTPUT)
        by_hand(pool, verb, first := on_trial(pool, jobs))
        assert sum(run(pool, jobs, HOUR)) == 19 and first["JobStatus"] != COMPLETED

    def test_if_it_is_held_for_memory_its_input_had_arrived(self, virtual_pool):
        pool = virtual_pool(rule(name="memory", mode="off"))
        jobs = all_held(pool, NO_INPUT)
        pool.kill_for_memory(on_trial(pool, jobs))
        pool.tend(30)
        pool.tend(30)
        assert len(having(IDLE, jobs)) == 4

    def test_if_it_never_starts_others_join_it_but_no_more_than_may_fail(self, virtual_pool):
        pool, idle = virtual_pool(), []
        jobs = all_held(pool, NO_OUTPUT)
        on_trial(pool, jobs)
        assert "waiting for a slot" in told(pool)
        for after_s in (20 * MINUTE, 11 * MINUTE, 61 * MINUTE, DAY):
            pool.tend(after_s)
            idle.append(len(having(IDLE, jobs)))
        assert idle == [1, 2, 3, 3]

    def test_jobs_that_a_person_released_and_that_never_start_do_not_stop_the_trials(self, virtual_pool):
        pool = virtual_pool()
        for job in all_held(pool, NO_OUTPUT, 3):
            by_hand(pool, Verb.RELEASE, job)
        jobs = all_held(pool, NO_OUTPUT, 10)
        run(pool, jobs, 12 * HOUR, step_s=HOUR)
        assert len(having(COMPLETED, jobs)) == 10

    def test_a_job_that_rules_must_leave_is_never_the_one(self, virtual_pool):
        pool = virtual_pool()
        spared, jobs = all_held(pool, NO_INPUT, attributes="HTMedic = false"), all_held(pool, NO_INPUT, 3)
        assert run(pool, spared + jobs, HOUR) == [1, 2] and len(having(HELD, spared)) == 20

    def test_if_the_schedd_refuses_its_release_another_is_tried(self, virtual_pool):
        pool, refused = virtual_pool(), []
        jobs = all_held(pool, NO_INPUT)
        pool.controller.hook = lambda method, call: call() if refused or method != "act" else refused.append(1) or 0
        run(pool, jobs, HOUR)
        assert refused and len(having(COMPLETED, jobs)) == 20


class TestControl:
    def test_restarts_add_no_trial(self, virtual_pool):
        pool, reruns = virtual_pool(), 0
        jobs = all_held(pool, NO_OUTPUT)
        for _ in range(8):
            pool.tend(25 * MINUTE)
            pool.restart()
            pool.tend(5)
            idle = having(IDLE, jobs)
            assert len(idle) <= 1
            pool.restart()
            for job in idle:
                play(pool, job, NO_OUTPUT)
            reruns += len(idle)
            pool.tend()
        assert reruns == 3 and "released 3 times" in told(pool)

    @pytest.mark.parametrize("committed", [False, True])
    def test_a_crash_in_the_call_leaves_one_trial(self, virtual_pool, committed):
        def crash(_method, call):
            pool.controller.hook = lambda _method, call: call()
            if committed:
                call()
            raise Crash

        pool = virtual_pool()
        jobs = all_held(pool, NO_OUTPUT)
        pool.controller.hook = crash
        pool.tend(5 * MINUTE)
        pool.tend(MINUTE)
        on_trial(pool, jobs)

    def test_two_controllers_share_their_trials(self, virtual_pool):
        pool, reruns = virtual_pool(), 0
        jobs, other = all_held(pool, NO_OUTPUT), pool.another_controller(poll_interval=0.1)
        for _ in range(12):
            for controller in (other, pool.controller) * 2:
                pool.tend(5 * MINUTE, controller)
            for job in having(IDLE, jobs):
                play(pool, job, NO_OUTPUT)
                reruns += 1
        assert 3 <= reruns <= 5

    def test_a_pause_begins_no_wave_and_loses_no_result(self, virtual_pool):
        pool = virtual_pool()
        jobs = all_held(pool, NO_OUTPUT)
        on_trial(pool, jobs)
        pool.controller.pause()
        assert run(pool, jobs, HOUR) == [1]
        pool.controller.pause(False)
        assert run(pool, jobs, HOUR) == [4, 15]

    def test_the_advice_is_a_trial_and_following_it_releases_one(self, virtual_pool):
        pool = virtual_pool(act=False)
        jobs = all_held(pool, NO_OUTPUT)
        assert not run(pool, jobs, HOUR) and "one should go first" in pool.last_reason(jobs[0])
        for released in (1, 19):
            for _ in range(2):
                pool.controller.apply(pool.controller.preview("advice", cause="transient"))
                pool.tend()
            assert run(pool, jobs, HOUR) == [released]

    def test_an_unknown_hold_is_tried_only_by_a_rule_that_names_it(self, virtual_pool):
        pool = virtual_pool()
        jobs, mine = all_held(pool, UNKNOWN), all_held(pool, (1, 0, "via condor_hold"))
        assert not run(pool, jobs + mine, HOUR) and "as a trial" in pool.last_reason(jobs[0])
        pool.restart(rule(action="release", cause="unknown"))
        assert run(pool, jobs + mine, HOUR) == [1, 4, 15] and len(having(HELD, mine)) == 20

    @pytest.mark.parametrize(
        "reason", ["Job restarted more than 4 times", "Idle for too long", "Used too many cores", "Exited with code 3"]
    )
    def test_no_trial_is_advised_for_a_policy_or_an_exit_that_is_understood(self, virtual_pool, reason):
        pool = virtual_pool()
        jobs = all_held(pool, (26, 0, reason))
        assert not run(pool, jobs, HOUR) and pool.last_reason(jobs[0]).endswith("no rule names this hold")

    def test_a_rule_can_do_without_trials(self, virtual_pool):
        pool = virtual_pool(rule(name="transient", trial=False))
        assert run(pool, all_held(pool, NO_OUTPUT), HOUR, NO_OUTPUT) == [20, 20, 20]

    def test_a_wait_for_a_trial_is_explained_once_and_is_not_due(self, virtual_pool):
        pool = virtual_pool()
        jobs = all_held(pool, NO_OUTPUT)
        pool.start(on_trial(pool, jobs))
        pool.tend(20 * MINUTE)
        (loop,) = pool.controller.drivers.loops.values()
        assert not loop.status().due and "one is tried first" in told(pool) and having(RUNNING, jobs)
        assert len(pool.journal()) == 2 * 20

    def test_a_dry_run_shows_one_trial_and_then_the_verdict(self, virtual_pool):
        def foretold(find, *arguments):
            connection = pool.controller.command()
            found = pool.controller.run(find(connection, *arguments))
            return holds(dry_run(connection.engine, pool.controller.db, found)).groups[0]

        pool = virtual_pool()
        jobs = all_held(pool, NO_OUTPUT)
        pool.clock.now += 5 * MINUTE
        assert foretold(held_jobs).advised == 1
        run(pool, jobs, 6 * HOUR, NO_OUTPUT, step_s=HOUR)
        alone = foretold(job_and_its_nodes, "1.0")
        assert "lasting" in next(iter(alone.plans)) and alone.experience.trials[0].state == "lasting"

    @pytest.mark.parametrize("hold", [NO_INPUT, NO_OUTPUT])
    def test_a_replay_of_the_same_policy_finds_no_difference(self, virtual_pool, hold):
        pool = virtual_pool()
        run(pool, all_held(pool, hold), 2 * HOUR, hold)
        assert replay(pool.controller.reader, pool.controller.policy, 0).different == 0


class TestWhatIsRemembered:
    def test_raises_are_tallied_across_a_restart(self, virtual_pool):
        pool = virtual_pool()
        good, bad, hungry = (pool.held_for_memory() for _ in range(3))
        pool.tend(10)
        pool.restart(rule(name="memory", mode="advise"))
        play(pool, good)
        pool.schedd.finish(pool.start(bad), 1)
        pool.kill_for_memory(hungry)
        pool.tend(10)
        pool.tend(10)
        sentence = "were raised and released 3 times; 1 completed, 1 ran and failed, 1 was held again."
        assert sentence in told(pool) and sentence in pool.why(hungry)

    def test_an_owner_sees_only_their_own_tally(self, virtual_pool, tmp_path):
        pool = virtual_pool(state_dir=tmp_path)
        run(pool, all_held(pool, NO_INPUT, attributes='Owner = "alice"'), 30 * MINUTE)
        all_held(pool, NO_INPUT, attributes='Owner = "bob"')
        for owner, releases in ((None, [20]), ("bob", [])):
            with open_reader(tmp_path, owner) as reader:
                assert [each.releases for each in hold_groups(reader).groups[0].experience.tried] == releases

"""`why` on jobs that a real pool does not start, beside others like them that it does."""

import json
from pathlib import Path

import pytest

from tests.support import programs
from tests.support.gpus import StandInGpus
from tests.support.idle_cases import CASES, GPU_PROPERTIES, RUNNERS, apply, plant, site_config
from tests.support.programs import Medic
from tests.support.real_pool import COMPLETED, IDLE, NODE2, RUNNING, only_on_25
from tests.support.waiting import wait_for

QUICK_LOOKS = "poll_interval = 0.5"


@pytest.fixture(scope="module")
def pool(start_pool):
    with StandInGpus(2, 600, GPU_PROPERTIES) as gpus, start_pool(site_config(gpus)) as started:
        yield started


@pytest.fixture(scope="module")
def jobs(pool):
    return plant(pool)


@pytest.fixture(scope="module")
def env(pool, tmp_path_factory):
    """With no controller."""
    return pool.env("alice") | {"HTMEDIC_STATE_DIR": str(tmp_path_factory.mktemp("no-state"))}


@pytest.fixture(scope="module")
def why(env):
    return lambda job: json.loads(programs.run("why", job, "--json", env=env).stdout)


@pytest.fixture(scope="module")
def answers(jobs, env):
    """All are asked for before any job is mended."""
    words = ("-m", "tests.support.asking_why", env["HTMEDIC_STATE_DIR"], *jobs.values())
    done = programs.run(*words, program="python", env=env, cwd=Path(__file__).parents[2])
    return dict(zip(jobs, json.loads(done.stdout), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_an_idle_job_gets_its_problem_and_what_is_at_fault(answers, name):
    answer, case = answers[name], CASES[name]
    assert (answer["state"], answer["problem"]) == ("idle", case.problem)
    assert [words for words in case.says if words not in " ".join(answer["sentences"])] == []
    assert bool(answer["explanation"]["commands"]) == case.mended


@pytest.mark.parametrize("name", ["too_much_memory", "too_long", "full_schedd"])
def test_the_command_gives_the_same_answer_for_one_job(jobs, answers, why, name):
    assert why(jobs[name])["explanation"] == answers[name]["explanation"]


def test_jobs_that_run_within_the_same_limits_have_no_problem(answers):
    assert {name: answers[name]["problem"] for name in RUNNERS} == dict.fromkeys(RUNNERS)


def test_a_controller_gives_the_same_problems_and_commands_through_its_api(pool, jobs, answers, tmp_path):
    def told():
        found = {name: medic.get(f"jobs/{job.replace('#', '%23')}/why") or {} for name, job in jobs.items()}
        return {name: each.get("problem") for name, each in found.items()}

    with Medic(tmp_path, "controller", env=pool.env(), settings=QUICK_LOOKS) as medic:
        wanted = {name: case.problem for name, case in (RUNNERS | CASES).items()}
        wait_for(lambda: told() == wanted, lambda: f"every problem: {told().items() - wanted.items()}")
        for name in ("four_gpus", "did_not_opt_in", "licence"):
            assert medic.json("why", jobs[name])["explanation"] == answers[name]["explanation"]


@pytest.mark.long
def test_each_printed_command_lets_its_job_run_and_the_others_stay_idle(pool, jobs, answers):
    pool.on(jobs["holds_a_gpu"], "alice", "condor_rm")
    mended = [name for name, case in CASES.items() if case.mended]
    assert {pool.ad(jobs[name])["JobStatus"] for name in mended} == {IDLE}
    for name in mended:
        apply(pool, CASES[name].user, *answers[name]["explanation"]["commands"])
    pool.wait_for_status(jobs["busy_gpus"], COMPLETED)
    still = [name for name, case in CASES.items() if not case.mended and case.problem != "pool_busy"]
    assert {name: pool.ad(jobs[name])["JobStatus"] for name in still} == dict.fromkeys(still, IDLE)
    for name in RUNNERS.keys() - {"holds_a_gpu"}:  # some of the mended now ask for a whole node
        pool.on(jobs[name], "medic", "condor_rm")
    for name in (*mended, *(name for name, case in CASES.items() if case.problem in ("limit", "pool_busy"))):
        pool.wait_for_status(jobs[name], COMPLETED)


@pytest.mark.long
def test_a_deferral_that_was_missed_or_never_comes_is_mended(pool, why):
    program = {"executable": "/bin/true"}
    receding = pool.submit(program | {"deferral_time": "time() + 7200"})
    apply(pool, "alice", *why(receding)["explanation"]["commands"])
    assert why(receding)["explanation"]["cause"].startswith("Its deferral_time is 1h 59m")
    missed = pool.submit(program | {"deferral_time": 1_000_000_000})
    answer = why(missed)
    assert answer["problem"] == "never_matches"
    apply(pool, "alice", *answer["explanation"]["commands"])
    pool.wait_for_status(missed, COMPLETED)


def test_a_draining_node_is_only_busy(pool, why):
    lab = {"executable": "/bin/sleep", "arguments": 3600, "+WantGPULab": "true", "request_gpus": 1}
    pool.wait_for_status(first := pool.submit(lab), RUNNING)
    pool.run("root", "condor_drain", NODE2)
    wait_for(lambda: "true" in pool.run("root", "condor_status", "-af", "Draining"), "the drain")
    answer = why(second := pool.submit(lab))
    pool.run("alice", "condor_rm", *(job.partition("#")[2] for job in (first, second)))
    assert answer["problem"] == "pool_busy" and "drained" in answer["explanation"]["cause"]


def test_ads_that_are_deep_or_circular_cost_the_other_jobs_nothing(pool, tmp_path):
    never = {"request_cpus": 99}
    odd = [{"requirements": "(" * 30 + "Rack" + ")" * 30}, {"+A": "B", "+B": "A", "requirements": "A"}]
    *_, plain = [pool.submit(never | more) for more in (*odd, {})]
    with Medic(tmp_path, "controller", env=pool.env(), settings=QUICK_LOOKS) as medic:
        assert medic.wait_for_job(plain, lambda found: found["waiting"])["waiting"]["code"] == "never_matches"


def test_a_controller_does_not_say_never_of_a_job_whose_node_has_left(pool, why, tmp_path):
    later = {"requirements": f'Machine == "{NODE2}"', "+WantGPULab": "true", "deferral_time": "QDate + 7200"}
    job = pool.submit(later)
    with Medic(tmp_path, "controller", env=pool.env(), settings=QUICK_LOOKS) as medic:
        medic.wait_for_job(job, lambda found: found["waiting"])
        pool.run("root", "condor_off", "-fast", "-subsystem", "STARTD2")
        wait_for(lambda: NODE2 not in pool.run("root", "condor_status", "-af", "Machine"), "the node to leave")
        other = pool.submit({"requirements": later["requirements"], "+WantGPULab": "true"})
        medic.wait_for_job(other, lambda found: found["waiting"])
        answer = medic.json("why", other)
    assert answer["problem"] is None and NODE2 in answer["explanation"]["cause"]


@only_on_25
def test_a_users_own_limit_on_the_schedd_is_named(pool, why):
    sleep = {"executable": "/bin/sleep", "arguments": 3600}
    pool.wait_for_status(pool.submit(sleep), RUNNING)
    pool.run("root", "condor_qusers", "-edit", "alice@pool.test", "MaxJobsRunning=1")
    answer = why(pool.submit(sleep))
    assert answer["problem"] == "limit" and "MaxJobsRunning" in answer["explanation"]["look_at"]

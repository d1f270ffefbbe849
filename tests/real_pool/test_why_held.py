"""`why` for held jobs and for many jobs at once, with a controller and without."""

import os
import shlex
import signal
import socket
from functools import partial

import pytest

from tests.support.asking import by_command
from tests.support.programs import Medic, run
from tests.support.real_pool import COMPLETED, HELD, RUNNING, SCHEDD, SCHEDD2, cluster_of
from tests.support.waiting import wait_for

POOL_CONFIG = """
CLAIM_WORKLIFE = 0
PERIODIC_EXPR_INTERVAL = 1
SYSTEM_PERIODIC_HOLD = Greedy =?= true && RequestMemory < 150
SYSTEM_PERIODIC_HOLD_REASON = "Memory usage exceeded request_memory"
"""
PRINTS_A_TOKEN = "#!/bin/sh\necho eyJ.no.token\n"  # the pool's own tools do not run on this host


def paste(pool, commands):
    assert commands
    for command in commands:
        pool.run("alice", *shlex.split(command))


def counts(answer):
    return {(group["problem"], group["state"]): group["count"] for group in answer["groups"]}


def test_the_printed_commands_mend_each_held_job(pool, alone):
    quick = {"executable": "/bin/true"}
    planted = {
        pool.submit({"arguments": 180, "log": "hog.log"}): "memory",
        pool.submit({"arguments": 180}, schedd=SCHEDD2): "memory",
        pool.submit(quick | {"+Greedy": "true"}): "memory",
        pool.submit({"executable": "/bin/sleep", "arguments": 8, "allowed_execute_duration": 5}): "runtime",
        pool.submit(quick | {"hold": "true"}): "user",
    }
    for job, problem in planted.items():
        pool.wait_for_status(job, HELD)
        answer = by_command(pool, job)
        commands = answer["explanation"]["commands"]
        assert answer["problem"] == problem and "rule" not in " ".join(answer["sentences"]).lower()
        assert all(("-name" in command) == job.startswith(SCHEDD2) for command in commands)
        paste(pool, commands)
    for job in planted:
        assert pool.wait_for_status(job, COMPLETED)["ExitCode"] == 0
        assert alone(job)["problem"] is None


def test_a_hold_that_a_release_would_not_mend_gets_no_commands(pool, alone):
    job = pool.submit({"executable": "/bin/true", "transfer_output_files": "never.dat"})
    pool.wait_for_status(job, HELD)
    answer = alone(job)
    assert (answer["problem"], answer["explanation"]["commands"]) == ("permanent", [])


def test_a_hold_by_someone_else_is_not_the_owners_to_release(pool, alone):
    own, others = (pool.submit({"executable": "/bin/true", "requirements": "false"}) for _ in range(2))
    pool.on(own, "alice", "condor_hold")
    pool.on(others, "medic", "condor_hold")
    assert alone(own)["explanation"]["commands"][0].startswith("condor_release")
    found = alone(others)["explanation"]
    assert not found["commands"] and "who held it" in found["look_at"]


def test_repairs_by_a_controller_elsewhere_are_told_from_the_ad_and_the_log(pool, alone, tmp_path):
    with Medic(tmp_path / "elsewhere", "up", "--act", env=pool.env()) as medic:
        medic.wait_until_in_sync(events=True)
        logged = pool.submit({"arguments": 400, "log": "twice.log"})
        unlogged = pool.submit({"arguments": 400, "+Other": 1})
        ads = [pool.wait_for_status(job, COMPLETED) for job in (logged, unlogged)]
    told = " ".join(alone(logged)["sentences"])
    assert told.count("released by rule memory") == ads[0]["NumHolds"] >= 1
    assert f"Attempt {ads[0]['NumHolds'] + 1} ran" in told
    assert ads[1]["HTMedicAction"] in " ".join(alone(unlogged)["sentences"])


def test_a_controller_that_is_behind_does_not_pass_a_held_job_off_as_idle(pool, tmp_path):
    job = pool.submit({"executable": "/bin/true", "requirements": "false"})
    with Medic(tmp_path, "controller", env=pool.env()) as medic:
        medic.wait_until_in_sync()
        medic.wait_for_job(job, "idle")
        medic.process.send_signal(signal.SIGSTOP)  # its API is another process, which goes on answering
        try:
            pool.on(job, "alice", "condor_hold")
            assert (medic.json("why", job)["problem"], medic.job(job)["state"]) == ("user", "idle")
        finally:
            medic.process.send_signal(signal.SIGCONT)


@pytest.mark.long
def test_a_cluster_a_batch_and_ones_own_jobs_are_grouped_by_problem(pool, tmp_path):
    alone = partial(by_command, pool)
    script = pool.write(
        "alice",
        "mixed",
        '#!/bin/sh\ncase $1 in 0|1) exec python3 -c "import no_such_module";; 2) kill -SEGV $$;; 3) sleep 600;; esac\n',
    )
    batch = {"batch_name": "scan"}
    with Medic(tmp_path, "up", env=pool.env()) as medic:
        medic.wait_until_in_sync(events=True)
        first = pool.submit(batch | {"executable": script, "arguments": "$(Process)", "error": "e.$(Process)"}, count=6)
        held = pool.submit_held_for_memory(batch, count=8)
        bobs = pool.submit({"executable": "/bin/true", "hold": "true"}, user="bob")
        cluster = f"{SCHEDD}#{cluster_of(first)}"
        pool.wait_for_status(f"{cluster}.3", RUNNING)
        wait_for(lambda: len(pool.history(f"ClusterId == {cluster_of(first)}")) == 5, "five jobs to end")
        failures = {("missing_software", "failed"): 2, ("crash", "failed"): 1}
        holds = {("memory", "held"): 8}
        wait_for(lambda: medic.get("problems?batch=scan")["states"].get("failed") == 3, "the controller to know")
        wait_for(lambda: medic.get("jobs?problem=memory&batch=scan")["total"] == 8, "the controller to know the holds")
        for ask in (alone, lambda *words: medic.json("why", *words)):
            answer = ask(cluster)
            assert (counts(answer), answer["total"], answer["problem"]) == (failures, 6, "missing_software")
            assert {"id", "state", "cause", "remedy", "submit_line", "blocking"} <= answer.keys()
            assert counts(ask("--batch", "scan")) == failures | holds
            assert "groups" not in ask(bobs.removesuffix(".0"))
        assert counts(alone()) == counts(medic.json("why", "--owner", "alice")) == failures | holds
        assert medic.json("jobs", "--problem", "user")["jobs"][0]["id"] == bobs
    paste(pool, alone(held.removesuffix(".0"))["groups"][0]["commands"])
    wait_for(lambda: len(pool.history(f"ClusterId == {cluster_of(held)} && RequestMemory == 256")) == 8, "all to run")
    assert pool.ad(bobs)["JobStatus"] == HELD


def test_a_researcher_whose_controller_is_down_is_answered_from_the_schedd_about_their_own_jobs(pool):
    own, anothers = pool.submit_held_for_memory(), pool.submit_held_for_memory(user="bob")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        env = pool.env("alice") | {"HTMEDIC_URL": f"http://127.0.0.1:{unanswered.getsockname()[1]}"}
        env |= {"HTMEDIC_STATE_DIR": str(pool.state / "none"), "XDG_RUNTIME_DIR": str(pool.home("alice"))}
        env["PATH"] = f"{pool.write('alice', 'condor_token_fetch', PRINTS_A_TOKEN).parent}:{os.environ['PATH']}"
        answered, refused = run("why", own, env=env), run("why", anothers, env=env, status=1)
    assert "Asking the schedd instead" in answered.stderr and "condor_release" in answered.stdout
    assert "of yours" in refused.stderr and not refused.stdout

"""Resubmitting and the other actions by hand, with a controller and without."""

import json
import os
import pty

import pytest

from tests.support.policies import rule
from tests.support.programs import Medic, run
from tests.support.real_pool import COMPLETED, HELD, IDLE, REMOVED, RUNNING, SCHEDD, SCHEDD2, cluster_of
from tests.support.waiting import wait_for

NEVER_STARTS = {"executable": "/bin/true", "requirements": "false"}
REPORT = """#!/usr/bin/python3
import getpass, json, os, sys
json.dump([getpass.getuser(), sys.argv[1:], os.environ["ODD"], open("in put.txt").read()], open("report.json", "w"))
"""


@pytest.fixture
def alone(pool, tmp_path):
    """Runs a command with no controller."""
    return lambda *words, **options: run(*words, env=pool.env() | {"HTMEDIC_STATE_DIR": str(tmp_path)}, **options)


def test_a_clone_runs_as_its_owner_with_everything_intact(pool, tmp_path):
    pool.write("bob", "in put.txt", "the input")
    commands = {
        "executable": pool.write("bob", "report", REPORT),
        "arguments": '''"'two words' ""quoted"" $(DOLLAR)(HOME) $(DOLLAR)ENV(HOME) back\\slash é"''',
        "environment": "\"ODD='a b;c=\\d'\"",
        "transfer_input_files": "in put.txt",
        "transfer_output_files": "report.json",
        "requirements": 'Machine =!= "elsewhere"',
        "priority": 7,
        "MY.Project": '"naïve \\"x\\" \\\\y"',
        "MY.NumEvents": 5,
        "MY.Formula": "RequestCpus * 2",
    }
    job = pool.submit_held_for_memory(commands, user="bob", schedd=SCHEDD2)
    before = pool.ad(job)
    with Medic(tmp_path, "up", env=pool.env(), policy=rule(name="memory", action="resubmit")) as medic:
        clone = medic.wait_for_action(job)["new_job"]
        after = pool.wait_for_status(clone, COMPLETED)
        assert json.loads((pool.home("bob") / "report.json").read_text()) == [
            "bob",
            ["two words", '"quoted"', "$(HOME)", "$ENV(HOME)", "back\\slash", "é"],
            "a b;c=\\d",
            "the input",
        ]
        kept = "Owner User Cmd Iwd Arguments Environment Requirements TransferInput JobPrio Project NumEvents Formula"
        assert {name: after[name] for name in kept.split()} == {name: before[name] for name in kept.split()}
        assert (after["RequestMemory"], after["NumJobStarts"]) == (256, 1)
        assert after["HTMedicResubmitOf"] == f"{cluster_of(job)}.0#{before['QDate']}"
        wait_for(lambda: not pool.queue(schedd=SCHEDD2), "the original to leave the queue")
        assert pool.wait_for_status(job, REMOVED)["RemoveReason"].startswith(f"htmedic {cluster_of(clone)}.0 takes")
        medic.wait_for_job(clone, "completed")
        assert f"resubmitted it as {clone}" in medic.run("why", job).stdout
        assert f"for the earlier job {job}" in medic.run("why", clone).stdout


def test_a_failed_job_is_run_again_by_opt_in_until_its_attempts_are_used(pool, tmp_path):
    script = pool.write("alice", "exit", "#!/bin/sh\nexit $1\n")
    policy = rule(action="resubmit", state="failed", when="ExitCode == 75", max_attempts=2)
    with Medic(tmp_path, "up", env=pool.env(), policy=policy) as medic:
        medic.wait_until_in_sync(events=True)
        job, other = (pool.submit({"executable": script, "arguments": code, "batch_name": "f"}) for code in (75, 1))
        second = medic.wait_for_action(job)["new_job"]
        third = medic.wait_for_job(second, lambda found: len(found["actions"]) == 2 and found["actions"][1]["new_job"])
        medic.wait_for_decision(third["actions"][1]["new_job"], "used its 2 attempts")
        assert medic.wait_for_job(other, "failed")["actions"] == []
    wait_for(lambda: not pool.queue(), "an empty queue")
    assert sorted(ad["ExitCode"] for ad in pool.history('JobBatchName == "f"')) == [1, 75, 75, 75]


def test_remove_then_resubmit_brings_a_job_back_once(pool, alone):
    job = pool.submit(NEVER_STARTS | {"arguments": "a b", "MY.Project": '"x"'})
    alone("remove", job, "--yes", "--reason", 'it is "wrong"\nreally')
    assert "it is 'wrong' really" in pool.wait_for_status(job, REMOVED)["RemoveReason"]
    wait_for(lambda: not pool.queue(), "it to leave the queue")
    (result,) = json.loads(alone("resubmit", job, "--yes", "--json", "--memory", "1G").stdout)["results"]
    copy = pool.wait_for_status(result["new_job"], IDLE)
    assert [copy[name] for name in ("Owner", "Args", "Project", "RequestMemory")] == ["alice", "a b", "x", 1024]
    assert "resubmitted already" in alone("resubmit", job, "--yes", status=1).stderr
    run("resubmit", job, "--yes", "--state-dir", pool.home("root") / "other", env=pool.env(), status=1)
    wait_for(lambda: len(pool.queue()) == 1, "another journal's spare clone to go")


def test_nothing_is_done_without_confirmation(pool, alone):
    job = pool.submit(NEVER_STARTS, count=3)
    assert "Would hold 3 jobs" in alone("hold", "--owner", "alice", "--dry-run").stderr
    assert "add --yes" in alone("hold", "--owner", "alice", status=2).stderr
    assert "give job ids or a filter" in alone("remove", "--yes", status=2).stderr
    for answer, status, held in ((b"n\n", 1, 0), (b"y\n", 0, 1)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        assert "Hold 1 job?" in alone("hold", job, stdin=terminal, status=status).stderr
        assert len(pool.queue(f"JobStatus == {HELD}")) == held
        os.close(keyboard), os.close(terminal)


def test_actions_by_hand_go_through_the_controllers_journal(pool, tmp_path):
    with Medic(tmp_path, "up", "--act", env=pool.env()) as medic:
        medic.wait_until_in_sync(events=True)
        hostile = 'x" || true || "'
        job = pool.submit({"executable": "/bin/sleep", "arguments": 600, "batch_name": "mine"})
        bystander = pool.submit(NEVER_STARTS, user="bob")
        pool.wait_for_status(job, RUNNING)
        assert medic.json("remove", "--owner", hostile, "--yes", status=1)["count"] == 0
        assert "a copy would run beside it" in medic.run("resubmit", job, "--yes", status=1).stderr

        medic.run("hold", "--batch", "mi*", "--yes", "--reason", "disk swap")
        assert "disk swap" in pool.wait_for_status(job, HELD)["HoldReason"]
        medic.wait_for_decision(job, "an operator held it")
        medic.run("release", "--cause", "user", "--yes", "--memory", 300)
        assert pool.wait_for_status(job, RUNNING)["RequestMemory"] == 300
        actions = medic.json("job", job)["actions"]
        assert [(each["kind"], each["outcome"]) for each in actions] == [
            ("hold", "done"),
            ("raise_and_release", "done"),
        ]
        assert all(each["who"] != "htmedic" for each in actions)
        assert pool.ad(bystander)["JobStatus"] == IDLE


def test_an_id_on_two_schedds_means_only_the_held_one_or_is_refused(pool, alone):
    first, second = (pool.submit(NEVER_STARTS, schedd=schedd) for schedd in (SCHEDD, SCHEDD2))
    while cluster_of(first) < cluster_of(second):
        first = pool.submit(NEVER_STARTS)
    while cluster_of(second) < cluster_of(first):
        second = pool.submit(NEVER_STARTS, schedd=SCHEDD2)
    bare = first.partition("#")[2]
    assert f"write {first} or {second}" in alone("remove", bare, "--yes", status=1).stderr
    pool.on(second, "alice", "condor_hold")
    results = json.loads(alone("release", bare, "--yes", "--json").stdout)["results"]
    assert [(each["id"], each["outcome"]) for each in results] == [(second, "done")]


def test_why_and_holds_answer_with_no_controller(pool, alone, tmp_path):
    lost = pool.submit({"executable": "/bin/true", "transfer_output_files": "never.dat"})
    hungry, done = pool.submit_held_for_memory(), pool.submit({"executable": "/bin/false"})
    pool.wait_for_status(lost, HELD), pool.wait_for_status(done, COMPLETED)
    told = alone("why", lost).stdout
    assert all(part in told for part in ("output file was never made", "never.dat", "Next step: See the job's stderr"))
    assert "request_memory = 256 MB" in alone("why", hungry).stdout
    assert "exited with code 1" in alone("why", done).stdout
    assert "no job" in alone("why", "99999.0", status=1).stderr

    causes = {job.partition("#")[2]: cause for job, cause in ((lost, "permanent"), (hungry, "memory"))}
    sources = [[]]
    for form in ("-long", "-json"):
        (tmp_path / form).write_text(pool.run("medic", "condor_q", "-all", form))
        sources.append(["--ads", tmp_path / form])
    for source in sources:
        jobs = json.loads(alone("holds", "--json", *source).stdout)["jobs"]
        assert {key: job["cause"] for key, job in jobs.items()} == causes


def test_an_ad_that_is_not_utf8_is_refused_and_the_job_stays(pool, alone):
    (pool.home("alice") / "latin.sub").write_bytes(b"executable = /bin/true\narguments = caf\xe9\nhold = true\nqueue\n")
    job = pool.run("alice", "condor_submit", "-terse", "-name", SCHEDD, "latin.sub").split()[0]
    (result,) = json.loads(alone("resubmit", f"{SCHEDD}#{job}", "--yes", "--json", status=1).stdout)["results"]
    assert result["outcome"] == "failed" and "not UTF-8" in result["detail"]
    assert pool.run("alice", "condor_q", "-af", "JobStatus") == f"{HELD}\n"

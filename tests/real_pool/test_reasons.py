"""Holds and removals whose cause takes more than their code, as a real schedd words them."""

from tests.support.programs import Medic, run
from tests.support.real_pool import HELD, REMOVED, cluster_of

POOL_CONFIG = """
PERIODIC_EXPR_INTERVAL = 1
SYSTEM_PERIODIC_REMOVE = JobStatus == 2 && time() - JobCurrentStartDate > MaxRuntime
SYSTEM_PERIODIC_REMOVE_REASON = "Job removed by site policy"
"""
QUICK, SLOW = {"executable": "/bin/true"}, {"executable": "/bin/sleep", "arguments": 600}


def test_each_hold_is_put_down_to_its_own_cause(pool, alone):
    output = QUICK | {"transfer_input_files": "/etc/hostname", "transfer_output_files": "hostname"}
    planted = [
        ({"executable": "/bin/false", "on_exit_hold": "ExitCode != 0"}, "unknown", "exited with code 1"),
        (QUICK | {"arguments": "$$(NoSuchThing)"}, "permanent", "lacks the attribute NoSuchThing"),
        (output | {"transfer_output_remaps": '"hostname = /nowhere/a"'}, "permanent", "folder"),
        (QUICK | {"transfer_input_files": "file:///nowhere/a"}, "permanent", "that path"),
    ]
    for job, cause, words in [(pool.submit(commands), *expected) for commands, *expected in planted]:
        pool.wait_for_status(job, HELD)
        answer = alone(job)
        assert answer["problem"] == cause and words in answer["sentences"][0], answer["sentences"]


def test_a_removal_is_explained_from_its_ad_where_its_reason_names_nothing(pool, alone, tmp_path):
    with Medic(tmp_path, "up", env=pool.env()) as medic:
        medic.wait_until_in_sync(events=True)
        job = pool.submit(SLOW | {"+MaxRuntime": 2})
        pool.wait_for_status(job, REMOVED)
        medic.wait_for_job(job, "removed")
        answers = [medic.json("why", job), alone(job)]
    for answer in answers:
        assert answer["problem"] == "runtime" and "against a limit of 2s" in " ".join(answer["sentences"])
    (tmp_path / "jobs").write_text("the line\n")
    rerun = run("autopsy", "-j", cluster_of(job), "-f", tmp_path / "jobs", "-s", "TIMEOUT", env=pool.env())
    assert rerun.stdout == "the line\n"

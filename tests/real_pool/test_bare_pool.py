"""A pool with no EVENT_LOG and no agent, and with submit requirements."""

from tests.support.programs import Medic, repairs, run
from tests.support.real_pool import COMPLETED, HELD, NODE, SCHEDD, SCHEDD2
from tests.support.waiting import wait_for

POOL_CONFIG = """
EVENT_LOG =
SUBMIT_REQUIREMENT_NAMES = Small
SUBMIT_REQUIREMENT_Small = RequestMemory <= 1000
"""


def test_queue_queries_alone_repair_a_job(pool, tmp_path):
    with Medic(tmp_path, "controller", "--act", env=pool.env(), settings="poll_interval = 0.3") as medic:
        job = pool.submit({"arguments": 180})
        assert pool.wait_for_status(job, COMPLETED)["RequestMemory"] == 256
        found = medic.wait_for_job(job, "completed")
        assert [(each["node"], each["ending"], each["samples"]) for each in found["attempts"]] == [
            (NODE, "held", []),
            (NODE, "completed", []),
        ]
        assert [each["outcome"] for each in repairs(found)] == ["done"]

        idle = pool.submit({"requirements": "false"})
        medic.wait_for_job(idle, "idle")
        pool.on(idle, "alice", "condor_rm")
        medic.wait_for_job(idle, "removed")


def test_a_stopped_schedd_is_not_acted_on_and_delays_no_other(pool, tmp_path):
    waiting, schedd = pool.submit_held_for_memory(), pool.daemon("schedd")
    schedd.suspend()
    try:
        with Medic(tmp_path, "controller", "--act", env=pool.env(), settings="call_timeout = 600") as medic:
            other = pool.submit_held_for_memory(schedd=SCHEDD2)
            # It may not run yet, as the negotiator too waits for the stopped schedd.
            wait_for(lambda: pool.ad(other).get("JobStatus", HELD) != HELD, "the other schedd's job to be released")
            assert pool.ad(other)["RequestMemory"] == 256
            medic.wait_until_in_sync(schedds=1)  # the status is written once a second
            in_sync = {each["name"]: each["in_sync"] for each in medic.get("status")["schedds"]}
            assert (in_sync, medic.job(waiting)) == ({SCHEDD: False, SCHEDD2: True}, None)
            assert "not in sync" in medic.run("release", waiting, "--yes", status=1).stderr
            schedd.resume()
            pool.wait_for_status(waiting, COMPLETED)
    finally:
        schedd.resume()


def test_a_restarted_schedd_is_found_again(pool, tmp_path):
    with Medic(tmp_path, "controller", "--act", env=pool.env()) as medic:
        medic.wait_until_in_sync()
        old = pool.daemon("schedd")
        pool.run("root", "condor_restart", "-fast", "-daemon", "schedd")
        wait_for(lambda: not old.is_running(), "the schedd to stop")
        wait_for(lambda: "Total" in pool.run("alice", "condor_q", "-name", SCHEDD, check=False), "its return")
        assert pool.wait_for_status(pool.submit_held_for_memory(), COMPLETED)["RequestMemory"] == 256


def test_doctor_gives_a_fix_for_each_finding(pool, tmp_path):
    told = run("doctor", "--state-dir", tmp_path, env=pool.env("bob"), status=1).stdout
    for fix in ("set EVENT_LOG =", "QUEUE_SUPER_USERS = $(QUEUE_SUPER_USERS) bob", "set max_memory", "keys create"):
        assert fix in " ".join(told.split())

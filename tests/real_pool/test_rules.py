"""Each action of the policy, on real holds."""

import http.server
import json
import queue
import signal
import threading

import pytest

from tests.support.policies import rule
from tests.support.programs import Medic
from tests.support.real_pool import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from tests.support.waiting import wait_for

POOL_CONFIG = """
STARTER_UPDATE_INTERVAL = 1
STARTER_INITIAL_UPDATE_INTERVAL = 1
MODIFY_REQUEST_EXPR_REQUESTDISK = quantize(RequestDisk, {1024})
TOO_MUCH_DISK = TARGET.WatchDisk =?= true && TARGET.DiskUsage > TARGET.RequestDisk
PREEMPT = $(TOO_MUCH_DISK)
WANT_HOLD = $(TOO_MUCH_DISK)
WANT_HOLD_REASON = "disk usage exceeded request_disk"
WANT_HOLD_SUBCODE = 102
"""
SLEEPER = {"executable": "/bin/sleep", "arguments": 600}


@pytest.fixture
def webhook():
    posts = queue.Queue()

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f'[notify]\nurl = "http://127.0.0.1:{server.server_port}/hook"\n', posts
        server.shutdown()


def test_run_time_disk_and_a_transient_fault_are_repaired(pool, tmp_path):
    policy = rule(name="runtime", factor=30) + rule(name="disk", factor=20) + rule(name="transient", backoff=2)
    filler = pool.write(
        "alice", "fill", "#!/bin/sh\nhead -c 8M /dev/urandom >big\n[ $1 -gt 9000 ] || sleep 600\nrm big"
    )
    once = pool.home("alice") / "plugin-has-failed"
    plugin = pool.write("alice", "plugin", FLAKY_PLUGIN.replace("ONCE", str(once)))
    with Medic(tmp_path, "up", env=pool.env(), policy=policy) as medic:
        slow = pool.submit({"executable": "/bin/sleep", "arguments": 8, "allowed_execute_duration": 2})
        big = pool.submit(
            {"executable": filler, "arguments": "$$([RequestDisk])", "request_disk": "1M", "+WatchDisk": "true"}
        )
        unlucky = pool.submit(
            {"executable": "/bin/true", "transfer_plugins": f"flaky={plugin}", "transfer_input_files": "flaky://x/in"}
        )
        assert pool.wait_for_status(slow, COMPLETED)["AllowedExecuteDuration"] == 60
        assert pool.wait_for_status(big, COMPLETED)["RequestDisk"] >= 20 * 1024
        assert pool.ad(big)["RequestMemory"] == 100
        assert "released by rule transient" in pool.wait_for_status(unlucky, COMPLETED)["HTMedicAction"]
        for job, name in ((slow, "runtime"), (big, "disk"), (unlucky, "transient")):
            assert [(each["rule"], each["outcome"]) for each in medic.job(job)["actions"]] == [(name, "done")]
        story = medic.job(unlucky)
        held_at = min(event["time"] for event in story["events"] if event.get("hold_code"))
        assert story["actions"][0]["time"] >= held_at + 1  # the queue's times are whole seconds


FLAKY_PLUGIN = """#!/usr/bin/python3
import os, re, sys
name = re.search(r'LocalFileName = "(.*?)"', open(sys.argv[sys.argv.index("-infile") + 1]).read())[1]
works = os.path.exists("ONCE")
open("ONCE", "w"), open(name, "w")
with open(sys.argv[sys.argv.index("-outfile") + 1], "w") as out:
    out.write(f'[TransferSuccess = {works}; TransferError = "connection timed out"; TransferUrl = "flaky://x/in"]')
sys.exit(not works)
"""


def test_no_request_is_raised_beyond_the_largest_slot(pool, tmp_path):
    with Medic(tmp_path, "up", "--act", env=pool.env()) as medic:
        medic.run("pause")
        fits, too_large = pool.submit_held_for_memory(), pool.submit_held_for_memory()
        gpu = pool.submit_held_for_memory({"request_gpus": 1})
        for job, limit_mb in ((fits, 6000), (too_large, 8192)):
            pool.on(job, "alice", "condor_qedit", "MemoryProvisioned", limit_mb)
        medic.run("resume")
        assert pool.wait_for_status(fits, COMPLETED)["RequestMemory"] == 8192
        medic.wait_for_decision(too_large, "the largest slot that it can match has 8192 MB")
        medic.wait_for_decision(gpu, "it matches no slot")


def test_hold_vacate_remove_and_notify(pool, tmp_path, webhook):
    notify, posts = webhook
    policy = notify + "".join(
        [
            rule(name="stop", action="hold", batch="stop", after=1),
            rule(name="move", action="vacate", batch="move", max_attempts=1),
            rule(name="tell", action="notify", cause="permanent"),
            rule(name="held-too-long", after=2),
        ]
    )
    with Medic(tmp_path, "up", env=pool.env(), policy=policy, settings="poll_interval = 0.3") as medic:
        stopped, moved, bystander = (pool.submit(SLEEPER | {"batch_name": name}) for name in ("stop", "move", "other"))
        hopeless = pool.submit({"executable": "/bin/true", "transfer_output_files": "never.dat"})

        ad = pool.wait_for_status(stopped, HELD)
        assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (1, 7701)
        medic.wait_for_decision(stopped, "one of htmedic's rules held it")
        assert medic.wait_for_action(moved)["kind"] == "vacate"
        wait_for(lambda: pool.ad(moved)["NumShadowStarts"] == 2, "a second start")

        (notice,) = posts.get(timeout=90)["notices"]
        assert (notice["job"], notice["owner"], notice["rule"]) == (hopeless, "alice", "tell")
        assert "removed by rule held-too-long" in pool.wait_for_status(hopeless, REMOVED)["RemoveReason"]
        assert posts.empty()
        assert (pool.wait_for_status(bystander, RUNNING)["NumShadowStarts"], medic.job(bystander)["actions"]) == (1, [])


def test_sighup_reloads_and_a_bad_file_leaves_the_old_policy(pool, tmp_path):
    with Medic(tmp_path, "up", env=pool.env(), policy="") as medic:
        job = pool.submit_held_for_memory()
        medic.wait_for_action(job, "advised")
        medic.policy_file.write_text(rule(name="memory", factor=3))
        medic.process.send_signal(signal.SIGHUP)
        assert pool.wait_for_status(job, COMPLETED)["RequestMemory"] == 384

        medic.policy_file.write_text(rule(name="memory", max_memory="lots"))
        medic.process.send_signal(signal.SIGHUP)
        problem = wait_for(lambda: medic.get("status")["problems"], "the refusal")[0]
        assert 'policy.toml:4: max_memory "lots" is not a size' in problem
        assert pool.wait_for_status(pool.submit_held_for_memory(), COMPLETED)["RequestMemory"] == 384


def test_a_pause_survives_a_restart(pool, tmp_path):
    with Medic(tmp_path, "up", "--act", env=pool.env()) as medic:
        medic.run("pause")
        medic.stop(signal.SIGKILL)
        job = pool.submit_held_for_memory()
        medic.start()
        assert "paused" in medic.wait_for_action(job, "advised")["reason"]
        assert pool.ad(job)["JobStatus"] == HELD
        medic.run("resume")
        pool.wait_for_status(job, COMPLETED)


def test_the_breaker_opens_when_the_whole_pool_goes_on_hold(pool, tmp_path):
    pool.submit_held_for_memory({"requirements": "false"}, count=5)
    policy = "[limits]\nbreaker_jobs = 5\n" + rule(action="remove", cause="memory")
    with Medic(tmp_path, "up", env=pool.env(), policy=policy) as medic:
        wait_for(lambda: medic.get("holds")["total"] == 5, "the holds")
        medic.wait_for_decision(medic.get("holds")["groups"][0]["examples"][0], "the breaker is open")
        assert len(pool.queue(f"JobStatus == {HELD}")) == 5
        assert not pool.queue(f"JobStatus == {IDLE}")

"""Operators' notices about real holds."""

import re
import signal

from tests.support.policies import rule
from tests.support.programs import Medic, run
from tests.support.real_pool import COMPLETED
from tests.support.receivers import HttpReceiver
from tests.support.waiting import wait_for

SECRET = "SECRET123"


def test_a_trickling_batch_gives_few_notices_and_a_hung_receiver_holds_nothing_up(pool, tmp_path):
    with HttpReceiver() as hook, HttpReceiver() as hung:
        hung.awake.clear()
        urls = f'url = "http://{hook.address}/{SECRET}"\napprise = "mmost://{hung.address}/{SECRET}"'
        policy = f'[notify]\n{urls}\ngather = "1h"\ntimeout = 60\n' + rule(name="tell", action="notify", cause="memory")
        with Medic(
            tmp_path, "controller", "--act", env=pool.env(), policy=policy, settings="poll_interval = 0.3"
        ) as medic:
            jobs = [pool.submit_held_for_memory()]
            wait_for(lambda: hook.posts and hung.tries, "the first notice")
            for _ in range(4):
                jobs.append(pool.submit_held_for_memory())
                medic.wait_for_job(jobs[-1], lambda job: any(each["outcome"] == "done" for each in job["actions"]))
            pool.wait_for_status(jobs[-1], COMPLETED)
            counts = {"sent": 1, "waiting": 9, "lost": 0}
            wait_for(lambda: medic.json("status")["notice_counts"] == counts, f"the counts to be {counts}")
            assert hook.jobs() == jobs[:1]

            medic.policy_file.write_text(policy.replace("mmost", "mmmost"))
            medic.process.send_signal(signal.SIGHUP)
            assert "policy.toml:3: " in wait_for(lambda: medic.get("status")["policy_error"], "the refusal")
            medic.policy_file.write_text(policy)
            medic.stop()
            hung.awake.set()
            medic.start()
            wait_for(lambda: hook.jobs() == jobs, "the rest, after a restart")

            first, rest = (post["text"] for post in hook.posts)
            assert "1 job of alice" in first and "4 jobs of alice" in rest and "more memory than it asked" in rest
            link = re.search(rf"{medic.url}/(jobs\S+)", rest)[1]
            assert {job["id"] for job in medic.get(link)["jobs"]} == set(jobs[1:])
            shown = [medic.get(path) for path in ("status", "policy", "actions")]
        assert SECRET not in repr(shown) + (tmp_path / "medic.log").read_text()


def test_remediate_delivers_before_it_exits(pool, tmp_path):
    job = pool.submit_held_for_memory()
    with HttpReceiver() as hook:
        policy = tmp_path / "policy.toml"
        policy.write_text(f'[notify]\nurl = "http://{hook.address}/"\n' + rule(name="memory", notify=True))
        run("remediate", "--resubmit", "--policy", policy, "--state-dir", tmp_path / "state", env=pool.env())
        assert hook.jobs() == [job] and "Done: " in hook.posts[0]["text"]

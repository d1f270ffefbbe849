"""Each job ends up exactly once, wherever the controller dies or the schedd stops, and with two controllers."""

import itertools
import signal

import pytest

from tests.support import fused
from tests.support.policies import rule
from tests.support.programs import Medic
from tests.support.real_pool import COMPLETED, HELD, SCHEDD
from tests.support.waiting import wait_for

STRATEGIES = pytest.mark.parametrize(("action", "calls"), [("raise", 2), ("resubmit", 8)])
SETTINGS = f'schedds = ["{SCHEDD}"]\npoll_interval = 0.2'


class Works:
    """Held jobs that each write their number into one file when they run."""

    def __init__(self, pool, name):
        self.pool, self.name, self.count = pool, name, 0
        self.ran = pool.home("alice") / f"{name}.ran"
        self.script = pool.write("alice", f"{name}.sh", f"#!/bin/sh\necho $1 >> {self.ran}\n")

    def add(self, count=1):
        commands = {"executable": self.script, "arguments": f"$$([{self.count} + Step])", "MY.Step": "$(Process)"}
        self.count += count
        return self.pool.submit_held_for_memory(commands | {"batch_name": self.name}, count)

    def assert_each_ran_once(self):
        wait_for(lambda: not self.pool.queue(), lambda: f"an empty queue: {self.pool.run('medic', 'condor_q', '-all')}")
        assert sorted(map(int, self.ran.read_text().split())) == list(range(self.count))

        def completed():
            ads = self.pool.history(f'JobBatchName == "{self.name}" && JobStatus == {COMPLETED}')
            return len(ads) >= self.count and ads

        assert [ad["RequestMemory"] for ad in wait_for(completed, "history")] == [256] * self.count


def fused_medic(pool, tmp_path, action, settings=SETTINGS):
    env = pool.env() | fused.environment(tmp_path / "fuse")
    policy = rule(name="memory", action=action)
    return Medic(tmp_path, "controller", env=env, policy=policy, settings=settings, program=fused.COMMAND)


def settled(medic, job):
    found = medic.job(job)
    return found and found["actions"] and found["actions"][-1]["outcome"] == "done"


@STRATEGIES
def test_the_controller_is_killed_at_every_step(pool, tmp_path, action, calls):
    works, fuse = Works(pool, f"killed-{action}"), tmp_path / "fuse"
    with fused_medic(pool, tmp_path, action) as medic:
        for step in itertools.count():
            medic.wait_until_in_sync(schedds=1)
            medic.run("pause")
            job = works.add()
            medic.wait_for_action(job, "advised")
            fused.arm(fuse, step)
            medic.run("resume", status=None)

            def killed_or_done(job=job):
                try:
                    return not fuse.exists() or settled(medic, job)
                except (OSError, AssertionError):
                    return False

            wait_for(killed_or_done, f"step {step}")
            if fuse.exists():
                fuse.unlink()
                break
            assert medic.process.wait(30) == -signal.SIGKILL
            medic.start()
            wait_for(lambda job=job: settled(medic, job), lambda job=job: f"recovery: {medic.job(job)}")
            assert [each["outcome"] for each in medic.job(job)["actions"]].count("done") == 1
        assert step > calls
        works.assert_each_ran_once()


@STRATEGIES
def test_the_schedd_is_stopped_in_every_call(pool, tmp_path, action, calls):
    works, fuse, schedd = Works(pool, f"stopped-{action}"), tmp_path / "fuse", pool.daemon("schedd")
    with fused_medic(pool, tmp_path, action, SETTINGS + "\ncall_timeout = 3") as medic:
        for step in range(calls):
            medic.wait_until_in_sync(schedds=1)
            medic.run("pause")
            job = works.add()
            medic.wait_for_action(job, "advised")
            fused.arm(fuse, step, schedd.pid, delay_s=0.001 * (step % 3))
            try:
                medic.run("resume")
                wait_for(lambda: not list(tmp_path.glob("fuse*")), "the schedd to be stopped")
                wait_for(lambda: not medic.get("status")["schedds"][0]["in_sync"], "the call to time out")
            finally:
                schedd.resume()
            wait_for(lambda job=job: settled(medic, job), lambda job=job: f"recovery: {medic.job(job)}")
        works.assert_each_ran_once()


@pytest.mark.parametrize("action", ["raise", "resubmit"])
def test_two_controllers_race(pool, tmp_path, action):
    works, policy = Works(pool, f"race-{action}"), rule(name="memory", action=action)
    one, two = (Medic(tmp_path / name, "controller", env=pool.env(), policy=policy, settings=SETTINGS) for name in "ab")
    with one, two:
        for medic in (one, two):
            medic.wait_until_in_sync(schedds=1)
            medic.process.send_signal(signal.SIGSTOP)
        works.add(count=12)
        for medic in (one, two):
            medic.process.send_signal(signal.SIGCONT)
        works.assert_each_ran_once()

        def outcomes():
            found = [each["outcome"] for medic in (one, two) for each in medic.get("actions")["actions"]]
            return not {"pending", "unknown"} & set(found) and found

        assert wait_for(outcomes, "every outcome").count("done") == 12


def test_after_a_crash_a_dry_run_changes_nothing_and_releasing_every_job_doubles_none(pool, tmp_path):
    works, fuse = Works(pool, "released"), tmp_path / "fuse"
    with fused_medic(pool, tmp_path, "resubmit") as medic:
        medic.wait_until_in_sync(schedds=1).run("pause")
        job = works.add()
        medic.wait_for_action(job, "advised")
        fused.arm(fuse, 3)
        medic.run("resume", status=None)
        assert medic.process.wait(60) == -signal.SIGKILL
        medic.run("release", job, "--dry-run", status=None)
        assert [ad["JobStatus"] for ad in pool.queue()] == [HELD, HELD]
        pool.on(job, "alice", "condor_qedit", "RequestMemory", 256)
        pool.run("alice", "condor_release", "alice")
        pool.wait_for_status(job, COMPLETED)
        medic.start()
        works.assert_each_ran_once()

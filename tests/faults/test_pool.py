"""Kills and HTCondor's own faults, on the real pool, while jobs are being repaired."""

import random
import signal
import time
from collections import Counter
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.export.stores import StandIn
from tests.faults.fleet import EVERYTHING, SEED, Controller, Node, slow
from tests.support.policies import rule
from tests.support.real_pool import COMPLETED, NODE, RUNNING, SCHEDD, SCHEDD2
from tests.support.waiting import wait_for

POOL_CONFIG = """
EVENT_LOG_MAX_SIZE = 200000
EVENT_LOG_MAX_ROTATIONS = 1
MASTER_BACKOFF_CONSTANT = 1
MASTER_BACKOFF_CEILING = 1
"""
KILLS = 200 if EVERYTHING else 8
POLICY = "[limits]\nbreaker_jobs = 100000\n" + "".join(
    rule(name=action, action=action, cause="memory", batch=f"*-{action}") for action in ("raise", "resubmit")
)


class Works:
    """Held jobs, half to be edited and half resubmitted, that each write their number into one file when they run."""

    def __init__(self, pool, name):
        self.pool, self.name, self.count = pool, name, 0
        self.ran = pool.home("alice") / f"{name}.ran"
        self.script = pool.write("alice", f"{name}.sh", f"#!/bin/sh\necho $1 >> {self.ran}\nsleep 1\n")

    def add(self, schedd=SCHEDD):
        for action in ("raise", "resubmit"):
            commands = {"executable": self.script, "arguments": self.count, "batch_name": f"{self.name}-{action}"}
            self.pool.submit_held_for_memory(commands, schedd=schedd)
            self.count += 1

    def assert_each_was_repaired_and_ran_once(self, medic):
        pool, ours = self.pool, f'regexp("^{self.name}-", JobBatchName)'
        wait_for(
            lambda: not pool.queue(ours) and not pool.queue(ours, SCHEDD2),
            lambda: f"empty queues: {pool.run('medic', 'condor_q', '-all', '-global')} {medic.get('actions?limit=9')}",
            timeout_s=180,
        )
        assert sorted(map(int, self.ran.read_text().split())) == list(range(self.count))

        def completed():
            ads = [ad for name in (SCHEDD, SCHEDD2) for ad in pool.history(f"{ours} && JobStatus == {COMPLETED}", name)]
            return len(ads) >= self.count and ads

        assert [ad["RequestMemory"] for ad in wait_for(completed, "history")] == [256] * self.count

        def outcomes():
            found = Counter(each["outcome"] for each in medic.get("actions?limit=10000")["actions"])
            return not found["pending"] + found["unknown"] and found

        assert wait_for(outcomes, "every outcome")["done"] == self.count

        def shown_completed():
            jobs = medic.get("jobs?state=completed&limit=10000")["jobs"]
            return sum((job["batch"] or "").startswith(f"{self.name}-") for job in jobs)

        wait_for(lambda: shown_completed() == self.count, lambda: f"{self.count} to be shown, not {shown_completed()}")


@contextmanager
def watched(pool, folder, settings=""):
    settings += "\ncall_timeout = 10\npoll_interval = 0.3"
    with (
        Controller(folder, env=pool.env(), policy=POLICY, settings=settings) as medic,
        Node(folder, NODE, medic, real=True, env=pool.env()) as node,
    ):
        medic.wait_until_in_sync(events=True)
        yield medic, node


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def schedd_status(medic, name=SCHEDD):
    return next(each for each in medic.get("status")["schedds"] if each["name"] == name)


def kill_a_child(medic, name, chance):
    def children():
        found = []
        for child in psutil.Process(medic.process.pid).children():
            with suppress(psutil.Error):
                found += [child] * (name in child.cmdline())
        return found

    with suppress(psutil.NoSuchProcess):
        chance.choice(wait_for(children, name)).kill()


@slow
@pytest.mark.parametrize("fault", ["hangs", "restarts"])
def test_a_schedd_fails_and_the_other_is_still_served(pool, tmp_path, fault):
    works = Works(pool, fault)
    with watched(pool, tmp_path) as (medic, node):
        medic.run("pause")
        works.add()
        schedd = pool.daemon("schedd")
        schedd.suspend()
        try:
            medic.run("resume")
            wait_for(lambda: schedd_status(medic)["error"], "the schedd to be out of sync")
            assert f"{SCHEDD} is not in sync" in medic.attention()
            works.add(SCHEDD2)
            wait_for(lambda: len(medic.get("actions?outcome=done")["actions"]) == 2, "the other schedd's repairs")
            node.wait_for_more()
        finally:
            schedd.resume() if fault == "hangs" else schedd.kill()
        medic.wait_until_in_sync()
        works.add()
        works.assert_each_was_repaired_and_ran_once(medic)
        node.audit()


@slow
def test_the_collector_is_down(pool, tmp_path):
    works = Works(pool, "collector")
    with watched(pool, tmp_path) as (medic, node):
        medic.run("pause")
        works.add()
        master = pool.daemon("collector").parent()
        with frozen(master):  # or it would start another at once
            pool.daemon("collector").kill()
            medic.run("resume")
            medic.wait_for_problem("collector")
            medic.stop()
            medic.start()
            medic.wait_for_problem("collector")
            assert len(medic.get("status")["schedds"]) == 2, "they are remembered"
            node.wait_for_more()
        medic.wait_until_in_sync()
        medic.wait_for_status(lambda status: not status["problems"])
        works.assert_each_was_repaired_and_ran_once(medic)
        node.audit()


@slow
def test_the_event_log_rotates_twice_between_polls(pool, tmp_path):
    works, log = Works(pool, "rotated"), pool.state / "log" / "EventLog"

    def rotate():
        """The schedd leaves that to the shadow of a job that runs."""
        before = log.stat().st_ino
        pool.submit({"hold": "true", "submit_event_notes": "x" * 4000}, count=60)
        pool.wait_for_status(pool.submit({"executable": "/bin/true"}), COMPLETED)
        assert log.stat().st_ino != before

    with watched(pool, tmp_path) as (medic, node):
        node.wait_for_more()
        with frozen(node.process), frozen(medic.process):
            rotate()
            works.add()  # into a file that will be gone before anyone reads it
            rotate()
            rotate()
        assert SCHEDD in medic.wait_for_notice("event_gap")
        works.assert_each_was_repaired_and_ran_once(medic)
        held = len(pool.queue())
        medic.wait_for_status(lambda status: status["jobs"]["held"] == held)
        node.audit()


@slow
def test_a_node_reports_the_jobs_and_events_of_another(pool, tmp_path):
    with watched(pool, tmp_path) as (medic, node):
        job = pool.submit({"arguments": "20 600"})
        ad = pool.wait_for_status(job, RUNNING)
        medic.wait_for_job(job, lambda found: found["attempts"] and found["attempts"][0]["samples"])
        liar = Node(tmp_path, "liar", medic, jobs=0, schedd=SCHEDD)
        run = liar.machine.begin(ad["GlobalJobId"], ["forged"], 1 << 20)
        run.started_ticks -= 12_000
        liar.machine.update(run, memory_mb=500_000, cpu_s=1)
        liar.log_file.write_text(
            f"009 ({ad['ClusterId']}.000.000) 2100-01-01T00:00:00Z Job was aborted.\n\tforged\n...\n"
        )
        with liar:
            assert "liar" in medic.wait_for_notice("forbidden")
            assert f"liar reports {job}" in medic.wait_for_notice("foreign_run")
            liar.wait_for_more(10)
            found = medic.job(job)
            (attempt,) = found["attempts"]
            assert (found["state"], found["actions"], attempt["node"]) == ("running", [], NODE)
            assert attempt["peak_memory_mb"] < 100 and "forged" not in str(found)
        node.audit()


def test_sigkills_at_random_moments(pool, tmp_path):
    chance, works, victims = random.Random(SEED), Works(pool, "kills"), []
    with (
        StandIn() as store,
        watched(pool, tmp_path, f'remote_write_url = "{store.url}"\nremote_write_interval = 1') as (medic, real),
        Node(tmp_path, "simulated", medic) as simulated,
    ):
        for kill in range(KILLS):
            if not victims:
                victims = chance.sample([medic, real, real, simulated, simulated, *["schedd_worker"] * 3], 8)
                if not kill or chance.random() < 0.7:  # the rest fall during start-up and recovery
                    medic.wait_until_in_sync()
            if victims[-1] in (medic, "schedd_worker"):
                works.add(chance.choice([SCHEDD, SCHEDD2]))
            simulated.log_events()
            time.sleep(chance.choice([0.05, 0.4, 1.5]) * chance.random())  # the random moment
            if isinstance(victim := victims.pop(), str):
                kill_a_child(medic, victim, chance)
            else:
                assert victim.stop(signal.SIGKILL) == -signal.SIGKILL, victim.log.read_text()
                victim.start()
        medic.wait_until_in_sync(events=True)
        works.add()
        works.assert_each_was_repaired_and_ran_once(medic)
        for node in (real, simulated):
            node.audit(stored_twice=True)
        assert "The controller was not stopped cleanly" in medic.attention()
        wait_for(lambda: store.series("htmedic_job_processes"), "series of real jobs")
        store.requests = list({request[2]: request for request in store.requests}.values())  # a kill repeats one
        for metric in ("htmedic_job_processes", "htmedic_node_cpus"):
            for points in store.series(metric).values():
                assert [time for time, _ in points] == sorted({time for time, _ in points})

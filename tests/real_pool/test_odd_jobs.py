"""Whatever is in one job's ad, it costs only that job. HTMEDIC_ODD_SEED gives other ads."""

import os
from urllib.parse import quote

import pytest

from tests.support.odd_ads import KNOWN, odd_ads
from tests.support.policies import rule
from tests.support.programs import Medic
from tests.support.real_pool import HELD, IDLE, SCHEDD, SUITE, cluster_of
from tests.support.waiting import wait_for

POOL_CONFIG = "DAEMON_LIST = MASTER COLLECTOR SCHEDD SCHEDD2 STARTD\n"  # with no negotiator, nothing starts
SETTINGS = f'schedds = ["{SCHEDD}"]\npoll_interval = 0.2\nschedd_budget = 1.0'
WHOLE_ADS = rule(name="held-too-long")  # a rule that removes has every attribute fetched
SEED = int(os.environ.get("HTMEDIC_ODD_SEED", 1))


def odd_job(pool, attributes):
    """Held for memory. The schedd itself refuses some attributes."""
    job = pool.submit_held_for_memory()
    for name, source in attributes.items():
        pool.run("alice", "condor_qedit", job.partition("#")[2], name, source, check=False)
    return job


def statuses(pool):
    rows = map(str.split, pool.run("medic", "condor_q", "-all", "-af", "ClusterId", "JobStatus").splitlines())
    return {int(cluster): int(status) for cluster, status in rows}


def wait_until_released(pool, jobs):
    wait_for(lambda: all(statuses(pool)[cluster_of(job)] == IDLE for job in jobs), lambda: f"{jobs}: {statuses(pool)}")


def test_a_job_that_cannot_be_read_is_named_explained_and_can_be_removed(pool, tmp_path):
    unparsed = {"RequestDisk": "{" * 600 + "1" + "}" * 600}
    oddities = [*KNOWN, unparsed] if SUITE == "trixie" else KNOWN  # 25 refuses that edit
    odd, plain = [odd_job(pool, each) for each in oddities], pool.submit_held_for_memory()
    with Medic(tmp_path, "controller", "--act", env=pool.env(), settings=SETTINGS) as medic:
        wait_until_released(pool, [plain])
        for job, attributes in zip(odd, oddities, strict=True):
            medic.wait_for_decision(job, "cannot be read")
            assert min(attributes) in medic.run("why", job).stdout and job in medic.log.read_text()
            assert statuses(pool)[cluster_of(job)] == HELD
        assert medic.log.read_text().count('"in sync"') == 1 and not medic.get("status")["problems"]
        medic.run("remove", *odd, "--yes")
        wait_for(lambda: list(statuses(pool)) == [cluster_of(plain)], lambda: f"their removal: {statuses(pool)}")


@pytest.mark.parametrize("batch", [0, pytest.param(1, marks=pytest.mark.long)])
def test_a_plain_hold_is_repaired_beside_each_odd_job(pool, tmp_path, batch):
    odd, plain = [], []
    for attributes in odd_ads(f"{SEED}.{batch}", 20):
        odd.append(odd_job(pool, attributes))
        plain.append(pool.submit_held_for_memory())
    with Medic(tmp_path, "controller", "--act", env=pool.env(), settings=SETTINGS) as medic:
        wait_until_released(pool, plain)
        for job in odd:
            medic.wait_for_job(job, lambda found: found["actions"] or found["decisions"])
            assert medic.get(f"jobs/{quote(job)}/why")["sentences"]
        wait_until_released(pool, [pool.submit_held_for_memory()])
        assert {*odd, *plain} <= {each["id"] for each in medic.json("jobs", "--limit", 100)["jobs"]}
        assert "out of sync" not in medic.log.read_text() and not medic.get("status")["problems"]
        assert medic.run("holds").stdout
        medic.run("hold", "--owner", "alice", "--yes")
        assert set(statuses(pool).values()) == {HELD}
        medic.run("remove", "--owner", "alice", "--yes")
        wait_for(lambda: not statuses(pool), lambda: f"an empty queue: {statuses(pool)}")


def test_a_job_that_forges_the_schedds_clock_ages_no_hold(pool, tmp_path):
    forger, plain = odd_job(pool, {"ServerTime": "9000000000"}), pool.submit_held_for_memory()
    with Medic(tmp_path, "controller", "--act", env=pool.env(), settings=SETTINGS):
        wait_until_released(pool, [forger, plain])


def test_an_ad_that_ends_a_worker_is_found_and_left(pool, tmp_path):
    """Its references are hidden in strings, so only an evaluation follows them, and that takes 2 ** 60 steps."""
    steps = {f"Step{number}": f'eval("Step{number + 1}") + eval("Step{number + 1}")' for number in range(60)}
    commands = {f"MY.{name}": source for name, source in (steps | {"Step60": "1", "HTMedic": 'eval("Step0")'}).items()}
    odd, plain = pool.submit_held_for_memory(commands), pool.submit_held_for_memory()
    with Medic(tmp_path, "controller", "--act", env=pool.env(), settings=SETTINGS, policy=WHOLE_ADS) as medic:
        wait_until_released(pool, [plain])
        medic.wait_for_decision(odd, "crashes HTCondor's bindings, or never ends")
        assert odd in medic.log.read_text()
        medic.run("remove", odd, "--yes")
        wait_for(lambda: list(statuses(pool)) == [cluster_of(plain)], "its removal")


def test_a_ladder_that_never_ends_delays_no_raise(pool, tmp_path):
    doubling = "; ".join(f"a{number + 1} = a{number} + a{number}" for number in range(60))
    ladder = {
        "MY.TransformOnEvict": '"RequestMemory"',
        "MY.TransformBody_RequestMemory": f'"EVALSET RequestMemory [a0 = 1; {doubling}].a60"',
        "MY.VacateReasonCode": 34,
    }
    jobs = [pool.submit_held_for_memory(ladder), pool.submit_held_for_memory()]
    with Medic(tmp_path, "controller", "--act", env=pool.env(), settings=SETTINGS):
        wait_until_released(pool, jobs)

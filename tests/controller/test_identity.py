"""An owner is a `User`, and a job is never taken for an earlier one that had its id."""

import classad2
import pytest

from htmedic.control.clock import read_clock
from htmedic.policy.facts import EventsLogged
from htmedic.pool.ads import HELD, IDLE
from htmedic.schedd.queue import ScheddError
from htmedic.store.state import StateStore
from htmedic.views.job import job as job_view
from htmedic.views.jobs import jobs as list_jobs
from htmedic.views.reading import open_reader
from htmedic.views.selection import EVERY_JOB
from tests.support.busy_pool import Program
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR, MINUTE, VirtualSchedd


def lose_the_spool(pool):
    pool.clock.now += MINUTE
    pool.schedd.jobs.clear()
    pool.schedd.former.clear()
    pool.schedd._last_cluster = 0


def test_a_job_of_another_domain_is_never_cloned(virtual_pool):
    pool = virtual_pool(rule(name="memory", action="resubmit"))
    job = pool.held_for_memory(attributes='Owner = "u"; User = "u@other.test"')
    pool.tend()
    preview, results = pool.by_hand("resubmit", job)
    assert "another domain" in preview.skipped[0].why and not results
    assert [each["User"] for each in pool.schedd.jobs.values()] == ["u@other.test"]


def test_an_owners_token_does_not_show_a_namesake_of_another_domain(virtual_pool, tmp_path):
    pool = virtual_pool(state_dir=tmp_path)
    pool.submit('Owner = "u"')
    pool.submit('Owner = "u"; User = "u@other.test"')
    pool.tend()
    for owner, cluster in (("u", 1), ("u@pool.example", 1), ("u@other.test", 2)):
        with open_reader(tmp_path, owner) as reader:
            seen = list_jobs(reader, EVERY_JOB).jobs
        assert [each.id for each in seen] == [f"{pool.schedd.name}#{cluster}.0"]


@pytest.mark.parametrize("owner", ["alice", "bob"])
def test_a_job_with_the_id_of_an_earlier_clone_has_no_part_in_its_lineage(virtual_pool, owner):
    pool = virtual_pool(rule(name="memory", action="resubmit"))
    pool.held_for_memory(2048, 'Owner = "alice"')
    pool.tend()
    assert pool.schedd.jobs[2, 0]["RequestMemory"] == 4096
    lose_the_spool(pool)
    pool.submit()
    pool.held_for_memory(128, f'Owner = "{owner}"')
    pool.tend()
    assert pool.schedd.jobs[3, 0]["RequestMemory"] == 256


@pytest.mark.parametrize("submit_event", ["logged", "lost"])
@pytest.mark.parametrize("controller", ["running", "stopped"])
def test_an_owner_never_sees_the_run_of_a_later_job_with_their_jobs_id(busy_pool, tmp_path, controller, submit_event):
    pool = busy_pool(nodes=1, state_dir=tmp_path)
    pool.submit(Program(HOUR, memory_mb=100), Cmd="/home/alice/own")
    pool.run(MINUTE)
    pool.machines[0].stays.clear()
    lose_the_spool(pool)
    if controller == "stopped":
        pool.controller.restart()
    later = pool.submit(Program(HOUR, memory_mb=777), Owner="bob", Cmd="/home/bob/secret")
    if submit_event == "lost":
        pool.schedd.log.clear()
        pool._waiting[1, 0] = later
    pool.controller.work()
    pool.run(2 * MINUTE)
    with open_reader(tmp_path, "alice") as alice, open_reader(tmp_path, "bob") as bob:
        alices, bobs = job_view(alice, "1.0"), job_view(bob, "1.0")
    assert (len(alices.attempts), len(bobs.attempts)) == (1, 1)
    assert (alices.attempts[0].peak_memory_mb, bobs.attempts[0].peak_memory_mb) == (100, 777)
    assert "bob" not in alices.model_dump_json() and "alice" not in bobs.model_dump_json()


@pytest.mark.parametrize("restarted", [False, True])
def test_a_renamed_schedd_keeps_its_jobs_once_with_their_attempts(virtual_pool, restarted):
    pool = virtual_pool(rule(name="memory", max_attempts=2))
    job, _ = pool.held_for_memory(), pool.submit(count=2)
    pool.tend()
    queues = pool.controller.queues
    old_name, pool.schedd.name = pool.schedd.name, f"renamed-{pool.schedd.name}"
    queues[pool.schedd.name], queues[old_name] = pool.schedd, Gone(old_name)
    pool.controller.schedds = lambda: [pool.schedd.name]
    if restarted:
        pool.restart()
    for _ in range(3):
        pool.tend(after_s=2 * MINUTE)
    assert sorted(each.id for each in list_jobs(pool.controller.reader, EVERY_JOB).jobs) == [
        f"{pool.schedd.name}#{local_id}" for local_id in ("1.0", "2.0", "2.1")
    ]
    assert list(pool.controller.drivers.loops) == [pool.schedd.name]
    for status in (IDLE, HELD):
        pool.kill_for_memory(job)
        pool.tend()
        assert (job["JobStatus"], job["RequestMemory"]) == (status, 4096)
    assert len(pool.job(job).attempts) == 3


class Gone:
    def __init__(self, name):
        self.name = name

    def query(self, *_):
        raise ScheddError(f"{self.name} is not in the pool")

    settings = query


def test_two_schedds_with_like_jobs_are_not_taken_for_one(virtual_pool):
    pool = virtual_pool()
    second = VirtualSchedd([], pool.clock)
    for schedd in (pool.schedd, second):
        schedd.submit({"Owner": "alice"}, count=3)
    pool.tend()
    pool.controller.queues[second.name] = second
    for _ in range(3):
        pool.tend(after_s=2 * MINUTE)
    assert len(list_jobs(pool.controller.reader, EVERY_JOB).jobs) == 6


def test_one_forged_job_does_not_rename_a_schedd_that_is_briefly_silent(virtual_pool):
    pool = virtual_pool()
    second = pool.controller.queues["second"] = VirtualSchedd([], pool.clock)
    second.name = "second"
    first, *_ = pool.submit(count=5)
    pool.tend()
    second.submit()[0].update({name: first[name] for name in ("QDate", "GlobalJobId")})
    pool.controller.queues[pool.schedd.name] = Gone(pool.schedd.name)
    pool.restart()
    pool.tend(after_s=10)
    assert not pool.controller.drivers.renamed


def test_a_forged_submit_time_does_not_give_one_owner_anothers_job(virtual_pool, tmp_path):
    pool = virtual_pool(act=False, state_dir=tmp_path)
    first = pool.held(26, 1, "a private matter", 'Owner = "alice"')
    pool.tend()
    lose_the_spool(pool)
    pool.submit('Owner = "bob"')[0]["QDate"] = first["QDate"]
    pool.schedd.log.clear()
    pool.restart()
    pool.tend()
    with open_reader(tmp_path, "alice") as alice, open_reader(tmp_path, "bob") as bob:
        assert ["private" in job_view(each, "1.0").model_dump_json() for each in (alice, bob)] == [True, False]


def test_a_submit_time_that_is_an_expression_makes_no_new_jobs(virtual_pool):
    pool = virtual_pool()
    job = pool.held_for_memory()
    job["QDate"] = classad2.ExprTree("1800000000 + random(1000000)")
    for _ in range(4):
        pool.tend(after_s=1000)
    assert len(list_jobs(pool.controller.reader, EVERY_JOB).jobs) == 1
    assert job["JobStatus"] == HELD and "QDate is not a plain number" in pool.why(job)


def test_a_lost_job_is_not_kept_alive_by_an_earlier_one_in_history(virtual_pool):
    pool = virtual_pool()
    pool.schedd.finish(pool.start(*pool.submit('Owner = "alice"')))
    history = list(pool.schedd.former)
    lose_the_spool(pool)
    (job,) = pool.submit('Owner = "bob"')
    pool.tend()
    lose_the_spool(pool)
    pool.schedd.former += history
    pool.restart()
    for _ in range(3):
        pool.tend(after_s=MINUTE)
    assert (pool.job(job).owner, pool.job(job).state) == ("bob", "unknown")


def test_a_job_that_only_events_had_told_of_is_looked_up_after_a_restart(virtual_pool):
    pool = virtual_pool()
    pool.tend()
    job = pool.start(*pool.submit('JobBatchName = "brief"'))
    pool.schedd.finish(job)
    pool.controller.engine.take(EventsLogged(pool.schedd.name, pool.schedd.new_events()), read_clock())
    StateStore(pool.controller.db).save(pool.controller.engine.pool.changes, {}, {}, pool.clock.now)
    pool.restart()
    assert pool.job(job).batch is None
    pool.tend(), pool.tend()
    assert pool.job(job).batch == "brief"

"""What a filter reaches, and what takes an id."""

import time

import pytest

from htmedic.operations.selecting import Found
from htmedic.pool.ads import HELD, IDLE, JobAd
from htmedic.pool.inspections import Inspection
from htmedic.schedd.queue import Verb
from htmedic_protocol.jobid import parse_job_id
from tests.support.policies import rule
from tests.support.virtual_pool import HOUR

NIGHTLY = 'Owner = "alice"; JobBatchName = "nightly"'
FILTERS = [{"batch": "nightly"}, {"cluster": 1}, {"owner": "alice"}, {"constraint": "ClusterId == 1"}]


@pytest.fixture
def pool(virtual_pool):
    return virtual_pool(act=False)


def preview(pool, action, **selection):
    pool.tend()
    return pool.controller.preview(action, **selection)


def act(pool, action, **selection):
    return [each.outcome for each in pool.controller.apply(preview(pool, action, **selection))]


@pytest.mark.parametrize("selection", FILTERS, ids=str)
def test_a_filter_brings_back_what_a_person_has_just_removed_and_only_once(pool, selection):
    pool.submit(NIGHTLY, count=2), pool.submit('Owner = "bob"')
    act(pool, "remove", ids=["1", "2"])
    assert [act(pool, "resubmit", **selection) for _ in range(2)] == [["done", "done"], []]


@pytest.mark.parametrize("selection", FILTERS, ids=str)
@pytest.mark.parametrize("ending", ["its owner removed it", "it failed", "it was removed yesterday"])
def test_any_other_job_that_has_left_needs_an_id_or_a_state(pool, selection, ending):
    (job,) = pool.submit(NIGHTLY)
    if ending == "its owner removed it":
        pool.schedd.act(Verb.REMOVE, "true", "via condor_rm")
    elif ending == "it failed":
        pool.schedd.finish(pool.start(job), exit_code=1)
    else:
        act(pool, "remove", ids=["1"])
        pool.tend(after_s=25 * HOUR)
    nothing = preview(pool, "resubmit", **selection)
    assert nothing.count == 0 and "give its id, or --state failed, removed" in nothing.summary[0]
    assert preview(pool, "resubmit", state=["failed", "removed"], **selection).count == 1
    assert preview(pool, "resubmit", ids=["1.0"]).count == 1


def test_so_does_one_that_a_rule_removed(virtual_pool):
    pool = virtual_pool(rule(action="remove", cause="memory", mode="act"))
    pool.held_for_memory(attributes=NIGHTLY)
    assert (preview(pool, "resubmit", batch="nightly").count, pool.actions()) == (0, [("remove", "done")])


@pytest.mark.parametrize("attributes", [NIGHTLY, 'Owner = "alice"'], ids=["named", "unnamed"])
@pytest.mark.parametrize("newer", ["is queued", "has completed", "has left no history"])
def test_a_removed_job_stays_so_once_its_batch_has_been_submitted_anew(pool, attributes, newer):
    pool.submit(attributes)
    act(pool, "remove", ids=["1"])
    (job,) = pool.submit(attributes)
    pool.tend(after_s=60)
    if newer != "is queued":
        pool.schedd.finish(pool.start(job))
        pool.tend()
    if newer == "has left no history":
        pool.schedd.former.clear()
    previewed = preview(pool, "resubmit", owner="alice")
    assert previewed.count == 0 and "newer submission" in previewed.summary[0]


def test_neither_a_cluster_of_the_same_removal_nor_a_copy_nor_another_owners_is_a_newer_submission(pool):
    pool.submit(NIGHTLY, count=2), pool.submit(NIGHTLY)
    act(pool, "remove", batch="nightly")
    pool.submit('Owner = "bob"; JobBatchName = "nightly"')
    act(pool, "resubmit", ids=["1.0"])
    assert act(pool, "resubmit", batch="nightly") == ["done", "done"]


def test_a_release_by_filter_lowers_only_a_request_that_is_beyond_every_slot(pool):
    jobs = [pool.held_for_memory(mb) for mb in (1024, 16384, 500 * 1024)]
    previewed = preview(pool, "release", cause="memory", memory_mb=4096)
    assert "use htmedic edit" in previewed.skipped[0].why
    pool.controller.apply(previewed)
    assert [(job["JobStatus"], job["RequestMemory"]) for job in jobs] == [(IDLE, 4096), (HELD, 16384), (IDLE, 4096)]


def test_a_resubmit_by_filter_does_not_lower_a_request_either(pool):
    pool.schedd.finish(pool.start(*pool.submit("RequestMemory = 4096")), exit_code=1)
    assert "does not lower" in preview(pool, "resubmit", state="failed", memory_mb=512).skipped[0].why


@pytest.mark.parametrize(
    ("selection", "code"),
    [({"owner": "alice"}, 34), ({"batch": "nightly"}, 34), ({"state": "held"}, 1), ({"cause": "memory"}, 1)],
    ids=str,
)
def test_a_hold_is_taken_over_only_by_a_filter_that_asks_for_held_jobs(pool, selection, code):
    job = pool.held_for_memory(attributes=NIGHTLY)
    act(pool, "hold", **selection)
    assert job["HoldReasonCode"] == code


def test_thousands_of_ids_are_looked_up_in_one_pass():
    found = Found(jobs=[("ap", Inspection(JobAd(1, proc, 0, IDLE), "")) for proc in range(20_000)])
    ids = [parse_job_id(text) for text in ("1", "2", "other#1.0", *(f"1.{proc}" for proc in range(20_000)))]
    began = time.process_time()
    schedds = found.schedds_with(ids)
    assert time.process_time() - began < 2
    assert list(schedds.values()) == [["ap"], [], [], *[["ap"]] * 20_000]

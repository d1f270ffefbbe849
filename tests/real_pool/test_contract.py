"""What htmedic relies on a schedd to do. The real one and the simulated one take the same tests."""

import pytest

from htmedic.pool.ads import HELD, IDLE, REMOVED
from htmedic.schedd import reading
from htmedic.schedd.condor import CondorQueue
from htmedic.schedd.constraints import these_jobs, these_jobs_if, to_change
from htmedic.schedd.queue import AdKind, ScheddError, Verb
from htmedic.schedd.worker import Worker
from htmedic.simulator.schedd import SimulatedSchedd, slot_ad
from tests.support.real_pool import SCHEDD
from tests.support.waiting import wait_for


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.pool)])
def check(request, monkeypatch):
    """Runs a function of a queue. The bindings read their configuration once, so the real one needs a process."""
    if request.param == "simulated":
        yield lambda clause: clause(SimulatedSchedd(SCHEDD, [slot_ad("node", 8192)]))
        return
    for name, value in request.getfixturevalue("pool").env().items():
        monkeypatch.setenv(name, value)
    with Worker(CondorQueue(SCHEDD), SCHEDD) as worker:
        yield worker.call_and_wait


def submit(queue, **attributes):
    cluster = queue.submit_held({"Requirements": "false", "RequestMemory": "100"} | attributes)
    return f"ClusterId == {cluster} && ProcId == 0"


def one(queue, job, *projection):
    (ad,) = queue.query(job, projection)
    return ad


def a_submit_is_held_and_keeps_its_text(queue):
    source = '"a \\"b\\" c\\d é"'
    ad = one(queue, submit(queue, Odd=source))
    assert (ad["JobStatus"], ad["HoldReasonCode"], ad["NumHolds"]) == (HELD, 15, 1)
    assert (reading.old_syntax(ad)["Odd"], ad["Odd"]) == (source, 'a "b" c\\d é')


def an_edit_is_a_compare_and_swap(queue):
    job = submit(queue)
    assert [queue.edit(f"{job} && RequestMemory == 100", "RequestMemory", "200") for _ in range(2)] == [1, 0]
    assert queue.edit(job, "ClusterId", "99999") == 0
    assert one(queue, job)["RequestMemory"] == 200


def a_constraint_names_exactly_its_jobs_however_many(queue):
    for number in range(30):
        submit(queue, Lot="7", **({"Mark": str(number)} if number % 3 else {}))
    marks = {(ad["ClusterId"], 0): ad.get("Mark") for ad in queue.query("Lot =?= 7", ["ClusterId", "Mark"])}
    for count in (4, 26):
        named = sorted(marks)[1:][:count]
        conditions = {job: (("Lot", 7), ("Mark", marks[job])) for job in named}
        conditions |= {named[0]: (("Lot", 7), ("Mark", None)), named[2]: (("Lot", 7), ("Mark", 3)), named[3]: ()}
        assert reading.local_ids(queue, these_jobs(named)) == set(named)
        assert reading.local_ids(queue, these_jobs_if(conditions)) == set(named) - {named[0], named[2]}
        assert queue.edit(to_change(conditions), "Seen", "true") == count - 2
    assert queue.act(Verb.REMOVE, to_change(conditions), "named") == count - 2
    wait_for(lambda: reading.former_ids(queue, these_jobs(named)) == set(named) - {named[0], named[2]}, "history")


def a_release_happens_once_and_records_its_reason(queue):
    job = submit(queue)
    assert [queue.act(Verb.RELEASE, job, 'why "so"\nthen') for _ in range(2)] == [1, 0]
    ad = one(queue, job)
    assert (ad["JobStatus"], ad["LastHoldReasonCode"]) == (IDLE, 15)
    assert ad["ReleaseReason"].startswith("why 'so' then (by user ")


def a_second_hold_replaces_the_first(queue):
    job = submit(queue)
    assert queue.act(Verb.HOLD, job, "mine", 7701) == 1
    ad = one(queue, job)
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"], ad["NumHolds"]) == (1, 7701, 2)


def the_first_removals_reason_stands_while_a_job_is_pinned(queue):
    job = submit(queue, LeaveJobInQueue=f"JobStatus == {REMOVED}")
    assert [queue.act(Verb.REMOVE, job, reason) for reason in ("first", "second")] == [1, 0]
    assert one(queue, job)["RemoveReason"].startswith("first")
    assert queue.edit(job, "LeaveJobInQueue", "false") == 1
    (ad,) = wait_for(lambda: not queue.query(job) and queue.history(job, ["JobStatus", "RemoveReason"], 5), "history")
    assert (ad["JobStatus"], ad["RemoveReason"][:5]) == (REMOVED, "first")


def only_a_running_job_is_vacated(queue):
    job = submit(queue)
    assert (queue.act(Verb.VACATE, job, "move"), one(queue, job)["JobStatus"]) == (0, HELD)


def a_projection_brings_what_its_expressions_need(queue):
    ad = one(queue, submit(queue, RequestMemory="Base * 2", Base="50", Other="1"), "RequestMemory", "ServerTime")
    assert (ad.eval("RequestMemory"), "Other" in ad, ad["ServerTime"] > 0) == (100, False, True)


def a_bad_constraint_is_an_error(queue):
    with pytest.raises(ScheddError):
        queue.query("((", [])


def slots_give_their_full_size(queue):
    assert [slot["TotalSlotMemory"] for slot in queue.slots("true", ["TotalSlotMemory"])] == [8192]


def the_collector_has_the_schedds_ad_and_what_is_not_set_is_left_out(queue):
    assert [ad["Name"] for ad in queue.pool_ads(AdKind.SCHEDD, f'Name == "{SCHEDD}"', ["Name"])] == [SCHEDD]
    assert (queue.settings(AdKind.SCHEDD, ["FLOCK_TO", "NO_SUCH_SETTING"]), queue.capped_owners()) == ({}, [])


def a_projection_brings_what_it_refers_to_and_unparse_finds_any_attribute(queue):
    job = submit(queue, Wish="TARGET.Memory > Least", Least="5")
    assert one(queue, f'{job} && unparse(Wish) =!= ""', "Wish")["Least"] == 5
    assert queue.query(f'{job} && unparse(Lacking) =!= ""', ["ProcId"]) == []


def an_ad_is_found_by_the_time_of_its_submit_event_but_not_for_another_job_with_its_id(queue):
    ad = one(queue, submit(queue), "ClusterId", "QDate")
    found = [reading.whole_ad(queue, (ad["ClusterId"], 0), ad["QDate"] + later) for later in (-1, 0, 2, 3600)]
    assert [each is not None for each in found] == [False, True, True, False]


@pytest.mark.parametrize(
    "clause",
    [
        a_submit_is_held_and_keeps_its_text,
        an_edit_is_a_compare_and_swap,
        a_constraint_names_exactly_its_jobs_however_many,
        a_release_happens_once_and_records_its_reason,
        a_second_hold_replaces_the_first,
        the_first_removals_reason_stands_while_a_job_is_pinned,
        only_a_running_job_is_vacated,
        a_projection_brings_what_its_expressions_need,
        a_bad_constraint_is_an_error,
        slots_give_their_full_size,
        the_collector_has_the_schedds_ad_and_what_is_not_set_is_left_out,
        a_projection_brings_what_it_refers_to_and_unparse_finds_any_attribute,
        an_ad_is_found_by_the_time_of_its_submit_event_but_not_for_another_job_with_its_id,
    ],
)
def test_contract(check, clause):
    check(clause)

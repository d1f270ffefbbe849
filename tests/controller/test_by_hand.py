"""What a person's action does, and what they are told of it."""

import pytest

from htmedic.operations.whole_clusters import means_whole_clusters
from htmedic.policy.by_hand import Wish
from htmedic.pool.ads import HELD, IDLE
from htmedic.pool.holds import HELD_BY_HAND, HELD_BY_RULE
from htmedic.schedd.queue import ScheddError
from htmedic.views.selection import Selection
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.units import parse_request_mb
from tests.support.policies import rule

GB = 1024


@pytest.fixture
def pool(virtual_pool):
    return virtual_pool(act=False)


def preview(pool, action, memory_mb=None, as_owner=False, **selection):
    pool.tend()
    wish = Wish(action, "operator", memory_mb=memory_mb, as_owner=as_owner)
    return pool.controller.run(pool.controller.by_hand.preview(wish, Selection(**selection)))


def apply(pool, previewed):
    return pool.controller.run(pool.controller.by_hand.apply(previewed.preview, "operator"))


def test_a_preview_and_its_result_name_the_action_the_count_and_the_new_request(pool):
    pool.held_for_memory(1024), pool.held_for_memory(2048)
    previewed = preview(pool, "release", 4096, cause="memory")
    request = "with a request_memory of 4096 MB instead of 1024 MB to 2048 MB."
    assert (previewed.summary, previewed.irreversible) == ([f"2 jobs will be released, {request}"], [])
    assert apply(pool, previewed).summary == [f"2 jobs were released, {request}"]


def test_advice_that_removes_says_so(virtual_pool):
    pool = virtual_pool(rule(action="remove", cause="memory", mode="advise"), act=False)
    pool.held_for_memory()
    assert preview(pool, "advice", cause="memory").summary == ["1 job will be removed."]


def test_a_preview_says_that_a_dag_node_cannot_come_back_and_that_running_work_is_lost(pool):
    pool.start(*pool.submit('DAGManJobId = 99; DAGNodeName = "a"'))
    node, running = preview(pool, "remove", ids=["1.0"]).irreversible
    assert "cannot come back" in node and "DAG node" in node and "lose any work" in running


def test_an_action_that_its_schedd_does_not_confirm_is_said_to_be_finished_later_and_is(pool):
    def hang(_method, _call):
        pool.schedd.query = hang_up
        raise ScheddError("no answer")

    def hang_up(*_):
        raise ScheddError("no answer")

    job = pool.held_for_memory()
    previewed, pool.controller.hook = preview(pool, "release", ids=["1.0"]), hang
    assert "will finish that later" in apply(pool, previewed).summary[0]
    del pool.schedd.query
    pool.controller.hook = lambda _method, call: call()
    pool.tend(after_s=60)
    assert job["JobStatus"] == IDLE


@pytest.mark.parametrize("action", ["release", "resubmit", "edit"])
@pytest.mark.parametrize("attributes", ["", "Requirements = false"], ids=["a usual job", "one that matches nothing"])
def test_a_request_beyond_every_slot_is_refused(pool, action, attributes):
    pool.held_for_memory(attributes=attributes)
    refused = preview(pool, action, 500 * GB, ids=["1.0"])
    assert (refused.count, refused.skipped[0].refused) == (0, True)
    assert "500 GB is refused, as the largest slot that it could get has 64 GB" in refused.summary[0]
    assert preview(pool, action, 64 * GB, ids=["1.0"]).count == 1


def test_so_is_one_for_a_job_that_has_left_the_queue(pool):
    pool.schedd.finish(pool.start(*pool.submit()), exit_code=1)
    assert [preview(pool, "resubmit", mb, ids=["1.0"]).count for mb in (500 * GB, GB)] == [0, 1]


def test_slots_that_cannot_be_seen_are_warned_of(virtual_pool):
    pool = virtual_pool(act=False, slots=[])
    pool.held_for_memory()
    assert "slots cannot be seen" in preview(pool, "release", 500 * GB, ids=["1.0"]).jobs[0].warning


def test_an_owner_may_ask_up_to_the_ceiling_of_the_rule_for_their_jobs(virtual_pool):
    pool = virtual_pool(rule(action="raise", cause="memory", owner="bob", max_memory="4 GB", mode="advise"), act=False)
    pool.held_for_memory(attributes='Owner = "alice"'), pool.held_for_memory(attributes='Owner = "bob"')
    asks = [("alice", 32), ("alice", 33), ("bob", 4), ("bob", 5)]
    assert [preview(pool, "release", gb * GB, as_owner=True, owner=name).count for name, gb in asks] == [1, 0, 1, 0]
    assert "owner's token is 32 GB" in preview(pool, "edit", 500 * GB, as_owner=True, owner="alice").summary[0]
    assert preview(pool, "release", 40 * GB, owner="bob").count == 1


def test_a_slip_is_not_advised_and_can_be_lowered_again(virtual_pool):
    pool = virtual_pool("[limits]\ncheck_slots = false\n", act=False)
    job = pool.held_for_memory(1024)
    apply(pool, preview(pool, "release", 500 * GB, ids=["1.0"]))
    pool.tend()
    assert job["RequestMemory"] == 500 * GB and "request_memory = 512000" not in pool.why(job)
    assert "request_memory = 2048 MB" in pool.why(job) and "RequestMemory 2048" in pool.why(job)
    assert apply(pool, preview(pool, "edit", 2048, ids=["1.0"])).results[0].outcome == "done"
    assert (job["JobStatus"], job["RequestMemory"]) == (IDLE, 2048)


@pytest.mark.parametrize(("action", "status"), [("release", IDLE), ("edit", HELD)])
def test_a_request_below_the_known_need_is_granted_with_a_warning(pool, action, status):
    pool.held_for_memory(1024)
    previewed = preview(pool, action, 512, ids=["1.0"])
    assert "known to need more than 1024 MB" in previewed.jobs[0].warning
    apply(pool, previewed)
    assert [(ad["JobStatus"], ad["RequestMemory"]) for ad in pool.schedd.jobs.values()] == [(status, 512)]


def test_a_copy_may_ask_for_less_only_once_its_original_has_left_the_queue(pool):
    pool.held_for_memory(1024)
    assert "edit its request first" in preview(pool, "resubmit", 512, ids=["1.0"]).summary[0]
    apply(pool, preview(pool, "remove", ids=["1.0"]))
    apply(pool, preview(pool, "resubmit", 512, ids=["1.0"]))
    assert [ad["RequestMemory"] for ad in pool.schedd.jobs.values()] == [512]


@pytest.mark.parametrize("action", ["release", "edit"])
def test_lowering_yields_to_an_edit_that_the_owner_made_since_the_preview(pool, action):
    job = pool.held_for_memory(1024)
    previewed, job["RequestMemory"] = preview(pool, action, 512, ids=["1.0"]), 3000
    assert (apply(pool, previewed).results[0].outcome, job["RequestMemory"]) == ("superseded", 3000)


def test_an_edit_needs_a_figure_and_a_job_that_is_not_running(pool):
    pool.start(*pool.submit())
    assert "hold it first" in preview(pool, "edit", 512, ids=["1.0"]).skipped[0].why
    with pytest.raises(HtmedicError, match="needs the new request"):
        preview(pool, "edit", ids=["1.0"])


@pytest.mark.parametrize("typed", ["1.5", 1.5, " .5 "])
def test_a_fraction_with_no_unit_is_refused_with_what_to_write(typed):
    with pytest.raises(ValueError, match=r'has no unit.*5 GB"'):
        parse_request_mb(typed)


@pytest.mark.parametrize(
    ("action", "selection", "why"),
    [
        ("hold", {"owner": "alcie"}, 'No job matches owner "alcie"; did you mean "alice"?'),
        ("hold", {"batch": "nightyl"}, 'No job matches batch "nightyl"; did you mean "nightly"?'),
        ("hold", {"owner": "bob", "batch": "nightly"}, 'No job of bob matches batch "nightly".'),
        ("release", {"owner": "alice"}, '2 jobs in the queue match owner "alice", but none is held: 2 idle.'),
        ("remove", {"batch": "nightly", "state": "running"}, "but none is running: 2 idle."),
        ("remove", {"owner": "alice", "node": "far"}, 'but none of them matches node "far".'),
        ("remove", {"owner": "alice", "constraint": "false"}, 'matches constraint "false".'),
        ("remove", {"batch": "over"}, 'The jobs that match batch "over" have left the queue: 1 completed.'),
        ("release", {"cause": "disk"}, 'No held job in the queue matches cause "disk".'),
        ("hold", {"schedd": "nowhere"}, 'No schedd matches schedd "nowhere"; the pool has ap'),
        ("hold", {"ids": ["77.0"]}, "No job in the queue matches id 77.0."),
    ],
)
def test_selecting_nothing_says_why(pool, action, selection, why):
    pool.submit('Owner = "alice"; JobBatchName = "nightly"', count=2)
    job = pool.start(*pool.submit('Owner = "bob"; JobBatchName = "over"'))
    pool.tend()
    pool.schedd.finish(job)
    previewed = preview(pool, action, **selection)
    assert previewed.count == 0 and why in previewed.summary[0]


def test_an_owner_is_never_offered_the_names_of_others(pool):
    pool.submit('Owner = "alice"; JobBatchName = "secret"')
    for selection in ({}, {"batch": "secrets"}, {"ids": ["1.0"]}):
        told = preview(pool, "hold", as_owner=True, owner="alicia", **selection).summary[0]
        assert told.startswith("No job") and "did you mean" not in told and "idle" not in told


@pytest.mark.parametrize(("code", "subcode"), [(34, 102), (1, HELD_BY_RULE)], ids=["for memory", "by a rule"])
def test_holding_a_held_job_keeps_every_rule_from_releasing_it(pool, code, subcode):
    job = pool.held(code, subcode, "over cgroup memory limit of 128 megabytes")
    previewed = preview(pool, "hold", ids=["1.0"])
    assert "held already" in previewed.summary[1] and apply(pool, previewed).results[0].outcome == "done"
    pool.restart(rule(action="release", code=code))
    pool.tend(after_s=600)
    assert (job["JobStatus"], job["HoldReasonCode"], job["HoldReasonSubCode"]) == (HELD, 1, HELD_BY_HAND)
    assert preview(pool, "hold", ids=["1.0"]).skipped[0].why == "a person has held it already"


@pytest.mark.parametrize("history", [True, False], ids=["from history", "from the journal"])
def test_a_batch_that_was_removed_is_resubmitted_once_and_without_what_had_completed(pool, history):
    done, *_ = pool.submit('JobBatchName = "oops"', count=3)
    pool.schedd.finish(pool.start(done))
    apply(pool, preview(pool, "remove", batch="oops"))
    pool.tend()
    if not history:
        pool.schedd.former.clear()
    previewed = preview(pool, "resubmit", batch="oops")
    assert [job.id.partition("#")[2] for job in previewed.jobs] == ["1.1", "1.2"]
    assert {each.outcome for each in apply(pool, previewed).results} == {"done"}
    assert preview(pool, "resubmit", batch="oops").count == 0 and len(pool.schedd.jobs) == 2


def test_resubmitting_by_owner_alone_does_not_reach_into_history(pool):
    pool.schedd.finish(pool.start(*pool.submit()), exit_code=1)
    counts = [preview(pool, "resubmit", owner="simulated", state=state).count for state in ((), "failed")]
    assert counts == [0, 1]


@pytest.mark.parametrize(
    ("action", "selection", "whole"),
    [
        ("remove", {"ids": ["60"]}, True), ("hold", {"owner": "alice", "batch": "b"}, True),
        ("remove", {"constraint": "ClusterId == 60"}, True), ("release", {"batch": "b", "state": "held"}, True),
        ("remove", {"batch": "b", "state": "held"}, False), ("remove", {"cluster": 60, "cause": "memory"}, False),
        ("hold", {"cluster": 60, "node": "n"}, False), ("remove", {"constraint": "ProcId =!= 3"}, False),
        ("remove", {"constraint": 'eval("ProcId") =!= 0'}, False), ("remove", {"constraint": 'MY["ProcId"] =!= 0'}, False),
        ("remove", {"constraint": 'JobBatchName == "eval(scan[1])"'}, True),
        ("remove", {"range": "60.0-60.2"}, False), ("resubmit", {"ids": ["60"]}, False),
    ],
)  # fmt: skip
def test_only_a_selection_that_tells_no_jobs_of_a_cluster_apart_reaches_its_factory(action, selection, whole):
    assert means_whole_clusters(action, Selection(**selection)) is whole


@pytest.mark.parametrize("action", ["release", "resubmit"])
def test_the_summary_counts_the_holds_of_people_that_will_end(pool, action):
    pool.held_for_memory(), pool.held(1, 0, "mine")
    summary = preview(pool, action, owner="simulated").summary
    assert summary[1:] == ["1 job is on hold by a person's choice, and will now be free to run."]


def test_jobs_that_are_left_for_one_reason_are_one_sentence_whatever_their_copies(pool):
    pool.submit(count=2)
    apply(pool, preview(pool, "remove", ids=["1"]))
    apply(pool, preview(pool, "resubmit", ids=["1"]))
    told = preview(pool, "resubmit", ids=["1"]).summary
    assert told == ["2 jobs are left out, each because it has been resubmitted already."]


def test_a_removal_for_good_offers_no_undo_and_no_release(pool):
    pool.submit("JobUniverse = 11")
    assert not apply(pool, preview(pool, "remove", ids=["1"])).can_undo
    assert preview(pool, "resubmit", ids=["1"]).skipped[0].why.endswith("its owner must submit it anew")

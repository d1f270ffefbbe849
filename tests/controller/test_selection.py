"""A selection means the same jobs in a list, a preview and an action."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htmedic.operations.naming_owners import with_owner_in_the_pool
from htmedic.views.jobs import jobs
from htmedic.views.selection import Selection, literal
from htmedic_protocol.errors import HtmedicError
from tests.support.virtual_pool import VirtualPool

BATCHES = ["scan[1]", "scan1", "scan[[]1]", "scan*", "Scan1", "scan^", "a[", "!", None]
NODES = ["Node1.example", "node2.example"]
PATTERNS = st.text("scan[]1!^*?-S", min_size=1, max_size=8) | st.sampled_from(
    ["scan[1]*", "scan[!1]*", "scan[^1]*", "*", "*["]
)


@pytest.fixture(scope="module")
def pool():
    with VirtualPool(act=False) as pool:
        for number, batch in enumerate(BATCHES):
            names = {"Owner": ["al", "a[l]"][number % 2]} | ({"JobBatchName": batch} if batch else {})
            _idle, running, held = pool.schedd.submit(names | ({"DAGManJobId": 99} if number < 2 else {}), count=3)
            for ad in (running, held):
                pool.schedd.start(ad, f"slot{number}_{ad['ProcId']}@{NODES[number % 2]}", 128)
            pool.schedd.hold(held, [34, 13][number % 3 == 0], 102, "over")
        pool.tend()
        yield pool


def listed(pool, selection):
    return sorted(job.id for job in jobs(pool.controller.reader, selection).jobs)


def previewed(pool, selection):
    return sorted(job.id for job in pool.controller.preview("remove", **selection.given()).jobs)


@pytest.mark.parametrize("batch", list(filter(None, BATCHES)))
def test_a_name_selects_just_that_batch(pool, batch):
    own = [f"{pool.schedd.name}#{BATCHES.index(batch) + 1}.{proc}" for proc in range(3)]
    assert listed(pool, Selection(batch=literal(batch))) == previewed(pool, Selection(batch=literal(batch))) == own


def test_brackets_are_part_of_a_name_and_a_nodes_name_has_no_case(pool):
    assert {job.partition("#")[2] for job in previewed(pool, Selection(batch="scan[1]", node="NODE1.Example"))} == {
        "1.1",
        "1.2",
    }


@given(
    st.builds(
        Selection,
        batch=st.none() | PATTERNS | st.sampled_from(BATCHES),
        owner=st.sampled_from([None, None, "al", "a[l]", "a*", "a[l]*"]),
        node=st.sampled_from([None, None, "NODE1.example", "N*", "*2*"]),
        ran_on=st.sampled_from([None, None, None, "NODE1.example", "*2*"]),
        failed_on=st.sampled_from([None, None, None, "node2.example", "*"]),
        range=st.sampled_from([None, None, None, "1.1-1.2", "2.2-5.0"]),
        since=st.sampled_from([None, None, None, 1_800_000_000, 1_800_000_001]),
        schedd=st.sampled_from([None, "ap*", "other"]),
        state=st.lists(st.sampled_from(["idle", "running", "held"]), max_size=2, unique=True),
        cause=st.sampled_from([None, None, "memory", "transient"]),
        cluster=st.sampled_from([None, None, None, 1, 2]),
        dag=st.sampled_from([None, None, None, 99]),
    ).filter(Selection.given)
)
def test_any_selection_lists_the_jobs_that_it_would_act_on(pool, selection):
    assert listed(pool, selection) == previewed(pool, selection)
    assert Selection(**selection.given()) == selection


def test_a_list_has_a_job_that_has_left_a_node_and_an_action_does_not(virtual_pool):
    pool = virtual_pool(act=False)
    job = pool.start(*pool.submit())
    pool.schedd.requeue(job, 127)
    pool.tend(5)
    pool.schedd.start(job, "slot1@other.example", 128)
    pool.tend(5)
    on_the_node = Selection(node="node.example")
    assert len(listed(pool, on_the_node.for_a_list())) == 1
    assert previewed(pool, on_the_node) == []
    assert previewed(pool, Selection(failed_on="node.example")) == listed(pool, on_the_node.for_a_list())


def test_with_no_controller_the_queue_says_whom_a_name_means(virtual_pool):
    pool = virtual_pool(act=False)
    for owner in ("alice", "bob", "Bob"):
        pool.submit(f'Owner = "{owner}"', count=2)

    def meant(owner):
        return asyncio.run(with_owner_in_the_pool(pool.controller.command(), Selection(owner=owner))).owner

    assert [meant(each) for each in ("Alice ", "ALICE@pool.example", "Bob", "a*")] == ["alice", "alice", "Bob", "a*"]
    with pytest.raises(HtmedicError, match=r"Bob@pool\.example or bob@pool\.example"):
        meant("BOB")


@pytest.mark.parametrize("empty", ["group", "constraint", "owner"])
def test_an_empty_filter_is_refused_before_acting(virtual_pool, empty):
    pool = virtual_pool(act=False)
    pool.held_for_memory()
    pool.tend()
    with pytest.raises(HtmedicError, match="a filter is empty"):
        pool.controller.preview("remove", state="held", **{empty: ""})

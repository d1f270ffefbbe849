"""A selection means the same jobs in a list, a preview and an action."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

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


@pytest.mark.parametrize("empty", ["group", "constraint", "owner"])
def test_an_empty_filter_is_refused_before_acting(virtual_pool, empty):
    pool = virtual_pool(act=False)
    pool.held_for_memory()
    pool.tend()
    with pytest.raises(HtmedicError, match="a filter is empty"):
        pool.controller.preview("remove", state="held", **{empty: ""})

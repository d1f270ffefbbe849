import pytest

from htmedic.pool.ads import IDLE
from htmedic_protocol.errors import HtmedicError


@pytest.fixture
def pool(virtual_pool):
    pool = virtual_pool(act=False)
    pool.held_for_memory()
    pool.tend()
    return pool


def test_a_flood_of_previews_costs_only_its_maker_theirs(pool):
    waiting, *flood = (pool.controller.preview("release", who, ids=["1.0"]) for who in ["operator"] + ["script"] * 40)
    with pytest.raises(HtmedicError, match="expired"):
        pool.controller.apply(flood[0], "script")
    assert pool.controller.apply(waiting)[0].outcome == "done"


def test_two_people_who_confirm_a_resubmit_of_one_job_get_one_copy(pool):
    previews = {who: pool.controller.preview("resubmit", who, ids=["1.0"]) for who in ("day", "night")}
    outcomes = [pool.controller.apply(preview, who)[0].outcome for who, preview in previews.items()]
    assert (outcomes, [ad["JobStatus"] for ad in pool.schedd.jobs.values()]) == (["done", "superseded"], [IDLE])

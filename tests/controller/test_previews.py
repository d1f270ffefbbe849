from unittest import mock

import pytest

from htmedic.operations.by_hand import PREVIEW_LIFE_S
from htmedic.pool.ads import HELD, IDLE
from htmedic.schedd import reading
from htmedic.schedd.queue import ScheddError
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


def test_an_expired_preview_is_forgotten_without_being_asked_for(pool):
    preview = pool.controller.preview("remove", ids=["1.0"])
    pool.tend(after_s=PREVIEW_LIFE_S + 1)
    assert not pool.controller.by_hand._previews
    with pytest.raises(HtmedicError, match="expired"):
        pool.controller.apply(preview)


@pytest.mark.parametrize("action", ["release", "remove"])
def test_an_action_confirmed_after_its_schedd_has_stopped_is_journalled_as_failed(pool, monkeypatch, action):
    preview = pool.controller.preview(action, ids=["1.0"])
    with monkeypatch.context() as patch:
        patch.setattr(pool.schedd, "query", mock.Mock(side_effect=ScheddError("no answer")))
        pool.tend(after_s=2)
        (result,) = pool.controller.apply(preview)
    pool.tend(after_s=60)
    assert (result.outcome, result.detail) == ("failed", "no answer")
    assert (action, "failed") in pool.actions() and pool.schedd.jobs[1, 0]["JobStatus"] == HELD


def test_history_is_asked_about_thousands_of_clusters_in_parts():
    """HTCondor 25.10 and later refuse 100,000 bytes of arguments."""
    queue = mock.Mock(**{"query.return_value": [], "history.return_value": []})
    reading.find_ads(queue, [(9_000_000 + number, 0) for number in range(20_000)], ["ClusterId"])
    assert sum(call.args[2] for call in queue.history.call_args_list) == 20_000
    assert max(len(call.args[0]) for call in queue.history.call_args_list) < 50_000

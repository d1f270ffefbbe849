import asyncio

import pytest

from htmedic.operations.by_hand import Manual
from htmedic.pool.ads import IDLE
from htmedic_protocol.errors import HtmedicError
from tests.support.clinic import Clinic


def desk():
    clinic = Clinic(act=False)
    clinic.held_for_memory()
    manual = Manual(clinic.repairs, lambda: {clinic.schedd.name: clinic.worker})
    return clinic, manual, lambda action, who: asyncio.run(manual.preview(action, {"ids": ["1.0"]}, who))["preview"]


def test_a_flood_of_previews_costs_only_its_maker_theirs():
    _, manual, preview = desk()
    waiting, flood = preview("release", "operator"), [preview("release", "script") for _ in range(40)]
    with pytest.raises(HtmedicError, match="expired"):
        asyncio.run(manual.apply(flood[0], "script"))
    assert asyncio.run(manual.apply(waiting, "operator"))["results"][0]["outcome"] == "done"


def test_two_people_who_confirm_a_resubmit_of_one_job_get_one_copy():
    clinic, manual, preview = desk()
    keys = {who: preview("resubmit", who) for who in ("day", "night")}
    outcomes = [asyncio.run(manual.apply(key, who))["results"][0]["outcome"] for who, key in keys.items()]
    assert (outcomes, [ad["JobStatus"] for ad in clinic.schedd.jobs.values()]) == (["done", "superseded"], [IDLE])

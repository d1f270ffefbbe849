"""An order that the release left open, at whichever call it died, is finished once after the upgrade."""

from pathlib import Path

import classad2
import pytest

from htmedic.pool.ads import IDLE, REMOVED
from htmedic.schedd import reading
from htmedic.schedd.matching import SlotFinder
from tests.support import virtual_pool


@pytest.mark.parametrize(
    ("action", "by_hand", "idle_jobs"),
    [("raise", False, 1), ("resubmit", False, 1), ("remove", False, 0), ("resubmit", True, 1), ("remove", True, 0)],
)
def test_it_is_finished_once(release, tmp_path, monkeypatch, action, by_hand, idle_jobs):
    cases = release.script("crashes.py", action, by_hand, tmp_path)
    assert cases
    monkeypatch.setattr(reading, "slot_finder", SlotFinder())  # it remembers by name, and other tests use these names
    for case in cases:
        monkeypatch.setattr(virtual_pool, "_names", iter([case["schedd"]]))
        pool = virtual_pool.VirtualPool(case["policy"], act=not by_hand, state_dir=Path(case["folder"]))
        for _ in case["ads"]:
            pool.submit()  # uses up the cluster's number
        pool.schedd.jobs.clear()
        pool.schedd.log.clear()
        for ad in map(classad2.ClassAd, case["ads"]):
            pool.schedd.jobs[virtual_pool.local_id(ad)] = ad
        with pool:
            for _ in range(3):
                pool.tend(30)
            assert [outcome for _, outcome in pool.actions()] == ["done"], case
            left = [ad["JobStatus"] for ad in pool.schedd.jobs.values() if ad["JobStatus"] != REMOVED]
            assert left == [IDLE] * idle_jobs, case

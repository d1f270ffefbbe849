"""A query that one job's ad breaks still gives every job."""

import classad2
import pytest

from htmedic.schedd import odd_jobs
from htmedic.schedd.queue import ScheddError


@pytest.mark.parametrize("search_s", [3, -1])
def test_a_job_whose_submit_time_cannot_be_parsed_is_read_around_also_once_time_is_up(monkeypatch, search_s):
    monkeypatch.setattr(odd_jobs, "_SEARCH_S", search_s)
    queue = [classad2.ClassAd({"ClusterId": number, "ProcId": 0, "Owner": "alice", "QDate": 5}) for number in range(8)]
    unparsed = {1: "Cmd", 6: "QDate"}

    def fetch(constraint, projection):
        found = [ad for ad in queue if classad2.ExprTree(constraint).eval(ad) is True]
        if any(unparsed.get(ad["ClusterId"]) in projection for ad in found):
            raise ScheddError("Failed to fetch ads from schedd")
        return [classad2.ClassAd({name: ad[name] for name in projection if name in ad}) for ad in found]

    ads = odd_jobs.read_around(fetch, odd_jobs.OddJobs(), "true", ["ClusterId", "ProcId", "Owner", "QDate", "Cmd"])
    assert sorted(ad["ClusterId"] for ad in ads) == list(range(8))

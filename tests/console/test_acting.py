"""Previews and their confirmation, through the API of a running controller."""

import json
import re
from urllib.parse import quote

import pytest

from htmedic.pool.ads import HELD, IDLE, REMOVED
from tests.console.served_pool import AP, OTHER_AP


def preview(client, action, options=None, **selection):
    response = client.post("previews", json={"action": action, "selection": selection, **(options or {})})
    assert response.status_code == 200, response.text
    return response.json()


def apply(client, previewed):
    return client.post(f"previews/{previewed['preview']}/apply").json()


def outcomes(client, previewed):
    return {each["id"]: each["outcome"] for each in apply(client, previewed)["results"]}


def test_confirming_reaches_exactly_the_previewed_jobs_once_and_the_journal_says_who(served):
    operator, (first, second) = served.client_for("day-shift"), served.killed("exact", 2)
    previewed = preview(operator, "remove", {"reason": "abandoned"}, owner="exact", state="held")
    assert previewed["count"] == 2 and served.ad(first)["JobStatus"] == HELD
    (latecomer,) = served.killed("exact")
    apply(served.api, preview(served.api, "release", ids=[second]))
    assert "expired" in apply(served.client_for("someone-else"), previewed)["detail"]
    assert outcomes(operator, previewed) == {first: "done", second: "superseded"}
    assert [served.ad(job)["JobStatus"] for job in (first, second, latecomer)] == [REMOVED, IDLE, HELD]
    assert "has been applied" in apply(operator, previewed)["detail"]
    entries = served.get("actions", who="day-shift", outcome="done")["actions"]
    assert [(each["job"], each["kind"], each["reason"]) for each in entries] == [(first, "remove", "abandoned")]


def test_a_groups_advice_is_applied_on_both_schedds(served):
    jobs = [*served.killed("advised"), *served.killed("advised", schedd=OTHER_AP)]
    (group,) = served.get("hold-groups", owner="advised")["groups"]
    assert (group["count"], group["advised"]) == (2, 2)
    previewed = preview(served.api, "advice", owner="advised", group=group["group"])
    assert outcomes(served.api, previewed) == dict.fromkeys(jobs, "done")
    for job in jobs:
        assert served.ad(job)["JobStatus"] == IDLE and served.ad(job)["RequestMemory"] > 1024


def test_a_group_of_holds_with_no_reason_is_acted_on_by_the_error_that_it_shows(served):
    errors = ("the license server refused", "the scratch disk is broken")
    jobs = [served.held("silent", "Reason unspecified", 6, 0, error) for error in errors]
    groups = {group["reason"]: group["group"] for group in served.get("hold-groups", owner="silent")["groups"]}
    for job, error in zip(jobs, errors, strict=True):
        assert [each["id"] for each in preview(served.api, "release", group=groups[error])["jobs"]] == [job]


def test_a_job_and_its_resubmission_share_one_timeline(served):
    (job,) = served.killed("again")
    (result,) = apply(served.api, preview(served.api, "resubmit", {"memory_mb": 4096}, ids=[job]))["results"]
    copy = served.run(result["new_job"], [900, 3000, 2000], ending=0)
    served.wait_for_job(copy, lambda found: found["state"] == "completed" and found["attempts"][-1]["samples"])
    for either in (job, copy):
        timeline = served.get(f"jobs/{quote(either)}/timeline")
        assert [(each["job"], each["limit_mb"], each["peak_memory_mb"]) for each in timeline["attempts"]] == [
            (job, 1024, 1024),
            (copy, 4096, 3000),
        ]
        assert {"started", "held", "decision", "removed", "completed"} <= {mark["what"] for mark in timeline["marks"]}
    moments = [moment for attempt in timeline["attempts"] for moment in attempt["tree_times"]]
    trees = [served.get(f"jobs/{quote(copy)}/timeline", at=moment)["tree"]["processes"] for moment in moments]
    assert [child["memory_mb"] for _, child in trees] == [300, 600, 1000, 900, 3000, 2000]
    assert served.get(f"jobs/{quote(copy)}/ad")["ad"]["RequestMemory"] == "4096"


def test_a_token_for_one_owner_acts_on_no_other_job(served):
    (own,), (other,) = served.killed("limited"), served.killed("neighbour")
    limited = served.client_for("limited", owner="limited")
    for action in ("release", "resubmit", "remove", "advice"):
        for selection in ({"ids": [own, other]}, {"constraint": "true || true"}, {"schedd": AP}):
            previewed = preview(limited, action, **selection)
            assert [job["id"] for job in previewed["jobs"]] == [own] and "neighbour" not in str(previewed)
    assert limited.post("previews", json={"action": "hold", "selection": {"owner": "*"}}).status_code == 403
    assert limited.post("pause").status_code == 403


def test_a_token_for_one_owner_may_not_ask_for_more_than_the_policys_ceiling(served):
    (own,), limited = served.killed("greedy"), served.client_for("greedy", owner="greedy")
    (refused,) = preview(limited, "release", {"memory_mb": "33 GB"}, ids=[own])["skipped"]
    assert refused["refused"] and "owner's token is 32 GB" in refused["why"]
    assert (
        "has no unit"
        in limited.post("previews", json={"action": "edit", "selection": {"ids": [own]}, "memory_mb": 1.5}).text
    )


@pytest.mark.parametrize(
    ("selection", "cause"),
    [
        ({}, "no jobs were named"), ({"owner": ""}, "a filter is empty"), ({"ownr": "x"}, "ownr"), ({"ids": ["x"]}, "job id"),
        ({"constraint": "true) || (true"}, "not a ClassAd expression"), ({"ids": ["nowhere#1.0"]}, "no schedd named"),
        ({"ids": [], "owner": None}, "no jobs were named"), ({"constraint": " "}, "a filter is empty"),
    ],
)  # fmt: skip
def test_a_selection_that_might_mean_everything_is_refused(served, selection, cause):
    response = served.api.post("previews", json={"action": "remove", "selection": selection})
    assert response.status_code in (400, 422) and cause in response.text


def test_who_paused_and_who_resumed_is_kept(served):
    served.client_for("pauser").post("pause")
    assert served.get("status")["mode"] == "paused"
    served.client_for("resumer").post("resume")
    assert served.get("status")["mode"] == "advising"
    assert [(each["who"], each["paused"]) for each in served.get("pauses")["pauses"]] == [
        ("resumer", False),
        ("pauser", True),
    ]


@pytest.mark.parametrize("query", ["name=mixed", "cluster={}"])
def test_the_batch_page_resubmits_only_the_failed_jobs(served, query):
    owner = query[:4]
    jobs = [
        served.run(job, [100], ending=code)
        for job, code in zip(served.submit(owner, 3, JobBatchName="mixed"), (1, 0, 1), strict=True)
    ]
    served.wait_for_job(jobs[-1], lambda found: found["state"] == "failed")
    page = served.api.get(f"{served.url}/batch?owner={owner}&{query.format(served.ad(jobs[0])['ClusterId'])}").text
    selection = json.loads(re.search(r"data-act=\"resubmit\" data-selection='([^']*)'", page)[1])
    assert [job["id"] for job in preview(served.api, "resubmit", **selection)["jobs"]] == jobs[::2]


def test_an_action_forgives_a_spelling_but_gives_a_token_nobody_elses_jobs(served):
    jobs = {owner: served.submit(owner)[0] for owner in ("frank", "Frank", "grace")}
    for job in jobs.values():
        served.wait_for_job(job, bool)

    def preview(client, owner):
        answer = client.post("previews", json={"action": "hold", "selection": {"owner": owner}})
        return [job["id"] for job in answer.json()["jobs"]] if answer.is_success else answer.status_code

    assert preview(served.api, " Grace@pool.example") == [jobs["grace"]]
    assert preview(served.api, "Frank") == [jobs["Frank"]]
    assert preview(served.api, "FRANK") == 409
    franks, misspelt = served.client_for("f", owner="frank"), served.client_for("g", owner="GRACE")
    assert preview(franks, "FRANK") == preview(franks, "frank@pool.example") == [jobs["frank"]]
    assert preview(franks, "Frank") == preview(franks, "Grace") == preview(misspelt, "grace") == 403
    assert preview(misspelt, "GRACE") == []
    assert franks.get("jobs", params={"owner": "Frank"}).json()["total"] == 0

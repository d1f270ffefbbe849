"""Paging, sorting, groups of holds, and the spellings of an owner's name."""

import html
import re
from unittest.mock import Mock

import pytest

from htmedic.views import Ambiguous, holds
from htmedic.views.owners import Person, owner_among

PEOPLE = [
    Person("alice", "alice@pool.test"),
    Person("alice"),
    Person("bob", "bob@pool.test"),
    Person("Bob", "Bob@pool.test"),
    Person("carol", "carol@pool.test"),
    Person("carol@far.example", "carol@far.example"),
    Person("dave@far.example", "dave@far.example"),
    Person("erin"),
]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((typed, "alice") for typed in ("Alice", " alice ", "ALICE@Pool.Test", "alice@pool", "alice@ap.pool.test")),
        *(
            (typed, typed)
            for typed in ("bob", "Bob", "carol", "alice@pool.test", "alice@far.example", "ali", "A*", " ")
        ),
        ("Bob ", "Bob"),
        ("Carol@far.example", "carol@far.example"),
        ("dave", "dave@far.example"),
        ("erin@pool.test", "erin"),
    ],
)
def test_a_name_means_the_one_person_that_it_can(typed, meant):
    assert owner_among(typed, PEOPLE) == meant


@pytest.mark.parametrize(
    ("typed", "named"), [("BOB", "Bob@pool.test or bob@pool.test"), ("Carol", "carol@far.example or")]
)
def test_a_name_that_could_mean_several_people_names_them(typed, named):
    with pytest.raises(Ambiguous, match=named):
        owner_among(typed, PEOPLE)


@pytest.mark.parametrize("typed", ["Alice", "alice ", "alice@pool.test", "Alice@POOL.test"])
def test_every_list_forgives_the_spelling_of_an_owner(stored, typed):
    alice = {"user": "alice@pool.test", "batch": "b"}
    stored.entry(stored.job(1, state="held", hold_code=34, reason="over", problem="memory", **alice))
    stored.job(2, state="running", node="n1", peak_mb=10, **alice)
    stored.job(3, state="running", node="n1", peak_mb=10, owner="bob", batch="b")
    totals = {path: stored.get(path, owner=typed)["total"] for path in ("jobs", "holds", "hold-groups", "problems")}
    assert totals == {"jobs": 2, "holds": 1, "hold-groups": 1, "problems": 2}
    assert stored.get("batch", name="b", owner=typed)["total"] == 2
    assert [row["owner"] for row in stored.get("waste", owner=typed)["owners"]] == ["alice"]
    assert len(stored.get("actions", owner=typed)["actions"]) == 1


def test_a_group_of_holds_tells_the_plans_of_all_its_jobs_and_offers_the_advice(stored):
    for proc in range(230):
        job = stored.job(1, proc, "held", hold_code=34, reason="over", since=stored.now - 1000 + proc)
        advice = {"kind": "raise_and_release", "outcome": "advised", "rule": "memory"}
        stored.entry(job, **({"kind": "none", "outcome": "left", "reason": "opted out"} if proc < 210 else advice))
    (group,) = stored.get("hold-groups")["groups"]
    assert (group["advised"], group["sampled"], [*group["plans"].values()]) == (20, 230, [210, 20])
    assert all("Apply the advice" in stored.web.get(path).text for path in ("/", "/holds"))


def link(page, pattern):
    return html.unescape(re.search(pattern, page.text)[1])


def test_waste_pages_and_its_address_keeps_the_view(stored):
    for cluster in range(25):
        stored.job(cluster, state="running", node="n1", peak_mb=10 + cluster, batch=f"b{cluster}")
    following = link(stored.web.get("/waste?days=30&order=cores"), r'rel="next" href="([^"]*)"')
    assert following == "/waste?offset=20&order=cores&days=30"
    last = stored.web.get(following).text
    assert last.count('<tr id="batch-') == 5 and "21\N{EN DASH}25 of 25" in last
    assert [row["batch"] for row in stored.get("waste", offset=23)["batches"]] == ["b23", "b24"]


def test_the_column_for_sorts_the_way_that_it_says(stored):
    for cluster, age_s in ((1, 500), (2, 9000), (3, 20)):
        stored.job(cluster, since=stored.now - age_s)
    page = stored.web.get("/jobs")
    for order, clusters in (("descending", ["2", "1", "3"]), ("ascending", ["3", "1", "2"])):
        page = stored.web.get(link(page, r'href="([^"]*)">For<'))
        assert f"aria-sort={order}" in page.text
        assert re.findall(r'data-job="[^"]*#(\d)', page.text) == clusters


def test_a_flagged_count_opens_the_jobs_whose_present_run_was_flagged(stored):
    for cluster, state in enumerate(("running", "running", "completed")):
        job = stored.job(cluster, state=state, node="n1")
        for _ in range(2):
            stored.entry(job, kind="notify", rule="cores")
    stored.job(9, state="running", node="n1")
    flagged = link(stored.web.get("/"), r'href="([^"]*)">2 running jobs flagged')
    assert "<h2>2 jobs</h2>" in stored.web.get(flagged).text


def test_the_pages_keep_the_plans_of_a_large_group_and_count_its_jobs_afresh(stored, monkeypatch):
    monkeypatch.setattr("htmedic.views.holds._LARGE_GROUP", 1)
    monkeypatch.setattr("htmedic.console.kept._QUICK_S", -1)
    monkeypatch.setattr("htmedic.console.kept._REST", 1e9)
    monkeypatch.setattr(holds, "_plans", passes := Mock(wraps=holds._plans))
    stored.job(1, 0, "held", hold_code=34, reason="over")
    for proc in (1, 2):
        stored.job(1, proc, "held", hold_code=34, reason="over")
        assert all(f"{proc + 1} jobs" in stored.web.get(path).text for path in ("/", "/holds"))
    assert passes.call_count == 1

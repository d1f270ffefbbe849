"""Every page, as HTML."""

import html
import itertools
import re
import time
from collections import Counter

import pytest

from htmedic.console import node_pages
from htmedic.console.kept import Kept
from htmedic.pool.usage import Usage
from tests.console.filled_store import IN_SYNC
from tests.support.waiting import wait_for

MARKUP = """<img src=x onerror="alert('1')"> &amp; {{7*7}} ?#/%*"""


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def test_every_link_leads_to_a_page_and_users_text_stays_text(stored):
    schedd = "second@ap.example"
    stored.report(schedds=[IN_SYNC, IN_SYNC | {"name": schedd}])
    stored.node("n1", problems=(MARKUP,), missing_batches=2, last_gap=stored.now, clock_offset_s=9)
    names = {"owner": MARKUP, "batch": MARKUP, "command": MARKUP, "dag_id": 1, "dag_node": MARKUP, "schedd": schedd}
    stored.job(1, state="running", schedd=schedd, owner=None, request_memory_mb=None, request_cpus=None)
    stored.job(2, 0, "running", "n1", 100, **names)
    held = stored.job(3, 0, "held", "no-agent", hold_code=26, reason=f"{MARKUP}\u202e\x1b[2J", **names)
    stored.entry(
        held, outcome="advised", reason=MARKUP, detail=MARKUP, evidence_codes='[["words", {"words": "<img src=x>"}]]'
    )
    stored.save(usage=[Usage(int(stored.now // 3600), schedd, "", "cluster 1", 128, *[1] * 15)])
    seen, waiting, shapes, showing = set(), ["/"], Counter(), set()
    while waiting:
        path = waiting.pop()
        response = stored.web.get(path)
        assert response.status_code == 200, (path, text_of(response))
        if "html" not in response.headers["content-type"]:
            continue
        assert not re.search("<img src=x|\u202e|\x1b|\\bNone\\b(?! of| has)", response.text), path
        assert max(Counter(re.findall(r' id="([^"]*)"', response.text)).values()) == 1, path
        showing |= {path.partition("?")[0]} if MARKUP in text_of(response) else set()
        for link in set(map(html.unescape, re.findall(r'href="(/[^"#]*)', response.text))) - seen:
            shape = (link.partition("?")[0], *sorted(re.findall(r"(\w+)=", link)))
            seen.add(link)
            shapes[shape] += 1
            waiting += [link] * (shapes[shape] <= 2 and (len(shape) <= 3 or shape[0] == "/batch"))
    assert showing >= {
        "/",
        "/holds",
        "/jobs",
        f"/jobs/{schedd}/3.0",
        "/batch",
        "/nodes",
        "/nodes/n1",
        "/actions",
        "/waste",
    }


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("/", "Run htmedic doctor"), ("/holds", "No job is held"), ("/holds?owner=x", "See all holds"),
        ("/jobs", "No job is known yet"), ("/jobs?offset=50", "Clear the filters"), ("/nodes", "Install htmedic-agent"),
        ("/waste", "No job has run"), ("/actions", "Nothing has been done"), ("/policy", "Start htmedic with --act"),
        ("/jobs/9.0", "No job 9.0 is known"), ("/jobs?state=stuck", "Input should be"), ("/nowhere", "nothing at this address"),
    ],
)  # fmt: skip
def test_an_empty_or_wrong_page_says_what_to_do(stored, path, advice):
    stored.report(schedds=[])
    assert advice in text_of(stored.web.get(path))


def test_every_page_has_the_mode_and_says_when_its_figures_are_old(stored):
    assert "stored nothing lately" not in stored.web.get("/jobs").text
    stored.report(updated=stored.now - 7200, breaker_open=True)
    stored.save({"paused": {"who": "kim", "since": stored.now}})
    for path in ("/", "/holds", "/jobs", "/nodes", "/waste", "/actions", "/policy"):
        header, _, rest = text_of(stored.web.get(path)).partition("Resume")
        assert "breaker open paused" in header and "stored nothing lately" in rest and "Figures from 2h" in rest


def test_a_list_is_paged_with_its_filters_and_a_search_for_an_id_opens_the_job(stored):
    for proc in range(60):
        stored.job(1, proc)
    first = stored.web.get("/jobs?owner=alice&sort=id")
    second = stored.web.get(html.unescape(re.search(r'rel="next" href="([^"]*)"', first.text)[1]))
    assert re.findall(r'data-job="[^#]*#1\.(\d+)"', first.text + second.text) == [str(proc) for proc in range(60)]
    assert "51\N{EN DASH}60 of 60" in second.text and 'rel="next"' not in second.text
    assert stored.web.get("/jobs?search=1.7").url.path == "/jobs/ap.example/1.7"


def test_the_charts_library_comes_from_the_installed_package_and_no_other_file_is_served(stored):
    assert "plotly.js v" in stored.client().get("/static/any/plotly.min.js").text[:100]
    for name in ("app.py", "..%2Fapp.py"):
        assert stored.client().get(f"/static/any/{name}").status_code == 404


def test_a_large_fleets_tiles_still_show_every_node_in_trouble(stored, monkeypatch):
    monkeypatch.setattr(node_pages, "_TILES", 3)
    for number in range(9):
        stored.node(f"n{number}", silent_s=1000 * (number == 4))
    page = stored.web.get("/nodes").text
    assert re.findall(r'tabindex="-1" href="/nodes/(\w+)', page) == ["n0", "n4", "n6"]
    assert re.findall(r'id="node-(\w+)', page)[:2] == ["n4", "n0"]


def test_a_slow_answer_is_shown_with_its_age_while_the_next_is_made():
    now, answers = [0.0], itertools.count()

    def taking(seconds):
        return lambda: now.append(now[-1] + seconds) or next(answers)

    kept = Kept(lambda: now[-1])
    assert [kept.get("quick", taking(0)).value for _ in range(2)] == [0, 1]
    assert [kept.get("slow", taking(1))[:2] for _ in range(2)] == [(2, 0), (2, 0)]
    now.append(60)
    assert kept.get("slow", taking(1)).value == 2
    wait_for(lambda: kept.get("slow", taking(1))[:2] == (3, 60), "the next answer")
    now.append(86400)
    assert kept.get("slow", taking(1)).value == 4


def test_a_page_says_when_its_groups_are_older_than_its_figures(stored):
    assert "groups and plans from" not in text_of(stored.web.get("/"))
    stored.app._app.app.state.kept = Kept(itertools.count(time.time() - 150, 0.2).__next__)
    assert "groups and plans from 2m" in text_of(stored.web.get("/"))


def test_a_kept_answer_is_not_shown_to_a_token_for_one_owner(stored, monkeypatch):
    monkeypatch.setattr("htmedic.console.kept._QUICK_S", -1)
    stored.job(1, 0, "running", "n1", 100, owner="zelda")
    assert "zelda" in stored.web.get("/waste").text
    assert "zelda" not in stored.client_for("alice", owner="alice").get("/waste").text

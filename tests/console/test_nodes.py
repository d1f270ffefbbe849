import html
import json
import re

import pytest
from click.testing import CliRunner

from htmedic.cli import htmedic
from htmedic.pool.families import Suspect
from htmedic.pool.jobs import Attempt, Ending
from htmedic.pool.node_choices import NodeChoice
from htmedic.store.node_choices import write_choice

HOLE = "hole.site-a.example"


def failed_there(stored, cluster, state, how=None, **fields):
    """It then went on to another node."""
    job = stored.job(cluster, state=state, node="sound.site-a.example", **fields)
    how = how or {"ending": Ending.EVICTED, "exit_code": 127}
    job.attempts.insert(0, Attempt(1, stored.now - 800, HOLE, f"slot1@{HOLE}", ended=stored.now - 790, **how))
    stored.save(jobs={job})


@pytest.fixture
def harmed(stored):
    for cluster in range(1, 7):
        failed_there(stored, cluster, "completed")
    failed_there(stored, 7, "running", {"ending": Ending.EVICTED, "verdict": "victim"}, owner="bob")
    failed_there(stored, 8, "idle", {"ending": Ending.EVICTED, "hold_code": 1024, "reason": "<b>no scratch</b>"})
    failed_there(stored, 9, "completed", {"ending": Ending.EVICTED, "hold_code": 1015})  # only preempted
    stored.job(10, state="running", node=HOLE)
    found = Suspect(HOLE, "black_hole", stored.now - 700, int(stored.now + 99), stored.now - 800, 5, 5, 9, [], True, [])
    stored.save(suspects={HOLE: found})
    return stored


def cli(stored, *words):
    return CliRunner().invoke(htmedic, ["nodes", *words, "--state-dir", str(stored.state_dir)])


def test_an_owner_is_not_told_how_many_jobs_of_others_a_node_has_harmed(harmed):
    harmed.save({"watched": [[harmed.now - 30 * 86400, harmed.now]]})
    bob = harmed.client_for("bob", owner="bob")
    (suspect,) = bob.get("/api/v1/suspects").json()["suspects"]
    assert suspect["harmed"] == 1 and "8 jobs" not in suspect["reason"]
    own = bob.get("/api/v1/report").json()
    assert harmed.get("report")["bad_nodes"] and (own["bad_nodes"], own["bad_node_count"]["current"]) == ([], None)
    assert "Bad nodes" in harmed.web.get("/report").text and "Bad nodes" not in bob.get("/report").text


def test_a_node_with_no_agent_tells_of_the_jobs_that_it_harmed_and_that_ended_elsewhere(harmed):
    node = harmed.get(f"nodes/{HOLE}")
    assert (node["state"], node["harmed"]) == ("no agent", {"completed": 6, "running": 1, "idle": 1})
    assert sum(node["ran"].values()) == 10 and len(node["slots"]) == node["victim_jobs"] == 1
    assert all("8 jobs have failed there" in harmed.web.get(path).text for path in ("/", "/nodes", f"/nodes/{HOLE}"))
    assert "<b>no scratch" not in harmed.web.get(f"/nodes/{HOLE}").text
    assert "Failed there: 8 jobs, now 6 completed" in cli(harmed, "hole").stdout
    assert json.loads(cli(harmed, "--json", "hole").stdout)["harmed"] == node["harmed"]


@pytest.mark.parametrize("owner", [None, "bob"])
def test_each_count_about_a_node_opens_as_many_jobs(harmed, owner):
    web = harmed.client_for("someone", owner=owner)
    pages = web.get("/nodes").text + web.get(f"/nodes/{HOLE}").text
    links = re.findall(r'<a href="(/jobs\?[^"]*)">(\d+)', pages)
    assert len(links) >= 7
    for address, count in links:
        assert web.get(f"/api/v1{html.unescape(address)}").json()["total"] == int(count), address
    assert ("alice" in pages) == (owner is None)


def test_short_names_and_slots_are_taken_and_a_mistake_names_near_nodes(harmed):
    assert {harmed.get(f"nodes/{name}")["name"] for name in ("HOLE", f"slot1_3@{HOLE}", "slot1@hole.site-a")} == {HOLE}
    mistyped = harmed.web.get("/api/v1/nodes/hoel.site-a.example")
    assert mistyped.status_code == 404 and mistyped.json()["detail"].endswith(f"did you mean {HOLE}?")
    harmed.job(11, state="running", node="hole.site-b.example")
    unclear = harmed.web.get("/api/v1/nodes/hole")
    assert unclear.status_code == 409 and f"{HOLE}, hole.site-b.example" in unclear.text


def test_the_list_of_all_nodes_pages_and_searches_and_the_bare_list_has_only_agents(harmed):
    harmed.node("watched")
    for number in range(60):
        harmed.job(100, number, "completed", f"glidein{number:02}.far.example")
    assert [node["name"] for node in harmed.get("nodes")["nodes"]] == ["watched"]
    first = harmed.get("known-nodes", limit=2)
    assert (first["total"], [node["name"] for node in first["nodes"]]) == (63, [HOLE, "watched"])
    assert "glidein59" not in harmed.web.get("/nodes").text and "glidein59" in harmed.web.get("/nodes?offset=50").text
    listed = cli(harmed, "--search", "GLIDEIN5", "--limit", "4")
    assert listed.stdout.count("no agent") == 4 and "1-4 of 10 nodes" in listed.stderr


def test_a_cleared_node_is_not_suspect_and_its_page_says_who_cleared_it(harmed):
    write_choice(harmed.db, NodeChoice(HOLE, harmed.now, "operator", "a new disk", None).after(None, None))
    assert harmed.get("suspects")["suspects"] == harmed.get("overview")["suspects"] == []
    page = harmed.web.get(f"/nodes/{HOLE}").text
    assert "operator cleared it: a new disk" in page and 'class="banner"><b>A black' not in page


@pytest.mark.parametrize("action", ["avoid", "clear"])
def test_only_an_operator_of_the_whole_pool_may_avoid_or_clear(harmed, action):
    for web in (harmed.client_for("viewer"), harmed.client_for("alice", "operator", "alice")):
        assert web.post(f"/api/v1/nodes/{HOLE}/{action}", json={}).status_code == 403
        assert "data-node-action" not in web.get(f"/nodes/{HOLE}").text


@pytest.mark.parametrize("for_s", [0, -5, "soon", "31d", 1e30])
def test_an_avoidance_needs_a_possible_end(harmed, for_s):
    answer = harmed.web.post(f"/api/v1/nodes/{HOLE}/avoid", json={"for_s": for_s})
    assert answer.status_code == 400 and re.search("not a duration|between 1s and 30d", answer.text)


@pytest.mark.parametrize(
    ("words", "told"),
    [("avoid", "name one node"), ("a b", "name one node"), ("clear hole --for 2h", "--for does not go"),
     ("hole -y", "--yes does not go"), ("avoid hole --for 0", "between 1s and 30d")],
)  # fmt: skip
def test_wrong_usage_is_named(stored, words, told):
    result = cli(stored, *words.split())
    assert result.exit_code == 2 and told in result.stderr

"""Undo and the Actions page, through a running controller."""

import html
import re

import pytest
from click.testing import CliRunner

from htmedic.cli import htmedic
from htmedic.pool.ads import HELD, IDLE
from tests.console.served_pool import AP, OTHER_AP
from tests.console.test_acting import apply, preview


def undo(client, action=None):
    return client.post("previews", json={"action": "undo", "undo": action})


def page(served, client, **parameters):
    return client.get(f"{served.url}/actions", params=parameters)


def test_one_id_names_an_action_over_two_schedds(served):
    operator, jobs = served.client_for("both"), [*served.submit("wide", 2), *served.submit("wide", schedd=OTHER_AP)]
    action = apply(operator, preview(operator, "hold", ids=jobs))["action_id"]
    entries = served.get("actions", who="both")["actions"]
    assert [each["action_id"] for each in entries] == [action] * 3
    assert page(served, operator, who="both").text.count(f'data-undo="{action}"') == 1
    assert "data-undo" not in page(served, served.client_for("onlooker", "viewer"), who="both").text
    apply(served.api, undo(served.api, entries[0]["id"]).json())
    assert [served.ad(job)["JobStatus"] for job in jobs] == [IDLE] * 3


def test_an_owners_token_undoes_only_its_own_actions_on_its_own_jobs(served):
    (own,), (taken,), (foreign,) = served.submit("ann"), served.submit("ann"), served.submit("ben")
    ann = served.client_for("anns", owner="ann")
    on_hers, on_his = (
        apply(served.api, preview(served.api, "hold", ids=[job]))["action_id"] for job in (taken, foreign)
    )
    assert [undo(ann, action).status_code for action in (on_hers, on_his, None)] == [403, 404, 404]
    assert "data-undo" not in page(served, ann).text
    apply(ann, preview(ann, "hold", ids=[own]))
    apply(ann, undo(ann).json())
    assert [served.ad(job)["JobStatus"] for job in (own, taken, foreign)] == [IDLE, HELD, HELD]


@pytest.mark.parametrize(
    "body",
    [
        {"action": "undo", "selection": {"owner": "ann"}},
        {"action": "undo", "undo": "12.5"},
        {"action": "undo", "undo": 1 << 70},
        {"action": "remove", "undo": 1, "selection": {"owner": "ann"}},
    ],
)
def test_a_request_that_mixes_an_undo_with_something_else_is_refused(served, body):
    assert served.api.post("previews", json=body).status_code == 422


def test_a_jobs_id_is_not_taken_for_an_actions():
    refused = CliRunner().invoke(htmedic, ["undo", "12.0"])
    assert refused.exit_code == 2 and "not the id of an action" in refused.output


def test_an_id_that_two_schedds_have_had_is_asked_about_and_an_unknown_one_keeps_the_page(stored):
    stored.report(schedds=[])
    stored.entry(stored.job(2, state="removed", schedd=AP), automatic=True)
    stored.job(2, schedd=OTHER_AP)
    which = stored.web.get("/actions?job=2.0")
    links = [html.unescape(link) for link in re.findall(r'href="(/actions\?job=[^"]*)"', which.text)]
    assert which.status_code == 409 and [stored.web.get(link).text.count('id="entry-') for link in links] == [1, 0]
    for query, status in (("job=99.0", 404), ("action=99", 404), ("job=nonsense", 400)):
        unknown = stored.web.get(f"/actions?{query}")
        assert unknown.status_code == status and 'href="/holds"' in unknown.text and 'name="job"' in unknown.text


def test_a_bare_id_opens_no_page_while_it_could_mean_two_jobs(stored):
    stored.report(schedds=[])
    stored.job(2, state="completed", schedd=AP)
    stored.job(2, schedd=OTHER_AP)
    which = stored.web.get("/jobs/2.0")
    assert which.status_code == 409 and "data-act" not in which.text
    assert re.findall(r'href="/jobs/([^"]*)"', which.text) == [f"{AP}/2.0", f"{OTHER_AP}/2.0"]
    past = stored.web.get("/jobs?offset=9999").text
    assert "past the last page" in past and "No job matches" not in past


def test_a_hosts_name_gets_no_capital_and_a_question_no_full_stop(stored):
    stored.report(schedds=[])
    stored.node("node2.example")
    stored.entry(stored.job(2), reason="node2.example is to be avoided", automatic=True)
    assert "node2.example is to be avoided" in stored.web.get("/actions").text
    assert "node2.example?</p>" in stored.web.get("/nodes/nod2").text


def test_an_edit_and_the_undo_of_a_removal_are_listed_as_what_was_asked_for(served):
    operator, jobs = served.client_for("lister"), served.submit("listed", 2)
    edit = operator.post("previews", json={"action": "edit", "selection": {"ids": jobs}, "memory_mb": 2048})
    apply(operator, edit.json())
    apply(operator, preview(operator, "remove", ids=jobs))
    apply(operator, undo(operator).json())
    assert re.findall(r"<b>(\w+)</b>", page(served, operator, who="lister").text)[:3] == ["Undo", "Remove", "Edit"]
    assert [each["kind"] for each in served.get("actions", who="lister")["actions"]][::2] == [
        "resubmit",
        "remove",
        "raise",
    ]
    listed = CliRunner().invoke(htmedic, ["actions", "--who", "lister", "--state-dir", str(served.state_dir)])
    assert [line.split()[3] for line in listed.stdout.splitlines()[1:]] == ["undo", "remove", "edit"]

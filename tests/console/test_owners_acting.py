"""Where the site lets owners act through htmedic."""

import pytest

from htmedic.console.tokens import researcher
from htmedic.pool.ads import HELD, IDLE
from tests.console.served_pool import OTHER_AP, ServedPool
from tests.console.test_acting import apply, outcomes, preview


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with ServedPool(tmp_path_factory.mktemp("served"), owners_may_act=True) as served:
        yield served


def signed_in(served, user):
    return served.client(served.tokens.ticket(researcher(user), "session", 600))


def test_an_owner_acts_on_their_own_jobs_only_and_the_journal_names_them(served):
    bob, (own,) = signed_in(served, "bob@pool.example"), served.killed("bob", JobBatchName="sweep")
    others = [
        *served.killed("bob", User="bob@other.test", JobBatchName="sweep"),
        *served.killed("bob", User="eve@pool.example", JobBatchName="sweep"),
        *served.killed("bob", schedd=OTHER_AP, User="bob@other.test", JobBatchName="private"),
    ]
    assert preview(bob, "remove", ids=others)["count"] == 0
    assert "private" not in str(preview(bob, "remove", batch="privat"))
    assert bob.post("previews", json={"action": "remove", "selection": {"owner": "bob@other.test"}}).status_code == 403
    assert outcomes(bob, preview(bob, "release", batch="sweep")) == {own: "done"}
    assert [served.ad(job)["JobStatus"] for job in (own, *others)] == [IDLE, HELD, HELD, HELD]
    assert [each["job"] for each in served.get("actions", who="bob@pool.example")["actions"]] == [own]
    assert [bob.post(path).status_code for path in ("pause", "resume", "nodes/node1.example/avoid")] == [403] * 3


def test_a_job_whose_owner_attribute_names_someone_else_is_its_users(served):
    (job,) = served.killed("ann", User="mal@pool.example")
    listed = [signed_in(served, f"{name}@pool.example").get("jobs").json()["jobs"] for name in ("mal", "ann")]
    assert [[each["id"] for each in jobs] for jobs in listed] == [[job], []]


def test_an_owner_stays_within_the_ceiling_and_cannot_undo_a_namesakes_action(served):
    cat, (job,) = signed_in(served, "cat@pool.example"), served.killed("cat")
    assert preview(cat, "edit", {"memory_mb": 60_000}, ids=[job])["count"] == 0
    assert preview(served.api, "edit", {"memory_mb": 60_000}, ids=[job])["count"] == 1
    action = apply(cat, preview(cat, "edit", {"memory_mb": 3000}, ids=[job]))["action_id"]
    undo = {"action": "undo", "undo": action}
    assert signed_in(served, "cat@other.test").post("previews", json=undo).status_code == 404
    assert cat.post("previews", json=undo).json()["count"] == 1

"""Taking back an action by hand, with a controller and without, and in the console."""

import json

import pytest
from playwright.sync_api import expect

from tests.support import fused
from tests.support.programs import Medic, run
from tests.support.real_pool import HELD, IDLE, SCHEDD2, cluster_of
from tests.support.waiting import wait_for

NEVER_STARTS = {"executable": "/bin/true", "requirements": "false"}
SAME = "Owner User JobBatchName Cmd Args Arguments Environment Requirements RequestMemory Only JobStatus HoldReason"


@pytest.fixture
def alone(pool, tmp_path):
    """Runs a command with no controller, and confirms it."""
    env = pool.env() | {"HTMEDIC_STATE_DIR": str(tmp_path)}
    return lambda *words, **options: json.loads(run(*words, "-y", "--json", env=env, **options).stdout)


def facts(ads):
    ads = sorted(ads, key=lambda ad: (ad["ClusterId"], ad["ProcId"]))
    names = [*SAME.split(), "HoldReasonCode"]
    return [{name: ad[name] for name in names if ad.get(name) is not None} for ad in ads]


def a_batch(pool, name, **where):
    """Six jobs that differ, of which their owner has held one."""
    commands = {"arguments": "\"'a, b' $(Process) é\\x\"", "environment": '"N=$(DOLLAR)(HOME)$(Process)"'}
    first = pool.submit(NEVER_STARTS | commands | {"batch_name": name}, count=6, **where)
    pool.on(f"{first[:-1]}4", "alice", "condor_hold", "-reason", "wait for the new data")
    pool.on(f"{first[:-1]}1", "alice", "condor_qedit", "Only", "RequestCpus * 2")
    return first


@pytest.mark.parametrize("way", ["undo", "resubmit"])
def test_a_removed_batch_returns_once_as_one_cluster_and_as_it_was(pool, alone, way):
    a_batch(pool, way, schedd=SCHEDD2)
    before = facts(pool.queue(schedd=SCHEDD2))
    removal = alone("remove", "--batch", way)["action_id"]
    wait_for(lambda: not pool.queue(schedd=SCHEDD2), "them to leave the queue")
    answer = alone("undo") if way == "undo" else alone("resubmit", "--batch", way)
    assert [each["outcome"] for each in answer["results"]] == ["done"] * 6
    assert "held" in (answer["jobs"][4]["warning"] or answer["jobs"][4]["reason"])
    assert alone("undo", removal + 3, status=1)["count"] == 0
    after = pool.queue(schedd=SCHEDD2)
    assert facts(after) == before and len({ad["ClusterId"] for ad in after}) == 1


def test_the_copies_of_a_killed_undo_are_left_alone_and_the_next_command_finishes_it(pool, tmp_path):
    a_batch(pool, "cut")
    before, fuse = facts(pool.queue()), tmp_path / "fuse"
    env = pool.env() | fused.environment(fuse)
    with Medic(tmp_path, "controller", env=env, program=fused.COMMAND) as medic:
        medic.wait_until_in_sync()
        medic.run("remove", "--batch", "cut", "-y")
        wait_for(lambda: not pool.queue(), "them to leave the queue")
        fused.arm(fuse, 1)
        assert "may have been begun" in medic.run("undo", "-y", status=1).stderr
        medic.process.wait(30)

        copy = "{ClusterId}.{ProcId}".format(**pool.queue()[0])
        pool.run("alice", "condor_release", copy)
        told = json.loads(run("why", copy, "--json", "--state-dir", tmp_path / "none", env=env).stdout)["explanation"]
        assert "not finished making" in told["cause"] and told["commands"] == []
        assert "not finished making" in medic.run("resubmit", "--batch", "cut", "-n", status=1).stderr
        assert "Took up what was begun" in medic.run("undo", "-y", status=1).stderr
    assert facts(pool.queue()) == before


def test_the_clusters_of_a_batch_return_apart_and_not_once_it_has_been_submitted_anew(pool, alone):
    commands = NEVER_STARTS | {"batch_name": "twice"}
    pool.submit(commands, count=2), pool.submit(commands)
    alone("remove", "--batch", "twice")
    assert [each["outcome"] for each in alone("resubmit", "--batch", "twice")["results"]] == ["done"] * 3
    assert sorted(ad["ProcId"] for ad in pool.queue(f"JobStatus == {IDLE}")) == [0, 0, 1]
    alone("remove", "--batch", "twice")
    pool.submit(commands)
    answer = alone("resubmit", "--batch", "twice", status=1)
    assert ["newer submission" in each["why"] for each in answer["skipped"]] == [True] * 3


def test_a_release_gives_back_the_owners_hold_and_request_and_a_takeover_the_former_hold(pool, medic):
    owners, killed = pool.submit(NEVER_STARTS), pool.submit_held_for_memory(NEVER_STARTS)
    pool.on(owners, "alice", "condor_qedit", "RequestMemory", "RequestCpus * 50")
    pool.on(owners, "alice", "condor_hold", "-reason", "mine")
    before = facts(pool.queue())
    release = medic.json("release", owners, "--memory", "200MB", "-y")["action_id"]
    assert "htmedic undo" in medic.run("hold", killed, "-y").stderr
    assert [pool.ad(job).get("HoldReasonCode") for job in (owners, killed)] == [None, 1]
    medic.run("undo", "-y")
    medic.run("undo", release, "-y")
    assert facts(pool.queue()) == before


def test_a_held_factory_goes_on_and_a_removed_one_is_said_to_be_lost(pool, medic):
    first = pool.submit(NEVER_STARTS | {"max_materialize": 2}, count=10)
    cluster = first.removesuffix(".0")
    wait_for(lambda: len(pool.queue()) == 2, "two jobs")
    medic.run("hold", cluster, "-y")
    medic.run("undo", "-y")
    pool.on(first, "alice", "condor_rm")
    wait_for(lambda: {ad["ProcId"]: ad["JobStatus"] for ad in pool.queue()} == {1: IDLE, 2: IDLE}, "another job")
    assert "htmedic undo" not in medic.run("remove", cluster, "-y").stderr
    assert "never made cannot come back" in medic.run("undo", "-y", status=1).stderr


def test_an_operator_sees_a_slip_on_the_actions_page_and_takes_it_back(pool, medic, console):
    name = f"slip{console.viewport_size['width']}"
    first = a_batch(pool, name)
    before = facts(pool.queue())
    removal = medic.json("remove", "--batch", name, "-y")["action_id"]
    console.goto("/actions")
    row, dialog = console.locator(f"#action-{removal}"), console.get_by_role("dialog")
    expect(row).to_contain_text(f"{first}-5")
    row.get_by_role("button", name="Undo").press("Enter")
    expect(dialog).to_contain_text("1 job will be brought back held as before")
    expect(dialog).to_contain_text("get new ids")
    dialog.get_by_role("button", name="Undo for 6 jobs").click()
    expect(dialog).to_contain_text("6 jobs were brought back")
    dialog.get_by_role("button", name="Close").click()
    expect(row).to_contain_text("undone")
    expect(row.get_by_role("button")).to_have_count(0)
    assert console.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert facts(pool.queue(f"ClusterId > {cluster_of(first)}")) == before

    console.locator(".journal li").first.get_by_role("link", name="6 jobs").click()
    copy = f"{first.partition('#')[0]}#{cluster_of(first) + 1}.4"
    assert medic.wait_for_job(copy, lambda job: job["hold_code"] == 1)["batch"] == name

    def held_s():
        return 3600 * medic.get("report")["holds_by_cause"]["user"]["held_hours"]["current"]

    so_far_s = held_s()
    wait_for(lambda: held_s() > so_far_s + 1, "the copy's time held to be counted")
    console.get_by_role("link", name=copy).click()
    console.get_by_role("button", name="Release…").click()
    dialog.get_by_role("button", name="Release 1 job").click()
    dialog.get_by_role("button", name="Close").click()
    console.locator("#events").get_by_role("button", name="Undo").click()
    dialog.get_by_role("button", name="Undo for 1 job").click()
    dialog.get_by_role("button", name="Close").click()
    expect(console.locator("h1")).to_contain_text("held")
    assert pool.wait_for_status(copy, HELD)["HoldReason"] == before[4]["HoldReason"]

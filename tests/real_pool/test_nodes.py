"""Avoiding and clearing a real node by hand. A second startd, node2, has no agent and fails the jobs of one batch."""

import signal
import time

import pytest
from playwright.sync_api import expect

from tests.support.real_pool import NODE, NODE2, cluster_of, second_startd
from tests.support.waiting import wait_for

POOL_CONFIG = second_startd(STARTER_JOB_ENVIRONMENT="BROKEN=1") + "NUM_CPUS = 12\n"
FRAGILE = '#!/bin/sh\n[ -z "$BROKEN" ] || exit 127\nsleep 1\n'
# Operators and numbers that the schedd prints otherwise than it is given them.
ONLY_THERE = {"executable": "/bin/true", "requirements": f'Machine == "{NODE2}" && TARGET.Site =!= "é" && Memory > 1.5'}


@pytest.fixture(autouse=True)
def both_nodes(pool, medic):
    wait_for(lambda: NODE2 in pool.run("root", "condor_status", "-af", "Machine"), "the second startd")


def printed(pool, job, attribute):
    return pool.on(job, "medic", "condor_q", "-af:r", attribute)


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_operator_notices_a_black_hole_avoids_it_and_clears_it_once_it_is_mended(pool, medic, console):
    width = console.viewport_size["width"]
    fragile = {"executable": pool.write("alice", "fragile.sh", FRAGILE), "batch_name": f"fragile-{width}"}
    batch = f"ClusterId == {cluster_of(pool.submit(fragile, count=150))}"
    wait_for(lambda: medic.get("suspects")["suspects"], "a suspect")
    pool.run("alice", "condor_rm", "-const", batch)
    wait_for(lambda: not pool.queue(batch), "the batch to leave")
    pinned = pool.submit(ONLY_THERE | {"hold": True})
    before = printed(pool, pinned, "Requirements")

    console.goto("/")
    console.locator("li", has_text="is a black hole").get_by_role("link", name=NODE2).click()
    expect(console.locator("#failures")).to_contain_text("Exit code 127")
    assert fits_the_window(console)
    console.get_by_role("button", name="Avoid…").click()
    dialog = console.get_by_role("dialog")
    expect(dialog).to_contain_text(f"{pinned} fit no other node")
    dialog.get_by_label("For", exact=True).fill("2h")
    expect(dialog).to_contain_text("for 2h")
    dialog.get_by_label("Reason").fill("a bad disk")
    console.keyboard.press("Enter")
    expect(dialog).to_contain_text("has steered 1 job away")
    dialog.get_by_role("button", name="Close").click()
    expect(console.locator("#avoided")).to_contain_text("a bad disk")

    pool.on(pinned, "alice", "condor_release")
    later = pool.submit(fragile | {"hold": True})
    wait_for(lambda: NODE2 in printed(pool, later, "HTMedicAvoid"), "a later job to be steered")
    pool.on(later, "alice", "condor_release")
    assert [each["node"] for each in medic.wait_for_job(later, "completed")["attempts"]] == [NODE]
    assert pool.ad(pinned)["NumJobStarts"] == 0

    counted = console.locator("#harmed a").first
    harmed = int(counted.inner_text().split()[0])
    counted.click()
    assert medic.get(f"jobs?{console.url.partition('?')[2]}")["total"] == harmed >= 5
    console.goto("/nodes")
    assert fits_the_window(console)
    console.locator("#avoided").get_by_role("button", name="Clear…").click()
    expect(dialog).to_contain_text("no longer be avoided or suspect")
    dialog.get_by_role("button", name="Clear this node").click()
    expect(dialog).to_contain_text("taken back from 1 job")
    expect(console.locator("#avoided, #suspects")).to_have_count(0)
    assert [each["node"] for each in medic.wait_for_job(pinned, "completed")["attempts"]] == [NODE2]
    assert pool.on(pinned, "medic", "condor_history", "-limit", "1", "-af:r", "Requirements") == before


def test_the_commands_work_with_no_controller_and_the_end_holds_without_one(pool, medic):
    pinned = pool.submit(ONLY_THERE | {"hold": True})
    opted_out = pool.submit(ONLY_THERE | {"hold": True, "+HTMedic": "false"})
    assert f"did you mean {NODE2}" in medic.run("nodes", "avoid", "nod2", "-y", status=1).stderr
    assert "nothing was done" in medic.run("nodes", "avoid", "node2", status=2).stderr
    assert medic.json("nodes", "avoid", f"slot1@{NODE2}", "-y", "--reason", 'say "no"')["done"] == 1
    assert medic.wait_for_action(pinned)["reason"] == f'{NODE2} is to be avoided (say "no")'
    assert f"{pinned} fit no other" in medic.json("nodes", "avoid", "node2", "--for", "2d", "--dry-run")["warnings"][0]
    assert medic.run("remove", pinned, "-y") and medic.run("undo", "-y")
    pinned = medic.job(pinned)["lineage"][-1]
    wait_for(
        lambda: NODE2 in printed(pool, pinned, "Requirements") and "HTMedicOriginalRequirements" in pool.ad(pinned),
        "the copy to be steered",
    )
    pool.on(pinned, "alice", "condor_release")
    medic.stop(signal.SIGKILL)
    assert f"keeps it off every node that suits it: off {NODE2}" in medic.run("why", pinned).stdout
    pool.on(pinned, "alice", "condor_hold")

    assert medic.json("nodes", "clear", "node2", "-y")["done"] == 1
    assert "HTMedicAvoid" not in printed(pool, pinned, "Requirements")
    change = medic.json("nodes", "avoid", "node2", "-y", "--for", "6s")
    assert change["done"] == 1 and "jobs that come later are not steered" in change["warnings"][-1]
    assert "HTMedicAvoid" not in pool.ad(opted_out)
    pool.on(pinned, "alice", "condor_release")
    (ran,) = wait_for(lambda: pool.history(f"ClusterId == {cluster_of(pinned)}"), "the avoidance to end")
    assert time.time() >= ran["JobStartDate"] >= change["until"]

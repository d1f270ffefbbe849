"""What came of repairs, and the report's figures, against what HTCondor itself recorded."""

import re
from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.support.real_pool import COMPLETED, cluster_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long


def figures(medic):
    report = medic.get("report?since=1h")
    memory = report["holds_by_cause"].get("memory", {})
    wanted = {name: memory.get(name, {}) for name in ("holds", "held_hours")} | {"all_holds": report["holds"]["holds"]}
    wanted |= report["usage"] | report["repairs_by_hand"]["fates"]
    return {name: figure.get("current") or 0 for name, figure in wanted.items()}


def times_of(log, code):
    stamps = re.findall(rf"^{code:03} \S+ (\S+ \S+)", log.read_text(), re.MULTILINE)
    return [datetime.fromisoformat(stamp).timestamp() for stamp in stamps]


def test_the_report_has_the_holds_kills_and_repairs_of_a_jobs_own_log(pool, medic):
    wait_for(lambda: medic.get("report")["current"]["coverage"] == "part", "a watched second")
    before, log = figures(medic), pool.write("alice", "reported.log", "")
    job = pool.submit({"arguments": "300 1", "log": log})
    for holds, words in enumerate((("release", "--memory", 200), ("resubmit", "--memory", 1024)), 1):
        medic.wait_for_job(job, lambda found, holds=holds: (found["state"], len(found["attempts"])) == ("held", holds))
        medic.wait_for_job(
            job, lambda found, holds=holds: sum(each["outcome"] == "advised" for each in found["actions"]) >= holds
        )
        medic.run(*words, job, "--yes")
    wait_for(lambda: figures(medic)["attempts"] == before["attempts"] + 3, "the copy's end")

    added = {name: amount - before[name] for name, amount in figures(medic).items()}
    assert [added[name] for name in ("holds", "all_holds", "kills", "held_again", "completed")] == [2, 2, 2, 1, 1]
    started, held, ends = times_of(log, 1), times_of(log, 12), [times_of(log, 13)[0], times_of(log, 9)[0]]
    assert added["held_hours"] * 3600 == pytest.approx(sum(ends) - sum(held[:2]), abs=2)
    assert added["lost_core_hours"] * 3600 == pytest.approx(sum(held[:2]) - sum(started[:2]), abs=2)
    assert added["unused_gb_hours"] > 0
    copy = f"{job.partition('#')[0]}#{cluster_of(job) + 1}.0"
    assert f"held again; {copy} has completed" in medic.run("actions", "--by-hand", "--fate", "held_again").stdout
    assert re.search(r"by hand +\d+ +[1-9]", medic.run("repairs").stdout)


def test_an_operator_repairs_held_jobs_learns_which_repair_worked_and_prints_the_report(pool, medic, console):
    page, before = console, medic.get("repairs")["fates"]
    works = pool.submit_held_for_memory(user="bob")
    fails = pool.submit_held_for_memory({"executable": "/bin/false"}, user="bob")
    for job in (works, fails):
        medic.wait_for_action(job, "advised")
    page.goto("/holds?owner=bob")
    page.get_by_role("button", name="Apply the advice").click()
    page.get_by_role("button", name="Apply the advice to 2 jobs").click()
    pool.wait_for_status(works, COMPLETED)
    medic.wait_for_job(works, "completed")
    medic.wait_for_job(fails, "failed")
    failed = before.get("failed", 0) + 1

    page.goto("/")
    expect(page.locator("#repairs")).to_contain_text(re.compile(rf"failed\s*{failed}"))
    page.get_by_role("link", name="Policy").click()
    page.locator("#rule-memory").get_by_role("link", name=f"{failed} failed").click()
    expect(page.locator("#list tbody tr")).to_have_count(failed)
    page.locator("#list").get_by_role("link", name=fails).click()
    expect(page.locator("h1")).to_contain_text("failed")

    page.get_by_role("link", name="Report").click()
    expect(page.locator("#coverage")).to_contain_text("no record of the period before")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.emulate_media(media="print", color_scheme="dark")
    expect(page.get_by_role("navigation")).to_have_count(0)
    expect(page.locator("#report-holds")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(media="screen")
    page.locator("#report-repairs tr", has_text="failed").first.get_by_role("link", name=f"{failed}*").press("Enter")
    expect(page.locator("#list tbody tr")).to_have_count(failed)

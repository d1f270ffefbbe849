"""The pages in headless Chromium, against a running controller."""

import re

import pytest
from playwright.sync_api import expect

from htmedic.console.tokens import local_operator
from htmedic.pool.ads import HELD, IDLE, REMOVED
from tests.console.browser import chromium, refresh, traces, window
from tests.support.waiting import wait_for

MARKUP = '<img src=x onerror=alert(1)> <a href="/x">link</a> &lt; %{y}'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, served):
    with window(browser, served.url) as page:
        page.request.get(served.tokens.link(local_operator("kim")), max_redirects=0)
        yield page


def path(job):
    return "/jobs/" + job.replace("#", "/")


def tab_to(page, locator):
    for _ in range(80):
        if locator.evaluate("(element) => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard does not reach {locator}")


def test_a_held_job_is_followed_from_the_overview_to_its_release_by_keyboard(page, served):
    def enter(locator):
        tab_to(page, locator)
        page.keyboard.press("Enter")

    page.goto("/")
    expect(page.locator("#mode")).to_contain_text("advising")
    (job,) = served.killed("walker")
    expect(page.locator("#attention")).to_contain_text(re.compile(r"more memory.*walker.*Advises: raise", re.S))
    enter(page.get_by_role("link", name="1 job held because"))
    enter(page.get_by_role("link", name=job))
    expect(page.locator("#submit-line")).to_contain_text("request_memory = ")
    advised_mb = int(page.locator("#submit-line").inner_text().split()[2])
    drawn = traces(page, "job")
    assert (drawn["used", "y"], drawn["limit or request", "y"], drawn["killed", "y"]) == (
        [300, 600, 1000],
        [1024] * 2,
        [1024],
    )
    enter(page.get_by_role("button", name="Apply the advice"))
    confirm = page.get_by_role("button", name="Apply the advice to 1 job")
    expect(confirm).to_be_visible()
    assert served.ad(job)["JobStatus"] == HELD
    enter(confirm)
    expect(page.get_by_role("dialog")).to_contain_text("Done for 1 job")
    assert (served.ad(job)["JobStatus"], served.ad(job)["RequestMemory"]) == (IDLE, advised_mb)
    page.keyboard.press("Escape")
    expect(page.locator("h1")).to_contain_text("idle")
    expect(page.locator("#events")).to_contain_text("Rule memory, for kim@local, raised its request and released it")


def test_a_refresh_keeps_typing_ticks_and_selected_text(page, served):
    first, second = served.submit("typist", 2)
    served.wait_for_job(second, bool)
    page.goto("/jobs?owner=typist&state=idle")
    page.get_by_label(f"Choose {first}").check()
    page.get_by_label("Batch").fill("half a thou")
    served.wait_for_job(served.submit("typist")[0], bool)
    refresh(page)
    expect(page.locator("#list h2")).to_have_text("3 jobs")
    page.keyboard.type("ght")
    expect(page.get_by_label("Batch")).to_have_value("half a thought")
    assert page.locator("tbody :checked").evaluate_all("(boxes) => boxes.map((box) => box.dataset.job)") == [first]

    page.get_by_role("link", name=second).select_text()
    served.run(second, [100])
    served.wait_for_job(second, lambda found: found["state"] == "running")
    refresh(page)
    expect(page.locator("#list h2")).to_have_text("2 jobs")
    assert page.evaluate("getSelection().toString()") == second
    page.locator("h1").click()
    refresh(page)
    expect(page.get_by_role("link", name=second)).to_have_count(0)

    page.get_by_role("button", name="Remove…").click()
    page.get_by_role("button", name="Remove 1 job").click()
    expect(page.get_by_role("dialog")).to_contain_text("Done for 1 job")
    assert served.ad(first)["JobStatus"] == REMOVED
    page.get_by_role("dialog").get_by_role("button", name="Undo…").press("Enter")
    expect(page.get_by_role("button", name="Undo for 1 job")).to_be_visible()
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()


def test_a_changed_option_is_previewed_again_before_it_can_be_confirmed(page, served):
    jobs = served.killed("raiser", 2, JobBatchName="too [small]*")
    served.killed("raiser", JobBatchName="too s")
    page.goto(path(jobs[0]))
    page.get_by_role("link", name="too [small]*").click()
    expect(page.locator("#state-held")).to_contain_text(re.compile(r"2 jobs\s+\d+\.0.1"))
    assert traces(page, "spread")["killed", "y"] == [2]
    page.locator("#heading").get_by_role("button", name="Release…").click()
    expect(page.get_by_role("button", name="Release 2 jobs")).to_be_visible()
    for typed, complaint in (("lots", "is not a size"), ("1.5", "has no unit")):
        page.get_by_label("Set memory to").fill(typed)
        page.keyboard.press("Enter")
        expect(page.locator("#dialog-body")).to_contain_text(f'"{typed}" {complaint}')
    page.get_by_label("Set memory to").fill("1.5GB")
    page.get_by_role("button", name="Release 2 jobs").click()
    expect(page.get_by_role("dialog")).to_contain_text("Done for 2 jobs")
    assert [served.ad(job)["RequestMemory"] for job in jobs] == [1536, 1536]


def test_the_job_page_keeps_its_zoom_and_shows_the_chosen_moment_and_the_ad(page, served):
    def shown_range():
        return page.evaluate("document.getElementById('chart-job').layout.xaxis.range")

    job = served.run(*served.submit("zoomer"), [111, 999, 555])
    served.wait_for_job(job, lambda found: found["attempts"] and found["attempts"][0]["samples"])
    page.goto(path(job))
    expect(page.locator("#process-11")).to_contain_text("999 MB")
    traces(page, "job")
    box = page.locator("#chart-job .nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 100, steps=3)
    page.mouse.up()
    page.get_by_label("Moment").press("Home")
    expect(page.locator("#process-11")).to_contain_text("111 MB")
    page.evaluate("document.dispatchEvent(new Event('themed'))")  # drawn again, to the address's precision
    zoomed = shown_range()
    with served.lock:
        served.schedds[job.partition("#")[0]].finish(served.ad(job))
    wait_for(lambda: refresh(page) or ("completed", "y3") in traces(page, "job"), "the ending to be drawn")
    assert shown_range() == zoomed
    expect(page.get_by_label("Moment")).to_be_focused()
    page.goto(page.url.replace(path(job), f"/jobs/{job.partition('#')[2]}"))
    traces(page, "job")
    assert shown_range() == zoomed and "at=" in page.url
    page.get_by_role("button", name="All", exact=True).click()
    wait_for(lambda: shown_range()[0] < zoomed[0], "the whole life to be shown")

    page.goto(page.url)
    expect(page.locator("#process-11")).to_contain_text("111 MB")
    page.get_by_text("Job ad").click()
    page.locator("#ad input").fill("owner")
    expect(page.locator("#ad tr:visible")).to_have_text(['Owner"zoomer"'])
    refresh(page)
    expect(page.locator("#ad tr:visible")).to_have_count(1)


def test_users_text_stays_text_in_the_chart_the_ad_and_the_dialog(page, served):
    job = served.run(*served.submit("writer", JobBatchName=MARKUP), [100, 200], command=MARKUP)
    with served.lock:
        served.schedds[job.partition("#")[0]].hold(served.ad(job), 26, 0, MARKUP)
    served.wait_for_job(job, lambda found: found["state"] == "held" and found["attempts"][0]["samples"])
    page.goto(path(job))
    expect(page.locator("#process-11")).to_contain_text(MARKUP)
    held = list(traces(page, "job")).index(("held", "y3"))
    page.evaluate("(curveNumber) => Plotly.Fx.hover('chart-job', [{curveNumber, pointNumber: 0}], 'xy3')", held)
    expect(page.locator(".hoverlayer")).to_contain_text(MARKUP)
    expect(page.locator(".hoverlayer a")).to_have_count(0)
    page.get_by_text("Job ad").click()
    expect(page.locator("#ad")).to_contain_text("<img src=x onerror=alert(1)>")
    page.get_by_role("button", name="Remove…").click()
    page.get_by_label("Reason").fill(MARKUP)
    expect(page.locator("#dialog-body")).to_contain_text(MARKUP)
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_pausing_changes_the_header_and_is_recorded_once_for_a_double_click(page):
    sent = applies(page)
    page.goto("/actions")
    for verb, mode in (("Pause", "paused"), ("Resume", "advising")):
        page.locator("header").get_by_role("button", name=verb).click()
        page.get_by_role("dialog").get_by_role("button", name=verb).dblclick()
        expect(page.locator("#mode-name")).to_have_text(mode)
    expect(page.locator("#pauses")).to_contain_text("kim@local resumed automatic actions")
    assert len(sent) == 2


def test_a_chosen_theme_outlasts_a_reload(page):
    page.goto("/policy")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_a_page_says_when_the_controller_is_gone_recovers_and_says_when_its_token_is_revoked(browser, served):
    with window(browser, served.url) as page:
        page.goto("/holds?owner=nobody")
        page.get_by_label("Token").fill(served.tokens.create("guest", "viewer"))
        page.keyboard.press("Enter")
        expect(page.get_by_label("Owner")).to_have_value("nobody")
        page.wait_for_load_state()
        served.stop()
        try:
            expect(page.get_by_role("alert")).to_contain_text("The controller does not answer. This page is from")
        finally:
            served.start()
        expect(page.locator("#connection")).to_be_hidden()
        served.tokens.revoke("guest")
        expect(page.get_by_role("alert")).to_contain_text("signed out")


@pytest.mark.long
def test_the_job_page_draws_gpus_and_disk_only_where_they_are_known(page, served):
    figures = {"gpu_ids": MARKUP, "gpus": 1, "gpus_busy_milli": 750, "gpu_span_ms": 30_000, "gpu_age_ms": 0}
    figures |= {"disk_kib": 200 << 10, "disk_limit_kib": 800 << 10, "disk_age_ms": 0}
    jobs = [served.run(*served.submit("trainer"), [100, 200], **each) for each in (figures, {})]
    for job in jobs:
        served.wait_for_job(job, lambda found: found["attempts"] and found["attempts"][0]["samples"])
    page.goto(path(jobs[0]))
    drawn = traces(page, "job")
    assert (drawn["used", "y4"], drawn["request", "y4"]) == ([0.75] * 2, [1] * 2)
    assert (drawn["used", "y5"], drawn["slot", "y5"]) == ([200] * 2, [800] * 2)
    expect(page.locator("tr.note").first).to_contain_text(f"1 GPU ({MARKUP}): 75% busy")
    page.goto(path(jobs[1]))
    assert {axis for _, axis in traces(page, "job")} == {"y", "y2", "y3"}


def applies(page):
    """The requests that change something, as they are sent."""
    sent = []
    page.on("request", lambda request: re.search("/(apply|pause|resume)", request.url) and sent.append(request.url))
    return sent


def open_dialog(page, served, owner, button, **attributes):
    (job,) = served.submit(owner, **attributes)
    served.wait_for_job(job, bool)
    page.goto(f"/jobs?owner={owner}")
    page.get_by_role("button", name=f"{button}…").dblclick()
    expect(page.get_by_role("button", name=f"{button} 1 job")).to_be_enabled()
    return job


@pytest.mark.parametrize("how", ["enter", "double-click"])
def test_a_reason_typed_and_confirmed_at_once_is_journalled_once(page, served, how):
    sent, job = applies(page), open_dialog(page, served, how, "Hold")
    confirm = page.locator("#dialog-confirm")
    place = confirm.bounding_box()
    page.get_by_label("Reason").fill("the disk is full")
    assert confirm.bounding_box()["x"] == place["x"]
    page.keyboard.press("Enter") if how == "enter" else confirm.dblclick()
    expect(page.locator("#dialog-title")).to_have_text("Done for 1 job")
    (entry,) = served.get("actions", owner=how)["actions"]
    assert len(sent) == 1 and "the disk is full" in entry["reason"] and served.ad(job)["JobStatus"] == HELD


def test_jobs_that_arrive_while_a_reason_is_typed_are_not_acted_on_unseen(page, served):
    sent = applies(page)
    open_dialog(page, served, "growing", "Remove")
    served.submit("growing", 2)
    page.get_by_label("Reason").fill("x")
    page.keyboard.press("Enter")
    expect(page.locator("#dialog-note")).to_contain_text("have changed meanwhile")
    expect(page.locator("#dialog-title")).to_have_text("Remove 3 jobs?")
    assert not sent


def test_a_lost_answer_is_asked_for_again_and_acts_once(page, served):
    open_dialog(page, served, "unlucky", "Hold")
    page.route("**/apply", lambda route: route.fetch() and route.abort())
    page.locator("#dialog-confirm").click()
    expect(page.locator("#dialog-title")).to_contain_text("not known")
    page.get_by_role("button", name="Ask again").click()
    expect(page.locator("#dialog-title")).to_have_text("Done for 1 job")
    assert len(served.get("actions", owner="unlucky")["actions"]) == 1


def test_after_an_ended_sign_in_nothing_was_done_and_the_reason_is_kept_for_another_try(page, served):
    job = open_dialog(page, served, "expired", "Hold")
    page.context.clear_cookies()
    page.get_by_label("Reason").fill("kept")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("Nothing was done.*Sign in again", re.S))
    assert served.ad(job)["JobStatus"] == IDLE
    page.request.get(served.tokens.link(local_operator("kim")), max_redirects=0)
    with served.lock:  # so the schedd does not answer
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#dialog-note")).to_contain_text("Asking the schedd")
    page.get_by_role("button", name="Hold 1 job").click()
    expect(page.locator("#dialog-title")).to_have_text("Done for 1 job")
    assert "kept" in served.get("actions", owner="expired")["actions"][0]["reason"]


def test_a_page_never_shows_or_acts_for_the_token_of_another_tab(page, served):
    job = open_dialog(page, served, "tabbed", "Hold")
    page.route("**/jobs?owner=tabbed", lambda route: route.abort())
    served.tokens.create("second-tab", "operator")
    page.request.get(served.tokens.link(served.tokens.named()["second-tab"]), max_redirects=0)
    page.locator("#dialog-confirm").click()
    expect(page.locator("#dialog-title")).to_have_text("Nothing was done")
    assert served.ad(job)["JobStatus"] == IDLE
    page.unroute("**/jobs?owner=tabbed")
    expect(page.locator("footer")).to_contain_text("Signed in as second-tab")


def test_the_dialog_says_what_cannot_come_back_and_what_will_be_finished_later(page, served):
    def as_if_timed_out(route):
        answer = route.fetch().json()
        route.fulfill(json=answer | {"summary": [], "results": [answer["results"][0] | {"outcome": "unknown"}]})

    open_dialog(page, served, "dagger", "Remove", DAGManJobId=9999, DAGNodeName="a")
    expect(page.locator("#dialog-body .grave").first).to_contain_text("DAG")
    page.route("**/apply", as_if_timed_out)
    page.locator("#dialog-confirm").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("Not yet finished.*do not repeat it", re.S))

"""The pages in headless Chromium, against a running controller."""

import re

import pytest
from playwright.sync_api import expect

from htmedic.console.tokens import local_operator
from htmedic.pool.ads import HELD, IDLE, REMOVED
from tests.console.browser import chromium, refresh, traces, window
from tests.console.served_pool import NODE
from tests.support.waiting import wait_for

MARKUP = '<img src=x onerror=alert(1)> <a href="/x">link</a> &lt; %{y}'
# The lowest contrast of any text against what is behind it, as WCAG defines it.
CONTRAST = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v / 255)
            .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const own = (e) => getComputedStyle(e).backgroundColor;
    const behind = (e) => (own(e) === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : own(e));
    const texts = [...document.querySelectorAll("body :not(.chart *)")]
        .filter((e) => e.checkVisibility() && e.firstChild?.data?.trim());
    return texts.map((e) => {
        const ratio = luminance(getComputedStyle(e).color) / luminance(behind(e));
        return [Math.max(ratio, 1 / ratio), e.outerHTML.slice(0, 80)];
    }).sort((a, b) => a[0] - b[0])[0];
}"""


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


def test_a_changed_option_is_previewed_again_before_it_can_be_confirmed(page, served):
    jobs = served.killed("raiser", 2, JobBatchName="too [small]*")
    served.killed("raiser", JobBatchName="too s")
    page.goto(path(jobs[0]))
    page.get_by_role("link", name="too [small]*").click()
    expect(page.locator("#state-held")).to_contain_text(re.compile(r"2 jobs\s+\d+\.0.1"))
    assert traces(page, "spread")["killed", "y"] == [2]
    page.locator("#heading").get_by_role("button", name="Release…").click()
    expect(page.get_by_role("button", name="Release 2 jobs")).to_be_visible()
    page.get_by_label("Raise memory to").fill("5000")
    page.get_by_role("button", name="Release 2 jobs").click()
    expect(page.get_by_role("dialog")).to_contain_text("Done for 2 jobs")
    assert [served.ad(job)["RequestMemory"] for job in jobs] == [5000, 5000]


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
    zoomed = shown_range()
    with served.lock:
        served.schedds[job.partition("#")[0]].finish(served.ad(job))
    wait_for(lambda: refresh(page) or ("completed", "y3") in traces(page, "job"), "the ending to be drawn")
    assert shown_range() == zoomed
    expect(page.get_by_label("Moment")).to_be_focused()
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


def test_pausing_changes_the_header_and_is_recorded(page):
    page.goto("/actions")
    for verb, mode in (("Pause", "paused"), ("Resume", "advising")):
        page.locator("header").get_by_role("button", name=verb).click()
        page.get_by_role("dialog").get_by_role("button", name=verb).click()
        expect(page.locator("#mode-name")).to_have_text(mode)
    expect(page.locator("#pauses")).to_contain_text("kim@local resumed automatic actions")


def test_every_page_is_legible_in_light_and_dark_and_fits_a_phone(page, served):
    (job,) = served.killed("reader", JobBatchName="reading")
    pages = [
        "/",
        "/holds",
        "/jobs",
        path(job),
        "/batch?name=reading",
        "/nodes",
        f"/nodes/{NODE}",
        "/waste",
        "/actions",
        "/policy",
    ]
    page.set_viewport_size({"width": 400, "height": 800})
    page.route("**/plotly.min.js", lambda route: route.abort())  # to save time
    for address in pages:
        page.goto(address)
        backgrounds = set()
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            ratio, where = page.evaluate(CONTRAST)
            assert ratio >= 4.5, (address, scheme, where)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2 and page.evaluate("document.documentElement.scrollWidth") <= 400, address
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == (backgrounds - {light}).pop()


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

"""Headless Chromium. A script error, or anything that the pages' security policy blocks, fails the test."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need_programs

_FLAGS = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync".split()
)
expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    need_programs("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_FLAGS)


@contextmanager
def window(browser, url, **options):
    context, faults = browser.new_context(base_url=url, viewport={"width": 1360, "height": 800}, **options), []
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(url) or faults.append(f"asked for {request.url}"))
    try:
        yield page
    finally:
        context.close()
    assert not faults


def refresh(page):
    """At once, as on a return to the tab."""
    page.evaluate(
        """() => new Promise((done) => {
            document.addEventListener("refreshed", () => done(), { once: true });
            document.dispatchEvent(new Event("visibilitychange"));
        })"""
    )


def traces(page, chart):
    """What Plotly has drawn, by name and axis."""
    expect(page.locator(f"#chart-{chart} .main-svg").first).to_be_visible()
    drawn = page.evaluate("(id) => document.getElementById(id).data", f"chart-{chart}")
    return {(each["name"], each.get("yaxis", "y")): [y for y in each["y"] if y is not None] for each in drawn}

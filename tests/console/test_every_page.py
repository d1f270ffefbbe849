"""Every page that the application has, on a phone and by keyboard."""

from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from fastapi.routing import APIRoute, iter_route_contexts
from playwright.sync_api import expect

from htmedic.console.tokens import local_operator
from htmedic.mail.ledger import Ledger
from tests.console.browser import chromium, window
from tests.console.served_pool import NODE

CHECKS = Path(__file__).with_name("page_checks.js").read_text()
BATCH = "a_batch_with_a_name_that_is_far_too_long_for_a_phone_and_has_no_space"


def page_routes(app):
    while not hasattr(app, "routes"):
        app = getattr(app, "app", None) or app._app
    routes = [each for each in iter_route_contexts(app.routes) if isinstance(each.original_route, APIRoute)]
    pages = [each.path_format for each in routes if "GET" in each.methods and not each.include_in_schema]
    return [path for path in pages if not path.startswith("/static/")]


def faults(page):
    for chart in page.locator(".chart").all():
        expect(chart.locator(".xtick").first).to_be_attached()
    page.evaluate(CHECKS)
    page.keyboard.press("Tab")  # from here on, the browser shows focus as it does for a keyboard
    found = {name: page.evaluate(f"checks.{name}()") for name in ("overflow", "controls", "labels", "contrast")}
    page.evaluate("document.documentElement.dataset.theme = 'dark'")
    found["contrast in the dark"] = page.evaluate("checks.contrast()")
    return {name: complaints[:3] for name, complaints in found.items() if complaints}


def test_every_page_and_the_dialog_fit_a_phone_and_can_be_read_and_worked_by_keyboard(served, stored):
    job, _ = served.killed("a_reader_with_a_long_name", 2, JobBatchName=BATCH)
    schedd, local_id = job.split("#")
    preview = served.api.post("previews", json={"action": "release", "selection": {"ids": [job]}}).json()
    served.api.post(f"previews/{preview['preview']}/apply")
    parts = {"id": local_id, "schedd": schedd, "local_id": local_id, "name": NODE}
    with closing(Ledger(served.state_dir)) as ledger:
        queries = {"/batch": f"?name={BATCH}", "/mail/off": f"?owner=kim&key={ledger.signature('kim')}"}
    addresses = [path.format(**parts) + queries.get(path, "") for path in page_routes(stored.app)]
    assert {"/", "/policy", "/signin", f"/nodes/{NODE}"} <= set(addresses)
    found = {}
    with chromium() as browser, window(browser, served.url) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.request.get(served.tokens.link(local_operator("kim")), max_redirects=0)
        for address in [*addresses, "/nowhere"]:
            status = page.goto(address).status
            assert status == {"/signin": 401, "/nowhere": 404}.get(urlsplit(page.url).path, 200), address
            found[address] = faults(page)
        page.goto("/holds")
        page.get_by_role("button", name="Remove…").first.click()
        expect(page.get_by_role("button", name="Remove 1 job")).to_be_visible()
        found["the dialog"] = faults(page)
    assert not {where: what for where, what in found.items() if what}

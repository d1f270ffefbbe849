import re

import pytest

from tests.console.browser import chromium, window


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(params=[1360, 390], ids=lambda width: f"{width}px")
def console(request, browser, medic):
    """A page in Chromium, signed in as an operator of `medic`: once as wide as a desk's screen, and once as a phone's."""
    with window(browser, medic.url) as page:
        page.set_viewport_size({"width": request.param, "height": 800})
        page.goto(re.search(r"http\S+", medic.run("tokens", "link").stdout)[0])
        yield page

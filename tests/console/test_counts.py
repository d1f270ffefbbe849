"""A count and the list that it opens are the same selection."""

import html
import re
from collections import Counter, deque
from functools import cache
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.untidy_pool import OWNER, console_of, untidy_pool

_LINK = re.compile(r'<a\b[^>]*?href="(/[^"]*)"[^>]*>(.*?)</a>', re.DOTALL)
_COUNT = re.compile(r"(?<![^\s(])(?<!cluster )(\d[\d,]*)(?![^\s)])(?! [hd]\b)")
_RANGE = re.compile(r"(\d+)\.(\d+)\N{EN DASH}(\d+)(\.0)?$")
_OF_A_KIND = 3  # pages with the same path and the same parameters' names


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with untidy_pool(tmp_path_factory.mktemp("untidy")) as pool:
        yield pool


def links_in(page):
    for address, inside in _LINK.findall(page):
        yield html.unescape(address).partition("#")[0], " ".join(html.unescape(re.sub(r"<.*?>", " ", inside)).split())


def count_in(text):
    if ids := _RANGE.search(text):
        return int(ids[3]) - int(ids[1] if ids[4] else ids[2]) + 1
    found = None if text.endswith("\N{MULTIPLICATION SIGN}") else _COUNT.search(text)  # that sign drops a filter
    return found and int(found[1].replace(",", ""))


def kind_of(address):
    parts = urlsplit(address)
    return re.sub(r"(?<=.)/.*", "/*", parts.path), *sorted(parse_qs(parts.query))


def pages_to_crawl(kind):
    """The lists link to themselves with ever more filters."""
    path, *parameters = kind
    if path.startswith(("/api/", "/static/")):
        return 0
    if path in ("/batch", "/nodes/*", "/jobs/*"):
        return _OF_A_KIND
    return int(len(parameters) <= (path != "/jobs"))


def jobs_in(action):
    """The journal has one item for all the jobs of an action by hand."""
    several = re.search(r">([\d,]+) jobs</a>", action)
    return int(several[1].replace(",", "")) if several else 1


def total_of(read, address):
    """As the list states it, or else its rows on all its pages."""
    page = read(address)
    if stated := re.search(r'<h2>([\d,]+) jobs?</h2>|id="total"[^>]*>([\d,]+) held', page):
        return int((stated[1] or stated[2]).replace(",", ""))
    listed = re.search(r'<section id="list".*?</section>', page, re.DOTALL)
    assert listed, f"{address} is no list"
    following = re.search(r'rel="next" href="([^"]*)"', listed[0])
    rows = listed[0].count("<tr id=") or sum(map(jobs_in, listed[0].split("<li id=")[1:]))
    return rows + (total_of(read, html.unescape(following[1])) if following else 0)


@pytest.mark.parametrize("owner", [None, OWNER])
def test_every_count_that_is_a_link_opens_a_list_of_that_many(pool, owner):
    web = console_of(pool, owner)

    @cache
    def read(address):
        response = web.get(address)
        assert response.status_code == 200, address
        return response.text

    waiting, seen, kinds, wrong, counting = deque(["/"]), {"/"}, Counter(), set(), set()
    while waiting:
        here = waiting.popleft()
        for address, text in links_in(read(here)):
            if (count := count_in(text)) is not None:
                counting.add(kind_of(here)[0])
                if (total := total_of(read, address)) != count:
                    wrong.add(f'"{text}" on {here} opens {total} at {address}')
            kind = kind_of(address)
            if address not in seen and kinds[kind] < pages_to_crawl(kind):
                kinds[kind] += 1
                seen.add(address)
                waiting.append(address)
    assert not wrong, "\n".join(sorted(wrong))
    assert counting >= {"/", "/holds", "/batch", "/policy", "/actions", "/nodes", "/nodes/*", "/report"}

"""The console in use. Each visitor asks until it is stopped, and notes how long it waited for each page."""

import json
import math
import threading
import time
import urllib.request
from collections.abc import Callable, Sequence
from itertools import cycle

from benchmarks.fleet.rig import Fleet
from benchmarks.measuring import percentile
from htmedic.console.launch import ADDRESS_FILE
from htmedic.console.tokens import Tokens
from htmedic.simulator.schedd import USER_DOMAIN

Waits = dict[str, list[float]]  # seconds, by page
Visitor = Callable[[Fleet, threading.Event, Waits], None]

_BUDGET_S = 0.3
RESEARCHER = f"ap03user1@{USER_DOMAIN}"
# Each exists in a simulated fleet of eight nodes or more, with a hundred slots each.
PAGES = """
    / /?hours=168 /holds /holds?cause=memory /holds?owner=ap03user1 /jobs /jobs?state=held /jobs?state=running
    /jobs?owner=ap03user1 /jobs?owner=ap03*&state=running /jobs?batch=reco-1 /jobs?schedd=ap03.example
    /jobs?node=n7.example /jobs?failed_on=n7.example /jobs?problem=memory /jobs?problem=program_error&state=failed
    /jobs?search=n12 /jobs?search=timed+out /jobs?sort=-memory /jobs?sort=memory /jobs?sort=-since /jobs?sort=-attempts
    /jobs?sort=request /jobs?sort=state /jobs?sort=id /jobs?sort=owner&offset=5000 /jobs?state=running&sort=-memory
    /jobs?state=running&sort=since /jobs?batch=reco-1&sort=-memory /jobs?schedd=ap03.example&sort=-memory
    /jobs/ap03.example/1.7 /batch?name=reco-1 /batch?name=reco-1&owner=ap03user1 /batch?cluster=1&schedd=ap03.example
    /nodes /nodes?search=n7 /nodes?flaw=silent /nodes/n7.example /waste /waste?order=cores /waste?owner=ap03user1
    /actions /actions?owner=ap03user1 /actions?outcome=failed /actions?who=nobody /actions?repairs=true
    /actions?fate=completed /report /report?since=24h /policy /metrics
""".split()
RESEARCHERS_PAGES = """
    / /holds /jobs /jobs?sort=-memory /jobs?search=n12 /jobs/ap03.example/1.7 /batch?name=reco-1 /nodes /nodes/n3.example
    /waste /actions /report /policy
""".split()
_ROUTES = """
    status holds jobs?state=held jobs?owner=ap03user1 jobs/ap03.example%235.7 actions overview
""".split()


def poll_api(fleet: Fleet, stop: threading.Event, waits_s: Waits) -> None:
    """Twice a second, as the release's benchmark does."""
    for route in cycle(_ROUTES):
        began = time.perf_counter()
        answer = fleet.get(route)
        waits_s.setdefault(route, []).append(time.perf_counter() - began if answer else math.inf)
        if stop.wait(0.5):
            return


def browse(
    fleet: Fleet, stop: threading.Event, waits_s: Waits, pages: Sequence[str] = PAGES, pause_s: float = 1.0
) -> None:
    """Each page in turn, as an operator and as a researcher."""
    url, tokens = json.loads((fleet.state_dir / ADDRESS_FILE).read_text())["url"], Tokens(fleet.state_dir)
    everyone, one = tokens.create("visitor", "operator"), tokens.create("researcher", "operator", RESEARCHER)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for page, token in cycle([*((page, everyone) for page in pages), *((page, one) for page in RESEARCHERS_PAGES)]):
        headers = {"Authorization": f"Bearer {token}", "Accept-Encoding": "gzip"}
        began = time.perf_counter()
        try:
            with opener.open(urllib.request.Request(url + page, None, headers), timeout=60) as response:
                response.read()
            wait_s = time.perf_counter() - began
        except OSError:
            wait_s = math.inf
        waits_s.setdefault(page + " (researcher)" * (token == one), []).append(wait_s)
        if stop.wait(pause_s):
            return


def print_waits(waits_s: Waits) -> None:
    print(f"{'page, in ms':<46}{'visits':>8}{'first':>8}{'median':>8}{'p95':>8}")
    for name, waits in waits_s.items():
        figures_s = (waits[0], percentile(waits, 50), percentile(waits, 95))
        print(f"{name:<46}{len(waits):>8}" + "".join(f"{each * 1000:>8.0f}" for each in figures_s))
    slow = [name for name, waits in waits_s.items() if percentile(waits, 95) > _BUDGET_S]
    print(f"Over 300 ms at p95: {', '.join(slow) or 'none'}", flush=True)

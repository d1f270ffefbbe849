"""The list of nodes, and each node's page."""

import math
from collections import Counter

from fastapi import APIRouter, Response

from htmedic.console import queries
from htmedic.console.pages import Page
from htmedic.views import known_nodes, nodes, suspects
from htmedic.views.selection import Text

_ROWS, _TILES = 50, 1000

router = APIRouter(include_in_schema=False)


@router.get("/nodes")
def nodes_page(page: Page, search: Text = None, flaw: Text = None, offset: queries.Offset = 0) -> Response:
    every = known_nodes.glances(page.reader)
    counts = Counter(node.state for node in every)
    counts.update(flaw for node in every for flaw in node.flaws if flaw != node.state)
    # In a large fleet a tile stands for several nodes, and shows the one that most needs a look.
    alive = [node for node in every if node.state not in ("revoked", nodes.NO_AGENT)]
    each = math.ceil(len(alive) / _TILES) or 1
    tiles = [
        max(alive[start : start + each], key=lambda node: (len(node.flaws), node.used_share))
        for start in range(0, len(alive), each)
    ]
    filters = {name: value for name, value in (("search", search), ("flaw", flaw)) if value}
    return page.show(
        "nodes", size=len(every), counts=counts, tiles=tiles, each=each, filters=filters, offset=offset, rows=_ROWS,
        **vars(known_nodes.page_of(page.reader, every, search, _ROWS, offset, flaw)), **vars(suspects.suspects(page.reader)),
    )  # fmt: skip


@router.get("/nodes/{name}")
def node_page(page: Page, name: str) -> Response:
    return page.show("node", node=nodes.node(page.reader, name))

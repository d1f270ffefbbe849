"""The routes of `/api/v1` that list every node, and that avoid or clear one."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from htmedic.console import queries
from htmedic.console.access import Ask, Operator, Store, called
from htmedic.operations.choosing_nodes import NodeWish
from htmedic.pool.node_choices import USUAL_AVOIDANCE_S, avoidance_s
from htmedic.views.answers.nodes import KnownNodes, NodeChange
from htmedic.views.known_nodes import known_nodes
from htmedic.views.node_names import node_named
from htmedic.views.selection import Text
from htmedic_protocol.errors import HtmedicError

router = APIRouter()


class NodesQuery(queries.Parameters):
    search: Annotated[Text, Field(description="Part of a name.")] = None
    flaw: Annotated[Text, Field(description="One of a node's `flaws`, such as `silent`.")] = None
    limit: queries.Limit = 100
    offset: queries.Offset = 0


class ClearRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reason: Text = None
    dry_run: Annotated[bool, Field(description="Only say what would be done.")] = False


class AvoidRequest(ClearRequest):
    for_s: Annotated[float | str, Field(description='Seconds, or a duration such as "2h".')] = USUAL_AVOIDANCE_S


@router.get("/known-nodes", tags=["Pool"])
def get_known_nodes(reader: Store, query: Annotated[NodesQuery, Query()]) -> KnownNodes:
    """One page of the `nodes` that have an agent or have run a job, those with `flaws` first, and their `total`."""
    return known_nodes(reader, query.search, query.limit, query.offset, query.flaw)


@router.post("/nodes/{name}/avoid", tags=["Acting"])
def post_avoid(reader: Store, ask: Ask, token: Operator, name: str, body: AvoidRequest | None = None) -> NodeChange:
    """Steers waiting jobs, and those that come, away from the node `until` a time. Gives a `summary` and `warnings`."""
    body = body or AvoidRequest()
    try:
        for_s = avoidance_s(body.for_s)
    except ValueError as error:
        raise HtmedicError(str(error)) from None
    return _choose(reader, ask, token, name, body, for_s)


@router.post("/nodes/{name}/clear", tags=["Acting"])
def post_clear(reader: Store, ask: Ask, token: Operator, name: str, body: ClearRequest | None = None) -> NodeChange:
    """Takes back all steering away from the node, and ends its suspicion."""
    return _choose(reader, ask, token, name, body or ClearRequest(), None)


def _choose(reader: Store, ask: Ask, token: Operator, name: str, body: ClearRequest, for_s: float | None) -> NodeChange:
    if token.owner:
        raise HTTPException(403, f"{called(token)} is limited to one owner's jobs, and a node is everyone's")
    wish = NodeWish(node_named(reader, name, lambda: ask("machines")), token.name, body.reason, for_s)
    return NodeChange.model_validate(ask("choose_node", wish=wish, dry_run=body.dry_run))

"""`/api/v1`. Every route needs a bearer token."""

import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from htmedic.console import health
from htmedic.console.launch import local_token
from htmedic.policy.causes import Cause
from htmedic.policy.decisions import Outcome
from htmedic.pool.jobs import State
from htmedic.store.database import open_store
from htmedic.views import Ambiguous, NotFound, actions, holds, job, jobs, status, why
from htmedic.views.source import Source
from htmedic_protocol import __version__
from htmedic_protocol.errors import HtmedicError

Limit = Annotated[int, Query(ge=1, le=100_000)]
Offset = Annotated[int, Query(ge=0, le=1 << 40)]


class Selection(BaseModel):
    """Everything that is given must match."""

    model_config = ConfigDict(extra="forbid")
    ids: list[str] = []
    owner: str | None = None
    batch: str | None = None
    schedd: str | None = None
    node: str | None = None
    state: State | None = None
    cause: Cause | None = None
    group: str | None = None
    constraint: str | None = None


class PreviewRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    action: Literal["release", "hold", "remove", "resubmit", "advice"]
    selection: Selection
    reason: str | None = None
    memory_mb: Annotated[int, Field(ge=1, le=1 << 30)] | None = None


def _source(request: Request) -> Iterator[Source]:
    state_dir = request.app.state.state_dir
    with closing(open_store(state_dir, read_only=True)) as db:
        db.execute("BEGIN")  # every query of a request sees the same moment
        yield Source(db, state_dir)


def _who(
    request: Request,
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    x_htmedic_user: Annotated[str, Header(include_in_schema=False)] = "",
) -> str:
    """Whoever can read the local token owns the state folder, so their word is taken for their name."""
    expected = local_token(request.app.state.state_dir)
    if (
        credentials is None
        or not expected
        or not secrets.compare_digest(credentials.credentials.encode(), expected.encode())
    ):
        advice = "a valid token is needed; the controller keeps one in console.token, in its state folder"
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
    return f"{x_htmedic_user}@local" if re.fullmatch(r"[\w.-]{1,64}", x_htmedic_user, re.ASCII) else "local"


def _owner(request: Request) -> Callable[..., Any]:
    ask: Callable[..., Any] = request.app.state.ask_owner
    return ask


Store = Annotated[Source, Depends(_source)]
Who = Annotated[str, Depends(_who)]
Ask = Annotated[Callable[..., Any], Depends(_owner)]
router = APIRouter(prefix="/api/v1", dependencies=[Depends(_who)])


@router.get("/status")
def get_status(source: Store) -> JSONResponse:
    return JSONResponse(status.status(source))


@router.get("/nodes")
def get_nodes(source: Store) -> JSONResponse:
    return JSONResponse(status.nodes(source))


@router.get("/policy")
def get_policy(source: Store) -> JSONResponse:
    return JSONResponse(source.policy.model_dump(mode="json", exclude={"notify"}))  # a webhook's address is a secret


@router.get("/jobs")
def get_jobs(
    source: Store,
    state: Annotated[list[State] | None, Query()] = None,
    owner: str | None = None,
    batch: str | None = None,
    schedd: str | None = None,
    node: str | None = None,
    cause: Cause | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> JSONResponse:
    return JSONResponse(jobs.jobs(source, state or (), owner, batch, schedd, node, cause, limit, offset))


@router.get("/jobs/{id}")
def get_job(
    source: Store, id: str, points: Annotated[int, Query(ge=0, le=100_000)] = 1000, at: float | None = None
) -> JSONResponse:
    return JSONResponse(job.job(source, id, points, at))


@router.get("/jobs/{id}/why")
def get_why(source: Store, id: str) -> JSONResponse:
    return JSONResponse(why.why(source, id))


@router.get("/jobs/{id}/ad")
def get_ad(source: Store, ask: Ask, id: str) -> JSONResponse:
    row = jobs.find_job(source, id)
    return JSONResponse({"ad": ask("ad", schedd=row["schedd"], cluster=row["cluster"], proc=row["proc"])})


@router.get("/holds")
def get_holds(
    source: Store,
    owner: str | None = None,
    batch: str | None = None,
    schedd: str | None = None,
    cause: Cause | None = None,
) -> JSONResponse:
    return JSONResponse(holds.holds(source, owner, batch, schedd, cause))


@router.get("/actions")
def get_actions(
    source: Store,
    job: str | None = None,
    owner: str | None = None,
    rule: str | None = None,
    outcome: Outcome | None = None,
    since: float | None = None,
    everything: bool = False,
    limit: Limit = 100,
    offset: Offset = 0,
) -> JSONResponse:
    return JSONResponse(actions.actions(source, job, owner, rule, outcome, since, everything, limit, offset))


@router.post("/previews")
def post_preview(ask: Ask, who: Who, body: PreviewRequest) -> JSONResponse:
    return JSONResponse(ask("preview", who=who, **body.model_dump(mode="json")))


@router.post("/previews/{preview}/apply")
def post_apply(ask: Ask, who: Who, preview: str) -> JSONResponse:
    return JSONResponse(ask("apply", preview=preview, who=who))


@router.post("/pause")
def post_pause(ask: Ask, who: Who) -> JSONResponse:
    return JSONResponse(ask("pause", paused=True, who=who))


@router.post("/resume")
def post_resume(ask: Ask, who: Who) -> JSONResponse:
    return JSONResponse(ask("pause", paused=False, who=who))


def _refusal(_request: Request, error: Exception) -> JSONResponse:
    code = 404 if isinstance(error, NotFound) else 409 if isinstance(error, Ambiguous) else 400
    return JSONResponse({"detail": str(error)}, code)


def make_app(state_dir: Path, ask_owner: Callable[..., Any]) -> FastAPI:
    app = FastAPI(
        title="htmedic", version=__version__, docs_url=None, redoc_url=None, openapi_url="/api/v1/openapi.json"
    )
    app.state.state_dir, app.state.ask_owner = state_dir, ask_owner
    app.add_exception_handler(HtmedicError, _refusal)
    app.include_router(router)
    app.include_router(health.router)
    return app
